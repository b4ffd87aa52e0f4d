/* Each thread keeps stacks of free small blocks for the arenas that it uses. The stacks lie outside
 * the arena, so a cached block may be copied over or closed to the host without harm. */
#ifndef UMA_HOST_THREAD_CACHE_H
#define UMA_HOST_THREAD_CACHE_H

#include "core/address_map.h"
#include "core/cache_keys.h"
#include "platform/thread_local.h"

typedef struct uma_cache {
    uma_cache_key_t key;  /* first, so that a key leads to its cache */
    uint32_t first_label; /* the address map's label for the arena's size class 0 */
    /* A stack for each size class, in three arrays so that one instruction indexes each. The slot
     * below a floor holds NULL. Only stats reads a top from another thread: its relaxed accesses
     * compile to plain ones. */
    void **_Atomic tops[UMA_CLASSES];
    void **ceilings[UMA_CLASSES];
    void **floors[UMA_CLASSES];
    const arena_t *_Atomic handle; /* NULL once the arena is destroyed */
    uma_arena_t *arena;
    struct uma_cache *next_of_thread;
    void *slots[];
} uma_cache_t;

extern __attribute__((visibility("hidden"))) uma_cache_t uma_no_cache;
extern __attribute__((visibility("hidden"))) ptrdiff_t uma_current_cache_offset;

/* The cache that this thread used last, or one that matches nothing. After dlopen it is always the
 * latter, and the slow paths find the real one, still without a lock. */
static inline uma_cache_t *uma_quick_cache(void)
{
    const ptrdiff_t offset = uma_current_cache_offset;
    return __builtin_expect(offset != 0, 1)
               ? *(uma_cache_t **)(void *)(uma_thread_pointer() + offset)
               : &uma_no_cache;
}

static inline bool uma_cache_serves(const uma_cache_t *cache, const arena_t *handle)
{
    return atomic_load_explicit(&cache->key.handle, memory_order_relaxed) == handle;
}

static inline void **uma_stack_top(const uma_cache_t *cache, uint32_t size_class)
{
    return atomic_load_explicit(&cache->tops[size_class], memory_order_relaxed);
}

static inline void uma_set_stack_top(uma_cache_t *cache, uint32_t size_class, void **top)
{
    atomic_store_explicit(&cache->tops[size_class], top, memory_order_relaxed);
}

/* Finds a handle's arena, without a lock if this thread has used it lately, and makes its cache
 * the current one. *cache is NULL if there is no memory for one. Takes the arena unlocked. */
uma_arena_t *uma_select_cache(const arena_t *handle, const char *function, uma_cache_t **cache);

/* These take the arena locked. */
void uma_enable_cache(uma_cache_t *cache);
arena_status_t uma_refill_stack(uma_cache_t *cache, uint32_t size_class);
void uma_make_stack_space(uma_cache_t *cache, uint32_t size_class);
void uma_drain_own_cache(uma_arena_t *arena);
size_t uma_cached_blocks(const uma_arena_t *arena, uint32_t size_class);

/* Empties and disables every thread's cache; the threads must have stopped using the arena. */
void uma_drain_caches(uma_arena_t *arena);

/* Before an arena is destroyed. Takes it unlocked. */
void uma_orphan_caches(uma_arena_t *arena);

/* Around fork(). Comes before every other lock. */
void uma_caches_lock(void);
void uma_caches_unlock(void);

#endif
