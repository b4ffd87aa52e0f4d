/* The mirror's device memory, mapped at `base` and again at `device_copy`. */
#ifndef UMA_BACKEND_DEVICE_COPY_H
#define UMA_BACKEND_DEVICE_COPY_H

#include "backend/backend.h"

/* Sets `mapped_bytes`, and reserves both ranges, with `base` closed. If `old` is
 * given, most of its backings serve here too, at other offsets. Release the device copy even after
 * a failure. */
arena_status_t uma_map_device_copy(uma_memory_t *memory, const uma_memory_t *old);

/* A closed view is not mapped at all, so CUDA takes `base` for plain host memory: its copies then
 * reach the host's copy, and a kernel faults. */
arena_status_t uma_set_device_access(uma_memory_t *memory, uma_access_t access);

/* Says whether any of a range is still needed. The range may reach past the memory's end. */
typedef struct uma_keeper {
    bool (*keeps)(const void *context, uma_range_t range);
    const void *context;
} uma_keeper_t;

/* Gives back the device memory that the keeper does not need. The rest keeps its bytes, but moves
 * to new memory first: what there is no space for stays whole, and the status says so. No kernel or
 * copy may be using it. */
arena_status_t uma_shrink_device_copy(uma_memory_t *memory, uma_keeper_t keeper,
                                      arena_stream_t stream);

/* The backend's `back`. */
arena_status_t uma_back_device_copy(const uma_memory_t *memory, uma_range_t range);

/* Makes `heir` the one to release the backings that the two share. */
void uma_bequeath_backings(uma_memory_t *old, uma_memory_t *heir);

void uma_release_device_copy(uma_memory_t *memory, uma_context_t context);

#endif
