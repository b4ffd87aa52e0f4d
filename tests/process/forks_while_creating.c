/* A child can take each lock that is the whole process's, whatever other threads were doing at the
 * fork, even before the first arena. The program's own fork handlers may use an arena. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/wait.h>
#include <umarena/arena.h>

#include "require.h"

enum { THREADS = 3, FORKS = 300, SECONDS_UNTIL_HUNG = 60 };

typedef void (*errand_t)(void);

static errand_t errand;
static atomic_bool is_over;
static pthread_barrier_t started;
static arena_t *handlers_arena;

static void lock_without_an_arena(void)
{
    REQUIRE(arena_set_error_handler(NULL, NULL) == ARENA_OK);
    REQUIRE(arena_backend(NULL) == ARENA_AUTO);
}

/* A debug arena also installs the handler that explains faults. */
static void create_a_debug_arena(void)
{
    arena_t *arena = arena_create(&(arena_options_t){.backend = ARENA_HOST, .flags = ARENA_DEBUG});
    REQUIRE(arena);
    arena_destroy(arena);
}

static void allocate_around_fork(void)
{
    if (!handlers_arena)
        return;
    void *run = arena_alloc(handlers_arena, 100000);
    REQUIRE(run);
    arena_free(handlers_arena, run);
}

static void *repeat_the_errand(void *unused)
{
    errand();
    pthread_barrier_wait(&started);
    while (!is_over)
        errand();
    return unused;
}

static void fork_during(errand_t chosen)
{
    pthread_t threads[THREADS];
    errand = chosen;
    is_over = false;
    for (size_t i = 0; i < THREADS; i++)
        REQUIRE(pthread_create(&threads[i], NULL, repeat_the_errand, NULL) == 0);
    pthread_barrier_wait(&started);
    for (int i = 0, status = -1; i < FORKS; i++) {
        alarm(2 * SECONDS_UNTIL_HUNG);
        const pid_t child = fork();
        if (child == 0) {
            alarm(SECONDS_UNTIL_HUNG);
            errand();
            _exit(0);
        }
        REQUIRE(child > 0 && waitpid(child, &status, 0) == child);
        REQUIRE(status == 0);
    }
    is_over = true;
    for (size_t i = 0; i < THREADS; i++)
        REQUIRE(pthread_join(threads[i], NULL) == 0);
}

int main(void)
{
    REQUIRE(pthread_atfork(allocate_around_fork, allocate_around_fork, allocate_around_fork) == 0);
    REQUIRE(pthread_barrier_init(&started, NULL, THREADS + 1) == 0);
    fork_during(lock_without_an_arena);
    handlers_arena = arena_create(&(arena_options_t){.backend = ARENA_HOST});
    REQUIRE(handlers_arena);
    fork_during(create_a_debug_arena);
    arena_destroy(handlers_arena);
    return 0;
}
