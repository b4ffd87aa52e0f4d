/* Device memory for a segment's tables. */
#ifndef UMA_GPU_TABLE_MEMORY_H
#define UMA_GPU_TABLE_MEMORY_H

#include "gpu/state.h"

arena_status_t uma_allocate_tables(uma_segment_t *segment, size_t bytes, void **tables);
void uma_release_tables(const uma_segment_t *segment, uma_context_t context);

/* The segment's share of the memory, with any that is left over beside it. */
size_t uma_held_table_bytes(const uma_segment_t *segment);

#endif
