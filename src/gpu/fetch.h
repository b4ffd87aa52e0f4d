/* Fetches what kernels have changed. That loses nothing on the device, so it can be repeated. */
#ifndef UMA_GPU_FETCH_H
#define UMA_GPU_FETCH_H

#include "gpu/state.h"

/* The news is 2 KiB of the heap that says whether kernels used the allocator, and what failed. Once
 * the stream has been waited for, it is in kernels.counters. */
arena_status_t uma_request_news(uma_arena_t *arena, arena_stream_t stream);
arena_status_t uma_fetch_news(uma_arena_t *arena);
bool uma_kernels_were_busy(const uma_arena_t *arena);
bool uma_met_wrong_version(const uma_arena_t *arena);

/* After the news: fetches the records that kernels have changed, and puts their pages in
 * UMA_FETCHED. */
arena_status_t uma_fetch_records(uma_arena_t *arena);

/* Waits for the kernels, and fetches both. Outside an exclusive call another thread may launch
 * after the wait, and the records then come from different moments. */
arena_status_t uma_fetch_all(uma_arena_t *arena);

/* After uma_fetch_all: repeats it, and says whether the records all come from one moment. */
arena_status_t uma_fetch_again(uma_arena_t *arena, bool *is_snapshot);

/* Whether kernels cannot have changed a record since it was settled. */
bool uma_records_are_current(const uma_arena_t *arena);

/* Call when kernels have used the allocator. If the host owned a debug arena then, that is reported
 * as a mistake. */
void uma_check_launch_was_announced(uma_arena_t *arena);

/* One page's state, without waiting for kernels. Enters the GPU's scope itself. */
arena_status_t uma_fetch_page_state(uma_arena_t *arena, const uma_segment_t *segment, size_t page,
                                    uint64_t *state);

/* Copies the records of the pages in UMA_FETCHED, on the arena's own stream. Gives a CUDA error. */
int uma_copy_records(uma_arena_t *arena, uma_direction_t direction);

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
