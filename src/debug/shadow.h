/* Tells a sanitizer, if one is running, which bytes the program may touch. */
#ifndef UMA_DEBUG_SHADOW_H
#define UMA_DEBUG_SHADOW_H

#include "core/arena.h"

/* For ASan and valgrind. A block's tail is all that follows the `size` that was asked for. */
void uma_show_bytes(const uma_arena_t *arena, const char *bytes, size_t count);
void uma_hide_bytes(const uma_arena_t *arena, const char *bytes, size_t count);
void uma_hide_tail(const uma_arena_t *arena, const char *block, size_t block_bytes, size_t size);

/* For compute-sanitizer: the segment is one region, all of which kernels may touch. */
void uma_describe_whole(uma_segment_t *segment);

/* Call when the host has made or resized a block. If the GPU is the owner, compute-sanitizer would
 * report a kernel's use of it, so the segment is one region until it is next described. */
void uma_stop_describing(const uma_arena_t *arena, const void *block);

#endif
