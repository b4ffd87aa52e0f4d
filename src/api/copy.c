/* arena_copy. Its two ends may lie in two arenas, whose locks no thread may hold together. So each
 * arena is visited in a frame of its own, and the copy is queued and waited for with no lock held.
 * What a visit learns stays true, as no exclusive call may overlap the copy. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "api/frame.h"
#include "core/address_map.h"
#include "gpu/streams.h"
#include "gpu/transfer.h"
#include "platform/sanitizers.h"

static const char function[] = "arena_copy", doing[] = "copying bytes";

typedef struct end {
    char *address;
    bool is_written;
    arena_t *arena;    /* or NULL */
    int device;        /* the arena's GPU, or -1 */
    bool is_hosts;     /* the program may touch it as soon as the copy returns */
    bool host_reaches; /* by loads and stores, at no cost to kernels */
    bool migrates, is_tracked;
} end_t;

typedef struct copy {
    end_t to, from;
    size_t size;
    arena_stream_t stream;
} copy_t;

static bool is_with_gpu(const end_t *end)
{
    return end->arena && end->device >= 0 && !end->host_reaches;
}

/* ---- Visits to one end's arena ---- */

static void describe(end_t *end, const uma_arena_t *arena)
{
    const bool host_may_crash = arena->bare_launches && !arena->choice.gpu.concurrent;
    end->device = arena->choice.gpu.device;
    const arena_side_t owner = uma_owner_at(uma_segment_of(end->address), end->address);
    end->is_hosts = owner == ARENA_ON_HOST;
    end->host_reaches = uma_has_gpu(arena) ? end->is_hosts && !host_may_crash
                                           : !arena->guarded || owner != ARENA_ON_DEVICE;
    end->migrates = arena->backend->migrates;
    end->is_tracked = arena->tracked;
}

static arena_status_t examine(end_t *end, size_t size)
{
    end->arena = arena_of(end->address);
    if (!end->arena)
        return ARENA_OK;
    uma_call_t call;
    arena_status_t status = uma_begin(&call, end->arena, function);
    if (!status)
        status = uma_require_range(call.arena, end->address, size, function);
    if (!status && end->is_written)
        status = uma_prepare_to_write(call.arena, end->address, size, function);
    if (!status)
        describe(end, call.arena);
    return uma_end(&call, status);
}

/* Puts the stream behind the arena's transfers, and if asked, the arena's next behind the stream.
 */
static arena_status_t order(const end_t *end, arena_stream_t stream, bool both_ways)
{
    if (!is_with_gpu(end))
        return ARENA_OK;
    uma_call_t call;
    arena_status_t status = uma_begin(&call, end->arena, function);
    if (!status)
        status = uma_order_after_transfers(call.arena, stream);
    if (!status && both_ways)
        status = uma_record_transfer(call.arena, stream);
    return uma_end(&call, status);
}

/* Finds the address that CUDA knows a byte by, and shortens *bytes to what one copy can cover. */
static arena_status_t locate(const end_t *end, size_t done, char **address, size_t *bytes)
{
    *address = end->address + done;
    if (!end->arena)
        return ARENA_OK;
    uma_call_t call;
    const arena_status_t status = uma_begin(&call, end->arena, function);
    if (status)
        return uma_end(&call, status);
    const uma_piece_t piece = uma_first_piece(*address, *bytes);
    const uma_memory_t *memory = &piece.segment->memory;
    *bytes = piece.size;
    if (call.arena->backend->locate)
        *address =
            call.arena->backend->locate(memory, (size_t)(piece.address - memory->base), bytes,
                                        end->is_hosts ? ARENA_ON_HOST : ARENA_ON_DEVICE);
    /* A write that goes round the host's view is not tracked. */
    if (end->is_written && end->is_hosts)
        uma_forget_pages(uma_pages_under(piece.segment, piece.address, *bytes));
    return uma_end(&call, ARENA_OK);
}

/* ---- The three ways to copy ---- */

/* Unless it is told that managed memory is the host's, CUDA may move it to the GPU to copy it. */
static uma_direction_t direction_of(const copy_t *copy)
{
    if (copy->from.migrates && copy->from.host_reaches)
        return UMA_UPLOAD;
    return copy->to.migrates && copy->to.host_reaches ? UMA_DOWNLOAD : UMA_EITHER_WAY;
}

static arena_status_t queue_pieces(const copy_t *copy)
{
    arena_status_t status = ARENA_OK;
    for (size_t done = 0, bytes; !status && done < copy->size; done += bytes) {
        char *to = NULL, *from = NULL;
        bytes = copy->size - done;
        status = locate(&copy->from, done, &from, &bytes);
        if (!status)
            status = locate(&copy->to, done, &to, &bytes);
        if (!status)
            status = uma_cuda_status(
                uma_cuda.copy(to, from, bytes, direction_of(copy), copy->stream), doing);
    }
    return status;
}

/* The host may write, free or hand over a block of its own as soon as this returns. */
static arena_status_t copy_through_cuda(const copy_t *copy)
{
    const bool reads_hosts_block = copy->from.arena && !is_with_gpu(&copy->from);
    const bool waits = copy->to.is_hosts || copy->to.host_reaches || reads_hosts_block;
    /* A copy that waits for a kernel would keep that kernel's room from growing. */
    arena_status_t status =
        waits ? uma_cuda_status(uma_cuda.wait_for_stream(copy->stream), doing) : ARENA_OK;
    if (!status)
        status = order(&copy->from, copy->stream, false);
    if (!status)
        status = order(&copy->to, copy->stream, false);
    if (!status)
        status = queue_pieces(copy);
    if (!status)
        status = order(&copy->from, copy->stream, true);
    if (!status)
        status = order(&copy->to, copy->stream, true);
    if (!status && waits)
        status = uma_cuda_status(uma_cuda.wait_for_stream(copy->stream), doing);
    if (status)
        uma_cuda.wait_for_stream(copy->stream);
    else if (copy->to.is_tracked)
        uma_reveal(copy->to.address, copy->size);
    return status;
}

static arena_status_t copy_on_host(const copy_t *copy)
{
    memcpy(copy->to.address, copy->from.address, copy->size);
    return ARENA_OK;
}

static bool is_closed(const end_t *end)
{
    return end->arena && end->device < 0 && !end->host_reaches;
}

static bool needs_detour(const copy_t *copy)
{
    return is_closed(&copy->to) || is_closed(&copy->from) ||
           (is_with_gpu(&copy->to) && is_with_gpu(&copy->from) &&
            copy->to.device != copy->from.device);
}

/* ---- Choosing the way ---- */

static int classify(end_t *end)
{
    uma_place_t place = UMA_IN_HOST_MEMORY;
    const int error = end->arena ? 0 : uma_cuda.place_of(end->address, &place);
    if (!end->arena) {
        end->is_hosts = place != UMA_IN_DEVICE_MEMORY;
        end->host_reaches = place == UMA_IN_HOST_MEMORY;
    }
    return error;
}

static arena_status_t copy_in_stream_order(const copy_t *copy)
{
    bool capturing = false;
    const int error = uma_cuda.is_capturing(copy->stream, &capturing);
    if (error)
        return uma_cuda_status(error, "checking a stream");
    if (capturing)
        return uma_fail(ARENA_ERR_CAPTURING,
                        "arena_copy() got a stream that is being captured into a graph, and cannot "
                        "be: call it before cudaStreamBeginCapture() or after "
                        "cudaStreamEndCapture()");
    if (!copy->to.host_reaches || !copy->from.host_reaches)
        return copy_through_cuda(copy);
    const arena_status_t status = uma_cuda_status(uma_cuda.wait_for_stream(copy->stream), doing);
    return status ? status : copy_on_host(copy);
}

/* The GPU whose stream this is, or -1 for the current one. */
static int leading_device(const copy_t *copy)
{
    if (is_with_gpu(&copy->from) && !is_with_gpu(&copy->to))
        return copy->from.device;
    return copy->to.device >= 0 ? copy->to.device : copy->from.device;
}

static arena_status_t copy_directly(copy_t *copy)
{
    const int device = leading_device(copy);
    if (!uma_cuda.enter || (device < 0 && copy->to.arena && copy->from.arena))
        return copy_on_host(copy);
    uma_cuda_scope_t scope;
    int error = uma_cuda.enter(&scope, device);
    if (!error)
        error = classify(&copy->to);
    if (!error)
        error = classify(&copy->from);
    arena_status_t status;
    if (device < 0 && uma_cuda.means_no_gpu(error))
        status = copy_on_host(copy);
    else
        status = error ? uma_cuda_status(error, doing) : copy_in_stream_order(copy);
    uma_cuda.leave(&scope);
    return status;
}

/* The stream is another GPU's, so the source's own kernels are waited for instead. */
static arena_status_t read_from_other_gpu(const copy_t *copy, char *detour)
{
    uma_call_t call;
    arena_status_t status = uma_begin(&call, copy->from.arena, function);
    if (!status)
        status = uma_wait_for_kernels(call.arena);
    status = uma_end(&call, status);
    return status ? status
                  : arena_read(copy->from.arena, detour, copy->from.address, copy->size, 0);
}

/* Through the host's heap: between two GPUs, or where only the library can open a view. */
static arena_status_t copy_by_detour(const copy_t *copy)
{
    char *detour = malloc(copy->size);
    if (!detour)
        return uma_system_status(ENOMEM, doing);
    const end_t middle = {.address = detour, .device = -1};
    copy_t first = {middle, copy->from, copy->size, copy->stream};
    copy_t second = {copy->to, middle, copy->size, copy->stream};
    arena_status_t status;
    if (is_closed(&copy->from))
        status = arena_read(copy->from.arena, detour, copy->from.address, copy->size, NULL);
    else
        status = is_closed(&copy->to) ? copy_directly(&first) : read_from_other_gpu(copy, detour);
    if (!status)
        status = is_closed(&copy->to)
                     ? arena_write(copy->to.arena, copy->to.address, detour, copy->size, NULL)
                     : copy_directly(&second);
    free(detour);
    return status;
}

static arena_status_t validate(const void *destination, const void *source, size_t size)
{
    const uintptr_t to = (uintptr_t)destination, from = (uintptr_t)source;
    if (!destination || !source)
        return uma_fail(ARENA_ERR_INVALID, "arena_copy() got a NULL %s: pass memory of %zu bytes",
                        destination ? "source" : "destination", size);
    if ((to > from ? to - from : from - to) < size)
        return uma_fail(ARENA_ERR_INVALID,
                        "arena_copy() got %zu bytes at %p and at %p, which overlap: copy through a "
                        "third place",
                        size, destination, source);
    return ARENA_OK;
}

arena_status_t arena_copy(void *destination, const void *source, size_t size, arena_stream_t stream)
{
    if (!size)
        return ARENA_OK;
    copy_t copy = {.to = {.address = destination, .is_written = true, .device = -1},
                   .from = {.address = (char *)(uintptr_t)source, .device = -1},
                   .size = size,
                   .stream = stream};
    arena_status_t status = validate(destination, source, size);
    if (!status)
        status = examine(&copy.from, size);
    if (!status)
        status = examine(&copy.to, size);
    if (!status)
        status = needs_detour(&copy) ? copy_by_detour(&copy) : copy_directly(&copy);
    return uma_publish_failure(status);
}
