/* What a profiler and compute-sanitizer are told, as heard by tests/sanitizers/nvtx_tool.c. */
#include <dlfcn.h>
#include <libgen.h>
#include <stdlib.h>
#include <unistd.h>

#include "errands.h"
#include "growth.h"
#include "platform/nvtx.h"
#include "sanitizers/nvtx_tool.h"

enum { SMALL = 21, RUN = 200000 };

static nvtx_heard_t *heard;

static void skip_without_nvtx(void)
{
    if (!uma_nvtx.push_range)
        skip_because("built without the toolkit's nvtx3 headers");
}

/* The tool lies beside this program. A relative path keeps the folders' names out of its own. */
static void attach(const char *tool)
{
    skip_without_nvtx();
    char *program = realpath("/proc/self/exe", NULL);
    assert_int_equal(chdir(dirname(program)), 0);
    free(program);
    setenv("NVTX_INJECTION64_PATH", tool, 1);
    void *library = dlopen(tool, RTLD_NOW);
    assert_non_null(library);
    heard = dlsym(library, "nvtx_heard");
}

static arena_t *create(unsigned flags)
{
    return create_arena(
        &(arena_options_t){.flags = flags, .name = "mesh", .kernel_bytes = 2 << 20});
}

static arena_t *create_watched(unsigned flags)
{
    if (!uma_nvtx.add_pool)
        skip_because("built without nvtx3/nvToolsExtMem.h");
    attach("./nvtx-sanitizer.so");
    return create(flags);
}

static bool covers(const span_t *spans, size_t count, const char *byte)
{
    for (size_t i = 0; i < count; i++)
        if (spans[i].start && byte >= spans[i].start && byte < spans[i].start + spans[i].bytes)
            return true;
    return false;
}

static bool is_reported(const char *byte)
{
    return covers(heard->pools, MAX_POOLS, byte) && !covers(heard->regions, MAX_REGIONS, byte);
}

static void expect_no_pool(void)
{
    for (size_t i = 0; i < MAX_POOLS; i++)
        assert_null(heard->pools[i].start);
}

static void expect_bounds(const char *block, size_t size)
{
    assert_true(!size || (!is_reported(block) && !is_reported(block + size - 1)));
    assert_true(is_reported(block + size));
}

static void finish(arena_t *arena)
{
    assert_int_equal(heard->pools_removed, 0);
    arena_destroy(arena);
    heard->pools_removed = 0;
    expect_no_pool();
    if (heard->complaint)
        fail_msg("%s", heard->complaint);
}

/* ---- Ranges ---- */

static void hand_overs_are_named_ranges(void)
{
    attach("./nvtx-profiler.so");
    arena_t *arena = create(0);
    arena_free(arena, arena_alloc(arena, SMALL));
    assert_ok(arena_to_device(arena, 0));
    assert_ok(arena_sync(arena, 0));
    expect_no_pool();
    assert_ok(arena_to_host(arena, 0));
    assert_string_equal(heard->domain, "umarena");
    assert_string_equal(heard->ranges, "<arena_to_device: arena \"mesh\">"
                                       "<arena_sync: arena \"mesh\">"
                                       "<arena_to_host: arena \"mesh\">");
    finish(arena);
}

static void a_failed_call_ends_its_range(void)
{
    attach("./nvtx-profiler.so");
    arena_t *arena = create(0);
    assert_status(arena_to_device(NULL, 0), ARENA_ERR_INVALID);
    fake_crash(cudaErrorIllegalAddress);
    assert_status(arena_to_host(arena, 0), ARENA_ERR_LOST);
    assert_string_equal(heard->ranges, "<arena_to_host: arena \"mesh\">");
    finish(arena);
}

static void a_tool_that_cannot_be_loaded_does_no_harm(void)
{
    skip_without_nvtx();
    setenv("NVTX_INJECTION64_PATH", "./no-such-sanitizer.so", 1);
    arena_t *arena = create(0);
    const char *text = arena_strdup(arena, "kept");
    round_trip(arena);
    assert_string_equal(text, "kept");
    arena_destroy(arena);
}

/* ---- Regions ---- */

static void the_hosts_blocks_are_regions_of_the_size_asked_for(void)
{
    static const size_t sizes[] = {0, 1, SMALL, 64, 65536, RUN, 8 << 20};
    enum { SIZES = sizeof sizes / sizeof *sizes };
    for (unsigned flags = 0; flags <= ARENA_DEBUG; flags += ARENA_DEBUG) {
        arena_t *arena = create_watched(flags);
        char *blocks[2 * SIZES];
        for (size_t i = 0; i < 2 * SIZES; i++)
            blocks[i] = arena_alloc(arena, sizes[i / 2]);
        assert_ok(arena_to_device(arena, 0));
        for (size_t i = 0; i < 2 * SIZES; i++)
            expect_bounds(blocks[i], sizes[i / 2]);
        assert_ok(arena_to_host(arena, 0));
        assert_false(is_reported(blocks[0]));
        assert_ok(arena_to_device(arena, 0));
        finish(arena);
    }
}

static void regions_follow_frees_and_resizes(void)
{
    arena_t *arena = create_watched(0);
    char *by_host = arena_alloc(arena, SMALL), *by_kernel = arena_alloc(arena, RUN);
    char *resized = arena_alloc(arena, SMALL);
    round_trip(arena);
    arena_free(arena, by_host);
    resized = arena_realloc(arena, resized, SMALL - 4);
    assert_ok(arena_to_device(arena, 0));
    assert_true(is_reported(by_host));
    expect_bounds(resized, SMALL - 4);
    expect_bounds(by_kernel, RUN);
    kernel_free(arena, by_kernel);
    assert_ok(arena_sync(arena, 0));
    assert_true(is_reported(by_kernel));
    assert_ok(arena_reset(arena));
    finish(arena);
}

static void what_kernels_allocate_is_never_reported(void)
{
    arena_t *arena = create_watched(0);
    for (int trip = 0; trip < 2; trip++) {
        assert_ok(arena_to_device(arena, 0));
        const char *small = kernel_alloc(arena, SMALL), *run = kernel_alloc(arena, RUN);
        assert_true(covers(heard->regions, MAX_REGIONS, small));
        assert_true(covers(heard->regions, MAX_REGIONS, run + RUN - 1));
        assert_ok(arena_to_host(arena, 0));
    }
    finish(arena);
}

static void a_block_made_while_the_gpu_is_the_owner_is_not_reported(void)
{
    arena_t *arena = create_watched(0);
    char *early = arena_alloc(arena, SMALL);
    assert_ok(arena_to_device(arena, 0));
    const char *late = arena_alloc(arena, SMALL);
    assert_false(is_reported(late));
    assert_ok(arena_sync(arena, 0));
    expect_bounds(late, SMALL);
    early = arena_realloc(arena, early, SMALL + 1);
    assert_false(is_reported(early + SMALL));
    finish(arena);
}

static void only_a_tracked_pinned_arena_is_described(void)
{
    arena_t *arena = create_watched(test_backend() == ARENA_PINNED ? ARENA_UNTRACKED : 0);
    assert_non_null(arena_alloc(arena, SMALL));
    assert_ok(arena_to_device(arena, 0));
    assert_contains(heard->ranges, "arena_to_device");
    expect_no_pool();
    finish(arena);
}

static void under_the_sanitizer_the_room_grows_between_launches(void)
{
    arena_destroy(create_watched(0));
    batch_t *batch = new_batch(growing_arena(), 1, 12 * MIB);
    assert_refused(fill_gaps(batch, (warps_options_t){.seed = 1}), ARENA_ERR_KERNEL_OUT_OF_MEMORY,
                   "compute-sanitizer");
    assert_ok(fill_gaps(batch, (warps_options_t){.seed = 1}));
    assert_int_equal(stats_of(batch->arena).kernel_wait_microseconds, 0);
    end_batch(batch);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_EACH_BACKEND(hand_overs_are_named_ranges),
        TEST_ON(a_failed_call_ends_its_range, HOPPER, MIRROR),
        TEST_ON(a_tool_that_cannot_be_loaded_does_no_harm, HOPPER, PINNED),
        TEST_ON(the_hosts_blocks_are_regions_of_the_size_asked_for, HOPPER, PINNED),
        TEST_ON(regions_follow_frees_and_resizes, HOPPER, PINNED),
        TEST_ON(what_kernels_allocate_is_never_reported, HOPPER, PINNED),
        TEST_ON(a_block_made_while_the_gpu_is_the_owner_is_not_reported, HOPPER, PINNED),
        ON_GPU_BACKENDS(under_the_sanitizer_the_room_grows_between_launches),
        ON_EACH_BACKEND(only_a_tracked_pinned_arena_is_described),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
