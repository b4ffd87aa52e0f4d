/* What a mirror needs to move only what changed, once for the arena: a watch on the host's writes,
 * and the library's kernel. Without either, that direction copies everything. */
#ifndef UMA_BACKEND_TRACKER_H
#define UMA_BACKEND_TRACKER_H

#include "backend/backend.h"
#include "platform/write_watch.h"

enum { UMA_OBSTACLE_BYTES = 192 };

typedef struct uma_tracker {
    bool has_watch, has_kernel;
    /* uma_process_has_pins, as of the last trip to the GPU. A report reads it without the lock. */
    _Atomic bool fears_pins;
    uma_write_watch_t watch;
    uma_cuda_kernel_t kernel;
    uint32_t *key; /* on the device */
    char why_no_watch[UMA_OBSTACLE_BYTES], why_no_kernel[UMA_OBSTACLE_BYTES];
} uma_tracker_t;

/* Takes a zeroed tracker. Loading a kernel may wait for the whole GPU, so no lock may be held. */
void uma_start_tracker(uma_tracker_t *tracker, const uma_gpu_t *gpu, arena_stream_t stream);

/* A zeroed tracker is harmless. */
void uma_stop_tracker(uma_tracker_t *tracker, uma_context_t context);

/* Why everything travels in that direction. It is empty if there is no obstacle, and for a zeroed
 * tracker. */
const char *uma_tracking_obstacle(const uma_tracker_t *tracker, arena_side_t to);

#endif
