/* Warps on threads of their own, ordered by the allocator's fences and by nothing else. Under
 * ThreadSanitizer (`make tsan`) a missing fence is a race between a block's two users. */
#include "churn.h"

enum { RACING = MAY_FAIL | ON_OS_THREADS };

static void a_reused_block_is_ordered_after_its_free(void)
{
    run_churn((churn_t){1, 128, 24, {256, 256, 256, 256}, RACING});
}

static void a_stolen_page_is_ordered_after_its_frees(void)
{
    run_churn((churn_t){6, 128, 8, {16384, 20000, 32768, 32769}, RACING});
}

static void a_reused_run_is_ordered_after_its_free(void)
{
    run_churn((churn_t){8, 128, 8, {32769, 32769, 32769, PAGE + 1}, RACING});
}

static void a_slabs_block_is_ordered_after_its_free(void)
{
    run_churn((churn_t){256, 128, 4, {21000, 21000, 33000, 33000}, RACING | MAKES_SLABS});
}

static void write_and_give(size_t thread, void *context)
{
    warps_note_store();
    give_block(thread, context);
    if (thread == 0)
        assert_int_equal(warps_released_lanes(), ~0u);
}

/* One lane clears the bits of all, so its release must cover their stores. */
static void a_free_publishes_the_stores_of_the_whole_warp(void)
{
    grid_t *grid = open_grid(4);
    const warps_options_t options = {.threads = WARP_LANES, .converged = true};
    set_sizes(grid, WARP_LANES, 16);
    launch_with(&options, 0, take_block, grid);
    launch_with(&options, 0, write_and_give, grid);
    assert_int_equal(stats_of(grid).live_blocks, 0);
    close_grid(grid);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST_ON(a_reused_block_is_ordered_after_its_free, HOPPER, PINNED),
        TEST_ON(a_stolen_page_is_ordered_after_its_frees, HOPPER, PINNED),
        TEST_ON(a_reused_run_is_ordered_after_its_free, HOPPER, PINNED),
        TEST_ON(a_slabs_block_is_ordered_after_its_free, HOPPER, PINNED),
        TEST_ON(a_free_publishes_the_stores_of_the_whole_warp, HOPPER, PINNED),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
