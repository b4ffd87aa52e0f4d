/* Arenas and the life of their process: fork, device resets, loading and exit. */
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include "errands.h"
#include "gpu/image.h"
#include "host/quick.h"
#include "interface.h"
#include "resources.h"
#include "shards.h"

enum { PAGE = UMA_PAGE_BYTES, SMALL = 48 };

static void assert_child_succeeds(void (*body)(void *context), void *context)
{
    const child_t child = run_in_child(body, context);
    if (child.exit_status != 0)
        fail_msg("the child ended with signal %d: %s", child.signal, child.output);
}

static batch_t *stamped_batch(size_t count, size_t size)
{
    batch_t *batch = new_batch(create_arena(&(arena_options_t){.kernel_bytes = MIB}), count, size);
    on_host(batch, ALLOCATE);
    return batch;
}

/* ---- fork ---- */

static void try_the_parents_arena(void *context)
{
    const batch_t *batch = context;
    arena_t *arena = batch->arena;
    assert_false(host_can_read(batch->blocks[0]));
    assert_null_with(arena_alloc(arena, batch->size), EIO);
    assert_contains(arena_last_error(), "fork()");
    assert_null_with(umarena_realloc(batch->blocks[0], 2 * batch->size), EIO);
    assert_status(arena_to_device(arena, 0), ARENA_ERR_LOST);
    assert_status(arena_reset(arena), ARENA_ERR_LOST);
    assert_status(arena_trim(arena), ARENA_ERR_LOST);
    umarena_free(batch->blocks[0]);
    arena_destroy(arena);
}

static void a_child_can_neither_use_nor_harm_its_parents_gpu_arena(void)
{
    batch_t *batch = stamped_batch(10, SMALL);
    take_turn(batch, ARENA_ON_DEVICE, RESTAMP);
    on_host(batch, FREE);
    on_host(batch, ALLOCATE);
    assert_child_succeeds(try_the_parents_arena, batch);
    assert_ok(arena_to_device(batch->arena, 0));
    assert_child_succeeds(try_the_parents_arena, batch);
    in_kernel(batch, RESTAMP);
    assert_ok(arena_to_host(batch->arena, 0));
    end_batch(batch);
}

/* New mappings fill the gaps that the parent's memory has left. */
static void map_memory_then_destroy(void *arena)
{
    char *own[256];
    for (size_t i = 0; i < LENGTH(own); i++) {
        own[i] = mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        assert_true(own[i] != MAP_FAILED);
        assert_null(arena_of(own[i]));
        own[i][0] = own[i][MIB - 1] = 1;
    }
    arena_destroy(arena);
    for (size_t i = 0; i < LENGTH(own); i++)
        assert_true(own[i][0] && own[i][MIB - 1]);
}

static void a_childs_destroy_spares_the_childs_own_memory(void)
{
    batch_t *batch = stamped_batch(2, 2 * MIB);
    take_turn(batch, ARENA_ON_DEVICE, RESTAMP);
    assert_child_succeeds(map_memory_then_destroy, batch->arena);
    end_batch(batch);
}

static void restamp_and_destroy(void *context)
{
    batch_t *batch = context;
    on_host(batch, RESTAMP);
    on_host(batch, FREE);
    on_host(batch, ALLOCATE);
    on_host(batch, VERIFY);
    check_and_destroy(batch->arena);
}

static void a_child_gets_its_own_copy_of_a_host_arena(void)
{
    batch_t *batch = stamped_batch(1000, SMALL);
    assert_child_succeeds(restamp_and_destroy, batch);
    end_batch(batch);
}

static void *_Atomic latest_block;
static atomic_bool is_over;

static void *create_and_destroy(void *unused)
{
    while (!is_over) {
        arena_t *arena = create_arena(&(arena_options_t){.max_bytes = 8 * MIB});
        /* In a second segment, which goes only after the first. */
        latest_block = arena_alloc(arena, 3 * MIB);
        arena_destroy(arena);
    }
    return unused;
}

static void look_up_the_latest_block(void *unused)
{
    (void)unused;
    arena_t *holder = arena_of(latest_block);
    _exit(holder && arena_backend(holder) != test_backend());
}

static void a_child_never_inherits_half_an_arena(void)
{
    pthread_t thread;
    start_lean_machine();
    assert_int_equal(pthread_create(&thread, NULL, create_and_destroy, NULL), 0);
    while (!latest_block)
        sched_yield();
    for (int i = 0; i < 200; i++)
        assert_child_succeeds(look_up_the_latest_block, NULL);
    is_over = true;
    pthread_join(thread, NULL);
}

/* ---- cudaDeviceReset ---- */

static void destroy_after_a_device_reset_spares_what_now_has_its_addresses(void)
{
    arena_t *arena = create_arena(NULL);
    void *theirs[4];
    assert_ok(arena_to_device(arena, 0));
    assert_cuda(cudaDeviceReset());
    bool reused = false;
    for (size_t i = 0; i < LENGTH(theirs); i++) {
        assert_cuda(cudaMalloc(&theirs[i], 4 * KIB));
        assert_cuda(cudaMemcpy(theirs[i], &i, sizeof i, cudaMemcpyHostToDevice));
        reused |= (uintptr_t)arena - (uintptr_t)theirs[i] == UMA_HANDLE_OFFSET;
    }
    assert_true(reused);
    arena_destroy(arena);

    for (size_t i = 0, value = SIZE_MAX; i < LENGTH(theirs); i++) {
        assert_cuda(cudaMemcpy(&value, theirs[i], sizeof value, cudaMemcpyDeviceToHost));
        assert_int_equal(value, i);
        assert_cuda(cudaFree(theirs[i]));
    }
    assert_int_equal(held_resources().device_bytes[0], 0);
    assert_int_equal(held_resources().mapped_bytes, 0);
}

static void an_arena_made_after_a_device_reset_outlives_the_lost_one(void)
{
    batch_t *lost = stamped_batch(10, SMALL);
    assert_cuda(cudaDeviceReset());
    batch_t *batch = stamped_batch(10, SMALL);
    assert_ptr_not_equal(batch->arena, lost->arena);
    assert_status(arena_to_device(lost->arena, 0), ARENA_ERR_LOST);
    assert_contains(arena_last_error(), "cudaDeviceReset()");
    arena_destroy(lost->arena);
    free(lost);

    assert_ptr_equal(arena_of(batch->blocks[0]), batch->arena);
    take_turn(batch, ARENA_ON_DEVICE, RESTAMP);
    end_batch(batch);
}

static void once_growth_has_met_a_device_reset_no_block_is_handed_out(void)
{
    arena_t *arena = plain_arena(.kernel_bytes = MIB);
    assert_non_null(arena_alloc(arena, SMALL));
    assert_cuda(cudaDeviceReset());
    assert_null_with(arena_alloc(arena, 64 * MIB), EIO);
    assert_contains(arena_last_error(), "cudaDeviceReset()");
    assert_null_with(arena_alloc(arena, SMALL), EIO);
    arena_destroy(arena);
}

static void lost_arenas_that_are_never_destroyed_end_in_a_clear_error(void)
{
    const arena_options_t options = {.backend = test_backend(), .max_bytes = PAGE};
    enum { TRIES = UMA_HANDLE_PLACES + 1 };
    arena_t *lost[TRIES];
    size_t count = 0;
    while (count < TRIES && (lost[count] = arena_create(&options))) {
        count++;
        assert_cuda(cudaDeviceReset());
    }
    assert_int_equal(count, UMA_HANDLE_PLACES);
    assert_contains(arena_last_error(), "lost in device resets");
    while (count)
        arena_destroy(lost[--count]);
    check_and_destroy(create_arena(&options));
}

/* ---- Loading and exit ---- */

static void *free_and_exit(void *batch)
{
    on_host((batch_t *)batch, FREE_UNREAD);
    return NULL;
}

static void freeing_makes_no_cuda_call(void)
{
    arena_t *arena = create_arena(&(arena_options_t){.kernel_bytes = 4 * MIB});
    for (size_t size = SMALL; size < MIB; size *= 2000)
        FOR_EACH_SIDE(allocator)
    FOR_EACH_SIDE(owner)
    {
        batch_t *batch = new_batch(arena, 10, size);
        take_turn(batch, allocator, ALLOCATE);
        if (owner == ARENA_ON_DEVICE)
            assert_ok(arena_to_device(arena, 0));
        const size_t calls = fake_calls(NULL);
        on_another_thread(free_and_exit, batch);
        assert_int_equal(fake_calls(NULL), calls);
        assert_ok(arena_to_host(arena, 0));
        assert_int_equal(stats_of(arena).live_blocks, 0);
        free(batch);
    }
    check_and_destroy(arena);
}

static void *allocate_and_look_for_the_cache(void *arena)
{
    assert_null(uma_quick_take(UMA_BY_NAME, arena, SMALL, UMA_ANY_CONTENTS));
    move_into_a_shard(arena);
    assert_true(uma_quick_give(UMA_BY_NAME, arena, arena_alloc(arena, SMALL)));
    assert_non_null(uma_quick_take(UMA_BY_NAME, arena, SMALL, UMA_ANY_CONTENTS));
    return NULL;
}

/* Only dlopen may close them, and nothing but the speed would show it. */
static void a_linked_program_has_the_fast_paths_in_every_thread(void)
{
    arena_t *arena = plain_arena(.name = "linked");
    allocate_and_look_for_the_cache(arena);
    on_another_thread(allocate_and_look_for_the_cache, arena);
    check_and_destroy(arena);
}

/* ---- Addresses and messages ---- */

static void a_segment_beyond_48_bits_is_refused(void)
{
    char *base = (char *)(((uintptr_t)1 << 48) - PAGE);
    assert_status(uma_map_prepare(&(uma_segment_t){.memory = {.base = base, .bytes = 2 * PAGE}}),
                  ARENA_ERR_UNSUPPORTED);
    assert_contains(arena_last_error(), "48-bit");
    assert_null(arena_of(base + PAGE));
}

static void *fail_in_another_way(void *unused)
{
    assert_string_equal(arena_last_error(), "");
    assert_status(arena_reset(NULL), ARENA_ERR_INVALID);
    return unused;
}

static void each_thread_keeps_its_own_last_error(void)
{
    assert_status(arena_trim(NULL), ARENA_ERR_INVALID);
    on_another_thread(fail_in_another_way, NULL);
    assert_contains(arena_last_error(), "arena_trim()");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_GPU_BACKENDS(a_child_can_neither_use_nor_harm_its_parents_gpu_arena),
        ON_GPU_BACKENDS(a_childs_destroy_spares_the_childs_own_memory),
        TEST_ON(a_child_gets_its_own_copy_of_a_host_arena, HOPPER, HOST),
        TEST_ON(a_child_never_inherits_half_an_arena, HOPPER, MIRROR),
        ON_GPU_BACKENDS(destroy_after_a_device_reset_spares_what_now_has_its_addresses),
        ON_GPU_BACKENDS(an_arena_made_after_a_device_reset_outlives_the_lost_one),
        ON_GPU_BACKENDS(once_growth_has_met_a_device_reset_no_block_is_handed_out),
        TEST_ON(lost_arenas_that_are_never_destroyed_end_in_a_clear_error, HOPPER, PINNED),
        ON_EACH_BACKEND(freeing_makes_no_cuda_call),
        TEST_ON(a_linked_program_has_the_fast_paths_in_every_thread, HOPPER, HOST),
        TEST(a_segment_beyond_48_bits_is_refused),
        TEST(each_thread_keeps_its_own_last_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
