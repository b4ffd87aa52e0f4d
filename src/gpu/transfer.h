/* Sets pages in motion through the backend, in as few calls as their layout allows. */
#ifndef UMA_GPU_TRANSFER_H
#define UMA_GPU_TRANSFER_H

#include "core/page_sets.h"
#include "gpu/state.h"

arena_status_t uma_move_pages(uma_arena_t *arena, uma_extent_t pages, arena_side_t to,
                              arena_stream_t stream);

/* The pages in use, but for scratch and, towards the GPU, those that prefer the host. */
arena_status_t uma_move_used_pages(uma_arena_t *arena, arena_side_t to, arena_stream_t stream);

/* At the end of a trip: the pages in use, but for those that a promise or advice keeps where they
 * are. Skips the pages in UMA_ARRIVED, and adds to it. */
arena_status_t uma_fetch_used_pages(uma_arena_t *arena, arena_stream_t stream);

#endif
