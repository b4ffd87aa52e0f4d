/* The edge cases of the redirected calls. This file is compiled with the forced header. */
#include <errno.h>
#include <malloc.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <wchar.h>

#include <cmocka.h>
#include <umarena/arena.h>

/* glibc declares these only from C23 on, or when fortifying. */
void free_sized(void *block, size_t size);
void free_aligned_sized(void *block, size_t alignment, size_t size);
int __asprintf_chk(char **result, int fortify, const char *format, ...);
int __vasprintf_chk(char **result, int fortify, const char *format, va_list arguments);

enum { MAX_BYTES = 64 << 20 };

/* Volatile, or the compiler rejects the calls that pass it. */
static const volatile size_t largest = SIZE_MAX;
static arena_t *arena;

static int use_new_arena(void **state)
{
    (void)state;
    arena = arena_create(&(arena_options_t){
        .backend = ARENA_HOST, .max_bytes = MAX_BYTES, .flags = ARENA_UNTRACKED});
    arena_use(arena);
    return arena ? 0 : -1;
}

static int expect_no_live_blocks(void **state)
{
    (void)state;
    arena_stats_t stats;
    const int clean = arena_stats(arena, &stats) == ARENA_OK && stats.live_blocks == 0;
    arena_use(NULL);
    arena_destroy(arena);
    return clean ? 0 : -1;
}

static FILE *file_holding(const char *bytes, size_t size)
{
    FILE *file = tmpfile();
    assert_non_null(file);
    assert_int_equal(fwrite(bytes, 1, size, file), size);
    assert_int_equal(fseek(file, 0, SEEK_SET), 0);
    return file;
}

static void expect_block(void *block, size_t alignment, size_t size)
{
    assert_ptr_equal(arena_of(block), arena);
    assert_int_equal((uintptr_t)block % alignment, 0);
    assert_true(malloc_usable_size(block) >= size);
    free(block);
}

static void expect_text(char *text, const char *expected)
{
    assert_string_equal(text, expected);
    expect_block(text, 1, strlen(expected) + 1);
}

static void expect_failure(void *block, int expected_errno)
{
    const int error = errno;
    assert_null(block);
    assert_int_equal(error, expected_errno);
    free(block);
    errno = 0;
}

static void aligned_calls_align(void **state)
{
    (void)state;
    const size_t unit = (size_t)getpagesize();
    const volatile size_t odd_alignment = 48;
    for (size_t alignment = sizeof(void *); alignment <= 1 << 24; alignment *= 2) {
        void *block = NULL;
        assert_int_equal(posix_memalign(&block, alignment, 100), 0);
        expect_block(aligned_alloc(alignment, alignment), alignment, alignment);
        expect_block(memalign(alignment, 100), alignment, 100);
        expect_block(block, alignment, 100);
    }
    expect_block(memalign(odd_alignment, 1), 64, 1);
    expect_block(valloc(1), unit, 1);
    expect_block(pvalloc(unit + 1), unit, 2 * unit);
}

static void posix_memalign_fails_by_its_result_alone(void **state)
{
    (void)state;
    void *block = &block;
    errno = EDOM;
    assert_int_equal(posix_memalign(&block, 24, 8), EINVAL);
    assert_int_equal(posix_memalign(&block, 2, 8), EINVAL);
    assert_int_equal(posix_memalign(&block, 64, largest), ENOMEM);
    assert_int_equal(errno, EDOM);
    assert_ptr_equal(block, &block);
}

static void bad_sizes_and_alignments_give_null(void **state)
{
    (void)state;
    const volatile size_t odd_alignment = 48;
    expect_failure(reallocarray(NULL, largest / 2 + 2, 2), ENOMEM);
    expect_failure(pvalloc(largest), ENOMEM);
    expect_failure(aligned_alloc(odd_alignment, 96), EINVAL);
    expect_failure(memalign(largest, 1), EINVAL);
}

static void sized_frees_release_the_block(void **state)
{
    (void)state;
    free_sized(malloc(10), 10);
    free_aligned_sized(aligned_alloc(64, 64), 64, 64);
}

static void duplicates_stop_where_they_should(void **state)
{
    (void)state;
    const char unterminated[3] = {'a', 'b', 'c'};
    expect_text(strndup(unterminated, sizeof unterminated), "abc");
    expect_text(strndup("abc", 0), "");
    expect_text(strndup("abc", largest), "abc");

    wchar_t *wide = wcsdup(L"wide");
    assert_memory_equal(wide, L"wide", sizeof L"wide");
    expect_block(wide, sizeof *wide, sizeof L"wide");
}

static void getline_keeps_nul_bytes_and_an_unfinished_last_line(void **state)
{
    (void)state;
    FILE *file = file_holding("a\0b\n\nend", 8);
    char *line = NULL;
    size_t capacity = 12345; /* means nothing beside a NULL line */
    assert_int_equal(getline(&line, &capacity, file), 4);
    assert_memory_equal(line, "a\0b\n", 5);
    assert_true(malloc_usable_size(line) >= capacity);
    assert_int_equal(getline(&line, &capacity, file), 1);
    assert_int_equal(getline(&line, &capacity, file), 3);
    assert_int_equal(getline(&line, &capacity, file), -1);
    assert_true(feof(file));
    expect_text(line, "end");

    assert_int_equal(getline(NULL, &capacity, file), -1);
    assert_int_equal(errno, EINVAL);
    fclose(file);
}

static void getline_moves_a_libc_buffer_in_even_if_the_line_fits(void **state)
{
    (void)state;
    FILE *file = file_holding("a\n", 2);
    size_t capacity = 4096;
    char *line = getcwd(NULL, capacity);
    assert_null(arena_of(line));
    assert_int_equal(getline(&line, &capacity, file), 2);
    expect_text(line, "a\n");
    fclose(file);
}

static void text_too_long_for_the_arena_fails_and_spares_the_buffer(void **state)
{
    (void)state;
    FILE *file = file_holding("", 0);
    assert_int_equal(ftruncate(fileno(file), 2 * (off_t)MAX_BYTES), 0);
    char *line = strdup("kept");
    size_t capacity = sizeof "kept";
    assert_int_equal(getline(&line, &capacity, file), -1);
    assert_int_equal(errno, ENOMEM);
    assert_int_equal(capacity, sizeof "kept");
    expect_text(line, "kept");
    fclose(file);

    assert_int_equal(asprintf(&line, "%*s", 2 * MAX_BYTES, ""), -1);
    expect_failure(line, ENOMEM);
}

static int format_fortified(char **result, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const int length = __vasprintf_chk(result, 1, format, arguments);
    va_end(arguments);
    return length;
}

static void asprintf_formats_plain_and_fortified(void **state)
{
    (void)state;
    char *text;
    assert_int_equal(asprintf(&text, "%s", ""), 0);
    expect_text(text, "");
    assert_int_equal(__asprintf_chk(&text, 1, "%s-%d", "a", 12), 4);
    expect_text(text, "a-12");
    assert_int_equal(format_fortified(&text, "%.1f", 2.5), 3);
    expect_text(text, "2.5");

    assert_int_equal(asprintf(&text, "%ls", L"\x100"), -1); /* not in the C locale */
    expect_failure(text, EILSEQ);
}

static void what_libc_allocates_is_sized_moved_and_freed(void **state)
{
    (void)state;
    free(realpath("/", NULL));
    char *path = realpath("/", NULL);
    assert_null(arena_of(path));
    assert_true(malloc_usable_size(path) >= sizeof "/");
    expect_text(reallocarray(path, 10, 10), "/");
    assert_int_equal(malloc_usable_size(NULL), 0);
}

static void recycled_blocks_hold_no_stale_pointer(void **state)
{
    (void)state;
    enum { COUNT = 8, SIZE = COUNT * sizeof(void *) };
    const char **stale = malloc(SIZE);
    assert_non_null(stale);
    for (size_t i = 0; i < COUNT; i++)
        ((const char *volatile *)stale)[i] = "a literal";
    size_t found = 0;
    assert_int_equal(arena_find_escapes(arena, NULL, 0, &found), ARENA_OK);
    assert_int_equal(found, COUNT);
    const uintptr_t address = (uintptr_t)stale;
    free((void *)stale);

    void *recycled = aligned_alloc(16, SIZE);
    assert_int_equal((uintptr_t)recycled, address);
    assert_int_equal(arena_find_escapes(arena, NULL, 0, &found), ARENA_OK);
    assert_int_equal(found, 0);
    free(recycled);
}

#define IN_NEW_ARENA(test)                                                                         \
    cmocka_unit_test_setup_teardown(test, use_new_arena, expect_no_live_blocks)

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_NEW_ARENA(aligned_calls_align),
        IN_NEW_ARENA(posix_memalign_fails_by_its_result_alone),
        IN_NEW_ARENA(bad_sizes_and_alignments_give_null),
        IN_NEW_ARENA(sized_frees_release_the_block),
        IN_NEW_ARENA(duplicates_stop_where_they_should),
        IN_NEW_ARENA(getline_keeps_nul_bytes_and_an_unfinished_last_line),
        IN_NEW_ARENA(getline_moves_a_libc_buffer_in_even_if_the_line_fits),
        IN_NEW_ARENA(text_too_long_for_the_arena_fails_and_spares_the_buffer),
        IN_NEW_ARENA(asprintf_formats_plain_and_fortified),
        IN_NEW_ARENA(what_libc_allocates_is_sized_moved_and_freed),
        IN_NEW_ARENA(recycled_blocks_hold_no_stale_pointer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
