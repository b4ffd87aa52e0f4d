/* arena_read and arena_write: bytes out of and into the owner's copy. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "api/frame.h"
#include "core/address_map.h"
#include "core/mistakes.h"
#include "gpu/loan.h"
#include "gpu/streams.h"
#include "gpu/views.h"

enum { STAGING_BYTES = 256 << 10, DETOUR_BYTES = 512 << 10 };

typedef struct copy {
    const char *address; /* in the arena */
    size_t size;
    char *destination; /* one of these two is set */
    const char *source;
    arena_stream_t stream;
} copy_t;

static arena_side_t owner_of(const void *address)
{
    return uma_owner_at(uma_segment_of(address), address);
}

static arena_status_t copy_on_host(uma_arena_t *arena, const copy_t *copy)
{
    const bool closed = owner_of(copy->address) == ARENA_ON_DEVICE;
    const arena_status_t status = closed ? uma_open_host_view(arena) : ARENA_OK;
    if (!status && copy->destination)
        memmove(copy->destination, copy->address, copy->size);
    else if (!status && copy->source)
        memmove(uma_first_piece(copy->address, 1).address, copy->source, copy->size);
    return closed ? uma_restore_views(arena, status) : status;
}

static arena_status_t enqueue(const uma_arena_t *arena, const copy_t *copy)
{
    arena_status_t status = uma_order_after_transfers(arena, copy->stream);
    for (size_t done = 0; !status && done < copy->size;) {
        const uma_piece_t piece = uma_first_piece(copy->address + done, copy->size - done);
        const uma_memory_t *memory = &piece.segment->memory;
        const size_t offset = (size_t)(piece.address - memory->base);
        uma_lend(arena);
        status = copy->destination ? arena->backend->read(memory, offset, copy->destination + done,
                                                          piece.size, copy->stream)
                                   : arena->backend->write(memory, offset, copy->source + done,
                                                           piece.size, copy->stream);
        uma_reclaim(arena);
        done += piece.size;
    }
    return status;
}

/* Without one, as under a low memlock limit, a write waits for its stream. */
static bool has_staging(uma_streams_t *streams)
{
    void *staging = NULL;
    if (!streams->staging && !uma_cuda.allocate_pinned(&staging, STAGING_BYTES))
        streams->staging = staging;
    return streams->staging;
}

/* Copies the source into pinned memory, where it can wait for the stream. */
static arena_status_t write_without_waiting(uma_arena_t *arena, copy_t copy)
{
    uma_streams_t *streams = &arena->gpu->streams;
    if (streams->staged + copy.size > STAGING_BYTES) {
        const arena_status_t status = uma_wait_for_transfers(arena);
        if (status)
            return status;
        streams->staged = 0;
    }
    copy.source = memcpy(streams->staging + streams->staged, copy.source, copy.size);
    streams->staged += uma_round_up(copy.size, UMA_GRAIN);
    arena_status_t status = enqueue(arena, &copy);
    if (!status)
        status = uma_record_transfer(arena, copy.stream);
    return status ? uma_finish_copies(arena, copy.stream, status) : ARENA_OK;
}

static arena_status_t copy_by_detour(const uma_arena_t *arena, const copy_t *copy)
{
    char *detour = malloc(uma_min(copy->size, DETOUR_BYTES));
    if (!detour)
        return uma_system_status(ENOMEM, "copying bytes");
    arena_status_t status = ARENA_OK;
    for (size_t done = 0; !status && done < copy->size; done += DETOUR_BYTES) {
        copy_t step = {copy->address + done, uma_min(copy->size - done, DETOUR_BYTES), NULL, NULL,
                       copy->stream};
        if (copy->destination)
            step.destination = detour;
        else
            step.source = memcpy(detour, copy->source + done, step.size);
        status = uma_finish_copies(arena, step.stream, enqueue(arena, &step));
        if (!status && copy->destination)
            memcpy(copy->destination + done, detour, step.size);
    }
    free(detour);
    return status;
}

/* The arena, if any, that the caller's buffer lies in. */
static const uma_arena_t *holder_of_buffer(const copy_t *copy)
{
    const uma_segment_t *segment =
        uma_segment_of(copy->destination ? copy->destination : copy->source);
    return segment ? segment->arena : NULL;
}

static arena_status_t copy_through_cuda(uma_arena_t *arena, const copy_t *copy)
{
    if (copy->source && copy->size <= STAGING_BYTES && arena->owner == ARENA_ON_DEVICE &&
        has_staging(&arena->gpu->streams))
        return write_without_waiting(arena, *copy);
    /* A copy that waits for a kernel keeps other threads out of cudaMallocManaged, and that kernel
     * may be waiting for memory. */
    const arena_status_t status =
        arena->backend->has_two_copies ? ARENA_OK : uma_wait_for_stream(arena, copy->stream);
    if (status)
        return status;
    /* To CUDA, a buffer in a mirror is that mirror's device copy, and a managed one is the GPU's.
     */
    const uma_arena_t *holder = holder_of_buffer(copy);
    if (holder && (holder->backend->has_two_copies || holder->backend->migrates))
        return copy_by_detour(arena, copy);
    return uma_finish_copies(arena, copy->stream, enqueue(arena, copy));
}

static arena_status_t copy_in_stream_order(uma_arena_t *arena, const copy_t *copy)
{
    if (!uma_has_gpu(arena) || !uma_kernels_may_run(arena))
        return copy_on_host(arena, copy);
    /* A bare launch may be running while the host is the owner, so its copies are ordered too. CUDA
     * would make them on the GPU, and so pull the host's pages there or miss a late block. */
    if (owner_of(copy->address) == ARENA_ON_HOST &&
        (arena->choice.gpu.concurrent || !arena->backend->migrates)) {
        const arena_status_t status = uma_wait_for_stream(arena, copy->stream);
        return status ? status : copy_on_host(arena, copy);
    }
    return copy_through_cuda(arena, copy);
}

/* The buffer may lie in another arena, so this comes before the call's own lock. */
static arena_status_t require_buffer_is_hosts(const copy_t *copy, const char *function)
{
    const void *buffer = copy->destination ? copy->destination : copy->source;
    uma_segment_t *segment = copy->size ? uma_segment_of(buffer) : NULL;
    if (!segment || !uma_host_is_shut_out(segment->arena))
        return ARENA_OK;
    uma_lock(segment->arena);
    const arena_side_t owner = uma_owner_at(segment, buffer);
    uma_unlock(segment->arena);
    if (owner == ARENA_ON_HOST || (owner == ARENA_ON_BOTH && copy->source))
        return ARENA_OK;
    return uma_fail(ARENA_ERR_OWNER,
                    "%s() got a buffer in %s, which the GPU %s: pass memory that the host may "
                    "touch, such as a local variable",
                    function, segment->arena->title, uma_gpus_verb(owner));
}

static arena_status_t run(arena_t *handle, const copy_t *copy, const char *function)
{
    arena_status_t status = require_buffer_is_hosts(copy, function);
    if (status)
        return uma_publish_failure(status);
    uma_call_t call;
    status = uma_begin_on_stream(&call, handle, copy->stream, function);
    if (!status)
        status = uma_require_range(call.arena, copy->address, copy->size, function);
    if (!status && copy->size && !copy->destination && !copy->source)
        status =
            uma_fail(ARENA_ERR_INVALID, "%s() got a NULL buffer: pass host memory of %zu bytes",
                     function, copy->size);
    if (!status && copy->size && copy->source)
        status = uma_prepare_to_write(call.arena, copy->address, copy->size, function);
    return uma_end(&call, status || !copy->size ? status : copy_in_stream_order(call.arena, copy));
}

arena_status_t arena_read(arena_t *arena, void *destination, const void *address, size_t size,
                          arena_stream_t stream)
{
    return run(arena, &(copy_t){address, size, destination, NULL, stream}, __func__);
}

arena_status_t arena_write(arena_t *arena, void *address, const void *source, size_t size,
                           arena_stream_t stream)
{
    return run(arena, &(copy_t){address, size, NULL, source, stream}, __func__);
}
