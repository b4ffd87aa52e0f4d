/* Damages each structure that arena_check looks at, reads its verdict, and mends the damage. */
#include "batch.h"
#include "core/address_map.h"
#include "core/registry.h"
#include "errands.h"
#include "gpu/state.h"
#include "host/state.h"
#include "model/stamp.h"
#include "pages/holes.h"

enum { PAGE = UMA_PAGE_BYTES, SMALL = 48, RUN_PAGES = 3 };

/* Where a block's page is kept track of. */
typedef struct {
    char *address;
    uma_segment_t *segment;
    size_t index;
    uma_page_t *page;
    uma_chunk_t *unit;
} place_t;

static arena_t *arena;

static place_t place_of(const char *block)
{
    uma_segment_t *segment = uma_segment_of(block);
    const size_t index = uma_page_of(segment, block);
    return (place_t){uma_page_address(segment, index), segment, index, &segment->pages[index],
                     &segment->chunks[index]};
}

static place_t place_new(arena_side_t side, size_t size)
{
    if (!arena)
        arena = create_arena(
            &(arena_options_t){.flags = ARENA_UNTRACKED, .name = "mesh", .kernel_bytes = 2 << 20});
    return place_of(block_from(side, arena, size));
}

static void expect_corrupt(const void *where, const char *problem)
{
    char verdict[256];
    snprintf(verdict, sizeof verdict, "umarena: arena \"mesh\" is corrupt at %p: %s; look for",
             where, problem);
    assert_status(arena_check(arena), ARENA_ERR_CORRUPT);
    assert_contains(arena_last_error(), verdict);
}

#define EXPECT_CAUGHT(field, value, where, problem)                                                \
    do {                                                                                           \
        const __typeof__(field) sound = (field);                                                   \
        (field) = (value);                                                                         \
        expect_corrupt(where, problem);                                                            \
        (field) = sound;                                                                           \
        assert_ok(arena_check(arena));                                                             \
    } while (0)

static void flip(place_t place, size_t offset, unsigned set)
{
    const uma_extent_t page = uma_pages_at(place.segment, place.index + offset, 1);
    (uma_in_sets(page, set) ? uma_remove_from_sets : uma_add_to_sets)(page, set);
}

/* Moves a page, `offset` after the place, into or out of a set. */
static void expect_flip_caught(place_t place, size_t offset, unsigned set, const char *problem)
{
    flip(place, offset, set);
    expect_corrupt(place.address, problem);
    flip(place, offset, set);
    assert_ok(arena_check(arena));
}

static void damage_to_a_hole_is_caught(void)
{
    const place_t hole = place_new(ARENA_ON_HOST, RUN_PAGES * PAGE);
    const place_t next = place_new(ARENA_ON_HOST, PAGE);
    uma_page_t *tail = hole.page + RUN_PAGES - 1;
    arena_free(arena, hole.address);
    assert_ok(arena_check(arena));

    EXPECT_CAUGHT(hole.page->holder, UMA_NOBODY, hole.address, "a free page lies in no hole");
    EXPECT_CAUGHT(hole.page->pages, 0, hole.address, "a free page lies in no hole");
    EXPECT_CAUGHT(hole.page->pages, UINT32_MAX, hole.address, "a free page lies in no hole");
    EXPECT_CAUGHT(tail->pages, 1, hole.address, "a hole overlaps pages in use");
    EXPECT_CAUGHT(tail->holder, UMA_NOBODY, hole.address, "a hole overlaps pages in use");
    expect_flip_caught(hole, 1, UMA_HOST_USED, "a hole overlaps pages in use");
    expect_flip_caught(hole, 1, UMA_PROMISED, "a hole still has a promise or a mark");
    expect_flip_caught(hole, 2, UMA_MARKED, "a hole still has a promise or a mark");
    next.page->segment = next.segment;
    EXPECT_CAUGHT(next.page->holder, UMA_ARENA_ITSELF, hole.address, "two holes were not joined");
    arena_destroy(arena);
}

static void damage_to_the_hosts_run_is_caught(void)
{
    const place_t run = place_new(ARENA_ON_HOST, RUN_PAGES * PAGE);
    EXPECT_CAUGHT(run.unit->pages, 0, run.address, "a run's length is wrong");
    EXPECT_CAUGHT(run.unit->pages, UINT32_MAX, run.address, "a run's length is wrong");
    EXPECT_CAUGHT(run.unit->pages, RUN_PAGES + 1, run.address, "a run's length is wrong");
    EXPECT_CAUGHT(run.unit->role, UMA_NO_ROLE, run.address, "a page in use has no size class");
    EXPECT_CAUGHT(run.unit->liveness[0], UMA_FREED, run.address, "a block is both live and free");
    EXPECT_CAUGHT(run.unit[1].role, UMA_RUN_HEAD, run.address, "a run overlaps other pages");
    expect_flip_caught(run, 2, UMA_HOST_USED, "a run overlaps other pages");
    expect_flip_caught(run, 0, UMA_ROOM, "a page belongs to both sides");

    uma_map_remove(run.segment);
    expect_corrupt(run.segment->memory.base, "the address map has lost a page");
    uma_map_add(run.segment);
    arena_destroy(arena);
}

static void damage_to_the_hosts_small_page_is_caught(void)
{
    const place_t small = place_new(ARENA_ON_HOST, SMALL);
    const size_t past = PAGE / SMALL;
    uma_chunk_t *page = small.unit;
    uint64_t *bits = small.segment->taken[small.index];
    round_trip(arena);

    EXPECT_CAUGHT(page->size_class, UMA_CLASSES, small.address, "a page in use has no size class");
    EXPECT_CAUGHT(page->size_class, 0, small.address, "a page in use has no size class");
    EXPECT_CAUGHT(bits[past / 64], (uint64_t)1 << past % 64, small.address,
                  "a block lies past its page's end");
    EXPECT_CAUGHT(page->first_open_word, 1, small.address, "a free block is out of reach");
    EXPECT_CAUGHT(page->used, 2, small.address, "a page's count disagrees with its bitmap");
    EXPECT_CAUGHT(bits[0], 0, small.address, "a block is both live and free");
    arena_destroy(arena);
}

static void damage_to_the_free_lists_is_caught(void)
{
    static const char problem[] = "the lists of free memory disagree with the pages";
    const place_t small = place_new(ARENA_ON_HOST, SMALL);
    uma_arena_t *state = uma_find_arena(arena, __func__);
    uma_chunk_lists_t *lists = state->host->common_shards[0].lists;
    uma_page_t **holes = state->pages->holes[0].by_length;
    assert_ok(arena_check(arena));
    while (!*holes)
        holes++;

    EXPECT_CAUGHT(lists[small.unit->size_class].open, NULL, arena, problem);
    EXPECT_CAUGHT(lists[0].open, small.unit, arena, problem);
    EXPECT_CAUGHT(small.unit->next, small.unit, arena, problem);
    EXPECT_CAUGHT(*holes, NULL, arena, problem);
    EXPECT_CAUGHT(*holes, small.page, arena, problem);
    arena_destroy(arena);
}

static void damage_to_a_kernels_small_page_is_caught(void)
{
    const place_t small = place_new(ARENA_ON_DEVICE, SMALL);
    const size_t past = PAGE / SMALL;
    uma_record_t *record = &small.segment->gpu->records[small.index];
    const uint64_t state = record->state, kind = uma_state_of_kind(uma_kind(state));
    static const char miscounted[] = "a kernel's page has a count that disagrees with its bitmap";

    EXPECT_CAUGHT(record->state, 1, small.address, "a kernel's empty page has blocks");
    EXPECT_CAUGHT(record->state, state + 1, small.address, miscounted);
    EXPECT_CAUGHT(record->bits[1], 1, small.address, miscounted);
    EXPECT_CAUGHT(record->state, state + ((uint64_t)1 << 32), small.address,
                  "a kernel's page has the wrong address");
    EXPECT_CAUGHT(record->state, state - kind + uma_state_of_kind(UMA_TAIL), small.address,
                  "a kernel's page has no size class");
    record->state++;
    record->bits[1] = 1;
    EXPECT_CAUGHT(record->state, state + 2, small.address, miscounted);
    record->bits[1] = 0;
    record->bits[past / 32] = 1u << past % 32;
    expect_corrupt(small.address, "a kernel's block lies past its page's end");
    arena_destroy(arena);
}

static void damage_to_a_kernels_run_is_caught(void)
{
    static const char too_long[] = "a kernel's run has the wrong length";
    static const char overlaps[] = "a kernel's run overlaps other pages";
    const place_t run = place_new(ARENA_ON_DEVICE, RUN_PAGES * PAGE);
    uma_record_t *record = &run.segment->gpu->records[run.index];

    EXPECT_CAUGHT(record->state, uma_run_state(0), run.address, too_long);
    EXPECT_CAUGHT(record->state, uma_run_state(1 << 20), run.address, too_long);
    EXPECT_CAUGHT(record[1].state, 0, run.address, overlaps);
    expect_flip_caught(run, 2, UMA_KERNEL_USED, overlaps);
    arena_destroy(arena);
}

static void a_kernels_wild_write_is_caught_while_the_gpu_is_the_owner(void)
{
    const place_t run = place_new(ARENA_ON_HOST, PAGE);
    const uint64_t wild = uma_run_state(1);
    assert_ok(arena_to_device(arena, 0));
    kernel_free(arena, run.address);
    assert_ok(arena_check(arena));
    kernel_write(&run.segment->gpu->span.records[run.index].state, &wild, sizeof wild);
    expect_corrupt(run.address, "a kernel has taken a page of the host's");
    arena_destroy(arena);
}

static struct {
    char *blocks[4];
    uint64_t random;
} neighbour;

/* As another thread may, between any two of the check's copies. */
static void launch_beside_the_check(void)
{
    for (size_t i = 0; i < LENGTH(neighbour.blocks); i++)
        kernel_free(arena, neighbour.blocks[i]);
    for (size_t i = 0; i < LENGTH(neighbour.blocks); i++)
        neighbour.blocks[i] = kernel_alloc(arena, (1 + random_below(&neighbour.random, 5)) * PAGE);
}

static void start_launching(void)
{
    assert_ok(arena_to_device(arena, 0));
    launch_beside_the_check();
    fake_before_each_copy(launch_beside_the_check);
}

static void launches_beside_the_check_are_not_taken_for_damage(void)
{
    FILE *nowhere = fopen("/dev/null", "w");
    assert_non_null(nowhere);
    place_new(ARENA_ON_HOST, SMALL);
    for (size_t trip = 0; trip < 40; trip++) {
        start_launching();
        assert_ok(arena_check(arena));
        assert_ok(arena_report(arena, nowhere));
        assert_ok(arena_draw(arena, nowhere));
        fake_before_each_copy(NULL);
        assert_ok(arena_to_host(arena, 0));
        assert_ok(arena_check(arena));
    }
    assert_int_equal(stats_of(arena).kernel_live_blocks, LENGTH(neighbour.blocks));
    arena_destroy(arena);
    fclose(nowhere);
}

static void damage_to_the_hosts_page_is_caught_beside_launches(void)
{
    const place_t run = place_new(ARENA_ON_HOST, RUN_PAGES * PAGE);
    start_launching();
    EXPECT_CAUGHT(run.unit->pages, 0, run.address, "a run's length is wrong");
    fake_before_each_copy(NULL);
    arena_destroy(arena);
}

/* The second look writes to the GPU, and must leave the kernels' work to be settled. */
static void a_second_look_that_fails_anywhere_loses_nothing(void)
{
    const place_t run = place_new(ARENA_ON_HOST, RUN_PAGES * PAGE);
    bool has_failed = true;
    for (size_t trips = 1; has_failed; trips++) {
        assert_ok(arena_to_device(arena, 0));
        kernel_alloc(arena, SMALL);
        run.unit->pages = 0;
        fake_fail_nth(FAKE_CUDA_CALLS, trips);
        const arena_status_t status = arena_check(arena);
        has_failed = fake_stop_failing() != NULL;
        assert_int_not_equal(status, ARENA_OK);
        assert_true(has_failed || status == ARENA_ERR_CORRUPT);
        run.unit->pages = RUN_PAGES;
        assert_ok(arena_to_host(arena, 0));
        assert_int_equal(stats_of(arena).kernel_live_blocks, trips);
    }
    arena_destroy(arena);
}

static void a_check_that_cannot_look_does_not_pass(void)
{
    assert_status(arena_check(NULL), ARENA_ERR_INVALID);
    place_new(ARENA_ON_DEVICE, SMALL);
    fake_fail_call("cudaMemcpyAsync", 1, 0);
    assert_int_not_equal(arena_check(arena), ARENA_OK);
    assert_contains(arena_last_error(), "fetching the kernels' state");
    assert_ok(arena_check(arena));
    arena_destroy(arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_EACH_BACKEND(damage_to_a_hole_is_caught),
        ON_EACH_BACKEND(damage_to_the_hosts_run_is_caught),
        ON_EACH_BACKEND(damage_to_the_hosts_small_page_is_caught),
        ON_EACH_BACKEND(damage_to_the_free_lists_is_caught),
        ON_GPU_BACKENDS(damage_to_a_kernels_small_page_is_caught),
        ON_GPU_BACKENDS(damage_to_a_kernels_run_is_caught),
        ON_GPU_BACKENDS(a_kernels_wild_write_is_caught_while_the_gpu_is_the_owner),
        ON_GPU_BACKENDS(launches_beside_the_check_are_not_taken_for_damage),
        ON_GPU_BACKENDS(damage_to_the_hosts_page_is_caught_beside_launches),
        ON_GPU_BACKENDS(a_second_look_that_fails_anywhere_loses_nothing),
        TEST_ON(a_check_that_cannot_look_does_not_pass, HOPPER, MIRROR),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
