/* Hand-over. The owner's copy stays whole until the last step that can fail has passed, and only
 * then does the owner change, so a failed call can be repeated. */
#include "api/handover.h"

#include "api/escapes.h"
#include "api/frame.h"
#include "api/stream_pool.h"
#include "core/registry.h"
#include "debug/free_memory.h"
#include "debug/redzones.h"
#include "debug/sanitizers.h"
#include "gpu/fetch.h"
#include "gpu/kernel_files.h"
#include "gpu/spans.h"
#include "gpu/streams.h"
#include "gpu/views.h"
#include "host/heap.h"
#include "host/late.h"
#include "pages/growth.h"
#include "pages/holes.h"
#include "pages/promised.h"
#include "settle/service.h"
#include "settle/settle.h"
#include "settle/shortfall.h"
#include "transfer/transfer.h"

static arena_status_t fetch_news_and_settle(uma_arena_t *arena, uma_refill_t refill)
{
    UMA_TRY(uma_fetch_news(arena));
    return uma_settle_if_needed(arena, refill);
}

/* While the host has been the owner no kernel can have run, so there is usually nothing to ask. */
static arena_status_t settle_for_device(uma_arena_t *arena)
{
    if (arena->inspected && arena->bare_launches)
        return uma_settle(arena, UMA_FOR_A_LAUNCH);
    if (arena->debug || !uma_records_are_current(arena) ||
        uma_host_needs_settling(arena, UMA_FOR_A_LAUNCH))
        return fetch_news_and_settle(arena, UMA_FOR_A_LAUNCH);
    return ARENA_OK;
}

static arena_status_t begin_hand_over(uma_call_t *call, const arena_t *handle,
                                      uma_overlap_t overlap, arena_stream_t stream,
                                      const char *function)
{
    UMA_TRY(uma_begin_exclusive(call, handle, overlap, function));
    return uma_refuse_capture(call->arena, stream);
}

/* It is not known how far the copies got, so the next ones skip nothing. */
static arena_status_t undo(uma_arena_t *arena, arena_status_t status)
{
    UMA_TRANSFER(arena, invalidate, (uma_extent_t){0});
    return uma_restore_views(arena, status);
}

static arena_status_t queue_for_device(uma_arena_t *arena, arena_side_t owner,
                                       arena_stream_t stream)
{
    UMA_TRY(arena->owner == ARENA_ON_HOST ? uma_move_free_pages(arena, ARENA_ON_DEVICE) : ARENA_OK);
    UMA_TRY(uma_send_stale_shapes(arena, stream));
    UMA_TRY(UMA_TRANSFER(arena, send, owner, stream));
    UMA_TRY(uma_record_transfer(arena, stream));
    /* The copies use aliases, so the views change while they run. */
    return uma_set_views(arena, owner);
}

/* From the host to the GPU or to both, or from both to the GPU. */
static arena_status_t send(uma_arena_t *arena, arena_side_t owner, arena_stream_t stream)
{
    const bool leaves_host = arena->owner == ARENA_ON_HOST;
    UMA_TRY(leaves_host ? ARENA_OK : uma_wait_for_kernels(arena));
    UMA_TRY(uma_retire_pending(arena, false));
    uma_gather_free_blocks(arena);
    UMA_TRY(leaves_host ? uma_join_late_segments(arena, false) : ARENA_OK);
    UMA_TRY(settle_for_device(arena));
    if (leaves_host) {
        uma_verify_redzones(arena);
        uma_verify_free_memory(arena);
        uma_note_stack_limit(arena);
    }
    if (leaves_host && arena->debug && arena->seal_flags)
        uma_print_escapes(arena, ARENA_ON_DEVICE);
    if (owner == ARENA_ON_DEVICE)
        uma_start_promises(arena);

    const arena_status_t status = queue_for_device(arena, owner, stream);
    return status ? uma_finish_copies(arena, stream, status) : ARENA_OK;
}

static arena_status_t fetch_used_pages(uma_arena_t *arena, arena_side_t owner,
                                       arena_stream_t stream)
{
    UMA_TRY(UMA_TRANSFER(arena, fetch, owner, stream));
    UMA_EACH_EXTENT (pages, arena, .any = UMA_USED, .none = UMA_ARRIVED)
        uma_add_to_sets(pages, UMA_ARRIVED);
    return ARENA_OK;
}

/* The kernels have ended, so the views can change while the copies run. */
static arena_status_t fetch_known_pages(uma_arena_t *arena, arena_side_t owner,
                                        arena_stream_t stream, bool moves)
{
    UMA_TRY(uma_order_after_transfers(arena, stream));
    UMA_TRY(uma_request_news(arena, stream));
    UMA_TRY(moves ? fetch_used_pages(arena, owner, stream) : ARENA_OK);
    if (!moves || !arena->guarded || owner != ARENA_ON_HOST)
        return ARENA_OK;
    UMA_TRY(uma_open_host_view(arena));
    return uma_set_device_view(arena, UMA_NO_ACCESS);
}

/* From the GPU to the host or to both, or from any owner to the host. */
static arena_status_t receive(uma_arena_t *arena, arena_side_t owner, arena_stream_t stream)
{
    const bool was_shared = arena->owner == ARENA_ON_BOTH;
    const bool moves = uma_kernels_may_run(arena) && !was_shared;

    /* The streams' callbacks may still allocate and free, so nothing is touched before they are
     * done. */
    UMA_TRY(owner == ARENA_ON_BOTH ? uma_wait_for_kernels(arena)
                                   : uma_wait_for_streams(arena, stream));
    UMA_TRY(uma_drain_stream_pool(arena));
    uma_gather_free_blocks(arena);
    uma_release_held_pages(arena);
    uma_empty_sets(arena, UMA_ARRIVED);
    UMA_TRY(uma_finish_copies(arena, stream, fetch_known_pages(arena, owner, stream, moves)));

    if (uma_kernels_were_busy(arena) || uma_host_needs_settling(arena, UMA_FROM_HOLES) ||
        arena->bare_launches) {
        /* No arena_to_device need follow a bare launch, so then the room is restored here. */
        UMA_TRY(uma_settle_if_needed(arena, arena->bare_launches ? UMA_AS_FAR_AS_POSSIBLE
                                                                 : UMA_FROM_HOLES));
        /* Settling shows the pages that kernels have filled, and the promises that have ended. */
        if (moves)
            UMA_TRY(uma_finish_copies(arena, stream, fetch_used_pages(arena, owner, stream)));
    }
    UMA_TRY(moves ? uma_move_free_pages(arena, ARENA_ON_HOST) : ARENA_OK);
    UMA_TRY(UMA_TRANSFER(arena, end_fetch, owner, stream));
    return uma_set_views(arena, owner);
}

static arena_status_t join(uma_arena_t *arena, arena_stream_t stream)
{
    const arena_status_t status = uma_order_after_transfers(arena, stream);
    /* A failed call may have left the kernels' state half sent. */
    if (status || !arena->gpu->kernels.upload_pending)
        return status;
    return uma_restore_views(arena, uma_settle(arena, UMA_FOR_A_LAUNCH));
}

static arena_status_t change_owner(uma_arena_t *arena, arena_side_t owner, arena_stream_t stream)
{
    const bool leaves_gpu = arena->owner == ARENA_ON_DEVICE;
    const arena_status_t status = (leaves_gpu ? receive : send)(arena, owner, stream);
    if (status)
        return undo(arena, status);
    uma_adopt_late_blocks(arena);
    arena->owner = owner;
    arena->turn++;
    if (leaves_gpu)
        uma_verify_promises(arena);
    uma_describe_to_tools(arena);
    return ARENA_OK;
}

/* Makes the GPU the owner, or both sides, and lets kernels on the stream use the arena. */
static arena_status_t admit_kernels(arena_t *handle, arena_side_t owner, arena_stream_t stream,
                                    const char *function)
{
    arena_status_t status = uma_update_kernel_files(handle);
    if (status)
        return uma_publish_failure(status);
    uma_call_t call;
    status =
        begin_hand_over(&call, handle, owner == ARENA_ON_BOTH ? UMA_WITH_SHARERS : UMA_WITH_SENDERS,
                        stream, function);
    if (status)
        return uma_end(&call, status);
    uma_arena_t *arena = call.arena;
    const bool fetches = arena->owner == ARENA_ON_DEVICE && owner == ARENA_ON_BOTH;
    status = arena->owner == owner ? join(arena, stream) : change_owner(arena, owner, stream);
    if (status)
        return uma_end(&call, status);
    uma_note_stream(arena, stream);
    uma_update_service(arena);
    return uma_end(&call, fetches ? uma_report_kernel_failures(arena) : ARENA_OK);
}

arena_status_t arena_to_device(arena_t *arena, arena_stream_t stream)
{
    return admit_kernels(arena, ARENA_ON_DEVICE, stream, __func__);
}

arena_status_t arena_share(arena_t *arena, arena_stream_t stream)
{
    return admit_kernels(arena, ARENA_ON_BOTH, stream, __func__);
}

void uma_end_trip(uma_arena_t *arena)
{
    uma_adopt_late_blocks(arena);
    if (uma_is_on_trip(arena) && arena->backend->zero_device_copy)
        uma_note_travelled_blocks(arena);
    arena->turn += uma_is_on_trip(arena);
    arena->owner = ARENA_ON_HOST;
    arena->has_queued_seals = false;
    arena->gpu->streams.use_count = arena->gpu->streams.staged = 0;
    uma_release_held_pages(arena);
    uma_update_service(arena);
}

arena_status_t arena_to_host(arena_t *arena, arena_stream_t stream)
{
    uma_call_t call;
    arena_status_t status = begin_hand_over(&call, arena, UMA_ALONE, stream, __func__);
    if (status)
        return uma_end(&call, status);
    uma_arena_t *state = call.arena;
    status = receive(state, ARENA_ON_HOST, stream);
    if (status)
        return uma_end(&call, undo(state, status));

    uma_end_trip(state);
    uma_verify_promises(state);
    uma_verify_redzones(state);
    uma_verify_free_memory(state);
    if (state->debug && state->seal_flags)
        uma_print_escapes(state, ARENA_ON_HOST);
    uma_describe_to_tools(state);
    return uma_end(&call, uma_report_kernel_failures(state));
}

/* Ends a call that has settled the arena without changing its owner. */
static arena_status_t finish_in_place(uma_arena_t *arena, arena_status_t status)
{
    if (!status)
        status = UMA_TRANSFER(arena, send_room, arena->gpu->streams.own);
    status = uma_restore_views(arena, status);
    if (!status)
        uma_describe_to_tools(arena);
    return status;
}

static arena_status_t synchronize(uma_arena_t *arena, arena_stream_t stream)
{
    UMA_TRY(uma_wait_for_stream(arena, stream));
    UMA_TRY(uma_wait_for_kernels(arena));
    UMA_TRY(uma_drain_stream_pool(arena));
    uma_gather_free_blocks(arena);
    uma_release_held_pages(arena);
    const uma_refill_t refill =
        arena->owner == ARENA_ON_DEVICE ? UMA_FOR_A_LAUNCH : UMA_AS_FAR_AS_POSSIBLE;
    UMA_TRY(finish_in_place(arena, fetch_news_and_settle(arena, refill)));
    UMA_TRY(uma_release_surplus(arena));
    uma_update_service(arena);
    return uma_report_kernel_failures(arena);
}

arena_status_t arena_sync(arena_t *arena, arena_stream_t stream)
{
    uma_call_t call;
    const arena_status_t status = begin_hand_over(&call, arena, UMA_ALONE, stream, __func__);
    return uma_end(&call, status ? status : synchronize(call.arena, stream));
}

static arena_status_t reserve(uma_arena_t *arena, size_t bytes)
{
    const size_t before = arena->pages->reserved_room;
    if (bytes > arena->max_bytes)
        return uma_fail(ARENA_ERR_OUT_OF_MEMORY,
                        "room of %s is past the max_bytes of %s, %s: reserve less, or raise "
                        "max_bytes (ARENA_MAX_BYTES)",
                        UMA_BYTES(bytes), arena->title, UMA_BYTES(arena->max_bytes));
    /* This may repeat a call that took the room, and then failed to open its view. */
    if (!uma_has_gpu(arena) || uma_pages_for(bytes) <= before)
        return uma_restore_views(arena, ARENA_OK);
    const size_t held = arena->pages->committed;
    arena->pages->reserved_room = uma_pages_for(bytes);
    arena_status_t status = uma_settle(arena, UMA_IN_FULL);
    /* The room is had, so a failure to release only leaves a segment. */
    if (!status)
        uma_release_surplus(arena);
    if (status) {
        const uma_failure_t failure = uma_remember_failure(status);
        arena->pages->reserved_room = before;
        if (status != ARENA_ERR_LOST && !uma_settle(arena, UMA_FROM_HOLES) &&
            arena->pages->committed > held)
            uma_release_empty_segments(arena, 0);
        status = uma_recall_failure(&failure);
    }
    return finish_in_place(arena, status);
}

arena_status_t arena_reserve(arena_t *arena, size_t bytes)
{
    uma_call_t call;
    const arena_status_t status = uma_begin_exclusive(&call, arena, UMA_ALONE, __func__);
    return uma_end(&call, status ? status : reserve(call.arena, bytes));
}

arena_side_t arena_owner(arena_t *arena)
{
    const uma_arena_t *state = uma_find_arena(arena, __func__);
    return state ? state->owner : ARENA_ON_HOST;
}
