/* A shard is a heap of chunks with a lock of its own. Each busy thread refills its cache from one
 * that is, as far as possible, its alone, and a block goes back to the shard that it came from. A
 * shard keeps the pages that become free, so only its growth needs the arena (host/supply.h).
 *
 * A shard is locked only under the arena's lock or from within an entered cache. So whoever holds
 * the one and has stopped the others (host/thread_cache.h) has every shard to itself. */
#ifndef UMA_HOST_SHARD_H
#define UMA_HOST_SHARD_H

#include "host/chunk.h"
#include "pages/extent_lists.h"

/* Every chunk with 0 < used < its blocks is open, and every one with none used is empty. An empty
 * chunk may keep its class until its pages are needed, as most are used again for the same. */
typedef struct uma_chunk_lists {
    uma_chunk_t *open, *empty;
} uma_chunk_lists_t;

typedef struct uma_shard {
    uma_mutex_t lock;
    uint8_t number;
    bool was_used;                  /* has given out a block since the last theft */
    _Atomic size_t idle_pages;      /* spare or in empty chunks; others read it without the lock */
    uint64_t classes_with_empty[2]; /* a bit for each */
    uma_chunk_lists_t lists[UMA_HOST_CLASSES];
    uma_extent_lists_t spare; /* its free pages that are in no chunk */

    /* Under the arena's lock. */
    size_t pages;            /* all that it holds */
    size_t threads;          /* threads that have made it their own */
    uint64_t stolen_from_at; /* nanoseconds */
} uma_shard_t;

_Static_assert(UMA_HOST_CLASSES <= 128, "two words, and a label, must cover the classes");
_Static_assert((int)UMA_LONGEST_CLASSED_RUN <= UMA_EXTENT_LISTS,
               "any spare extent of a chunk's list must hold it");

static inline size_t uma_idle_pages(const uma_shard_t *shard)
{
    return atomic_load_explicit(&shard->idle_pages, memory_order_relaxed);
}

static inline void uma_lock_shard(uma_shard_t *shard)
{
    uma_mutex_lock_spinning(&shard->lock);
}

static inline void uma_unlock_shard(uma_shard_t *shard)
{
    uma_mutex_unlock(&shard->lock);
}

/* These two lock the shard themselves, and need no other lock. */

/* Stores up to `wanted` blocks from `blocks` on, the first to use last. Returns how many: 0 if the
 * shard needs pages. */
size_t uma_take_from_shard(uma_shard_t *shard, uint32_t size_class, void **blocks, size_t wanted);

/* Frees blocks of any shards, and leaves the array in disorder. */
void uma_give_to_shards(const uma_arena_t *arena, void **blocks, size_t count, uma_bad_free_t *bad);

/* These take the shard locked. */

size_t uma_take_from_locked_shard(uma_shard_t *shard, uint32_t size_class, void **blocks,
                                  size_t wanted);
void uma_add_to_shard(uma_shard_t *shard, uma_extent_t pages, bool is_zero);

/* For a chunk with a taken block. Takes both shards locked, and the arena. */
void uma_move_chunk(uma_chunk_t *chunk, uma_shard_t *from, uma_shard_t *to);

/* Makes all its idle pages spare. */
void uma_close_empty_chunks(uma_shard_t *shard);

/* Takes out a whole spare extent, and returns whether it is known to be zero. */
bool uma_remove_from_shard(uma_shard_t *shard, uma_extent_t spare);

#endif
