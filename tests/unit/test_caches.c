/* What a thread's cache holds, and how a free finds its stack. */
#include "host/thread_cache.h"
#include "interface.h"

enum { BYTES = 512, BLOCKS = 4096, BATCH = (32 << 10) / BYTES };

typedef struct {
    arena_t *arena;
    void *blocks[BLOCKS];
    size_t most_cached;
} store_t;

static void fill(store_t *store)
{
    store->arena = create_arena(&(arena_options_t){.flags = ARENA_UNTRACKED});
    for (size_t i = 0; i < BLOCKS; i++) {
        store->blocks[i] = arena_alloc(store->arena, BYTES);
        assert_non_null(store->blocks[i]);
    }
}

static void *free_all(void *argument)
{
    store_t *store = argument;
    uma_cache_t *cache = NULL;
    uma_select_cache(store->arena, __func__, &cache);
    const uint32_t size_class = uma_class_of(BYTES);
    for (size_t i = 0; cache && i < BLOCKS; i++) {
        arena_free(store->arena, store->blocks[i]);
        const size_t cached =
            (size_t)(uma_stack_top(cache, size_class) - cache->floors[size_class]);
        store->most_cached = uma_max(store->most_cached, cached);
    }
    return NULL;
}

static void a_thread_that_only_frees_keeps_half_a_batch(void)
{
    static store_t store;
    fill(&store);
    on_another_thread(free_all, &store);
    assert_int_equal(store.most_cached, BATCH / 2);
    check_and_destroy(store.arena);
}

static void a_thread_with_many_blocks_keeps_four_batches(void)
{
    static store_t store;
    fill(&store);
    free_all(&store);
    assert_int_equal(store.most_cached, 4 * BATCH);
    check_and_destroy(store.arena);
}

/* Leaves what opening that page would leave, without the 4 GiB between the two. */
static void a_page_4_gib_away_does_not_change_a_blocks_class(void)
{
    arena_t *arena = plain_arena(.kernel_bytes = 0);
    void *small = arena_alloc(arena, 16), *large = arena_alloc(arena, BYTES);
    uma_latest_labels[uma_place_in_leaf(small)] =
        (uma_leaf_start(small) + ((uint64_t)1 << UMA_LEAF_SHIFT)) | uma_label_of(large);

    assert_int_equal(arena_usable_size(arena, small), 16);
    arena_free(arena, small);
    assert_ptr_not_equal(arena_alloc(arena, BYTES), small);
    assert_ptr_equal(arena_alloc(arena, 16), small);
    check_and_destroy(arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST_ON(a_thread_that_only_frees_keeps_half_a_batch, HOPPER, HOST),
        TEST_ON(a_thread_with_many_blocks_keeps_four_batches, HOPPER, HOST),
        TEST_ON(a_page_4_gib_away_does_not_change_a_blocks_class, HOPPER, HOST),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
