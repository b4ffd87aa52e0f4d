/* Which blocks are under a promise. That of a block over UMA_MAX_SMALL is kept for each slice that
 * it covers. A debug arena also keeps a fingerprint of each read-only block, of any size: a
 * checksum taken at hand-over. Every range here lies within one segment. */
#ifndef UMA_PAGES_PROMISED_H
#define UMA_PAGES_PROMISED_H

#include "base/block_tree.h"
#include "core/page_sets.h"
#include "pages/state.h"

/* Covers whole slices, which have no promise yet. It starts with the next trip. */
void uma_add_promise(const void *block, size_t bytes, arena_promise_t promise);

/* ARENA_NO_PROMISE for every small block. */
arena_promise_t uma_promise_of(const void *block);

/* Takes one block of any size, or whole pages. The bytes travel again, on this trip too. */
void uma_end_promise(uma_arena_t *arena, const void *block, size_t bytes);
void uma_end_all_promises(uma_arena_t *arena);

/* Called as a trip to the GPU starts, and as it ends, while the host can read the blocks. */
void uma_start_promises(uma_arena_t *arena);
void uma_verify_promises(uma_arena_t *arena);

arena_status_t uma_add_fingerprint(uma_arena_t *arena, const void *block, size_t size);

/* The host has written to the GPU's copy of these bytes, so they must come back after all. */
void uma_suspend_promises(uma_arena_t *arena, const void *address, size_t size);

#endif
