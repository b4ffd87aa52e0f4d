/* The streams that use an arena while the GPU owns it, and waiting for them. */
#ifndef UMA_GPU_STREAMS_H
#define UMA_GPU_STREAMS_H

#include "gpu/state.h"

arena_status_t uma_streams_create(uma_arena_t *arena);
void uma_streams_destroy(uma_arena_t *arena);

/* All of these succeed at once on the host backend. */
arena_status_t uma_refuse_capture(const uma_arena_t *arena, arena_stream_t stream);
void uma_note_stream(uma_arena_t *arena, arena_stream_t stream);

/* Every transfer ends with a record, and whatever follows it on any stream is ordered after. */
arena_status_t uma_record_transfer(const uma_arena_t *arena, arena_stream_t stream);
arena_status_t uma_order_after_transfers(const uma_arena_t *arena, arena_stream_t stream);
arena_status_t uma_wait_for_transfers(const uma_arena_t *arena);

arena_status_t uma_wait_for_stream(const uma_arena_t *arena, arena_stream_t stream);

/* Gives a CUDA error. The arena has a GPU. */
int uma_wait_for_device(const uma_arena_t *arena);

/* Ends a sequence of copies whose status is given. Even after a failure none is left in flight. */
arena_status_t uma_finish_copies(const uma_arena_t *arena, arena_stream_t stream,
                                 arena_status_t status);

/* Waits for the noted streams, but for any that the caller will wait for itself. */
arena_status_t uma_wait_for_other_streams(const uma_arena_t *arena, const arena_stream_t *except);

/* Afterwards nothing on the GPU is using the arena. */
arena_status_t uma_wait_for_kernels(const uma_arena_t *arena);

#endif
