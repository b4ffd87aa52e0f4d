/* What the mirror keeps resident and pinned, and how it moves scattered pages. */
#include <sys/mman.h>
#include <unistd.h>

#include "batch.h"
#include "errands.h"
#include "platform/memfd.h"
#include "platform/os.h"
#include "resources.h"

enum { PAGE = UMA_PAGE_BYTES, TRACT_PAGES = UMA_HUGE_PAGE_BYTES / PAGE };
enum { BATCHES_EXIST = CUDART_VERSION >= 12080 };

typedef bool (*pattern_t)(size_t page);

static bool every_page(size_t page)
{
    (void)page;
    return true;
}

static bool every_other(size_t page)
{
    return page % 2 == 0;
}

static bool one_in_32(size_t page)
{
    return page % 32 == 0;
}

static bool three_in_ten(size_t page)
{
    return scramble(page) % 10 < 3;
}

static bool half_at_random(size_t page)
{
    return scramble(page) % 10 < 5;
}

static bool seven_in_ten(size_t page)
{
    return !three_in_ten(page);
}

/* The most that pinning whole huge pages can add. */
static bool just_past_a_huge_page(size_t page)
{
    return page % (2 * TRACT_PAGES) <= TRACT_PAGES;
}

static const pattern_t scattered[] = {every_other,    one_in_32,    three_in_ten,
                                      half_at_random, seven_in_ten, just_past_a_huge_page};

/* Blocks of one page each, within one stretch of addresses. */
typedef struct {
    arena_t *arena;
    char *start;
    size_t pages, used_bytes;
    size_t pinned_before;
    batch_t *batch;
} field_t;

static field_t sow(size_t pages, pattern_t is_used, bool soil_the_rest)
{
    field_t field = {.arena = plain_arena(.kernel_bytes = 2 * MIB), .pages = pages};
    round_trip(field.arena);
    field.pinned_before = fake_resources().pinned_bytes;
    field.start = arena_aligned_alloc(field.arena, 2 * MIB, pages * PAGE);
    assert_non_null(field.start);
    arena_free(field.arena, field.start);
    /* Or the segment would be kept for huge blocks. */
    uma_segment_of(field.start)->shortest_run = 0;
    /* Blocks elsewhere only fill other holes. */
    batch_t *batch = field.batch = new_batch(field.arena, pages, PAGE);
    void **unwanted = calloc(stats_of(field.arena).committed_bytes / PAGE, sizeof *unwanted);
    size_t unwanted_count = 0;
    batch->count = 0;
    for (size_t taken = 0; taken < pages;) {
        char *block = arena_alloc(field.arena, PAGE);
        assert_non_null(block);
        const size_t page = ((uintptr_t)block - (uintptr_t)field.start) / PAGE;
        taken += page < pages;
        if (page < pages && is_used(page)) {
            batch->blocks[batch->count] = stamp(block, PAGE, batch->seed + batch->count);
            batch->count++;
        } else {
            unwanted[unwanted_count++] = soil_the_rest ? memset(block, 1, PAGE) : block;
        }
    }
    while (unwanted_count)
        arena_free(field.arena, unwanted[--unwanted_count]);
    free(unwanted);
    field.used_bytes = batch->count * PAGE;
    return field;
}

static size_t resident_bytes(void *start, size_t bytes)
{
    unsigned char *pages = calloc(bytes / SYSTEM_PAGE, 1);
    size_t resident = 0;
    assert_int_equal(mincore(start, bytes, pages), 0);
    for (size_t i = 0; i < bytes / SYSTEM_PAGE; i++)
        resident += pages[i] & 1;
    free(pages);
    return resident * (size_t)sysconf(_SC_PAGESIZE);
}

static size_t resident_in(const field_t *field)
{
    return resident_bytes(field->start, field->pages * PAGE);
}

static size_t pinned_in(const field_t *field)
{
    return fake_resources().pinned_bytes - field->pinned_before;
}

/* Where Linux gives every touch of a memfd a huge page, no page can be resident alone. */
static void require_small_first_touch(void)
{
    void *view = NULL;
    uma_memfd_t memfd;
    assert_int_equal(uma_os_reserve(&view, 2 * MIB, 2 * MIB), 0);
    assert_int_equal(uma_memfd_map(&memfd, view, 2 * MIB), 0);
    memfd.alias[0] = 1;
    if (resident_bytes(view, 2 * MIB) > PAGE)
        skip_because("this system backs shared memory with huge pages unasked");
    start_lean_machine();
}

/* ---- Resident and pinned memory ---- */

static void memory_stays_within_twice_the_pages_in_use(void)
{
    require_small_first_touch();
    for (size_t i = 0; i < LENGTH(scattered); i++) {
        const field_t field = sow(512, scattered[i], false);
        take_turn(field.batch, ARENA_ON_DEVICE, RESTAMP);
        assert_in_range(resident_in(&field), field.used_bytes, 2 * field.used_bytes);
        assert_in_range(pinned_in(&field), field.used_bytes, 2 * field.used_bytes);
        end_batch(field.batch);
    }
}

static void near_pages_share_a_pin(void)
{
    const field_t field = sow(512, three_in_ten, false);
    size_t extents = 0;
    for (size_t page = 0; page < field.pages; page++)
        extents += three_in_ten(page) && (!page || !three_in_ten(page - 1));
    round_trip(field.arena);
    assert_in_range(fake_resources().pins, 1, extents / 2);
    end_batch(field.batch);
}

static void dense_tracts_make_up_for_thinner_ones(void)
{
    const field_t field = sow(1024, half_at_random, false);
    const size_t pins = fake_resources().pins;
    round_trip(field.arena);
    assert_in_range(fake_resources().pins - pins, 1, field.pages / TRACT_PAGES / 4);
    end_batch(field.batch);
}

static void a_trim_leaves_only_the_pages_in_use(void)
{
    require_small_first_touch();
    for (size_t i = 0; i < 2 * LENGTH(scattered); i++) {
        const field_t field = sow(256, scattered[i / 2], i % 2);
        /* Huge pages and pins now cover free pages, whether or not those were ever written. */
        round_trip(field.arena);
        assert_ok(arena_trim(field.arena));
        assert_int_equal(resident_in(&field), field.used_bytes);
        take_turn(field.batch, ARENA_ON_DEVICE, RESTAMP);
        assert_in_range(resident_in(&field), field.used_bytes, 2 * field.used_bytes);
        assert_in_range(pinned_in(&field), field.used_bytes, 2 * field.used_bytes);
        end_batch(field.batch);
    }
}

static void both_hold_without_huge_pages(void)
{
    forbid_huge_pages();
    memory_stays_within_twice_the_pages_in_use();
    a_trim_leaves_only_the_pages_in_use();
}

static void a_trim_takes_back_pages_that_never_held_a_block(void)
{
    require_small_first_touch();
    arena_t *arena = plain_arena(.kernel_bytes = 2 * MIB);
    char *block = arena_aligned_alloc(arena, 2 * MIB, 3 * MIB);
    round_trip(arena);
    assert_int_equal(resident_bytes(block, 4 * MIB), 4 * MIB);
    assert_ok(arena_trim(arena));
    assert_int_equal(resident_bytes(block, 4 * MIB), 3 * MIB);
    check_and_destroy(arena);
}

static void a_trim_adds_no_pins_to_the_next_trip(void)
{
    for (size_t i = 0; i < LENGTH(scattered); i++) {
        const field_t field = sow(256, scattered[i], true);
        round_trip(field.arena);
        const size_t pins = fake_resources().pins;
        assert_ok(arena_trim(field.arena));
        round_trip(field.arena);
        assert_in_range(fake_resources().pins, 1, pins);
        end_batch(field.batch);
    }
}

/* Unpinning waits for every kernel on the GPU. */
static void a_heap_that_creeps_is_pinned_in_large_steps_and_never_unpinned(void)
{
    enum { PAGES = 5 * TRACT_PAGES };
    arena_t *arena = plain_arena(.kernel_bytes = 2 * MIB);
    arena_free(arena, arena_alloc(arena, 2 * PAGES * PAGE));
    for (size_t page = 0; page < PAGES; page++) {
        assert_non_null(arena_alloc(arena, PAGE));
        round_trip(arena);
    }
    assert_true(fake_resources().pins < PAGES / 4);
    assert_int_equal(fake_calls("cudaHostUnregister"), 0);
    check_and_destroy(arena);
}

static void an_array_is_counted_once(void)
{
    start_lean_machine();
    arena_t *arena = create_arena(&(arena_options_t){.flags = ARENA_UNTRACKED | ARENA_UNGUARDED});
    char *array = arena_alloc(arena, 64 * MIB);
    assert_non_null(array);
    memset(array, 1, 64 * MIB);
    const size_t before = process_bytes("RssShmem");
    /* The fake maps both copies again when it runs the transfer, so this looks before then. */
    assert_ok(arena_to_device(arena, 0));
    /* A page that has moved into a huge one counts from its next touch. */
    assert_true(is_filled(array, 64 * MIB, 1));
    assert_true(process_bytes("RssShmem") < before + 16 * MIB);
    assert_ok(arena_to_host(arena, 0));
    check_and_destroy(arena);
}

/* ---- Huge pages ---- */

static size_t huge_bytes_in_mapping(const void *address)
{
    static const char field[] = "ShmemPmdMapped:";
    char line[512];
    size_t kibibytes = 0;
    bool inside = false;
    FILE *maps = fopen("/proc/self/smaps", "r");
    while (maps && fgets(line, sizeof line, maps)) {
        char *rest;
        const uintptr_t start = strtoull(line, &rest, 16);
        if (*rest == '-')
            inside =
                start <= (uintptr_t)address && (uintptr_t)address < strtoull(rest + 1, NULL, 16);
        else if (inside && strncmp(line, field, strlen(field)) == 0)
            kibibytes = strtoull(line + strlen(field), NULL, 10);
    }
    if (maps)
        fclose(maps);
    return kibibytes * KIB;
}

static void dense_memory_gets_huge_pages(void)
{
    void *view = NULL;
    uma_memfd_t memfd;
    assert_int_equal(uma_os_reserve(&view, 2 * MIB, 2 * MIB), 0);
    assert_int_equal(uma_memfd_map(&memfd, view, 2 * MIB), 0);
    if (!uma_memfd_make_huge(memfd.alias))
        skip_because("this system makes no huge pages");
    const pattern_t dense[] = {every_page, every_other, half_at_random};
    for (size_t i = 0; i < LENGTH(dense); i++) {
        const field_t field = sow(512, dense[i], false);
        /* A trim splits them, and the next trip must make them anew. */
        for (int trims = 0; trims < 2; trims++) {
            round_trip(field.arena);
            on_host(field.batch, VERIFY);
            /* Linux may be short of them. */
            assert_true(huge_bytes_in_mapping(field.start) >= 2 * MIB);
            assert_ok(arena_trim(field.arena));
        }
        end_batch(field.batch);
    }
}

/* ---- Scattered pages ---- */

static void scattered_pages_travel_in_few_calls_and_alone(void)
{
    if (!BATCHES_EXIST)
        skip_because("needs CUDA 12.8");
    for (size_t i = 0; i < LENGTH(scattered); i++) {
        const field_t field = sow(1200, scattered[i], false);
        round_trip(field.arena);
        const size_t calls = fake_calls(NULL), bytes = fake_activity().bytes_to_device;
        assert_ok(arena_to_device(field.arena, 0));
        assert_true(fake_calls(NULL) - calls < 24);
        assert_int_equal(fake_activity().bytes_to_device - bytes, field.used_bytes);
        in_kernel(field.batch, RESTAMP);
        assert_ok(arena_to_host(field.arena, 0));
        end_batch(field.batch);
    }
    assert_string_equal(fake_last_refusal(), "");
}

static void scattered_pages_travel_on_a_driver_without_batches(void)
{
    fake_machine_t machine = lean_machine();
    machine.lacks_batches = true;
    fake_start(&machine);
    const field_t field = sow(600, every_other, false);
    take_turn(field.batch, ARENA_ON_DEVICE, RESTAMP);
    assert_int_equal(fake_calls("cuMemcpyBatchAsync"), 0);
    end_batch(field.batch);
}

static void scattered_pages_keep_their_streams_order_and_wait_for_no_other(void)
{
    enum { STREAMS = 4 };
    cudaStream_t streams[STREAMS] = {0, cudaStreamLegacy, cudaStreamPerThread, NULL}, unrelated,
                 second;
    assert_cuda(cudaStreamCreateWithFlags(&streams[3], cudaStreamNonBlocking));
    assert_cuda(cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking));
    assert_cuda(cudaStreamCreateWithFlags(&unrelated, cudaStreamNonBlocking));
    fake_stall(unrelated, true);
    batch_t *nothing = new_batch(NULL, 1, 1);
    nothing->count = 0;
    launch(1, unrelated, batch_kernel, nothing);
    for (size_t i = 0; i < STREAMS; i++) {
        const field_t field = sow(64, every_other, false);
        assert_ok(arena_to_device(field.arena, streams[i]));
        assert_true(fake_pending(streams[i]) > 0);
        assert_ok(arena_to_device(field.arena, second));
        launch_action(field.batch, RESTAMP, second);
        assert_cuda(cudaStreamSynchronize(second));
        finish_action(field.batch);
        launch_action(field.batch, RESTAMP, streams[i]);
        assert_ok(arena_to_host(field.arena, streams[i]));
        finish_action(field.batch);
        on_host(field.batch, VERIFY);
        assert_int_equal(fake_activity().stalled_waits, 0);
        free(field.batch);
    }
    assert_cuda(cudaStreamSynchronize(unrelated));
    free(nothing);
}

/* ---- Failures ---- */

/* Enough for threads, huge pages, lone pins, and many extents. */
static bool dense_then_scattered(size_t page)
{
    return page < 8 * TRACT_PAGES ? page % 4 < 2 : page % 16 == 0;
}

static void no_failed_call_in_a_first_trip_costs_a_block(void)
{
    size_t failures = 0;
    for (size_t nth = 1, reached = true; reached; nth++) {
        start_lean_machine();
        const fake_resources_t before = held_resources();
        const field_t field = sow(10 * TRACT_PAGES, dense_then_scattered, false);
        fake_fail_nth(FAKE_CUDA_CALLS | FAKE_SYSTEM_CALLS, nth);
        const arena_status_t status = arena_to_device(field.arena, 0);
        reached = fake_stop_failing() != NULL;
        assert_true(reached || !status);
        if (status) {
            failures++;
            on_host(field.batch, RESTAMP);
        }
        take_turn(field.batch, ARENA_ON_DEVICE, RESTAMP);
        end_batch(field.batch);
        assert_resources_are(&before);
    }
    assert_true(failures > 2);
}

static void a_first_trip_needs_no_thread_and_no_advice(void)
{
    static const char *const calls[] = {"pthread_create", "madvise", "malloc", "cudaHostRegister",
                                        "cuMemcpyBatchAsync"};
    for (size_t i = 0; i < LENGTH(calls); i++) {
        const field_t field = sow(512, every_other, false);
        fake_fail_call(calls[i], 0, 0);
        take_turn(field.batch, ARENA_ON_DEVICE, RESTAMP);
        fake_stop_failing();
        end_batch(field.batch);
    }
}

#define MIRROR_TEST(body) TEST_ON(body, HOPPER, MIRROR)

int main(void)
{
    const struct CMUnitTest tests[] = {
        MIRROR_TEST(memory_stays_within_twice_the_pages_in_use),
        MIRROR_TEST(near_pages_share_a_pin),
        MIRROR_TEST(dense_tracts_make_up_for_thinner_ones),
        MIRROR_TEST(a_trim_leaves_only_the_pages_in_use),
        MIRROR_TEST(both_hold_without_huge_pages),
        MIRROR_TEST(a_trim_takes_back_pages_that_never_held_a_block),
        MIRROR_TEST(a_trim_adds_no_pins_to_the_next_trip),
        MIRROR_TEST(a_heap_that_creeps_is_pinned_in_large_steps_and_never_unpinned),
        MIRROR_TEST(an_array_is_counted_once),
        MIRROR_TEST(dense_memory_gets_huge_pages),
        MIRROR_TEST(scattered_pages_travel_in_few_calls_and_alone),
        MIRROR_TEST(scattered_pages_travel_on_a_driver_without_batches),
        MIRROR_TEST(scattered_pages_keep_their_streams_order_and_wait_for_no_other),
        MIRROR_TEST(no_failed_call_in_a_first_trip_costs_a_block),
        MIRROR_TEST(a_first_trip_needs_no_thread_and_no_advice),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
