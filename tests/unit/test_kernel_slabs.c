/* Kernels' blocks of awkward sizes share slabs, so that no size wastes more than a quarter. */
#include "churn.h"

#define KIB ((size_t)1024)

enum { AMPLE_PAGES = 1024, MANY = 200 };

static const size_t smallest_in_a_slab[] = {20 * KIB + 1, 32 * KIB + 1, 40 * KIB + 1,
                                            64 * KIB + 1, 80 * KIB + 1, 128 * KIB + 1};

static void take_in_first_lanes(size_t thread, void *grid)
{
    if (thread % WARP_LANES == 0)
        take_block(thread / WARP_LANES, grid);
}

static void assert_well_filled(grid_t *grid, size_t count, size_t size)
{
    assert_int_equal(count_blocks(grid), count);
    const size_t used = stats_of(grid).used_page_bytes;
    if (count * size * 4 < used * 3)
        fail_msg("%zu blocks of %zu bytes take %zu", count, size, used);
    assert_ok(arena_check(grid->arena));
}

/* The worst size of each class, slab and run. Small pages are given by their arithmetic. */
static void every_size_fills_three_quarters_of_its_pages(void)
{
    for (uint32_t size = 64; size <= 20 * KIB; size++)
        assert_true(4 * size * uma_class_blocks(uma_class_of(size)) >= 3 * PAGE);
    grid_t *grid = open_grid(AMPLE_PAGES);
    for (size_t size = 20 * KIB + 1; size < 260 * KIB;
         size += size < 48 * KIB ? 4 * KIB : 16 * KIB) {
        set_sizes(grid, 192, size);
        run_grid(grid, 192, take_block);
        assert_well_filled(grid, 192, size);
        run_grid(grid, 192, give_block);
    }
    assert_all_room_is_free(grid, AMPLE_PAGES);
    close_grid(grid);
}

static void lanes_of_different_warps_share_slabs(void)
{
    grid_t *grid = open_grid(AMPLE_PAGES);
    for (size_t i = 0; i < LENGTH(smallest_in_a_slab); i++) {
        set_sizes(grid, MANY, smallest_in_a_slab[i]);
        run_grid(grid, MANY * WARP_LANES, take_in_first_lanes);
        assert_well_filled(grid, MANY, smallest_in_a_slab[i]);
        run_grid(grid, MANY, give_block);
    }
    close_grid(grid);
}

/* One thread does it, as two that free a slab's last blocks together may leave it in the set. */
static void give_all(size_t unused, void *grid)
{
    (void)unused;
    for (size_t i = 0; i < MANY; i++)
        give_block(i, grid);
}

static void find_no_stale_slab(size_t slab_class, void *context)
{
    uma_heap_t *heap = uma_k_heap(((grid_t *)context)->arena);
    for (uint32_t page = 0; page < AMPLE_PAGES; page++)
        assert_false(uma_k_is_stale(heap, UMA_CLASSES + (uint32_t)slab_class, page));
}

/* Or the few lanes that look would have to remove them all, one after another. */
static void a_slab_leaves_the_set_when_it_ends(void)
{
    grid_t *grid = open_grid(AMPLE_PAGES);
    set_sizes(grid, MANY, 128 * KIB + 1);
    run_grid(grid, MANY * WARP_LANES, take_in_first_lanes);
    run_grid(grid, 1, give_all);
    run_grid(grid, UMA_SLAB_CLASSES, find_no_stale_slab);
    close_grid(grid);
}

static void a_few_blocks_take_no_slab(void)
{
    grid_t *grid = open_grid(AMPLE_PAGES);
    set_sizes(grid, 2, 33 * KIB);
    run_grid(grid, 2, take_block);
    assert_int_equal(stats_of(grid).used_page_bytes, 2 * PAGE);
    close_grid(grid);
}

static void blocks_that_either_side_freed_are_reused(void)
{
    grid_t *grid = open_grid(AMPLE_PAGES);
    set_sizes(grid, MANY, 70 * KIB);
    run_grid(grid, MANY, take_block);
    assert_ok(arena_to_host(grid->arena, 0));
    const size_t used = stats_of(grid).used_page_bytes;
    for (size_t i = 1; i < MANY; i += 3) {
        assert_int_equal(arena_usable_size(grid->arena, grid->blocks[i]), 80 * KIB);
        arena_free(grid->arena, grid->blocks[i]);
        assert_int_equal(arena_usable_size(grid->arena, grid->blocks[i]), 0);
        grid->blocks[i] = NULL;
    }
    assert_int_equal(stats_of(grid).live_blocks, count_blocks(grid));
    assert_ok(arena_to_device(grid->arena, 0));
    run_grid(grid, 10, give_block);
    run_grid(grid, MANY, take_block);
    assert_int_equal(stats_of(grid).used_page_bytes, used);

    assert_ok(arena_to_host(grid->arena, 0));
    verify_on_host(grid);
    for (size_t i = 0; i < MANY; i++) {
        arena_free(grid->arena, grid->blocks[i]);
        grid->blocks[i] = NULL;
    }
    assert_ok(arena_to_device(grid->arena, 0));
    assert_all_room_is_free(grid, AMPLE_PAGES);
    close_grid(grid);
}

static void churning_slabs_never_overlap(void)
{
    run_churn((churn_t){AMPLE_PAGES, 96, 4, {21 * KIB, 33 * KIB, 33 * KIB, 90 * KIB}, MAKES_SLABS});
    run_churn(
        (churn_t){256, 128, 3, {4 * KIB, 65 * KIB, 129 * KIB, 200 * KIB}, MAY_FAIL | MAKES_SLABS});
}

static void free_twice_and_inside(size_t thread, void *context)
{
    const grid_t *grid = context;
    uma_k_free(grid->arena, (char *)grid->blocks[0] + (thread ? 0 : grid->seed));
}

static void note_mistake(arena_status_t status, const char *message, void *text)
{
    assert_status(status, ARENA_ERR_BAD_FREE);
    snprintf(text, 32, "%s", message);
}

static void a_bad_free_in_a_slab_is_reported_and_harms_nothing(void)
{
    static const char *const mistakes[] = {"double free", "interior free"};
    char text[32];
    assert_ok(arena_set_error_handler(note_mistake, text));
    for (size_t i = 0; i < 2; i++) {
        grid_t *grid = open_grid(AMPLE_PAGES);
        set_sizes(grid, 32, 33 * KIB);
        run_grid(grid, 32, take_block);
        grid->seed = i * 8 * KIB;
        run_grid(grid, 2, free_twice_and_inside);
        assert_ok(arena_sync(grid->arena, 0));
        assert_contains(text, mistakes[i]);
        assert_int_equal(stats_of(grid).live_blocks, 31);
        close_grid(grid);
    }
}

static size_t bytes_fetched_by_a_trip(grid_t *grid, warps_kernel_t kernel)
{
    const size_t before = stats_of(grid).bytes_to_host;
    assert_ok(arena_to_device(grid->arena, 0));
    run_grid(grid, 1, kernel);
    assert_ok(arena_to_host(grid->arena, 0));
    return stats_of(grid).bytes_to_host - before;
}

static void replace_block(size_t thread, void *grid)
{
    give_block(thread, grid);
    take_block(thread, grid);
}

static void a_promise_on_a_slabs_block_lasts_until_a_kernel_reuses_it(void)
{
    grid_t *grid = open_grid(AMPLE_PAGES);
    set_sizes(grid, 32, 33 * KIB);
    run_grid(grid, 32, take_block);
    assert_ok(arena_to_host(grid->arena, 0));
    const size_t all = stats_of(grid).used_page_bytes;
    const void *promised = grid->blocks[0];
    assert_ok(arena_promise(grid->arena, promised, ARENA_KERNELS_ONLY_READ));
    assert_ok(arena_promise(grid->arena, grid->blocks[20], ARENA_KERNELS_ONLY_READ));
    assert_int_equal(bytes_fetched_by_a_trip(grid, verify_block), all - 80 * KIB);
    bytes_fetched_by_a_trip(grid, replace_block);
    assert_ptr_equal(grid->blocks[0], promised);
    assert_int_equal(bytes_fetched_by_a_trip(grid, verify_block), all - 40 * KIB);
    close_grid(grid);
}

static void dirty_and_take_zeroed(size_t thread, void *context)
{
    grid_t *grid = context;
    give_block(thread, grid);
    const char *block = uma_k_calloc(grid->arena, 1, grid->sizes[thread]);
    for (size_t i = uma_k_usable_size(grid->arena, block); i-- > 0;)
        if (block[i])
            fail_msg("byte %zu is not zero", i);
    keep_block(grid, thread, (void *)block);
}

static void calloc_clears_its_own_block_and_no_more(void)
{
    grid_t *grid = open_grid(AMPLE_PAGES);
    set_sizes(grid, 64, 33 * KIB);
    run_grid(grid, 64, take_block);
    run_grid(grid, 13, dirty_and_take_zeroed);
    run_grid(grid, 64, verify_block);
    close_grid(grid);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST_ON(every_size_fills_three_quarters_of_its_pages, HOPPER, PINNED),
        ON_BOTH_SCHEDULERS(lanes_of_different_warps_share_slabs),
        ON_BOTH_SCHEDULERS(a_slab_leaves_the_set_when_it_ends),
        TEST_ON(a_few_blocks_take_no_slab, HOPPER, MIRROR),
        ON_GPU_BACKENDS(blocks_that_either_side_freed_are_reused),
        ON_BOTH_SCHEDULERS(churning_slabs_never_overlap),
        TEST_ON(a_bad_free_in_a_slab_is_reported_and_harms_nothing, HOPPER, PINNED),
        TEST_ON(a_promise_on_a_slabs_block_lasts_until_a_kernel_reuses_it, HOPPER, MIRROR),
        TEST_ON(calloc_clears_its_own_block_and_no_more, HOPPER, PINNED),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
