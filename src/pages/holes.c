#include "pages/holes.h"

#include "base/tuning.h"

uma_extent_t uma_hole_around(uma_extent_t pages)
{
    while (pages.first && !uma_page_in_sets(pages.segment, pages.first - 1, UMA_TAKEN))
        pages.first--;
    return uma_hole_at(pages.segment, pages.first);
}

void uma_release_held_pages(uma_arena_t *arena)
{
    UMA_EACH_EXTENT (held, arena, .any = UMA_HELD_BACK) {
        uma_remove_from_sets(held, UMA_HELD_BACK);
        uma_add_hole(held);
    }
}

typedef struct search {
    uma_run_spec_t spec;
    size_t admitted;   /* only segments that admit a run of so many pages are searched */
    size_t max_probes; /* in each list */
    bool must_be_warm;
} search_t;

bool uma_is_warm(uma_extent_t hole, uma_run_spec_t spec)
{
    return uma_page_in_sets(hole.segment, uma_place_in_hole(hole, spec).end - 1, UMA_ONCE_USED);
}

static bool suits(const uma_page_t *hole, const search_t *search)
{
    const uma_extent_t extent = uma_extent_of(hole);
    return uma_place_in_hole(extent, search->spec).end <= extent.end &&
           hole->segment->shortest_run <= search->admitted &&
           (!search->must_be_warm || uma_is_warm(extent, search->spec));
}

/* All holes of a list are equally long, but for the last list's. */
static uma_extent_t best_fit(const uma_arena_t *arena, search_t search)
{
    const uma_extent_lists_t *holes =
        &arena->pages->holes[search.spec.purpose == UMA_FOR_LATE_SEGMENT];
    const uma_page_t *best = NULL;
    for (uint64_t lists = holes->filled & UINT64_MAX << uma_list_for(search.spec.pages);
         !best && lists; lists &= lists - 1) {
        size_t probes = 0;
        for (const uma_page_t *hole = holes->by_length[__builtin_ctzll(lists)];
             hole && probes++ < search.max_probes; hole = hole->next) {
            if ((!best || hole->pages < best->pages) && suits(hole, &search))
                best = hole;
            if (best && best->pages < UMA_EXTENT_LISTS)
                break;
        }
    }
    return uma_extent_of(best);
}

/* A single page prefers a hole that has been used before to a tighter one. Otherwise a heap that is
 * emptied and filled again would come to touch all that it has committed. Runs do not, as they
 * would split the holes that vectors grow in. The full search is linear, but runs only for runs of
 * 4 MiB or more, or when the alternative is to grow.
 */
uma_extent_t uma_fitting_hole(const uma_arena_t *arena, uma_run_spec_t spec)
{
    uma_extent_t hole = {0};
    if (spec.pages == 1)
        hole = best_fit(arena, (search_t){spec, spec.pages, UMA_QUICK_PROBES, true});
    if (!hole.segment && spec.pages < UMA_EXTENT_LISTS)
        hole = best_fit(arena, (search_t){spec, spec.pages, UMA_QUICK_PROBES, false});
    if (!hole.segment)
        hole = best_fit(arena, (search_t){spec, spec.pages, SIZE_MAX, false});
    return hole;
}

uma_extent_t uma_any_fitting_hole(const uma_arena_t *arena, uma_run_spec_t spec)
{
    return best_fit(arena, (search_t){spec, SIZE_MAX, SIZE_MAX, false});
}

uma_extent_t uma_fitting_ordinary_hole(const uma_arena_t *arena, size_t pages)
{
    return best_fit(arena, (search_t){{pages, 1, UMA_FOR_ROOM}, 0, SIZE_MAX, false});
}

uma_extent_t uma_largest_ordinary_hole(const uma_arena_t *arena)
{
    const uma_page_t *best = NULL;
    for (size_t list = UMA_EXTENT_LISTS; !best && list-- > 0;)
        for (const uma_page_t *hole = arena->pages->holes[false].by_length[list];
             hole && (!best || best->pages >= UMA_EXTENT_LISTS); hole = hole->next)
            if (!uma_is_dedicated(hole->segment) && (!best || hole->pages > best->pages))
                best = hole;
    return uma_extent_of(best);
}
