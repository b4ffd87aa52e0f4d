#include "pages/holes.h"

enum { QUICK_PROBES = 16 };

/* The size classes' own steps, counted in pages. */
static size_t list_for(size_t pages)
{
    return uma_class_of((uint32_t)(pages * UMA_GRAIN));
}

static uma_extent_t extent_of(const uma_page_t *hole)
{
    return hole ? uma_pages_at(hole->segment, uma_page_index(hole), hole->pages)
                : (uma_extent_t){0};
}

static void list_hole(uma_arena_t *arena, uma_extent_t hole)
{
    if (hole.first == hole.end)
        return;
    uma_page_t *head = &hole.segment->pages[hole.first], *tail = &hole.segment->pages[hole.end - 1];
    head->ends_hole = tail->ends_hole = true;
    head->pages = tail->pages = (uint32_t)uma_extent_pages(hole);
    head->segment = hole.segment;
    uma_link_page(&arena->pages->holes[list_for(head->pages)], head);
}

static void unlist_hole(uma_arena_t *arena, uma_extent_t hole)
{
    uma_page_t *head = &hole.segment->pages[hole.first];
    uma_unlink_page(&arena->pages->holes[list_for(head->pages)], head);
    head->ends_hole = hole.segment->pages[hole.end - 1].ends_hole = false;
}

uma_extent_t uma_hole_at(uma_segment_t *segment, size_t first)
{
    const bool is_hole = first < segment->page_count && segment->pages[first].ends_hole;
    return extent_of(is_hole ? &segment->pages[first] : NULL);
}

uma_extent_t uma_hole_around(uma_extent_t pages)
{
    while (pages.first && !uma_page_in_sets(pages.segment, pages.first - 1, UMA_TAKEN))
        pages.first--;
    return uma_hole_at(pages.segment, pages.first);
}

void uma_add_hole(uma_arena_t *arena, uma_extent_t extent)
{
    uma_segment_t *segment = extent.segment;
    const uma_extent_t after = uma_hole_at(segment, extent.end);
    if (after.segment) {
        unlist_hole(arena, after);
        extent.end = after.end;
    }
    if (extent.first && segment->pages[extent.first - 1].ends_hole) {
        const size_t pages = segment->pages[extent.first - 1].pages;
        extent.first -= pages;
        unlist_hole(arena, uma_pages_at(segment, extent.first, pages));
    }
    list_hole(arena, extent);
}

void uma_take_from_hole(uma_arena_t *arena, uma_extent_t hole, uma_extent_t part)
{
    unlist_hole(arena, hole);
    list_hole(arena, (uma_extent_t){hole.segment, hole.first, part.first});
    list_hole(arena, (uma_extent_t){hole.segment, part.end, hole.end});
}

/* Looks only in segments that admit a run of `admitted` pages. */
static const uma_page_t *best_fit(const uma_arena_t *arena, size_t pages, size_t alignment,
                                  size_t admitted, size_t max_probes)
{
    const uma_page_t *best = NULL;
    for (size_t list = list_for(pages); !best && list < UMA_HOLE_LISTS; list++) {
        size_t probes = 0;
        for (const uma_page_t *hole = arena->pages->holes[list]; hole && probes++ < max_probes;
             hole = hole->next) {
            const size_t lead = uma_lead_to_alignment(extent_of(hole), alignment);
            if (hole->pages >= lead + pages && hole->segment->shortest_run <= admitted &&
                (!best || hole->pages < best->pages))
                best = hole;
            if (best && best->pages == pages)
                break;
        }
    }
    return best;
}

/* The full search is linear, but runs only when the alternative is to grow. */
uma_extent_t uma_fitting_hole(const uma_arena_t *arena, size_t pages, size_t alignment)
{
    const uma_page_t *hole = best_fit(arena, pages, alignment, pages, QUICK_PROBES);
    return extent_of(hole ? hole : best_fit(arena, pages, alignment, pages, SIZE_MAX));
}

uma_extent_t uma_fitting_ordinary_hole(const uma_arena_t *arena, size_t pages)
{
    return extent_of(best_fit(arena, pages, 1, 0, SIZE_MAX));
}

uma_extent_t uma_any_fitting_hole(const uma_arena_t *arena, size_t pages, size_t alignment)
{
    return extent_of(best_fit(arena, pages, alignment, SIZE_MAX, SIZE_MAX));
}

uma_extent_t uma_largest_ordinary_hole(const uma_arena_t *arena)
{
    for (size_t list = UMA_HOLE_LISTS; list-- > 0;)
        for (const uma_page_t *hole = arena->pages->holes[list]; hole; hole = hole->next)
            if (!uma_is_wide(hole->segment))
                return extent_of(hole);
    return (uma_extent_t){0};
}
