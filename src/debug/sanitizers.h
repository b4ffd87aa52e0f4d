/* Describes the whole heap to sanitizers when it changes owner. */
#ifndef UMA_DEBUG_SANITIZERS_H
#define UMA_DEBUG_SANITIZERS_H

#include "core/arena.h"

/* Call when the arena is settled and its views are set. */
void uma_describe_to_tools(uma_arena_t *arena);

#endif
