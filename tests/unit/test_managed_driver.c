/* The ways in which NVIDIA's driver makes managed memory dear, as the fake models them from its
 * source. None of this has run on hardware. */
#include "backend/standby.h"
#include "fake_cuda/managed_driver.h"
#include "followed.h"
#include "platform/blocking.h"
#include "platform/os.h"
#include "resources.h"

#define TRACT_BYTES (2 * MIB)

/* ---- Writing after read-mostly advice ---- */

#define FOR_EACH_REMAPPING(way)                                                                    \
    for (fake_remapping_t way = FAKE_REMAPS_ON_ACCESSED_BY;                                        \
         (way) <= FAKE_REMAPS_ON_PREFETCH && (fake_set_remapping(way), true); (way)++)

static size_t faults_of_writing(char *block, size_t bytes)
{
    static int filling;
    fake_take_migration();
    memset(block, ++filling, bytes);
    return fake_take_migration().host_faults;
}

static void the_model_counts_a_fault_for_each_4_kib_after_read_mostly_advice(void)
{
    arena_t *arena = followed_arena(0);
    char *block = memset(arena_alloc(arena, MIB), 0, MIB);
    assert_ok(arena_advise(arena, block, MIB, ARENA_READ_MOSTLY));
    assert_ok(arena_advise(arena, block, MIB, ARENA_NO_ADVICE));
    assert_int_equal(faults_of_writing(block, MIB), 256);
    assert_int_equal(faults_of_writing(block, MIB), 0);
    assert_int_equal(fake_range_splits(), 1);
    check_and_destroy(arena);
}

static void the_owner_writes_without_faults_after_sharing(void)
{
    FOR_EACH_REMAPPING(way)
    {
        arena_t *arena = followed_arena(0);
        batch_t *batch = built_on_host(arena, 1, 8 * MIB);
        assert_ok(arena_share(arena, 0));
        assert_ok(arena_to_device(arena, 0));
        in_kernel(batch, RESTAMP);
        assert_int_equal(fake_take_migration().device_faults, 0);
        assert_ok(arena_share(arena, 0));
        assert_ok(arena_to_host(arena, 0));
        assert_int_equal(faults_of_writing(batch->blocks[0], 8 * MIB), 0);
        free(batch);
        check_and_destroy(arena);
    }
}

static void the_host_writes_without_faults_to_a_block_that_kernels_only_read(void)
{
    FOR_EACH_REMAPPING(way)
    {
        arena_t *arena = followed_arena(0);
        batch_t *table = built_on_host(arena, 1, 8 * MIB);
        assert_ok(arena_promise(arena, table->blocks[0], ARENA_KERNELS_ONLY_READ));
        for (int trip = 0; trip < 2; trip++) {
            take_turn(table, ARENA_ON_DEVICE, VERIFY);
            on_host(table, RESTAMP);
            const fake_migration_t migration = fake_take_migration();
            expect_no_faults(migration);
            assert_int_equal(migration.bytes_to_host, 0);
        }
        end_batch(table);
    }
}

static void an_incremental_arena_sends_a_read_only_block_once(void)
{
    arena_t *arena = followed_arena(.flags = ARENA_INCREMENTAL);
    batch_t *table = built_on_host(arena, 1, 8 * MIB);
    assert_ok(arena_promise(arena, table->blocks[0], ARENA_KERNELS_ONLY_READ));
    for (int trip = 0; trip < 3; trip++) {
        take_turn(table, ARENA_ON_DEVICE, VERIFY);
        on_host(table, VERIFY);
    }
    const fake_migration_t migration = fake_take_migration();
    expect_no_faults(migration);
    assert_int_equal(migration.bytes_to_device + migration.bytes_to_host, 8 * MIB);
    end_batch(table);
}

/* Whether the latest advice of a kind for this address and location set it or undid it. */
static bool is_in_force(const char *address, int setting, int location)
{
    fake_hint_t hints[64];
    const size_t count = fake_take_hints(hints, LENGTH(hints));
    assert_in_range(count, 1, LENGTH(hints));
    bool is_set = false;
    for (const fake_hint_t *hint = hints; hint < hints + count; hint++) {
        if ((uintptr_t)address - (uintptr_t)hint->address >= hint->bytes)
            continue;
        const bool replaces = setting != cudaMemAdviseSetAccessedBy || hint->location == location;
        if (replaces && (hint->advice == setting || hint->advice == setting + 1))
            is_set = hint->advice == setting && hint->location == location;
    }
    return is_set;
}

static void sharing_leaves_exactly_the_programs_advice(void)
{
    static const struct {
        arena_advice_t advice;
        int call, location;
    } cases[] = {{ARENA_PREFER_DEVICE, cudaMemAdviseSetPreferredLocation, 0},
                 {ARENA_PREFER_HOST, cudaMemAdviseSetPreferredLocation, FAKE_CPU},
                 {ARENA_ACCESSED_BY_DEVICE, cudaMemAdviseSetAccessedBy, 0},
                 {ARENA_ACCESSED_BY_HOST, cudaMemAdviseSetAccessedBy, FAKE_CPU}};
    for (size_t i = 0; i < 4 * LENGTH(cases); i++) {
        const bool is_advised = i % 2, ends_on_gpu = i / 2 % 2;
        arena_t *arena = followed_arena(.kernel_bytes = MIB);
        char *block = memset(arena_alloc(arena, MIB), 0, MIB);
        fake_take_hints(NULL, 0);
        if (is_advised)
            assert_ok(arena_advise(arena, block, MIB, cases[i / 4].advice));
        assert_ok(arena_share(arena, 0));
        assert_ok((ends_on_gpu ? arena_to_device : arena_to_host)(arena, 0));
        assert_int_equal(is_in_force(block, cases[i / 4].call, cases[i / 4].location), is_advised);
        arena_destroy(arena);
    }
}

/* ---- The edges of advice ---- */

static void the_librarys_own_advice_splits_no_block_of_the_drivers(void)
{
    arena_t *arena = followed_arena(.max_bytes = 20 * MIB + 3 * PAGE_BYTES);
    batch_t *small = built_on_host(arena, 6, 3 * PAGE_BYTES);
    batch_t *large = built_on_host(arena, 1, 5 * MIB + PAGE_BYTES);
    for (size_t i = 0; i < small->count; i += 2)
        assert_ok(arena_promise(arena, small->blocks[i], ARENA_KERNELS_ONLY_READ));
    assert_ok(arena_promise(arena, large->blocks[0], ARENA_KERNELS_ONLY_READ));
    take_turn(large, ARENA_ON_DEVICE, VERIFY);
    on_host(large, VERIFY);
    on_host(small, VERIFY);
    const fake_migration_t migration = fake_take_migration();
    expect_no_faults(migration);
    assert_in_range(migration.bytes_to_host, 1, 2 * TRACT_BYTES);

    /* Up to the end of a segment that the cap has cut short. */
    while (arena_alloc(arena, PAGE_BYTES))
        continue;
    assert_ok(arena_share(arena, 0));
    assert_ok(arena_to_host(arena, 0));
    assert_int_equal(fake_range_splits(), 0);
    free(small);
    end_batch(large);
}

/* ---- The host's memory ---- */

static arena_t *arena_with_host_memory(size_t bytes)
{
    fake_machine_t machine = fake_machine(test_profile());
    machine.spare_host_bytes = uma_os_memory_bytes() / 16 + bytes;
    return create_on(machine, (arena_options_t){0});
}

static void all_that_the_host_built_comes_back(void)
{
    arena_t *arena = arena_with_host_memory(302 * MIB);
    memset(arena_alloc(arena, 256 * MIB), 1, 256 * MIB);
    for (int trip = 0; trip < 3; trip++) {
        round_trip(arena);
        assert_int_equal(fake_take_migration().bytes_to_host, 256 * MIB);
    }
    check_and_destroy(arena);
}

static void a_block_that_the_host_never_touched_still_needs_memory(void)
{
    arena_t *arena = arena_with_host_memory(24 * MIB);
    batch_t *output = new_batch(arena, 1, 64 * MIB);
    output->blocks[0] = arena_alloc(arena, output->size);
    for (int trip = 0; trip < 3; trip++) {
        assert_ok(arena_to_device(arena, 0));
        kernel_write(output->blocks[0], "kept", 5);
        assert_ok(arena_to_host(arena, 0));
        assert_in_range(fake_take_migration().host_bytes, 16 * MIB, 24 * MIB);
    }
    free(output);
    check_and_destroy(arena);
}

/* ---- Standbys ---- */

static size_t held_mib(void)
{
    return fake_resources().managed_bytes / MIB;
}

static void standbys_are_in_proportion_and_a_trim_releases_them(void)
{
    arena_t *arena = followed_arena(0);
    block_from(ARENA_ON_DEVICE, arena, 8);
    const size_t first = held_mib();
    assert_in_range(first, 128, 8 * stats_of(arena).committed_bytes / MIB);
    round_trip(arena);
    assert_int_equal(held_mib(), first);

    assert_ok(arena_trim(arena));
    assert_int_equal(fake_resources().managed_allocations, stats_of(arena).segments);
    assert_ok(arena_reserve(arena, 256 * MIB));
    assert_ok(arena_to_device(arena, 0));
    assert_in_range(held_mib(), 3 * 256, 5 * 256);
    arena_destroy(arena);
    assert_int_equal(held_mib(), 0);
}

static void standbys_stay_within_max_bytes(void)
{
    arena_t *arena = followed_arena(.max_bytes = 256 * MIB);
    round_trip(arena);
    assert_in_range(held_mib(), 128, 256);

    /* They give way to the host's blocks: at once, or at a sync if kernels may be running. */
    assert_non_null(arena_alloc(arena, 100 * MIB));
    assert_in_range(held_mib(), 134, 256);
    assert_ok(arena_to_device(arena, 0));
    assert_in_range(held_mib(), 200, 256);
    const size_t releases = fake_calls("cudaFree");
    assert_non_null(arena_alloc(arena, 100 * MIB));
    assert_int_equal(fake_calls("cudaFree"), releases);
    assert_ok(arena_sync(arena, 0));
    assert_in_range(held_mib(), 234, 256);
    arena_destroy(arena);
}

static void allocate_all(size_t thread, void *context)
{
    batch_t *batch = context;
    (void)thread;
    for (size_t i = 0; i < batch->count; i++)
        batch->wrong += !act_on_block(batch, i, true);
}

/* One lane, as the fake follows pages for one thread at a time. It has an OS thread, without which
 * ThreadSanitizer cannot see its fences. */
static void allocate_in_kernel(batch_t *batch)
{
    batch->action = ALLOCATE;
    launch_with(&(warps_options_t){.threads = 1, .os_threads = true}, 0, allocate_all, batch);
    assert_cuda(cudaStreamSynchronize(0));
    finish_action(batch);
}

/* Runs a kernel that outgrows a default room, and returns its calls to that CUDA function. */
static size_t calls_while_growing(batch_t *batch, const char *function)
{
    assert_ok(arena_to_device(batch->arena, 0));
    const size_t before = fake_calls(function);
    allocate_in_kernel(batch);
    return fake_calls(function) - before;
}

static void a_launch_uses_up_the_standbys_before_it_allocates(void)
{
    arena_t *arena = followed_arena(.max_bytes = 200 * MIB);
    batch_t *batch = new_batch(arena, 160, MIB);
    assert_int_equal(calls_while_growing(batch, "cudaMallocManaged"), 0);
    assert_in_range(held_mib(), 160, 200);
    assert_ok(arena_to_host(arena, 0));
    end_batch(batch);
}

static void a_sync_replaces_the_standbys_that_a_launch_took(void)
{
    arena_t *arena = followed_arena(0);
    batch_t *first = new_batch(arena, 100, MIB), *second = new_batch(arena, 200, MIB);
    assert_int_equal(calls_while_growing(first, "cudaMallocManaged"), 0);
    assert_ok(arena_sync(arena, 0));
    assert_int_equal(calls_while_growing(second, "cudaMallocManaged"), 0);
    assert_ok(arena_to_host(arena, 0));
    free(first);
    end_batch(second);
}

static pthread_mutex_t arenas_lock = PTHREAD_MUTEX_INITIALIZER;

static void use_standbys(uma_standbys_t *standbys, bool stocks)
{
    size_t bytes = TRACT_BYTES;
    pthread_mutex_lock(&arenas_lock);
    uma_release_while_blocked(&arenas_lock);
    if (stocks) {
        uma_stock_standbys(standbys, 0, 8 * MIB);
        uma_advise_standbys(standbys, 0);
    }
    void *taken = stocks ? NULL : uma_take_standby(standbys, &bytes);
    uma_release_while_blocked(NULL);
    pthread_mutex_unlock(&arenas_lock);
    assert_cuda(cudaFree(taken));
}

static atomic_bool is_stocking = true;

static void *take_standbys(void *standbys)
{
    while (is_stocking)
        use_standbys(standbys, false);
    return NULL;
}

/* The fake refuses a second cudaFree, and advice for memory that is gone. */
static void each_standby_goes_to_one_thread(void)
{
    static uma_standbys_t standbys;
    pthread_t threads[3];
    start_lean_machine();
    for (size_t i = 0; i < LENGTH(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, take_standbys, &standbys), 0);
    for (int round = 0; round < 150; round++)
        use_standbys(&standbys, true);
    is_stocking = false;
    for (size_t i = 0; i < LENGTH(threads); i++)
        assert_int_equal(pthread_join(threads[i], NULL), 0);
    uma_release_standbys(&standbys, 0, UMA_CONTEXT_ALIVE);
    assert_true(fake_calls("cudaMallocManaged") > 0);
    assert_int_equal(fake_resources().managed_allocations, 0);
    assert_string_equal(fake_last_refusal(), "");
}

/* The general sweep has a fixed room, and so no standby, and no read-only block of 2 MiB. */
static void no_failed_call_costs_a_block_or_a_standby(void)
{
    skip_without_managed_memory();
    start_lean_machine();
    size_t nth = 0;
    do {
        batch_t *table = new_batch(plain_arena(.max_bytes = 16 * MIB), 1, TRACT_BYTES);
        arena_t *arena = table->arena;
        on_host(table, ALLOCATE);
        assert_ok(arena_promise(arena, table->blocks[0], ARENA_KERNELS_ONLY_READ));
        assert_ok(arena_advise(arena, NULL, 0, ARENA_ACCESSED_BY_DEVICE));
        fake_fail_nth(FAKE_CUDA_CALLS, ++nth);
        assert_true(!arena_to_device(arena, 0) || !arena_to_device(arena, 0));
        assert_true(!arena_sync(arena, 0) || !arena_sync(arena, 0));
        assert_true(!arena_to_host(arena, 0) || !arena_to_host(arena, 0));
        assert_true(!arena_trim(arena) || !arena_trim(arena));
        nth = fake_stop_failing() ? nth : 0;
        assert_cuda(cudaPeekAtLastError());
        end_batch(table);
        assert_int_equal(fake_resources().managed_allocations, 0);
    } while (nth);
}

/* ---- Room that is granted inside a launch ---- */

static void granted_room_costs_one_fault_for_each_2_mib(void)
{
    arena_t *arena = followed_arena(0);
    batch_t *batch = new_batch(arena, 48, TRACT_BYTES);
    assert_int_equal(calls_while_growing(batch, "cudaMemAdvise"), 0);
    /* The first segment's one spare tract is granted as it is. */
    assert_in_range(fake_take_migration().device_faults, 1, 32 + 17);
    assert_ok(arena_to_host(arena, 0));

    /* The advice ends with the trip, or the host would now fault for each 4 KiB. */
    on_host(batch, VERIFY);
    assert_ok(arena_to_device(arena, 0));
    in_kernel(batch, VERIFY);
    fake_take_migration();
    on_host(batch, VERIFY);
    assert_in_range(fake_take_migration().host_faults, 1, 17 * batch->count);
    assert_ok(arena_to_host(arena, 0));
    end_batch(batch);
}

static void the_arenas_advice_reaches_granted_room_after_the_launch(void)
{
    arena_t *arena = followed_arena(0);
    batch_t *batch = new_batch(arena, 1, 48 * MIB);
    assert_ok(arena_advise(arena, NULL, 0, ARENA_ACCESSED_BY_HOST));
    assert_int_equal(calls_while_growing(batch, "cudaMemAdvise"), 0);
    fake_take_hints(NULL, 0);
    assert_ok(arena_sync(arena, 0));
    assert_true(is_in_force(batch->blocks[0], cudaMemAdviseSetAccessedBy, FAKE_CPU));
    assert_ok(arena_to_host(arena, 0));
    end_batch(batch);
}

static void advice_for_a_block_in_granted_room_is_kept(void)
{
    arena_t *arena = followed_arena(0);
    batch_t *batch = new_batch(arena, 1, 48 * MIB);
    calls_while_growing(batch, "cudaMemAdvise");
    fake_take_hints(NULL, 0);
    assert_ok(arena_advise(arena, batch->blocks[0], MIB, ARENA_PREFER_HOST));
    assert_ok(arena_to_host(arena, 0));
    assert_true(is_in_force(batch->blocks[0], cudaMemAdviseSetPreferredLocation, FAKE_CPU));
    end_batch(batch);
}

/* No call of the library's need come between such a launch and the host's reading. */
static void a_bare_launch_leaves_no_advice_that_slows_the_host(void)
{
    batch_t *batch = new_batch(followed_arena(0), 24, TRACT_BYTES);
    allocate_in_kernel(batch);
    fake_take_migration();
    on_host(batch, VERIFY);
    assert_in_range(fake_take_migration().host_faults, 1, 17 * batch->count);
    end_batch(batch);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(the_model_counts_a_fault_for_each_4_kib_after_read_mostly_advice),
        CHOSEN_AND_NAMED(the_owner_writes_without_faults_after_sharing),
        CHOSEN_AND_NAMED(the_host_writes_without_faults_to_a_block_that_kernels_only_read),
        CHOSEN_AND_NAMED(an_incremental_arena_sends_a_read_only_block_once),
        CHOSEN_AND_NAMED(sharing_leaves_exactly_the_programs_advice),
        CHOSEN_AND_NAMED(the_librarys_own_advice_splits_no_block_of_the_drivers),
        CHOSEN_AND_NAMED(all_that_the_host_built_comes_back),
        CHOSEN_AND_NAMED(a_block_that_the_host_never_touched_still_needs_memory),
        CHOSEN_AND_NAMED(standbys_are_in_proportion_and_a_trim_releases_them),
        CHOSEN_AND_NAMED(standbys_stay_within_max_bytes),
        CHOSEN_AND_NAMED(a_launch_uses_up_the_standbys_before_it_allocates),
        CHOSEN_AND_NAMED(a_sync_replaces_the_standbys_that_a_launch_took),
        TEST_ON(each_standby_goes_to_one_thread, HOPPER, MANAGED),
        CHOSEN_AND_NAMED(no_failed_call_costs_a_block_or_a_standby),
        CHOSEN_AND_NAMED(granted_room_costs_one_fault_for_each_2_mib),
        CHOSEN_AND_NAMED(the_arenas_advice_reaches_granted_room_after_the_launch),
        CHOSEN_AND_NAMED(advice_for_a_block_in_granted_room_is_kept),
        TEST_ON(a_bare_launch_leaves_no_advice_that_slows_the_host, HOPPER, MANAGED),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
