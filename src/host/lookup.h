/* From a pointer that a program passed to the block that starts there, on either side. */
#ifndef UMA_HOST_LOOKUP_H
#define UMA_HOST_LOOKUP_H

#include "core/arena.h"

typedef struct uma_found {
    uma_segment_t *segment;
    arena_side_t side;
    size_t bytes;        /* with any redzone and trailer; 0 if there is no live block */
    uma_misuse_t misuse; /* why there is none */
} uma_found_t;

/* Makes no CUDA call, so a kernel's block is found only if its record is current. */
uma_found_t uma_look_up(const uma_arena_t *arena, const void *address);

/* Asks the GPU about a kernel's block if it has to. */
arena_status_t uma_look_up_anywhere(uma_arena_t *arena, const void *address, uma_found_t *found);

#endif
