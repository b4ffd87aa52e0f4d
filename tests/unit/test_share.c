/* arena_share, and exclusive calls that overlap. */
#include <sched.h>
#include <signal.h>

#include "core/mistakes.h"
#include "core/registry.h"
#include "errands.h"
#include "interface.h"

static batch_t *new_filled_batch(unsigned flags)
{
    batch_t *batch = new_batch(create_arena(&(arena_options_t){.flags = flags}), 100, 3000);
    on_host(batch, ALLOCATE);
    return batch;
}

static size_t traffic(arena_t *arena)
{
    const arena_stats_t stats = stats_of(arena);
    return stats.bytes_to_device + stats.bytes_to_host;
}

static void both_read(batch_t *batch)
{
    assert_int_equal(arena_owner(batch->arena), ARENA_ON_BOTH);
    on_host(batch, VERIFY);
    if (arena_device(batch->arena) >= 0)
        in_kernel(batch, VERIFY);
}

static void write_as_owner(batch_t *batch, arena_side_t side)
{
    assert_ok((side == ARENA_ON_HOST ? arena_to_host : arena_to_device)(batch->arena, 0));
    if (side == ARENA_ON_HOST)
        on_host(batch, RESTAMP);
    else if (arena_device(batch->arena) >= 0)
        in_kernel(batch, RESTAMP);
}

static void sharing_between_any_two_owners_moves_each_byte_once(void)
{
    for (int way = 0; way < 8; way++) {
        batch_t *batch = new_filled_batch(way / 4 ? ARENA_DEBUG : 0);
        arena_t *arena = batch->arena;
        write_as_owner(batch, ARENA_ON_HOST + way % 2);
        const size_t before = traffic(arena);
        assert_ok(arena_share(arena, 0));
        both_read(batch);
        const size_t shared = traffic(arena);
        assert_in_range(shared - before, 0, stats_of(arena).used_page_bytes);

        assert_ok(arena_share(arena, 0));
        write_as_owner(batch, ARENA_ON_HOST + way / 2 % 2);
        assert_int_equal(traffic(arena), shared);
        assert_ok(arena_to_host(arena, 0));
        end_batch(batch);
    }
}

static void what_kernels_made_is_shared_too(void)
{
    batch_t *batch = new_batch(create_arena(NULL), 50, 5000);
    assert_ok(arena_to_device(batch->arena, 0));
    launch_action(batch, ALLOCATE, 0);
    assert_ok(arena_share(batch->arena, 0));
    finish_action(batch);
    both_read(batch);
    write_as_owner(batch, ARENA_ON_HOST);
    end_batch(batch);
}

static void kernels_failures_are_reported_with_the_arena_shared(void)
{
    arena_t *arena = plain_arena(.kernel_bytes = PAGE_BYTES);
    assert_ok(arena_to_device(arena, 0));
    assert_null(run_errand(alloc_errand, (errand_t){.arena = arena, .size = MIB}));
    assert_status(arena_share(arena, 0), ARENA_ERR_KERNEL_OUT_OF_MEMORY);
    assert_int_equal(arena_owner(arena), ARENA_ON_BOTH);
    check_and_destroy(arena);
}

static void write_while_shared(void *flags)
{
    batch_t *batch = new_filled_batch(*(unsigned *)flags);
    assert_ok(arena_share(batch->arena, 0));
    *(volatile char *)batch->blocks[0] = 1;
}

static void a_write_by_either_side_faults(void)
{
    assert_int_equal(run_in_child(write_while_shared, &(unsigned){0}).signal, SIGSEGV);
    assert_contains(run_in_child(write_while_shared, &(unsigned){ARENA_DEBUG}).output,
                    "wrote to an arena that is shared");
    assert_int_equal(run_in_child(write_while_shared, &(unsigned){ARENA_UNGUARDED}).signal, 0);

    batch_t *batch = new_filled_batch(0);
    assert_ok(arena_share(batch->arena, 0));
    launch_action(batch, RESTAMP, 0);
    assert_status(arena_to_host(batch->arena, 0), ARENA_ERR_LOST);
    arena_destroy(batch->arena);
    free(batch);
}

static void a_shared_arena_refuses_writes_and_queues_frees(void)
{
    batch_t *batch = new_filled_batch(ARENA_DEBUG);
    arena_t *arena = batch->arena;
    char byte = 0;
    assert_ok(arena_share(arena, 0));
    assert_null_with(arena_alloc(arena, 1), EBUSY);
    assert_refused(arena_write(arena, batch->blocks[0], &byte, 1, 0), ARENA_ERR_OWNER, "shared");
    assert_refused(arena_copy(batch->blocks[0], &byte, 1, 0), ARENA_ERR_OWNER, "shared");
    assert_refused(arena_trim(arena), ARENA_ERR_OWNER, "shares");
    assert_ok(arena_read(arena, &byte, batch->blocks[0], 1, 0));
    assert_int_equal(byte, *(char *)batch->blocks[0]);

    arena_free(arena, batch->blocks[--batch->count]);
    both_read(batch);
    assert_ok(arena_to_host(arena, 0));
    assert_int_equal(stats_of(arena).live_blocks, batch->count);
    end_batch(batch);
}

static void the_next_owner_waits_for_every_reader(void)
{
    FOR_EACH_SIDE(side)
    {
        batch_t *batch = new_filled_batch(0);
        cudaStream_t first = new_stream(), second = new_stream();
        assert_ok(arena_share(batch->arena, first));
        assert_ok(arena_share(batch->arena, second));
        launch_action(batch, VERIFY, second);
        assert_ok((side == ARENA_ON_HOST ? arena_to_host : arena_to_device)(batch->arena, first));
        assert_int_equal(fake_pending(second), 0);
        finish_action(batch);
        assert_ok(arena_to_host(batch->arena, 0));
        end_batch(batch);
    }
}

static void *read_on_own_stream(void *context)
{
    const batch_t *batch = context;
    char copy[3000];
    cudaStream_t stream = new_stream();
    for (size_t i = 0; i < batch->count; i++) {
        assert_ok(arena_share(batch->arena, stream));
        assert_ok(arena_copy(copy, batch->blocks[i], sizeof copy, stream));
        assert_true(is_stamped(copy, sizeof copy, batch->seed + i));
        assert_true(is_stamped(batch->blocks[i], batch->size, batch->seed + i));
    }
    return NULL;
}

static void many_threads_name_streams_and_read_at_once(void)
{
    batch_t *batch = new_filled_batch(ARENA_DEBUG);
    pthread_t threads[4];
    for (size_t i = 0; i < LENGTH(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, read_on_own_stream, batch), 0);
    for (size_t i = 0; i < LENGTH(threads); i++)
        pthread_join(threads[i], NULL);
    assert_ok(arena_to_host(batch->arena, 0));
    end_batch(batch);
}

typedef struct {
    arena_t *arena;
    arena_status_t (*call)(arena_t *arena, arena_stream_t stream);
    arena_status_t status;
} caller_t;

static void *make_call(void *context)
{
    caller_t *caller = context;
    caller->status = caller->call(caller->arena, 0);
    return NULL;
}

static void count_overlap(arena_status_t status, const char *message, void *count)
{
    assert_int_equal(status, ARENA_ERR_OWNER);
    assert_contains(message, "overlapped another thread's exclusive call");
    ++*(int *)count;
}

/* Holding the lock keeps the first call under way until the second has begun. */
static void overlap(caller_t callers[2])
{
    uma_arena_t *state = uma_find_arena(callers[0].arena, __func__);
    pthread_t threads[2];
    uma_lock(state);
    for (size_t i = 0; i < 2; i++) {
        const uint64_t before = state->exclusive_calls;
        assert_int_equal(pthread_create(&threads[i], NULL, make_call, &callers[i]), 0);
        while (state->exclusive_calls == before)
            sched_yield();
    }
    uma_unlock(state);
    for (size_t i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
}

static void a_debug_arena_reports_exclusive_calls_that_overlap(void)
{
    arena_t *arena = create_arena(&(arena_options_t){.flags = ARENA_DEBUG});
    const struct {
        caller_t first, second;
        bool is_mistake;
    } pairs[] = {{{arena, arena_to_device, 0}, {arena, arena_to_device, 0}, true},
                 {{arena, arena_to_device, 0}, {arena, arena_to_device, 0}, false},
                 {{arena, arena_to_device, 0}, {arena, arena_to_host, 0}, true},
                 {{arena, arena_share, 0}, {arena, arena_share, 0}, false},
                 {{arena, arena_to_host, 0}, {arena, arena_share, 0}, true},
                 {{arena, arena_sync, 0}, {arena, arena_sync, 0}, true}};
    for (size_t i = 0; i < LENGTH(pairs); i++) {
        int reports = 0;
        caller_t callers[] = {pairs[i].first, pairs[i].second};
        assert_ok(arena_set_error_handler(count_overlap, &reports));
        overlap(callers);
        assert_ok(callers[0].status);
        assert_status(callers[1].status, pairs[i].is_mistake ? ARENA_ERR_OWNER : ARENA_OK);
        assert_int_equal(reports, pairs[i].is_mistake);
    }
    check_and_destroy(arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_EACH_BACKEND(sharing_between_any_two_owners_moves_each_byte_once),
        ON_GPU_BACKENDS(what_kernels_made_is_shared_too),
        ON_GPU_BACKENDS(kernels_failures_are_reported_with_the_arena_shared),
        TEST_ON(a_write_by_either_side_faults, HOPPER, MIRROR),
        ON_EACH_BACKEND(a_shared_arena_refuses_writes_and_queues_frees),
        ON_GPU_BACKENDS(the_next_owner_waits_for_every_reader),
        ON_GPU_BACKENDS(many_threads_name_streams_and_read_at_once),
        ON_EACH_BACKEND(a_debug_arena_reports_exclusive_calls_that_overlap),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
