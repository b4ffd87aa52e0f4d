/* A span is a segment as kernels know it: its tables, and the numbers of its pages. */
#ifndef UMA_GPU_SPANS_H
#define UMA_GPU_SPANS_H

#include "core/page_sets.h"
#include "gpu/state.h"

/* The host's copy lies in the segment's bookkeeping, which starts zeroed. */
size_t uma_span_copy_bytes(size_t pages);
void uma_start_span_copy(uma_segment_t *segment);

/* Allocates the tables and numbers the pages, without any work on the GPU. One of the next two must
 * follow before any other thread can add a segment. */
arena_status_t uma_make_span(uma_segment_t *segment);
void uma_release_span(const uma_segment_t *segment, uma_context_t context);

/* Clears the tables and enters the span on the device, where kernels may be running. */
arena_status_t uma_publish_span(uma_segment_t *segment);
/* Leaves that to the kernel that is asking in this turn, or else to the next upload. */
void uma_leave_span_to_kernel(uma_segment_t *segment, uint32_t turn);
/* Before the host may have pages in such a segment: pins the shapes, which could not be done while
 * the kernel waited. An upload must follow. */
arena_status_t uma_complete_spans(uma_arena_t *arena);
arena_status_t uma_withdraw_span(uma_segment_t *segment);

/* Tells kernels what blocks a page of the host's holds; a state of 0 for none. Needs only the lock
 * that guards the page. */
void uma_publish_shape(uma_segment_t *segment, size_t page, uint64_t state);
arena_status_t uma_send_shapes(uma_extent_t pages, arena_stream_t stream);
arena_status_t uma_send_stale_shapes(uma_arena_t *arena, arena_stream_t stream);

static inline size_t uma_changed_bytes(const uma_segment_t *segment)
{
    return uma_groups_for(segment->memory.bytes) * (size_t)(UMA_GROUP_PAGES / 8);
}

static inline uma_stretch_t uma_stretch_of(uma_extent_t pages)
{
    const size_t first = (pages.segment->gpu->span.first_group << UMA_GROUP_SHIFT) + pages.first;
    return (uma_stretch_t){(uint32_t)first, (uint32_t)uma_extent_pages(pages)};
}

#endif
