/* The table from the kernels' rows to their pages (kernel/rows.h). Building it takes a pass over
 * all those pages. It is only a hint to kernels, so it is rebuilt only when a good part of it is
 * stale. */
#ifndef UMA_GPU_DIRECTORY_H
#define UMA_GPU_DIRECTORY_H

#include "gpu/state.h"

/* Replaces the directory if it is too small for the kernels' pages. Fails only if there is none
 * yet. */
arena_status_t uma_size_directory(uma_arena_t *arena);

/* Puts the kernels' small pages in rows, sends those, and sets the bins of the image to match. */
arena_status_t uma_build_directory(uma_arena_t *arena, uint32_t stripe_mask);

/* Replaces it if it is too large, after which it must be built. */
void uma_shrink_directory(uma_arena_t *arena);
/* No upload may be pending. */
void uma_release_retired_directories(uma_arena_t *arena);

void uma_destroy_directory(uma_arena_t *arena);
size_t uma_directory_bytes(const uma_arena_t *arena);

/* The value of stale_pages that forces a build. */
#define UMA_ALL_STALE (SIZE_MAX / 16)

#endif
