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

    size_t wanted_room; /* kernel_bytes, in pages */
    size_t room;        /* the pages in UMA_ROOM */
    size_t widest_run;  /* in pages: the room keeps a stretch that long */

    atomic_bool has_promises; /* realloc reads it without the lock */
    void *fingerprints;       /* a tsearch tree, for ARENA_DEBUG */
} uma_pages_state_t;

#endif
