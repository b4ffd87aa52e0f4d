/* The calls that zero or copy, beside the GPU's own way to do that to as many bytes. */
#include <algorithm>

#include "../gpu_turn.cuh"
#include "../our_arena.h"
#include "works.h"

enum { MOST_BLOCKS = 1 << 20, FEW_BLOCKS = 1 << 16, SWEEPING_THREADS = 1 << 20 };

static const size_t most_bytes = (size_t)4 * GIB;

typedef enum call { CALL_CALLOC, CALL_NEW, CALL_MEMDUP, CALL_REALLOC } call_t;

typedef struct job {
    arena_t *arena;
    ulonglong2 **blocks;
    ulonglong2 *source; /* the contents of every block, end to end */
    unsigned count;
    unsigned size;
    __host__ __device__ size_t units_per_block() const
    {
        return size / sizeof *source;
    }
} job_t;

template <call_t call> static __global__ void make_calls(job_t job)
{
    if (thread_index() >= job.count)
        return;
    ulonglong2 **block = &job.blocks[thread_index()];
    if (call == CALL_CALLOC)
        *block = (ulonglong2 *)arena_calloc(job.arena, 1, job.size);
    else if (call == CALL_NEW)
        *block = ARENA_NEW(job.arena, ulonglong2, job.units_per_block());
    else if (call == CALL_MEMDUP)
        *block = (ulonglong2 *)arena_memdup(
            job.arena, job.source + thread_index() * job.units_per_block(), job.size);
    else
        *block = (ulonglong2 *)arena_realloc(job.arena, *block, 2 * (size_t)job.size);
}

/* Few threads go a warp to a thread block, so that they spread over the multiprocessors. */
template <call_t call> static void launch_calls(const job_t &job)
{
    const unsigned threads = job.count <= FEW_BLOCKS ? WARP_LANES : THREADS_PER_THREAD_BLOCK;
    make_calls<call><<<(job.count + threads - 1) / threads, threads>>>(job);
}

static __global__ void write_source(job_t job)
{
    for (size_t i = thread_index(); i < job.count * job.units_per_block(); i += SWEEPING_THREADS)
        job.source[i] = make_ulonglong2(i, ~i);
}

/* Leaves the blocks dirty, so that the next turn's results cannot be right by chance. */
static __global__ void check_and_soil(job_t job, bool zeroed, unsigned *wrong)
{
    for (size_t i = thread_index(); i < job.count * job.units_per_block(); i += SWEEPING_THREADS) {
        ulonglong2 *block = job.blocks[i / job.units_per_block()];
        if (!block) {
            *wrong = 1;
            return;
        }
        ulonglong2 *unit = &block[i % job.units_per_block()];
        if (unit->x != (zeroed ? 0 : i) || unit->y != (zeroed ? 0 : ~i))
            *wrong = 1;
        *unit = make_ulonglong2(~0ULL, ~0ULL);
    }
}

template <call_t call> static void time_calls(const turn_t *turn, double *figures)
{
    static arena_t *arena;
    const bool zeroes = call == CALL_CALLOC || call == CALL_NEW;
    const unsigned size = turn->task.size;
    const unsigned count = (unsigned)std::min<size_t>(MOST_BLOCKS, most_bytes / size);
    const size_t bytes = (size_t)count * size;
    const size_t peak_bytes = call == CALL_REALLOC ? 3 * bytes : bytes;
    if (turn->first)
        arena = create_our_arena(ARENA_MIRROR, peak_bytes + peak_bytes / 8);
    require_ok(arena_reset(arena));
    require_ok(arena_to_device(arena, 0));

    const device_table<ulonglong2 *> blocks(count);
    const device_table<ulonglong2> source(bytes / sizeof(ulonglong2));
    const device_table<char> destination(zeroes ? 1 : bytes);
    const device_table<unsigned> wrong(1);
    const job_t job = {arena, blocks.items, source.items, count, size};
    LAUNCH(write_source, SWEEPING_THREADS)(job);
    if (call == CALL_REALLOC)
        launch_calls<CALL_MEMDUP>(job);

    figures[FIGURE_OURS] = time_on_gpu([&] { launch_calls<call>(job); });
    LAUNCH(check_and_soil, SWEEPING_THREADS)(job, zeroes, wrong.items);
    if (wrong.first()) {
        require_ok(arena_sync(arena, 0)); /* whose message explains a NULL */
        contestant_fail("blocks do not hold the right bytes");
    }
    figures[FIGURE_THEIRS] = time_on_gpu([&] {
        require_cuda(zeroes ? cudaMemsetAsync(source.items, 0, bytes, 0)
                            : cudaMemcpyAsync(destination.items, source.items, bytes,
                                              cudaMemcpyDeviceToDevice, 0));
    });
    if (turn->last)
        arena_destroy(arena);
}

void zero_with_calloc(const turn_t *turn, double *figures)
{
    time_calls<CALL_CALLOC>(turn, figures);
}

void zero_with_new(const turn_t *turn, double *figures)
{
    time_calls<CALL_NEW>(turn, figures);
}

void copy_with_memdup(const turn_t *turn, double *figures)
{
    time_calls<CALL_MEMDUP>(turn, figures);
}

void copy_with_realloc(const turn_t *turn, double *figures)
{
    time_calls<CALL_REALLOC>(turn, figures);
}
