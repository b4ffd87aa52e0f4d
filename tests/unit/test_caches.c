/* Threads' caches and shards: what they cost, what they give back, and that they need no lock. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/mistakes.h"
#include "core/registry.h"
#include "host/quick.h"
#include "host/state.h"
#include "interface.h"
#include "resources.h"
#include "shards.h"
#include "support/sanitizers.h"

enum { SECONDS_UNTIL_HUNG = 60 };

/* ---- Threads that work once and then park ---- */

typedef struct {
    arena_t *arena;
    void (*work)(arena_t *arena);
    size_t count;
    pthread_t *threads;
    pthread_barrier_t worked, released;
} crowd_t;

static void *work_and_park(void *context)
{
    crowd_t *crowd = context;
    crowd->work(crowd->arena);
    pthread_barrier_wait(&crowd->worked);
    pthread_barrier_wait(&crowd->released);
    return NULL;
}

/* One at a time. */
static void park(crowd_t *crowd, arena_t *arena, size_t count, void (*work)(arena_t *arena))
{
    *crowd = (crowd_t){arena, work, count, .threads = calloc(count, sizeof(pthread_t))};
    assert_non_null(crowd->threads);
    pthread_barrier_init(&crowd->worked, NULL, 2);
    pthread_barrier_init(&crowd->released, NULL, (unsigned)count + 1);
    pthread_attr_t small_stack;
    pthread_attr_init(&small_stack);
    pthread_attr_setstacksize(&small_stack, MIB);
    for (size_t i = 0; i < count; i++) {
        assert_int_equal(pthread_create(&crowd->threads[i], &small_stack, work_and_park, crowd), 0);
        pthread_barrier_wait(&crowd->worked);
    }
    pthread_attr_destroy(&small_stack);
}

static void release(crowd_t *crowd)
{
    pthread_barrier_wait(&crowd->released);
    for (size_t i = 0; i < crowd->count; i++)
        pthread_join(crowd->threads[i], NULL);
    free(crowd->threads);
}

static size_t pages_in(arena_t *arena, uma_set_t set)
{
    uma_arena_t *state = uma_find_arena(arena, __func__);
    uma_lock(state);
    const size_t pages = uma_count_pages(state, (uma_filter_t){.any = set});
    uma_unlock(state);
    return pages;
}

static void hold_1000_bytes(arena_t *arena)
{
    stamped_block(arena, 1000, 0);
}

/* Resident memory counts the thread's own stack too. */
static void a_thread_with_one_small_block_costs_under_32_kib(void)
{
    enum { THREADS = 2000 };
    if (__sanitizer_get_current_allocated_bytes)
        skip_because("a sanitizer's own memory for each thread is many times that");
    start_lean_machine();
    arena_t *arena = plain_arena(.kernel_bytes = PAGE_BYTES);
    hold_1000_bytes(arena);
    const size_t resident = process_bytes("VmRSS");
    crowd_t crowd;
    park(&crowd, arena, THREADS, hold_1000_bytes);
    assert_in_range(process_bytes("VmRSS") - resident, 0, THREADS * 32 * KIB);
    assert_in_range(pages_in(arena, UMA_HOST_USED) * PAGE_BYTES, THREADS * KIB, THREADS * 2 * KIB);
    release(&crowd);
    assert_int_equal(stats_of(arena).live_blocks, THREADS + 1);
    check_and_destroy(arena);
}

static void fill_every_stack(arena_t *arena)
{
    for (size_t size = 16; size <= MIB; size += size / 4) {
        void *blocks[40];
        const size_t count = uma_min(LENGTH(blocks), MIB / size);
        for (size_t i = 0; i < count; i++)
            assert_non_null(blocks[i] = arena_alloc(arena, size));
        for (size_t i = 0; i < count; i++)
            arena_free(arena, blocks[i]);
    }
}

static void caches_are_taken_back_where_membarrier_is_refused(void)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_membarrier, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){LENGTH(rules), rules}))
        skip_because("this system has no seccomp filters");
    assert_int_equal(syscall(SYS_membarrier, 0, 0, 0), -1);
    cpu_set_t before, after;
    assert_int_equal(sched_getaffinity(0, sizeof before, &before), 0);

    arena_t *arena = plain_arena(.kernel_bytes = 0);
    crowd_t crowd;
    park(&crowd, arena, 3, fill_every_stack);
    assert_int_equal(stats_of(arena).used_page_bytes, 0);
    assert_int_equal(sched_getaffinity(0, sizeof after, &after), 0);
    assert_true(CPU_EQUAL(&before, &after));
    release(&crowd);
    check_and_destroy(arena);
}

static void parked_threads_cannot_cause_enomem(void)
{
    start_lean_machine();
    arena_t *arena = plain_arena(.max_bytes = 64 * MIB, .kernel_bytes = PAGE_BYTES);
    crowd_t crowd;
    park(&crowd, arena, __sanitizer_get_current_allocated_bytes ? 50 : 500, fill_every_stack);
    size_t blocks = 0;
    while (arena_alloc(arena, PAGE_BYTES))
        blocks++;
    assert_in_range(blocks * PAGE_BYTES, 64 * MIB - PAGE_BYTES, 64 * MIB);
    release(&crowd);
    check_and_destroy(arena);
}

static void fill_and_free_24_mib(arena_t *arena)
{
    batch_t *batch = new_batch(arena, 24 * KIB, KIB);
    on_host(batch, SOIL);
    on_host(batch, FREE_UNREAD);
    free(batch);
}

static void a_parked_threads_pages_are_used_before_the_arena_grows(void)
{
    arena_t *arena = plain_arena(.kernel_bytes = PAGE_BYTES);
    crowd_t first, others;
    park(&first, arena, 1, fill_and_free_24_mib);
    const size_t committed = uma_find_arena(arena, __func__)->pages->committed;
    park(&others, arena, 6, fill_and_free_24_mib);
    assert_int_equal(stats_of(arena).committed_bytes, committed * PAGE_BYTES);
    release(&first);
    release(&others);
    check_and_destroy(arena);
}

static void fill_and_free_every_other(arena_t *arena)
{
    void **last = NULL;
    for (void **block; (block = arena_alloc(arena, 256)); last = block)
        *block = last;
    for (void **block = last, **freed; block && (freed = *block); block = *block) {
        *block = *freed;
        arena_free(arena, freed);
    }
}

static void free_blocks_among_a_parked_threads_live_ones_can_be_had(void)
{
    arena_t *arena = plain_arena(.max_bytes = 8 * MIB, .kernel_bytes = PAGE_BYTES);
    crowd_t owner, filler;
    move_into_a_shard(arena);
    park(&owner, arena, 1, fill_and_free_every_other);
    park(&filler, arena, 1, fill_and_free_every_other);
    size_t blocks = 0;
    while (arena_alloc(arena, 256))
        blocks++;
    const arena_stats_t stats = stats_of(arena);
    assert_in_range(blocks, stats.live_blocks / 4 - 1, stats.live_blocks / 4 + 1);
    assert_int_equal(stats.live_bytes, stats.used_page_bytes);
    release(&owner);
    release(&filler);
    check_and_destroy(arena);
}

enum { PASSED_BYTES = 512, PASSED_BLOCKS = 4096 };
static void *passed[PASSED_BLOCKS];

static void free_passed_blocks(arena_t *arena)
{
    size_t deepest = 0;
    for (size_t i = 0; i < PASSED_BLOCKS; i++) {
        arena_free(arena, passed[i]);
        const uma_stack_t *stack = &uma_find_cache(arena)->stacks[uma_class_of(PASSED_BYTES)];
        deepest = uma_max(deepest, (size_t)(stack->top - stack->floor));
    }
    assert_int_equal(deepest * PASSED_BYTES, 32 * KIB);
}

/* The common shard's blocks always go back, so another thread takes that shard first. */
static arena_t *arena_with_own_shard(void)
{
    arena_t *arena = plain_arena(.kernel_bytes = 0);
    crowd_t first;
    park(&first, arena, 1, move_into_a_shard);
    move_into_a_shard(arena);
    release(&first);
    return arena;
}

static void a_thread_that_only_frees_keeps_32_kib_of_a_size(void)
{
    arena_t *arena = arena_with_own_shard();
    for (size_t i = 0; i < PASSED_BLOCKS; i++)
        assert_non_null(passed[i] = arena_alloc(arena, PASSED_BYTES));
    crowd_t consumer;
    park(&consumer, arena, 1, free_passed_blocks);
    release(&consumer);
    assert_int_equal(stats_of(arena).live_blocks, 0);
    check_and_destroy(arena);
}

/* ---- Blocks of other threads ---- */

/* Once a batch of remote frees has gone back, their half-empty pages may change shards. */
enum { UNDER_A_BATCH = 8, SEVERAL_BATCHES = 100 };
static size_t passed_bytes;

static bool is_next_after_its_free(arena_t *arena, void *block, size_t bytes)
{
    arena_free(arena, block);
    return arena_alloc(arena, bytes) == block;
}

static void replace_passed_and_own_blocks(arena_t *arena)
{
    move_into_a_shard(arena);
    for (size_t i = 0; i < UNDER_A_BATCH; i++) {
        void *own = arena_alloc(arena, passed_bytes);
        assert_true(is_next_after_its_free(arena, own, passed_bytes));
        assert_int_equal(is_next_after_its_free(arena, passed[i], passed_bytes),
                         passed_bytes < KIB);
    }
}

static void only_blocks_under_1_kib_are_used_again_by_another_thread_that_frees_them(void)
{
    static const size_t sizes[] = {16, 896, KIB, 5000, 32 * KIB, 100 * KIB};
    for (size_t size = 0; size < LENGTH(sizes); size++) {
        arena_t *arena = arena_with_own_shard();
        move_into_a_shard(arena);
        passed_bytes = sizes[size];
        for (size_t i = 0; i < UNDER_A_BATCH; i++)
            assert_non_null(passed[i] = arena_alloc(arena, passed_bytes));
        crowd_t other;
        park(&other, arena, 1, replace_passed_and_own_blocks);
        release(&other);
        assert_int_equal(stats_of(arena).live_blocks, 2 * UNDER_A_BATCH);
        check_and_destroy(arena);
    }
}

static void free_passed_strays(arena_t *arena)
{
    move_into_a_shard(arena);
    const uma_stack_t *strays = &uma_find_cache(arena)->stacks[UMA_STACK_OF_REMOTE_FREES];
    size_t deepest = 0;
    for (size_t i = 0; i < SEVERAL_BATCHES; i++) {
        arena_free(arena, passed[i]);
        deepest = uma_max(deepest, (size_t)(strays->top - strays->floor));
    }
    assert_int_equal(deepest, uma_min(32, 8 * MIB / passed_bytes));
}

static void a_thread_keeps_32_strays_or_8_mib_of_them(void)
{
    start_lean_machine();
    for (passed_bytes = KIB; passed_bytes <= MIB; passed_bytes *= 4) {
        arena_t *arena = plain_arena(.kernel_bytes = 0);
        move_into_a_shard(arena);
        for (size_t i = 0; i < SEVERAL_BATCHES; i++)
            assert_non_null(passed[i] = arena_alloc(arena, passed_bytes));
        crowd_t other;
        park(&other, arena, 1, free_passed_strays);
        assert_int_equal(stats_of(arena).live_blocks, 0);
        release(&other);
        check_and_destroy(arena);
    }
}

static void fill_with_2_kib_blocks_and_free_every_other(arena_t *arena)
{
    size_t count = 0;
    while (count < PASSED_BLOCKS && (passed[count] = arena_alloc(arena, 2 * KIB)))
        count++;
    assert_in_range(count, 1, PASSED_BLOCKS - 1);
    for (size_t i = 0; i < count; i += 2)
        arena_free(arena, passed[i]);
}

static void a_page_taken_from_another_shard_holds_no_remote_frees(void)
{
    arena_t *arena = plain_arena(.max_bytes = 6 * MIB, .kernel_bytes = PAGE_BYTES);
    move_into_a_shard(arena);
    crowd_t owner;
    park(&owner, arena, 1, fill_with_2_kib_blocks_and_free_every_other);
    size_t blocks = 0;
    for (void *block; (block = arena_alloc(arena, 2 * KIB)); blocks++)
        assert_true(is_next_after_its_free(arena, block, 2 * KIB));
    assert_in_range(blocks * 2 * KIB, 2 * MIB, 3 * MIB);
    release(&owner);
    check_and_destroy(arena);
}

/* ---- The steady state ---- */

/* The first filling ends part of the way through a segment, whose rest should stay untouched. */
static void a_heap_that_is_filled_again_touches_no_new_pages(void)
{
    for (size_t bytes = 20 * MIB; bytes <= 140 * MIB; bytes += 24 * MIB) {
        arena_t *arena = plain_arena(.kernel_bytes = 0);
        size_t first_time = 0;
        for (size_t round = 0; round < 4; round++) {
            for (size_t filled = 0; filled < bytes; filled += 4 * KIB)
                assert_non_null(arena_alloc(arena, 4 * KIB));
            assert_ok(arena_reset(arena));
            first_time = round ? first_time : pages_in(arena, UMA_ONCE_USED);
        }
        assert_in_range(pages_in(arena, UMA_ONCE_USED), first_time, first_time + first_time / 16);
        check_and_destroy(arena);
    }
}

enum { ROUND_BLOCKS = 600, ROUNDS = 40 };

typedef struct {
    arena_t *arena;
    pthread_barrier_t turn;
    void *blocks[ROUND_BLOCKS];
} pair_t;

static size_t size_of(size_t index)
{
    return index % 50 ? 16 + index * index / 4 : MIB / 2 + index * 6000;
}

static void *produce(void *context)
{
    pair_t *pair = context;
    for (size_t round = 0; round < ROUNDS; round++) {
        for (size_t i = 0; i < ROUND_BLOCKS; i++)
            assert_non_null(pair->blocks[i] = arena_alloc(pair->arena, size_of(i)));
        pthread_barrier_wait(&pair->turn);
        pthread_barrier_wait(&pair->turn);
    }
    return NULL;
}

static void *consume(void *context)
{
    pair_t *pair = context;
    arena_free(pair->arena, arena_alloc(pair->arena, 1));
    for (size_t round = 0; round < ROUNDS; round++) {
        pthread_barrier_wait(&pair->turn);
        for (size_t i = 0; i < ROUND_BLOCKS; i++)
            arena_free(pair->arena, pair->blocks[i]);
        pthread_barrier_wait(&pair->turn);
    }
    return NULL;
}

/* The arena is locked during the last round, which would otherwise hang. */
static void blocks_pass_between_threads_without_the_arenas_lock(void)
{
    alarm(SECONDS_UNTIL_HUNG);
    static pair_t pair;
    pair.arena = plain_arena(.kernel_bytes = PAGE_BYTES);
    uma_arena_t *state = uma_find_arena(pair.arena, __func__);
    /* An arena with no memory to spare would empty the consumer's cache in every round. */
    for (size_t i = 0; i < 30; i++)
        assert_non_null(arena_alloc(pair.arena, 3 * MIB));
    assert_ok(arena_reset(pair.arena));
    pthread_barrier_init(&pair.turn, NULL, 3);
    pthread_t producer, consumer;
    assert_int_equal(pthread_create(&producer, NULL, produce, &pair), 0);
    assert_int_equal(pthread_create(&consumer, NULL, consume, &pair), 0);
    for (size_t round = 0; round < ROUNDS; round++) {
        pthread_barrier_wait(&pair.turn);
        if (round == ROUNDS - 2)
            uma_lock(state);
        pthread_barrier_wait(&pair.turn);
    }
    uma_unlock(state);
    pthread_join(producer, NULL);
    pthread_join(consumer, NULL);
    assert_int_equal(stats_of(pair.arena).live_blocks, 0);
    check_and_destroy(pair.arena);
}

static void a_thread_keeps_a_cache_for_each_of_many_arenas(void)
{
    arena_t *arenas[100];
    void *blocks[LENGTH(arenas)];
    for (size_t i = 0; i < LENGTH(arenas); i++) {
        arenas[i] = plain_arena(.kernel_bytes = 0);
        arena_free(arenas[i], blocks[i] = arena_alloc(arenas[i], 64));
    }
    for (size_t i = 0; i < LENGTH(arenas); i++) {
        assert_non_null(uma_find_cache(arenas[i]));
        assert_ptr_equal(uma_quick_take(UMA_BY_NAME, arenas[i], 64, UMA_ANY_CONTENTS), blocks[i]);
        check_and_destroy(arenas[i]);
    }
    for (size_t i = 0; i < 1000; i++) {
        arena_t *arena = plain_arena(.kernel_bytes = 0);
        stamped_block(arena, 64, i);
        arena_destroy(arena);
    }
    size_t caches = 0;
    for (size_t i = 0; i < UMA_CACHE_BUCKETS; i++)
        for (uma_cache_t *cache = uma_this_thread()->buckets[i]; cache;
             cache = cache->next_in_bucket)
            caches++;
    assert_int_equal(caches, 1);
}

static void a_thread_keeps_its_last_long_run_until_another_size_is_needed(void)
{
    arena_t *arena = plain_arena(.kernel_bytes = 0);
    arena_free(arena, arena_alloc(arena, 16));
    void *run = arena_alloc(arena, 6 * MIB);
    arena_free(arena, run);
    assert_non_null(uma_find_cache(arena)->kept_run);
    assert_ptr_equal(arena_alloc(arena, 6 * MIB - 1), run);
    arena_free(arena, run);
    assert_ptr_equal(arena_alloc(arena, 5 * MIB), run);
    arena_free(arena, run);
    assert_int_equal(stats_of(arena).live_blocks, 0);
    check_and_destroy(arena);
}

static void *last_block;

static void *replace_one_block(void *arena)
{
    for (size_t i = 0; i < 5000; i++)
        arena_free(arena, last_block = arena_alloc(arena, 48));
    return NULL;
}

static void busy_threads_with_few_blocks_end_up_on_pages_of_their_own(void)
{
    arena_t *arena = plain_arena(.kernel_bytes = 0);
    char *own = arena_alloc(arena, 48);
    move_into_a_shard(arena);
    on_another_thread(replace_one_block, arena);
    assert_int_not_equal((uintptr_t)last_block / PAGE_BYTES, (uintptr_t)own / PAGE_BYTES);
    check_and_destroy(arena);
}

static void a_large_heap_takes_about_3_percent_ahead_of_need(void)
{
    arena_t *arena = plain_arena(.max_bytes = 64 * MIB);
    move_into_a_shard(arena);
    const uma_shard_t *shard = uma_find_cache(arena)->shard;
    size_t most_idle = 0;
    for (size_t bytes = 0; bytes < 56 * MIB; bytes += UMA_PAGE_BYTES) {
        assert_non_null(arena_alloc(arena, UMA_PAGE_BYTES));
        if (bytes >= 40 * MIB)
            most_idle = uma_max(most_idle, uma_idle_pages(shard));
    }
    assert_in_range(most_idle, 1, shard->pages / 30);
    check_and_destroy(arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_EACH_BACKEND(a_thread_with_one_small_block_costs_under_32_kib),
        ON_EACH_BACKEND(parked_threads_cannot_cause_enomem),
        ON_EACH_BACKEND(a_parked_threads_pages_are_used_before_the_arena_grows),
        ON_EACH_BACKEND(free_blocks_among_a_parked_threads_live_ones_can_be_had),
        TEST_ON(a_thread_that_only_frees_keeps_32_kib_of_a_size, HOPPER, HOST),
        ON_EACH_BACKEND(only_blocks_under_1_kib_are_used_again_by_another_thread_that_frees_them),
        TEST_ON(a_thread_keeps_32_strays_or_8_mib_of_them, HOPPER, HOST),
        ON_EACH_BACKEND(a_page_taken_from_another_shard_holds_no_remote_frees),
        TEST_ON(a_heap_that_is_filled_again_touches_no_new_pages, HOPPER, HOST),
        TEST_ON(blocks_pass_between_threads_without_the_arenas_lock, HOPPER, HOST),
        TEST_ON(blocks_pass_between_threads_without_the_arenas_lock, HOPPER, MIRROR),
        TEST_ON(a_thread_keeps_a_cache_for_each_of_many_arenas, HOPPER, HOST),
        TEST_ON(a_thread_keeps_its_last_long_run_until_another_size_is_needed, HOPPER, HOST),
        TEST_ON(caches_are_taken_back_where_membarrier_is_refused, HOPPER, HOST),
        TEST_ON(busy_threads_with_few_blocks_end_up_on_pages_of_their_own, HOPPER, HOST),
        TEST_ON(a_large_heap_takes_about_3_percent_ahead_of_need, HOPPER, HOST),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
