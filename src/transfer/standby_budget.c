#include "transfer/standby_budget.h"

#include "core/page_sets.h"

static size_t budget_of(const uma_arena_t *arena, size_t growth)
{
    const size_t padded = growth ? growth + 2 * (size_t)UMA_SEGMENT_ALIGNMENT : 0;
    size_t left = arena->max_bytes - uma_min(arena->max_bytes, padded);
    UMA_EACH_SEGMENT (whole, arena)
        left -= uma_min(left, whole.segment->memory.managed_bytes);
    return left;
}

void uma_prepare_standbys(uma_arena_t *arena)
{
    if (!arena->backend->migrates)
        return;
    const size_t kernel_pages = uma_count_pages(arena, (uma_filter_t){.any = UMA_KERNELS});
    uma_stock_standbys(&arena->gpu->standbys, kernel_pages << UMA_PAGE_SHIFT, budget_of(arena, 0));
    /* The advice slows the host until it is undone, and no call need follow a bare launch. */
    if (arena->owner == ARENA_ON_DEVICE)
        uma_advise_standbys(&arena->gpu->standbys, arena->choice.gpu.device);
}

size_t uma_step_within_standbys(const uma_arena_t *arena, size_t pages, size_t preferred)
{
    const uma_standbys_t *standbys = &arena->gpu->standbys;
    const size_t largest = standbys->count ? standbys->sorted[0].bytes >> UMA_PAGE_SHIFT : 0;
    return pages && largest >= pages ? uma_min(largest - largest % pages, preferred) : preferred;
}

bool uma_standbys_exceed_budget(const uma_arena_t *arena, size_t bytes)
{
    return uma_standby_bytes(&arena->gpu->standbys) > budget_of(arena, bytes);
}

void uma_limit_standbys(uma_arena_t *arena, size_t bytes)
{
    uma_release_standbys(&arena->gpu->standbys, budget_of(arena, bytes), UMA_CONTEXT_ALIVE);
}
