/* Runs kernel code on the CPU. Each lane is a fiber, and a seeded scheduler may switch lanes at
 * every primitive of machine.h, so a seed replays a run exactly (unless warps are on OS threads or
 * wait for the host).
 *
 * A wrong mask, a deadlock or a lane that never finishes prints the place and the seed, and aborts.
 * Stores are seen at once and in order, so only ThreadSanitizer finds a missing fence.
 */
#ifndef WARPS_H
#define WARPS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { WARP_LANES = 32, WARPS_MAX_RESIDENT = 64 };

/* `thread` counts from 0 across the whole grid. It has 256 KiB of stack. */
typedef void (*warps_kernel_t)(size_t thread, void *context);

/* Zero means the default. */
typedef struct {
    size_t threads;
    uint64_t seed;
    unsigned block_threads;  /* a multiple of 32; default 64 */
    unsigned resident_warps; /* how many run at a time; default 8 */
    size_t max_steps;        /* primitives for one thread before it counts as hung; default 2^23 */
    /* As before Volta: a warp follows one branch until that ends or waits at a collective, and
     * then the one that it left last. So a lane that spins on another of its warp can hang. */
    bool lock_step;
    /* uma_k_active_lanes waits for every lane that can come. By default it mostly does, and
     * otherwise returns any subset. */
    bool converged;
    /* Each resident warp gets an OS thread. ThreadSanitizer then sees warps ordered by the fences
     * of machine.h and by nothing else; it does not look between the lanes of one warp. */
    bool os_threads;
    /* Called by the launching thread for warps_wait_for_host, with all warps stopped. It takes
     * 100 us or more; by default it only sleeps. */
    void (*let_host_run)(void);
    /* As under a profiler: warps_wait_for_host calls nothing, and moves the clock by 10 ms. */
    bool host_is_frozen;
} warps_options_t;

/* Returns when all threads have ended; false if one called warps_abandon. */
bool warps_run(const warps_options_t *options, warps_kernel_t kernel, void *context);

/* In a lane, ends the whole launch and does not return; elsewhere it does nothing. A signal handler
 * may call it. */
void warps_abandon(void);

/* ---- In a lane. machine.h is built on these. ---- */

typedef enum { WARPS_BALLOT, WARPS_SHUFFLE, WARPS_CONVERGE, WARPS_MATCH, WARPS_OR } warps_vote_t;

uint32_t warps_lane(void);
uint32_t warps_thread_block(void);
uint32_t warps_warp(void); /* within its thread block */
uint32_t warps_in_block(void);

/* `site` is a string literal that names the place in the code. */
void warps_yield(const char *site);
void warps_pause(const char *site);
uint32_t warps_active_lanes(const char *site);
uint32_t warps_collective(warps_vote_t kind, uint32_t lanes, uint32_t value, uint32_t from_lane,
                          const char *site);

/* A clock in nanoseconds that all warps share, and that rises from one launch to the next. Only
 * warps_wait_for_host moves it, so a busy machine cannot cause a timeout. */
uint64_t warps_now(void);

/* How many launches have begun: for code that tells a moment ago from an earlier launch. */
uint32_t warps_launches(void);

/* Stops all warps while the host's threads run, and moves the clock by 100 us. Lanes that wait at
 * the same time share one pause. */
void warps_wait_for_host(const char *site);

/* Either `value` or what an earlier call gave for the word since the warp's last warps_acquire. */
uint32_t warps_maybe_stale(const uint32_t *word, uint32_t value);
uint64_t warps_maybe_stale64(const uint64_t *word, uint64_t value);

/* Among a warp's lanes only a convergence orders memory; votes and shuffles do not. The second
 * gives the lanes whose noted stores this one's last release has covered. */
void warps_note_store(void);
uint32_t warps_released_lanes(void);

void warps_before_write(const void *word);
void warps_after_read(const void *word);
void warps_acquire(void);
void warps_release(void);

#endif
