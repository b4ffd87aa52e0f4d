/* What is caught of the host's bad frees outside debug mode, and when. */
#include "errands.h"
#include "interface.h"
#include "shards.h"

static struct {
    size_t count;
    char message[512];
} reports;

static void note_report(arena_status_t status, const char *message, void *unused)
{
    (void)unused;
    assert_status(status, ARENA_ERR_BAD_FREE);
    reports.count++;
    snprintf(reports.message, sizeof reports.message, "%s", message);
}

static arena_t *watched_arena(void)
{
    arena_set_error_handler(note_report, NULL);
    return plain_arena(.kernel_bytes = 4 * MIB);
}

static void assert_reported(const char *what, const void *address)
{
    char text[64];
    snprintf(text, sizeof text, "%s free: the host gave %p", what, address);
    assert_int_equal(reports.count, 1);
    assert_contains(reports.message, text);
    reports.count = 0;
}

static void free_inside(arena_t *arena, char *block, size_t step)
{
    const size_t bytes = arena_usable_size(arena, block);
    for (size_t offset = 8; offset < bytes; offset = offset < step ? 2 * offset : offset + step) {
        arena_free(arena, block + offset);
        assert_reported("interior", block + offset);
        umarena_free(block + offset);
        assert_reported("interior", block + offset);
    }
}

static void an_interior_free_is_reported_at_once(void)
{
    arena_t *arena = watched_arena();
    arena_use(arena);
    size_t blocks = 0;
    for (size_t size = 16; size < 6 * MIB; size += size / 8) {
        char *block = NULL;
        for (size_t i = 0; i < (size < MIB ? 6 : 1); i++, blocks++)
            block = umarena_malloc(size);
        free_inside(arena, block, size <= UMA_MAX_SMALL ? UMA_GRAIN : UMA_SLAB_UNIT);
    }
    assert_int_equal(stats_of(arena).live_blocks, blocks);
    check_and_destroy(arena);
}

static void a_free_past_a_pages_last_block_is_reported_at_once(void)
{
    arena_t *arena = watched_arena();
    for (uint32_t size_class = 0; size_class < UMA_CLASSES; size_class++) {
        const size_t bytes = uma_class_bytes(size_class);
        char *block = arena_alloc(arena, bytes);
        char *past = block - (uintptr_t)block % PAGE_BYTES + PAGE_BYTES / bytes * bytes;
        if (PAGE_BYTES % bytes) {
            arena_free(arena, past);
            assert_reported("interior", past);
        }
    }
    check_and_destroy(arena);
}

static void an_interior_free_of_a_kernels_block_is_reported_at_once(void)
{
    arena_t *arena = watched_arena();
    batch_t *batch = new_batch(arena, 64, 96);
    take_turn(batch, ARENA_ON_DEVICE, ALLOCATE);
    for (size_t i = 0; i < batch->count; i++) {
        free_inside(arena, batch->blocks[i], UMA_GRAIN);
        arena_free(arena, batch->blocks[i]);
        assert_int_equal(arena_usable_size(arena, batch->blocks[i]), 0);
    }
    free_inside(arena, block_from(ARENA_ON_DEVICE, arena, PAGE_BYTES), UMA_SLAB_UNIT);
    assert_int_equal(stats_of(arena).live_blocks, 1);
    free(batch);
    check_and_destroy(arena);
}

static void a_double_free_of_a_large_block_is_reported_at_once(void)
{
    arena_t *arena = watched_arena();
    for (size_t size = UMA_MAX_SMALL + 1; size < 8 * MIB; size += size / 4) {
        char *blocks[8];
        for (size_t i = 0; i < LENGTH(blocks); i++)
            blocks[i] = arena_alloc(arena, size);
        for (size_t i = 0; i < LENGTH(blocks); i++)
            arena_free(arena, blocks[i]);
        for (size_t i = LENGTH(blocks); i--;) {
            assert_int_equal(arena_usable_size(arena, blocks[i]), 0);
            arena_free(arena, blocks[i]);
            assert_reported("double", blocks[i]);
        }
    }
    check_and_destroy(arena);
}

typedef struct {
    batch_t *batch;
    pthread_barrier_t meeting;
} culprit_t;

static void *free_twice_and_park(void *context)
{
    culprit_t *culprit = context;
    on_host(culprit->batch, FREE);
    arena_free(culprit->batch->arena, culprit->batch->blocks[4]);
    pthread_barrier_wait(&culprit->meeting);
    pthread_barrier_wait(&culprit->meeting);
    return NULL;
}

static void find_a_double_free_with(void (*look)(arena_t *arena))
{
    FOR_EACH_SIDE(side)
    {
        arena_t *arena = watched_arena();
        culprit_t culprit = {.batch = new_batch(arena, 8, 64)};
        take_turn(culprit.batch, side, ALLOCATE);
        pthread_t thread;
        pthread_barrier_init(&culprit.meeting, NULL, 2);
        assert_int_equal(pthread_create(&thread, NULL, free_twice_and_park, &culprit), 0);
        pthread_barrier_wait(&culprit.meeting);
        look(arena);
        assert_reported("double", culprit.batch->blocks[4]);
        pthread_barrier_wait(&culprit.meeting);
        pthread_join(thread, NULL);
        assert_int_equal(stats_of(arena).live_blocks + reports.count, 0);
        free(culprit.batch);
        check_and_destroy(arena);
    }
}

static void *free_a_stray_twice(void *context)
{
    batch_t *batch = context;
    move_into_a_shard(batch->arena);
    on_host(batch, FREE);
    arena_free(batch->arena, batch->blocks[batch->count - 1]);
    assert_reported("double", batch->blocks[batch->count - 1]);
    arena_free(batch->arena, batch->blocks[4]);
    return NULL;
}

/* The block freed last is caught in the call, and an earlier one on its way home. */
static void a_double_free_of_another_threads_block_is_reported(void)
{
    arena_t *arena = watched_arena();
    move_into_a_shard(arena);
    batch_t *batch = new_batch(arena, 8, 4 * KIB);
    on_host(batch, ALLOCATE);
    on_another_thread(free_a_stray_twice, batch);
    assert_reported("double", batch->blocks[4]);
    assert_int_equal(stats_of(arena).live_blocks, 0);
    free(batch);
    check_and_destroy(arena);
}

static void check(arena_t *arena)
{
    const bool was_reported = reports.count;
    assert_status(arena_check(arena), was_reported ? ARENA_OK : ARENA_ERR_BAD_FREE);
}

static void arena_check_finds_a_double_free_in_any_threads_cache(void)
{
    find_a_double_free_with(check);
}

static void a_hand_over_finds_a_double_free_in_any_threads_cache(void)
{
    find_a_double_free_with(round_trip);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST_ON(an_interior_free_is_reported_at_once, HOPPER, HOST),
        TEST_ON(a_free_past_a_pages_last_block_is_reported_at_once, HOPPER, HOST),
        TEST_ON(an_interior_free_of_a_kernels_block_is_reported_at_once, HOPPER, MIRROR),
        TEST_ON(an_interior_free_of_a_kernels_block_is_reported_at_once, HOPPER, PINNED),
        TEST_ON(a_double_free_of_a_large_block_is_reported_at_once, HOPPER, HOST),
        TEST_ON(a_double_free_of_another_threads_block_is_reported, HOPPER, HOST),
        ON_EACH_BACKEND(arena_check_finds_a_double_free_in_any_threads_cache),
        ON_EACH_BACKEND(a_hand_over_finds_a_double_free_in_any_threads_cache),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
