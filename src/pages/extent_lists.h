/* Free extents, listed by length. Each joins its neighbours in the same lists. The arena keeps its
 * holes in such lists, and each of the host's shards its spare pages. */
#ifndef UMA_PAGES_EXTENT_LISTS_H
#define UMA_PAGES_EXTENT_LISTS_H

#include "core/page_sets.h"

enum { UMA_EXTENT_LISTS = 64 };

/* Who holds the lists. Higher numbers are the shards'. */
enum { UMA_NOBODY, UMA_ARENA_ITSELF };

/* Only the pages at the two ends of a listed extent use theirs. */
typedef struct uma_page {
    struct uma_page *next, *previous;
    uma_segment_t *segment;
    uint32_t pages;
    bool is_zero;
    _Atomic uint8_t holder; /* the one field that others may read without the holder's lock */
} uma_page_t;

typedef struct uma_extent_lists {
    uint64_t filled;                         /* a bit for each list that is not empty */
    uma_page_t *by_length[UMA_EXTENT_LISTS]; /* less one; the last has all the longer too */
    uint8_t holder;
} uma_extent_lists_t;

void uma_list_extent(uma_extent_lists_t *lists, uma_extent_t extent, bool is_zero);

/* Takes `part` out of the listed extent that holds it. Returns whether it is known to be zero. */
bool uma_unlist_part(uma_extent_lists_t *lists, uma_extent_t extent, uma_extent_t part);

/* Functions that give an extent give one with a NULL segment if there is none. */

static inline uma_extent_t uma_extent_of(const uma_page_t *head)
{
    return head ? uma_pages_at(head->segment, (size_t)(head - head->segment->pages), head->pages)
                : (uma_extent_t){0};
}

static inline uint8_t uma_holder_at(const uma_segment_t *segment, size_t page)
{
    return page < segment->page_count
               ? atomic_load_explicit(&segment->pages[page].holder, memory_order_relaxed)
               : (uint8_t)UMA_NOBODY;
}

static inline uma_extent_t uma_listed_at(const uma_segment_t *segment, size_t first, uint8_t holder)
{
    return uma_extent_of(uma_holder_at(segment, first) == holder ? &segment->pages[first] : NULL);
}

static inline size_t uma_list_for(size_t pages)
{
    return uma_min(pages, UMA_EXTENT_LISTS) - 1;
}

/* From the first list that has so many pages, which are at most UMA_EXTENT_LISTS. */
static inline uma_extent_t uma_shortest_extent(const uma_extent_lists_t *lists, size_t pages)
{
    const uint64_t filled = lists->filled >> (pages - 1);
    return uma_extent_of(filled ? lists->by_length[pages - 1 + (size_t)__builtin_ctzll(filled)]
                                : NULL);
}

#endif
