/* What the kernels' tickets lead to: the warps' batches, and the directory of rows. */
#include "grid.h"

#include "core/page_sets.h"
#include "core/registry.h"
#include "gpu/image.h"
#include "gpu/table_memory.h"

enum { SEARCHERS = 8 * WARP_LANES, RESULTS = 64 };

/* Each step finds a result for about one lane in eight. */
static void collect_results(size_t thread, void *context)
{
    grid_t *grid = context;
    for (size_t step = 0, found = 0; step < 8 * RESULTS; step++) {
        uma_k_converge(~0u);
        if (scramble(thread << 16 | step) % 8 == 0 && found < RESULTS)
            take_block(thread * RESULTS + found++, grid);
    }
}

/* Counts the stretches of four blocks that each warp's blocks lie in. */
static void assert_results_lie_together(size_t size, size_t excess_percent)
{
    enum { BLOCKS = SEARCHERS * RESULTS };
    const size_t stretch = 4 * size;
    grid_t *grid = open_grid(512);
    set_sizes(grid, BLOCKS, size);
    const warps_options_t options = {.threads = SEARCHERS, .block_threads = SEARCHERS, .seed = 1};
    launch_with(&options, 0, collect_results, grid);
    assert_ok(arena_to_host(grid->arena, 0));
    verify_on_host(grid);

    size_t stretches = 0;
    for (size_t i = 0; i < BLOCKS; i++) {
        size_t earlier = i - i % (WARP_LANES * RESULTS);
        while ((uintptr_t)grid->blocks[earlier] / stretch != (uintptr_t)grid->blocks[i] / stretch)
            earlier++;
        stretches += grid->blocks[i] && earlier == i;
    }
    const size_t bytes = count_blocks(grid) * size;
    assert_in_range(stretches * stretch, bytes, bytes + bytes * excess_percent / 100);
    assert_in_range(stats_of(grid).used_page_bytes, bytes, bytes + bytes / 8 + PAGE);
    close_grid(grid);
}

static void a_divergent_warps_small_blocks_lie_together(void)
{
    assert_results_lie_together(16, 16);
    assert_results_lie_together(128, 30);
}

enum { CELL = 128, CELLS_INTO_A_BATCH = 42 };

static void take_cells_into_a_batch(size_t thread, void *context)
{
    grid_t *grid = context;
    for (size_t i = 0; i < CELLS_INTO_A_BATCH; i++)
        grid->blocks[thread] = uma_k_alloc(grid->arena, CELL);
}

static void assert_next_cell_follows(size_t thread, void *context)
{
    const grid_t *grid = context;
    assert_ptr_equal(uma_k_alloc(grid->arena, CELL), (char *)grid->blocks[thread] + CELL);
}

static void erase_first_row(size_t thread, void *context)
{
    const grid_t *grid = context;
    const uma_k_rows_t rows = uma_k_own_rows(uma_k_heap(grid->arena));
    uint64_t *entry = uma_k_row_entry(rows, uma_class_of(CELL), (uint32_t)thread).word;
    assert_int_not_equal(*entry, 0);
    *entry = 0;
}

static void a_batch_outlives_its_rows_entry(void)
{
    grid_t *grid = open_grid(512);
    run_grid(grid, 1, take_cells_into_a_batch);
    run_grid(grid, 1, erase_first_row);
    run_grid(grid, 1, assert_next_cell_follows);
    close_grid(grid);
}

/* A run takes the rest of the room, and then the second warp needs more than the one small page. */
static void exhaust_the_room(size_t thread, void *context)
{
    const grid_t *grid = context;
    if (thread != WARP_LANES)
        return;
    assert_non_null(uma_k_alloc(grid->arena, grid->sizes[0]));
    for (size_t i = 0; i < PAGE / CELL; i++)
        assert_non_null(uma_k_alloc(grid->arena, CELL));
}

static void a_room_grows_before_one_warp_takes_anothers_batch(void)
{
    grid_t *grid = open_grid_with(&(arena_options_t){.flags = ARENA_UNTRACKED});
    assert_ok(arena_to_device(grid->arena, 0));
    grid->sizes[0] = stats_of(grid).kernel_room_bytes - PAGE;
    run_grid(grid, 1, take_cells_into_a_batch);
    run_grid(grid, WARP_LANES + 1, exhaust_the_room);
    run_grid(grid, 1, assert_next_cell_follows);
    assert_true(stats_of(grid).kernel_wait_microseconds > 0);
    close_grid(grid);
}

static void compare_entries_of_rows(size_t thread, void *context)
{
    const grid_t *grid = context;
    const uma_k_rows_t rows = uma_k_own_rows(uma_k_heap(grid->arena));
    const uint32_t size_class = (uint32_t)thread % UMA_CLASSES,
                   in_a_generation = (1u << rows.shift) / (rows.stripe_mask + 1);
    const uma_k_entry_t first = uma_k_row_entry(rows, size_class, 0);
    for (uint32_t generation = 1; generation < 8; generation++) {
        const uma_k_entry_t later = uma_k_row_entry(rows, size_class, generation * in_a_generation);
        assert_ptr_not_equal(later.word, first.word);
        assert_in_range(later.word - rows.directory, 0, (UMA_CLASSES << rows.shift) - 1);
        /* The neighbour whose entry this is must not take the page for its own. */
        const uma_k_entry_t neighbours = uma_k_row_entry(rows, size_class ^ generation, 0);
        assert_ptr_equal(later.word, neighbours.word);
        assert_int_equal(uma_k_entry_record(neighbours, later.generation | PAGE), 0);
    }
}

static void a_class_in_a_growing_room_borrows_its_neighbours_entries(void)
{
    grid_t *grid = open_grid_with(&(arena_options_t){.flags = ARENA_UNTRACKED});
    assert_ok(arena_to_device(grid->arena, 0));
    run_grid(grid, UMA_CLASSES, compare_entries_of_rows);
    close_grid(grid);
}

static void assert_rows_wrap_round(size_t size_class, void *context)
{
    const grid_t *grid = context;
    const uma_k_rows_t rows = uma_k_own_rows(uma_k_heap(grid->arena));
    const uint32_t in_a_generation = (1u << rows.shift) / (rows.stripe_mask + 1);
    const uma_k_entry_t first = uma_k_row_entry(rows, (uint32_t)size_class, 0),
                        later = uma_k_row_entry(rows, (uint32_t)size_class, in_a_generation);
    assert_ptr_equal(later.word, first.word);
    assert_int_equal(uma_k_entry_record(later, first.generation | PAGE), 0);
}

static void a_class_in_a_fixed_room_keeps_to_its_own_entries(void)
{
    grid_t *grid = open_grid(512);
    run_grid(grid, UMA_CLASSES, assert_rows_wrap_round);
    close_grid(grid);
}

/* Rows that had wrapped round the directory would lose their pages, and take others on each lap. */
static void a_class_that_fills_most_of_a_large_room_keeps_its_pages(void)
{
    enum { PAGES = 2000, BLOCKS = 2 * 1536 };
    grid_t *grid = open_grid(PAGES);
    uintptr_t highest[3] = {0};
    for (size_t lap = 0; lap < 3; lap++) {
        run_grid(grid, BLOCKS, take_untouched);
        for (size_t i = 0; i < BLOCKS; i++)
            highest[lap] = uma_max(highest[lap], (uintptr_t)grid->blocks[i]);
        assert_in_range(highest[lap], 0, highest[0] + 64 * PAGE);
        run_grid(grid, BLOCKS, give_untouched);
    }
    assert_ok(arena_sync(grid->arena, 0));
    close_grid(grid);
}

/* What large tables leave unused of their first and last tracts. */
static size_t spare_table_bytes(const uma_arena_t *arena)
{
    size_t spare = 0;
    UMA_EACH_SEGMENT (whole, arena)
        spare += uma_held_table_bytes(whole.segment) - whole.segment->gpu->span.table_bytes;
    assert_in_range(spare, 0, 2 * UMA_HUGE_PAGE_BYTES);
    return spare;
}

/* By small steps, which leave the most outgrown directories behind. */
static void tables_stay_under_a_fiftieth_of_a_growing_arena(void)
{
    for (size_t eighths = 3; eighths <= 12; eighths *= 2) {
        grid_t *grid = open_grid(512);
        for (size_t pages = 512; pages < 20000; pages += pages / 8 * eighths) {
            assert_ok(arena_reserve(grid->arena, pages * PAGE));
            assert_ok(arena_to_device(grid->arena, 0));
            const uma_arena_t *arena = uma_find_arena(grid->arena, __func__);
            assert_in_range(uma_table_bytes(arena) - spare_table_bytes(arena), 1,
                            stats_of(grid).committed_bytes / 50);
            assert_ok(arena_to_host(grid->arena, 0));
        }
        close_grid(grid);
    }
}

/* The last class's entry is of no generation that a ticket could have. */
static void plant_entry(size_t thread, void *context)
{
    const grid_t *grid = context;
    const uma_k_rows_t rows = uma_k_own_rows(uma_k_heap(grid->arena));
    rows.directory[((size_t)(UMA_CLASSES - 1) << rows.shift) + thread] = UINT64_MAX;
}

static void count_entries_of_class(size_t size_class, void *context)
{
    grid_t *grid = context;
    const uma_k_rows_t rows = uma_k_own_rows(uma_k_heap(grid->arena));
    grid->sizes[size_class] = 0;
    for (size_t i = 0; i < (size_t)1 << rows.shift; i++)
        grid->sizes[size_class] += rows.directory[(size_class << rows.shift) + i] != 0;
}

static void a_reset_clears_the_whole_directory(void)
{
    enum { PAGES = 2000, THREADS = 512 };
    grid_t *grid = open_grid(PAGES);
    run_grid(grid, 1, plant_entry);
    for (int syncs = 0; syncs < 2; syncs++) {
        for (size_t i = 0; i < THREADS; i++)
            grid->sizes[i] = (size_t)32 << (i % 2 * 5 + syncs);
        run_grid(grid, THREADS, take_block);
        if (syncs)
            assert_ok(arena_sync(grid->arena, 0));
        run_grid(grid, UMA_CLASSES, count_entries_of_class);
        assert_true(grid->sizes[uma_class_of(32u << syncs)] > 0);

        assert_ok(arena_reset(grid->arena));
        memset(grid->blocks, 0, sizeof grid->blocks);
        assert_ok(arena_to_device(grid->arena, 0));
        run_grid(grid, UMA_CLASSES, count_entries_of_class);
        for (size_t size_class = 0; size_class < UMA_CLASSES; size_class++)
            assert_int_equal(grid->sizes[size_class], 0);
    }
    close_grid(grid);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_BOTH_SCHEDULERS(a_divergent_warps_small_blocks_lie_together),
        ON_BOTH_SCHEDULERS(a_batch_outlives_its_rows_entry),
        ON_BOTH_SCHEDULERS(a_room_grows_before_one_warp_takes_anothers_batch),
        ON_BOTH_SCHEDULERS(a_class_in_a_growing_room_borrows_its_neighbours_entries),
        ON_BOTH_SCHEDULERS(a_class_in_a_fixed_room_keeps_to_its_own_entries),
        TEST_ON(a_class_that_fills_most_of_a_large_room_keeps_its_pages, HOPPER, MIRROR),
        TEST_ON(tables_stay_under_a_fiftieth_of_a_growing_arena, HOPPER, MIRROR),
        TEST_ON(a_reset_clears_the_whole_directory, HOPPER, MIRROR),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
