/* How large a new segment is, and when the arena holds too much to take one without giving back.
 * All sizes are in pages. */
#ifndef UMA_PAGES_SIZING_H
#define UMA_PAGES_SIZING_H

#include "core/page_sets.h"
#include "pages/state.h"

/* For a run that found no hole: of the host's, or of a kernel that would like `preferred`. */
size_t uma_step_for_host(const uma_arena_t *arena, size_t pages);
size_t uma_step_for_kernel(const uma_arena_t *arena, size_t pages, size_t preferred);
size_t uma_step_for_room(const uma_arena_t *arena, size_t pages);

/* Counts `pages` more than are taken now towards the peak. */
void uma_note_demand(uma_arena_t *arena, size_t pages);

/* Whether a segment of `step` would take the arena well past the most that it has needed. */
bool uma_is_over_budget(const uma_arena_t *arena, size_t step);

/* The pages in `sets` that lie in wide segments, or in the others. */
size_t uma_pages_by_width(const uma_arena_t *arena, unsigned sets, bool wide);

#endif
