#include "gpu/streams.h"

#include "gpu/loan.h"

static const char waiting[] = "waiting for the GPU";

/* For calls on the program's streams: repeating them cures neither of these two failures. */
static arena_status_t stream_status(const uma_arena_t *arena, int error, const char *doing)
{
    const arena_status_t status = uma_cuda_status(error, doing);
    if (status == ARENA_ERR_INVALID)
        return uma_fail(status,
                        "a stream given to %s is destroyed or another GPU's: create it while GPU "
                        "%d is current, and keep it until arena_to_host()",
                        arena->title, arena->choice.gpu.device);
    if (status == ARENA_ERR_CAPTURING)
        return uma_fail(status,
                        "%s had to wait for the whole GPU, which CUDA forbids while any stream is "
                        "being captured: capture again, with this call before or after",
                        arena->title);
    return status;
}

arena_status_t uma_streams_create(uma_arena_t *arena)
{
    arena_stream_t stream = NULL;
    uma_event_t event = NULL;
    int error = uma_cuda.create_stream(&stream);
    if (!error) {
        arena->gpu->streams.own = stream;
        error = uma_cuda.create_event(&event);
    }
    if (!error)
        arena->gpu->streams.last_transfer = event;
    return uma_cuda_status(error, "creating the arena's stream");
}

void uma_streams_destroy(uma_arena_t *arena)
{
    if (arena->gpu->streams.staging)
        uma_cuda.release_pinned(arena->gpu->streams.staging);
    if (arena->gpu->streams.last_transfer)
        uma_cuda.destroy_event(arena->gpu->streams.last_transfer);
    if (arena->gpu->streams.own)
        uma_cuda.destroy_stream(arena->gpu->streams.own);
}

arena_status_t uma_refuse_capture(const uma_arena_t *arena, arena_stream_t stream)
{
    bool capturing = false;
    const int error = uma_has_gpu(arena) ? uma_cuda.is_capturing(stream, &capturing) : 0;
    if (error || !capturing)
        return stream_status(arena, error, "checking a stream");
    return uma_fail(ARENA_ERR_CAPTURING,
                    "a stream of %s is being captured into a graph, and this call cannot be: make "
                    "it before cudaStreamBeginCapture() or after cudaStreamEndCapture()",
                    arena->title);
}

/* A pthread_t would not do: the next thread takes that of one that has ended. */
static uint64_t thread_number(void)
{
    static _Atomic uint64_t threads;
    static _Thread_local uint64_t number;
    if (!number)
        number = ++threads;
    return number;
}

static bool is_ours(const uma_stream_use_t *use)
{
    return use->stream != UMA_PER_THREAD_STREAM || use->thread == thread_number();
}

void uma_note_stream(uma_arena_t *arena, arena_stream_t stream)
{
    uma_streams_t *streams = &arena->gpu->streams;
    if (streams->use_count > UMA_MAX_STREAMS)
        return;
    for (size_t i = 0; i < streams->use_count; i++)
        if (streams->uses[i].stream == stream && is_ours(&streams->uses[i]))
            return;
    if (streams->use_count < UMA_MAX_STREAMS)
        streams->uses[streams->use_count] = (uma_stream_use_t){stream, thread_number()};
    streams->use_count++;
}

arena_status_t uma_record_transfer(const uma_arena_t *arena, arena_stream_t stream)
{
    const uma_event_t event = arena->gpu->streams.last_transfer;
    return stream_status(arena, event ? uma_cuda.record(event, stream) : 0, "recording a transfer");
}

arena_status_t uma_order_after_transfers(const uma_arena_t *arena, arena_stream_t stream)
{
    const uma_event_t event = arena->gpu->streams.last_transfer;
    return stream_status(arena, event ? uma_cuda.order_after(stream, event) : 0,
                         "ordering a stream");
}

arena_status_t uma_wait_for_transfers(const uma_arena_t *arena)
{
    const uma_event_t event = arena->gpu->streams.last_transfer;
    uma_lend(arena);
    const int error = event ? uma_cuda.wait_for_event(event) : 0;
    uma_reclaim(arena);
    return stream_status(arena, error, waiting);
}

/* The arena's own stream waits for no kernel, and is waited for in the middle of changes. */
static int wait_for_stream(const uma_arena_t *arena, arena_stream_t stream)
{
    if (!uma_has_gpu(arena))
        return 0;
    if (stream == arena->gpu->streams.own)
        return uma_cuda.wait_for_stream(stream);
    uma_lend(arena);
    const int error = uma_cuda.wait_for_stream(stream);
    uma_reclaim(arena);
    return error;
}

int uma_wait_for_device(const uma_arena_t *arena)
{
    uma_lend(arena);
    const int error = uma_cuda.wait_for_device();
    uma_reclaim(arena);
    return error;
}

arena_status_t uma_wait_for_stream(const uma_arena_t *arena, arena_stream_t stream)
{
    return stream_status(arena, wait_for_stream(arena, stream), waiting);
}

arena_status_t uma_finish_copies(const uma_arena_t *arena, arena_stream_t stream,
                                 arena_status_t status)
{
    if (!status)
        status = uma_wait_for_stream(arena, stream);
    if (status)
        wait_for_stream(arena, stream);
    return status;
}

arena_status_t uma_wait_for_other_streams(const uma_arena_t *arena, const arena_stream_t *except)
{
    const uma_streams_t *streams = &arena->gpu->streams;
    /* Another thread's default stream has no name that this one could wait on. */
    bool whole_gpu = streams->use_count > UMA_MAX_STREAMS;
    arena_status_t status = ARENA_OK;
    for (size_t i = 0; !status && i < uma_min(streams->use_count, UMA_MAX_STREAMS); i++) {
        const uma_stream_use_t *use = &streams->uses[i];
        if (!is_ours(use)) {
            whole_gpu = true;
        } else if (!except || use->stream != *except) {
            status = uma_refuse_capture(arena, use->stream);
            if (!status)
                status = uma_wait_for_stream(arena, use->stream);
        }
    }
    if (status || !whole_gpu || !uma_has_gpu(arena))
        return status;
    return stream_status(arena, uma_wait_for_device(arena), waiting);
}

arena_status_t uma_wait_for_kernels(const uma_arena_t *arena)
{
    const arena_status_t status = uma_wait_for_other_streams(arena, NULL);
    if (status)
        return status;
    if (arena->bare_launches)
        return stream_status(arena, uma_wait_for_device(arena), waiting);
    return arena->owner != ARENA_ON_HOST ? uma_wait_for_transfers(arena) : ARENA_OK;
}
