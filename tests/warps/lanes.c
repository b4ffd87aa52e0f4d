/* What a lane does at a primitive: steps aside, gathers with others, or joins a collective. */
#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#include "state.h"

enum { SWITCH_ODDS = 3, IMPATIENCE_ODDS = 8, THREAD_SWITCH_ODDS = 256 };
enum { LONG_PATIENCE = 2048, SHORT_PATIENCE = 128 };

void warps_fail(const worker_t *worker, const char *what)
{
    const warp_t *warp = worker->warp;
    fprintf(stderr, "warps: %s (seed %" PRIu64 ")\n", what, worker->launch->options.seed);
    const uint32_t live = warp->runnable | warp->gathering | warp->waiting;
    for (uint32_t i = next_lane(live, 0); i < WARP_LANES; i = next_lane(live, i + 1)) {
        const lane_t *lane = &warp->lanes[i];
        fprintf(stderr, "%c thread %zu at %s", lane == worker->lane ? '>' : ' ', lane->thread,
                lane->site);
        if (warp->waiting >> i & 1)
            fprintf(stderr, ", waiting for lanes %08" PRIx32, lane->mask);
        fputc('\n', stderr);
    }
    abort();
}

static worker_t *this_worker(void)
{
    worker_t *worker = warps_worker;
    if (!worker || !worker->lane) {
        fputs("warps: kernel code was called outside warps_run\n", stderr);
        abort();
    }
    return worker;
}

uint32_t warps_lane(void)
{
    return this_worker()->lane->thread % WARP_LANES;
}

uint32_t warps_thread_block(void)
{
    const worker_t *worker = this_worker();
    return (uint32_t)(worker->lane->thread / worker->launch->options.block_threads);
}

uint32_t warps_warp(void)
{
    const worker_t *worker = this_worker();
    return (uint32_t)(worker->lane->thread % worker->launch->options.block_threads / WARP_LANES);
}

uint32_t warps_in_block(void)
{
    const worker_t *worker = this_worker();
    return worker->launch->options.block_threads / WARP_LANES;
}

worker_t *warps_arrive_at(const char *site)
{
    worker_t *worker = this_worker();
    worker->lane->site = site;
    /* A busy machine may keep the host for any time, and the lanes that poll meanwhile do not hang.
     */
    launch_t *launch = worker->launch;
    if (worker->lane->asking_steps)
        warps_set_asking(launch, worker->lane, worker->lane->asking_steps - 1);
    worker->lane->steps += launch->options.host_is_frozen ||
                           !atomic_load_explicit(&launch->asking_lanes, memory_order_relaxed);
    if (worker->lane->steps > launch->options.max_steps)
        warps_fail(worker, "hang: a thread has taken more than max_steps");
    return worker;
}

void warps_step_aside(worker_t *worker)
{
    fiber_switch(&worker->lane->fiber, &worker->scheduler);
}

void warps_yield(const char *site)
{
    worker_t *worker = warps_arrive_at(site);
    const warps_options_t *options = &worker->launch->options;
    /* With few cores, warps would otherwise meet only at the ends of time slices. */
    if (options->os_threads && warps_random_below(worker, THREAD_SWITCH_ODDS) == 0)
        sched_yield();
    if (options->lock_step || warps_random_below(worker, SWITCH_ODDS) == 0)
        warps_step_aside(worker);
}

void warps_pause(const char *site)
{
    worker_t *worker = warps_arrive_at(site);
    if (worker->launch->options.os_threads)
        sched_yield();
    warps_step_aside(worker);
}

uint32_t warps_lanes_at(const warp_t *warp, uint32_t lanes, const char *site)
{
    uint32_t found = 0;
    for (uint32_t i = next_lane(lanes, 0); i < WARP_LANES; i = next_lane(lanes, i + 1))
        found |= (uint32_t)(warp->lanes[i].site == site) << i;
    return found;
}

/* ---- uma_k_active_lanes ---- */

void warps_release_gathered(worker_t *worker, warp_t *warp)
{
    while (warp->gathering) {
        const uint32_t first = next_lane(warp->gathering, 0);
        uint32_t group = warps_lanes_at(warp, warp->gathering, warp->lanes[first].site);
        if (!warp->patient)
            group &= warps_random(worker) | 1u << first;
        for (uint32_t i = next_lane(group, 0); i < WARP_LANES; i = next_lane(group, i + 1))
            warp->lanes[i].result = group;
        warp->gathering &= ~group;
        warp->runnable |= group;
    }
}

uint32_t warps_active_lanes(const char *site)
{
    worker_t *worker = warps_arrive_at(site);
    warp_t *warp = worker->warp;
    const lane_t *lane = worker->lane;
    if (!warp->gathering) {
        warp->patient =
            worker->launch->options.converged || warps_random_below(worker, IMPATIENCE_ODDS) != 0;
        /* Even an impatient lane gives the others a random while to come. */
        warp->patience = warp->patient ? LONG_PATIENCE : warps_random_below(worker, SHORT_PATIENCE);
    }
    warp->runnable &= ~(1u << warps_lane());
    warp->gathering |= 1u << warps_lane();
    warps_step_aside(worker);
    return lane->result;
}

/* ---- Collectives ---- */

static uint32_t lanes_holding(const warp_t *warp, uint32_t lanes, uint32_t value)
{
    uint32_t found = 0;
    for (uint32_t i = next_lane(lanes, 0); i < WARP_LANES; i = next_lane(lanes, i + 1))
        found |= (uint32_t)(warp->lanes[i].value == value) << i;
    return found;
}

static void complete(warp_t *warp, warps_vote_t kind, uint32_t lanes)
{
    uint32_t common = 0;
    for (uint32_t i = next_lane(lanes, 0); i < WARP_LANES; i = next_lane(lanes, i + 1))
        common |= warp->lanes[i].value << (kind == WARPS_BALLOT ? i : 0);
    for (uint32_t i = next_lane(lanes, 0); i < WARP_LANES; i = next_lane(lanes, i + 1)) {
        lane_t *lane = &warp->lanes[i];
        lane->result = kind == WARPS_SHUFFLE ? warp->lanes[lane->from_lane].value : common;
        lane->last_turn = warp->turns;
        lane->ordered_after |= kind == WARPS_CONVERGE ? lanes : 0;
    }
    for (uint32_t unmatched = kind == WARPS_MATCH ? lanes : 0; unmatched;) {
        const uint32_t peers =
            lanes_holding(warp, unmatched, warp->lanes[next_lane(unmatched, 0)].value);
        for (uint32_t i = next_lane(peers, 0); i < WARP_LANES; i = next_lane(peers, i + 1))
            warp->lanes[i].result = peers;
        unmatched &= ~peers;
    }
    warp->waiting &= ~lanes;
    warp->runnable |= lanes;
    warp->branch |= lanes;
}

/* A lane may still be at an earlier collective with another mask. */
static bool all_have_come(const worker_t *worker, const lane_t *last)
{
    const warp_t *warp = worker->warp;
    if (last->mask & ~warp->waiting)
        return false;
    for (uint32_t i = next_lane(last->mask, 0); i < WARP_LANES; i = next_lane(last->mask, i + 1)) {
        const lane_t *lane = &warp->lanes[i];
        if (lane->mask != last->mask)
            return false;
        /* Volta would join two places; earlier GPUs do not. */
        if (lane->kind != last->kind || lane->site != last->site)
            warps_fail(worker, "wrong mask: its lanes are at different collectives");
    }
    return true;
}

uint32_t warps_collective(warps_vote_t kind, uint32_t lanes, uint32_t value, uint32_t from_lane,
                          const char *site)
{
    worker_t *worker = warps_arrive_at(site);
    warp_t *warp = worker->warp;
    lane_t *lane = worker->lane;
    const uint32_t self = 1u << warps_lane();
    lane->kind = kind;
    lane->mask = lanes;
    lane->value = value;
    lane->from_lane = from_lane;
    warp->runnable &= ~self;
    warp->waiting |= self;
    if (!(lanes & self))
        warps_fail(worker, "wrong mask: it omits the calling lane");
    if (kind == WARPS_SHUFFLE && (from_lane >= WARP_LANES || !(lanes >> from_lane & 1)))
        warps_fail(worker, "wrong mask: a shuffle reads a lane outside it");
    if (all_have_come(worker, lane))
        complete(warp, kind, lanes);
    warps_step_aside(worker);
    return lane->result;
}

/* ---- The SM's cache ---- */

static uint64_t read_through_cache(const void *word, size_t bytes, uint64_t value)
{
    enum { EVICTION_ODDS = 16 };
    worker_t *worker = this_worker();
    warp_t *warp = worker->warp;
    const size_t entry = (uintptr_t)word / sizeof(uint32_t) % CACHED_WORDS;
    cached_word_t *cached = &warp->cache[entry];
    if (!(warp->cache_in_use >> entry & 1) || cached->word != word || cached->bytes != bytes ||
        warps_random_below(worker, EVICTION_ODDS) == 0)
        *cached = (cached_word_t){word, bytes, value};
    warp->cache_in_use |= (uint64_t)1 << entry;
    return cached->value;
}

uint32_t warps_maybe_stale(const uint32_t *word, uint32_t value)
{
    return (uint32_t)read_through_cache(word, sizeof *word, value);
}

uint64_t warps_maybe_stale64(const uint64_t *word, uint64_t value)
{
    return read_through_cache(word, sizeof *word, value);
}
