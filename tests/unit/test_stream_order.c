/* arena_alloc_async and arena_free_async. */
#include "errands.h"
#include "interface.h"
#include "resources.h"

static const size_t sizes[] = {0, 256, 3000, 40 * KIB, 300 * KIB, 20 * MIB};

static void nothing(void *unused)
{
    (void)unused;
}

/* It has work queued, which runs only for a wait that needs it. */
static cudaStream_t busy_stream(void)
{
    const cudaStream_t stream = new_stream();
    fake_stall(stream, true);
    assert_cuda(fake_launch(stream, nothing, NULL));
    return stream;
}

static char *take(arena_t *arena, size_t size, cudaStream_t stream)
{
    char *block = arena_alloc_async(arena, size, stream);
    if (!block)
        fail_msg("%s", arena_last_error());
    assert_int_equal((uintptr_t)block % 256, 0);
    return block;
}

static arena_t *arena_on_gpu(unsigned flags)
{
    arena_t *arena = create_arena(&(arena_options_t){.flags = flags});
    assert_ok(arena_to_device(arena, 0));
    return arena;
}

static void the_block_is_the_owners_and_comes_back_with_its_stream(void)
{
    static const unsigned kinds[] = {0, ARENA_DEBUG, ARENA_INCREMENTAL};
    for (size_t kind = 0; kind < LENGTH(kinds); kind++) {
        arena_t *arena = arena_on_gpu(kinds[kind]);
        const cudaStream_t stream = new_stream();
        errand_t writes[LENGTH(sizes)];
        for (size_t i = 0; i < LENGTH(sizes); i++) {
            writes[i] = (errand_t){.block = take(arena, sizes[i], stream),
                                   .size = sizes[i],
                                   .bytes = stamp(malloc(sizes[i] + 1), sizes[i], i)};
            launch(1, stream, write_errand, &writes[i]);
            assert_true(test_backend() != ARENA_MIRROR || !host_can_read(writes[i].block));
        }
        assert_ok(arena_to_host(arena, 0));
        for (size_t i = 0; i < LENGTH(sizes); i++) {
            assert_true(is_stamped(writes[i].block, sizes[i], i));
            assert_true(arena_usable_size(arena, writes[i].block) >= sizes[i]);
            arena_free(arena, writes[i].block);
            free((void *)writes[i].bytes);
        }
        assert_int_equal(stats_of(arena).live_blocks, 0);
        check_and_destroy(arena);
    }
}

static void a_kernel_may_free_the_block_and_its_own_may_be_freed(void)
{
    arena_t *arena = arena_on_gpu(0);
    for (size_t i = 0; i < LENGTH(sizes); i++) {
        kernel_free(arena, take(arena, sizes[i], 0));
        assert_ok(arena_free_async(arena, kernel_alloc(arena, sizes[i]), 0));
    }
    assert_ok(arena_to_host(arena, 0));
    assert_int_equal(stats_of(arena).live_blocks, 0);
    check_and_destroy(arena);
}

/* Sending a neighbour's shape too could undo what another thread sends at the same time. */
static void each_part_of_a_pending_run_is_shown_to_kernels_by_its_taker(void)
{
    arena_t *arena = arena_on_gpu(ARENA_UNTRACKED);
    const cudaStream_t busy = busy_stream();
    const size_t sizes_of_parts[] = {12 * MIB, 20 * MIB};
    char *whole = take(arena, 32 * MIB, busy), *parts[2];
    assert_ok(arena_free_async(arena, whole, busy));
    for (size_t i = 0; i < 2; i++) {
        const size_t sent = fake_activity().bytes_to_device;
        parts[i] = take(arena, sizes_of_parts[i], busy);
        assert_ptr_equal(parts[i], whole + i * sizes_of_parts[0]);
        assert_int_equal(
            fake_activity().bytes_to_device - sent,
            test_backend() == ARENA_MIRROR ? sizes_of_parts[i] / (64 * KIB) * sizeof(uint32_t) : 0);
    }
    kernel_free(arena, parts[1]);
    kernel_free(arena, parts[0]);
    assert_ok(arena_to_host(arena, 0));
    assert_int_equal(stats_of(arena).live_blocks, 0);
    check_and_destroy(arena);
}

static bool overlap(const char *a, const char *b, size_t size)
{
    return a <= b + size - (size != 0) && b <= a + size - (size != 0);
}

static void its_stream_reuses_a_block_at_once_and_others_when_it_has_passed(void)
{
    for (int on_gpu = 0; on_gpu < 2; on_gpu++)
        for (size_t i = 0; i < LENGTH(sizes); i++) {
            arena_t *arena = create_arena(&(arena_options_t){.flags = ARENA_UNTRACKED});
            const cudaStream_t busy = busy_stream(), other = new_stream();
            const size_t waits = fake_activity().stalled_waits;
            if (on_gpu)
                assert_ok(arena_to_device(arena, 0));
            char *block = take(arena, sizes[i], busy);
            assert_ok(arena_free_async(arena, block, busy));
            assert_ptr_equal(take(arena, sizes[i], busy), block);
            assert_ok(arena_free_async(arena, block, busy));
            for (size_t k = 0; k < (sizes[i] < MIB ? 300 : 2); k++)
                assert_false(overlap(take(arena, sizes[i], other), block, sizes[i]));
            assert_int_equal(fake_activity().stalled_waits, waits);

            assert_cuda(cudaStreamSynchronize(busy));
            bool is_reused = false;
            for (size_t k = 0; k < 600 && !is_reused; k++)
                is_reused = overlap(take(arena, sizes[i], other), block, sizes[i]);
            assert_true(is_reused);
            check_and_destroy(arena);
        }
}

static void a_debug_arena_does_not_blame_a_block_that_is_still_to_be_sealed(void)
{
    arena_t *arena = arena_on_gpu(ARENA_DEBUG);
    const cudaStream_t busy = busy_stream();
    for (size_t i = 0; i < LENGTH(sizes); i++)
        arena_free(arena, take(arena, sizes[i], busy));
    assert_ok(arena_to_host(arena, 0));
    assert_int_equal(stats_of(arena).live_blocks, 0);
    check_and_destroy(arena);
}

/* The trailer in the block is still that of its last holder, or none. Under a sanitizer an arena
 * without ARENA_DEBUG has trailers too. */
static void a_blocks_size_is_known_before_its_stream_has_sealed_it(void)
{
    for (unsigned flags = 0; flags <= ARENA_DEBUG; flags += ARENA_DEBUG) {
        arena_t *arena = arena_on_gpu(flags);
        const cudaStream_t busy = busy_stream();
        for (size_t size = 900; size < 904; size++) {
            char *block = take(arena, size, busy);
            assert_in_range(arena_usable_size(arena, block), size, flags ? size : 1024);
            assert_ok(arena_free_async(arena, block, busy));
            assert_cuda(cudaStreamSynchronize(busy));
        }
        check_and_destroy(arena);
    }
}

static void an_ordinary_free_during_the_trip_holds_the_block_back(void)
{
    arena_t *arena = arena_on_gpu(0);
    for (size_t i = 0; i < LENGTH(sizes) - 1; i++) {
        char *block = take(arena, sizes[i], 0);
        arena_free(arena, block);
        assert_ok(arena_check(arena));
        for (size_t k = 0; k < 300; k++)
            assert_false(overlap(take(arena, sizes[i], 0), block, sizes[i]));
    }
    check_and_destroy(arena);
}

static void a_loop_holds_no_more_memory_as_it_goes_on(void)
{
    enum { LIVE = 3, MOST = 24 << 20 };
    start_lean_machine();
    for (int way = 0; way < 4; way++) {
        arena_t *arena = create_arena(&(arena_options_t){.flags = ARENA_UNTRACKED});
        const cudaStream_t first = busy_stream(), second = way % 2 ? new_stream() : first;
        char *blocks[LIVE] = {0};
        if (way / 2)
            assert_ok(arena_to_device(arena, 0));
        size_t held_early = 0;
        for (size_t i = 0, size = 1; i < 6000; i++, size = size * 6364136223846793005 + 1) {
            if (i == 2000)
                held_early = stats_of(arena).committed_bytes;
            assert_ok(arena_free_async(arena, blocks[i % LIVE], second));
            blocks[i % LIVE] = take(arena, (size >> 30) % MOST >> i % 4 * 5, first);
            if (second != first)
                assert_cuda(cudaStreamSynchronize(second));
        }
        const arena_stats_t stats = stats_of(arena);
        assert_int_equal(stats.live_blocks, LIVE);
        assert_in_range(stats.committed_bytes, 0, held_early);
        assert_in_range(held_early, 0, 12 * MOST);
        check_and_destroy(arena);
    }
}

static void frees_alone_do_not_pile_up(void)
{
    arena_t *arena = plain_arena(.max_bytes = 64 * MIB);
    for (size_t i = 0; i < 200; i++) {
        char *block = arena_alloc(arena, i < 100 ? MIB : 40 * MIB);
        assert_non_null(block);
        assert_ok(arena_free_async(arena, block, 0));
    }
    assert_int_equal(stats_of(arena).live_blocks, 0);
    check_and_destroy(arena);
}

static void freed_temporaries_do_not_travel_back(void)
{
    arena_t *arena = arena_on_gpu(0);
    assert_ok(arena_free_async(arena, take(arena, 20 * MIB, 0), 0));
    assert_ok(arena_to_host(arena, 0));
    assert_int_equal(stats_of(arena).bytes_to_host, 0);
    check_and_destroy(arena);
}

static void a_stream_may_be_destroyed_while_the_host_is_the_owner(void)
{
    arena_t *arena = create_arena(NULL);
    const cudaStream_t stream = busy_stream();
    assert_ok(arena_free_async(arena, take(arena, 100, stream), stream));
    assert_cuda(cudaStreamDestroy(stream));
    round_trip(arena);
    assert_int_equal(stats_of(arena).live_blocks, 0);
    check_and_destroy(arena);
}

static void count_mistake(arena_status_t status, const char *message, void *count)
{
    assert_int_equal(status, ARENA_ERR_BAD_FREE);
    assert_non_null(strstr(message, " free: "));
    ++*(int *)count;
}

static void what_cannot_be_done_is_refused(void)
{
    int mistakes = 0;
    cudaGraph_t graph;
    arena_t *arena = arena_on_gpu(0);
    const cudaStream_t stream = busy_stream();
    char *block = take(arena, 1000, stream), *other = take(arena, 1000, stream);
    arena_set_error_handler(count_mistake, &mistakes);
    assert_no_result(arena_alloc_async(NULL, 1, 0), EINVAL, "arena_alloc_async()");
    assert_no_result(arena_alloc_async(arena, SIZE_MAX, 0), ENOMEM, "max_bytes");

    assert_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    assert_no_result(arena_alloc_async(arena, 1, stream), EIO, "captured");
    assert_status(arena_free_async(arena, block, stream), ARENA_ERR_CAPTURING);
    assert_cuda(cudaStreamEndCapture(stream, &graph));
    assert_cuda(cudaGraphDestroy(graph));

    assert_ok(arena_free_async(arena, NULL, stream));
    assert_ok(arena_free_async(arena, block, stream));
    assert_ok(arena_free_async(arena, other, stream));
    assert_status(arena_free_async(arena, block, stream), ARENA_ERR_BAD_FREE);
    assert_status(arena_free_async(arena, &mistakes, stream), ARENA_ERR_BAD_FREE);
    assert_int_equal(mistakes, 2);

    assert_ok(arena_share(arena, 0));
    assert_no_result(arena_alloc_async(arena, 1, 0), EBUSY, "shared");
    assert_cuda(cudaPeekAtLastError());
    check_and_destroy(arena);
}

static void without_a_gpu_they_act_at_once(void)
{
    arena_t *arena = arena_on_gpu(ARENA_DEBUG);
    char *block = stamp(take(arena, 1000, 0), 1000, 1);
    assert_ok(arena_to_host(arena, 0));
    assert_true(is_stamped(block, 1000, 1));
    assert_ok(arena_free_async(arena, block, 0));
    assert_int_equal(stats_of(arena).live_blocks, 0);
    check_and_destroy(arena);
}

static void *use_temporaries(void *arena)
{
    const cudaStream_t own = new_stream();
    for (size_t i = 0; i < 300; i++) {
        const cudaStream_t stream = i % 3 ? own : 0;
        const size_t size = sizes[1 + i % 4];
        uint64_t sent = (uintptr_t)&sent + i, seen = 0;
        char *block = take(arena, size, stream);
        assert_cuda(cudaMemcpyAsync(block + size - 8, &sent, 8, cudaMemcpyDefault, stream));
        assert_cuda(cudaMemcpyAsync(&seen, block + size - 8, 8, cudaMemcpyDefault, stream));
        assert_int_equal(seen, sent);
        assert_ok(arena_free_async(arena, block, stream));
    }
    return NULL;
}

static void threads_may_use_them_at_once(void)
{
    arena_t *arena = arena_on_gpu(0);
    pthread_t threads[4];
    for (size_t i = 0; i < LENGTH(threads); i++)
        assert_false(pthread_create(&threads[i], NULL, use_temporaries, arena));
    for (size_t i = 0; i < 20; i++)
        assert_ok(arena_check(arena));
    for (size_t i = 0; i < LENGTH(threads); i++)
        assert_false(pthread_join(threads[i], NULL));
    assert_int_equal(stats_of(arena).live_blocks, 0);
    check_and_destroy(arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_GPU_BACKENDS(the_block_is_the_owners_and_comes_back_with_its_stream),
        ON_GPU_BACKENDS(a_kernel_may_free_the_block_and_its_own_may_be_freed),
        ON_GPU_BACKENDS(each_part_of_a_pending_run_is_shown_to_kernels_by_its_taker),
        ON_GPU_BACKENDS(its_stream_reuses_a_block_at_once_and_others_when_it_has_passed),
        ON_GPU_BACKENDS(a_debug_arena_does_not_blame_a_block_that_is_still_to_be_sealed),
        ON_GPU_BACKENDS(a_blocks_size_is_known_before_its_stream_has_sealed_it),
        ON_GPU_BACKENDS(an_ordinary_free_during_the_trip_holds_the_block_back),
        ON_GPU_BACKENDS(a_loop_holds_no_more_memory_as_it_goes_on),
        ON_GPU_BACKENDS(frees_alone_do_not_pile_up),
        ON_GPU_BACKENDS(freed_temporaries_do_not_travel_back),
        ON_GPU_BACKENDS(a_stream_may_be_destroyed_while_the_host_is_the_owner),
        ON_GPU_BACKENDS(what_cannot_be_done_is_refused),
        TEST_ON(without_a_gpu_they_act_at_once, HOPPER, HOST),
        ON_GPU_BACKENDS(threads_may_use_them_at_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
