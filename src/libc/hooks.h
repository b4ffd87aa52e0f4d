/* The default arena, and the arena that each thread's hooks allocate from. */
#ifndef UMA_HOOKS_H
#define UMA_HOOKS_H

#include <stdbool.h>
#include <umarena/arena.h>

/* NULL, with errno and a message, if the default arena is needed and cannot be made. */
arena_t *uma_current_arena(void);

/* Before an arena is destroyed: this thread's hooks go back to the default. False for the default
 * arena itself, which must stay. */
bool uma_stop_using(const arena_t *arena);

/* In a forked child: if this was the default arena, the next use makes another. */
void uma_forget_default(const arena_t *arena);

#endif
