/* CUDA refuses a batch on the legacy stream, so that stream's batches go to the per-thread one. The
 * two wait for each other. The first and last copies therefore go singly to the stream itself, and
 * hold all that lies between them in its order. */
#include "backend/copy_queue.h"

#include "base/assertions.h"

static int send_singly(const uma_copy_queue_t *queue, size_t first, size_t end)
{
    int error = 0;
    for (size_t i = first; !error && i < end; i++)
        error = uma_cuda.copy(queue->to[i], queue->from[i], queue->bytes[i], queue->direction,
                              queue->stream);
    return error;
}

/* A copy made twice does no harm, so any failure of a batch is answered by single copies. */
static int send(uma_copy_queue_t *queue, size_t count)
{
    const bool legacy = !queue->stream || queue->stream == UMA_LEGACY_STREAM;
    if (count > 1 && !uma_driver.copy_batch(queue->to, queue->from, queue->bytes, count,
                                            legacy ? UMA_PER_THREAD_STREAM : queue->stream))
        return 0;
    return send_singly(queue, 0, count);
}

void uma_open_copy_queue(uma_copy_queue_t *queue, uma_direction_t direction, arena_stream_t stream)
{
    queue->stream = stream;
    queue->direction = direction;
    queue->started = false;
    queue->count = 0;
}

int uma_queue_copy(uma_copy_queue_t *queue, void *to, void *from, size_t bytes)
{
    if (!queue->started) {
        queue->started = true;
        return uma_cuda.copy(to, from, bytes, queue->direction, queue->stream);
    }
    if (queue->count == UMA_BATCH_COPIES) {
        UMA_TRY(send(queue, queue->count));
        queue->count = 0;
    }
    UMA_ASSERT(queue->count < UMA_BATCH_COPIES);
    queue->to[queue->count] = to;
    queue->from[queue->count] = from;
    queue->bytes[queue->count++] = bytes;
    return 0;
}

int uma_close_copy_queue(uma_copy_queue_t *queue)
{
    if (!queue->count)
        return 0;
    UMA_TRY(send(queue, queue->count - 1));
    return send_singly(queue, queue->count - 1, queue->count);
}
