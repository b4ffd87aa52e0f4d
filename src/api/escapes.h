/* Finds pointers from an arena's blocks to host memory that a kernel cannot follow. */
#ifndef UMA_API_ESCAPES_H
#define UMA_API_ESCAPES_H

#include "core/arena.h"

/* Warns on stderr once the lock is released. The arena must be settled, and the host its owner. */
void uma_print_escapes(uma_arena_t *arena);

#endif
