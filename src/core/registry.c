#include "core/registry.h"

enum { BUCKET_BITS = 10, BUCKETS = 1 << BUCKET_BITS };

static uma_arena_t *buckets[BUCKETS];

arena_t *_Atomic uma_default_arena;
_Thread_local arena_t *uma_used_arena;

static uint32_t bucket_of(const arena_t *handle)
{
    return (uint32_t)((uintptr_t)handle * 0x9E3779B97F4A7C15 >> (64 - BUCKET_BITS));
}

/* The link that points at the handle's arena, or the NULL one that ends its bucket. */
static uma_arena_t **link_to(const arena_t *handle)
{
    uma_arena_t **link = &buckets[bucket_of(handle)];
    while (*link && (*link)->handle != handle)
        link = &(*link)->next_in_bucket;
    return link;
}

/* An id ends in its bucket's number, so only that bucket's arenas can have it already. */
static uint32_t unused_id(uint32_t bucket)
{
    uint32_t id = BUCKETS + bucket;
    for (const uma_arena_t *arena = buckets[bucket]; arena;) {
        const bool is_taken = arena->id == id;
        id += is_taken ? BUCKETS : 0;
        arena = is_taken ? buckets[bucket] : arena->next_in_bucket;
    }
    return id;
}

bool uma_register(uma_arena_t *arena, arena_t *handle)
{
    uma_lock_process(UMA_REGISTRY_RANK);
    uma_arena_t **link = link_to(handle);
    const bool is_free = !*link;
    if (is_free) {
        arena->id = unused_id(bucket_of(handle));
        arena->handle = handle;
        *link = arena;
    }
    uma_unlock_process(UMA_REGISTRY_RANK);
    return is_free;
}

void uma_unregister(const uma_arena_t *arena)
{
    uma_lock_process(UMA_REGISTRY_RANK);
    *link_to(arena->handle) = arena->next_in_bucket;
    uma_unlock_process(UMA_REGISTRY_RANK);
}

uma_arena_t *uma_find_arena(const arena_t *handle, const char *function)
{
    uma_lock_process(UMA_REGISTRY_RANK);
    uma_arena_t *arena = *link_to(handle);
    uma_unlock_process(UMA_REGISTRY_RANK);
    if (!handle)
        uma_fail(ARENA_ERR_INVALID, "%s() got a NULL arena: check what arena_create() returned",
                 function);
    else if (!arena)
        uma_fail(ARENA_ERR_INVALID,
                 "%s() got %p, which is no arena or a destroyed one: pass what arena_create() "
                 "returned, before arena_destroy()",
                 function, (const void *)handle);
    if (!arena)
        uma_publish_failure(ARENA_ERR_INVALID);
    return arena;
}

void uma_each_arena(void (*visit)(uma_arena_t *arena))
{
    for (size_t bucket = 0; bucket < BUCKETS; bucket++)
        for (uma_arena_t *arena = buckets[bucket]; arena; arena = arena->next_in_bucket)
            visit(arena);
}

bool uma_stop_using(const arena_t *arena)
{
    if (arena == uma_default_arena) {
        uma_publish_failure(
            uma_fail(ARENA_ERR_INVALID,
                     "the default arena is never destroyed: use arena_reset() to free its blocks"));
        return false;
    }
    if (uma_used_arena == arena)
        uma_used_arena = NULL;
    return true;
}

void uma_forget_default(const arena_t *arena)
{
    if (uma_default_arena == arena)
        uma_default_arena = NULL;
    if (uma_used_arena == arena)
        uma_used_arena = NULL;
}
