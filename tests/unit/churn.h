/* Kernels that take, stamp, verify and free blocks of four sizes, over and over. */
#ifndef UNIT_CHURN_H
#define UNIT_CHURN_H

#include "grid.h"

enum { NEVER_FAILS = 0, MAY_FAIL = 1, ON_OS_THREADS = 2, MAKES_SLABS = 4 };

typedef struct {
    size_t room_pages, threads, turns;
    size_t sizes[4];
    unsigned manner;
} churn_t;

static churn_t churn;

static inline void churn_blocks(size_t thread, void *context)
{
    grid_t *grid = context;
    uint64_t random = grid->seed << 32 | thread;
    for (size_t turn = 0; turn < churn.turns; turn++) {
        grid->sizes[thread] = churn.sizes[random_below(&random, 4)];
        take_block(thread, grid);
        if (!grid->blocks[thread] && !(churn.manner & MAY_FAIL))
            fail_msg("seed %zu: no block of %zu bytes, though there is room", (size_t)grid->seed,
                     grid->sizes[thread]);
        for (size_t wait = random_below(&random, 8); wait; wait--)
            warps_yield("holding a block");
        give_block(thread, grid);
    }
}

static inline void assert_all_room_is_free(grid_t *grid, size_t pages)
{
    assert_int_equal(stats_of(grid).live_blocks, 0);
    grid->sizes[0] = pages * PAGE;
    run_grid(grid, 1, take_block);
    assert_non_null(grid->blocks[0]);
    run_grid(grid, 1, give_block);
}

/* CHURN_SEEDS in the environment makes these longer. */
static inline void run_churn(churn_t plan)
{
    const char *text = getenv("CHURN_SEEDS");
    const uint64_t seeds = text ? strtoull(text, NULL, 0) : 3;
    grid_t *grid = open_grid(plan.room_pages);
    churn = plan;
    for (grid->seed = 0; grid->seed < seeds; grid->seed++) {
        const warps_options_t options = {.threads = plan.threads,
                                         .seed = grid->seed,
                                         .resident_warps = plan.manner & ON_OS_THREADS ? 4 : 8,
                                         .os_threads = plan.manner & ON_OS_THREADS};
        launch_with(&options, 0, churn_blocks, grid);
        assert_ok(arena_check(grid->arena));
    }
    /* An empty slab that lanes were about to take stays until a settling. */
    if (plan.manner & MAKES_SLABS)
        arena_sync(grid->arena, 0);
    assert_all_room_is_free(grid, plan.room_pages);
    close_grid(grid);
}

#endif
