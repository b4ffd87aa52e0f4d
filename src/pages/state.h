/* The pages layer's part of an arena and of each page. */
#ifndef UMA_PAGES_STATE_H
#define UMA_PAGES_STATE_H

#include "core/arena.h"

enum { UMA_HOLE_LISTS = 112 };

typedef enum uma_role {
    UMA_NO_ROLE, /* the kernels' page, or one inside a run or hole */
    UMA_HOLE_END,
    UMA_SMALL_PAGE,
    UMA_RUN_HEAD
} uma_role_t;

/* Whoever has taken a page from the holes may use all of this but the role UMA_HOLE_END. */
typedef struct uma_page {
    struct uma_page *next, *previous; /* among pages with a free block, or among holes */
    uma_segment_t *segment;
    uint32_t pages; /* of the run or hole */
    uint32_t trip;  /* the arena's count of trips when the run was allocated */
    uint16_t used;
    uint8_t role;
    uint8_t size_class;
    uint8_t first_open_word; /* no word before it has a clear bit */
} uma_page_t;

typedef struct uma_pages_state {
    size_t committed; /* the pages of all segments */
    uma_page_t *holes[UMA_HOLE_LISTS];

    /* All in pages. */
    size_t room;          /* in UMA_ROOM */
    size_t reserved_room; /* by kernel_bytes or arena_reserve */
    size_t learnt_room;   /* from launches that could not grow it */
    size_t recent_demand; /* what a launch is likely to take; given if the holes have it */
    size_t widest_run;    /* the room keeps a stretch that long */
    bool room_is_fixed;   /* the program has set kernel_bytes */

    atomic_bool has_promises; /* realloc reads it without the lock */
    void *fingerprints;       /* a tsearch tree, for ARENA_DEBUG */
} uma_pages_state_t;

/* The room that hand-over and sync restore. */
static inline size_t uma_wanted_room(const uma_arena_t *arena)
{
    return uma_max(arena->pages->reserved_room, arena->pages->learnt_room);
}

#endif
