/* What the scheduler, the lanes and the memory model share. */
#ifndef WARPS_STATE_H
#define WARPS_STATE_H

#include <stdatomic.h>

#include "fiber.h"
#include "warps.h"

enum { CACHED_WORDS = 61 };

typedef struct {
    const void *word;
    size_t bytes;
    uint64_t value;
} cached_word_t;

typedef struct {
    fiber_t fiber;
    bool started;
    size_t thread, steps;
    uint64_t last_turn;    /* in lock step: the latest of its warp's turns in which it moved */
    unsigned asking_steps; /* left until it no longer counts as asking the host */
    const char *site;
    /* Of the collective that it waits at. */
    warps_vote_t kind;
    uint32_t mask, value, from_lane, result;
    /* The lanes whose noted stores come before this one's next step, and before its last release.
     */
    uint32_t ordered_after, released;
} lane_t;

/* A lane that has not ended is in exactly one of the first three masks. */
typedef struct {
    uint32_t runnable;
    uint32_t gathering; /* in uma_k_active_lanes */
    uint32_t waiting;   /* at a collective */
    uint32_t branch;    /* in lock step: the lanes that the warp is following */
    uint32_t turn;      /* those of them that have yet to take this step */
    bool patient;       /* the gathering lanes at one site stay together */
    unsigned patience;  /* steps until they go on without the others, which may be spinning */
    uint64_t turns, wakes_at;
    uint64_t cache_in_use; /* one bit for each entry */
    cached_word_t cache[CACHED_WORDS];
    lane_t lanes[WARP_LANES];
} warp_t;

typedef struct {
    warps_options_t options;
    warps_kernel_t kernel;
    void *context;
    atomic_size_t next_thread;
    atomic_bool abandoned;
    atomic_bool host_wanted; /* see host.c */
    atomic_uint asking_lanes, stopped_workers, ended_workers;
} launch_t;

/* An OS thread and the warps resident on it. */
typedef struct {
    launch_t *launch;
    warp_t *warps;
    unsigned warp_count, first_warp;
    fiber_t scheduler;
    uint64_t random, steps;
    uint32_t steps_before_pause;
    bool closing;
    warp_t *warp;
    lane_t *lane;               /* NULL while the scheduler runs */
    void *publisher, *observer; /* see ordering.c */
} worker_t;

extern _Thread_local worker_t *warps_worker;

/* A lane counts as asking the host for so many more of its steps, or no longer if they are 0. */
void warps_set_asking(launch_t *launch, lane_t *lane, unsigned steps);

/* The lowest of the lanes from `first` on, or WARP_LANES. */
static inline uint32_t next_lane(uint32_t lanes, uint32_t first)
{
    return (uint32_t)__builtin_ctzll((lanes | (uint64_t)1 << WARP_LANES) >> first << first);
}

static inline uint32_t warps_random(worker_t *worker)
{
    worker->random = worker->random * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(worker->random >> 32);
}

static inline uint32_t warps_random_below(worker_t *worker, uint32_t limit)
{
    return (uint32_t)((uint64_t)warps_random(worker) * limit >> 32);
}

/* lanes.c */
_Noreturn void warps_fail(const worker_t *worker, const char *what);
worker_t *warps_arrive_at(const char *site);
void warps_step_aside(worker_t *worker);
uint32_t warps_lanes_at(const warp_t *warp, uint32_t lanes, const char *site);
void warps_release_gathered(worker_t *worker, warp_t *warp);

/* ordering.c */
void warps_begin_ordering(worker_t *worker);
void warps_end_ordering(worker_t *worker);
void warps_unseen_fence(void);

/* host.c */
void warps_nap(void);
void warps_stop_if_host_is_wanted(worker_t *worker);

/* The launching thread's job while warps are on OS threads. Returns when all have ended. */
void warps_attend_workers(launch_t *launch, unsigned count);

#endif
