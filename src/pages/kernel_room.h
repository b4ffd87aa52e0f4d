/* The room: empty pages set aside for kernels, which cannot grow the arena themselves. */
#ifndef UMA_PAGES_KERNEL_ROOM_H
#define UMA_PAGES_KERNEL_ROOM_H

#include "pages/state.h"

typedef enum uma_refill {
    UMA_FROM_HOLES, /* never grow: the program may be about to free what kernels made */
    UMA_AS_FAR_AS_POSSIBLE,
    UMA_IN_FULL /* in one stretch if it can be had; falling short is an error, and leaves no room */
} uma_refill_t;

/* Returns the room to the holes and takes kernel_bytes anew. An upload must follow. */
arena_status_t uma_arrange_room(uma_arena_t *arena, uma_refill_t refill);

#endif
