/* Describes the whole heap to sanitizers when it changes owner. */
#ifndef UMA_TOOLS_H
#define UMA_TOOLS_H

#include "core/arena.h"

/* Call when the arena is settled and its views are set. */
void uma_describe_to_tools(uma_arena_t *arena);

/* Call when the host has made or resized a block. If the GPU is the owner, compute-sanitizer would
 * report a kernel's use of it, so the segment goes unwatched until it is next described. */
void uma_stop_describing(const uma_arena_t *arena, const void *block);

#endif
