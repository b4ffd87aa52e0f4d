#include "pages/sizing.h"

#include "pages/holes.h"

enum {
    /* Asking CUDA costs a millisecond or more whatever the size, so its steps start larger. */
    SMALLEST_HOST_STEP = 64,
    SMALLEST_GPU_STEP = 512,
    LARGEST_DOUBLING_STEP = 512,
    SMALLEST_ALLOWANCE = 768,
    SLOTS_TO_A_HALVING = 16
};

size_t uma_pages_by_width(const uma_arena_t *arena, unsigned sets, bool wide)
{
    size_t count = 0;
    UMA_EACH_EXTENT (pages, arena, .any = sets)
        count += uma_is_wide(pages.segment) == wide ? uma_extent_pages(pages) : 0;
    return count;
}

/* The fewer slots are left, the larger a share of the arena each must add: a sixteenth when half
 * are gone, and a half for the last sixteen. So memory runs out before the slots do. */
static size_t step_to_spare_slots(const uma_arena_t *arena)
{
    size_t free_slots = UMA_MAX_SEGMENTS;
    for (size_t slot = 0; slot < arena->slot_count; slot++)
        free_slots -= arena->segments[slot] != NULL;
    return arena->pages->committed >> (free_slots + SLOTS_TO_A_HALVING - 1) / SLOTS_TO_A_HALVING;
}

/* Doubles what the host uses up to 64 MiB, then adds a quarter, and past 8 GiB an eighth. Each
 * segment adds 90 microseconds to a round trip, so where little else travels it adds a half. */
static size_t ordinary_step(const uma_arena_t *arena, size_t pages)
{
    enum { LARGEST_SHARE = 16384 };
    const size_t used = uma_pages_by_width(arena, UMA_HOST_USED, false);
    size_t step = uma_max(uma_min(used, LARGEST_DOUBLING_STEP),
                          uma_min(used / (arena->incremental ? 2 : 4), LARGEST_SHARE));
    step = uma_max(step, uma_max(used / 8, step_to_spare_slots(arena)));
    step = uma_max(step, uma_has_gpu(arena) ? SMALLEST_GPU_STEP : SMALLEST_HOST_STEP);
    return uma_max(step, pages);
}

/* The empty wide segments that a run has just outgrown. */
static size_t outgrown_pages(const uma_arena_t *arena, size_t pages)
{
    size_t count = 0;
    UMA_EACH_SEGMENT (whole, arena)
        if (uma_is_wide(whole.segment) && uma_is_empty(whole.segment) && whole.end < pages)
            count += whole.end;
    return count;
}

/* Holds a whole number of such runs. A temporary that has grown is likely to grow again, and an
 * eighth to spare saves most of the new segments that this would take. */
static size_t wide_step(const uma_arena_t *arena, size_t pages, size_t preferred)
{
    const size_t runs = uma_max(preferred, step_to_spare_slots(arena)) / pages;
    if (runs > 1)
        return runs * pages;
    return pages + (outgrown_pages(arena, pages) > pages / 2 ? pages / 8 : 0);
}

/* Twice the run, or a temporary that creeps up to a huge size would strand a segment at each step.
 */
size_t uma_step_for_host(const uma_arena_t *arena, size_t pages)
{
    if (!uma_is_huge(pages))
        return ordinary_step(arena, 2 * pages);
    return wide_step(arena, pages, uma_pages_by_width(arena, UMA_USED, true) / 8);
}

/* Nothing can be released for a waiting kernel. Where outgrown segments pile up, each new one is as
 * large as them all, which keeps their sum near four times the run. */
size_t uma_step_for_kernel(const uma_arena_t *arena, size_t pages, size_t preferred)
{
    if (!uma_is_huge(pages))
        return uma_max(preferred, step_to_spare_slots(arena));
    return uma_max(wide_step(arena, pages, preferred),
                   uma_min(outgrown_pages(arena, pages), 2 * pages));
}

/* The first segment has a little over, so that a small program needs no other. */
size_t uma_step_for_room(const uma_arena_t *arena, size_t pages)
{
    return arena->pages->committed ? ordinary_step(arena, pages) : pages + UMA_TRACT_PAGES;
}

void uma_note_demand(uma_arena_t *arena, size_t pages)
{
    const size_t taken = uma_count_pages(arena, (uma_filter_t){.any = UMA_TAKEN});
    arena->pages->peak_demand = uma_max(arena->pages->peak_demand, taken + pages);
}

/* The allowance lets a program alternate between two shapes of work without each evicting the
 * other's memory. */
bool uma_is_over_budget(const uma_arena_t *arena, size_t step)
{
    const size_t peak = arena->pages->peak_demand;
    const size_t blocks = peak - uma_min(peak, uma_wanted_room(arena));
    return arena->pages->committed + step > peak + uma_max(blocks / 4, SMALLEST_ALLOWANCE);
}
