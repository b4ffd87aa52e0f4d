/* The host's allocator behind the threads' caches: small blocks from bitmaps, large ones as runs.
 * It never touches a block. */
#ifndef UMA_HOST_HEAP_H
#define UMA_HOST_HEAP_H

#include "core/page_sets.h"
#include "host/state.h"

/* Why the host may not allocate now, if it may not. */
arena_status_t uma_require_may_allocate(const uma_arena_t *arena);

/* Stores from 1 to `wanted` blocks below `end`, the lowest address last. */
arena_status_t uma_take_small(uma_arena_t *arena, uint32_t size_class, void **end, size_t wanted,
                              size_t *taken);

typedef struct uma_block {
    char *address;
    size_t bytes;
    bool is_zero;
} uma_block_t;

/* `bytes` is at least 1 and a multiple of any `alignment` up to UMA_MAX_SMALL. */
arena_status_t uma_take_block(uma_arena_t *arena, size_t bytes, size_t alignment,
                              uma_block_t *block);

/* Resizes the host's run without a copy, or gives NULL. Its segment may have been replaced by a
 * larger one, at another address. */
void *uma_resize_run(uma_arena_t *arena, void *block, size_t bytes);

/* The size of the host's block at an address. If there is none: 0, and *misuse says why. */
size_t uma_host_block_bytes(uma_segment_t *segment, const void *address, uma_misuse_t *misuse);

/* Frees any block, or notes the mistake. A kernel's block is marked, for settling to free. */
void uma_give_block(uma_arena_t *arena, void *address, arena_side_t by);

/* Frees blocks that a cache held, all of one size class. */
void uma_give_cached(uma_arena_t *arena, void *const *blocks, size_t count);

void uma_give_all_host_blocks(uma_arena_t *arena);

static inline bool uma_bit_is_set(const uint64_t *bits, size_t bit)
{
    return bits[bit / 64] >> bit % 64 & 1;
}

#endif
