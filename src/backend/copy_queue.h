/* Queues many copies of pinned memory on one stream. A call for each costs 3.5 microseconds, the
 * time of 190 KB on the link; in a batch a copy costs a sixth of that. Functions that return int
 * give a CUDA error. */
#ifndef UMA_BACKEND_COPY_QUEUE_H
#define UMA_BACKEND_COPY_QUEUE_H

#include "platform/cuda.h"

/* A batch starts only when all of it is queued, so a larger one leaves the link idle at first. */
enum { UMA_BATCH_COPIES = 256 };

typedef struct uma_copy_queue {
    arena_stream_t stream;
    uma_direction_t direction;
    bool started;
    size_t count; /* held back */
    void *to[UMA_BATCH_COPIES], *from[UMA_BATCH_COPIES];
    size_t bytes[UMA_BATCH_COPIES];
} uma_copy_queue_t;

void uma_open_copy_queue(uma_copy_queue_t *queue, uma_direction_t direction, arena_stream_t stream);

/* The copies may run in any order. */
int uma_queue_copy(uma_copy_queue_t *queue, void *to, void *from, size_t bytes);

/* Afterwards every copy is in the stream's order. After any failure, waiting for the stream still
 * waits for those that were queued. */
int uma_close_copy_queue(uma_copy_queue_t *queue);

#endif
