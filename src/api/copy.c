/* The one engine under arena_copy, arena_read and arena_write. A copy's two ends may lie in two
 * arenas, whose locks no thread may hold together. So each arena is visited in a frame of its own,
 * and the copy is queued and waited for with no lock held. What a visit learns stays true, as no
 * exclusive call may overlap the copy. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "api/frame.h"
#include "base/tuning.h"
#include "core/address_map.h"
#include "gpu/streams.h"
#include "gpu/views.h"
#include "platform/sanitizers.h"
#include "transfer/copies.h"
#include "transfer/transfer.h"

static const char doing[] = "copying bytes";

typedef struct end {
    char *address;
    bool is_written;
    bool is_buffer;    /* the call takes only memory that the host may touch here */
    arena_t *arena;    /* or NULL */
    int device;        /* the arena's GPU, or -1 */
    bool is_hosts;     /* the program may touch it as soon as the copy returns */
    bool host_reaches; /* by loads and stores, at no cost to kernels */
    bool is_gpus;      /* the GPU alone owns it */
    bool migrates, is_tracked;
} end_t;

typedef struct copy {
    end_t to, from;
    size_t size;
    arena_stream_t stream;
    const char *function;
} copy_t;

static end_t end_at(const void *address, bool is_written, bool is_buffer)
{
    return (end_t){
        (char *)(uintptr_t)address, is_written, is_buffer, .device = -1, .is_hosts = is_buffer,
        .host_reaches = is_buffer};
}

static bool is_with_gpu(const end_t *end)
{
    return end->device >= 0 && !end->host_reaches;
}

/* In a debug arena with no GPU, where only the library can open the view. */
static bool is_closed(const end_t *end)
{
    return end->arena && end->device < 0 && !end->host_reaches;
}

/* ---- Visits to one end's arena ---- */

static arena_status_t describe(end_t *end, const uma_arena_t *arena, const char *function)
{
    const bool host_may_crash = uma_kernels_may_run(arena) && uma_lacks_concurrent_access(arena);
    const arena_side_t owner = uma_owner_at(uma_segment_of(end->address), end->address);
    if (end->is_buffer && arena->enforces_ownership && owner != ARENA_ON_HOST &&
        (owner == ARENA_ON_DEVICE || end->is_written))
        return uma_fail(ARENA_ERR_OWNER,
                        "%s() got a buffer in %s, which the GPU %s: pass memory that the host may "
                        "touch, such as a local variable",
                        function, arena->title, uma_gpus_verb(owner));
    end->device = arena->choice.gpu.device;
    end->is_hosts = owner == ARENA_ON_HOST;
    end->is_gpus = owner == ARENA_ON_DEVICE;
    end->host_reaches =
        uma_has_gpu(arena) ? end->is_hosts && !host_may_crash : !arena->guarded || !end->is_gpus;
    end->migrates = arena->backend->migrates;
    end->is_tracked = arena->tracked;
    return ARENA_OK;
}

static arena_status_t back_range(const end_t *end, size_t size)
{
    const char *next = end->address;
    for (uma_extent_t pages; !end->is_hosts && uma_next_pages(&next, &size, &pages);)
        UMA_TRY(uma_back_pages(pages));
    return ARENA_OK;
}

/* `named` is the arena that the program says the end lies in, if it says. */
static arena_status_t examine(const copy_t *copy, end_t *end, arena_t *named, bool is_named)
{
    end->arena = is_named ? named : copy->size ? arena_of(end->address) : NULL;
    if (!end->arena && !is_named)
        return ARENA_OK;
    uma_call_t call;
    arena_status_t status = uma_begin(&call, end->arena, copy->function);
    if (!status && is_named)
        status = uma_refuse_capture(call.arena, copy->stream);
    if (!status)
        status = uma_require_range(call.arena, end->address, copy->size, copy->function);
    if (!status && copy->size)
        status = describe(end, call.arena, copy->function);
    if (!status)
        status = back_range(end, copy->size);
    if (!status && copy->size && end->is_written)
        status = uma_prepare_to_write(call.arena, end->address, copy->size, copy->function);
    return uma_end(&call, status);
}

/* Puts the stream behind the arena's transfers, and if asked, the arena's next behind the stream.
 */
static arena_status_t order(const copy_t *copy, const end_t *end, bool both_ways)
{
    if (!is_with_gpu(end))
        return ARENA_OK;
    uma_call_t call;
    arena_status_t status = uma_begin(&call, end->arena, copy->function);
    if (!status)
        status = uma_order_after_transfers(call.arena, copy->stream);
    if (!status && both_ways)
        status = uma_record_transfer(call.arena, copy->stream);
    return uma_end(&call, status);
}

/* Finds the address that CUDA knows a byte by, and shortens *bytes to what one copy can cover. */
static char *locate_within(const end_t *end, size_t done, size_t *bytes)
{
    const uma_piece_t piece = uma_first_piece(end->address + done, *bytes);
    *bytes = piece.size;
    char *address = uma_locate(piece.segment, piece.address, bytes,
                               end->is_hosts ? ARENA_ON_HOST : ARENA_ON_DEVICE);

    /* A write that goes round the host's view is not tracked. */
    if (end->is_written && end->is_hosts)
        UMA_TRANSFER(piece.segment->arena, invalidate,
                     uma_pages_under(piece.segment, piece.address, *bytes));
    return address;
}

static arena_status_t locate(const copy_t *copy, const end_t *end, size_t done, char **address,
                             size_t *bytes)
{
    *address = end->address + done;
    if (!end->arena)
        return ARENA_OK;
    uma_call_t call;
    const arena_status_t status = uma_begin(&call, end->arena, copy->function);
    if (!status)
        *address = locate_within(end, done, bytes);
    return uma_end(&call, status);
}

/* Lets an arena name itself in a failure that came about outside its frames, and learn of a crash.
 */
static arena_status_t tell_arena(const copy_t *copy, const end_t *end, arena_status_t status)
{
    if (!status || end->device < 0)
        return status;
    const uma_failure_t failure = uma_remember_failure(status);
    uma_call_t call;
    uma_begin(&call, end->arena, copy->function);
    return uma_end(&call, uma_recall_failure(&failure));
}

/* ---- The ways to copy ---- */

static arena_status_t wait_for_stream(const copy_t *copy)
{
    return uma_cuda_status(uma_cuda.wait_for_stream(copy->stream), doing);
}

/* Unless it is told that managed memory is the host's, CUDA may move it to the GPU to copy it. */
static uma_direction_t direction_of(const copy_t *copy)
{
    if (copy->from.migrates && copy->from.host_reaches)
        return UMA_UPLOAD;
    return copy->to.migrates && copy->to.host_reaches ? UMA_DOWNLOAD : UMA_EITHER_WAY;
}

static arena_status_t queue_pieces(const copy_t *copy, bool waits)
{
    UMA_TRY(waits ? wait_for_stream(copy) : ARENA_OK);
    UMA_TRY(order(copy, &copy->from, false));
    UMA_TRY(order(copy, &copy->to, false));
    for (size_t done = 0, bytes; done < copy->size; done += bytes) {
        char *to = NULL, *from = NULL;
        bytes = copy->size - done;
        UMA_TRY(locate(copy, &copy->from, done, &from, &bytes));
        UMA_TRY(locate(copy, &copy->to, done, &to, &bytes));
        UMA_TRY(uma_cuda_status(uma_cuda.copy(to, from, bytes, direction_of(copy), copy->stream),
                                doing));
    }
    if (waits)
        return wait_for_stream(copy);
    UMA_TRY(order(copy, &copy->from, true));
    return order(copy, &copy->to, true);
}

/* The host may write, free or hand over what is its own as soon as this returns. A copy that waited
 * for a kernel would hold up other threads' CUDA calls, and a wait for the stream does not. */
static arena_status_t copy_through_cuda(const copy_t *copy)
{
    const bool waits = copy->to.is_buffer || copy->to.is_hosts || copy->to.host_reaches ||
                       copy->from.is_buffer || (copy->from.arena && !is_with_gpu(&copy->from));
    const arena_status_t status = queue_pieces(copy, waits);
    if (status)
        uma_cuda.wait_for_stream(copy->stream);
    else if (copy->to.is_tracked)
        uma_reveal(copy->to.address, copy->size);
    return status;
}

static arena_status_t copy_on_host(const copy_t *copy)
{
    const end_t *closed = is_closed(&copy->to)     ? &copy->to
                          : is_closed(&copy->from) ? &copy->from
                                                   : NULL;
    if (!closed) {
        memmove(copy->to.address, copy->from.address, copy->size);
        return ARENA_OK;
    }
    uma_call_t call;
    arena_status_t status = uma_begin(&call, closed->arena, copy->function);
    if (status)
        return uma_end(&call, status);
    status = uma_open_host_view(call.arena);
    if (!status)
        memmove(copy->to.address, copy->from.address, copy->size);
    return uma_end(&call, uma_restore_views(call.arena, status));
}

/* A small write to the GPU waits in pinned memory, so that the host need not. Without that memory,
 * as under a low memlock limit, *is_done stays false. */
static arena_status_t stage(uma_arena_t *arena, const copy_t *copy, bool *is_done)
{
    uma_streams_t *streams = &arena->gpu->streams;
    void *staging = streams->staging;
    if (!staging && uma_cuda.allocate_pinned(&staging, UMA_STAGING_BYTES))
        return ARENA_OK;
    streams->staging = staging;
    *is_done = true;
    if (streams->staged + copy->size > UMA_STAGING_BYTES) {
        UMA_TRY(uma_wait_for_transfers(arena));
        streams->staged = 0;
    }
    const char *from = memcpy(streams->staging + streams->staged, copy->from.address, copy->size);
    streams->staged += uma_round_up(copy->size, UMA_GRAIN);

    arena_status_t status = uma_order_after_transfers(arena, copy->stream);
    for (size_t done = 0, bytes; !status && done < copy->size; done += bytes) {
        bytes = copy->size - done;
        char *to = locate_within(&copy->to, done, &bytes);
        status = uma_cuda_status(
            uma_cuda.copy(to, from + done, bytes, UMA_EITHER_WAY, copy->stream), doing);
    }
    if (!status)
        status = uma_record_transfer(arena, copy->stream);
    return status ? uma_finish_copies(arena, copy->stream, status) : ARENA_OK;
}

/* ---- Choosing the way ---- */

static arena_status_t copy_directly(const copy_t *copy)
{
    if (copy->from.is_buffer && (!copy->from.arena || copy->from.host_reaches) &&
        copy->size <= UMA_STAGING_BYTES && copy->to.is_gpus && is_with_gpu(&copy->to)) {
        uma_call_t call;
        bool is_done = false;
        arena_status_t status = uma_begin(&call, copy->to.arena, copy->function);
        status = uma_end(&call, status ? status : stage(call.arena, copy, &is_done));
        if (status || is_done)
            return status;
    }
    if ((!copy->to.host_reaches && !is_closed(&copy->to)) ||
        (!copy->from.host_reaches && !is_closed(&copy->from)))
        return copy_through_cuda(copy);
    UMA_TRY(wait_for_stream(copy));
    return copy_on_host(copy);
}

/* The stream is another GPU's, so the source's own kernels are waited for instead. */
static arena_status_t read_from_other_gpu(const copy_t *copy)
{
    uma_call_t call;
    arena_status_t status = uma_begin(&call, copy->from.arena, copy->function);
    if (!status)
        status = uma_wait_for_kernels(call.arena);
    status = uma_end(&call, status);
    if (status)
        return status;
    uma_cuda_scope_t scope;
    status = uma_cuda_status(uma_cuda.enter(&scope, copy->from.device), doing);
    if (!status)
        status =
            copy_through_cuda(&(copy_t){copy->to, copy->from, copy->size, NULL, copy->function});
    uma_cuda.leave(&scope);
    return status;
}

static bool joins_two_gpus(const copy_t *copy)
{
    return is_with_gpu(&copy->to) && is_with_gpu(&copy->from) &&
           copy->to.device != copy->from.device;
}

/* Through a buffer on the host, a piece at a time: between two GPUs, or between a closed view and
 * memory that the host does not reach. */
static arena_status_t copy_in_two_steps(const copy_t *copy, arena_status_t (*step)(const copy_t *))
{
    char *buffer = malloc(uma_min(copy->size, UMA_BOUNCE_BYTES));
    arena_status_t status = uma_system_status(buffer ? 0 : ENOMEM, doing);
    for (size_t done = 0; buffer && !status && done < copy->size; done += UMA_BOUNCE_BYTES) {
        const size_t size = uma_min(copy->size - done, UMA_BOUNCE_BYTES);
        copy_t first = {end_at(buffer, true, true), copy->from, size, copy->stream, copy->function};
        copy_t second = {copy->to, end_at(buffer, false, true), size, copy->stream, copy->function};
        first.from.address += done;
        second.to.address += done;
        status = (joins_two_gpus(copy) ? read_from_other_gpu : step)(&first);
        if (!status)
            status = step(&second);
    }
    free(buffer);
    return status;
}

static arena_status_t copy_by(const copy_t *copy, arena_status_t (*step)(const copy_t *))
{
    const bool is_hard = (is_closed(&copy->to) && !copy->from.host_reaches) ||
                         (is_closed(&copy->from) && !copy->to.host_reaches);
    return is_hard || joins_two_gpus(copy) ? copy_in_two_steps(copy, step) : step(copy);
}

/* Asks CUDA about memory that is in no arena. With no GPU to ask, it is the host's. */
static int classify(end_t *end)
{
    uma_place_t place = UMA_IN_HOST_MEMORY;
    if (end->arena || end->is_buffer)
        return 0;
    const int error = uma_cuda.place_of(end->address, &place);
    end->is_hosts = place != UMA_IN_DEVICE_MEMORY;
    end->host_reaches = place == UMA_IN_HOST_MEMORY || place == UMA_IN_PINNED_MEMORY;
    return error;
}

static arena_status_t copy_without_cuda(copy_t *copy)
{
    copy->to.host_reaches |= !copy->to.arena;
    copy->from.host_reaches |= !copy->from.arena;
    return copy_by(copy, copy_on_host);
}

static arena_status_t run(copy_t *copy)
{
    /* The GPU whose stream this is, or -1 for the current one. */
    const bool source_leads =
        (is_with_gpu(&copy->from) && !is_with_gpu(&copy->to)) || copy->to.device < 0;
    const end_t *leader = source_leads ? &copy->from : &copy->to;
    if (!uma_cuda.enter || (leader->device < 0 && (copy->to.arena || copy->to.is_buffer) &&
                            (copy->from.arena || copy->from.is_buffer)))
        return copy_without_cuda(copy);

    uma_cuda_scope_t scope;
    bool capturing = false;
    int error = uma_cuda.enter(&scope, leader->device);
    if (!error)
        error = classify(&copy->to);
    if (!error)
        error = classify(&copy->from);
    if (!error)
        error = uma_cuda.is_capturing(copy->stream, &capturing);
    arena_status_t status;
    if (leader->device < 0 && uma_cuda.means_no_gpu(error))
        status = copy_without_cuda(copy);
    else if (error)
        status = uma_cuda_status(error, doing);
    else if (capturing)
        status = uma_fail(ARENA_ERR_CAPTURING,
                          "%s() got a stream that is being captured into a graph, and cannot be: "
                          "call it before cudaStreamBeginCapture() or after cudaStreamEndCapture()",
                          copy->function);
    else
        status = copy_by(copy, copy_directly);
    uma_cuda.leave(&scope);
    return tell_arena(copy, leader, status);
}

/* ---- The calls ---- */

arena_status_t arena_copy(void *destination, const void *source, size_t size, arena_stream_t stream)
{
    const uintptr_t to = (uintptr_t)destination, from = (uintptr_t)source;
    copy_t copy = {end_at(destination, true, false), end_at(source, false, false), size, stream,
                   __func__};
    if (size && (!destination || !source))
        return uma_publish_failure(uma_fail(ARENA_ERR_INVALID,
                                            "arena_copy() got a NULL %s: pass memory of %zu bytes",
                                            destination ? "source" : "destination", size));
    if ((to > from ? to - from : from - to) < size)
        return uma_publish_failure(uma_fail(
            ARENA_ERR_INVALID,
            "arena_copy() got %zu bytes at %p and at %p, which overlap: copy through a third place",
            size, destination, source));
    arena_status_t status = examine(&copy, &copy.from, NULL, false);
    if (!status)
        status = examine(&copy, &copy.to, NULL, false);
    return uma_publish_failure(status || !size ? status : run(&copy));
}

static arena_status_t copy_with_buffer(arena_t *arena, copy_t copy)
{
    end_t *buffer = copy.to.is_buffer ? &copy.to : &copy.from,
          *block = copy.to.is_buffer ? &copy.from : &copy.to;
    arena_status_t status = examine(&copy, buffer, NULL, false);
    if (!status)
        status = examine(&copy, block, arena, true);
    if (!status && copy.size && !buffer->address)
        return uma_publish_failure(uma_fail(ARENA_ERR_INVALID,
                                            "%s() got a NULL buffer: pass host memory of %zu bytes",
                                            copy.function, copy.size));
    return uma_publish_failure(status || !copy.size ? status : run(&copy));
}

arena_status_t arena_read(arena_t *arena, void *destination, const void *address, size_t size,
                          arena_stream_t stream)
{
    return copy_with_buffer(arena, (copy_t){end_at(destination, true, true),
                                            end_at(address, false, false), size, stream, __func__});
}

arena_status_t arena_write(arena_t *arena, void *address, const void *source, size_t size,
                           arena_stream_t stream)
{
    return copy_with_buffer(arena, (copy_t){end_at(address, true, false),
                                            end_at(source, false, true), size, stream, __func__});
}
