#include "host/threads.h"

#include <errno.h>
#include <stdlib.h>

#include "core/mistakes.h"
#include "core/registry.h"

static uma_cache_t no_cache = {.key = {.handle = &uma_no_handle}};
static _Thread_local uma_thread_t this_thread = {.latest = &no_cache, .for_hooks = &no_cache};
ptrdiff_t uma_thread_offset;

uma_thread_t *uma_locate_thread(void)
{
    return &this_thread;
}

static const void *locate_thread(void)
{
    return &this_thread;
}

/* The earliest priority that a program may use. */
__attribute__((constructor(101))) static void open_fast_paths(void)
{
    uma_thread_offset = uma_fixed_thread_offset(locate_thread);
}

static pthread_key_t exit_key;
static bool has_exit_key;

/* ---- The table ---- */

static const arena_t *handle_of(const uma_cache_t *cache)
{
    return atomic_load_explicit(&cache->handle, memory_order_acquire);
}

static uma_cache_t **bucket_of(uma_thread_t *thread, const arena_t *handle)
{
    const uint64_t hash = (uintptr_t)handle * 0x9E3779B97F4A7C15 >> 32;
    return &thread->buckets[hash * UMA_CACHE_BUCKETS >> 32];
}

uma_cache_t *uma_search_caches(uma_thread_t *thread, const arena_t *handle)
{
    uma_cache_t *cache = handle ? *bucket_of(thread, handle) : NULL;
    while (cache && handle_of(cache) != handle)
        cache = cache->next_in_bucket;
    if (cache)
        thread->latest = cache;
    return cache;
}

/* For the caches of arenas that have been destroyed. */
static void free_orphans(uma_thread_t *thread)
{
    thread->latest = thread->for_hooks = &no_cache;
    for (size_t i = 0; i < UMA_CACHE_BUCKETS; i++) {
        for (uma_cache_t **link = &thread->buckets[i], *cache; (cache = *link);) {
            if (handle_of(cache)) {
                link = &cache->next_in_bucket;
                continue;
            }
            *link = cache->next_in_bucket;
            free(cache);
        }
    }
}

/* ---- A cache's life ---- */

/* A double free among the blocks goes to the handler, which may use any arena. So the thread must
 * no longer be able to find the cache. */
static void retire(uma_cache_t *cache)
{
    uma_lock_process(UMA_LIFETIME_RANK);
    uma_arena_t *arena = cache->handle ? cache->arena : NULL;
    if (arena) {
        uma_lock(arena);
        uma_detach_cache(cache);
    }
    /* Destroy takes the arena's lock too, and a handler must run with neither held. */
    uma_unlock_process(UMA_LIFETIME_RANK);
    if (arena)
        uma_unlock(arena);
    free(cache);
}

/* Later destructors may still allocate and free: they do so without a cache. */
static void on_thread_exit(void *unused)
{
    (void)unused;
    const uma_thread_t former = this_thread;
    this_thread = (uma_thread_t){&no_cache, &no_cache, .is_exiting = true};
    for (size_t i = 0; i < UMA_CACHE_BUCKETS; i++) {
        for (uma_cache_t *cache = former.buckets[i], *next; cache; cache = next) {
            next = cache->next_in_bucket;
            retire(cache);
        }
    }
}

static void make_exit_key(void)
{
    has_exit_key = pthread_key_create(&exit_key, on_thread_exit) == 0;
}

static uma_cache_t *add_cache(uma_thread_t *thread, uma_arena_t *arena)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_exit_key);
    if (thread->is_exiting || !has_exit_key || pthread_setspecific(exit_key, &no_cache) != 0)
        return NULL;
    const int saved_errno = errno;
    free_orphans(thread);
    uma_cache_t *cache = uma_make_cache(arena);
    errno = saved_errno;
    if (!cache)
        return NULL;
    uma_cache_t **bucket = bucket_of(thread, arena->handle);
    cache->next_in_bucket = *bucket;
    thread->latest = *bucket = cache;
    uma_lock(arena);
    uma_attach_cache(cache);
    uma_unlock(arena);
    return cache;
}

uma_arena_t *uma_select_cache(const arena_t *handle, const char *function, uma_cache_t **cache)
{
    *cache = uma_find_cache(handle);
    if (*cache)
        return (*cache)->arena;
    uma_arena_t *arena = uma_find_arena(handle, function);
    if (arena)
        *cache = add_cache(uma_this_thread(), arena);
    return arena;
}

void uma_set_cache_for_hooks(uma_cache_t *cache)
{
    uma_this_thread()->for_hooks = cache ? cache : &no_cache;
}

void uma_orphan_caches(uma_arena_t *arena)
{
    uma_lock_process(UMA_LIFETIME_RANK);
    uma_lock(arena);
    uma_abandon_caches(arena);
    uma_unlock_process(UMA_LIFETIME_RANK);
    uma_unlock(arena);
}
