/* For tests of the kernels' allocator: a grid whose threads hold one stamped block each. */
#ifndef UNIT_GRID_H
#define UNIT_GRID_H

#include <stdlib.h>

#include "model/stamp.h"
#include "support/support.h"
#include "warps/allocator.h"

#define PAGE ((size_t)UMA_PAGE_BYTES)

/* Maxwell's warps run in lock step. */
#define ON_BOTH_SCHEDULERS(body) TEST_ON(body, HOPPER, MIRROR), TEST_ON(body, MAXWELL, MIRROR)

enum { GRID_THREADS = 1 << 15 };

typedef struct {
    arena_t *arena;
    uint64_t seed;
    void *blocks[GRID_THREADS];
    size_t sizes[GRID_THREADS];
} grid_t;

static inline grid_t *open_grid_with(const arena_options_t *options)
{
    grid_t *grid = calloc(1, sizeof *grid);
    assert_non_null(grid);
    grid->arena = create_arena(options);
    return grid;
}

/* The GPU owns the new arena. */
static inline grid_t *open_grid(size_t room_pages)
{
    grid_t *grid = open_grid_with(
        &(arena_options_t){.kernel_bytes = room_pages * PAGE, .flags = ARENA_UNTRACKED});
    assert_ok(arena_to_device(grid->arena, 0));
    return grid;
}

static inline void close_grid(grid_t *grid)
{
    assert_ok(arena_check(grid->arena));
    arena_destroy(grid->arena);
    free(grid);
}

/* Waits without the library, so that the next kernel finds the allocator as this one left it. */
static inline void run_grid(grid_t *grid, size_t threads, warps_kernel_t kernel)
{
    launch(threads, 0, kernel, grid);
    assert_cuda(cudaDeviceSynchronize());
}

static inline arena_stats_t stats_of(const grid_t *grid)
{
    arena_stats_t stats;
    assert_ok(arena_stats(grid->arena, &stats));
    return stats;
}

static inline void set_sizes(grid_t *grid, size_t threads, size_t size)
{
    for (size_t i = 0; i < threads; i++)
        grid->sizes[i] = size;
}

static inline size_t count_blocks(const grid_t *grid)
{
    size_t count = 0;
    for (size_t i = 0; i < GRID_THREADS; i++)
        count += grid->blocks[i] != NULL;
    return count;
}

static inline void keep_block(grid_t *grid, size_t thread, void *block)
{
    grid->blocks[thread] = block;
    if (block)
        stamp(block, grid->sizes[thread], scramble(thread));
}

static inline void verify_block(size_t thread, void *context)
{
    const grid_t *grid = context;
    if (grid->blocks[thread] &&
        !has_stamp(grid->blocks[thread], grid->sizes[thread], scramble(thread)))
        fail_msg("the block of thread %zu, at %p, was overwritten", thread, grid->blocks[thread]);
}

/* A thread that has a block keeps it. */
static inline void take_block(size_t thread, void *context)
{
    grid_t *grid = context;
    if (!grid->blocks[thread])
        keep_block(grid, thread, uma_k_alloc(grid->arena, grid->sizes[thread]));
}

static inline void give_block(size_t thread, void *context)
{
    grid_t *grid = context;
    verify_block(thread, grid);
    uma_k_free(grid->arena, grid->blocks[thread]);
    grid->blocks[thread] = NULL;
}

static inline void verify_on_host(grid_t *grid)
{
    for (size_t i = 0; i < GRID_THREADS; i++)
        verify_block(i, grid);
}

/* For large heaps, whose pages would take long to stamp. */
static inline void take_untouched(size_t thread, void *context)
{
    grid_t *grid = context;
    grid->blocks[thread] = uma_k_alloc(grid->arena, UMA_MAX_SMALL);
}

static inline void give_untouched(size_t thread, void *context)
{
    const grid_t *grid = context;
    uma_k_free(grid->arena, grid->blocks[thread]);
}

#endif
