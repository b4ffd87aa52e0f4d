/* The default arena, and the arena that each thread's hooks allocate from. */
#ifndef UMA_LIBC_HOOKS_H
#define UMA_LIBC_HOOKS_H

#include <umarena/arena.h>

/* NULL, with errno and a message, if the default arena is needed and cannot be made. */
arena_t *uma_current_arena(void);

#endif
