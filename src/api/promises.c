/* arena_promise. Only a run has pages to itself, so only a run's promise saves traffic. */
#include "api/frame.h"
#include "debug/asked_size.h"
#include "gpu/fetch.h"
#include "gpu/streams.h"
#include "pages/promised.h"

/* A new block has never been on the GPU, where its copy is garbage. Zeroing that keeps
 * arena_calloc's word without moving a byte. */
static arena_status_t zero_device_copy(const uma_arena_t *arena, uma_extent_t pages)
{
    const uma_page_t *head = &pages.segment->pages[pages.first];
    if (!arena->backend->zero_device_copy || head->role != UMA_RUN_HEAD ||
        head->trip != arena->gpu->trips || pages.first == pages.end)
        return ARENA_OK;
    const arena_stream_t stream = arena->gpu->streams.own;
    return uma_finish_copies(arena, stream,
                             arena->backend->zero_device_copy(&pages.segment->memory,
                                                              uma_extent_offset(pages),
                                                              uma_extent_bytes(pages), stream));
}

/* Settling ends the promise of a run that a kernel has made or resized. Doing that now, and taking
 * the kernel's note off the GPU, keeps settling from ending a promise made after the change. */
static arena_status_t end_outdated_promise(uma_arena_t *arena, uma_extent_t run)
{
    static const char doing[] = "asking whether a kernel has changed a block";
    if (!uma_has_gpu(arena) || uma_records_are_current(arena))
        return ARENA_OK;
    const arena_stream_t stream = arena->gpu->streams.own;
    uint32_t *note = &run.segment->gpu->span.records[run.first].renewed, changed = 0;
    int error = uma_cuda.copy(&changed, note, sizeof changed, UMA_DOWNLOAD, stream);
    const arena_status_t status = uma_finish_copies(arena, stream, uma_cuda_status(error, doing));
    if (status || !changed)
        return status;
    uma_end_promise(arena, run);
    error = uma_cuda.zero(note, sizeof changed, stream);
    return uma_finish_copies(arena, stream, uma_cuda_status(error, doing));
}

static arena_status_t make_promise(uma_arena_t *arena, const char *block, const uma_found_t *found,
                                   arena_promise_t promise)
{
    const bool is_run = found->bytes > UMA_MAX_SMALL;
    const uma_extent_t run = uma_pages_under(found->segment, block, found->bytes);
    const uma_set_t set = promise == ARENA_DEVICE_SCRATCH ? UMA_SCRATCH : UMA_READ_ONLY;
    arena_status_t status = is_run ? end_outdated_promise(arena, run) : ARENA_OK;
    if (status ||
        (is_run && promise != ARENA_NO_PROMISE && uma_page_in_sets(run.segment, run.first, set)))
        return status;

    size_t size = 0;
    status = uma_find_size(arena, block, found, &size);
    /* Both sides read an inspected block's redzone and trailer, so their pages must travel. */
    const uma_extent_t pages =
        set == UMA_SCRATCH ? uma_pages_at(run.segment, run.first, size >> UMA_PAGE_SHIFT) : run;
    if (!status && is_run && promise == ARENA_DEVICE_SCRATCH)
        status = zero_device_copy(arena, pages);
    if (status)
        return status;
    arena->pages->has_promises = true;
    uma_drop_fingerprints(arena, block, 1);
    if (is_run)
        uma_end_promise(arena, run);

    /* Kernels free and reuse their own small blocks unseen, so those can have no fingerprint. */
    if (promise == ARENA_KERNELS_ONLY_READ && arena->debug && arena->seal_flags &&
        (is_run || found->side == ARENA_ON_HOST))
        status = uma_add_fingerprint(arena, block, size);
    if (!status && is_run && promise != ARENA_NO_PROMISE)
        uma_add_to_sets(pages, set);
    return status;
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
