/* Growing and shrinking an arena, a segment at a time. */
#ifndef UMA_PAGES_GROWTH_H
#define UMA_PAGES_GROWTH_H

#include "core/page_sets.h"
#include "pages/state.h"

/* How far the arena may still grow within max_bytes and the machine's memory, and the refusal of
 * more than that. */
size_t uma_pages_left(const uma_arena_t *arena);
arena_status_t uma_require_growth_fits(const uma_arena_t *arena, size_t pages);

/* The segment that is wanted, in pages. It gets less than `preferred` only if that is refused. */
typedef struct uma_wish {
    size_t pages, preferred;
    size_t alignment; /* of its first page, or 0 */
    bool is_wide;
} uma_wish_t;

/* Adds a segment, and enters the GPU's scope itself. The first releases empty segments if the arena
 * is over its budget or the memory is refused. The second is for hand-overs, and releases none. */
arena_status_t uma_grow(uma_arena_t *arena, uma_wish_t wish);
arena_status_t uma_grow_for_room(uma_arena_t *arena, size_t pages);

/* The same for a kernel that is waiting in the given turn, with no work on the GPU. What uma_grow
 * would have released is left for uma_release_surplus. */
arena_status_t uma_grow_for_kernel(uma_arena_t *arena, size_t pages, size_t preferred,
                                   uint32_t turn, uma_segment_t **added);

/* Replaces a segment that holds only the host's run at its start with one of at least `pages`,
 * without copying. Gives NULL, and changes nothing, if the backend or the limits do not allow it.
 */
uma_segment_t *uma_regrow(uma_extent_t run, size_t pages);

/* Releasing a GPU's memory waits for all its kernels, so neither a hand-over nor the service thread
 * calls these. The first releases every segment that is one hole of more than so many pages. */
arena_status_t uma_release_empty_segments(uma_arena_t *arena, size_t larger_than);
arena_status_t uma_release_surplus(uma_arena_t *arena);

void uma_release_all_segments(uma_arena_t *arena, uma_context_t context);

#endif
