/* The kernels' heap in device memory, the host's image of it, and their mailbox. */
#ifndef UMA_GPU_IMAGE_H
#define UMA_GPU_IMAGE_H

#include "gpu/state.h"

/* The heap may lie at any of this many places, in case a lost arena still has the first's handle.
 */
enum { UMA_HANDLE_PLACES = 64, UMA_HANDLE_STEP = 256 };

/* An upload must follow. */
arena_status_t uma_kernels_create(uma_arena_t *arena);
void uma_kernels_destroy(uma_arena_t *arena, uma_context_t context);

/* Queues the copy of some bytes of the image to their place on the device. Gives a CUDA error. */
int uma_send_image_part(const uma_arena_t *arena, const void *part, size_t bytes);

/* All device memory that the kernels' allocator holds beside the pages. */
size_t uma_table_bytes(const uma_arena_t *arena);

#endif
