/* Finds pointers in an arena's blocks that one side cannot follow. */
#ifndef UMA_API_ESCAPES_H
#define UMA_API_ESCAPES_H

#include "core/arena.h"

/* Warns, once the lock is released, of those that `next_owner` cannot follow. The arena must be
 * settled, and the host's copy current. */
void uma_print_escapes(uma_arena_t *arena, arena_side_t next_owner);

#endif
