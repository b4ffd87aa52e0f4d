#include "gpu/streams.h"

#include "core/mistakes.h"

static const char waiting[] = "waiting for the GPU";

/* Repeating the call cures neither of these two failures. */
arena_status_t uma_stream_status(const uma_arena_t *arena, int error, const char *doing)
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
    UMA_TRY(uma_cuda_status(uma_cuda.create_stream(&stream), "creating the arena's stream"));
    arena->gpu->streams.own = stream;
    UMA_TRY(uma_cuda_status(uma_cuda.create_event(&event), "creating the arena's event"));
    arena->gpu->streams.last_transfer = event;
    return ARENA_OK;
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
        return uma_stream_status(arena, error, "checking a stream");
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

int uma_identify_stream(arena_stream_t stream, unsigned long long *identity)
{
    /* For a driver that has no numbers for streams. Handles are even, but for the legacy stream's.
     */
    *identity = stream == UMA_PER_THREAD_STREAM ? 2 * thread_number() + 1
                                                : (uintptr_t)(stream ? stream : UMA_LEGACY_STREAM);
    return uma_driver.identify_stream(stream, identity);
}

/* Its place among the uses, or else their number. */
static size_t place_of(const uma_streams_t *streams, arena_stream_t stream)
{
    size_t place = 0;
    while (place < uma_min(streams->use_count, UMA_MAX_STREAMS) &&
           !(streams->uses[place].stream == stream && is_ours(&streams->uses[place])))
        place++;
    return place;
}

void uma_note_stream(uma_arena_t *arena, arena_stream_t stream)
{
    uma_streams_t *streams = &arena->gpu->streams;
    const size_t place = place_of(streams, stream);
    const bool may_be_gone =
        !uma_is_on_trip(arena) && (uintptr_t)stream > (uintptr_t)UMA_PER_THREAD_STREAM;
    if (place < UMA_MAX_STREAMS)
        streams->uses[place] =
            (uma_stream_use_t){stream, thread_number(), arena->turn, may_be_gone};
    streams->use_count = uma_max(streams->use_count, place + 1);
}

bool uma_has_joined(const uma_arena_t *arena, arena_stream_t stream)
{
    const uma_streams_t *streams = &arena->gpu->streams;
    const size_t place = place_of(streams, stream);
    return place < uma_min(streams->use_count, UMA_MAX_STREAMS) &&
           streams->uses[place].turn == arena->turn;
}

arena_status_t uma_record_transfer(const uma_arena_t *arena, arena_stream_t stream)
{
    const uma_event_t event = arena->gpu->streams.last_transfer;
    return uma_stream_status(arena, event ? uma_cuda.record(event, stream) : 0,
                             "recording a transfer");
}

arena_status_t uma_order_after_transfers(const uma_arena_t *arena, arena_stream_t stream)
{
    const uma_event_t event = arena->gpu->streams.last_transfer;
    return uma_stream_status(arena, event ? uma_cuda.order_after(stream, event) : 0,
                             "ordering a stream");
}

arena_status_t uma_wait_for_transfers(const uma_arena_t *arena)
{
    const uma_event_t event = arena->gpu->streams.last_transfer;
    return uma_stream_status(arena, event ? uma_cuda.wait_for_event(event) : 0, waiting);
}

static int wait_for_stream(const uma_arena_t *arena, arena_stream_t stream)
{
    return uma_has_gpu(arena) ? uma_cuda.wait_for_stream(stream) : 0;
}

arena_status_t uma_wait_for_stream(const uma_arena_t *arena, arena_stream_t stream)
{
    return uma_stream_status(arena, wait_for_stream(arena, stream), waiting);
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

/* Another thread's default stream has no name that this one could wait on, and the name of a
 * stream that is gone must not be used. The whole GPU is waited for instead. */
static arena_status_t wait_for_noted_streams(uma_arena_t *arena, const arena_stream_t *except,
                                             bool whole_gpu)
{
    const uma_streams_t *streams = &arena->gpu->streams;
    for (size_t i = 0; i < uma_min(streams->use_count, UMA_MAX_STREAMS); i++) {
        const uma_stream_use_t use = streams->uses[i];
        if (except && use.stream == *except && is_ours(&use))
            continue;
        if (!is_ours(&use) || use.may_be_gone) {
            whole_gpu = true;
            continue;
        }
        UMA_TRY(uma_refuse_capture(arena, use.stream));
        UMA_TRY(uma_wait_for_stream(arena, use.stream));
    }
    if (uma_has_gpu(arena) && (whole_gpu || streams->use_count > UMA_MAX_STREAMS))
        return uma_stream_status(arena, uma_cuda.wait_for_device(), waiting);
    return ARENA_OK;
}

void uma_wait_for_grant(uma_arena_t *arena)
{
    uma_lock_outer(arena, &arena->grant_lock);
    uma_mutex_unlock(&arena->grant_lock);
}

arena_status_t uma_wait_for_streams(uma_arena_t *arena, arena_stream_t stream)
{
    UMA_TRY(wait_for_noted_streams(arena, &stream, false));
    UMA_TRY(uma_wait_for_stream(arena, stream));
    uma_wait_for_grant(arena);
    return ARENA_OK;
}

arena_status_t uma_wait_for_kernels(uma_arena_t *arena)
{
    UMA_TRY(wait_for_noted_streams(arena, NULL, arena->bare_launches));
    if (uma_is_on_trip(arena) && !arena->bare_launches)
        UMA_TRY(uma_wait_for_transfers(arena));
    uma_wait_for_grant(arena);
    return ARENA_OK;
}
