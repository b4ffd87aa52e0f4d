/* Making and releasing one segment: its memory, its bookkeeping and its tables. */
#ifndef UMA_PAGES_SEGMENTS_H
#define UMA_PAGES_SEGMENTS_H

#include "core/page_sets.h"
#include "pages/state.h"

/* Adds a segment of `pages` that is one hole. `grant` is the number of the answer that tells a
 * waiting kernel of it, or else 0. `filled` is NULL, or memory that holds loaded blocks, and is
 * zeroed if the segment has taken it. */
arena_status_t uma_add_segment(uma_arena_t *arena, uma_run_spec_t spec, size_t pages,
                               uint32_t grant, uma_reservation_t *filled, uma_segment_t **added);

/* Replaces a segment that holds only the host's run at its start with one of `pages`, without
 * copying. After a failure the old one is as it was. */
arena_status_t uma_replace_segment(uma_extent_t run, size_t pages, uma_segment_t **made);

/* Whether the segment is one hole, and no state of the kernels' refers to it. */
bool uma_is_releasable(uma_segment_t *segment);

/* Replacing and releasing need the call lock, and on a GPU they wait for every kernel. */
arena_status_t uma_release_segment(uma_segment_t *segment);
void uma_release_all_segments(uma_arena_t *arena, uma_context_t context);

#endif
