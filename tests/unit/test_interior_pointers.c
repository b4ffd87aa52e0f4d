/* Outside debug mode too, realloc and usable_size know where a block starts. */
#include "core/page_sets.h"
#include "interface.h"

static void count_bad_frees(arena_status_t status, const char *message, void *count)
{
    assert_status(status, ARENA_ERR_BAD_FREE);
    assert_contains(message, "interior free");
    ++*(size_t *)count;
}

/* Asks for a size that a block of `bytes` would take in place. */
static void assert_is_no_block(arena_t *arena, char *address, size_t bytes)
{
    size_t bad_frees = 0;
    arena_set_error_handler(count_bad_frees, &bad_frees);
    assert_no_result(arena_realloc(arena, address, bytes - 4), EINVAL, "interior free");
    assert_int_equal(arena_usable_size(arena, address), 0);
    assert_int_equal(bad_frees, 1);
    arena_set_error_handler(NULL, NULL);
}

static void realloc_reports_a_pointer_into_a_block(void)
{
    arena_t *arena = plain_arena(.kernel_bytes = 0);
    for (uint32_t size_class = 0; size_class <= UMA_CLASSES; size_class++) {
        const size_t bytes =
            size_class < UMA_CLASSES ? uma_class_bytes(size_class) : 2 * PAGE_BYTES;
        char *block = stamped_block(arena, bytes, size_class);
        assert_is_no_block(arena, block + 1, bytes);
        for (size_t offset = UMA_GRAIN; offset < bytes; offset += UMA_GRAIN)
            assert_is_no_block(arena, block + offset, bytes);
        assert_ptr_equal(arena_realloc(arena, block, bytes - 4), block);
    }
    check_and_destroy(arena);
}

static void realloc_reports_a_pointer_past_a_pages_last_block(void)
{
    enum { BYTES = 48 };
    arena_t *arena = plain_arena(.kernel_bytes = 0);
    char *block = stamped_block(arena, BYTES, 0);
    char *page = block - uma_offset_in_page(block);
    assert_is_no_block(arena, page + PAGE_BYTES / BYTES * BYTES, BYTES);
    check_and_destroy(arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST_ON(realloc_reports_a_pointer_into_a_block, HOPPER, HOST),
        TEST_ON(realloc_reports_a_pointer_into_a_block, HOPPER, MIRROR),
        TEST_ON(realloc_reports_a_pointer_past_a_pages_last_block, HOPPER, HOST),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
