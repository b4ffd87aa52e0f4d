/* The directory of rows (kernel/rows.h). It is only advice to kernels, so it is built anew only
 * when enough of it is stale to repay the pass over all their pages. */
#ifndef UMA_GPU_DIRECTORY_H
#define UMA_GPU_DIRECTORY_H

#include "gpu/state.h"

/* Replaces it if it is too small for the kernels' pages. That fails only if there is none yet. */
arena_status_t uma_size_directory(uma_arena_t *arena);

/* Puts the kernels' small pages in rows, sends those, and sets the bins of the image to match. */
arena_status_t uma_build_directory(uma_arena_t *arena, uint32_t stripe_mask);

/* For a kernel's page whose record has been fetched, before its state changes. */
static inline void uma_note_class_in_rows(uma_directory_t *directory, uint64_t state)
{
    if (uma_is_small(state))
        directory->named_classes |= (uint64_t)1 << uma_state_class(state);
}

/* Replaces it if it is too large, after which it must be built. */
void uma_shrink_directory(uma_arena_t *arena);
/* No upload may be pending. */
void uma_release_retired_directories(uma_arena_t *arena);

void uma_destroy_directory(uma_arena_t *arena);
size_t uma_directory_bytes(const uma_arena_t *arena);

/* The value of named_classes that makes the next build clear every entry. */
#define UMA_ALL_CLASSES UINT64_MAX

/* The value of stale_pages that forces a build. */
#define UMA_ALL_STALE (SIZE_MAX / 16)

#endif
