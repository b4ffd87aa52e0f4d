/* Starts warps as others end, and picks the lane that runs next. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "state.h"

/* Now and then a warp sleeps while the others get far ahead, which is what an ABA needs. */
enum { SLEEP_ODDS = 1024, LONGEST_SLEEP = 8192 };

_Thread_local worker_t *warps_worker;

static _Noreturn void give_up(const char *why)
{
    fprintf(stderr, "warps: %s\n", why);
    abort();
}

static void run_threads(void)
{
    worker_t *worker = warps_worker;
    lane_t *lane = worker->lane;
    while (!worker->closing) {
        worker->launch->kernel(lane->thread, worker->launch->context);
        warps_set_asking(worker->launch, lane, 0);
        worker->warp->runnable &= ~(1u << warps_lane());
        fiber_switch(&lane->fiber, &worker->scheduler);
    }
    fiber_exit(&lane->fiber, &worker->scheduler);
}

static void resume(worker_t *worker, warp_t *warp, uint32_t lane)
{
    worker->warp = warp;
    worker->lane = &warp->lanes[lane];
    fiber_switch(&worker->scheduler, &worker->lane->fiber);
    worker->lane = NULL;
}

/* False if the grid has no more threads. */
static bool start_warp(worker_t *worker, warp_t *warp)
{
    launch_t *launch = worker->launch;
    const size_t first =
        atomic_fetch_add_explicit(&launch->next_thread, WARP_LANES, memory_order_relaxed);
    const size_t first_stack = (worker->first_warp + (size_t)(warp - worker->warps)) * WARP_LANES;
    for (uint32_t i = 0; i < WARP_LANES && first + i < launch->options.threads; i++) {
        lane_t *lane = &warp->lanes[i];
        if (!lane->started)
            fiber_create(&lane->fiber, first_stack + i, run_threads);
        lane->started = true;
        lane->thread = first + i;
        lane->steps = 0;
        lane->last_turn = 0;
        lane->site = "the kernel's start";
        warp->runnable |= 1u << i;
    }
    return warp->runnable != 0;
}

static uint32_t random_lane(worker_t *worker, uint32_t lanes)
{
    const uint32_t later = next_lane(lanes, warps_random_below(worker, WARP_LANES));
    return later < WARP_LANES ? later : next_lane(lanes, 0);
}

/* The GPU keeps a stack of branches, so the one that was left last goes on first. */
static uint32_t innermost_branch(const warp_t *warp)
{
    uint32_t lanes = 0;
    uint64_t latest = 0;
    for (uint32_t i = next_lane(warp->runnable, 0); i < WARP_LANES;
         i = next_lane(warp->runnable, i + 1)) {
        if (warp->lanes[i].last_turn > latest) {
            latest = warp->lanes[i].last_turn;
            lanes = 0;
        }
        lanes |= (uint32_t)(warp->lanes[i].last_turn == latest) << i;
    }
    return lanes;
}

/* The lanes of a branch take one step each. Where they part, the warp follows one side. */
static uint32_t next_in_lock_step(worker_t *worker, warp_t *warp)
{
    if (!(warp->turn & warp->runnable)) {
        const uint32_t going_on = warp->branch & warp->runnable;
        const uint32_t choice = going_on ? going_on : innermost_branch(warp);
        const char *site = warp->lanes[random_lane(worker, choice)].site;
        warp->branch = warp->turn = warps_lanes_at(warp, choice, site);
        warp->turns++;
    }
    const uint32_t lane = random_lane(worker, warp->turn & warp->runnable);
    warp->turn &= ~(1u << lane);
    warp->lanes[lane].last_turn = warp->turns;
    return lane;
}

/* False once the warp has nothing left to do. */
static bool step(worker_t *worker, warp_t *warp)
{
    const warps_options_t *options = &worker->launch->options;
    const bool overdue =
        warp->gathering && !options->lock_step && !options->converged && warp->patience-- == 0;
    if (warp->gathering && (!warp->runnable || overdue))
        warps_release_gathered(worker, warp);
    if (!warp->runnable && warp->waiting) {
        worker->warp = warp;
        warps_fail(worker, "deadlock: a collective names lanes that will never join it");
    }
    if (!warp->runnable && !start_warp(worker, warp))
        return false;
    resume(worker, warp,
           options->lock_step ? next_in_lock_step(worker, warp)
                              : random_lane(worker, warp->runnable));
    return true;
}

static bool is_abandoned(launch_t *launch)
{
    return atomic_load_explicit(&launch->abandoned, memory_order_relaxed);
}

static void close_lanes(worker_t *worker)
{
    worker->closing = true;
    for (warp_t *warp = worker->warps; warp < worker->warps + worker->warp_count; warp++) {
        for (uint32_t i = 0; i < WARP_LANES && warp->lanes[i].started; i++) {
            if (!is_abandoned(worker->launch))
                resume(worker, warp, i);
            fiber_destroy(&warp->lanes[i].fiber);
        }
    }
}

static void *work(void *argument)
{
    worker_t *worker = warps_worker = argument;
    warp_t *live[WARPS_MAX_RESIDENT];
    unsigned live_count = worker->warp_count;
    for (unsigned i = 0; i < live_count; i++)
        live[i] = &worker->warps[i];
    warps_begin_ordering(worker);
    while (live_count && !is_abandoned(worker->launch)) {
        warps_stop_if_host_is_wanted(worker);
        const uint32_t place = warps_random_below(worker, live_count);
        warp_t *warp = live[place];
        if (++worker->steps < warp->wakes_at && live_count > 1)
            continue;
        if (!step(worker, warp))
            live[place] = live[--live_count];
        else if (warps_random_below(worker, SLEEP_ODDS) == 0)
            warp->wakes_at = worker->steps + warps_random_below(worker, LONGEST_SLEEP);
    }
    close_lanes(worker);
    warps_end_ordering(worker);
    warps_worker = NULL;
    atomic_fetch_add_explicit(&worker->launch->ended_workers, 1, memory_order_relaxed);
    return NULL;
}

void warps_abandon(void)
{
    worker_t *worker = warps_worker;
    if (!worker || !worker->lane)
        return;
    atomic_store_explicit(&worker->launch->abandoned, true, memory_order_relaxed);
    fiber_exit(&worker->lane->fiber, &worker->scheduler);
}

static warps_options_t with_defaults(warps_options_t options)
{
    if (!options.block_threads)
        options.block_threads = 2 * WARP_LANES;
    if (!options.resident_warps)
        options.resident_warps = 8;
    if (!options.max_steps)
        options.max_steps = (size_t)1 << 23;
    if (options.block_threads % WARP_LANES || options.resident_warps > WARPS_MAX_RESIDENT)
        give_up("block_threads must be a multiple of 32, and resident_warps at most 64");
    const size_t warps = (options.threads + WARP_LANES - 1) / WARP_LANES;
    if (warps && warps < options.resident_warps)
        options.resident_warps = (unsigned)warps;
    return options;
}

static void run_workers(launch_t *launch, warp_t *warps)
{
    const warps_options_t *options = &launch->options;
    const bool os_threads = options->os_threads;
    const unsigned count = os_threads ? options->resident_warps : 1;
    worker_t workers[WARPS_MAX_RESIDENT];
    pthread_t threads[WARPS_MAX_RESIDENT];
    for (unsigned i = 0; i < count; i++) {
        workers[i] = (worker_t){.launch = launch,
                                .warps = &warps[i],
                                .first_warp = i,
                                .warp_count = options->resident_warps / count,
                                .random = (options->seed * WARPS_MAX_RESIDENT + i + 1) *
                                          0x9E3779B97F4A7C15u};
        if (!os_threads)
            work(&workers[i]);
        else if (pthread_create(&threads[i], NULL, work, &workers[i]) != 0)
            give_up("cannot start a thread for a warp");
    }
    warps_attend_workers(launch, count);
    for (unsigned i = 0; os_threads && i < count; i++)
        pthread_join(threads[i], NULL);
}

static atomic_uint launches;

uint32_t warps_launches(void)
{
    return atomic_load_explicit(&launches, memory_order_relaxed);
}

bool warps_run(const warps_options_t *options, warps_kernel_t kernel, void *context)
{
    /* All launches use the same stacks. With a mutex, ThreadSanitizer would object to the order of
     * locks when let_host_run takes back one that the caller held. */
    static atomic_flag running = ATOMIC_FLAG_INIT;
    if (warps_worker)
        give_up("a lane cannot launch a kernel");
    launch_t launch = {.options = with_defaults(*options), .kernel = kernel, .context = context};
    warp_t *warps = calloc(launch.options.resident_warps, sizeof *warps);
    if (!warps)
        give_up("out of memory");
    while (atomic_flag_test_and_set(&running))
        warps_nap();
    atomic_fetch_add_explicit(&launches, 1, memory_order_relaxed);
    run_workers(&launch, warps);
    atomic_flag_clear(&running);
    free(warps);
    return !is_abandoned(&launch);
}
