/* What the host spends on the bookkeeping of kernels' blocks. */
#include <algorithm>
#include <random>
#include <thread>
#include <vector>

#include "../gpu_turn.cuh"
#include "../our_arena.h"
#include "../report.h"
#include "works.h"

enum {
    BLOCKS = 1 << 22,
    BLOCK_BYTES = 64,
    ROOM_BYTES = BLOCKS * BLOCK_BYTES / 8 * 9,
    LARGE_HEAP_LAUNCHES = 12 /* of BLOCKS each, which makes 3 GiB */
};

static const double free_allowance_ns = 20;
static const double bookkeeping_allowance_ms = 1;

/* `blocks` may be NULL, and the blocks are then only counted by the arena. */
static __global__ void take_blocks(arena_t *arena, unsigned count, void **blocks)
{
    if (thread_index() >= count)
        return;
    void *block = arena_alloc(arena, BLOCK_BYTES);
    if (blocks)
        blocks[thread_index()] = block;
}

static void require_live_blocks(arena_t *arena, size_t expected)
{
    arena_stats_t stats;
    require_ok(arena_stats(arena, &stats));
    if (stats.kernel_live_blocks != expected)
        contestant_fail("%zu of the kernels' blocks are live, not %zu", stats.kernel_live_blocks,
                        expected);
}

/* ---- The host frees kernels' blocks ---- */

typedef struct freeing_cost {
    double ns, settling_ns; /* for a block */
} freeing_cost_t;

/* The pages come to the host before the clock starts. Once empty, they do not travel back. */
static freeing_cost_t time_frees(arena_t *arena, unsigned thread_count, bool scattered)
{
    const device_table<void *> table(BLOCKS);
    std::vector<void *> blocks(BLOCKS);
    require_ok(arena_to_device(arena, 0));
    LAUNCH(take_blocks, BLOCKS)(arena, BLOCKS, table.items);
    require_cuda(
        cudaMemcpy(blocks.data(), table.items, BLOCKS * sizeof(void *), cudaMemcpyDeviceToHost));
    require_ok(arena_to_host(arena, 0));
    require_live_blocks(arena, BLOCKS);
    if (scattered)
        std::shuffle(blocks.begin(), blocks.end(), std::minstd_rand(thread_count));

    const size_t share = BLOCKS / thread_count;
    std::vector<std::thread> threads;
    const double start = bench_now_ms();
    for (size_t first = 0; first < BLOCKS; first += share)
        threads.emplace_back([&blocks, arena, first, share] {
            for (size_t i = first; i < first + share; i++)
                arena_free(arena, blocks[i]);
        });
    for (std::thread &thread : threads)
        thread.join();
    const double freed = bench_now_ms();
    require_ok(arena_to_device(arena, 0));
    require_ok(arena_sync(arena, 0));
    const double settled = bench_now_ms();

    require_sound_and_empty(arena);
    return {(settled - start) * 1e6 / BLOCKS, (settled - freed) * 1e6 / BLOCKS};
}

static void compare_frees(const turn_t *turn, bool scattered, double *figures)
{
    static arena_t *arena;
    if (turn->first)
        arena = create_our_arena(ARENA_MIRROR, ROOM_BYTES);
    const freeing_cost_t cost = time_frees(arena, turn->task.size, scattered);
    figures[FIGURE_OURS] = cost.ns;
    figures[FIGURE_NOTED] = cost.settling_ns;
    figures[FIGURE_THEIRS] =
        turn->task.size == 1 ? free_allowance_ns : time_frees(arena, 1, scattered).ns;
    if (turn->last)
        arena_destroy(arena);
}

void free_on_host(const turn_t *turn, double *figures)
{
    compare_frees(turn, false, figures);
}

void free_scattered_on_host(const turn_t *turn, double *figures)
{
    compare_frees(turn, true, figures);
}

/* ---- One allocation in a large heap ---- */

/* Adds a block to a large heap that the GPU owns, and has `measure` time what follows. */
template <typename Measure>
static void after_one_allocation(const turn_t *turn, arena_backend_t backend, Measure measure)
{
    static arena_t *arena;
    if (turn->first) {
        arena = create_our_arena(backend, ROOM_BYTES);
        require_ok(arena_to_device(arena, 0));
        for (unsigned launch = 0; launch < LARGE_HEAP_LAUNCHES; launch++) {
            LAUNCH(take_blocks, BLOCKS)(arena, BLOCKS, NULL);
            require_ok(arena_sync(arena, 0));
        }
    }
    take_blocks<<<1, 1>>>(arena, 1, NULL);
    require_cuda(cudaDeviceSynchronize());
    measure(arena);
    if (turn->last) {
        require_live_blocks(arena, (size_t)LARGE_HEAP_LAUNCHES * BLOCKS + turn->number + 1);
        arena_destroy(arena);
    }
}

void sync_large_heap(const turn_t *turn, double *figures)
{
    figures[FIGURE_THEIRS] = bookkeeping_allowance_ms;
    after_one_allocation(turn, ARENA_MIRROR, [&](arena_t *arena) {
        const double start = bench_now_ms();
        require_ok(arena_sync(arena, 0));
        require_cuda(cudaStreamSynchronize(0));
        figures[FIGURE_OURS] = bench_now_ms() - start;
    });
}

/* There and back on pinned memory, where no page moves and only the bookkeeping is left. */
void hand_over_large_heap(const turn_t *turn, double *figures)
{
    figures[FIGURE_THEIRS] = bookkeeping_allowance_ms;
    after_one_allocation(turn, ARENA_PINNED, [&](arena_t *arena) {
        const double start = bench_now_ms();
        require_ok(arena_to_host(arena, 0));
        figures[FIGURE_NOTED] = bench_now_ms() - start;
        require_ok(arena_to_device(arena, 0));
        require_cuda(cudaStreamSynchronize(0));
        figures[FIGURE_OURS] = bench_now_ms() - start;
    });
}
