/* Kernels allocate past their room within one launch, however it was started and waited for. */
#include "errands.h"
#include "growth.h"

static void outgrow_the_room_with(size_t size, action_t action)
{
    batch_t *batch = overflowing_batch(growing_arena(), size);
    assert_ok(arena_to_device(batch->arena, 0));
    assert_true(stats_of(batch->arena).committed_bytes < batch->count * size);
    launch_action(batch, action, 0);
    assert_ok(arena_to_host(batch->arena, 0));
    finish_action(batch);
    assert_nothing_is_lost(batch);
    assert_kernels_waited(batch->arena);
    on_host(batch, RESTAMP);
    take_turn(batch, ARENA_ON_DEVICE, FREE);
    assert_int_equal(stats_of(batch->arena).live_blocks, 0);
    check_and_destroy(batch->arena);
    free(batch);
}

static void small_blocks_outgrow_the_room(void)
{
    outgrow_the_room_with(KIB, ALLOCATE);
    outgrow_the_room_with(32 * KIB, ALLOCATE);
}

static void runs_outgrow_the_room(void)
{
    outgrow_the_room_with(PAGE_BYTES, ALLOCATE);
    outgrow_the_room_with(MIB, ALLOCATE);
}

static void calloc_zeroes_grown_memory(void)
{
    outgrow_the_room_with(SMALL_BYTES, CALLOC);
    outgrow_the_room_with(RUN_BYTES, CALLOC);
}

static void a_default_arena_grows_many_times_over(void)
{
    start_lean_machine();
    batch_t *batch = new_batch(create_arena(NULL), 200, MIB);
    assert_ok(arena_to_device(batch->arena, 0));
    launch_action(batch, ALLOCATE, 0);
    end_growth(batch, 0);
}

static void the_first_request_may_be_larger_than_the_room(void)
{
    batch_t *batch = new_batch(growing_arena(), 1, 2 * FIRST_ROOM + 1);
    assert_ok(arena_to_device(batch->arena, 0));
    launch_action(batch, ALLOCATE, 0);
    end_growth(batch, 0);
}

static void realloc_may_outgrow_the_room(void)
{
    batch_t *batch = new_batch(growing_arena(), 2, SMALL_BYTES);
    on_host(batch, ALLOCATE);
    batch->new_size = FIRST_ROOM + 1;
    assert_ok(arena_to_device(batch->arena, 0));
    launch_action(batch, RESIZE, 0);
    end_growth(batch, 0);
}

/* Lanes of one warp ask for different things at once, and one answer may not serve them all. */
static void take_mixed_sizes(size_t thread, void *context)
{
    batch_t **batches = context;
    for (size_t i = 0; i < 4; i++)
        batch_kernel(thread, batches[(thread + i) % 4]);
}

static void mixed_sizes_outgrow_the_room_together(void)
{
    const size_t sizes[] = {48, 20000, RUN_BYTES + 1, 40 * MIB}, counts[] = {5000, 2000, 100, 2};
    batch_t *batches[4];
    start_lean_machine();
    arena_t *arena = create_arena(NULL);
    for (size_t i = 0; i < 4; i++)
        batches[i] = new_batch(arena, counts[i], sizes[i]);
    assert_ok(arena_to_device(arena, 0));
    launch(BATCH_THREADS, 0, take_mixed_sizes, batches);
    assert_ok(arena_to_host(arena, 0));
    for (size_t i = 0; i < 4; i++) {
        on_host(batches[i], FREE);
        free(batches[i]);
    }
    check_and_destroy(arena);
}

static void a_debug_arena_grows_and_guards_what_it_gained(void)
{
    arena_t *arena =
        create_arena(&(arena_options_t){.flags = ARENA_DEBUG, .max_bytes = MOST_BYTES});
    batch_t *batch = overflowing_batch(arena, 20000);
    assert_ok(arena_to_device(arena, 0));
    in_kernel(batch, ALLOCATE);
    for (size_t i = 0; i < batch->count; i += 10)
        assert_false(host_can_read(batch->blocks[i]));
    end_growth(batch, 0);
}

/* ---- Ways to launch ---- */

typedef struct {
    batch_t *batches[4];
    size_t threads_run;
} replays_t;

static void fill_the_next_batch(size_t thread, void *context)
{
    replays_t *replays = context;
    batch_kernel(thread, replays->batches[replays->threads_run++ / BATCH_THREADS]);
}

static void each_replay_of_a_graph_may_grow(void)
{
    arena_t *arena = growing_arena();
    cudaStream_t stream = new_stream();
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    replays_t replays = {0};
    assert_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    launch(BATCH_THREADS, stream, fill_the_next_batch, &replays);
    assert_cuda(cudaStreamEndCapture(stream, &graph));
    assert_cuda(cudaGraphInstantiateWithFlags(&executable, graph, 0));
    assert_ok(arena_to_device(arena, stream));
    for (size_t i = 0; i < LENGTH(replays.batches); i++) {
        replays.batches[i] = new_batch(arena, 6 * MIB / RUN_BYTES, RUN_BYTES);
        assert_cuda(cudaGraphLaunch(executable, stream));
    }
    assert_ok(arena_to_host(arena, stream));
    for (size_t i = 0; i < LENGTH(replays.batches); i++) {
        on_host(replays.batches[i], VERIFY);
        free(replays.batches[i]);
    }
    assert_cuda(cudaGraphExecDestroy(executable));
    assert_cuda(cudaGraphDestroy(graph));
    check_and_destroy(arena);
}

static void kernels_on_several_streams_grow(void)
{
    arena_t *arena = growing_arena();
    const cudaStream_t streams[] = {new_stream(), new_stream(), cudaStreamPerThread};
    batch_t *batches[LENGTH(streams)];
    for (size_t i = 0; i < LENGTH(streams); i++) {
        batches[i] = new_batch(arena, FIRST_ROOM / SMALL_BYTES, SMALL_BYTES);
        assert_ok(arena_to_device(arena, streams[i]));
        launch_action(batches[i], ALLOCATE, streams[i]);
    }
    assert_ok(arena_to_host(arena, streams[1]));
    for (size_t i = 0; i < LENGTH(streams); i++) {
        on_host(batches[i], VERIFY);
        free(batches[i]);
    }
    check_and_destroy(arena);
}

static void fill_a_batch_for_each_warp(size_t thread, void *context)
{
    batch_t **batches = context;
    batch_kernel(thread % BATCH_THREADS, batches[thread / BATCH_THREADS]);
}

static void one_kernel_grows_two_arenas(void)
{
    batch_t *batches[] = {overflowing_batch(growing_arena(), SMALL_BYTES),
                          overflowing_batch(growing_arena(), RUN_BYTES)};
    for (size_t i = 0; i < 2; i++)
        assert_ok(arena_to_device(batches[i]->arena, 0));
    launch(2 * BATCH_THREADS, 0, fill_a_batch_for_each_warp, batches);
    for (size_t i = 0; i < 2; i++)
        end_growth(batches[i], 0);
}

static void each_arena_grows_on_its_own_gpu(void)
{
    start_with_gpus(2);
    for (int device = 1; device >= 0; device--) {
        assert_cuda(cudaSetDevice(device));
        batch_t *batch = queue_growth(0);
        assert_cuda(cudaDeviceSynchronize());
        assert_int_equal(fake_resources().device_bytes[1 - device], 0);
        end_growth(batch, 0);
    }
}

static void a_bare_launch_grows(void)
{
    batch_t *batch = overflowing_batch(growing_arena(), SMALL_BYTES);
    in_kernel(batch, ALLOCATE);
    on_host(batch, VERIFY);
    assert_ptr_equal(arena_of(batch->blocks[batch->count - 1]), batch->arena);
    assert_ok(arena_sync(batch->arena, 0));
    assert_kernels_waited(batch->arena);
    end_batch(batch);
}

static void a_bare_launch_grows_after_a_round_trip(void)
{
    batch_t *batch = overflowing_batch(growing_arena(), RUN_BYTES);
    round_trip(batch->arena);
    in_kernel(batch, ALLOCATE);
    end_batch(batch);
}

/* ---- Ways to wait. Most hold the arena's lock meanwhile. ---- */

static void sync_arena(batch_t *batch)
{
    assert_ok(arena_sync(batch->arena, 0));
}

static void ask_for_stats(batch_t *batch)
{
    assert_int_equal(stats_of(batch->arena).kernel_live_blocks, batch->count + 1);
}

static void check_arena(batch_t *batch)
{
    assert_ok(arena_check(batch->arena));
}

static void reserve_more(batch_t *batch)
{
    assert_ok(arena_reserve(batch->arena, FIRST_ROOM + MIB));
}

static char *early_block;

static void read_a_block(batch_t *batch)
{
    char byte;
    assert_ok(arena_read(batch->arena, &byte, early_block, 1, 0));
}

static void synchronize_device(batch_t *batch)
{
    (void)batch;
    assert_cuda(cudaDeviceSynchronize());
}

static void a_kernel_grows_whichever_call_waits_for_it(void)
{
    void (*const waits[])(batch_t *) = {sync_arena,   ask_for_stats, check_arena,
                                        reserve_more, read_a_block,  synchronize_device};
    for (size_t i = 0; i < LENGTH(waits); i++) {
        batch_t *batch = overflowing_batch(growing_arena(), RUN_BYTES);
        assert_ok(arena_to_device(batch->arena, 0));
        early_block = kernel_alloc(batch->arena, 1);
        launch_action(batch, ALLOCATE, 0);
        waits[i](batch);
        assert_int_equal(blocks_held(batch), batch->count);
        end_growth(batch, 0);
    }
}

static void a_kernel_grows_while_a_reset_waits_for_it(void)
{
    batch_t *batch = queue_growth(0);
    assert_ok(arena_reset(batch->arena));
    assert_int_equal(blocks_held(batch), batch->count);
    assert_int_equal(stats_of(batch->arena).live_blocks, 0);
    take_turn(batch, ARENA_ON_DEVICE, CALLOC);
    end_batch(batch);
}

static void a_kernel_grows_while_destroy_waits_for_it(void)
{
    end_growth(queue_growth(0), 0);
    const fake_resources_t before = held_resources();
    batch_t *batch = queue_growth(0);
    arena_destroy(batch->arena);
    assert_int_equal(blocks_held(batch), batch->count);
    assert_resources_are(&before);
    free(batch);
}

/* ---- The host, before the next hand-over ---- */

static void grown_blocks_can_be_read_written_and_freed_at_once(void)
{
    static char copy[RUN_BYTES];
    batch_t *batch = queue_growth(0);
    arena_t *arena = batch->arena;
    assert_cuda(cudaDeviceSynchronize());
    for (size_t i = 0; i < batch->count; i++) {
        assert_ptr_equal(arena_of(batch->blocks[i]), arena);
        assert_ok(arena_read(arena, copy, batch->blocks[i], sizeof copy, 0));
        assert_true(has_stamp(copy, sizeof copy, batch->seed + i));
        stamp(copy, sizeof copy, batch->seed + i + 1);
        assert_ok(arena_write(arena, batch->blocks[i], copy, sizeof copy, 0));
    }
    batch->seed++;
    for (size_t i = 0; i < batch->count; i += 2) {
        arena_free(arena, batch->blocks[i]);
        batch->blocks[i] = NULL;
    }
    assert_ok(arena_to_host(arena, 0));
    drop_batch(batch);
}

static void *allocate_on_the_host(void *batch)
{
    on_host((batch_t *)batch, ALLOCATE);
    return NULL;
}

static batch_t *hosts_batch;
static pthread_t hosts_thread;
static bool host_has_begun;

static void begin_allocating_and_pause(void)
{
    if (!host_has_begun)
        assert_false(pthread_create(&hosts_thread, NULL, allocate_on_the_host, hosts_batch));
    host_has_begun = true;
    fake_pause_kernel();
}

static void both_sides_grow_the_arena_at_once(void)
{
    start_lean_machine();
    arena_t *arena = plain_arena(.name = "both");
    batch_t *batch = new_batch(arena, 400, RUN_BYTES);
    hosts_batch = new_batch(arena, 400, RUN_BYTES);
    assert_ok(arena_to_device(arena, 0));
    launch_fill(batch, (warps_options_t){.let_host_run = begin_allocating_and_pause});
    assert_cuda(cudaDeviceSynchronize());
    assert_true(host_has_begun);
    pthread_join(hosts_thread, NULL);
    assert_ok(arena_to_host(arena, 0));
    on_host(hosts_batch, VERIFY);
    free(hosts_batch);
    end_batch(batch);
}

/* ---- Where the memory comes from, and where it goes ---- */

static void the_room_grows_into_what_the_host_freed(void)
{
    arena_t *arena = growing_arena();
    assert_ok(arena_sync(arena, 0));
    batch_t *hosts = new_batch(arena, 20, MIB), *batch = overflowing_batch(arena, RUN_BYTES);
    on_host(hosts, SOIL);
    on_host(hosts, FREE_UNREAD);
    free(hosts);
    const size_t committed = stats_of(arena).committed_bytes;
    take_turn(batch, ARENA_ON_DEVICE, CALLOC);
    assert_int_equal(stats_of(arena).committed_bytes, committed);
    end_batch(batch);
}

static void a_second_launch_reuses_what_the_first_one_grew(void)
{
    batch_t *batch = overflowing_batch(growing_arena(), SMALL_BYTES);
    take_turn(batch, ARENA_ON_DEVICE, ALLOCATE);
    on_host(batch, FREE);
    take_turn(batch, ARENA_ON_DEVICE, ALLOCATE);
    const size_t committed = stats_of(batch->arena).committed_bytes;
    for (int i = 0; i < 3; i++) {
        on_host(batch, FREE);
        take_turn(batch, ARENA_ON_DEVICE, ALLOCATE);
    }
    assert_int_equal(stats_of(batch->arena).committed_bytes, committed);
    end_batch(batch);
}

static void trim_gives_grown_room_back(void)
{
    start_lean_machine();
    batch_t *batch = new_batch(plain_arena(.name = "trimmed"), 128, MIB);
    round_trip(batch->arena);
    const arena_stats_t first = stats_of(batch->arena);
    for (int i = 0; i < 2; i++) {
        take_turn(batch, ARENA_ON_DEVICE, ALLOCATE);
        take_turn(batch, i ? ARENA_ON_HOST : ARENA_ON_DEVICE, FREE);
        assert_ok(arena_trim(batch->arena));
        assert_true(stats_of(batch->arena).committed_bytes <= first.committed_bytes);
        round_trip(batch->arena);
        assert_int_equal(stats_of(batch->arena).kernel_bytes, first.kernel_bytes);
        assert_true(stats_of(batch->arena).committed_bytes <= first.committed_bytes);
    }
    check_and_destroy(batch->arena);
    free(batch);
}

static void stats_give_the_peak_and_the_wait(void)
{
    batch_t *batch = overflowing_batch(growing_arena(), RUN_BYTES);
    const size_t bytes = batch->count * batch->size;
    arena_free(batch->arena, block_from(ARENA_ON_DEVICE, batch->arena, RUN_BYTES));
    assert_int_equal(stats_of(batch->arena).kernel_peak_bytes, RUN_BYTES);
    assert_int_equal(stats_of(batch->arena).kernel_wait_microseconds, 0);

    const uint64_t start = warps_now();
    take_turn(batch, ARENA_ON_DEVICE, ALLOCATE);
    const size_t waited = stats_of(batch->arena).kernel_wait_microseconds;
    assert_in_range(waited, 1, (warps_now() - start) / 1000);
    on_host(batch, FREE);
    round_trip(batch->arena);
    assert_int_equal(stats_of(batch->arena).kernel_peak_bytes, bytes);
    assert_int_equal(stats_of(batch->arena).kernel_wait_microseconds, waited);
    check_and_destroy(batch->arena);
    free(batch);
}

static void reserving_saves_the_wait_and_does_not_stop_growth(void)
{
    batch_t *batch = overflowing_batch(growing_arena(), RUN_BYTES);
    assert_ok(arena_reserve(batch->arena, batch->count * batch->size));
    take_turn(batch, ARENA_ON_DEVICE, ALLOCATE);
    assert_int_equal(stats_of(batch->arena).kernel_wait_microseconds, 0);
    drop_batch(batch);

    batch = overflowing_batch(growing_arena(), RUN_BYTES);
    assert_ok(arena_reserve(batch->arena, FIRST_ROOM + MIB));
    take_turn(batch, ARENA_ON_DEVICE, ALLOCATE);
    end_batch(batch);
}

static void managed_memory_for_a_waiting_kernel_is_made_before_its_launch(void)
{
    skip_without_managed_memory();
    batch_t *batch = queue_growth(0);
    fake_fail_call("cudaMallocManaged", 0, 0);
    assert_int_equal(cudaDeviceSynchronize(), cudaSuccess);
    assert_null(fake_stop_failing());
    end_growth(batch, 0);
    assert_int_equal(fake_resources().managed_allocations, 0);
}

static void without_standbys_managed_memory_is_made_meanwhile(void)
{
    skip_without_managed_memory();
    batch_t *batch = overflowing_batch(growing_arena(), RUN_BYTES);
    fake_fail_call("cudaMallocManaged", 0, 0);
    assert_ok(arena_to_device(batch->arena, 0));
    assert_non_null(fake_stop_failing());
    launch_action(batch, ALLOCATE, 0);
    end_growth(batch, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST_ON(managed_memory_for_a_waiting_kernel_is_made_before_its_launch, HOPPER, AUTO),
        TEST_ON(without_standbys_managed_memory_is_made_meanwhile, HOPPER, AUTO),
        WHEREVER_IT_GROWS(small_blocks_outgrow_the_room),
        WHEREVER_IT_GROWS(runs_outgrow_the_room),
        TEST_ON(runs_outgrow_the_room, KEPLER, PINNED),
        ON_GPU_BACKENDS(calloc_zeroes_grown_memory),
        ON_GPU_BACKENDS(a_default_arena_grows_many_times_over),
        WHEREVER_IT_GROWS(the_first_request_may_be_larger_than_the_room),
        ON_GPU_BACKENDS(realloc_may_outgrow_the_room),
        WHEREVER_IT_GROWS(mixed_sizes_outgrow_the_room_together),
        TEST_ON(a_debug_arena_grows_and_guards_what_it_gained, HOPPER, MIRROR),
        ON_GPU_BACKENDS(each_replay_of_a_graph_may_grow),
        ON_GPU_BACKENDS(kernels_on_several_streams_grow),
        WHEREVER_IT_GROWS(one_kernel_grows_two_arenas),
        ON_GPU_BACKENDS(each_arena_grows_on_its_own_gpu),
        TEST_ON(a_bare_launch_grows, HOPPER, MANAGED),
        TEST_ON(a_bare_launch_grows_after_a_round_trip, HOPPER, MANAGED),
        ON_GPU_BACKENDS(a_kernel_grows_whichever_call_waits_for_it),
        ON_GPU_BACKENDS(a_kernel_grows_while_a_reset_waits_for_it),
        ON_GPU_BACKENDS(a_kernel_grows_while_destroy_waits_for_it),
        ON_GPU_BACKENDS(grown_blocks_can_be_read_written_and_freed_at_once),
        TEST_ON(both_sides_grow_the_arena_at_once, HOPPER, MANAGED),
        TEST_ON(both_sides_grow_the_arena_at_once, HOPPER, PINNED),
        ON_GPU_BACKENDS(the_room_grows_into_what_the_host_freed),
        ON_GPU_BACKENDS(a_second_launch_reuses_what_the_first_one_grew),
        ON_GPU_BACKENDS(trim_gives_grown_room_back),
        ON_GPU_BACKENDS(stats_give_the_peak_and_the_wait),
        ON_GPU_BACKENDS(reserving_saves_the_wait_and_does_not_stop_growth),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
