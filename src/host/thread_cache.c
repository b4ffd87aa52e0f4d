#include "host/thread_cache.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "core/mistakes.h"
#include "core/registry.h"
#include "host/heap.h"

enum { CACHES_PER_THREAD = 8 };
enum { BATCH_BYTES = 32 << 10, MIN_BATCH = 2, MAX_BATCH = 128, BATCHES_PER_STACK = 4 };

uma_cache_t uma_no_cache = {.key = {.handle = &uma_no_handle}};
static _Thread_local uma_cache_t *current_cache = &uma_no_cache;
ptrdiff_t uma_current_cache_offset;

static const void *locate_current_cache(void)
{
    return (const void *)&current_cache;
}

/* The earliest priority that a program may use. */
__attribute__((constructor(101))) static void open_fast_paths(void)
{
    uma_current_cache_offset = uma_fixed_thread_offset(locate_current_cache);
}

/* Keeps an arena alive while an exiting thread returns blocks to it. */
static uma_mutex_t lifetime_lock = UMA_MUTEX(UMA_LIFETIME_RANK);
static pthread_key_t exit_key;
static bool has_exit_key;
static _Thread_local bool is_exiting;

void uma_caches_lock(void)
{
    uma_mutex_lock(&lifetime_lock);
}

void uma_caches_unlock(void)
{
    uma_mutex_unlock(&lifetime_lock);
}

static uma_cache_t *cache_of(uma_cache_key_t *key)
{
    return (uma_cache_t *)(void *)key;
}

/* What moves between a stack and the pages under one hold of the arena's lock. */
static size_t batch_of(uint32_t size_class)
{
    return uma_max(MIN_BATCH, uma_min(MAX_BATCH, BATCH_BYTES / uma_class_bytes(size_class)));
}

/* A ceiling starts low, as a thread that only frees has no use for the blocks. Each refill raises
 * it, as a thread with many live blocks would otherwise keep returning to the lock. */
static size_t first_capacity_of(uint32_t size_class)
{
    return uma_max(MIN_BATCH, batch_of(size_class) / 2);
}

static size_t last_capacity_of(uint32_t size_class)
{
    return BATCHES_PER_STACK * batch_of(size_class);
}

static size_t depth_of(const uma_cache_t *cache, uint32_t size_class)
{
    return (size_t)(uma_stack_top(cache, size_class) - cache->floors[size_class]);
}

/* The oldest go, as the newest are the likeliest to be in the CPU's cache. */
static void give_back(uma_cache_t *cache, uint32_t size_class, size_t count)
{
    void **floor = cache->floors[size_class];
    const size_t kept = depth_of(cache, size_class) - count;
    uma_give_cached(cache->arena, floor, count);
    memmove((void *)floor, (const void *)(floor + count), kept * sizeof *floor);
    uma_set_stack_top(cache, size_class, floor + kept);
}

/* A disabled cache is empty. */
static void drain(uma_cache_t *cache)
{
    if (cache->key.handle == &uma_no_handle)
        return;
    cache->key.handle = &uma_no_handle;
    for (uint32_t size_class = 0; size_class < UMA_CLASSES; size_class++)
        if (depth_of(cache, size_class))
            give_back(cache, size_class, depth_of(cache, size_class));
}

/* A double free among the blocks goes to the handler, which may use any arena and so rearrange the
 * thread's list. The cache must be off that list, and the caller must hold no place in it. */
static void retire(uma_cache_t *cache)
{
    uma_caches_lock();
    uma_arena_t *arena = cache->handle ? cache->arena : NULL;
    if (arena) {
        uma_lock(arena);
        drain(cache);
        uma_cache_key_t **link = &arena->cache_keys;
        while (*link != &cache->key)
            link = &(*link)->next;
        *link = cache->key.next;
    }
    /* Destroy takes the arena's lock too, and a handler must run with neither held. */
    uma_caches_unlock();
    if (arena)
        uma_unlock(arena);
    free(cache);
}

/* NULL at the end of the thread's list. */
static uma_cache_t *unlink_cache(uma_cache_t **link)
{
    uma_cache_t *cache = *link;
    if (cache == &uma_no_cache)
        return NULL;
    *link = cache->next_of_thread;
    return cache;
}

/* Later destructors may still allocate and free: they do so without a cache. */
static void on_thread_exit(void *unused)
{
    (void)unused;
    is_exiting = true;
    while (current_cache != &uma_no_cache)
        retire(unlink_cache(&current_cache));
}

static void make_exit_key(void)
{
    has_exit_key = pthread_key_create(&exit_key, on_thread_exit) == 0;
}

static uma_cache_t *make_cache(uma_arena_t *arena)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_exit_key);
    if (is_exiting || !has_exit_key || pthread_setspecific(exit_key, &uma_no_cache) != 0)
        return NULL;
    size_t slots = 0;
    for (uint32_t size_class = 0; size_class < UMA_CLASSES; size_class++)
        slots += 1 + last_capacity_of(size_class);
    const int saved_errno = errno;
    uma_cache_t *cache = malloc(sizeof *cache + slots * sizeof(void *));
    errno = saved_errno;
    if (!cache)
        return NULL;

    atomic_init(&cache->key.handle, &uma_no_handle);
    atomic_init(&cache->handle, arena->handle);
    cache->first_label = arena->id << UMA_LABEL_SHIFT;
    cache->arena = arena;
    void **slot = cache->slots;
    for (uint32_t size_class = 0; size_class < UMA_CLASSES; size_class++) {
        *slot++ = NULL;
        cache->floors[size_class] = slot;
        atomic_init(&cache->tops[size_class], slot);
        cache->ceilings[size_class] = slot + first_capacity_of(size_class);
        slot += last_capacity_of(size_class);
    }
    uma_lock(arena);
    cache->key.next = arena->cache_keys;
    arena->cache_keys = &cache->key;
    uma_unlock(arena);
    return cache;
}

static uma_cache_t *unlink_cache_for(const arena_t *handle)
{
    uma_cache_t **link = &current_cache;
    while (*link != &uma_no_cache && (!handle || (*link)->handle != handle))
        link = &(*link)->next_of_thread;
    return unlink_cache(link);
}

/* The cache of a destroyed arena, or the least recently used if the list is full, or NULL. */
static uma_cache_t *unlink_surplus_cache(void)
{
    uma_cache_t **link = &current_cache;
    for (size_t place = 1; *link != &uma_no_cache && (*link)->handle && place < CACHES_PER_THREAD;
         place++)
        link = &(*link)->next_of_thread;
    return unlink_cache(link);
}

uma_arena_t *uma_select_cache(const arena_t *handle, const char *function, uma_cache_t **cache)
{
    /* Each retirement may run the handler, so the search starts again after it. */
    while (!(*cache = unlink_cache_for(handle))) {
        uma_cache_t *surplus = unlink_surplus_cache();
        if (!surplus)
            break;
        retire(surplus);
    }
    uma_arena_t *arena = *cache ? (*cache)->arena : uma_find_arena(handle, function);
    if (arena && !*cache)
        *cache = make_cache(arena);
    if (*cache) {
        (*cache)->next_of_thread = current_cache;
        current_cache = *cache;
    }
    return arena;
}

void uma_enable_cache(uma_cache_t *cache)
{
    atomic_store_explicit(&cache->key.handle, cache->arena->handle, memory_order_relaxed);
}

arena_status_t uma_refill_stack(uma_cache_t *cache, uint32_t size_class)
{
    void **floor = cache->floors[size_class];
    const size_t wanted = batch_of(size_class);
    size_t taken = 0;
    const arena_status_t status =
        uma_take_small(cache->arena, size_class, floor + wanted, wanted, &taken);
    if (taken < wanted)
        memmove((void *)floor, (const void *)(floor + wanted - taken), taken * sizeof *floor);
    uma_set_stack_top(cache, size_class, floor + taken);
    const size_t capacity = (size_t)(cache->ceilings[size_class] - floor);
    cache->ceilings[size_class] = floor + uma_min(capacity + wanted, last_capacity_of(size_class));
    return status;
}

void uma_make_stack_space(uma_cache_t *cache, uint32_t size_class)
{
    if (uma_stack_top(cache, size_class) == cache->ceilings[size_class])
        give_back(cache, size_class, uma_min(depth_of(cache, size_class), batch_of(size_class)));
}

void uma_drain_own_cache(uma_arena_t *arena)
{
    for (uma_cache_t *cache = current_cache; cache != &uma_no_cache; cache = cache->next_of_thread)
        if (cache->handle == arena->handle)
            drain(cache);
}

size_t uma_cached_blocks(const uma_arena_t *arena, uint32_t size_class)
{
    size_t blocks = 0;
    for (const uma_cache_t *cache = cache_of(arena->cache_keys); cache;
         cache = cache_of(cache->key.next))
        blocks += depth_of(cache, size_class);
    return blocks;
}

void uma_drain_caches(uma_arena_t *arena)
{
    for (uma_cache_t *cache = cache_of(arena->cache_keys); cache; cache = cache_of(cache->key.next))
        drain(cache);
}

/* Each thread frees its own orphans, when it next makes a cache or exits. */
void uma_orphan_caches(uma_arena_t *arena)
{
    uma_caches_lock();
    uma_lock(arena);
    uma_disable_caches(arena);
    /* Its thread may free a cache as soon as the handle is gone. */
    for (uma_cache_t *cache = cache_of(arena->cache_keys), *next; cache; cache = next) {
        next = cache_of(cache->key.next);
        cache->handle = NULL;
    }
    arena->cache_keys = NULL;
    uma_caches_unlock();
    uma_unlock(arena);
}
