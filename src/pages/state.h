/* The pages layer's part of an arena. */
#ifndef UMA_PAGES_STATE_H
#define UMA_PAGES_STATE_H

#include "base/tuning.h"
#include "core/arena.h"
#include "pages/extent_lists.h"

/* A run of 16 MiB or more is *oversize*, and a segment made for one is *dedicated*. Its
 * `shortest_run` is a quarter of that run, and anything shorter stays out while there is other
 * memory to be had: one small survivor would keep the whole segment from being released. */
enum { UMA_OVERSIZE_PAGES = 256, UMA_DEDICATED_SHARE = 4 };

static inline bool uma_is_oversize(size_t pages)
{
    return pages >= UMA_OVERSIZE_PAGES;
}

static inline bool uma_is_dedicated(const uma_segment_t *segment)
{
    return segment->shortest_run != 0;
}

/* A run spec is a request for neighbouring pages. */
typedef enum uma_purpose {
    UMA_FOR_BLOCKS,
    UMA_FOR_LATE_SEGMENT,
    UMA_FOR_ROOM,
    UMA_FOR_KERNEL
} uma_purpose_t;

typedef struct uma_run_spec {
    size_t pages;
    size_t alignment; /* in pages */
    uma_purpose_t purpose;
} uma_run_spec_t;

typedef struct uma_pages_state {
    size_t committed; /* the pages of all segments, and of those that are being added */
    bool is_slot_taken[UMA_MAX_SEGMENTS]; /* by either */
    bool is_capped;                       /* the program has set max_bytes */
    size_t peak_demand; /* the most pages taken or asked for at a growth since the last trim */
    uma_extent_lists_t holes[2]; /* in ordinary segments, and in late ones */

    /* All in pages. */
    size_t room;          /* in UMA_ROOM */
    size_t reserved_room; /* by kernel_bytes or arena_reserve */
    size_t demand;        /* what a launch is likely to take */
    size_t longest_run;   /* the room keeps a stretch that long */
    bool room_is_fixed;   /* the program has set kernel_bytes */
    bool grows_ahead; /* a launch could not grow its room, so the arena grows for the demand before
                         the next */

    atomic_bool has_promises; /* realloc reads it without the lock */
    void *fingerprints;       /* a tree of base/block_tree.h, for ARENA_DEBUG */
} uma_pages_state_t;

/* The room that hand-over and sync restore. */
static inline size_t uma_wanted_room(const uma_arena_t *arena)
{
    return uma_max(arena->pages->reserved_room,
                   arena->pages->grows_ahead ? arena->pages->demand : 0);
}

#endif
