/* The host's allocator under the arena's lock: what a thread's cache cannot do by itself. It never
 * touches a block. */
#ifndef UMA_HOST_HEAP_H
#define UMA_HOST_HEAP_H

#include "host/state.h"
#include "host/thread_cache.h"

/* Why the host may not allocate now, if it may not. */
arena_status_t uma_require_may_allocate(const uma_arena_t *arena, uma_caller_t caller);

/* `bytes` is at least 1 and a multiple of any `alignment` up to UMA_MAX_SMALL. `cache` is the
 * caller's, or NULL to take no more than the block. During a trip it is late. */
arena_status_t uma_take_block(uma_arena_t *arena, uma_cache_t *cache, size_t bytes,
                              size_t alignment, uma_block_t *block);

/* Resizes the host's run without a copy, or gives NULL. Its segment may have been replaced by a
 * larger one, at another address. */
void *uma_resize_run(uma_arena_t *arena, void *block, size_t bytes);

/* The size of the host's block at an address. If there is none: 0, and *misuse says why. */
size_t uma_host_block_bytes(uma_segment_t *segment, const void *address, uma_misuse_t *misuse);

/* Sends later frees and resizes of a live block of the host's to the arena's lock. */
void uma_require_lock_for(const uma_segment_t *segment, const void *block);

/* At the end of a trip: gives the large blocks of a mirror UMA_TRAVELLED. */
void uma_note_travelled_blocks(const uma_arena_t *arena);

/* Frees any block, or notes the mistake. A kernel's block is marked, for settling to free. */
void uma_give_block(uma_arena_t *arena, void *address, arena_side_t by);

/* The same for addresses in one page that is not the kernels', which they have marked. Pages that
 * this empties may stay with their shard. */
void uma_give_for_kernels(uma_arena_t *arena, void **blocks, size_t count);

#endif
