/* The kernels' allocator in heaps so small that blocks and pages are reused all the time. */
#include "churn.h"

static void one_page_serves_many_times_its_size(void)
{
    run_churn((churn_t){1, 256, 16, {256, 256, 256, 256}, NEVER_FAILS});
}

static void four_classes_churn_in_the_pages_that_they_need(void)
{
    run_churn((churn_t){4, 256, 12, {16, 48, 112, 256}, NEVER_FAILS});
}

static void classes_that_steal_each_others_pages_never_overlap(void)
{
    run_churn((churn_t){3, 128, 8, {16, 4096, 20000, 32768}, MAY_FAIL});
}

static void runs_and_small_blocks_never_overlap(void)
{
    run_churn((churn_t){12, 96, 8, {64, 32768, PAGE, 3 * PAGE}, MAY_FAIL});
}

static void a_page_for_each_thread_is_always_enough(void)
{
    run_churn((churn_t){64, 64, 12, {16, 20000, 32768, PAGE}, NEVER_FAILS});
}

/* ---- Exhaustion ---- */

static void assert_room_holds(size_t pages, size_t size, size_t capacity, size_t threads)
{
    grid_t *grid = open_grid(pages);
    set_sizes(grid, threads, size);
    for (int round = 0; round < 2; round++) {
        run_grid(grid, threads, take_block);
        assert_int_equal(count_blocks(grid), smaller(capacity, threads));
        run_grid(grid, threads, give_block);
    }
    assert_status(arena_to_host(grid->arena, 0),
                  threads > capacity ? ARENA_ERR_KERNEL_OUT_OF_MEMORY : ARENA_OK);
    close_grid(grid);
}

static void null_comes_only_when_every_block_is_taken(void)
{
    const size_t sizes[] = {48, 320, 5120, 32768, PAGE};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        const size_t pages = sizes[i] < 1000 ? 2 : 24, capacity = pages * (PAGE / sizes[i]);
        assert_room_holds(pages, sizes[i], capacity, capacity);
        assert_room_holds(pages, sizes[i], capacity, capacity + 100);
    }
}

static void no_stripe_strands_room_that_another_needs(void)
{
    assert_room_holds(256, 8192, 2048, 2048);
}

/* The smallest classes take pages before they need them. */
static void pages_taken_ahead_still_serve_other_sizes(void)
{
    enum { PAGES = 40, FILLED = 3, SMALL = FILLED * UMA_PAGE_BYTES / 32 };
    grid_t *grid = open_grid(PAGES);
    set_sizes(grid, SMALL + PAGES - FILLED, PAGE);
    set_sizes(grid, SMALL, 32);
    launch_with(&(warps_options_t){.threads = SMALL, .converged = true}, 0, take_block, grid);
    run_grid(grid, SMALL + PAGES - FILLED, take_block);
    assert_ok(arena_to_host(grid->arena, 0));
    verify_on_host(grid);
    close_grid(grid);
}

enum { TEMPORARIES = 4 };

static void use_temporary_runs(size_t thread, void *context)
{
    const grid_t *grid = context;
    for (size_t i = 0; i < TEMPORARIES; i++) {
        volatile size_t *run = uma_k_alloc(grid->arena, PAGE);
        assert_non_null(run);
        *run = thread;
        uma_k_pause();
        assert_int_equal(*run, thread);
        uma_k_free(grid->arena, (void *)run);
    }
}

/* If they all went for the highest free pages, each would lose once for every other. */
static void many_threads_use_temporary_runs_in_few_steps(void)
{
    enum { THREADS = 1024 };
    grid_t *grid = open_grid(4 * THREADS);
    const warps_options_t options = {
        .threads = THREADS, .seed = 1, .resident_warps = 32, .max_steps = 1000};
    launch_with(&options, 0, use_temporary_runs, grid);
    close_grid(grid);
}

static void runs_fill_the_room_exactly(void)
{
    assert_room_holds(60, 3 * PAGE, 20, 20);
    assert_room_holds(60, 5 * PAGE, 12, 64);
}

/* Untouched, so that a large room costs no memory. */
static void take_ballast(size_t thread, void *context)
{
    const grid_t *grid = context;
    assert_non_null(uma_k_alloc(grid->arena, grid->sizes[thread]));
}

static void a_full_heap_refuses_without_a_search(void)
{
    enum { PAGES = 1000, THREADS = 2048 };
    grid_t *grid = open_grid(PAGES);
    set_sizes(grid, 1, PAGES * PAGE);
    run_grid(grid, 1, take_ballast);
    for (size_t i = 0; i < THREADS; i++)
        grid->sizes[i] = i / WARP_LANES % 2 ? 64 : 2 * PAGE;
    /* The first refusal of each kind searches the whole heap. */
    run_grid(grid, WARP_LANES + 1, take_block);
    /* One whole warp at a time, as waiting for other lanes would count as steps. */
    const warps_options_t options = {
        .threads = THREADS, .resident_warps = 1, .converged = true, .max_steps = PAGES / 2};
    launch_with(&options, 0, take_block, grid);
    assert_status(arena_sync(grid->arena, 0), ARENA_ERR_KERNEL_OUT_OF_MEMORY);
    assert_int_equal(count_blocks(grid), 0);
    close_grid(grid);
}

static void give_one_in_ten(size_t thread, void *context)
{
    if (scramble(thread) % 10 == 0)
        give_untouched(thread, context);
}

static void note_group_of_pick(size_t thread, void *context)
{
    grid_t *grid = context;
    const uint32_t page =
        uma_k_pick(uma_k_heap(grid->arena), UMA_CLASSES - 1, (uint32_t)scramble(thread));
    assert_true(page < UMA_K_EMPTY_LEAF);
    grid->sizes[thread] = page / UMA_GROUP_PAGES;
}

static void a_small_last_group_draws_few_picks(void)
{
    enum { PAGES = UMA_GROUP_PAGES + 64, BLOCKS = 2 * PAGES, PICKS = 1024 };
    grid_t *grid = open_grid(PAGES);
    run_grid(grid, BLOCKS + 1, take_untouched);
    run_grid(grid, BLOCKS + 1, give_one_in_ten);
    run_grid(grid, PICKS, note_group_of_pick);
    size_t in_last_group = 0;
    for (size_t i = 0; i < PICKS; i++)
        in_last_group += grid->sizes[i] != 0;
    assert_in_range(in_last_group, 1, PICKS / 8);
    assert_status(arena_sync(grid->arena, 0), ARENA_ERR_KERNEL_OUT_OF_MEMORY);
    close_grid(grid);
}

static void look_for_the_open_page(size_t thread, void *context)
{
    const grid_t *grid = context;
    uma_heap_t *heap = uma_k_heap(grid->arena);
    const uint32_t page = uma_k_page_at(heap, (uintptr_t)grid->blocks[thread]),
                   size_class = uma_class_of(UMA_MAX_SMALL);
    uma_k_free(grid->arena, grid->blocks[thread]);
    for (uint32_t before = 0; before < 32; before++) {
        const uint32_t start = page / 64 * 64 + (page - before) % 64;
        assert_ptr_equal(uma_k_first_open_page(heap, size_class, start, ~(uint64_t)0),
                         before < UMA_K_PAGES_IN_A_PICK ? uma_k_record(heap, page) : NULL);
        assert_ptr_equal(
            uma_k_first_open_page(heap, size_class, start, uma_k_bit64(start) | uma_k_bit64(page)),
            uma_k_record(heap, page));
    }
}

static void a_pick_looks_at_the_next_few_listed_pages(void)
{
    grid_t *grid = open_grid(64);
    run_grid(grid, 2 * 64, take_untouched);
    run_grid(grid, 1, look_for_the_open_page);
    close_grid(grid);
}

static void a_full_room_serves_again_after_one_free(void)
{
    for (size_t size = 1024; size <= PAGE; size *= 64) {
        const size_t capacity = 4 * PAGE / size;
        grid_t *grid = open_grid(4);
        set_sizes(grid, capacity + 50, size);
        run_grid(grid, capacity, take_block);
        for (int round = 0; round < 3; round++) {
            run_grid(grid, capacity + 50, take_block);
            run_grid(grid, 1, give_block);
            run_grid(grid, 1, take_block);
            assert_non_null(grid->blocks[0]);
        }
        close_grid(grid);
    }
}

/* The smaller class has no page of its own, and a search for it has failed. */
static void a_full_room_serves_again_after_a_larger_blocks_free(void)
{
    enum { CAPACITY = 4 * UMA_PAGE_BYTES / 1024 };
    grid_t *grid = open_grid(4);
    set_sizes(grid, CAPACITY, 1024);
    grid->sizes[CAPACITY] = 16;
    run_grid(grid, CAPACITY, take_block);
    for (int round = 0; round < 3; round++)
        run_grid(grid, CAPACITY + 1, take_block);
    assert_null(grid->blocks[CAPACITY]);
    run_grid(grid, 1, give_block);
    grid->sizes[0] = 16;
    run_grid(grid, 1, take_block);
    assert_non_null(grid->blocks[0]);
    close_grid(grid);
}

/* The room's other page holds 48-byte blocks, which are not aligned as well as those of 32. */
static void a_full_room_borrows_from_any_larger_class_that_is_aligned_as_well(void)
{
    for (uint32_t size_class = uma_class_of(64); size_class < UMA_CLASSES; size_class++) {
        const size_t bytes = uma_class_bytes(size_class);
        grid_t *grid = open_grid(2);
        grid->sizes[0] = 48;
        grid->sizes[1] = bytes;
        grid->sizes[2] = 32;
        for (size_t threads = 1; threads <= 3; threads++)
            run_grid(grid, threads, take_block);
        if (bytes % 32)
            assert_null(grid->blocks[2]);
        else
            assert_int_equal(arena_usable_size(grid->arena, grid->blocks[2]), bytes);
        close_grid(grid);
    }
}

static void the_advised_reserve_is_enough(void)
{
    enum { THREADS = 3000 };
    grid_t *grid = open_grid(2);
    for (size_t i = 0; i < THREADS; i++)
        grid->sizes[i] = i % 500 ? scramble(i) % 3000 : 100000;
    run_grid(grid, THREADS, take_block);
    run_grid(grid, THREADS, give_block);
    assert_status(arena_sync(grid->arena, 0), ARENA_ERR_KERNEL_OUT_OF_MEMORY);
    assert_ok(arena_reserve(grid->arena, advised_reserve()));
    run_grid(grid, THREADS, take_block);
    assert_ok(arena_to_host(grid->arena, 0));
    close_grid(grid);
}

/* ---- Pages changing use ---- */

static void empty_pages_serve_every_class_in_turn(void)
{
    grid_t *grid = open_grid(2);
    for (uint32_t size_class = 6; size_class < UMA_CLASSES; size_class++) {
        const size_t threads = 2 * (size_t)uma_class_blocks(size_class);
        set_sizes(grid, threads, uma_class_bytes(size_class));
        run_grid(grid, threads, take_block);
        assert_int_equal(count_blocks(grid), threads);
        run_grid(grid, threads, give_block);
    }
    assert_all_room_is_free(grid, 2);
    close_grid(grid);
}

enum { GAP_PAGES = 5, RIVAL = WARP_LANES };

static void race_for_the_gap(size_t thread, void *context)
{
    const grid_t *grid = context;
    for (uint64_t wait = thread == RIVAL ? grid->seed % 32 : 0; wait; wait--)
        warps_yield("the rival waits");
    if (thread == 0 || thread == RIVAL)
        take_block(thread, context);
}

/* The room is full but for a gap, so both threads must search. If the rival gets the gap's first
 * page, even one that the other has just seen free, the run still fits behind it. */
static void a_run_is_found_beside_a_page_lost_to_a_rival(void)
{
    enum { PAGES = 300 };
    grid_t *grid = open_grid(PAGES);
    set_sizes(grid, 1, GAP_PAGES * PAGE);
    run_grid(grid, 1, take_block);
    const void *const gap = grid->blocks[0];
    set_sizes(grid, 1, (PAGES - GAP_PAGES) * PAGE);
    run_grid(grid, 1, take_ballast);
    set_sizes(grid, 1, GAP_PAGES * PAGE);
    run_grid(grid, 1, give_block);

    size_t contests = 0;
    grid->sizes[0] = (GAP_PAGES - 1) * PAGE;
    grid->sizes[RIVAL] = PAGE;
    for (grid->seed = 0; grid->seed < 300; grid->seed++) {
        run_grid(grid, RIVAL + 1, race_for_the_gap);
        if (grid->blocks[RIVAL] == gap) {
            assert_non_null(grid->blocks[0]);
            contests++;
        }
        run_grid(grid, RIVAL + 1, give_block);
    }
    assert_true(contests > 0);
    close_grid(grid);
}

static void give_half_the_blocks(size_t thread, void *context)
{
    if (scramble(((grid_t *)context)->seed + thread) % 2)
        give_block(thread, context);
}

/* Pages of the two sides end up interleaved, and the room falls between them. */
static void a_run_never_covers_a_page_of_the_hosts(void)
{
    enum { KERNEL_BLOCKS = 6, BLOCKS = 12 };
    grid_t *grid = open_grid_with(&(arena_options_t){
        .max_bytes = 32 * PAGE, .kernel_bytes = 2 * PAGE, .flags = ARENA_UNTRACKED});
    uint64_t random = 1;
    for (int round = 0; round < 400; round++) {
        for (size_t i = KERNEL_BLOCKS; i < BLOCKS; i++) {
            if (random_below(&random, 4))
                continue;
            arena_free(grid->arena, grid->blocks[i]);
            grid->sizes[i] = PAGE;
            keep_block(grid, i, arena_alloc(grid->arena, PAGE));
        }
        assert_ok(arena_to_device(grid->arena, 0));
        grid->seed = random;
        run_grid(grid, KERNEL_BLOCKS, give_half_the_blocks);
        for (size_t i = 0; i < KERNEL_BLOCKS; i++)
            if (!grid->blocks[i])
                grid->sizes[i] = (random_below(&random, 2) ? 1 : 3 + i % 2) * PAGE;
        run_grid(grid, KERNEL_BLOCKS, take_block);
        if (arena_to_host(grid->arena, 0))
            assert_contains(arena_last_error(), "kernel allocation");
        verify_on_host(grid);
    }
    close_grid(grid);
}

/* ---- Survivors ---- */

enum { ROUND_THREADS = 2000, ROUNDS = 100, ROUND_BYTES = 1024, ROUND_ROOM_PAGES = 64 };

static void give_all_but_one_in_100(size_t thread, void *context)
{
    grid_t *grid = context;
    if (scramble(grid->seed * ROUND_THREADS + thread) % 100)
        give_block(thread, grid);
    grid->blocks[thread] = NULL;
}

static void run_rounds_with_survivors(bool syncs)
{
    grid_t *grid = open_grid(syncs ? ROUND_ROOM_PAGES : 2 * ROUND_ROOM_PAGES);
    set_sizes(grid, ROUND_THREADS, ROUND_BYTES);
    for (grid->seed = 0; grid->seed < ROUNDS; grid->seed++) {
        run_grid(grid, ROUND_THREADS, take_block);
        assert_int_equal(count_blocks(grid), ROUND_THREADS);
        const arena_stats_t peak = stats_of(grid);
        assert_in_range(peak.used_page_bytes, peak.live_bytes, 2 * peak.live_bytes);
        run_grid(grid, ROUND_THREADS, give_all_but_one_in_100);
        if (syncs)
            assert_ok(arena_sync(grid->arena, 0));
    }
    close_grid(grid);
}

static void survivors_strand_no_pages_across_syncs(void)
{
    run_rounds_with_survivors(true);
}

static void survivors_strand_no_pages_between_bare_kernels(void)
{
    run_rounds_with_survivors(false);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_BOTH_SCHEDULERS(one_page_serves_many_times_its_size),
        ON_BOTH_SCHEDULERS(four_classes_churn_in_the_pages_that_they_need),
        ON_BOTH_SCHEDULERS(classes_that_steal_each_others_pages_never_overlap),
        ON_BOTH_SCHEDULERS(runs_and_small_blocks_never_overlap),
        ON_BOTH_SCHEDULERS(a_page_for_each_thread_is_always_enough),
        ON_BOTH_SCHEDULERS(null_comes_only_when_every_block_is_taken),
        ON_BOTH_SCHEDULERS(no_stripe_strands_room_that_another_needs),
        ON_BOTH_SCHEDULERS(pages_taken_ahead_still_serve_other_sizes),
        ON_BOTH_SCHEDULERS(many_threads_use_temporary_runs_in_few_steps),
        ON_BOTH_SCHEDULERS(runs_fill_the_room_exactly),
        ON_BOTH_SCHEDULERS(a_full_heap_refuses_without_a_search),
        TEST_ON(a_small_last_group_draws_few_picks, HOPPER, MIRROR),
        TEST_ON(a_pick_looks_at_the_next_few_listed_pages, HOPPER, MIRROR),
        ON_BOTH_SCHEDULERS(a_full_room_serves_again_after_one_free),
        ON_BOTH_SCHEDULERS(a_full_room_serves_again_after_a_larger_blocks_free),
        ON_BOTH_SCHEDULERS(a_full_room_borrows_from_any_larger_class_that_is_aligned_as_well),
        ON_BOTH_SCHEDULERS(the_advised_reserve_is_enough),
        ON_BOTH_SCHEDULERS(empty_pages_serve_every_class_in_turn),
        TEST_ON(a_run_is_found_beside_a_page_lost_to_a_rival, HOPPER, PINNED),
        TEST_ON(a_run_never_covers_a_page_of_the_hosts, HOPPER, PINNED),
        TEST_ON(survivors_strand_no_pages_across_syncs, HOPPER, MIRROR),
        TEST_ON(survivors_strand_no_pages_between_bare_kernels, HOPPER, MIRROR),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
