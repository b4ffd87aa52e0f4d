/* Holes: the free pages that nobody holds, listed by length. */
#ifndef UMA_PAGES_HOLES_H
#define UMA_PAGES_HOLES_H

#include "core/page_sets.h"
#include "pages/state.h"

static inline uma_extent_lists_t *uma_holes_beside(uma_extent_t pages)
{
    return &pages.segment->arena->pages->holes[uma_is_late_segment(pages.segment)];
}

static inline void uma_add_hole(uma_extent_t pages)
{
    uma_list_extent(uma_holes_beside(pages), pages, false);
}

static inline void uma_take_from_hole(uma_extent_t hole, uma_extent_t part)
{
    uma_unlist_part(uma_holes_beside(part), hole, part);
}

/* Makes holes of the pages that were held back. No kernel that was launched before their free may
 * still be running. */
void uma_release_held_pages(uma_arena_t *arena);

/* Each gives a NULL segment if there is no such hole. The first passes over segments that are kept
 * for longer runs, and an ordinary hole lies in no dedicated or late segment. */
uma_extent_t uma_fitting_hole(const uma_arena_t *arena, uma_run_spec_t spec);
uma_extent_t uma_any_fitting_hole(const uma_arena_t *arena, uma_run_spec_t spec);
uma_extent_t uma_fitting_ordinary_hole(const uma_arena_t *arena, size_t pages);
uma_extent_t uma_largest_ordinary_hole(const uma_arena_t *arena);

static inline uma_extent_t uma_hole_at(const uma_segment_t *segment, size_t first)
{
    return uma_listed_at(segment, first, UMA_ARENA_ITSELF);
}

/* Whether a run placed in this hole would end on a page that has been used before, and so would
 * most likely take no new memory. */
bool uma_is_warm(uma_extent_t hole, uma_run_spec_t spec);

/* The hole in which some free pages lie. */
uma_extent_t uma_hole_around(uma_extent_t pages);

static inline bool uma_is_empty(uma_segment_t *segment)
{
    return uma_hole_at(segment, 0).end == segment->page_count;
}

/* The first pages of the hole that have the alignment. */
static inline uma_extent_t uma_place_in_hole(uma_extent_t hole, uma_run_spec_t spec)
{
    const size_t lead =
        -((uintptr_t)uma_extent_address(hole) >> UMA_PAGE_SHIFT) & (spec.alignment - 1);
    return uma_pages_at(hole.segment, hole.first + lead, spec.pages);
}

#endif
