/* Growing and shrinking an arena, a segment at a time. */
#ifndef UMA_PAGES_GROWTH_H
#define UMA_PAGES_GROWTH_H

#include "core/page_sets.h"
#include "pages/state.h"

/* How far the arena may still grow within max_bytes and the machine's memory, and the refusal of
 * more than that. */
size_t uma_pages_left(const uma_arena_t *arena);
arena_status_t uma_require_growth_fits(const uma_arena_t *arena, size_t pages);

/* Each adds a segment with a hole of at least `pages`, and enters the GPU's scope itself. */
arena_status_t uma_grow(uma_arena_t *arena, size_t pages);
arena_status_t uma_grow_for_room(uma_arena_t *arena, size_t pages);

/* The same for a kernel that is waiting in the given turn, with no work on the GPU. */
arena_status_t uma_grow_for_kernel(uma_arena_t *arena, size_t pages, size_t preferred,
                                   uint32_t turn, uma_segment_t **added);

/* Releases every segment that is one hole of more than so many pages. */
arena_status_t uma_release_empty_segments(uma_arena_t *arena, size_t larger_than);

void uma_release_all_segments(uma_arena_t *arena, uma_context_t context);

#endif
