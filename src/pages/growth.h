/* Growing and shrinking an arena, a segment at a time. */
#ifndef UMA_PAGES_GROWTH_H
#define UMA_PAGES_GROWTH_H

#include "core/page_sets.h"
#include "pages/state.h"

/* Refuses growth past max_bytes or the machine's memory. */
arena_status_t uma_require_growth_fits(const uma_arena_t *arena, size_t pages);

/* Adds a segment with a hole of at least `pages`. Enters the GPU's scope itself. */
arena_status_t uma_grow(uma_arena_t *arena, size_t pages);

/* Releases every segment that is one hole. */
arena_status_t uma_release_empty_segments(uma_arena_t *arena);

void uma_release_all_segments(uma_arena_t *arena, uma_context_t context);

#endif
