#ifndef UMA_API_HANDOVER_H
#define UMA_API_HANDOVER_H

#include "core/arena.h"

/* Makes the host the owner, once nothing on the GPU is using the arena. */
void uma_end_trip(uma_arena_t *arena);

#endif
