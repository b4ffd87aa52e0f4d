/* Zeroing blocks. Many bytes are zeroed by fresh pages where the backend has them, so that what the
 * program never touches costs no memory. */
#ifndef UMA_HOST_ZEROING_H
#define UMA_HOST_ZEROING_H

#include "core/arena.h"

typedef enum uma_contents {
    UMA_ANY_CONTENTS,
    UMA_ZEROES,
    UMA_HOOKS_CONTENTS /* zeroes, unless the arena has ARENA_UNZEROED */
} uma_contents_t;

/* Takes bytes of a block that is the caller's, and the arena unlocked. */
void uma_zero_bytes(uma_arena_t *arena, char *bytes, size_t count);

#endif
