/* Threads that allocate at different moments build lists in a growing room. The host then fetches,
 * walks and frees them. */
#include <algorithm>
#include <malloc.h>
#include <vector>

#include "../gpu_turn.cuh"
#include "../our_arena.h"
#include "../report.h"
#include "works.h"

/* Both callers give a thread about 32 cells. */
enum {
    THREADS = 200000,
    STEPS = 1024,
    STEPS_FOR_A_CELL = 32,
    DEPTH = 9,
    CALLS_FOR_A_CELL = 11,
    STACK_BYTES = 2048,
    LAUNCHES_FOR_THE_WORST = 5
};

typedef void builder_t(arena_t *arena, unsigned cell_bytes, cell_t **heads);

static __device__ uint32_t mix(uint32_t bits)
{
    bits = (bits ^ bits >> 16) * 0x7FEB352DU;
    bits = (bits ^ bits >> 15) * 0x846CA68BU;
    return bits ^ bits >> 16;
}

/* A NULL loses a cell, and arena_to_host reports it. */
static __device__ __forceinline__ cell_t *push(arena_t *arena, unsigned cell_bytes, cell_t *head)
{
    cell_t *cell = (cell_t *)arena_alloc(arena, cell_bytes);
    if (!cell)
        return head;
    *cell = {head, thread_index(), head ? head->position + 1 : 0};
    return cell;
}

static __global__ void build_in_a_loop(arena_t *arena, unsigned cell_bytes, cell_t **heads)
{
    if (thread_index() >= THREADS)
        return;
    cell_t *head = NULL;
#pragma unroll 1
    for (unsigned step = 0; step < STEPS; step++)
        if (mix(thread_index() * STEPS + step) % STEPS_FOR_A_CELL == 0)
            head = push(arena, cell_bytes, head);
    heads[thread_index()] = head;
}

/* Searches a binary tree, and passes over one branch in eight. */
/* NOLINTNEXTLINE(misc-no-recursion): recursion is what is measured */
static __device__ cell_t *search(arena_t *arena, unsigned cell_bytes, cell_t *head, uint32_t node,
                                 unsigned depth)
{
    if (depth && node >> 29)
        head = search(arena, cell_bytes, head, mix(node + 1), depth - 1);
    if (node % CALLS_FOR_A_CELL == 0)
        head = push(arena, cell_bytes, head);
    if (depth && node >> 26 & 7)
        head = search(arena, cell_bytes, head, mix(node + 2), depth - 1);
    return head;
}

static __global__ void build_by_recursion(arena_t *arena, unsigned cell_bytes, cell_t **heads)
{
    if (thread_index() < THREADS)
        heads[thread_index()] = search(arena, cell_bytes, NULL, mix(thread_index() + 1), DEPTH);
}

typedef struct built_lists {
    arena_t *arena;
    std::vector<cell_t *> heads;
    double launch_ms;
    arena_stats_t stats;
} built_lists_t;

/* The host owns the arena afterwards. */
static built_lists_t build(builder_t *builder, unsigned cell_bytes)
{
    require_cuda(cudaDeviceSetLimit(cudaLimitStackSize, STACK_BYTES));
    const device_table<cell_t *> heads(THREADS);
    arena_t *arena = create_our_arena(ARENA_MIRROR, 0);
    require_ok(arena_to_device(arena, 0));
    const auto launch = [&] { LAUNCH(builder, THREADS)(arena, cell_bytes, heads.items); };
    built_lists_t lists = {arena, std::vector<cell_t *>(THREADS), time_on_gpu(launch), {}};
    require_cuda(cudaMemcpy(lists.heads.data(), heads.items, THREADS * sizeof(cell_t *),
                            cudaMemcpyDeviceToHost));
    require_ok(arena_to_host(arena, 0));
    require_ok(arena_stats(arena, &lists.stats));
    return lists;
}

/* Lists of the same lengths, as one thread of the host would build them. */
static std::vector<cell_t *> build_with_libc(const std::vector<cell_t *> &models, size_t cell_bytes)
{
    std::vector<cell_t *> heads(THREADS);
    for (unsigned thread = 0; thread < THREADS; thread++)
        for (unsigned i = 0; models[thread] && i <= models[thread]->position; i++) {
            cell_t *cell = (cell_t *)malloc(cell_bytes);
            if (!cell)
                contestant_fail("libc has no memory for its lists");
            *cell = {heads[thread], thread, i};
            heads[thread] = cell;
        }
    return heads;
}

/* Reads all the lists, and then frees them. Returns the nanoseconds for a cell. */
template <typename Free>
static double walk_and_free(const std::vector<cell_t *> &heads, size_t cells, Free free_cell)
{
    const double start = bench_now_ms();
    size_t sound_cells = 0;
    for (unsigned thread = 0; thread < THREADS; thread++)
        for (const cell_t *cell = heads[thread]; cell; cell = cell->next)
            sound_cells += cell->thread == thread;
    if (sound_cells != cells)
        contestant_fail("the lists hold %zu sound cells, not %zu", sound_cells, cells);
    for (cell_t *cell : heads)
        for (cell_t *next; cell; cell = next) {
            next = cell->next;
            free_cell(cell);
        }
    return (bench_now_ms() - start) * 1e6 / (double)cells;
}

static void compare_walks(builder_t *builder, const turn_t *turn, double *figures)
{
    const built_lists_t lists = build(builder, turn->task.size);
    const size_t cells = lists.stats.kernel_live_blocks;
    figures[FIGURE_NOTED] = lists.launch_ms;
    figures[FIGURE_THEIRS] =
        walk_and_free(build_with_libc(lists.heads, turn->task.size), cells, free);
    /* glibc merges its freed cells at the next large malloc, which the arena would be charged for.
     */
    malloc_trim(0);
    figures[FIGURE_OURS] =
        walk_and_free(lists.heads, cells, [&](cell_t *cell) { arena_free(lists.arena, cell); });
    require_sound_and_empty(lists.arena);
    arena_destroy(lists.arena);
}

static void count_fetched_bytes(builder_t *builder, const turn_t *turn, double *figures)
{
    for (unsigned launch = 0; launch < LAUNCHES_FOR_THE_WORST; launch++) {
        const built_lists_t lists = build(builder, turn->task.size);
        const double fetched = (double)lists.stats.bytes_to_host / MIB;
        figures[FIGURE_OURS] = std::max(figures[FIGURE_OURS], fetched);
        figures[FIGURE_NOTED] = launch ? std::min(figures[FIGURE_NOTED], fetched) : fetched;
        figures[FIGURE_THEIRS] = (double)lists.stats.live_bytes / MIB;
        arena_destroy(lists.arena);
    }
}

void walk_divergent_lists(const turn_t *turn, double *figures)
{
    compare_walks(build_in_a_loop, turn, figures);
}

void walk_recursive_lists(const turn_t *turn, double *figures)
{
    compare_walks(build_by_recursion, turn, figures);
}

void fetch_divergent_lists(const turn_t *turn, double *figures)
{
    count_fetched_bytes(build_in_a_loop, turn, figures);
}

void fetch_recursive_lists(const turn_t *turn, double *figures)
{
    count_fetched_bytes(build_by_recursion, turn, figures);
}
