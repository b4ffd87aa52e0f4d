#include "pages/placement.h"

#include "gpu/views.h"
#include "pages/growth.h"
#include "pages/holes.h"
#include "pages/sizing.h"

static uma_wish_t wish_for(const uma_arena_t *arena, size_t count, size_t alignment)
{
    return (uma_wish_t){count, uma_step_for_host(arena, count), alignment, uma_is_huge(count)};
}

static arena_status_t find_more(uma_arena_t *arena, size_t count, size_t alignment,
                                uma_extent_t *hole)
{
    const uma_wish_t wish = wish_for(arena, count, alignment);
    const size_t peak = arena->pages->peak_demand;
    uma_note_demand(arena, count);
    /* Giving up a wide segment to take a narrower one would make temporaries of two sizes evict
     * each other for ever. */
    if (wish.is_wide && uma_is_over_budget(arena, wish.preferred))
        *hole = uma_any_fitting_hole(arena, count, alignment);
    if (hole->segment)
        return ARENA_OK;
    const arena_status_t status = uma_grow(arena, wish);
    if (!status) {
        *hole = uma_fitting_hole(arena, count, alignment);
        return ARENA_OK;
    }
    arena->pages->peak_demand = peak;
    if (status == ARENA_ERR_OUT_OF_MEMORY)
        *hole = uma_any_fitting_hole(arena, count, alignment);
    if (!hole->segment)
        return status;
    /* Or each later page would ask for memory again first. */
    hole->segment->shortest_run = 0;
    return ARENA_OK;
}

arena_status_t uma_place_pages(uma_arena_t *arena, size_t count, size_t alignment,
                               uma_extent_t *hole, uma_extent_t *pages)
{
    *hole = uma_fitting_hole(arena, count, alignment);
    const arena_status_t status =
        hole->segment ? ARENA_OK : find_more(arena, count, alignment, hole);
    if (status)
        return status;
    *pages =
        uma_pages_at(hole->segment, hole->first + uma_lead_to_alignment(*hole, alignment), count);
    return ARENA_OK;
}

static uma_extent_t find_late_pages(const uma_arena_t *arena, size_t count, size_t alignment)
{
    UMA_EACH_EXTENT (unused, arena, .none = UMA_TAKEN | UMA_JUST_FREED) {
        const size_t first = unused.first + uma_lead_to_alignment(unused, alignment);
        if (first + count <= unused.end && unused.segment->shortest_run <= count)
            return uma_pages_at(unused.segment, first, count);
    }
    return (uma_extent_t){0};
}

arena_status_t uma_place_late_pages(uma_arena_t *arena, size_t count, size_t alignment,
                                    uma_extent_t *hole, uma_extent_t *pages)
{
    *pages = find_late_pages(arena, count, alignment);
    if (!pages->segment) {
        const arena_status_t status = uma_grow(arena, wish_for(arena, count, alignment));
        if (status)
            return status;
        *pages = find_late_pages(arena, count, alignment);
    }
    *hole = uma_hole_around(*pages);
    return uma_open_to_host(*pages);
}

bool uma_prepare_resize(uma_extent_t *run, size_t count)
{
    /* A remnant would keep its wide segment, as any small block would. */
    if (count <= uma_extent_pages(*run))
        return uma_is_huge(count) || count >= run->segment->shortest_run;
    const size_t reach = uma_max(run->end, uma_hole_at(run->segment, run->end).end);
    if (reach >= run->first + count)
        return true;
    const bool is_alone = run->first == 0 && reach == run->segment->page_count;
    uma_segment_t *larger = is_alone && uma_is_huge(count) ? uma_regrow(*run, count) : NULL;
    if (larger)
        run->segment = larger;
    return larger != NULL;
}
