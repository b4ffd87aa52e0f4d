#include "core/cache_keys.h"

const char uma_no_handle = 0;

void uma_disable_caches(const uma_arena_t *arena)
{
    for (uma_cache_key_t *key = arena->cache_keys; key; key = key->next)
        key->handle = &uma_no_handle;
}
