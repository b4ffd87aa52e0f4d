/* Growing and shrinking an arena, a segment at a time. */
#ifndef UMA_SEGMENTS_H
#define UMA_SEGMENTS_H

#include "core/page_sets.h"

/* Refuses growth past max_bytes or the machine's memory. */
arena_status_t uma_require_growth_fits(const uma_arena_t *arena, size_t pages);

/* Adds a segment with a hole of at least `pages`. Enters the GPU's scope itself. */
arena_status_t uma_grow(uma_arena_t *arena, size_t pages);

/* Releases every segment that is one hole. */
arena_status_t uma_release_empty_segments(uma_arena_t *arena);

void uma_release_all_segments(uma_arena_t *arena, uma_context_t context);

/* Tells kernels what blocks a page of the host's holds. */
void uma_publish_shape(uma_segment_t *segment, size_t page, uint32_t shape);
arena_status_t uma_upload_shapes(uma_arena_t *arena, arena_stream_t stream);

#endif
