/* arena_last_error() changes only when a call fails, whatever went wrong on the way to success. */
#include "interface.h"

/* A test's thread starts with no last error, so it is given one that must survive. */
static void leave_an_error(void)
{
    assert_refused(arena_reset(NULL), ARENA_ERR_INVALID, "arena_reset() got a NULL arena");
}

#define assert_error_is_unchanged()                                                                \
    assert_contains(arena_last_error(), "arena_reset() got a NULL arena")

static void creating_leaves_it_empty(void)
{
    arena_t *arena = arena_create(NULL);
    assert_non_null(arena);
    assert_string_equal(arena_last_error(), "");
    arena_destroy(arena);
}

static void falling_back_to_another_backend_keeps_it(void)
{
    leave_an_error();
    fake_fail_call("cuMemCreate", 0, 0);
    arena_t *arena = create_arena(NULL);
    assert_non_null(fake_stop_failing());
    assert_int_equal(arena_backend(arena), ARENA_PINNED);
    assert_error_is_unchanged();
    arena_destroy(arena);
}

static void growing_by_a_smaller_step_keeps_it(void)
{
    arena_t *arena = plain_arena(.kernel_bytes = 0);
    leave_an_error();
    fake_fail_call("mmap", 1, ENOMEM);
    assert_non_null(arena_alloc(arena, 64));
    assert_non_null(fake_stop_failing());
    assert_error_is_unchanged();
    check_and_destroy(arena);
}

/* A block that moves is offered half as much again, for which the cap leaves no space. */
static void reallocs_second_try_keeps_it_and_errno(void)
{
    arena_t *arena = plain_arena(.max_bytes = 13 * MIB);
    char *block = stamped_block(arena, 4 * MIB, 1);
    assert_ptr_equal(arena_alloc(arena, 64), block + 4 * MIB); /* so that it cannot grow in place */
    leave_an_error();
    errno = 0;
    char *moved = arena_realloc(arena, block, 4 * MIB + 1);
    assert_int_equal(errno, 0);
    assert_true(moved && moved != block && is_stamped(moved, 4 * MIB, 1));
    assert_error_is_unchanged();
    assert_no_result(arena_realloc(arena, moved, 14 * MIB), ENOMEM, "max_bytes");
    check_and_destroy(arena);
}

static void a_shrinking_realloc_that_cannot_move_keeps_it(void)
{
    arena_t *arena = plain_arena(.max_bytes = PAGE_BYTES);
    void *block = stamped_block(arena, 1024, 1);
    leave_an_error();
    assert_ptr_equal(arena_realloc(arena, block, 16), block);
    assert_error_is_unchanged();
    check_and_destroy(arena);
}

static void a_prefetch_that_is_left_out_keeps_it(void)
{
    arena_t *arena = plain_arena(.kernel_bytes = 0);
    cudaStream_t stream = new_stream();
    leave_an_error();
    assert_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    assert_ok(arena_prefetch(arena, NULL, 0, ARENA_ON_DEVICE, stream));
    assert_error_is_unchanged();
}

/* Fails each CUDA call of a reset in turn. The upload is among those that it can do without. */
static void a_resets_dropped_upload_keeps_it(void)
{
    size_t absorbed = 0;
    bool reached = true;
    for (size_t nth = 1; reached; nth++) {
        arena_t *arena = plain_arena(.kernel_bytes = MIB);
        batch_t *batch = new_batch(arena, 4, 48);
        take_turn(batch, ARENA_ON_DEVICE, ALLOCATE);
        leave_an_error();
        fake_fail_nth(FAKE_CUDA_CALLS, nth);
        const arena_status_t status = arena_reset(arena);
        reached = fake_stop_failing() != NULL;
        absorbed += reached && !status;
        if (status)
            assert_contains(arena_last_error(), "CUDA error");
        else
            assert_error_is_unchanged();
        arena_destroy(arena);
        free(batch);
    }
    assert_true(absorbed > 0);
}

static void fail_another_call(arena_status_t status, const char *message, void *unused)
{
    (void)status;
    (void)message;
    (void)unused;
    leave_an_error();
}

static void a_handlers_own_failure_does_not_replace_the_cause(void)
{
    arena_t *arena = plain_arena(.kernel_bytes = 0);
    int foreign = 0;
    arena_set_error_handler(fail_another_call, NULL);
    assert_no_result(arena_realloc(arena, &foreign, 8), EINVAL, "foreign free");
    check_and_destroy(arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_EACH_PROFILE(creating_leaves_it_empty),
        TEST_ON(falling_back_to_another_backend_keeps_it, MAXWELL, AUTO),
        TEST_ON(growing_by_a_smaller_step_keeps_it, HOPPER, HOST),
        TEST_ON(reallocs_second_try_keeps_it_and_errno, HOPPER, HOST),
        TEST_ON(a_shrinking_realloc_that_cannot_move_keeps_it, HOPPER, HOST),
        TEST_ON(a_prefetch_that_is_left_out_keeps_it, HOPPER, MANAGED),
        TEST_ON(a_resets_dropped_upload_keeps_it, HOPPER, MIRROR),
        TEST_ON(a_handlers_own_failure_does_not_replace_the_cause, HOPPER, HOST),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
