/* The host backend asks for huge pages where blocks are filled, and not where they are barely used.
 * The system's huge pages are off, so that the verdicts do not depend on how it is set up. */
#include "core/address_map.h"
#include "interface.h"
#include "resources.h"

#define HEAP_BYTES (192 * MIB)

static const size_t sizes[] = {32 * KIB, 200 * KIB, MIB, 6 * MIB, 20 * MIB};

static arena_t *arena_on_small_pages(void)
{
    forbid_huge_pages();
    return plain_arena(.kernel_bytes = 0);
}

static bool has_huge_pages(const void *block)
{
    return uma_segment_of(block)->memory.prefers_huge_pages;
}

/* Returns the bytes of those blocks that may lie on huge pages. */
static size_t take_blocks(arena_t *arena, size_t total, size_t size, size_t used)
{
    size_t huge = 0;
    for (size_t taken = 0; taken < total; taken += size) {
        char *block = arena_alloc(arena, size);
        assert_non_null(block);
        for (size_t offset = 0; offset < used; offset += SYSTEM_PAGE)
            block[offset] = 1;
        huge += has_huge_pages(block) ? size : 0;
    }
    return huge;
}

static void barely_used_blocks_get_none(void)
{
    for (size_t i = 0; i < LENGTH(sizes); i++) {
        arena_t *arena = arena_on_small_pages();
        assert_int_equal(take_blocks(arena, HEAP_BYTES, sizes[i], sizes[i] / 8), 0);
        check_and_destroy(arena);
    }
}

static void most_filled_blocks_get_them(void)
{
    for (size_t i = 0; i < LENGTH(sizes); i++) {
        arena_t *arena = arena_on_small_pages();
        assert_true(take_blocks(arena, HEAP_BYTES, sizes[i], sizes[i]) > HEAP_BYTES / 2);
        check_and_destroy(arena);
    }
}

static void the_choice_follows_a_program_that_changes(void)
{
    const size_t dense = 32 * MIB;
    arena_t *arena = arena_on_small_pages();
    assert_true(take_blocks(arena, dense, KIB, KIB) > dense / 2);
    assert_in_range(take_blocks(arena, HEAP_BYTES, MIB, SYSTEM_PAGE), 0, dense);
    assert_true(take_blocks(arena, HEAP_BYTES, MIB, MIB) > HEAP_BYTES / 2);
    check_and_destroy(arena);
}

static void a_trim_gives_them_up(void)
{
    arena_t *arena = arena_on_small_pages();
    take_blocks(arena, 40 * MIB, MIB, MIB);
    char *kept = arena_alloc(arena, MIB), *freed = arena_alloc(arena, MIB);
    assert_ptr_equal(uma_segment_of(kept), uma_segment_of(freed));
    assert_true(has_huge_pages(kept));
    arena_free(arena, freed);
    assert_ok(arena_trim(arena));
    assert_false(has_huge_pages(kept));
    check_and_destroy(arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST_ON(barely_used_blocks_get_none, HOPPER, HOST),
        TEST_ON(most_filled_blocks_get_them, HOPPER, HOST),
        TEST_ON(the_choice_follows_a_program_that_changes, HOPPER, HOST),
        TEST_ON(a_trim_gives_them_up, HOPPER, HOST),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
