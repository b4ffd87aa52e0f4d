/* Each thread's cache for an arena starts with a key, and serves the fast paths only while the key
 * equals the arena's handle. So any layer can shut all caches without knowing what they hold, and a
 * parked thread cannot use blocks of an arena that was reset, lost, or destroyed and made again at
 * the same address. */
#ifndef UMA_CORE_CACHE_KEYS_H
#define UMA_CORE_CACHE_KEYS_H

#include "core/arena.h"

typedef struct uma_cache_key {
    const void *_Atomic handle;
    struct uma_cache_key *next; /* of the same arena */
} uma_cache_key_t;

/* Its address is the key of a disabled cache. NULL would match a program's NULL handle. */
extern __attribute__((visibility("hidden"))) const char uma_no_handle;

/* The cached blocks are abandoned, so this alone suits only an arena that is lost or ending. */
void uma_disable_caches(const uma_arena_t *arena);

#endif
