#include "settle/service.h"

#include <stdlib.h>
#include <time.h>

#include "core/mistakes.h"
#include "gpu/streams.h"
#include "platform/parallel.h"
#include "settle/grants.h"
#include "settle/shortfall.h"
#include "transfer/standby_budget.h"

typedef enum phase { ABSENT, RUNNING, ENDED, SHUT_DOWN } phase_t;

/* Under the lock of UMA_SERVICE_RANK. */
static struct {
    uma_arena_t *watched;
    phase_t phase; /* a thread that has ended is still to be joined */
    pthread_t thread, watchdog;
    bool has_watchdog; /* the service thread starts it with its first answer, and joins it */
    bool stops_at_exit;
    uma_arena_t *answering; /* or NULL */
    size_t answers;
} service;

#define EACH_WATCHED(arena)                                                                        \
    for (uma_arena_t * (arena) = service.watched; (arena); (arena) = (arena)->settle->next_watched)

/* Leaves the mailboxes alone: the child shares them with its parent. */
void uma_service_forget(void)
{
    EACH_WATCHED (arena)
        arena->settle->is_watched = false;
    service.watched = service.answering = NULL;
    service.has_watchdog = false;
    if (service.phase != SHUT_DOWN)
        service.phase = ABSENT;
}

static void set_patience(const uma_arena_t *arena, uint64_t nanoseconds)
{
    __atomic_store_n(&arena->gpu->kernels.mailbox->patience, nanoseconds, __ATOMIC_RELAXED);
}

/* Kernels keep a deadline of their own only where the driver does, or nothing else would end their
 * wait. */
static void attend(const uma_arena_t *arena, bool has_watchdog)
{
    const bool has_deadline = arena->choice.gpu.has_time_limit || !has_watchdog;
    set_patience(arena, service.phase != RUNNING ? 0
                        : has_deadline           ? UMA_PATIENCE_WITH_A_DISPLAY * (uint64_t)1000
                                                 : UINT64_MAX);
}

static void pause_unlocked(long microseconds)
{
    uma_unlock_process(UMA_SERVICE_RANK);
    nanosleep(&(struct timespec){.tv_nsec = microseconds * 1000}, NULL);
    uma_lock_process(UMA_SERVICE_RANK);
}

/* ---- The watchdog ---- */

static long processor_time_of(pthread_t thread)
{
    clockid_t clock;
    struct timespec used = {0};
    if (pthread_getcpuclockid(thread, &clock) == 0)
        clock_gettime(clock, &used);
    return used.tv_sec * 1000000 + used.tv_nsec / 1000;
}

/* It counts its own pauses and not the clock's time, so a process that is stopped loses none of its
 * patience. The arena that is being answered gives up first: its kernel may be what CUDA waits for.
 * Other arenas have as long again. */
static void *watch(void *unused)
{
    (void)unused;
    pthread_setname_np(pthread_self(), "umarena-watch");
    long taken = 0, idle = 0, used = 0;
    uma_lock_process(UMA_SERVICE_RANK);
    for (size_t answers = 0; service.has_watchdog; pause_unlocked(UMA_IDLE_PAUSE)) {
        const long used_before = used;
        const bool is_same_answer = service.answering && service.answers == answers;
        answers = service.answers;
        used = service.answering ? processor_time_of(service.thread) : 0;
        taken = is_same_answer ? taken + UMA_IDLE_PAUSE : 0;
        idle = is_same_answer && used == used_before ? idle + UMA_IDLE_PAUSE : 0;
        EACH_WATCHED (arena) {
            const long share = arena == service.answering ? 1 : 2;
            if (idle > share * UMA_MOST_IDLE_TIME || taken > share * UMA_MOST_ANSWER_TIME)
                set_patience(arena, 0);
        }
    }
    uma_unlock_process(UMA_SERVICE_RANK);
    return NULL;
}

/* ---- The service thread ---- */

/* An arena cannot be destroyed while its grant lock is held, so the list's lock can go meanwhile.
 */
static void answer(uma_arena_t *arena)
{
    service.answering = arena;
    service.answers++;
    if (!service.has_watchdog)
        service.has_watchdog = uma_start_thread(&service.watchdog, 0, watch, NULL) == 0;
    if (!service.has_watchdog)
        EACH_WATCHED (other)
            attend(other, false);
    uma_unlock_process(UMA_SERVICE_RANK);

    uma_lock(arena);
    uma_answer_kernel(arena);
    uma_unlock_silently(arena);

    uma_lock_process(UMA_SERVICE_RANK);
    service.answering = NULL;
    EACH_WATCHED (other)
        attend(other, true);
    uma_mutex_unlock(&arena->grant_lock);
}

/* Moves an arena to the end of the list, so that one which keeps asking starves no other. */
static void unlist(uma_arena_t *arena, bool appends)
{
    uma_arena_t **link = &service.watched;
    while (*link != arena)
        link = &(*link)->settle->next_watched;
    *link = arena->settle->next_watched;
    arena->settle->next_watched = NULL;
    while (*link)
        link = &(*link)->settle->next_watched;
    *link = appends ? arena : NULL;
}

/* Answers one kernel at most. Returns the longest pause that may follow. */
static long look(void)
{
    long pause = service.watched ? UMA_IDLE_PAUSE : UMA_USUAL_PAUSE;
    EACH_WATCHED (arena) {
        if (arena->owner == ARENA_ON_DEVICE)
            pause = UMA_USUAL_PAUSE;
        if (uma_kernel_is_asking(arena) && uma_mutex_try(&arena->grant_lock)) {
            unlist(arena, true);
            answer(arena);
            return UMA_SHORTEST_PAUSE;
        }
    }
    return pause;
}

static void *serve(void *unused)
{
    (void)unused;
    pthread_setname_np(pthread_self(), "umarena");
    uma_lock_process(UMA_SERVICE_RANK);
    for (long pause = UMA_USUAL_PAUSE, unneeded = 0;
         service.phase == RUNNING || service.has_watchdog;) {
        pause = (long)uma_min((size_t)(pause + pause / 8),
                              (size_t)(service.phase == RUNNING ? look() : 0));
        unneeded = service.watched ? 0 : unneeded + pause;
        if (service.phase == RUNNING && unneeded <= UMA_LINGERING) {
            pause_unlocked(pause);
        } else if (service.has_watchdog) {
            service.has_watchdog = false;
            uma_unlock_process(UMA_SERVICE_RANK);
            uma_join_thread(service.watchdog);
            uma_lock_process(UMA_SERVICE_RANK);
        } else if (service.phase == RUNNING) {
            service.phase = ENDED;
        }
    }
    uma_unlock_process(UMA_SERVICE_RANK);
    return NULL;
}

/* Registered after CUDA has started, so it runs before CUDA's own clean-up. */
static void shut_down(void)
{
    uma_lock_process(UMA_SERVICE_RANK);
    const bool has_thread = service.phase == RUNNING || service.phase == ENDED;
    service.phase = SHUT_DOWN;
    EACH_WATCHED (arena)
        set_patience(arena, 0);
    uma_unlock_process(UMA_SERVICE_RANK);
    if (has_thread)
        uma_join_thread(service.thread);
}

static int start(void)
{
    if (service.phase == ENDED)
        uma_join_thread(service.thread);
    if (!service.stops_at_exit)
        service.stops_at_exit = atexit(shut_down) == 0;
    const int error = uma_start_thread(&service.thread, 0, serve, NULL);
    service.phase = error ? ABSENT : RUNNING;
    return error;
}

/* ---- For the arena's calls ---- */

bool uma_kernels_may_be_waiting(void)
{
    uma_lock_process(UMA_SERVICE_RANK);
    const bool is_watching = service.watched != NULL;
    uma_unlock_process(UMA_SERVICE_RANK);
    return is_watching;
}

void uma_stop_watching(uma_arena_t *arena)
{
    if (!arena->settle->is_watched)
        return;
    uma_lock_process(UMA_SERVICE_RANK);
    unlist(arena, false);
    arena->settle->is_watched = false;
    set_patience(arena, 0);
    uma_unlock_process(UMA_SERVICE_RANK);
    uma_wait_for_grant(arena);
}

void uma_update_service(uma_arena_t *arena)
{
    if (!uma_kernels_may_run(arena) || !uma_room_can_grow(arena)) {
        uma_stop_watching(arena);
        return;
    }
    uma_prepare_standbys(arena);
    uma_lock_process(UMA_SERVICE_RANK);
    const int error = service.phase == ABSENT || service.phase == ENDED ? start() : 0;
    if (!arena->settle->is_watched) {
        arena->settle->next_watched = service.watched;
        service.watched = arena;
        arena->settle->is_watched = true;
    }
    attend(arena, true);
    uma_unlock_process(UMA_SERVICE_RANK);
    if (uma_system_status(error, "starting the thread that answers kernels"))
        uma_note_refusal(arena);
}
