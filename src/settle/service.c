#include "settle/service.h"

#include <stdlib.h>
#include <time.h>

#include "gpu/loan.h"
#include "gpu/state.h"
#include "platform/parallel.h"
#include "settle/grants.h"
#include "settle/pace.h"
#include "settle/shortfall.h"

typedef enum phase { ABSENT, RUNNING, ENDED, SHUT_DOWN } phase_t;

static struct {
    uma_mutex_t lock;
    uma_arena_t *watched;
    phase_t phase; /* a thread that has ended is still to be joined */
    pthread_t thread;
    bool stops_at_exit;
} service = {.lock = UMA_MUTEX(UMA_SERVICE_RANK)};

void uma_service_lock(void)
{
    uma_mutex_lock(&service.lock);
}

void uma_service_unlock(void)
{
    uma_mutex_unlock(&service.lock);
}

static void set_attended(const uma_arena_t *arena, bool is_attended)
{
    __atomic_store_n(&arena->gpu->kernels.mailbox->is_attended, is_attended, __ATOMIC_RELAXED);
}

/* Leaves the mailboxes alone: the child shares them with its parent. */
void uma_service_forget(void)
{
    for (uma_arena_t *arena = service.watched; arena; arena = arena->settle->next_watched)
        arena->settle->is_watched = false;
    service.watched = NULL;
    if (service.phase != SHUT_DOWN)
        service.phase = ABSENT;
}

/* An arena cannot leave the list while it is held or borrowed, so the list's lock can go meanwhile.
 */
static bool try_to_answer(uma_arena_t *arena)
{
    const bool is_borrowed = uma_borrow(arena);
    if (!is_borrowed && !uma_mutex_try(&arena->lock))
        return false;
    uma_service_unlock();
    uma_answer_kernel(arena);
    if (is_borrowed)
        uma_hand_back(arena);
    else
        uma_mutex_unlock(&arena->lock);
    uma_service_lock();
    return true;
}

/* Answers one kernel at most. */
static uma_outlook_t look(void)
{
    uma_outlook_t outlook = service.watched ? UMA_UNLIKELY_TO_ASK : UMA_MAY_ASK;
    for (uma_arena_t *arena = service.watched; arena; arena = arena->settle->next_watched) {
        if (arena->owner == ARENA_ON_DEVICE && outlook == UMA_UNLIKELY_TO_ASK)
            outlook = UMA_MAY_ASK;
        if (!uma_kernel_is_asking(arena))
            continue;
        outlook = UMA_JUST_ASKED;
        if (try_to_answer(arena))
            break;
    }
    return outlook;
}

static long cpu_nanoseconds(void)
{
    struct timespec used = {0};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return used.tv_sec * 1000000000 + used.tv_nsec;
}

/* The short pauses of a burst leave the core awake, and say nothing of the usual ones' cost. */
static void rest(uma_pace_t *pace, uma_outlook_t outlook)
{
    const long before = cpu_nanoseconds();
    nanosleep(&(struct timespec){.tv_nsec = uma_next_pause(pace, outlook)}, NULL);
    if (pace->pause_ns >= UMA_USUAL_PAUSE_NS)
        uma_note_wake_up(pace, cpu_nanoseconds() - before);
}

static void *serve(void *unused)
{
    (void)unused;
    pthread_setname_np(pthread_self(), "umarena");
    uma_pace_t pace = {.pause_ns = UMA_USUAL_PAUSE_NS};
    uma_service_lock();
    while (service.phase == RUNNING) {
        const uma_outlook_t outlook = look();
        if (uma_has_lingered(&pace, service.watched != NULL) && service.phase == RUNNING)
            service.phase = ENDED;
        if (service.phase != RUNNING)
            break;
        uma_service_unlock();
        rest(&pace, outlook);
        uma_service_lock();
    }
    uma_service_unlock();
    return NULL;
}

/* Registered after CUDA has started, so it runs before CUDA's own clean-up. */
static void shut_down(void)
{
    uma_service_lock();
    const bool has_thread = service.phase == RUNNING || service.phase == ENDED;
    service.phase = SHUT_DOWN;
    for (uma_arena_t *arena = service.watched; arena; arena = arena->settle->next_watched)
        set_attended(arena, false);
    uma_service_unlock();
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

bool uma_kernels_may_be_waiting(void)
{
    uma_service_lock();
    const bool is_watching = service.watched != NULL;
    uma_service_unlock();
    return is_watching;
}

void uma_stop_watching(uma_arena_t *arena)
{
    if (!arena->settle->is_watched)
        return;
    uma_service_lock();
    uma_arena_t **link = &service.watched;
    while (*link != arena)
        link = &(*link)->settle->next_watched;
    *link = arena->settle->next_watched;
    arena->settle->is_watched = false;
    set_attended(arena, false);
    uma_service_unlock();
}

void uma_update_service(uma_arena_t *arena)
{
    if (!uma_kernels_may_run(arena) || !uma_room_can_grow(arena)) {
        uma_stop_watching(arena);
        return;
    }
    if (arena->backend->migrates)
        uma_stock_standbys(&arena->gpu->standbys, arena->max_bytes);
    uma_service_lock();
    if (!arena->settle->is_watched) {
        arena->settle->next_watched = service.watched;
        service.watched = arena;
        arena->settle->is_watched = true;
    }
    const int error = service.phase == ABSENT || service.phase == ENDED ? start() : 0;
    set_attended(arena, service.phase == RUNNING);
    uma_service_unlock();
    if (uma_system_status(error, "starting the thread that answers kernels"))
        uma_note_refusal(arena);
}
