/* The living arenas, by handle. The host never reads through a handle. */
#ifndef UMA_REGISTRY_H
#define UMA_REGISTRY_H

#include "core/arena.h"

/* Gives the arena its id. False if the handle is taken, as it can be by an arena that was lost in
 * a device reset. */
bool uma_register(uma_arena_t *arena, arena_t *handle);
void uma_unregister(const uma_arena_t *arena);

/* NULL, with a message, if the handle is not a living arena's. */
uma_arena_t *uma_find_arena(const arena_t *handle, const char *function);

/* Around fork(). uma_each_arena needs this lock held. */
void uma_registry_lock(void);
void uma_registry_unlock(void);
void uma_each_arena(void (*visit)(uma_arena_t *arena));

#endif
