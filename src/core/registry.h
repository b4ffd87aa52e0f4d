/* The living arenas, by handle. The host never reads through a handle. */
#ifndef UMA_CORE_REGISTRY_H
#define UMA_CORE_REGISTRY_H

#include "core/arena.h"

/* Gives the arena its id. False if the handle is taken, as it can be by an arena that was lost in
 * a device reset. */
bool uma_register(uma_arena_t *arena, arena_t *handle);
void uma_unregister(const uma_arena_t *arena);

/* NULL, with a published failure, if the handle is not a living arena's. */
uma_arena_t *uma_find_arena(const arena_t *handle, const char *function);

/* The process's arena, and the one that this thread has named with arena_use. Either may be NULL.
 */
extern __attribute__((visibility("hidden"))) arena_t *_Atomic uma_default_arena;
extern __attribute__((visibility("hidden"))) _Thread_local arena_t *uma_used_arena;

/* Before an arena is destroyed: this thread's hooks go back to the default. False for the default
 * arena itself, which must stay. */
bool uma_stop_using(const arena_t *arena);

/* In a forked child: if this was the default arena, the next use makes another. */
void uma_forget_default(const arena_t *arena);

/* Needs the lock of UMA_REGISTRY_RANK, which the other functions take themselves. */
void uma_each_arena(void (*visit)(uma_arena_t *arena));

#endif
