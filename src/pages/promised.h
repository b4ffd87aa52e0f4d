/* Which blocks are under a promise. A run's promise is kept in its pages' sets. A debug arena also
 * keeps a fingerprint of each read-only block, of any size: a hash taken at hand-over. */
#ifndef UMA_PAGES_PROMISED_H
#define UMA_PAGES_PROMISED_H

#include "core/page_sets.h"
#include "pages/state.h"

/* The pages travel again, on this trip too. */
void uma_end_promise(uma_arena_t *arena, uma_extent_t run);
void uma_end_all_promises(uma_arena_t *arena);

/* Called as a trip to the GPU starts, and as it ends, while the host can read the blocks. */
void uma_start_promises(uma_arena_t *arena);
void uma_verify_promises(uma_arena_t *arena);

arena_status_t uma_add_fingerprint(uma_arena_t *arena, const void *block, size_t size);
void uma_drop_fingerprints(uma_arena_t *arena, const void *address, size_t size);

/* The host has written to the GPU's copy of these bytes, so they must come back after all. */
void uma_suspend_promises(uma_arena_t *arena, uma_segment_t *segment, const char *address,
                          size_t size);

#endif
