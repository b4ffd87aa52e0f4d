/* Reaching one side's copy of an arena's bytes, whichever views are open. */
#ifndef UMA_TRANSFER_COPIES_H
#define UMA_TRANSFER_COPIES_H
#include "core/page_sets.h"
#include "gpu/state.h"

/* The address at which CUDA's copies find one side's copy of a byte. Shortens *bytes, which lie
 * within the segment, to what one copy may cover. */
char *uma_locate(const uma_segment_t *segment, const char *address, size_t *bytes,
                 arena_side_t side);

/* Copies bytes within one segment out of what kernels see, on the arena's own stream, and waits.
 */
arena_status_t uma_read_device_copy(const uma_segment_t *segment, const char *address, void *to,
                                    size_t bytes);

/* The arena's count of the bytes that have gone that way. */
static inline size_t *uma_traffic(const uma_arena_t *arena, arena_side_t to)
{
    return to == ARENA_ON_DEVICE ? &arena->gpu->bytes_to_device : &arena->gpu->bytes_to_host;
}

/* No hand-over sends a scratch block. This sends every page with a promise, whole, and waits. */
arena_status_t uma_send_promised_pages(uma_segment_t *segment);

#endif
