/* Threads mix the calls that are not exclusive, during trips and between them. Most of those calls
 * release the arena's lock inside CUDA, so ThreadSanitizer sees what they leave unguarded. */
#include <pthread.h>
#include <stdlib.h>

#include "errands.h"
#include "interface.h"
#include "model/stamp.h"

enum { THREADS = 4, KEPT = 4 };

typedef struct {
    arena_t *arena;
    cudaStream_t stream;
    uint64_t random;
    size_t turns;
    struct {
        char *block;
        size_t size;
        uint64_t stamp;
    } kept[KEPT];
} user_t;

static void *run_on_stream(const user_t *user, warps_kernel_t kernel, errand_t errand)
{
    /* Only on threads of their own do the emulator's fences count for ThreadSanitizer. */
    launch_with(&(warps_options_t){.threads = 1, .os_threads = true}, user->stream, kernel,
                &errand);
    assert_cuda(cudaStreamSynchronize(user->stream));
    return errand.block;
}

static char *take(user_t *user, size_t size)
{
    switch (random_below(&user->random, 4)) {
    case 0:
        return umarena_malloc(size);
    case 1:
        if (arena_owner(user->arena) == ARENA_ON_HOST)
            return arena_alloc(user->arena, size);
        return run_on_stream(user, alloc_errand, (errand_t){.arena = user->arena, .size = size});
    default:
        return arena_alloc_async(user->arena, size, user->stream);
    }
}

static void give(user_t *user, char *block)
{
    switch (random_below(&user->random, arena_owner(user->arena) == ARENA_ON_HOST ? 3 : 4)) {
    case 0:
        arena_free(user->arena, block);
        break;
    case 3:
        run_on_stream(user, free_errand, (errand_t){.arena = user->arena, .block = block});
        break;
    default:
        assert_ok(arena_free_async(user->arena, block, user->stream));
    }
}

static void ask_or_hint(user_t *user, char *block, size_t size)
{
    arena_stats_t stats;
    switch (random_below(&user->random, 10)) {
    case 0:
        assert_ok(arena_promise(user->arena, block, ARENA_KERNELS_ONLY_READ));
        break;
    case 1:
        assert_ok(arena_prefetch(user->arena, block, size, ARENA_ON_DEVICE, user->stream));
        break;
    case 2:
        assert_ok(arena_advise(user->arena, block, size, ARENA_ACCESSED_BY_HOST));
        break;
    case 3:
        assert_ok(arena_stats(user->arena, &stats));
        break;
    case 4:
        assert_ok(arena_check(user->arena));
        break;
    case 5:
        assert_ok(arena_promise(user->arena, block, ARENA_NO_PROMISE));
        break;
    default:
        assert_true(arena_usable_size(user->arena, block) >= size);
    }
}

static void verify_and_give(user_t *user, size_t slot)
{
    uint64_t seen = 0;
    char *block = user->kept[slot].block;
    if (!block)
        return;
    assert_ok(
        arena_copy(&seen, block + user->kept[slot].size - sizeof seen, sizeof seen, user->stream));
    assert_int_equal(seen, user->kept[slot].stamp);
    give(user, block);
}

static void *use_arena(void *context)
{
    static const size_t sizes[] = {24, 3000, 40 * KIB, 64 * KIB, 130 * KIB, 300 * KIB, 3 * MIB};
    user_t *user = context;
    arena_use(user->arena);
    for (size_t turn = 0; turn < user->turns; turn++) {
        const size_t slot = random_below(&user->random, KEPT),
                     size = sizes[random_below(&user->random, LENGTH(sizes))];
        const uint64_t stamp = user->random;
        verify_and_give(user, slot);
        char *block = take(user, size);
        if (!block)
            fail_msg("%s", arena_last_error());
        ask_or_hint(user, block, size);
        assert_ok(arena_write(user->arena, block + size - sizeof stamp, &stamp, sizeof stamp,
                              user->stream));
        user->kept[slot].block = block;
        user->kept[slot].size = size;
        user->kept[slot].stamp = stamp;
    }
    return NULL;
}

static void run_users(user_t users[THREADS])
{
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++)
        assert_false(pthread_create(&threads[i], NULL, use_arena, &users[i]));
    for (size_t i = 0; i < THREADS; i++)
        assert_false(pthread_join(threads[i], NULL));
}

/* Blocks outlive a trip, and the trim before the last one takes the GPU's memory around them. */
static void mix_calls(unsigned flags, size_t turns)
{
    const char *seed = getenv("TEST_SEED");
    arena_t *arena = create_arena(&(arena_options_t){.flags = flags | ARENA_UNTRACKED});
    user_t users[THREADS];
    for (size_t i = 0; i < THREADS; i++)
        users[i] = (user_t){.arena = arena,
                            .stream = new_stream(),
                            .random = (seed ? strtoull(seed, NULL, 0) : 1) * THREADS + i,
                            .turns = turns};
    for (size_t trip = 0; trip < 3; trip++) {
        if (trip == 2)
            assert_ok(arena_trim(arena));
        for (size_t i = 0; i < THREADS; i++)
            assert_ok(arena_to_device(arena, users[i].stream));
        run_users(users);
        assert_ok(arena_to_host(arena, 0));
        if (trip == 0)
            run_users(users);
        assert_int_equal(stats_of(arena).live_blocks, THREADS * KEPT);
        assert_ok(arena_check(arena));
    }
    arena_destroy(arena);
}

static void in_a_plain_arena(void)
{
    mix_calls(0, 60);
}

static void in_an_incremental_arena(void)
{
    mix_calls(ARENA_INCREMENTAL, 40);
}

static void in_a_debug_arena(void)
{
    mix_calls(ARENA_DEBUG, 30);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_GPU_BACKENDS(in_a_plain_arena),
        TEST_ON(in_an_incremental_arena, HOPPER, MIRROR),
        ON_GPU_BACKENDS(in_a_debug_arena),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
