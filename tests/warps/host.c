/* Lanes that wait for the host, and the clock that they watch.
 *
 * A waiting lane sets `host_wanted` and spins until the clock moves. Each worker that sees the flag
 * runs on for a random number of steps, so that one pause serves many lanes and the others get on
 * meanwhile. Then it counts itself as stopped. Once all have stopped or ended, the launching thread
 * lets the host run and moves the clock, which sets them off again.
 *
 * All of it is relaxed, so ThreadSanitizer sees no order between warps in it. */
#include <time.h>

#include "state.h"

#define LOAD(variable) atomic_load_explicit(&(variable), memory_order_relaxed)
#define STORE(variable, value) atomic_store_explicit(&(variable), value, memory_order_relaxed)
#define ADD(variable, n) atomic_fetch_add_explicit(&(variable), n, memory_order_relaxed)

enum { PAUSE_NS = 100 * 1000, FROZEN_PAUSE_NS = 10 * 1000 * 1000, MOST_STEPS_BEFORE_PAUSE = 4096 };

/* More than a lane takes to look for the host's answer before it waits again. */
enum { STEPS_BETWEEN_WAITS = 8 };

/* One launch runs at a time. Like a GPU's, the clock is never 0 and does not fit in 32 bits. */
static _Atomic uint64_t clock_ns = (uint64_t)1 << 40;

void warps_nap(void)
{
    struct timespec left = {.tv_nsec = PAUSE_NS};
    while (nanosleep(&left, &left) != 0)
        continue;
}

uint64_t warps_now(void)
{
    return LOAD(clock_ns);
}

void warps_set_asking(launch_t *launch, lane_t *lane, unsigned steps)
{
    if (!steps != !lane->asking_steps)
        ADD(launch->asking_lanes, steps ? 1 : ~0u);
    lane->asking_steps = steps;
}

void warps_wait_for_host(const char *site)
{
    worker_t *worker = warps_arrive_at(site);
    const uint64_t start = warps_now();
    warps_set_asking(worker->launch, worker->lane, STEPS_BETWEEN_WAITS);
    STORE(worker->launch->host_wanted, true);
    while (warps_now() == start)
        warps_step_aside(worker);
}

static void let_time_pass(launch_t *launch)
{
    const warps_options_t *options = &launch->options;
    if (!options->host_is_frozen)
        (options->let_host_run ? options->let_host_run : warps_nap)();
    STORE(launch->host_wanted, false);
    STORE(launch->stopped_workers, 0);
    warps_unseen_fence();
    ADD(clock_ns, options->host_is_frozen ? FROZEN_PAUSE_NS : PAUSE_NS);
}

static void stop_until_time_passes(launch_t *launch)
{
    const uint64_t start = warps_now();
    warps_unseen_fence();
    ADD(launch->stopped_workers, 1);
    while (warps_now() == start)
        warps_nap();
    warps_unseen_fence();
}

void warps_stop_if_host_is_wanted(worker_t *worker)
{
    launch_t *launch = worker->launch;
    if (!LOAD(launch->host_wanted))
        return;
    if (!worker->steps_before_pause)
        worker->steps_before_pause = 1 + warps_random_below(worker, MOST_STEPS_BEFORE_PAUSE);
    if (--worker->steps_before_pause)
        return;
    if (launch->options.os_threads)
        stop_until_time_passes(launch);
    else
        let_time_pass(launch);
}

void warps_attend_workers(launch_t *launch, unsigned count)
{
    for (unsigned ended; (ended = LOAD(launch->ended_workers)) < count;) {
        if (LOAD(launch->stopped_workers) + ended == count) {
            warps_unseen_fence();
            let_time_pass(launch);
        } else {
            warps_nap();
        }
    }
}
