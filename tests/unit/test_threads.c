/* The host's allocator under many threads. `make tsan` runs these under ThreadSanitizer. */
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "batch.h"
#include "resources.h"

enum { PAGE = UMA_PAGE_BYTES, THREADS = 4, MAILBOXES = 64 };

typedef struct {
    arena_t *arena;
    pthread_barrier_t barrier; /* for the workers and the main thread */
    pthread_t threads[THREADS];
    atomic_size_t started, finished;
    void *_Atomic mailboxes[MAILBOXES];
} crew_t;

static void start_crew(crew_t *crew, arena_t *arena, void *(*work)(void *crew))
{
    *crew = (crew_t){.arena = arena};
    assert_int_equal(pthread_barrier_init(&crew->barrier, NULL, THREADS + 1), 0);
    for (size_t i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&crew->threads[i], NULL, work, crew), 0);
}

static void join_crew(crew_t *crew)
{
    for (size_t i = 0; i < THREADS; i++)
        assert_int_equal(pthread_join(crew->threads[i], NULL), 0);
    pthread_barrier_destroy(&crew->barrier);
}

static void meet(crew_t *crew)
{
    pthread_barrier_wait(&crew->barrier);
}

/* Relaxed, so that counting orders nothing and hides no race. */
static size_t count_up(atomic_size_t *counter)
{
    return atomic_fetch_add_explicit(counter, 1, memory_order_relaxed);
}

static arena_t *create_small_arena(unsigned flags)
{
    return create_arena(&(arena_options_t){.kernel_bytes = 4 * PAGE, .flags = flags});
}

static void assert_empty_and_destroy(arena_t *arena)
{
    const arena_stats_t stats = stats_of(arena);
    assert_int_equal(stats.live_blocks, 0);
    assert_int_equal(stats.used_page_bytes, 0);
    check_and_destroy(arena);
}

/* ---- Letters: blocks that say what they hold, so that any thread can verify them ---- */

typedef struct {
    size_t size;
    uint64_t key;
    char body[];
} letter_t;

static size_t random_size(uint64_t *random)
{
    const size_t odds = random_below(random, 64);
    return random_below(random, odds == 0 ? 3 * PAGE : odds < 8 ? 5000 : 200);
}

static letter_t *seal_letter(letter_t *letter, size_t size, uint64_t key)
{
    assert_non_null(letter);
    *letter = (letter_t){size, key};
    stamp(letter->body, size, key);
    return letter;
}

static letter_t *write_letter(arena_t *arena, uint64_t *random)
{
    const size_t size = random_size(random);
    return seal_letter(arena_alloc(arena, sizeof(letter_t) + size), size, *random);
}

static letter_t *rewrite_letter(arena_t *arena, letter_t *letter, uint64_t *random)
{
    const size_t size = random_size(random), kept = smaller(size, letter->size);
    assert_true(arena_usable_size(arena, letter) >= sizeof *letter + letter->size);
    letter = arena_realloc(arena, letter, sizeof *letter + size);
    assert_true(letter && has_stamp(letter->body, kept, letter->key));
    return seal_letter(letter, size, *random);
}

static void burn_letter(letter_t *letter)
{
    if (letter)
        assert_true(has_stamp(letter->body, letter->size, letter->key));
    umarena_free(letter);
}

static void empty_mailboxes(crew_t *crew)
{
    for (size_t i = 0; i < MAILBOXES; i++)
        burn_letter(atomic_exchange(&crew->mailboxes[i], NULL));
}

static void swap_letters(crew_t *crew, arena_t *arena, uint64_t *random, size_t turns)
{
    for (; turns; turns--) {
        letter_t *letter = write_letter(arena, random);
        letter = atomic_exchange(&crew->mailboxes[random_below(random, MAILBOXES)], letter);
        if (letter && !random_below(random, 4))
            letter = rewrite_letter(arena_of(letter), letter, random);
        burn_letter(letter);
    }
}

/* ---- Working at once ---- */

static void *swap_many_letters(void *context)
{
    crew_t *crew = context;
    uint64_t random = count_up(&crew->started);
    meet(crew);
    swap_letters(crew, crew->arena, &random, 4000);
    count_up(&crew->finished);
    return NULL;
}

static void watch_a_crew_swap_letters(arena_t *arena)
{
    crew_t crew;
    start_crew(&crew, arena, swap_many_letters);
    meet(&crew);
    do {
        const arena_stats_t stats = stats_of(crew.arena);
        assert_in_range(stats.live_bytes, 0, stats.used_page_bytes);
        assert_ok(arena_check(crew.arena));
        sched_yield();
    } while (atomic_load_explicit(&crew.finished, memory_order_relaxed) < THREADS);
    join_crew(&crew);
    empty_mailboxes(&crew);
    assert_empty_and_destroy(crew.arena);
}

static void threads_free_each_others_blocks_while_stats_and_check_run(void)
{
    watch_a_crew_swap_letters(create_small_arena(ARENA_UNTRACKED));
}

static void threads_free_each_others_blocks_in_thrifty_shards(void)
{
    const arena_options_t half_room = {
        .max_bytes = 64 * MIB, .kernel_bytes = 32 * MIB, .flags = ARENA_UNTRACKED};
    arena_t *arena = create_arena(&half_room);
    assert_in_range(stats_of(arena).committed_bytes, 32 * MIB, 64 * MIB);
    watch_a_crew_swap_letters(arena);
}

static void a_debug_arena_blames_no_thread(void)
{
    watch_a_crew_swap_letters(create_small_arena(ARENA_DEBUG));
}

enum { KEPT_LETTERS = 1500 };

static void *hoard_letters(void *context)
{
    crew_t *crew = context;
    uint64_t random = count_up(&crew->started);
    letter_t *letters[KEPT_LETTERS];
    void *runs[KEPT_LETTERS / 100];
    meet(crew);
    for (size_t i = 0; i < KEPT_LETTERS; i++) {
        letters[i] = write_letter(crew->arena, &random);
        if (i % 100 == 0)
            assert_non_null(runs[i / 100] = arena_alloc(crew->arena, 24 * PAGE));
    }
    meet(crew);
    for (size_t i = 0; i < KEPT_LETTERS; i++) {
        burn_letter(letters[i]);
        if (i % 100 == 0)
            arena_free(crew->arena, runs[i / 100]);
    }
    return NULL;
}

static void threads_grow_an_arena_together(void)
{
    crew_t crew;
    start_crew(&crew, create_small_arena(ARENA_UNTRACKED), hoard_letters);
    meet(&crew);
    meet(&crew);
    join_crew(&crew);
    assert_true(stats_of(crew.arena).segments > 2);
    assert_empty_and_destroy(crew.arena);
}

enum { MANY_ARENAS = 12 };
static arena_t *many_arenas[MANY_ARENAS];

static void *tour_arenas(void *context)
{
    crew_t *crew = context;
    uint64_t random = count_up(&crew->started);
    for (size_t turn = 0; turn < 150; turn++) {
        swap_letters(crew, many_arenas[random_below(&random, MANY_ARENAS)], &random, 4);
        if (turn % 30 == 0) {
            arena_t *own = create_small_arena(ARENA_UNTRACKED);
            burn_letter(write_letter(own, &random));
            assert_empty_and_destroy(own);
        }
    }
    return NULL;
}

static void threads_use_more_arenas_than_they_keep_caches_for(void)
{
    crew_t crew;
    for (size_t i = 0; i < MANY_ARENAS; i++)
        many_arenas[i] = create_small_arena(ARENA_UNTRACKED);
    start_crew(&crew, NULL, tour_arenas);
    join_crew(&crew);
    empty_mailboxes(&crew);
    for (size_t i = 0; i < MANY_ARENAS; i++)
        assert_empty_and_destroy(many_arenas[i]);
}

static void *post_from_the_default_arena(void *context)
{
    crew_t *crew = context;
    meet(crew);
    crew->mailboxes[count_up(&crew->started)] = umarena_malloc(1);
    return NULL;
}

static void threads_that_race_get_one_default_arena(void)
{
    crew_t crew;
    start_crew(&crew, NULL, post_from_the_default_arena);
    meet(&crew);
    join_crew(&crew);
    for (size_t i = 0; i < THREADS; i++)
        assert_ptr_equal(arena_of(crew.mailboxes[i]), arena_default());
    assert_int_equal(held_resources().streams, 1);
}

static void *use_an_arena_of_its_own(void *context)
{
    static const unsigned flags[THREADS] = {0, ARENA_DEBUG, ARENA_INCREMENTAL, ARENA_UNTRACKED};
    crew_t *crew = context;
    const size_t number = count_up(&crew->started);
    uint64_t random = number;
    meet(crew);
    arena_t *arena = create_small_arena(flags[number]);
    letter_t *letter = write_letter(arena, &random);
    assert_ok(arena_to_device(arena, 0));
    assert_ok(arena_to_host(arena, 0));
    burn_letter(letter);
    assert_int_equal(stats_of(arena).live_blocks, 0);
    check_and_destroy(arena);
    return NULL;
}

/* Whatever the library sets up once for a process, these threads race to set up. */
static void threads_make_the_first_arenas_together(void)
{
    crew_t crew;
    start_crew(&crew, NULL, use_an_arena_of_its_own);
    meet(&crew);
    join_crew(&crew);
}

/* Every hook that may be a thread's first call, with blocks of each kind. */
static void call_a_hook(size_t which)
{
    static const size_t sizes[] = {1, 20000, 3 * PAGE};
    const size_t size = sizes[which % 3];
    void *block = NULL;
    switch (which / 3) {
    case 0:
        block = umarena_malloc(size);
        break;
    case 1:
        block = umarena_calloc(1, size);
        break;
    case 2:
        block = umarena_realloc(malloc(size), size);
        break;
    default:
        umarena_free(malloc(size));
        return;
    }
    assert_ptr_equal(arena_of(block), arena_default());
    umarena_free(block);
}

enum { FIRST_CALLS = 12 };
static atomic_size_t first_calls_begun, arenas_made;

static void *make_a_first_call(void *unused)
{
    const size_t which = count_up(&first_calls_begun);
    while (!atomic_load_explicit(&arenas_made, memory_order_relaxed))
        sched_yield();
    call_a_hook(which);
    return unused;
}

/* The process's first arena fills tables that all share. These threads come later by the clock, but
 * nothing orders them after it, so the sanitizer sees an early read on every run. */
static void a_threads_first_hook_reads_nothing_before_it_has_found_an_arena(void)
{
    pthread_t threads[FIRST_CALLS];
    for (size_t i = 0; i < FIRST_CALLS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, make_a_first_call, NULL), 0);
    assert_non_null(arena_default());
    count_up(&arenas_made);
    for (size_t i = 0; i < FIRST_CALLS; i++)
        assert_int_equal(pthread_join(threads[i], NULL), 0);
    assert_int_equal(stats_of(arena_default()).live_blocks, 0);
}

/* ---- Threads parked through a reset, a destroy or a hand-over ---- */

enum { PARKINGS = 6 };

static void *work_and_park(void *context)
{
    crew_t *crew = context;
    uint64_t random = count_up(&crew->started);
    for (size_t round = 0; round < PARKINGS; round++) {
        swap_letters(crew, crew->arena, &random, 300);
        meet(crew);
        meet(crew);
    }
    return NULL;
}

/* A cache that outlived any of these calls would give out a block twice. */
static void parked_threads_survive_every_exclusive_call(void)
{
    crew_t crew;
    start_crew(&crew, create_small_arena(ARENA_UNTRACKED), work_and_park);
    for (size_t round = 0; round < PARKINGS; round++) {
        meet(&crew);
        assert_ok(arena_check(crew.arena));
        if (round % 3 == 0) {
            assert_ok(arena_to_device(crew.arena, 0));
            assert_ok(arena_to_host(crew.arena, 0));
            assert_ok(arena_trim(crew.arena));
        } else {
            for (size_t i = 0; i < MAILBOXES; i++)
                crew.mailboxes[i] = NULL;
        }
        if (round % 3 == 1)
            assert_ok(arena_reset(crew.arena));
        if (round % 3 == 2) {
            arena_destroy(crew.arena);
            crew.arena = create_small_arena(ARENA_UNTRACKED);
        }
        meet(&crew);
    }
    join_crew(&crew);
    assert_empty_and_destroy(crew.arena);
}

static void *free_while_the_gpu_owns(void *context)
{
    crew_t *crew = context;
    void *blocks[500];
    for (size_t i = 0; i < 500; i++)
        assert_non_null(blocks[i] = arena_alloc(crew->arena, 48));
    meet(crew);
    meet(crew);
    for (size_t i = 0; i < 500; i++)
        arena_free(crew->arena, blocks[i]);
    for (size_t i = 0; i < MAILBOXES; i++)
        arena_free(crew->arena, atomic_exchange(&crew->mailboxes[i], NULL));
    if (arena_backend(crew->arena) == ARENA_MIRROR) {
        assert_null(arena_alloc(crew->arena, 48));
        assert_int_equal(errno, EBUSY);
    }
    return NULL;
}

static void fill_a_mailbox(size_t thread, void *context)
{
    crew_t *crew = context;
    void *block = uma_k_alloc(crew->arena, 100);
    assert_non_null(block);
    crew->mailboxes[thread] = block;
}

static void threads_free_and_exit_while_the_gpu_owns_the_arena(void)
{
    crew_t crew;
    start_crew(&crew, create_small_arena(ARENA_UNTRACKED), free_while_the_gpu_owns);
    meet(&crew);
    assert_ok(arena_to_device(crew.arena, 0));
    launch(MAILBOXES, 0, fill_a_mailbox, &crew);
    assert_cuda(cudaDeviceSynchronize());
    meet(&crew);
    join_crew(&crew);
    assert_ok(arena_to_host(crew.arena, 0));
    assert_empty_and_destroy(crew.arena);
}

enum { PARKED = 4 };

static pthread_barrier_t meeting;

static void *cache_blocks_and_park(void *context)
{
    batch_t *batch = context;
    on_host(batch, ALLOCATE);
    on_host(batch, FREE);
    pthread_barrier_wait(&meeting);
    pthread_barrier_wait(&meeting);
    return NULL;
}

static void *park_then_allocate(void *batch)
{
    cache_blocks_and_park(batch);
    on_host((batch_t *)batch, ALLOCATE);
    return NULL;
}

static arena_t *small_arena(void)
{
    return plain_arena(.max_bytes = 2 * MIB, .kernel_bytes = PAGE);
}

static void wake_parked_threads_after(arena_t *(*renew)(arena_t *arena))
{
    arena_t *arena = small_arena();
    pthread_t threads[PARKED];
    batch_t *batches[PARKED];
    pthread_barrier_init(&meeting, NULL, PARKED + 1);
    for (size_t i = 0; i < PARKED; i++) {
        batches[i] = new_batch(arena, 100, 64);
        assert_int_equal(pthread_create(&threads[i], NULL, park_then_allocate, batches[i]), 0);
    }
    pthread_barrier_wait(&meeting);
    arena = renew(arena);
    batch_t *own = new_batch(arena, 2000, 64);
    on_host(own, ALLOCATE);
    for (size_t i = 0; i < PARKED; i++)
        batches[i]->arena = arena;
    pthread_barrier_wait(&meeting);

    for (size_t i = 0; i < PARKED; i++)
        pthread_join(threads[i], NULL);
    for (size_t i = 0; i < PARKED; i++) {
        on_host(batches[i], VERIFY);
        free(batches[i]);
    }
    assert_int_equal(stats_of(arena).live_blocks, own->count + PARKED * 100);
    end_batch(own);
}

static arena_t *reset(arena_t *arena)
{
    assert_ok(arena_reset(arena));
    return arena;
}

static void a_parked_thread_keeps_no_block_through_a_reset(void)
{
    wake_parked_threads_after(reset);
}

static arena_t *create_again(arena_t *arena)
{
    const uintptr_t old_handle = (uintptr_t)arena;
    arena_destroy(arena);
    arena = small_arena();
    if ((uintptr_t)arena != old_handle)
        skip_because("the system did not give the new arena the old one's address");
    return arena;
}

static void a_parked_thread_keeps_no_block_of_an_arena_made_again_at_one_address(void)
{
    wake_parked_threads_after(create_again);
}

static void a_thread_may_exit_while_the_gpu_owns_its_cached_blocks(void)
{
    arena_t *arena = plain_arena(.name = "exit");
    batch_t *kept = new_batch(arena, 100, 48), *cached = new_batch(arena, 100, 48);
    pthread_t thread;
    on_host(kept, ALLOCATE);
    pthread_barrier_init(&meeting, NULL, 2);
    assert_int_equal(pthread_create(&thread, NULL, cache_blocks_and_park, cached), 0);
    pthread_barrier_wait(&meeting);
    assert_ok(arena_to_device(arena, 0));
    pthread_barrier_wait(&meeting);
    pthread_join(thread, NULL);

    in_kernel(kept, RESTAMP);
    assert_ok(arena_to_host(arena, 0));
    assert_int_equal(stats_of(arena).live_blocks, kept->count);
    on_host(cached, ALLOCATE);
    on_host(kept, VERIFY);
    free(kept);
    end_batch(cached);
}

/* ---- Exit ---- */

static void *work_and_exit(void *context)
{
    crew_t *crew = context;
    uint64_t random = count_up(&crew->started);
    for (size_t i = 0; i < 50; i++)
        burn_letter(write_letter(crew->arena, &random));
    meet(crew);
    return NULL;
}

static void an_exiting_thread_returns_its_cache(void)
{
    crew_t crew;
    start_crew(&crew, create_small_arena(ARENA_UNTRACKED), work_and_exit);
    meet(&crew);
    join_crew(&crew);
    assert_empty_and_destroy(crew.arena);
}

static void exit_may_race_reset_and_destroy(void)
{
    for (size_t round = 0; round < 40; round++) {
        crew_t crew;
        start_crew(&crew, create_small_arena(ARENA_UNTRACKED), work_and_exit);
        meet(&crew);
        if (round % 2) {
            assert_ok(arena_reset(crew.arena));
            assert_empty_and_destroy(crew.arena);
        } else {
            arena_destroy(crew.arena);
        }
        join_crew(&crew);
    }
}

static pthread_key_t late_key;

static void work_late(void *context)
{
    crew_t *crew = context;
    uint64_t random = count_up(&crew->finished);
    swap_letters(crew, crew->arena, &random, 100);
}

static void *leave_work_for_later(void *context)
{
    assert_int_equal(pthread_setspecific(late_key, context), 0);
    return work_and_exit(context);
}

static void a_destructor_may_allocate_after_its_threads_cache_is_gone(void)
{
    crew_t crew;
    arena_t *arena = create_small_arena(ARENA_UNTRACKED);
    /* Keys made later have their destructors run later. */
    arena_free(arena, arena_alloc(arena, 1));
    assert_int_equal(pthread_key_create(&late_key, work_late), 0);
    start_crew(&crew, arena, leave_work_for_later);
    meet(&crew);
    join_crew(&crew);
    assert_int_equal(crew.finished, THREADS);
    empty_mailboxes(&crew);
    assert_empty_and_destroy(arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_EACH_BACKEND(threads_free_each_others_blocks_while_stats_and_check_run),
        TEST_ON(threads_free_each_others_blocks_in_thrifty_shards, HOPPER, MIRROR),
        TEST_ON(a_debug_arena_blames_no_thread, HOPPER, HOST),
        TEST_ON(a_debug_arena_blames_no_thread, HOPPER, MIRROR),
        ON_EACH_BACKEND(threads_grow_an_arena_together),
        TEST_ON(threads_use_more_arenas_than_they_keep_caches_for, HOPPER, HOST),
        TEST_ON(threads_use_more_arenas_than_they_keep_caches_for, HOPPER, MIRROR),
        TEST(threads_that_race_get_one_default_arena),
        ON_EACH_BACKEND(threads_make_the_first_arenas_together),
        TEST(a_threads_first_hook_reads_nothing_before_it_has_found_an_arena),
        ON_EACH_BACKEND(parked_threads_survive_every_exclusive_call),
        ON_GPU_BACKENDS(threads_free_and_exit_while_the_gpu_owns_the_arena),
        ON_EACH_BACKEND(a_parked_thread_keeps_no_block_through_a_reset),
        ON_EACH_BACKEND(a_parked_thread_keeps_no_block_of_an_arena_made_again_at_one_address),
        ON_GPU_BACKENDS(a_thread_may_exit_while_the_gpu_owns_its_cached_blocks),
        TEST_ON(an_exiting_thread_returns_its_cache, HOPPER, HOST),
        TEST_ON(exit_may_race_reset_and_destroy, HOPPER, HOST),
        TEST_ON(exit_may_race_reset_and_destroy, HOPPER, MIRROR),
        TEST_ON(a_destructor_may_allocate_after_its_threads_cache_is_gone, HOPPER, HOST),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
