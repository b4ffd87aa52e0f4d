/* Promises cut traffic, cover one block, and end with it. */
#include "core/address_map.h"
#include "errands.h"
#include "interface.h"
#include "pages/promised.h"

#define RUN (4 * PAGE_BYTES)

static batch_t *new_run(arena_t *arena, arena_side_t side, size_t size, arena_promise_t promise)
{
    batch_t *batch = new_batch(arena, 1, size);
    take_turn(batch, side, ALLOCATE);
    assert_ok(arena_promise(arena, batch->blocks[0], promise));
    return batch;
}

#define expect_trip(arena, sent, fetched) check_trip(arena, sent, fetched, __LINE__)

static void check_trip(arena_t *arena, size_t sent, size_t fetched, int line)
{
    const arena_stats_t before = stats_of(arena);
    round_trip(arena);
    const size_t up = stats_of(arena).bytes_to_device - before.bytes_to_device;
    const size_t down = stats_of(arena).bytes_to_host - before.bytes_to_host;
    if (up != sent || down != fetched)
        fail_msg("line %d: %zu bytes up and %zu down, not %zu and %zu", line, up, down, sent,
                 fetched);
}

static void with_90_percent_read_only_at_most_11_come_back(void)
{
    static const size_t table_sizes[] = {9000000, 900000, 100000};
    for (size_t i = 0; i < LENGTH(table_sizes); i++) {
        arena_t *arena = plain_arena();
        batch_t *tables = new_batch(arena, 9000000 / table_sizes[i], table_sizes[i]);
        batch_t *results = new_batch(arena, 1000, 1000);
        on_host(tables, ALLOCATE);
        on_host(results, ALLOCATE);
        for (size_t j = 0; j < tables->count; j++)
            assert_ok(arena_promise(arena, tables->blocks[j], ARENA_KERNELS_ONLY_READ));

        const size_t copied = fake_activity().bytes_to_host;
        assert_ok(arena_to_device(arena, 0));
        in_kernel(tables, VERIFY);
        in_kernel(results, RESTAMP);
        assert_ok(arena_to_host(arena, 0));
        assert_in_range(fake_activity().bytes_to_host - copied, 1000000, 1100000);
        assert_in_range(stats_of(arena).bytes_to_host, 1000000, 1100000);
        on_host(tables, VERIFY);
        on_host(results, VERIFY);
        free(tables);
        free(results);
        check_and_destroy(arena);
    }
}

static void the_host_may_change_a_read_only_block_between_trips(void)
{
    arena_t *arena = create_arena(NULL);
    FOR_EACH_SIDE(side)
    {
        batch_t *table = new_run(arena, side, RUN, ARENA_KERNELS_ONLY_READ);
        for (int trip = 0; trip < 3; trip++) {
            on_host(table, RESTAMP);
            take_turn(table, far_side(arena), VERIFY);
        }
        on_host(table, FREE);
        free(table);
    }
    check_and_destroy(arena);
}

static void scratch_never_moves_and_keeps_what_kernels_wrote(void)
{
    arena_t *arena = plain_arena();
    char *block = arena_calloc(arena, 1, RUN), *seen = calloc(1, RUN);
    assert_ok(arena_promise(arena, block, ARENA_DEVICE_SCRATCH));
    for (size_t trip = 0; trip < 3; trip++) {
        assert_ok(arena_to_device(arena, 0));
        assert_ok(arena_read(arena, seen, block, RUN, 0));
        assert_true(trip ? is_stamped(seen, RUN, trip - 1) : is_filled(seen, RUN, 0));
        kernel_write(block, stamp(seen, RUN, trip), RUN);
        assert_ok(arena_promise(arena, block, ARENA_DEVICE_SCRATCH));
        assert_ok(arena_to_host(arena, 0));
        assert_ok(arena_promise(arena, block, ARENA_DEVICE_SCRATCH));
        assert_ok(arena_trim(arena));
    }
    assert_int_equal(stats_of(arena).bytes_to_device + stats_of(arena).bytes_to_host, 0);
    free(seen);
    check_and_destroy(arena);
}

static void a_block_that_has_been_on_the_gpu_keeps_its_bytes_as_scratch(void)
{
    arena_t *arena = create_arena(NULL);
    FOR_EACH_SIDE(side)
    {
        batch_t *batch = new_run(arena, side, RUN + 100, ARENA_NO_PROMISE);
        round_trip(arena);
        assert_ok(arena_promise(arena, batch->blocks[0], ARENA_DEVICE_SCRATCH));
        take_turn(batch, ARENA_ON_DEVICE, RESTAMP);
        take_turn(batch, ARENA_ON_DEVICE, FREE);
        free(batch);
    }
    check_and_destroy(arena);
}

static void a_promise_never_affects_a_neighbour(void)
{
    static const size_t sizes[] = {16, 32 * KIB, 32 * KIB + 1, RUN + 1};
    for (size_t i = 0; i < 2 * LENGTH(sizes); i++) {
        arena_t *arena = create_arena(NULL);
        batch_t *before = new_run(arena, ARENA_ON_HOST, sizes[i / 2], ARENA_NO_PROMISE);
        void *promised = arena_alloc(arena, sizes[i / 2]);
        batch_t *after = new_run(arena, ARENA_ON_HOST, sizes[i / 2], ARENA_NO_PROMISE);
        assert_ok(
            arena_promise(arena, promised, i % 2 ? ARENA_DEVICE_SCRATCH : ARENA_KERNELS_ONLY_READ));
        take_turn(before, ARENA_ON_DEVICE, RESTAMP);
        take_turn(after, ARENA_ON_DEVICE, RESTAMP);
        on_host(before, VERIFY);
        on_host(after, VERIFY);
        free(before);
        free(after);
        check_and_destroy(arena);
    }
}

static void a_later_promise_replaces_an_earlier_one(void)
{
    arena_t *arena = plain_arena();
    void *small = arena_alloc(arena, 32 * KIB), *block = arena_alloc(arena, RUN);
    assert_ok(arena_promise(arena, small, ARENA_DEVICE_SCRATCH));
    expect_trip(arena, PAGE_BYTES + RUN, PAGE_BYTES + RUN);
    arena_free(arena, small);
    for (int round = 0; round < 2; round++) {
        assert_ok(arena_promise(arena, block, ARENA_KERNELS_ONLY_READ));
        expect_trip(arena, RUN, 0);
        assert_ok(arena_promise(arena, block, ARENA_DEVICE_SCRATCH));
        expect_trip(arena, 0, 0);
    }
    assert_ok(arena_promise(arena, block, ARENA_NO_PROMISE));
    expect_trip(arena, RUN, RUN);
    check_and_destroy(arena);
}

static void a_promise_ends_when_either_side_frees_or_resizes_the_block(void)
{
    static const size_t new_sizes[] = {0, RUN - 1, 2 * RUN, RUN / 4};
    for (size_t i = 0; i < 4 * LENGTH(new_sizes); i++) {
        const arena_side_t maker = i % 2 ? ARENA_ON_DEVICE : ARENA_ON_HOST;
        const arena_side_t changer = i / 2 % 2 ? ARENA_ON_DEVICE : ARENA_ON_HOST;
        arena_t *arena = create_arena(&(arena_options_t){.kernel_bytes = 2 * MIB});
        batch_t *batch = new_run(arena, maker, RUN, ARENA_KERNELS_ONLY_READ);
        round_trip(arena);
        batch->new_size = new_sizes[i / 4];
        take_turn(batch, changer, batch->new_size ? RESIZE : FREE);
        if (!batch->new_size)
            take_turn(batch, maker, ALLOCATE);
        on_host(batch, RESTAMP);
        take_turn(batch, ARENA_ON_DEVICE, RESTAMP);
        on_host(batch, VERIFY);
        free(batch);
        check_and_destroy(arena);
    }
}

static void reset_ends_every_promise(void)
{
    arena_t *arena = plain_arena();
    void *first = arena_alloc(arena, RUN);
    assert_ok(arena_promise(arena, first, ARENA_DEVICE_SCRATCH));
    assert_ok(arena_promise(arena, arena_alloc(arena, RUN), ARENA_KERNELS_ONLY_READ));
    assert_ok(arena_to_device(arena, 0));
    assert_ok(arena_reset(arena));
    assert_ptr_equal(arena_alloc(arena, 2 * RUN), first);
    expect_trip(arena, 2 * RUN, 2 * RUN);
    check_and_destroy(arena);
}

static void a_promise_made_on_the_gpu_starts_with_the_next_trip(void)
{
    arena_t *arena = plain_arena();
    batch_t *hosts = new_run(arena, ARENA_ON_HOST, RUN, ARENA_NO_PROMISE);
    batch_t *kernels = new_batch(arena, 1, RUN);
    assert_ok(arena_to_device(arena, 0));
    in_kernel(hosts, RESTAMP);
    in_kernel(kernels, ALLOCATE);
    assert_ok(arena_promise(arena, hosts->blocks[0], ARENA_DEVICE_SCRATCH));
    assert_ok(arena_promise(arena, kernels->blocks[0], ARENA_KERNELS_ONLY_READ));
    assert_ok(arena_to_host(arena, 0));
    on_host(hosts, VERIFY);
    on_host(kernels, VERIFY);
    expect_trip(arena, RUN, 0);
    free(hosts);
    free(kernels);
    check_and_destroy(arena);
}

static void a_promise_renewed_after_a_kernels_resize_holds(void)
{
    arena_t *arena = plain_arena();
    FOR_EACH_SIDE(side)
    {
        batch_t *batch = new_run(arena, side, RUN, ARENA_KERNELS_ONLY_READ);
        batch->new_size = RUN - 1;
        assert_ok(arena_to_device(arena, 0));
        in_kernel(batch, RESIZE);
        in_kernel(batch, RESTAMP);
        assert_ok(arena_promise(arena, batch->blocks[0], ARENA_KERNELS_ONLY_READ));
        assert_ok(arena_to_host(arena, 0));
        expect_trip(arena, RUN, 0);
        on_host(batch, FREE);
        free(batch);
    }
    check_and_destroy(arena);
}

static struct {
    batch_t *batch;
    size_t copies_to_go;
} neighbour;

static void resize_the_neighbour_in_time(void)
{
    if (--neighbour.copies_to_go)
        return;
    in_kernel(neighbour.batch, RESIZE);
    in_kernel(neighbour.batch, RESTAMP);
}

/* Another thread launches at each point of the call in turn. */
static void a_promise_does_not_hide_a_resize_elsewhere_in_its_slab(void)
{
    enum { SIZE = 40 * KIB };
    size_t point = 0;
    do {
        arena_t *arena = plain_arena();
        for (size_t i = 0; i < UMA_BLOCKS_BEFORE_SLABS; i++)
            block_from(ARENA_ON_HOST, arena, SIZE);
        batch_t *own = new_run(arena, ARENA_ON_HOST, SIZE, ARENA_NO_PROMISE);
        neighbour.batch = new_run(arena, ARENA_ON_HOST, SIZE, ARENA_KERNELS_ONLY_READ);
        assert_int_equal(llabs((char *)own->blocks[0] - (char *)neighbour.batch->blocks[0]), SIZE);
        own->new_size = neighbour.batch->new_size = SIZE - 1;
        assert_ok(arena_to_device(arena, 0));
        in_kernel(own, RESIZE);

        neighbour.copies_to_go = ++point;
        fake_before_each_copy(resize_the_neighbour_in_time);
        assert_ok(arena_promise(arena, own->blocks[0], ARENA_KERNELS_ONLY_READ));
        fake_before_each_copy(NULL);
        assert_ok(arena_to_host(arena, 0));
        on_host(neighbour.batch, VERIFY);
        assert_int_equal(uma_promise_of(own->blocks[0]), ARENA_KERNELS_ONLY_READ);
        free(own);
        free(neighbour.batch);
        check_and_destroy(arena);
    } while (neighbour.copies_to_go != 1);
    assert_true(point > 2);
}

static void a_promise_dropped_on_the_gpu_ends_at_once(void)
{
    arena_t *arena = create_arena(NULL);
    batch_t *batch = new_run(arena, ARENA_ON_HOST, RUN, ARENA_KERNELS_ONLY_READ);
    assert_ok(arena_to_device(arena, 0));
    assert_ok(arena_promise(arena, batch->blocks[0], ARENA_NO_PROMISE));
    in_kernel(batch, RESTAMP);
    assert_ok(arena_to_host(arena, 0));
    on_host(batch, VERIFY);
    free(batch);
    check_and_destroy(arena);
}

/* The promise is about kernels, so arena_write does not break it. */
static void what_the_host_writes_into_a_read_only_block_comes_back(void)
{
    for (unsigned flags = 0; flags <= ARENA_DEBUG; flags += ARENA_DEBUG) {
        arena_t *arena = create_arena(&(arena_options_t){.flags = flags | ARENA_UNTRACKED});
        char *block = arena_calloc(arena, 1, RUN), *place = block + 2 * PAGE_BYTES - 2;
        assert_ok(arena_promise(arena, block, ARENA_KERNELS_ONLY_READ));
        assert_ok(arena_to_device(arena, 0));
        assert_ok(arena_write(arena, place, "text", 4, 0));
        assert_ok(arena_to_host(arena, 0));
        assert_string_equal(place, "text");
        if (!flags) {
            assert_int_equal(stats_of(arena).bytes_to_host, 2 * UMA_SLAB_ALIGNMENT);
            expect_trip(arena, RUN, 0);
        }
        check_and_destroy(arena);
    }
}

static void only_a_live_block_takes_a_promise(void)
{
    arena_t *arena = create_arena(NULL), *other = create_arena(NULL);
    char *small = arena_alloc(arena, 100), *run = arena_alloc(arena, RUN);
    char *freed = arena_alloc(arena, RUN);
    arena_free(arena, freed);
    const void *outside[] = {NULL, &arena, arena_alloc(other, RUN)};
    const void *inside[] = {small + 16, run + 16, run + PAGE_BYTES, freed};
    for (size_t i = 0; i < LENGTH(outside); i++)
        assert_refused(arena_promise(arena, outside[i], ARENA_DEVICE_SCRATCH), ARENA_ERR_INVALID,
                       "is outside");
    for (size_t i = 0; i < LENGTH(inside); i++)
        assert_refused(arena_promise(arena, inside[i], ARENA_DEVICE_SCRATCH), ARENA_ERR_INVALID,
                       "no live block");
    check_and_destroy(other);
    check_and_destroy(arena);
}

static void a_promise_that_fails_is_not_made(void)
{
    arena_t *arena = plain_arena();
    void *block = arena_alloc(arena, RUN);
    fake_fail_call("cudaMemsetAsync", 1, 0);
    assert_refused(arena_promise(arena, block, ARENA_DEVICE_SCRATCH), ARENA_ERR_CUDA, "scratch");
    expect_trip(arena, RUN, RUN);
    check_and_destroy(arena);

    arena = create_arena(&(arena_options_t){.flags = ARENA_DEBUG});
    batch_t *batch = new_run(arena, ARENA_ON_HOST, RUN, ARENA_NO_PROMISE);
    fake_fail_call("malloc", 1, 0);
    assert_refused(arena_promise(arena, batch->blocks[0], ARENA_KERNELS_ONLY_READ),
                   ARENA_ERR_OUT_OF_MEMORY, "noting a promise");
    take_turn(batch, ARENA_ON_DEVICE, RESTAMP);
    on_host(batch, VERIFY);
    free(batch);
    check_and_destroy(arena);
}

static void note_broken_promise(arena_status_t status, const char *message, void *block)
{
    char address[32];
    snprintf(address, sizeof address, "%p", *(void **)block);
    assert_int_equal(status, ARENA_ERR_BROKEN_PROMISE);
    assert_contains(message, address);
    *(void **)block = NULL;
}

static void a_debug_arena_tells_the_broken_promise_from_the_kept_ones(void)
{
    arena_t *arena = create_arena(&(arena_options_t){.flags = ARENA_DEBUG});
    batch_t *batch = new_batch(arena, 20, 100);
    on_host(batch, ALLOCATE);
    for (size_t i = 0; i < batch->count; i++)
        assert_ok(arena_promise(arena, batch->blocks[i], ARENA_KERNELS_ONLY_READ));
    assert_ok(arena_promise(arena, arena_alloc(arena, 0), ARENA_KERNELS_ONLY_READ));
    assert_ok(arena_promise(arena, batch->blocks[3], ARENA_NO_PROMISE));

    void *broken = batch->blocks[7];
    assert_ok(arena_set_error_handler(note_broken_promise, (void *)&broken));
    assert_ok(arena_to_device(arena, 0));
    kernel_write(batch->blocks[3], "free", 4);
    kernel_write((char *)broken + 96, "oops", 4);
    assert_ok(arena_to_host(arena, 0));
    assert_null(broken);
    round_trip(arena);
    free(batch);
    check_and_destroy(arena);
}

/* A run stands in for a slab of blocks of 40 KiB, whose second and fourth have promises. */
static void promises_go_by_units_within_pages(void)
{
    enum { BLOCK = 5 * UMA_SLAB_ALIGNMENT };
    arena_t *arena = plain_arena();
    char *slab = arena_calloc(arena, 1, RUN), *written = malloc(RUN);
    assert_ok(arena_promise(arena, slab, ARENA_NO_PROMISE));
    uma_add_promise(slab + BLOCK, BLOCK, ARENA_KERNELS_ONLY_READ);
    uma_add_promise(slab + 3 * BLOCK, BLOCK, ARENA_DEVICE_SCRATCH);
    expect_trip(arena, RUN - BLOCK, RUN - 2 * BLOCK);

    assert_ok(arena_to_device(arena, 0));
    kernel_write(slab, memset(written, 7, RUN), RUN);
    assert_ok(arena_to_host(arena, 0));
    for (size_t i = 0; i < 6; i++)
        assert_true(is_filled(slab + i * BLOCK, BLOCK, i == 1 || i == 3 ? 0 : 7));

    uma_end_promise(uma_segment_of(slab)->arena, slab + BLOCK, BLOCK);
    expect_trip(arena, RUN - BLOCK, RUN - BLOCK);
    free(written);
    check_and_destroy(arena);
}

static void a_promise_takes_effect_at_every_size_over_32_kib(void)
{
    for (size_t size = 40 * KIB; size <= 168 * KIB; size += 8 * KIB) {
        arena_t *arena = plain_arena();
        batch_t *batch = new_batch(arena, 20, size);
        on_host(batch, ALLOCATE);
        round_trip(arena);
        const size_t all = stats_of(arena).bytes_to_device;
        char *last = batch->blocks[--batch->count], *seen = malloc(size);
        arena_free(arena, last);
        last = arena_calloc(arena, 1, size);
        const size_t held = arena_usable_size(arena, last);
        assert_ok(arena_promise(arena, last, ARENA_DEVICE_SCRATCH));
        expect_trip(arena, all - held, all - held);

        take_turn(batch, ARENA_ON_DEVICE, RESTAMP);
        assert_ok(arena_to_device(arena, 0));
        assert_ok(arena_read(arena, seen, last, size, 0));
        assert_true(is_filled(seen, size, 0));
        assert_ok(arena_to_host(arena, 0));
        free(seen);
        end_batch(batch);
    }
}

#define ON_MIRROR(body) TEST_ON(body, HOPPER, MIRROR)

/* ---- Ways in which a promise could lose data ---- */

enum { SHORT_RUN = 2 * UMA_PAGE_BYTES };

static void promise_all(const batch_t *batch, arena_promise_t promise)
{
    for (size_t i = 0; i < batch->count; i++)
        assert_ok(arena_promise(batch->arena, batch->blocks[i], promise));
}

static void reuse_promised_block(arena_side_t allocator, arena_promise_t promise, bool syncs)
{
    /* The arena is so small that the second batch must land on the first one's pages. */
    arena_t *arena = plain_arena(.max_bytes = SHORT_RUN,
                                 .kernel_bytes = allocator == ARENA_ON_HOST ? 0 : SHORT_RUN);
    batch_t *promised = new_batch(arena, 1, SHORT_RUN), *reused = new_batch(arena, 1, SHORT_RUN);
    take_turn(promised, allocator, ALLOCATE);
    promise_all(promised, promise);

    assert_ok(arena_to_device(arena, 0));
    in_kernel(promised, FREE_UNREAD);
    if (syncs)
        assert_ok(arena_sync(arena, 0));
    assert_ok(arena_reserve(arena, SHORT_RUN));
    in_kernel(reused, ALLOCATE);
    assert_ok(arena_to_host(arena, 0));
    assert_ptr_equal(reused->blocks[0], promised->blocks[0]);
    end_batch(reused);
    free(promised);
}

static void what_a_kernel_writes_where_a_promised_block_was_comes_back(void)
{
    FOR_EACH_SIDE(side)
    for (int syncs = 0; syncs < 2; syncs++) {
        reuse_promised_block(side, ARENA_KERNELS_ONLY_READ, syncs);
        reuse_promised_block(side, ARENA_DEVICE_SCRATCH, syncs);
    }
}

static void a_promise_leaves_the_neighbours_on_its_page_alone(void)
{
    arena_t *arena = plain_arena(.name = "shared page");
    batch_t *before = new_batch(arena, 3, 48), *after = new_batch(arena, 3, 48);
    batch_t *promised = new_batch(arena, 1, 48);
    on_host(before, ALLOCATE);
    on_host(promised, ALLOCATE);
    on_host(after, ALLOCATE);
    assert_int_equal((uintptr_t)before->blocks[0] / PAGE_BYTES,
                     (uintptr_t)after->blocks[2] / PAGE_BYTES);
    for (arena_promise_t promise = ARENA_KERNELS_ONLY_READ; promise <= ARENA_DEVICE_SCRATCH;
         promise++) {
        promise_all(promised, promise);
        take_turn(before, ARENA_ON_DEVICE, RESTAMP);
        take_turn(after, ARENA_ON_DEVICE, RESTAMP);
        on_host(before, RESTAMP);
        on_host(after, RESTAMP);
    }
    free(promised);
    free(before);
    end_batch(after);
}

static void a_promise_never_discards_what_a_kernel_wrote_before_it(void)
{
    batch_t *batch = new_batch(create_arena(NULL), 2, SHORT_RUN);
    on_host(batch, ALLOCATE);
    assert_ok(arena_to_device(batch->arena, 0));
    in_kernel(batch, RESTAMP);
    promise_all(batch, ARENA_KERNELS_ONLY_READ);
    assert_ok(arena_to_host(batch->arena, 0));
    end_batch(batch);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_MIRROR(with_90_percent_read_only_at_most_11_come_back),
        ON_EACH_BACKEND(the_host_may_change_a_read_only_block_between_trips),
        ON_GPU_BACKENDS(scratch_never_moves_and_keeps_what_kernels_wrote),
        ON_GPU_BACKENDS(a_block_that_has_been_on_the_gpu_keeps_its_bytes_as_scratch),
        ON_MIRROR(a_promise_never_affects_a_neighbour),
        ON_MIRROR(a_later_promise_replaces_an_earlier_one),
        ON_MIRROR(a_promise_ends_when_either_side_frees_or_resizes_the_block),
        ON_MIRROR(promises_go_by_units_within_pages),
        ON_MIRROR(a_promise_takes_effect_at_every_size_over_32_kib),
        ON_MIRROR(reset_ends_every_promise),
        ON_MIRROR(a_promise_made_on_the_gpu_starts_with_the_next_trip),
        ON_MIRROR(a_promise_renewed_after_a_kernels_resize_holds),
        ON_MIRROR(a_promise_does_not_hide_a_resize_elsewhere_in_its_slab),
        ON_MIRROR(a_promise_dropped_on_the_gpu_ends_at_once),
        ON_MIRROR(what_the_host_writes_into_a_read_only_block_comes_back),
        ON_EACH_BACKEND(only_a_live_block_takes_a_promise),
        ON_MIRROR(a_promise_that_fails_is_not_made),
        ON_GPU_BACKENDS(a_debug_arena_tells_the_broken_promise_from_the_kept_ones),
        ON_GPU_BACKENDS(what_a_kernel_writes_where_a_promised_block_was_comes_back),
        ON_GPU_BACKENDS(a_promise_leaves_the_neighbours_on_its_page_alone),
        ON_GPU_BACKENDS(a_promise_never_discards_what_a_kernel_wrote_before_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
