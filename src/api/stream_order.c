/* arena_alloc_async and arena_free_async. Like any allocation they take the arena's lock alone, so
 * another thread's wait for a kernel does not hold them up. */
#include <umarena/kernel/trailer.h>

#include "api/alloc.h"
#include "api/refusal.h"
#include "api/stream_pool.h"
#include "core/mistakes.h"
#include "core/origins.h"
#include "debug/redzones.h"
#include "debug/shadow.h"
#include "gpu/scope.h"
#include "gpu/spans.h"
#include "gpu/streams.h"
#include "gpu/views.h"
#include "host/heap.h"
#include "host/threads.h"

enum { ALIGNMENT = 256 };

typedef struct call {
    uma_arena_t *arena;
    arena_stream_t stream;
    unsigned long long stream_id;
    const void *place;
    uma_gpu_scope_t scope;
    bool has_full_scope;
} call_t;

/* Entering the GPU's scope costs as much as all the rest of a warm call, which needs it only if
 * another device is current. */
static arena_status_t begin(call_t *call, bool needs_scope)
{
    uma_arena_t *arena = call->arena;
    uma_lock(arena);
    call->has_full_scope = arena->lost || needs_scope || !uma_gpu_is_current(arena);
    if (call->has_full_scope) {
        UMA_TRY(uma_gpu_enter(arena, &call->scope));
    } else {
        uma_cuda.enter_as_is(&call->scope.cuda);
        call->scope.entered = true;
    }
    UMA_TRY(uma_refuse_capture(arena, call->stream));
    return uma_stream_status(arena, uma_identify_stream(call->stream, &call->stream_id),
                             "checking a stream");
}

static arena_status_t end(const call_t *call, arena_status_t status)
{
    if (status || call->has_full_scope)
        uma_gpu_leave(call->arena, &call->scope, status);
    uma_unlock(call->arena);
    return status;
}

/* ---- Allocating ---- */

/* The size of the block that serves a request: that of a class, or whole pages. */
static size_t block_bytes_for(const uma_arena_t *arena, size_t size)
{
    const size_t bytes =
        uma_round_up(uma_max(size + (arena->seal_flags ? UMA_SEALED_EXTRA : 0), 1), ALIGNMENT);
    const uint32_t size_class = uma_host_class_of(bytes, ALIGNMENT);
    return size_class < UMA_LIST_OF_RUNS ? uma_classes[size_class].bytes
                                         : uma_round_up(bytes, UMA_PAGE_BYTES);
}

/* Makes pages that were holes at the hand-over as they would be had they travelled. The copy runs
 * without the lock, so it must cover no page that another thread could take meanwhile. */
static arena_status_t show_to_kernels(uma_arena_t *arena, uma_extent_t pages)
{
    const arena_stream_t own = arena->gpu->streams.own;
    uma_close_to_host(pages);
    UMA_TRY(uma_back_pages(pages));
    UMA_TRY(uma_set_segment_view(pages.segment, UMA_FULL_ACCESS));
    if (pages.segment->gpu->shapes_are_pinned)
        return ARENA_OK;
    return uma_finish_copies(arena, own, uma_send_shapes(pages, own));
}

/* The block's last user may not have run yet, so all this is queued on the stream. */
static arena_status_t seal_on_device(const call_t *call, char *block, size_t bytes, size_t size)
{
    uma_arena_t *arena = call->arena;
    uma_stop_describing(arena, block);
    uma_show_bytes(arena, block, bytes);
    if (!arena->seal_flags)
        return ARENA_OK;
    _Alignas(uma_trailer_t) char sealed[UMA_SEALED_EXTRA];
    char *end = block + bytes - UMA_TRAILER_BYTES;
    const uma_trailer_t trailer = {size, uma_seal_of((uintptr_t)end, size)};
    uma_seal(sealed, sizeof sealed, 0);
    arena->has_queued_seals = true;
    /* The trailer goes first: after a failure, zeros without one would look like a stray write. */
    int error = uma_cuda.copy(end, &trailer, sizeof trailer, UMA_UPLOAD, call->stream);
    if (!error && arena->seal_flags & UMA_ZERO_FILL)
        error = uma_cuda.zero(block, bytes - sizeof trailer, call->stream);
    if (!error)
        error = uma_cuda.copy(block + size, sealed, UMA_REDZONE_BYTES, UMA_UPLOAD, call->stream);
    return uma_stream_status(arena, error, "sealing a block");
}

static arena_status_t take_for_gpu(const call_t *call, size_t size, size_t bytes, void **block)
{
    uma_arena_t *arena = call->arena;
    uma_extent_t new_pages = {0};
    *block = uma_reuse_pending_block(arena, call->stream_id, bytes);
    if (!*block)
        UMA_TRY(uma_take_for_stream(arena, call->stream_id, bytes, block, &new_pages));
    arena_status_t status = new_pages.segment ? show_to_kernels(arena, new_pages) : ARENA_OK;
    if (!status && new_pages.segment)
        uma_stock_stream_pool(arena, *block);
    if (!status && arena->inspected)
        status = seal_on_device(call, *block, bytes, size);
    if (status)
        uma_give_block(arena, *block, ARENA_ON_HOST);
    else
        uma_note_origin(arena, (uma_origin_t){{*block, bytes}, size, call->place});
    return status;
}

static arena_status_t take_for_host(const call_t *call, size_t size, size_t bytes, void **block)
{
    uma_arena_t *arena = call->arena;
    uma_extent_t new_pages;
    if (!arena->inspected && bytes % UMA_PAGE_BYTES == 0)
        return uma_take_for_stream(arena, call->stream_id, bytes, block, &new_pages);

    uma_block_t taken = {0};
    UMA_TRY(uma_retire_pending(arena, false));
    const arena_status_t status =
        arena->inspected ? uma_take_inspected(arena, size, size, ALIGNMENT, call->place, &taken)
                         : uma_take_block(arena, NULL, bytes, ALIGNMENT, &taken);
    *block = taken.address;
    return status;
}

/* An inspected block is sealed anew for each holder, which the host could not do in stream order.
 */
static arena_status_t take(const call_t *call, size_t size, void **block)
{
    uma_arena_t *arena = call->arena;
    const bool is_gpus = arena->owner == ARENA_ON_DEVICE;
    const bool must_join = is_gpus && !uma_has_joined(arena, call->stream);
    const size_t bytes = block_bytes_for(arena, size);
    *block = arena->inspected || must_join ? NULL
                                           : uma_reuse_pending_block(arena, call->stream_id, bytes);
    if (*block)
        return ARENA_OK;

    uma_gpu_scope_t scope;
    arena_status_t status = uma_gpu_enter(arena, &scope);
    if (!status && must_join)
        status = uma_order_after_transfers(arena, call->stream);
    if (!status)
        status = (is_gpus ? take_for_gpu : take_for_host)(call, size, bytes, block);
    if (status == ARENA_ERR_OUT_OF_MEMORY && uma_wait_for_pending_blocks(arena))
        status = (is_gpus ? take_for_gpu : take_for_host)(call, size, bytes, block);
    if (status == ARENA_ERR_OUT_OF_MEMORY)
        uma_explain_refusal(arena, size);
    return uma_gpu_leave(arena, &scope, status);
}

static arena_status_t refuse_sharing(const uma_arena_t *arena)
{
    if (arena->owner != ARENA_ON_BOTH)
        return ARENA_OK;
    return uma_fail(ARENA_ERR_OWNER,
                    "nobody may write to %s while it is shared, so arena_alloc_async() gives no "
                    "block: call arena_to_host() or arena_to_device() first",
                    arena->title);
}

void *arena_alloc_async(arena_t *arena, size_t size, arena_stream_t stream)
{
    uma_cache_t *cache = NULL;
    call_t call = {.arena = uma_select_cache(arena, __func__, &cache), .stream = stream};
    call.place = UMA_CALLERS_PLACE;
    if (!call.arena)
        return uma_null_because(ARENA_ERR_INVALID);
    arena_status_t status = refuse_sharing(call.arena);
    if (!status)
        status = uma_require_size_fits(call.arena, size);
    if (status)
        return uma_null_because(status);

    /* Without a GPU there is no stream to wait for. */
    if (!uma_has_gpu(call.arena))
        return uma_allocate_for_any_owner(arena, ALIGNMENT, size, call.place);

    void *block = NULL;
    status = begin(&call, false);
    if (!status)
        status = take(&call, size, &block);
    if (!status) {
        call.arena->pool->frees_expected++;
        uma_note_stream(call.arena, stream);
        *uma_liveness_of(uma_chunk_at(uma_segment_of(block), block), block) = UMA_LIVE;
    }
    return end(&call, status) ? uma_null_because(status) : block;
}

/* ---- Freeing ---- */

/* Allocations in stream order retire what the streams have passed. A program that makes more frees
 * than those must do it here, or the pool would only grow. */
static arena_status_t keep_pool_small(uma_arena_t *arena)
{
    if (arena->pool->frees_expected) {
        arena->pool->frees_expected--;
        return ARENA_OK;
    }
    uma_gpu_scope_t scope;
    const arena_status_t status = uma_gpu_enter(arena, &scope);
    return uma_gpu_leave(arena, &scope, status ? status : uma_retire_pending(arena, false));
}

arena_status_t arena_free_async(arena_t *arena, void *block, arena_stream_t stream)
{
    uma_cache_t *cache = NULL;
    call_t call = {.arena = uma_select_cache(arena, __func__, &cache), .stream = stream};
    if (!call.arena)
        return ARENA_ERR_INVALID;
    if (!block || !uma_has_gpu(call.arena)) {
        arena_free(arena, block);
        return ARENA_OK;
    }

    /* A device reset takes the pool's events with it. */
    arena_status_t status = begin(&call, call.arena->forked || uma_gpu_was_reset(call.arena));
    if (!status)
        status = keep_pool_small(call.arena);
    if (!status)
        status = uma_free_in_stream_order(call.arena, block, stream, call.stream_id);
    return uma_publish_failure(end(&call, status));
}
