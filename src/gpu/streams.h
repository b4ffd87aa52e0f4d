/* The streams that use an arena while the GPU owns it, and waiting for them. */
#ifndef UMA_GPU_STREAMS_H
#define UMA_GPU_STREAMS_H

#include "gpu/state.h"

arena_status_t uma_streams_create(uma_arena_t *arena);
void uma_streams_destroy(uma_arena_t *arena);

/* All of these succeed at once on the host backend. */
arena_status_t uma_refuse_capture(const uma_arena_t *arena, arena_stream_t stream);

void uma_note_stream(uma_arena_t *arena, arena_stream_t stream);

/* Whether the stream was noted since the owner last changed. */
bool uma_has_joined(const uma_arena_t *arena, arena_stream_t stream);

/* Tells streams apart, even two that have had the same handle. Gives a CUDA error. */
int uma_identify_stream(arena_stream_t stream, unsigned long long *identity);

/* uma_cuda_status for a call on one of the program's streams. */
arena_status_t uma_stream_status(const uma_arena_t *arena, int error, const char *doing);

/* Every transfer ends with a record, and whatever follows it on any stream is ordered after. */
arena_status_t uma_record_transfer(const uma_arena_t *arena, arena_stream_t stream);
arena_status_t uma_order_after_transfers(const uma_arena_t *arena, arena_stream_t stream);
arena_status_t uma_wait_for_transfers(const uma_arena_t *arena);

arena_status_t uma_wait_for_stream(const uma_arena_t *arena, arena_stream_t stream);

/* Ends a sequence of copies whose status is given. Even after a failure none is left in flight. */
arena_status_t uma_finish_copies(const uma_arena_t *arena, arena_stream_t stream,
                                 arena_status_t status);

/* A kernel that was told to give up may have ended while its request is still being served. */
void uma_wait_for_grant(uma_arena_t *arena);

/* Afterwards neither the noted streams nor `stream` use the arena, and no answer to one of their
 * kernels is under way. */
arena_status_t uma_wait_for_streams(uma_arena_t *arena, arena_stream_t stream);

/* The same for everything on the GPU that may be using the arena. */
arena_status_t uma_wait_for_kernels(uma_arena_t *arena);

#endif
