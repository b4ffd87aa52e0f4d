#include "settle/settle.h"

#include "base/tuning.h"
#include "debug/free_memory.h"
#include "gpu/directory.h"
#include "gpu/fetch.h"
#include "gpu/upload.h"
#include "pages/growth.h"
#include "settle/frees.h"
#include "settle/grants.h"
#include "settle/shortfall.h"

/* The room's pages that kernels have taken since the last upload, even if they are empty again. */
static size_t newly_taken_pages(const uma_arena_t *arena)
{
    return uma_kernels_were_busy(arena)
               ? uma_count_pages(arena, (uma_filter_t){.all = UMA_ROOM | UMA_FETCHED})
               : 0;
}

uma_kernel_use_t uma_kernel_use(const uma_arena_t *arena)
{
    const size_t used = uma_count_pages(arena, (uma_filter_t){.any = UMA_KERNEL_USED});
    const uint64_t unsettled =
        uma_kernels_were_busy(arena) ? arena->gpu->kernels.counters->news.waited_nanoseconds : 0;
    return (uma_kernel_use_t){uma_max(arena->settle->peak_pages, used + newly_taken_pages(arena)),
                              arena->settle->waited_nanoseconds + unsettled};
}

static void take_over(uma_arena_t *arena)
{
    uma_pages_state_t *pages = arena->pages;
    /* The estimate halves with each launch, so that one burst is forgotten but one small launch
     * does not undo it. Where a launch cannot grow its room, a low estimate would cost NULLs, so it
     * stays. */
    if (!pages->room_is_fixed && (uma_kernels_were_busy(arena) || arena->owner == ARENA_ON_DEVICE))
        pages->demand =
            uma_max(pages->demand / (pages->grows_ahead ? 1 : 2), newly_taken_pages(arena));
    if (uma_kernels_were_busy(arena)) {
        arena->settle->peak_pages = uma_kernel_use(arena).peak_pages;
        uma_note_kernels_pages(arena);
        uma_read_news(arena);
    }
    uma_take_authority(arena);
    arena->gpu->views_are_stale = true;
}

static arena_status_t upload(uma_arena_t *arena)
{
    arena->settle->growth_limit = uma_room_can_grow(arena) ? arena->max_bytes >> UMA_PAGE_SHIFT : 0;
    return uma_upload_kernel_state(arena, uma_wanted_room(arena), arena->settle->growth_limit);
}

/* Kernels must get a state that they can use, even if the room fell short. */
static arena_status_t renew(uma_arena_t *arena, uma_refill_t refill)
{
    const arena_status_t arranged = uma_arrange_room(arena, refill);
    const arena_status_t uploaded = upload(arena);
    return uploaded ? uploaded : arranged;
}

arena_status_t uma_start_kernels(uma_arena_t *arena, uma_refill_t refill)
{
    uma_take_authority(arena);
    return renew(arena, refill);
}

static arena_status_t settle_fetched(uma_arena_t *arena, uma_refill_t refill)
{
    uma_gather_free_blocks(arena);
    if (!uma_has_gpu(arena))
        return ARENA_OK;
    take_over(arena);
    uma_apply_frees(arena);
    return renew(arena, refill);
}

bool uma_host_needs_settling(const uma_arena_t *arena, uma_refill_t refill)
{
    return arena->gpu->kernels.upload_pending || arena->host->has_marks ||
           uma_room_needs_arranging(arena, refill);
}

arena_status_t uma_settle(uma_arena_t *arena, uma_refill_t refill)
{
    UMA_TRY(uma_fetch_all(arena));
    return settle_fetched(arena, refill);
}

arena_status_t uma_settle_if_needed(uma_arena_t *arena, uma_refill_t refill)
{
    uma_gather_free_blocks(arena);
    if (!uma_kernels_were_busy(arena) && !uma_host_needs_settling(arena, refill))
        return ARENA_OK;
    /* A bare launch on some other stream may still be running. */
    if (arena->bare_launches)
        return uma_settle(arena, refill);
    UMA_TRY(uma_fetch_records(arena));
    return settle_fetched(arena, refill);
}

arena_status_t uma_discard_kernel_blocks(uma_arena_t *arena)
{
    if (uma_kernels_were_busy(arena) || uma_host_needs_settling(arena, UMA_AS_FAR_AS_POSSIBLE) ||
        uma_count_pages(arena, (uma_filter_t){.any = UMA_KERNEL_USED})) {
        take_over(arena);
        uma_free_kernel_pages(arena);
    }
    uma_forget_kernel_failures(arena);
    return arena->gpu->kernels.upload_pending ? renew(arena, UMA_FROM_HOLES) : ARENA_OK;
}

/* The room is given up first. Otherwise it could keep alive a segment that kernels grew, however
 * large. */
arena_status_t uma_shrink_room(uma_arena_t *arena)
{
    arena_status_t status = uma_settle(arena, UMA_NO_ROOM);
    if (status || !uma_has_gpu(arena))
        return status;
    arena->pages->demand = 0;
    arena->pages->grows_ahead = false;
    const size_t held = arena->pages->committed;
    const arena_status_t released =
        uma_release_empty_segments(arena, 2 * uma_wanted_room(arena) + UMA_ROOM_SEGMENT_SLACK);
    uma_take_authority(arena);
    const arena_status_t arranged = uma_arrange_room(
        arena, arena->pages->committed < held ? UMA_AS_FAR_AS_POSSIBLE : UMA_FROM_HOLES);
    uma_shrink_directory(arena);
    status = upload(arena);
    if (!status)
        uma_release_retired_directories(arena);
    return status ? status : released ? released : arranged;
}
