/* A span is a segment as kernels know it. */
#ifndef UMA_GPU_SPANS_H
#define UMA_GPU_SPANS_H

#include "gpu/state.h"

size_t uma_span_copy_bytes(const uma_arena_t *arena, size_t pages);
void uma_place_span_copy(uma_segment_t *segment, void *memory);
int uma_show_to_kernels(uma_segment_t *segment);
int uma_publish_span(uma_arena_t *arena, size_t slot, uma_span_t span);
void uma_release_span(const uma_segment_t *segment);

/* Tells kernels what blocks a page of the host's holds. */
void uma_publish_shape(uma_segment_t *segment, size_t page, uint32_t shape);
arena_status_t uma_upload_shapes(uma_arena_t *arena, arena_stream_t stream);

#endif
