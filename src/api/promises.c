/* arena_promise. Only a block over UMA_MAX_SMALL has slices to itself, so only its promise saves
 * traffic. */
#include <string.h>

#include "api/frame.h"
#include "debug/asked_size.h"
#include "gpu/fetch.h"
#include "gpu/streams.h"
#include "host/heap.h"
#include "pages/promised.h"

/* A block that was allocated since the host became the owner has never been on the GPU, where its
 * copy is garbage. Zeroing it there gives kernels the zeroes that arena_calloc promised, without a
 * transfer. */
static arena_status_t zero_device_copy(const uma_arena_t *arena, const char *block,
                                       const uma_found_t *found, size_t bytes)
{
    if (!arena->backend->zero_device_copy || !bytes || found->side != ARENA_ON_HOST ||
        uma_is_on_trip(arena) ||
        *uma_liveness_of(uma_chunk_at(found->segment, block), block) & UMA_TRAVELLED)
        return ARENA_OK;
    if (uma_is_late_segment(found->segment))
        memset(uma_first_piece(block, 1).address, 0, bytes);
    const uma_memory_t *memory = &found->segment->memory;
    const arena_stream_t stream = arena->gpu->streams.own;
    return uma_finish_copies(
        arena, stream,
        arena->backend->zero_device_copy(memory, (size_t)(block - memory->base), bytes, stream));
}

/* A slab starts a page, and no other block of it does. A run counts as slot 0. */
static uint32_t slot_of(const char *block, size_t bytes)
{
    uint32_t slot = 0;
    while (uma_offset_in_page(block - slot * bytes))
        slot++;
    return slot;
}

static arena_status_t copy_note(const uma_arena_t *arena, uint8_t *to, const uint8_t *from,
                                uma_direction_t direction)
{
    const arena_stream_t stream = arena->gpu->streams.own;
    const int error = uma_cuda.copy(to, from, sizeof *to, direction, stream);
    return uma_finish_copies(arena, stream,
                             uma_cuda_status(error, "asking whether a kernel has changed a block"));
}

/* Settling ends the promise of a block that a kernel has made or resized. Doing that now, and
 * taking the kernel's note off the GPU, keeps settling from ending a promise made after the change.
 */
static arena_status_t end_outdated_promise(uma_arena_t *arena, const char *block,
                                           const uma_found_t *found)
{
    if (!uma_has_gpu(arena) || uma_records_are_current(arena))
        return ARENA_OK;
    const uint32_t slot = slot_of(block, found->bytes);
    const size_t page = uma_page_of(found->segment, block - slot * found->bytes);
    uint8_t *note = (uint8_t *)&found->segment->gpu->span.records[page].renewed + slot, renewed = 0;
    UMA_TRY(copy_note(arena, &renewed, note, UMA_DOWNLOAD));
    if (!renewed)
        return ARENA_OK;
    uma_end_promise(arena, block, found->bytes);
    return copy_note(arena, note, &(const uint8_t){0}, UMA_UPLOAD);
}

static arena_status_t make_promise(uma_arena_t *arena, const char *block, const uma_found_t *found,
                                   arena_promise_t promise)
{
    const bool is_large = found->bytes > UMA_MAX_SMALL;
    UMA_TRY(is_large ? end_outdated_promise(arena, block, found) : ARENA_OK);
    if (promise != ARENA_NO_PROMISE && uma_promise_of(block) == promise)
        return ARENA_OK;
    size_t size = 0;
    UMA_TRY(uma_find_size(arena, block, found, &size));
    /* Both sides read an inspected block's redzone and trailer, so their slices must travel. */
    const size_t covered =
        promise == ARENA_DEVICE_SCRATCH ? size - size % UMA_SLAB_ALIGNMENT : found->bytes;
    if (is_large && promise == ARENA_DEVICE_SCRATCH)
        UMA_TRY(zero_device_copy(arena, block, found, covered));
    arena->pages->has_promises = true;
    uma_end_promise(arena, block, found->bytes);

    /* Kernels free and reuse their own small blocks unseen, so those can have no fingerprint. */
    if (promise == ARENA_KERNELS_ONLY_READ && arena->debug && arena->seal_flags &&
        (is_large || found->side == ARENA_ON_HOST))
        UMA_TRY(uma_add_fingerprint(arena, block, size));
    if (is_large)
        uma_add_promise(block, covered, promise);
    if (found->side == ARENA_ON_HOST)
        uma_require_lock_for(found->segment, block);
    return ARENA_OK;
}

arena_status_t arena_promise(arena_t *arena, const void *block, arena_promise_t promise)
{
    uma_call_t call;
    uma_found_t found = {0};
    arena_status_t status = uma_begin(&call, arena, __func__);
    if (!status && (promise < ARENA_NO_PROMISE || promise > ARENA_DEVICE_SCRATCH))
        status = uma_fail(ARENA_ERR_INVALID,
                          "arena_promise() got %#x, which is no promise: pass "
                          "ARENA_KERNELS_ONLY_READ, ARENA_DEVICE_SCRATCH or ARENA_NO_PROMISE",
                          (unsigned)promise);
    if (!status)
        status = uma_look_up_anywhere(call.arena, block, &found);
    if (status)
        return uma_end(&call, status);
    if (!found.bytes)
        return uma_end(&call, uma_fail(ARENA_ERR_INVALID,
                                       "arena_promise() got %p, which is %s %s: pass the pointer "
                                       "that an allocation returned",
                                       block, found.segment ? "no live block of" : "outside",
                                       call.arena->title));
    return uma_end(&call, make_promise(call.arena, block, &found, promise));
}
