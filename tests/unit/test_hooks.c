/* The default arena, arena_use, and the hooks with libc's signatures. */
#include <sys/mman.h>
#include <unistd.h>

#include "errands.h"
#include "interface.h"

static void the_default_arena_is_made_on_first_use_and_stays(void)
{
    umarena_free(NULL);
    assert_null(arena_use(NULL));
    assert_int_equal(fake_calls(NULL), 0);

    char *text = umarena_strdup("kept");
    arena_t *arena = arena_default();
    assert_ptr_equal(arena_of(text), arena);
    assert_ptr_equal(arena_default(), arena);
    arena_destroy(arena);
    assert_contains(arena_last_error(), "never destroyed");
    assert_string_equal(text, "kept");
    assert_ok(arena_reset(arena));
    assert_ptr_equal(arena_of(umarena_malloc(1)), arena);
}

static void hooks_fail_until_the_default_arena_can_be_made(void)
{
    char *from_libc = stamp(malloc(10), 10, 1);
    assert_int_equal(setenv("ARENA_BACKEND", "pinned", 1), 0);
    assert_no_result(arena_default(), ENOTSUP, "needs a GPU");
    assert_no_result(umarena_malloc(1), ENOTSUP, "needs a GPU");
    assert_no_result(umarena_calloc(1, 1), ENOTSUP, "needs a GPU");
    assert_no_result(umarena_strdup("text"), ENOTSUP, "needs a GPU");
    assert_no_result(umarena_realloc(from_libc, 20), ENOTSUP, "needs a GPU");

    assert_int_equal(unsetenv("ARENA_BACKEND"), 0);
    assert_true(is_stamped(umarena_realloc(from_libc, 20), 10, 1));
}

static void *expect_the_default(void *unused)
{
    assert_ptr_equal(arena_of(umarena_malloc(1)), arena_default());
    return unused;
}

static void arena_use_steers_the_calling_thread_alone(void)
{
    arena_t *first = create_arena(NULL), *second = create_arena(NULL);
    assert_null(arena_use(first));
    assert_ptr_equal(arena_of(umarena_malloc(1)), first);
    on_another_thread(expect_the_default, NULL);

    assert_ptr_equal(arena_use(second), first);
    assert_ptr_equal(arena_of(umarena_calloc(1, 1)), second);
    assert_ptr_equal(arena_of(umarena_strdup("text")), second);
    assert_ptr_equal(arena_of(umarena_realloc(NULL, 1)), second);
    assert_ptr_equal(arena_use(NULL), second);
    expect_the_default(NULL);

    arena_use(first);
    check_and_destroy(second);
    assert_ptr_equal(arena_of(umarena_malloc(1)), first);
    check_and_destroy(first);
    expect_the_default(NULL);

    arena_use(first);
    assert_no_result(umarena_malloc(1), EINVAL, "a destroyed one");
}

static void hooks_have_the_signatures_of_libc(void)
{
    const struct {
        __typeof__(malloc) *allocate;
        __typeof__(calloc) *clear;
        __typeof__(realloc) *resize;
        __typeof__(strdup) *duplicate;
        __typeof__(free) *release;
    } hooks = {umarena_malloc, umarena_calloc, umarena_realloc, umarena_strdup, umarena_free};
    char *text = hooks.resize(hooks.duplicate("text"), 100);
    assert_string_equal(text, "text");
    hooks.release(text);
    assert_no_result(hooks.allocate(GIB << 20), ENOMEM, "\"default\"");
    assert_no_result(hooks.clear(GIB, MIB), ENOMEM, "max_bytes");
    assert_int_equal(stats_of(arena_default()).live_blocks, 0);
}

static void free_and_realloc_follow_the_block_to_its_arena(void)
{
    arena_t *home = create_arena(NULL), *used = create_arena(NULL);
    arena_use(used);
    FOR_EACH_SIDE(side)
    {
        char *block = umarena_realloc(stamp(block_from(side, home, 100), 100, 1), MIB);
        assert_ptr_equal(arena_of(block), home);
        assert_true(is_stamped(block, 100, 1));
        umarena_free(block);
        umarena_free(block_from(side, home, 100));
    }
    umarena_free(malloc(100));
    assert_int_equal(stats_of(home).live_blocks + stats_of(used).live_blocks, 0);
    check_and_destroy(home);
    check_and_destroy(used);
}

static void realloc_moves_a_libc_block_into_the_arena(void)
{
    static const size_t sizes[][2] = {{100, 0}, {100, 10}, {100, 100}, {100, MIB}, {MIB, 100}};
    for (size_t i = 0; i < LENGTH(sizes); i++) {
        const size_t from = sizes[i][0], to = sizes[i][1];
        char *from_libc = stamp(malloc(from), from, i);
        assert_no_result(umarena_realloc(from_libc, SIZE_MAX), ENOMEM, "max_bytes");
        char *moved = umarena_realloc(from_libc, to);
        assert_ptr_equal(arena_of(moved), arena_default());
        assert_true(is_stamped(moved, from < to ? from : to, i));
    }
}

/* Stale bytes would look like escaped pointers. */
static void hooks_never_hand_out_stale_bytes(void)
{
    arena_t *arena = create_arena(NULL);
    arena_use(arena);
    for (size_t size = 16; size <= MIB; size *= 2)
        memset(stamped_block(arena, size, 0), 0xFF, size);
    assert_ok(arena_reset(arena));

    char *block = umarena_malloc(8);
    for (size_t size = 8; size < MIB; size += size / 2) {
        assert_true(is_filled(block, size, 0));
        block = umarena_realloc(block, size + size / 2);
    }
    check_and_destroy(arena);
}

static void unzeroed_hooks_leave_new_bytes_alone(void)
{
    static const unsigned flags[] = {0, ARENA_UNZEROED, ARENA_UNZEROED | ARENA_DEBUG};
    for (size_t i = 0; i < LENGTH(flags); i++) {
        arena_t *arena = create_arena(&(arena_options_t){.flags = flags[i] | ARENA_UNTRACKED});
        arena_use(arena);
        const uint8_t expected = flags[i] == ARENA_UNZEROED ? 0xFF : 0;
        for (size_t size = 64; size <= MIB; size *= 4) {
            for (int block = 0; block < 2; block++)
                memset(umarena_malloc(size), 0xFF, size);
            assert_ok(arena_reset(arena));
            assert_true(is_filled(umarena_malloc(size), size, expected));
            assert_true(is_filled(umarena_calloc(1, size), size, 0));
            assert_ok(arena_reset(arena));
        }
        check_and_destroy(arena);
    }
}

static void a_huge_block_is_zeroed_without_being_touched(void)
{
    const size_t size = 1024 * MIB, system_page = (size_t)sysconf(_SC_PAGESIZE);
    arena_t *arena = create_arena(&(arena_options_t){.flags = ARENA_UNTRACKED});
    arena_use(arena);
    unsigned char *pages = malloc(size / system_page);
    for (int round = 0; round < 2; round++) {
        char *block = umarena_malloc(size);
        size_t resident = 0;
        assert_int_equal(mincore(block, size, pages), 0);
        for (size_t i = 0; i < size / system_page; i++)
            resident += (pages[i] & 1) * system_page;
        assert_in_range(resident, 0, 4 * MIB);
        assert_true(!block[0] && !block[size / 2] && !block[size - 1]);
        block[0] = block[size / 2] = block[size - 1] = 1;
        umarena_free(block);
    }
    free(pages);
    check_and_destroy(arena);
}

static void allocate_through_hooks(void *parents_default)
{
    char *text = umarena_strdup("child");
    arena_destroy(parents_default);
    assert_string_equal(text, "child");
    assert_int_equal(arena_backend(arena_of(text)), ARENA_HOST);
    assert_contains(arena_backend_reason(arena_default()), "fork");
    _exit(0);
}

static void a_forked_child_gets_a_default_arena_of_its_own(void)
{
    char *text = umarena_strdup("parent");
    assert_int_equal(arena_device(arena_of(text)), 0);
    arena_use(arena_default());
    const child_t child = run_in_child(allocate_through_hooks, arena_default());
    assert_string_equal(child.output, "");
    assert_int_equal(child.exit_status, 0);
    assert_string_equal(text, "parent");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(the_default_arena_is_made_on_first_use_and_stays),
        TEST_ON(hooks_fail_until_the_default_arena_can_be_made, NO_DRIVER, AUTO),
        TEST(arena_use_steers_the_calling_thread_alone),
        TEST(hooks_have_the_signatures_of_libc),
        ON_EACH_BACKEND(free_and_realloc_follow_the_block_to_its_arena),
        TEST(realloc_moves_a_libc_block_into_the_arena),
        ON_EACH_BACKEND(hooks_never_hand_out_stale_bytes),
        ON_EACH_BACKEND(unzeroed_hooks_leave_new_bytes_alone),
        TEST_ON(a_huge_block_is_zeroed_without_being_touched, HOPPER, HOST),
        TEST_ON(a_huge_block_is_zeroed_without_being_touched, HOPPER, MIRROR),
        TEST(a_forked_child_gets_a_default_arena_of_its_own),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
