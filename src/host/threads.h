/* How a thread finds its caches: the last one at once, and any other in a table of its own. */
#ifndef UMA_HOST_THREADS_H
#define UMA_HOST_THREADS_H

#include "host/thread_cache.h"
#include "platform/thread_local.h"

enum { UMA_CACHE_BUCKETS = 64 };

typedef struct uma_thread {
    /* Never NULL: where there is no cache, one stands in that matches nothing. */
    uma_cache_t *latest, *for_hooks;
    bool is_exiting;
    uma_cache_t *buckets[UMA_CACHE_BUCKETS];
} uma_thread_t;

/* From the thread pointer to its uma_thread_t; 0 after dlopen, when finding that takes a call. */
extern __attribute__((visibility("hidden"))) ptrdiff_t uma_thread_offset;

uma_thread_t *uma_locate_thread(void);

UMA_FAST_PATH uma_thread_t *uma_thread_at(ptrdiff_t offset)
{
    return (uma_thread_t *)(void *)(uma_thread_pointer() + offset);
}

UMA_FAST_PATH uma_thread_t *uma_this_thread(void)
{
    const ptrdiff_t offset = uma_thread_offset;
    return UMA_LIKELY(offset) ? uma_thread_at(offset) : uma_locate_thread();
}

uma_cache_t *uma_search_caches(uma_thread_t *thread, const arena_t *handle);

/* The thread's cache for a handle, which becomes the latest, or else NULL. Takes no lock. */
UMA_FAST_PATH uma_cache_t *uma_find_cache(const arena_t *handle)
{
    uma_thread_t *thread = uma_this_thread();
    return UMA_LIKELY(uma_cache_serves(thread->latest, handle)) ? thread->latest
                                                                : uma_search_caches(thread, handle);
}

/* Finds a handle's arena, and the thread's cache for it, which it makes if need be. *cache is NULL
 * if there is no memory for one, or the thread is exiting. Takes the arena unlocked. */
uma_arena_t *uma_select_cache(const arena_t *handle, const char *function, uma_cache_t **cache);

/* NULL for none. */
void uma_set_cache_for_hooks(uma_cache_t *cache);

/* Before an arena is destroyed. Takes it unlocked. */
void uma_orphan_caches(uma_arena_t *arena);

#endif
