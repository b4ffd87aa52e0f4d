/* What a trim gives back on the GPU, what it keeps there, and how the rest is had again. */
#include "batch.h"
#include "core/registry.h"
#include "errands.h"
#include "followed.h"
#include "gpu/image.h"
#include "resources.h"

enum { PAGE = UMA_PAGE_BYTES, TRACT = UMA_HUGE_PAGE_BYTES, ROOM = 2 << 20 };
enum { HEAP_PAGES = 512, SURVIVORS = 4, TABLE_BYTES = 2 << 20 };

static const unsigned variants[] = {0, ARENA_UNGUARDED, ARENA_INCREMENTAL,
                                    ARENA_INCREMENTAL | ARENA_DEBUG};

static size_t held_on_gpu(void)
{
    return fake_resources().device_bytes[0];
}

/* A few stamped blocks, far apart among freed ones. All have been on the GPU. */
static batch_t *scatter_in(arena_t *arena)
{
    batch_t *all = new_batch(arena, HEAP_PAGES, PAGE - KIB);
    batch_t *survivors = new_batch(arena, SURVIVORS, all->size);
    take_turn(all, ARENA_ON_HOST, ALLOCATE);
    for (size_t i = 0; i < SURVIVORS; i++)
        survivors->blocks[i] =
            stamp(all->blocks[i * HEAP_PAGES / SURVIVORS], all->size, survivors->seed + i);
    round_trip(arena);
    for (size_t i = 0; i < HEAP_PAGES; i++)
        if (i % (HEAP_PAGES / SURVIVORS))
            arena_free(arena, all->blocks[i]);
    free(all);
    return survivors;
}

static batch_t *scatter(unsigned flags, size_t kernel_bytes)
{
    fake_machine_t machine = lean_machine();
    machine.gpus[0].memory_bytes = 256 * MIB;
    fake_start(&machine);
    return scatter_in(create_arena(
        &(arena_options_t){.kernel_bytes = kernel_bytes, .flags = flags | ARENA_UNTRACKED}));
}

static batch_t *scatter_and_trim(size_t kernel_bytes)
{
    batch_t *survivors = scatter(0, kernel_bytes);
    assert_ok(arena_trim(survivors->arena));
    return survivors;
}

/* Another user of the GPU takes all that is left. */
static void *fill_gpu(void)
{
    void *rest = NULL;
    assert_cuda(cudaMalloc(&rest, fake_current_gpu().memory_bytes - held_on_gpu() - MIB));
    return rest;
}

static void promise_scratch(const batch_t *batch)
{
    for (size_t i = 0; i < batch->count; i++)
        assert_ok(arena_promise(batch->arena, batch->blocks[i], ARENA_DEVICE_SCRATCH));
}

static void end_scratch(batch_t *batch)
{
    take_turn(batch, ARENA_ON_DEVICE, VERIFY);
    check_and_destroy(batch->arena);
    free(batch);
}

/* The room may straddle two tracts. */
static void assert_gpu_holds_only_survivors(void)
{
    assert_in_range(held_on_gpu(), SURVIVORS * TRACT,
                    (SURVIVORS + 1) * TRACT + ROOM + TABLE_BYTES + 1);
}

/* ---- Giving back ---- */

static void the_gpu_keeps_the_tracts_of_survivors_and_the_room(void)
{
    for (size_t i = 0; i < LENGTH(variants); i++) {
        batch_t *survivors = scatter(variants[i], ROOM);
        assert_true(held_on_gpu() > HEAP_PAGES * PAGE);
        assert_ok(arena_trim(survivors->arena));
        assert_gpu_holds_only_survivors();
        take_turn(survivors, ARENA_ON_DEVICE, RESTAMP);
        assert_gpu_holds_only_survivors();
        const size_t creations = fake_calls("cuMemCreate");
        assert_ok(arena_trim(survivors->arena));
        assert_int_equal(fake_calls("cuMemCreate"), creations);
        end_batch(survivors);
        assert_int_equal(held_on_gpu(), 0);
    }
}

static void scratch_outlives_a_trim(void)
{
    for (size_t i = 0; i < LENGTH(variants); i++) {
        batch_t *survivors = scatter(variants[i], ROOM);
        promise_scratch(survivors);
        take_turn(survivors, ARENA_ON_DEVICE, RESTAMP);
        assert_ok(arena_trim(survivors->arena));
        assert_gpu_holds_only_survivors();
        end_scratch(survivors);
    }
}

static void a_block_that_becomes_scratch_after_a_trim_is_still_on_the_gpu(void)
{
    for (int is_full = 0; is_full < 2; is_full++) {
        batch_t *survivors = scatter(0, ROOM);
        void *rest = is_full ? fill_gpu() : NULL;
        assert_ok(arena_trim(survivors->arena));
        assert_cuda(cudaFree(rest));
        promise_scratch(survivors);
        end_scratch(survivors);
    }
}

static void an_incremental_arena_sends_no_more_after_a_trim(void)
{
    batch_t *survivors = scatter(ARENA_INCREMENTAL, ROOM);
    size_t sent[2];
    for (size_t i = 0; i < LENGTH(sent); i++) {
        const size_t before = stats_of(survivors->arena).bytes_to_device;
        take_turn(survivors, ARENA_ON_DEVICE, VERIFY);
        sent[i] = stats_of(survivors->arena).bytes_to_device - before;
        assert_ok(arena_trim(survivors->arena));
    }
    assert_in_range(sent[1], 0, sent[0]);
    end_batch(survivors);
}

static void a_trim_frees_a_full_gpu(void)
{
    for (size_t i = 0; i < LENGTH(variants); i++) {
        batch_t *survivors = scatter(variants[i], ROOM);
        void *rest = fill_gpu();
        assert_ok(arena_trim(survivors->arena));
        take_turn(survivors, ARENA_ON_DEVICE, RESTAMP);
        assert_cuda(cudaFree(rest));
        assert_gpu_holds_only_survivors();
        end_batch(survivors);
    }
}

static void scratch_stays_in_place_on_a_full_gpu(void)
{
    batch_t *survivors = scatter(0, ROOM);
    promise_scratch(survivors);
    take_turn(survivors, ARENA_ON_DEVICE, RESTAMP);
    fill_gpu();
    assert_ok(arena_trim(survivors->arena));
    end_scratch(survivors);
}

static void no_failed_call_in_a_trim_costs_scratch_or_memory(void)
{
    size_t failures = 0;
    for (size_t nth = 1, reached = true; reached; nth++) {
        batch_t *survivors = scatter(nth % 2 ? ARENA_UNGUARDED : 0, ROOM);
        promise_scratch(survivors);
        take_turn(survivors, ARENA_ON_DEVICE, RESTAMP);
        fake_fail_nth(FAKE_CUDA_CALLS | FAKE_RELEASE_CALLS, nth);
        failures += arena_trim(survivors->arena) != ARENA_OK;
        const char *failed = fake_stop_failing();
        reached = failed != NULL;
        take_turn(survivors, ARENA_ON_DEVICE, RESTAMP);
        assert_ok(arena_trim(survivors->arena));
        assert_gpu_holds_only_survivors();
        end_scratch(survivors);
        assert_int_equal(fake_resources().device_mappings, 0);
        assert_null(fake_take_hazard());
    }
    assert_true(failures > SURVIVORS);
}

static void managed_memory_drops_the_free_tracts(void)
{
    if (CUDART_VERSION < 13000)
        skip_because("needs CUDA 13");
    batch_t *survivors = scatter_in(followed_arena(0));
    batch_t *next = new_batch(survivors->arena, HEAP_PAGES / 2, PAGE);
    assert_ok(arena_trim(survivors->arena));
    assert_true(fake_calls("cudaMemDiscardBatchAsync") >= SURVIVORS - 1);
    take_turn(next, ARENA_ON_HOST, ALLOCATE);
    take_turn(next, ARENA_ON_DEVICE, FREE);
    free(next);
    end_batch(survivors);
}

/* ---- Having it again ---- */

static void a_hand_over_gets_the_memory_or_can_be_repeated(void)
{
    for (size_t i = 0; i < LENGTH(variants); i++) {
        batch_t *survivors = scatter(variants[i], ROOM);
        assert_ok(arena_trim(survivors->arena));
        batch_t *next = new_batch(survivors->arena, HEAP_PAGES / 2, survivors->size);
        on_host(next, ALLOCATE);
        void *rest = fill_gpu();
        assert_status(arena_to_device(next->arena, 0), ARENA_ERR_OUT_OF_MEMORY);
        assert_contains(arena_last_error(), "a trim gave up");
        on_host(next, RESTAMP);
        assert_cuda(cudaFree(rest));
        take_turn(next, ARENA_ON_DEVICE, RESTAMP);
        on_host(next, FREE);
        free(next);
        end_batch(survivors);
    }
}

static void a_waiting_kernel_gets_the_memory(void)
{
    batch_t *survivors = scatter_and_trim(0);
    batch_t *made = new_batch(survivors->arena, 40, MIB);
    const size_t committed = stats_of(made->arena).committed_bytes;
    take_turn(made, ARENA_ON_DEVICE, ALLOCATE);
    assert_true(stats_of(made->arena).kernel_wait_microseconds > 0);
    assert_int_equal(stats_of(made->arena).committed_bytes, committed);
    on_host(made, FREE);
    free(made);
    end_batch(survivors);
}

static void the_room_makes_do_with_what_a_full_gpu_has_left_it(void)
{
    batch_t *survivors = scatter_and_trim(ROOM);
    fill_gpu();
    for (size_t trip = 0; trip < 4; trip++) {
        batch_t *made = new_batch(survivors->arena, ROOM / PAGE / 2, PAGE);
        take_turn(made, ARENA_ON_DEVICE, ALLOCATE);
        on_host(made, VERIFY);
        free(made);
    }
    assert_status(arena_reserve(survivors->arena, 16 * MIB), ARENA_ERR_OUT_OF_MEMORY);
    end_batch(survivors);
}

static void a_block_in_stream_order_gets_the_memory_or_is_refused(void)
{
    batch_t *survivors = scatter_and_trim(ROOM);
    batch_t *taken = new_batch(survivors->arena, 1, 5 * MIB);
    assert_ok(arena_to_device(taken->arena, 0));
    void *rest = fill_gpu();
    assert_null_with(arena_alloc_async(taken->arena, taken->size, 0), ENOMEM);
    assert_ok(arena_to_host(taken->arena, 0));
    assert_ok(arena_to_device(taken->arena, 0));
    assert_cuda(cudaFree(rest));
    const size_t committed = stats_of(taken->arena).committed_bytes;
    taken->blocks[0] = arena_alloc_async(taken->arena, taken->size, 0);
    assert_int_equal(stats_of(taken->arena).committed_bytes, committed);
    void *bytes = stamp(malloc(taken->size), taken->size, taken->seed);
    kernel_write(taken->blocks[0], bytes, taken->size);
    assert_ok(arena_to_host(taken->arena, 0));
    on_host(taken, FREE);
    free(bytes);
    free(taken);
    end_batch(survivors);
}

static void new_scratch_gets_the_memory_or_is_refused(void)
{
    batch_t *survivors = scatter_and_trim(ROOM);
    arena_t *arena = survivors->arena;
    char *block = arena_calloc(arena, 5, MIB), last = 1;
    void *rest = fill_gpu();
    assert_status(arena_promise(arena, block, ARENA_DEVICE_SCRATCH), ARENA_ERR_OUT_OF_MEMORY);
    assert_cuda(cudaFree(rest));
    assert_ok(arena_promise(arena, block, ARENA_DEVICE_SCRATCH));
    assert_ok(arena_to_device(arena, 0));
    assert_ok(arena_read(arena, &last, block + 5 * MIB - 1, 1, 0));
    assert_int_equal(last, 0);
    assert_ok(arena_to_host(arena, 0));
    end_batch(survivors);
}

static void a_copy_may_reach_into_trimmed_pages(void)
{
    batch_t *survivors = scatter_and_trim(ROOM);
    char *freed = (char *)survivors->blocks[1] + 2 * TRACT, word[] = "gone", back[sizeof word];
    assert_ok(arena_to_device(survivors->arena, 0));
    assert_ok(arena_write(survivors->arena, freed, word, sizeof word, 0));
    assert_ok(arena_read(survivors->arena, back, freed, sizeof word, 0));
    assert_string_equal(back, word);
    assert_ok(arena_to_host(survivors->arena, 0));
    end_batch(survivors);
}

/* It shrinks, so the trim leaves its segment a gap, and then grows in place and beyond. */
static void a_trimmed_segment_regrows(void)
{
    start_lean_machine();
    batch_t *array = new_batch(plain_arena(.kernel_bytes = ROOM), 1, 40 * MIB);
    on_host(array, ALLOCATE);
    const size_t sizes[] = {12 * MIB, 30 * MIB, 64 * MIB};
    for (size_t i = 0; i < LENGTH(sizes); i++) {
        array->new_size = sizes[i];
        on_host(array, RESIZE);
        take_turn(array, ARENA_ON_DEVICE, RESTAMP);
        assert_ok(arena_trim(array->arena));
        assert_in_range(held_on_gpu(), sizes[i], sizes[i] + TRACT + ROOM + TABLE_BYTES);
    }
    end_batch(array);
    assert_int_equal(held_on_gpu(), 0);
}

static void a_late_segment_joins_and_is_trimmed(void)
{
    batch_t *survivors = scatter_and_trim(ROOM);
    batch_t *late = new_batch(survivors->arena, 1, PAGE);
    arena_use(late->arena);
    assert_ok(arena_to_device(late->arena, 0));
    late->blocks[0] = stamp(umarena_realloc(umarena_malloc(8 * MIB), PAGE), PAGE, late->seed);
    assert_ok(arena_to_host(late->arena, 0));
    const size_t before = held_on_gpu();
    assert_ok(arena_trim(late->arena));
    assert_true(held_on_gpu() <= before - 4 * MIB);
    take_turn(late, ARENA_ON_DEVICE, RESTAMP);
    on_host(late, FREE);
    free(late);
    arena_use(NULL);
    end_batch(survivors);
}

/* ---- Large segments' tables ---- */

static size_t table_bytes(arena_t *arena)
{
    return uma_table_bytes(uma_find_arena(arena, __func__));
}

/* Each block has a segment of its own, whose tables take two thirds of a tract. */
static void large_tables_share_tracts_that_go_with_their_last_user(void)
{
    start_lean_machine();
    arena_t *arena = create_arena(&(arena_options_t){.flags = ARENA_UNTRACKED});
    const size_t tables = table_bytes(arena), held = held_on_gpu();
    char *blocks[3];
    for (size_t i = 0; i < LENGTH(blocks); i++)
        blocks[i] = block_from(ARENA_ON_HOST, arena, 150 * MIB);
    assert_in_range(table_bytes(arena) - tables, 2 * TRACT - LENGTH(blocks), 2 * TRACT);

    static const size_t tracts_left[] = {2, 1, 0};
    for (size_t i = 0; i < LENGTH(blocks); i++) {
        assert_ok(arena_to_device(arena, 0));
        kernel_free(arena, blocks[i]);
        assert_ok(arena_to_host(arena, 0));
        assert_ok(arena_trim(arena));
        assert_int_equal(table_bytes(arena) - tables, tracts_left[i] * TRACT);
    }
    assert_true(held_on_gpu() <= held);
    arena_destroy(arena);
}

static void large_tables_that_fail_half_way_leave_nothing(void)
{
    static const char *const calls[] = {"cuMemCreate", "cuMemMap", "cuMemSetAccess"};
    start_lean_machine();
    arena_destroy(create_arena(NULL));
    const fake_resources_t before = held_resources();
    for (size_t call = 0; call < LENGTH(calls); call++) {
        size_t failures = 0;
        for (bool has_failed = true; has_failed; failures += has_failed) {
            arena_t *arena = create_arena(&(arena_options_t){.flags = ARENA_UNTRACKED});
            block_from(ARENA_ON_HOST, arena, 150 * MIB);
            fake_fail_call(calls[call], failures + 1, cudaErrorUnknown);
            const bool is_refused = !arena_alloc(arena, 400 * MIB);
            has_failed = fake_stop_failing() != NULL;
            assert_int_equal(is_refused, has_failed);
            assert_ok(arena_check(arena));
            arena_destroy(arena);
            assert_resources_are(&before);
        }
        assert_true(failures >= 2);
    }
}

#define MIRROR_TEST(body) TEST_ON(body, HOPPER, MIRROR)

int main(void)
{
    const struct CMUnitTest tests[] = {
        MIRROR_TEST(the_gpu_keeps_the_tracts_of_survivors_and_the_room),
        MIRROR_TEST(scratch_outlives_a_trim),
        MIRROR_TEST(a_block_that_becomes_scratch_after_a_trim_is_still_on_the_gpu),
        MIRROR_TEST(an_incremental_arena_sends_no_more_after_a_trim),
        MIRROR_TEST(a_trim_frees_a_full_gpu),
        MIRROR_TEST(scratch_stays_in_place_on_a_full_gpu),
        MIRROR_TEST(no_failed_call_in_a_trim_costs_scratch_or_memory),
        TEST_ON(managed_memory_drops_the_free_tracts, HOPPER, MANAGED),
        MIRROR_TEST(a_hand_over_gets_the_memory_or_can_be_repeated),
        MIRROR_TEST(a_waiting_kernel_gets_the_memory),
        MIRROR_TEST(the_room_makes_do_with_what_a_full_gpu_has_left_it),
        MIRROR_TEST(a_block_in_stream_order_gets_the_memory_or_is_refused),
        MIRROR_TEST(new_scratch_gets_the_memory_or_is_refused),
        MIRROR_TEST(a_copy_may_reach_into_trimmed_pages),
        MIRROR_TEST(a_trimmed_segment_regrows),
        MIRROR_TEST(large_tables_share_tracts_that_go_with_their_last_user),
        TEST_ON(large_tables_that_fail_half_way_leave_nothing, HOPPER, MANAGED),
        MIRROR_TEST(a_late_segment_joins_and_is_trimmed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
