#include "pages/placement.h"

#include "pages/growth.h"
#include "pages/holes.h"

enum { LARGE_BYTES = 1 << 20 };

arena_status_t uma_place_pages(uma_arena_t *arena, size_t count, size_t alignment,
                               uma_extent_t *hole, uma_extent_t *pages)
{
    *hole = uma_fitting_hole(arena, count, alignment);
    if (!hole->segment) {
        const bool is_base_aligned = alignment <= UMA_SEGMENT_ALIGNMENT >> UMA_PAGE_SHIFT;
        const arena_status_t status = uma_grow(arena, count + (is_base_aligned ? 0 : alignment));
        if (status)
            return status;
        *hole = uma_fitting_hole(arena, count, alignment);
    }
    *pages =
        uma_pages_at(hole->segment, hole->first + uma_lead_to_alignment(*hole, alignment), count);
    return ARENA_OK;
}

bool uma_large_block_needs_growth(const uma_arena_t *arena, size_t bytes)
{
    return bytes >= LARGE_BYTES && !uma_fitting_hole(arena, uma_pages_for(bytes), 1).segment;
}

bool uma_prepare_resize(uma_extent_t *run, size_t count)
{
    return count <= uma_extent_pages(*run) ||
           uma_hole_at(run->segment, run->end).end >= run->first + count;
}
