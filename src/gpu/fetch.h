/* The kernels' state on the device: making it, and fetching what kernels have changed. Fetching
 * changes nothing there, so it can be repeated. */
#ifndef UMA_GPU_FETCH_H
#define UMA_GPU_FETCH_H

#include "gpu/state.h"

/* The handle may lie at any of this many places, in case a lost arena still has the first. */
enum { UMA_HANDLE_PLACES = 64, UMA_HANDLE_STEP = 256 };

arena_status_t uma_kernels_create(uma_arena_t *arena);
void uma_kernels_destroy(uma_arena_t *arena);

/* The news is a few KiB that say whether kernels used the allocator, and where. Once the stream
 * has been waited for, it is in kernels.image. */
arena_status_t uma_request_news(uma_arena_t *arena, arena_stream_t stream);
arena_status_t uma_fetch_news(uma_arena_t *arena);
bool uma_kernels_were_busy(const uma_arena_t *arena);

/* Fetches the records that the news points to, and puts their pages in UMA_FETCHED. */
arena_status_t uma_fetch_records(uma_arena_t *arena);

/* Waits for the kernels, and fetches both. */
arena_status_t uma_fetch_all(uma_arena_t *arena);

/* Whether kernels cannot have changed a record since it was settled. */
bool uma_records_are_current(const uma_arena_t *arena);

/* One page's tag, without waiting for kernels. Enters the GPU's scope itself. */
arena_status_t uma_fetch_tag(uma_arena_t *arena, const uma_segment_t *segment, size_t page,
                             uint64_t *tag);

/* Copies the records of the pages in `sets`, on the arena's own stream. */
arena_status_t uma_copy_records(uma_arena_t *arena, unsigned sets, uma_direction_t direction);

static inline bool uma_record_bit(const uma_record_t *record, size_t bit)
{
    return record->bits[bit / 32] >> bit % 32 & 1;
}

static inline size_t uma_count_record_bits(const uma_record_t *record, size_t bits)
{
    size_t count = 0;
    for (size_t word = 0; word * 32 < bits; word++)
        count += (size_t)__builtin_popcount(record->bits[word]);
    return count;
}

#endif
