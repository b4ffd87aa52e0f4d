/* Ways in which a block could be handed out twice, cut short, or lost to both sides. */
#include "batch.h"
#include "core/arena.h"
#include "errands.h"

enum { PAGE = UMA_PAGE_BYTES };

/* ---- Reuse between lanes ---- */

typedef struct {
    arena_t *arena;
    atomic_size_t served, damaged;
} churn_t;

static void stamp_verify_and_free(size_t thread, void *context)
{
    churn_t *churn = context;
    for (size_t turn = 0; turn < 4 + thread % 5; turn++) {
        const size_t size = thread % 3 ? 2048 : 4096, seed = thread * 16 + turn;
        void *block = stamp(uma_k_alloc(churn->arena, size), size, seed);
        for (size_t pause = 0; pause < thread % 7; pause++)
            warps_yield("holding a block");
        churn->served += block != NULL;
        churn->damaged += block && !is_stamped(block, size, seed);
        uma_k_free(churn->arena, block);
    }
}

static void divergent_lanes_in_a_tiny_heap_never_share_a_block(void)
{
    churn_t churn = {.arena = plain_arena(.kernel_bytes = 4 * PAGE)};
    assert_ok(arena_to_device(churn.arena, 0));
    launch(512, 0, stamp_verify_and_free, &churn);
    const arena_status_t status = arena_to_host(churn.arena, 0);
    assert_true(status == ARENA_OK || status == ARENA_ERR_KERNEL_OUT_OF_MEMORY);
    assert_int_equal(churn.damaged, 0);
    assert_true(churn.served > 4 * (4 * PAGE / 2048));
    assert_int_equal(stats_of(churn.arena).live_blocks, 0);
    check_and_destroy(churn.arena);
}

/* ---- Crossing sides ---- */

static void any_side_may_resize_and_free_what_any_side_allocated(void)
{
    static const size_t sizes[][2] = {{24, 40},      {100, 5000},     {5000, 100},
                                      {3000, 70000}, {70000, 200000}, {200000, 300}};
    arena_t *arena = create_arena(&(arena_options_t){.kernel_bytes = 4 * MIB});
    for (size_t i = 0; i < LENGTH(sizes); i++)
        FOR_EACH_SIDE(allocator)
    FOR_EACH_SIDE(resizer)
    FOR_EACH_SIDE(freer)
    {
        batch_t *batch = new_batch(arena, 3, sizes[i][0]);
        batch->new_size = sizes[i][1];
        take_turn(batch, allocator, ALLOCATE);
        take_turn(batch, resizer, RESIZE);
        assert_int_equal(stats_of(arena).live_blocks, batch->count);
        take_turn(batch, freer, FREE);
        assert_int_equal(stats_of(arena).live_blocks, 0);
        free(batch);
    }
    check_and_destroy(arena);
}

static void count_double_free(arena_status_t status, const char *message, void *count)
{
    assert_status(status, ARENA_ERR_BAD_FREE);
    assert_contains(message, "double free");
    ++*(size_t *)count;
}

static void a_block_freed_once_on_each_side_is_reported_and_reused_once(void)
{
    arena_t *arena = plain_arena(.kernel_bytes = MIB);
    size_t reports = 0, planted = 0;
    assert_ok(arena_set_error_handler(count_double_free, &reports));
    for (size_t size = 64; size <= PAGE; size *= 1024)
        FOR_EACH_SIDE(allocator)
        {
            char *block = block_from(allocator, arena, size);
            assert_ok(arena_to_device(arena, 0));
            kernel_free(arena, block);
            arena_free(arena, block);
            assert_ok(arena_to_host(arena, 0));
            assert_int_equal(reports, ++planted);
            assert_int_equal(stats_of(arena).live_blocks, 0);

            batch_t *ours = new_batch(arena, 4, size), *theirs = new_batch(arena, 4, size);
            on_host(ours, ALLOCATE);
            take_turn(theirs, ARENA_ON_DEVICE, ALLOCATE);
            on_host(ours, FREE);
            take_turn(theirs, ARENA_ON_DEVICE, FREE);
            free(ours);
            free(theirs);
        }
    check_and_destroy(arena);
}

/* ---- Growing vectors ---- */

typedef struct {
    arena_t *arena;
    size_t first_length, length, copied;
    uint64_t *vectors[2];
} vectors_t;

static void push_in_turns(vectors_t *pair, bool in_kernel)
{
    for (size_t i = 2 * pair->first_length; i < 2 * pair->length; i++) {
        uint64_t **vector = &pair->vectors[i % 2];
        const uintptr_t old = (uintptr_t)*vector;
        *vector = ON_SIDE(realloc, pair->arena, *vector, (i / 2 + 1) * sizeof **vector);
        if (!*vector)
            return;
        pair->copied += old && (uintptr_t)*vector != old ? i / 2 * sizeof **vector : 0;
        (*vector)[i / 2] = i;
    }
}

static void push_in_kernel(size_t thread, void *pair)
{
    (void)thread;
    push_in_turns(pair, true);
}

static void grow_vectors(arena_side_t side, vectors_t pair)
{
    if (side == ARENA_ON_HOST) {
        push_in_turns(&pair, false);
    } else {
        assert_ok(arena_to_device(pair.arena, 0));
        launch_with(&(warps_options_t){.threads = 1, .max_steps = GIB}, 0, push_in_kernel, &pair);
        assert_ok(arena_to_host(pair.arena, 0));
    }
    size_t wrong = 0;
    for (size_t i = 2 * pair.first_length; i < 2 * pair.length; i++)
        wrong += !pair.vectors[i % 2] || pair.vectors[i % 2][i / 2] != i;
    assert_int_equal(wrong, 0);
    const size_t times = pair.copied / (2 * pair.length * sizeof(uint64_t));
    if (times >= 8)
        fail_msg("%s copied %zu times the final size",
                 side == ARENA_ON_HOST ? "the host" : "a kernel", times);
    check_and_destroy(pair.arena);
}

/* From 3,000 elements, growth by half lands in a page that it fills less than half. */
static void assert_copying_is_linear(unsigned flags)
{
    FOR_EACH_SIDE(side)
    for (size_t first_length = 0; first_length <= 3000; first_length += 3000)
        grow_vectors(side, (vectors_t){.arena = create_arena(&(arena_options_t){.flags = flags}),
                                       .first_length = first_length,
                                       .length = 100000});
}

static void vectors_grown_by_one_element_are_copied_few_times(void)
{
    assert_copying_is_linear(ARENA_UNTRACKED);
}

static void vectors_in_a_debug_arena_are_copied_few_times_too(void)
{
    assert_copying_is_linear(ARENA_DEBUG);
}

/* ---- A small room ---- */

static void size_classes_take_turns_in_a_small_room(void)
{
    arena_t *arena = plain_arena(.kernel_bytes = 2 * PAGE);
    assert_ok(arena_to_device(arena, 0));
    for (uint32_t size_class = 0; size_class < UMA_CLASSES; size_class++) {
        const size_t count = uma_min(uma_class_blocks(size_class), 100);
        batch_t *batch = new_batch(arena, count, uma_class_bytes(size_class));
        in_kernel(batch, ALLOCATE);
        in_kernel(batch, FREE);
        free(batch);
    }
    assert_ok(arena_to_host(arena, 0));
    check_and_destroy(arena);
}

static void pages_that_one_side_has_emptied_serve_the_other(void)
{
    arena_t *arena = plain_arena(.max_bytes = 16 * PAGE, .kernel_bytes = 8 * PAGE);
    batch_t *ours = new_batch(arena, 8 * 16, PAGE / 16), *theirs = new_batch(arena, 16, PAGE / 2);
    for (int round = 0; round < 3; round++) {
        take_turn(theirs, ARENA_ON_DEVICE, ALLOCATE);
        assert_null_with(arena_alloc(arena, 16), ENOMEM);
        on_host(theirs, FREE);
        assert_ok(arena_sync(arena, 0));
        on_host(ours, ALLOCATE);
        take_turn(ours, ARENA_ON_DEVICE, FREE);
    }
    assert_ok(arena_reserve(arena, 16 * PAGE));
    free(ours);
    free(theirs);
    batch_t *whole = new_batch(arena, 1, 16 * PAGE);
    take_turn(whole, ARENA_ON_DEVICE, ALLOCATE);
    end_batch(whole);
}

static void an_absurd_size_does_not_spoil_the_next_request(void)
{
    static const size_t sizes[] = {SIZE_MAX, SIZE_MAX - 15, SIZE_MAX / 2 + 1, (size_t)1 << 32};
    arena_t *arena = create_arena(&(arena_options_t){.max_bytes = 4 * MIB});
    for (size_t i = 0; i < LENGTH(sizes); i++) {
        assert_null_with(arena_alloc(arena, sizes[i]), ENOMEM);
        assert_non_null(arena_alloc(arena, 16));
        assert_ok(arena_to_device(arena, 0));
        assert_null(run_errand(alloc_errand, (errand_t){.arena = arena, .size = sizes[i]}));
        kernel_alloc(arena, 16);
        assert_status(arena_to_host(arena, 0), ARENA_ERR_KERNEL_OUT_OF_MEMORY);
        assert_contains(arena_last_error(), "check that size");
    }
    assert_int_equal(stats_of(arena).live_blocks, 2 * LENGTH(sizes));
    check_and_destroy(arena);
}

/* Holes of 9 and 10 pages share a list, whose head need not be its largest. */
static void a_fragmented_room_keeps_a_stretch_for_the_widest_block(void)
{
    enum { WIDEST = 10 };
    static const size_t holes[] = {WIDEST, 9, 9};
    arena_t *arena = plain_arena(.max_bytes = 43 * PAGE, .kernel_bytes = 12 * PAGE);
    batch_t *first = new_batch(arena, 1, WIDEST * PAGE), *second = new_batch(arena, 1, first->size);
    void *runs[LENGTH(holes)];
    for (size_t i = 0; i < LENGTH(holes); i++) {
        runs[i] = block_from(ARENA_ON_HOST, arena, holes[i] * PAGE);
        block_from(ARENA_ON_HOST, arena, PAGE);
    }
    take_turn(first, ARENA_ON_DEVICE, ALLOCATE);
    for (size_t i = 0; i < LENGTH(holes); i++)
        arena_free(arena, runs[i]);
    take_turn(second, ARENA_ON_DEVICE, ALLOCATE);
    on_host(first, VERIFY);
    free(first);
    end_batch(second);
}

static void near_max_bytes_the_room_still_grows_by_a_stretch(void)
{
    arena_t *arena = plain_arena(.max_bytes = 88 * PAGE, .kernel_bytes = 32 * PAGE);
    batch_t *scattered = new_batch(arena, 32, PAGE), *wide = new_batch(arena, 1, 24 * PAGE);
    on_host(scattered, ALLOCATE);
    take_turn(wide, ARENA_ON_DEVICE, ALLOCATE);
    for (size_t i = 0; i < scattered->count; i += 2)
        arena_free(arena, scattered->blocks[i]);
    take_turn(wide, ARENA_ON_DEVICE, ALLOCATE);
    assert_int_equal(stats_of(arena).committed_bytes, 88 * PAGE);
    free(scattered);
    end_batch(wide);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST_ON(divergent_lanes_in_a_tiny_heap_never_share_a_block, HOPPER, MIRROR),
        TEST_ON(divergent_lanes_in_a_tiny_heap_never_share_a_block, MAXWELL, MIRROR),
        ON_EACH_BACKEND(any_side_may_resize_and_free_what_any_side_allocated),
        ON_GPU_BACKENDS(a_block_freed_once_on_each_side_is_reported_and_reused_once),
        TEST_ON(vectors_grown_by_one_element_are_copied_few_times, HOPPER, MIRROR),
        TEST_ON(vectors_in_a_debug_arena_are_copied_few_times_too, HOPPER, MIRROR),
        ON_GPU_BACKENDS(size_classes_take_turns_in_a_small_room),
        ON_GPU_BACKENDS(pages_that_one_side_has_emptied_serve_the_other),
        ON_GPU_BACKENDS(an_absurd_size_does_not_spoil_the_next_request),
        TEST_ON(a_fragmented_room_keeps_a_stretch_for_the_widest_block, HOPPER, MIRROR),
        TEST_ON(near_max_bytes_the_room_still_grows_by_a_stretch, HOPPER, MIRROR),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
