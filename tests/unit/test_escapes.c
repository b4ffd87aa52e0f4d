/* arena_find_escapes, and what a debug arena prints of it. */
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "errands.h"

enum { WORD = sizeof(void *), SLOTS = 16, RUN_SLOTS = 20000 };

static const char literal[] = "a constant";
static int initialised = 1;
static char zeroed[1 << 20]; /* reaches past the program's file, into an anonymous mapping */

static arena_t *create(unsigned flags)
{
    return create_arena(
        &(arena_options_t){.flags = flags, .name = "mesh", .kernel_bytes = 2 << 20});
}

static size_t count_escapes(arena_t *arena)
{
    size_t found = SIZE_MAX;
    assert_ok(arena_find_escapes(arena, NULL, 0, &found));
    return found;
}

static void expect_only(arena_t *arena, const void **holder, size_t slot, const char *kind)
{
    arena_escape_t escape = {0};
    size_t found = 0;
    assert_ok(arena_find_escapes(arena, &escape, 1, &found));
    assert_int_equal(found, 1);
    assert_ptr_equal(escape.holder, holder);
    assert_int_equal(escape.offset, slot * WORD);
    assert_ptr_equal(escape.target, holder[slot]);
    assert_string_equal(arena_escape_kind_name(escape.kind), kind);
}

static void expect_kind(arena_t *arena, const void *target, const char *kind)
{
    const void **holder = ARENA_NEW(arena, const void *, SLOTS);
    holder[3] = target;
    expect_only(arena, holder, 3, kind);
    arena_free(arena, (void *)holder);
}

static void fill(void *block, size_t slots)
{
    for (size_t i = 0; i < slots; i++)
        ((const void **)block)[i] = literal;
}

/* ---- What is found ---- */

/* The frame's address stands for a local variable, which ASan may move off the stack. */
static void every_kind_is_named(void)
{
    arena_t *arena = create(0);
    char *small = malloc(24), *large = malloc(1 << 20);
    expect_kind(arena, small + 5, "heap");
    expect_kind(arena, large, "heap");
    expect_kind(arena, __builtin_frame_address(0), "stack");
    expect_kind(arena, &initialised, "static");
    expect_kind(arena, &zeroed[sizeof zeroed - 1], "static");
    expect_kind(arena, stdout, "static");
    expect_kind(arena, literal + 1, "literal");
    expect_kind(arena, "a string", "literal");
    expect_kind(arena, (const void *)(uintptr_t)every_kind_is_named, "code");
    assert_int_equal(count_escapes(arena), 0);
    assert_string_equal(arena_escape_kind_name((arena_escape_kind_t)ARENA_ON_HOST), "not a kind");
    free(small);
    free(large);
    arena_destroy(arena);
}

static pthread_barrier_t meeting;
static const void *main_frame, *thread_frame;

static void *lend_stack(void *arena)
{
    thread_frame = __builtin_frame_address(0);
    expect_kind(arena, thread_frame, "stack");
    expect_kind(arena, main_frame, "stack");
    pthread_barrier_wait(&meeting);
    pthread_barrier_wait(&meeting);
    return NULL;
}

static void other_threads_stacks_are_named(void)
{
    arena_t *arena = create(0);
    pthread_t thread;
    main_frame = __builtin_frame_address(0);
    pthread_barrier_init(&meeting, NULL, 2);
    assert_int_equal(pthread_create(&thread, NULL, lend_stack, arena), 0);
    pthread_barrier_wait(&meeting);
    expect_kind(arena, thread_frame, "stack");
    pthread_barrier_wait(&meeting);
    pthread_join(thread, NULL);
    arena_destroy(arena);
}

static void a_process_of_many_mappings_is_read_whole(void)
{
    enum { MAPPINGS = 600, STEP = 128 << 10 };
    arena_t *arena = create(0);
    char *range = mmap(NULL, 2 * MAPPINGS * STEP, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    const void **holder = ARENA_NEW(arena, const void *, 2 * MAPPINGS);
    for (size_t i = 0; i < 2 * MAPPINGS; i++) {
        holder[i] = range + i * STEP;
        if (i % 2)
            assert_int_equal(mprotect(range + i * STEP, STEP, PROT_READ | PROT_WRITE), 0);
    }
    assert_int_equal(count_escapes(arena), MAPPINGS);
    arena_destroy(arena);
}

static void the_first_and_last_word_of_either_sides_blocks_are_read(void)
{
    for (unsigned flags = 0; flags <= ARENA_DEBUG; flags += ARENA_DEBUG) {
        FOR_EACH_SIDE(side)
        {
            for (size_t slots = SLOTS; slots <= RUN_SLOTS; slots += RUN_SLOTS - SLOTS) {
                arena_t *arena = create(flags);
                const void **holder = (const void **)block_from(side, arena, slots * WORD);
                memset((void *)holder, 0, slots * WORD);
                for (size_t slot = 0; slot < slots; slot += slots - 1) {
                    holder[slot] = literal;
                    expect_only(arena, holder, slot, "literal");
                    holder[slot] = NULL;
                }
                arena_destroy(arena);
            }
        }
    }
}

static void all_are_counted_and_no_more_than_max_are_filled(void)
{
    arena_t *arena = create(0);
    fill(arena_calloc(arena, SLOTS, WORD), SLOTS);
    arena_escape_t escapes[4] = {{0}};
    size_t found = 0;
    assert_ok(arena_find_escapes(arena, escapes, 3, &found));
    assert_int_equal(found, SLOTS);
    assert_int_equal(escapes[2].offset, 2 * WORD);
    assert_null(escapes[3].holder);
    arena_destroy(arena);
}

/* ---- What is not ---- */

static void numbers_and_pointers_that_kernels_can_follow_are_no_escapes(void)
{
    enum { WHOLE = 4 << 20 };
    arena_t *arena = create(0);
    arena_t *full = create_arena(
        &(arena_options_t){.backend = ARENA_HOST, .max_bytes = WHOLE, .flags = ARENA_UNTRACKED});
    const char *whole = arena_alloc(full, WHOLE);
    void *on_device = NULL;
    assert_cuda(cudaMalloc(&on_device, 256));
    const void *const pointers[] = {
        NULL, arena_calloc(arena, 1, 1), arena, whole, whole + WHOLE, on_device};
    const uint64_t integers[] = {1, 4096, 1000000, UINT32_MAX, 5ull << 32 | 7, UINT64_MAX};
    const double reals[] = {0.1, -1, 1e300};
    assert_non_null(arena_memdup(arena, (const void *)pointers, sizeof pointers));
    assert_non_null(arena_memdup(arena, integers, sizeof integers));
    assert_non_null(arena_memdup(arena, reals, sizeof reals));
    assert_non_null(arena_strdup(arena, "text that is longer than a pointer"));
    assert_int_equal(count_escapes(arena), 0);
    arena_destroy(full);
    arena_destroy(arena);
}

static void blocks_freed_by_either_side_are_not_read(void)
{
    arena_t *arena = create(0);
    FOR_EACH_SIDE(maker)
    {
        FOR_EACH_SIDE(by)
        {
            void *neighbour = block_from(maker, arena, SLOTS * WORD);
            memset(neighbour, 0, SLOTS * WORD);
            void *block = block_from(maker, arena, SLOTS * WORD);
            fill(block, SLOTS);
            assert_int_equal(count_escapes(arena), SLOTS);
            if (by == ARENA_ON_HOST) {
                arena_free(arena, block);
            } else {
                assert_ok(arena_to_device(arena, 0));
                kernel_free(arena, block);
                assert_ok(arena_to_host(arena, 0));
            }
            assert_int_equal(count_escapes(arena), 0);
        }
    }
    arena_destroy(arena);
}

static void a_scratch_block_is_not_read(void)
{
    arena_t *arena = create(0);
    void *block = arena_calloc(arena, RUN_SLOTS, WORD);
    fill(block, 1);
    assert_ok(arena_promise(arena, block, ARENA_DEVICE_SCRATCH));
    assert_int_equal(count_escapes(arena), 0);
    arena_destroy(arena);
}

/* Returns the address of a freed block that is full of escapes. */
static void *leave_stale_pointers(arena_side_t side, arena_t *arena, size_t size)
{
    void *block = block_from(side, arena, size);
    fill(block, arena_usable_size(arena, block) / WORD);
    arena_free(arena, block);
    assert_int_equal(count_escapes(arena), 0);
    return block;
}

typedef enum { CALLOC, ALIGNED_CALLOC, MEMDUP, STRDUP, HOOK, HOOK_REALLOC, WAYS } way_t;

static way_t way;
static char text[1 << 17];

static void *clean_block_on_host(arena_t *arena, size_t size)
{
    switch (way) {
    case CALLOC:
        return arena_calloc(arena, 1, size);
    case ALIGNED_CALLOC:
        return arena_aligned_calloc(arena, 256, 1, size);
    case MEMDUP:
        return arena_memdup(arena, text, size);
    case STRDUP:
        return arena_strdup(arena, text + sizeof text - size);
    case HOOK:
        return umarena_malloc(size);
    default:
        return umarena_realloc(NULL, size);
    }
}

static void clean_block_in_kernel(size_t thread, void *context)
{
    errand_t *errand = context;
    (void)thread;
    if (way == CALLOC)
        errand->block = uma_k_calloc(errand->arena, 1, errand->size);
    else if (way == ALIGNED_CALLOC)
        errand->block = uma_k_aligned_calloc(errand->arena, 256, 1, errand->size);
    else if (way == MEMDUP)
        errand->block = uma_k_memdup(errand->arena, text, errand->size);
    else
        errand->block = uma_k_strdup(errand->arena, text + sizeof text - errand->size);
}

/* Each size leaves slack in its block. */
static void reuse_cleanly(arena_side_t side, way_t ways)
{
    memset(text, 'x', sizeof text - 1);
    for (size_t size = 136; size < sizeof text; size += 70000) {
        for (way = 0; way < ways; way++) {
            arena_t *arena = create(ARENA_UNTRACKED);
            arena_use(arena);
            void *stale = leave_stale_pointers(side, arena, size < 256 ? 256 : size), *block;
            if (side == ARENA_ON_HOST) {
                block = clean_block_on_host(arena, size);
            } else {
                assert_ok(arena_to_device(arena, 0));
                block = run_errand(clean_block_in_kernel, (errand_t){.arena = arena, .size = size});
                assert_ok(arena_to_host(arena, 0));
            }
            assert_ptr_equal(block, stale);
            if (count_escapes(arena))
                fail_msg("way %d left a stale pointer in a block of %zu bytes", (int)way, size);
            arena_use(NULL);
            arena_destroy(arena);
        }
    }
}

static void the_hosts_zeroing_calls_leave_no_stale_pointer(void)
{
    reuse_cleanly(ARENA_ON_HOST, WAYS);
}

static void kernels_zeroing_calls_leave_no_stale_pointer(void)
{
    reuse_cleanly(ARENA_ON_DEVICE, HOOK);
}

static void debug_reads_neither_stale_bytes_nor_slack(void)
{
    FOR_EACH_SIDE(side)
    {
        arena_t *arena = create(ARENA_DEBUG);
        const void *stale = leave_stale_pointers(side, arena, 1200);
        void *block = block_from(side, arena, 1000);
        assert_ptr_equal(block, stale);
        assert_int_equal(count_escapes(arena), 0);

        fill(block, 125);
        block = arena_realloc(arena, block, 100 * WORD);
        assert_int_equal(count_escapes(arena), 100);
        assert_non_null(arena_realloc(arena, block, 125 * WORD));
        assert_int_equal(count_escapes(arena), 100);
        arena_destroy(arena);
    }
}

/* ---- Messages ---- */

static void forbid_files(void)
{
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = 0;
    setrlimit(RLIMIT_NOFILE, &limit);
}

static void allow_files(void)
{
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
}

typedef struct {
    unsigned flags;
    size_t escapes;
    bool out_of_files;
} trip_t;

static void hand_over_escapes(void *context)
{
    const trip_t *trip = context;
    arena_t *arena = create(trip->flags);
    fill(arena_calloc(arena, SLOTS, WORD), trip->escapes);
    if (trip->out_of_files)
        forbid_files();
    round_trip(arena);
    allow_files();
    arena_destroy(arena);
}

static child_t printed_on(trip_t trip)
{
    const child_t child = run_in_child(hand_over_escapes, &trip);
    assert_int_equal(child.exit_status, 0);
    return child;
}

static void debug_prints_ten_escapes_at_hand_over(void)
{
    char tenth[160];
    snprintf(tenth, sizeof tenth,
             "of arena \"mesh\" holds at offset 72 a pointer to host memory (literal, %p): copy",
             (const void *)literal);
    const child_t many = printed_on((trip_t){ARENA_DEBUG, SLOTS, false});
    assert_contains(many.output, "umarena: escape: block 0x");
    assert_contains(many.output, tenth);
    assert_null(strstr(many.output, "offset 80"));
    assert_contains(many.output, "and 6 more escapes: list them with arena_find_escapes()\n");

    const child_t clean = printed_on((trip_t){ARENA_DEBUG, 0, false});
    const child_t plain = printed_on((trip_t){0, SLOTS, false});
    assert_string_equal(clean.output, "");
    assert_string_equal(plain.output, "");
}

static void (*const vtable[])(void) = {forbid_files, allow_files};

static void hand_over_functions(void *context)
{
    (void)context;
    arena_t *arena = create(ARENA_DEBUG);
    const void *const pointers[] = {(const void *)(uintptr_t)forbid_files, (const void *)vtable,
                                    &initialised};
    assert_non_null(arena_memdup(arena, (const void *)pointers, sizeof pointers));
    round_trip(arena);
    arena_destroy(arena);
}

static void functions_and_vtables_get_a_cure_of_their_own(void)
{
    const child_t child = run_in_child(hand_over_functions, NULL);
    const char *const in_order[] = {"(code, ",   "take the address in a kernel\n",
                                    "(vtable ",  "construct it in a kernel\n",
                                    "(static, ", "copy that"};
    const char *rest = child.output;
    for (size_t i = 0; i < LENGTH(in_order); i++) {
        assert_contains(rest, in_order[i]);
        rest = strstr(rest, in_order[i]);
    }
}

static void *allocate_in_worker(void *slot)
{
    *(void **)slot = umarena_malloc(8);
    return NULL;
}

/* As OpenMP's workers do after the main thread's arena_use. */
static void hand_over_workers_blocks(void *default_goes_first)
{
    arena_t *arena = create(ARENA_DEBUG);
    arena_use(arena);
    void **slots = umarena_calloc(3, WORD);
    for (size_t i = 1; i < 3; i++) {
        pthread_t thread;
        assert_int_equal(pthread_create(&thread, NULL, allocate_in_worker, (void *)&slots[i]), 0);
        pthread_join(thread, NULL);
    }
    assert_int_equal(count_escapes(arena), 0);
    if (*(bool *)default_goes_first)
        assert_ok(arena_to_device(arena_default(), 0));
    round_trip(arena);
    arena_destroy(arena);
}

static void pointers_into_an_arena_that_the_host_owns_are_named(void)
{
    const child_t left = run_in_child(hand_over_workers_blocks, &(bool){false});
    assert_contains(left.output, "of arena \"mesh\" holds at offset 8 a pointer into arena "
                                 "\"default\", which the host owns (2 such in all): ");
    assert_contains(left.output, "arena_use() on each thread");
    const child_t sent = run_in_child(hand_over_workers_blocks, &(bool){true});
    assert_int_equal(left.exit_status + sent.exit_status, 0);
    assert_string_equal(sent.output, "");
}

/* The heap is an inaccessible mapping that CUDA disclaims. tests/gpu/cuda_malloc.cu has the real
 * one. */
static void get_device_heap_pointer_from_kernel(void *context)
{
    enum { RANGE = 64 << 20 };
    (void)context;
    arena_t *arena = create(ARENA_DEBUG);
    char *heap = mmap(NULL, RANGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
         *on_device = NULL;
    assert_cuda(cudaMalloc((void **)&on_device, RANGE));
    const void **holder = ARENA_NEW(arena, const void *, SLOTS);
    const void *const pointers[] = {on_device, on_device + RANGE, heap + 4097, heap + 4096};
    assert_ok(arena_to_device(arena, 0));
    kernel_write((void *)holder, (const void *)pointers, sizeof pointers);
    assert_ok(arena_to_host(arena, 0));
    expect_only(arena, holder, 3, "device heap");
    fake_fail_call("cuPointerGetAttribute", 2, 0);
    assert_status(arena_find_escapes(arena, NULL, 0, &(size_t){0}), ARENA_ERR_CUDA);
    fputs("and back\n", stderr);
    assert_ok(arena_to_device(arena, 0));
    arena_destroy(arena);
}

static void a_pointer_into_cudas_device_heap_is_named_on_its_way_to_the_host(void)
{
    const child_t child = run_in_child(get_device_heap_pointer_from_kernel, NULL);
    assert_contains(child.output, "holds at offset 24 a pointer to CUDA's device heap");
    assert_string_equal(strstr(child.output, "<umarena/"),
                        "<umarena/kernel_malloc.h> sends kernels' malloc to an arena\nand back\n");
    assert_int_equal(child.exit_status, 0);
}

static void a_scan_that_fails_says_so_and_the_hand_over_goes_on(void)
{
    const child_t child = printed_on((trip_t){ARENA_DEBUG, 1, true});
    assert_contains(child.output, "reading /proc/self/maps: close a file");
}

/* The list of mappings grows in steps, and each new mapping moves the place where it must. */
static void a_list_of_mappings_that_cannot_grow_fails_the_scan(void)
{
    enum { MAPPINGS = 300, STEP = 128 << 10 };
    arena_t *arena = create(0);
    char *range = mmap(NULL, 2 * MAPPINGS * STEP, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    size_t found, failures = 0;
    for (size_t i = 0; i < MAPPINGS; i++) {
        assert_int_equal(mprotect(range + 2 * i * STEP, STEP, PROT_READ), 0);
        fake_fail_call("realloc", 2, ENOMEM);
        const arena_status_t status = arena_find_escapes(arena, NULL, 0, &found);
        const bool failed = fake_stop_failing() != NULL;
        assert_status(status, failed ? ARENA_ERR_OUT_OF_MEMORY : ARENA_OK);
        failures += failed;
    }
    assert_true(failures > 0);
    arena_destroy(arena);
}

static void failures_are_explained(void)
{
    arena_t *arena = create(0);
    size_t found;
    assert_status(arena_find_escapes(NULL, NULL, 0, &found), ARENA_ERR_INVALID);
    assert_status(arena_find_escapes(arena, NULL, 0, NULL), ARENA_ERR_INVALID);
    assert_status(arena_find_escapes(arena, NULL, 1, &found), ARENA_ERR_INVALID);
    assert_contains(arena_last_error(), "an array unless max is 0");

    fill(arena_calloc(arena, 1, WORD), 1);
    fake_fail_call("realloc", 1, ENOMEM);
    assert_status(arena_find_escapes(arena, NULL, 0, &found), ARENA_ERR_OUT_OF_MEMORY);
    assert_int_equal(count_escapes(arena), 1);

    assert_ok(arena_to_device(arena, 0));
    assert_status(arena_find_escapes(arena, NULL, 0, &found), ARENA_ERR_OWNER);
    assert_contains(arena_last_error(), "call arena_to_host() first");
    arena_destroy(arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_EACH_BACKEND(every_kind_is_named),
        TEST_ON(other_threads_stacks_are_named, HOPPER, HOST),
        TEST_ON(a_process_of_many_mappings_is_read_whole, HOPPER, HOST),
        ON_EACH_BACKEND(the_first_and_last_word_of_either_sides_blocks_are_read),
        TEST(all_are_counted_and_no_more_than_max_are_filled),
        ON_EACH_BACKEND(numbers_and_pointers_that_kernels_can_follow_are_no_escapes),
        ON_EACH_BACKEND(blocks_freed_by_either_side_are_not_read),
        ON_EACH_BACKEND(a_scratch_block_is_not_read),
        TEST_ON(the_hosts_zeroing_calls_leave_no_stale_pointer, HOPPER, HOST),
        TEST_ON(kernels_zeroing_calls_leave_no_stale_pointer, HOPPER, PINNED),
        ON_EACH_BACKEND(debug_reads_neither_stale_bytes_nor_slack),
        ON_EACH_BACKEND(debug_prints_ten_escapes_at_hand_over),
        TEST_ON(functions_and_vtables_get_a_cure_of_their_own, HOPPER, HOST),
        ON_EACH_BACKEND(pointers_into_an_arena_that_the_host_owns_are_named),
        ON_GPU_BACKENDS(a_pointer_into_cudas_device_heap_is_named_on_its_way_to_the_host),
        TEST_ON(a_scan_that_fails_says_so_and_the_hand_over_goes_on, HOPPER, HOST),
        TEST_ON(a_list_of_mappings_that_cannot_grow_fails_the_scan, HOPPER, HOST),
        TEST_ON(failures_are_explained, HOPPER, MIRROR),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
