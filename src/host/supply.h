/* The traffic in pages between the arena's holes and its shards.
 *
 * A shard keeps its idle pages until another needs them, and then they are stolen. Before untouched
 * pages are used, that happens only to shards with many. Before the arena grows, the threads'
 * caches are emptied too, and only shards that are busy are left alone. Before a request fails,
 * none is. */
#ifndef UMA_HOST_SUPPLY_H
#define UMA_HOST_SUPPLY_H

#include "host/state.h"
#include "host/thread_cache.h"

/* For a new arena, and for one that is being destroyed. */
void uma_create_shards(uma_arena_t *arena);
void uma_destroy_shards(uma_arena_t *arena);

/* A block of a class, by way of the thread's cache if it has one. */
arena_status_t uma_supply_block(uma_arena_t *arena, uma_cache_t *cache, uint32_t size_class,
                                void **block);

/* Pages for a run of no shard. `alignment` is in pages. */
arena_status_t uma_supply_pages(uma_arena_t *arena, size_t count, size_t alignment, bool is_late,
                                uma_extent_t *pages, bool *is_zero);

/* Takes pages from the hole that holds them, and returns whether they are known to be zero. */
bool uma_use_pages(uma_arena_t *arena, uma_extent_t hole, uma_extent_t pages, bool is_late);

/* Returns to the holes one spare extent of a shard that is locked. */
void uma_return_spare(uma_arena_t *arena, uma_shard_t *shard, uma_extent_t spare);

/* Returns to the holes the idle pages of one shard, or of all. */
void uma_return_idle_pages_of(uma_arena_t *arena, uma_shard_t *shard);
void uma_return_idle_pages(uma_arena_t *arena);

#endif
