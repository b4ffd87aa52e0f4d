/* The work that allocators for kernels are timed on. */
#ifndef BENCH_KERNELS_CONTESTANT_H
#define BENCH_KERNELS_CONTESTANT_H

#include "allocator.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Every contest starts on a fresh heap. Times are in milliseconds. */
typedef enum work {
    WORK_FRESH,           /* the allocating kernel and the freeing one, on a fresh heap each turn */
    WORK_USED,            /* the same, with no hand-over or sync between the turns */
    WORK_ONE_LANE,        /* as WORK_USED, with one active lane in each warp */
    WORK_CHURN,           /* the churning kernel */
    WORK_REGISTERS,       /* of the allocating kernel and the freeing one */
    WORK_SURVIVORS,       /* the peaks of the bytes in used pages and in live blocks; arenas only */
    WORK_HOLES,           /* allocating in a heap that was filled, and had `count` percent freed */
    WORK_STEADY,          /* replacing blocks while `count` percent of the heap's bytes are live */
    WORK_OVERFILL,        /* building `count` lists, which is more than fit */
    WORK_OVERFILL_FREEING /* the same, but a thread that gets NULL frees its list */
} work_t;

/* A task's work is one of those, plus this for each step of caller_t. */
enum { WORK_OF_NEXT_CALLER = 32 };

enum { FIGURE_ALLOCATE = 0, FIGURE_FREE = 1 };
enum { FIGURE_CHURN = 0 };
enum { FIGURE_USED_BYTES = 0, FIGURE_LIVE_BYTES = 1 };

/* Of the last four works. FIGURE_AT_EASE is the time of a like launch with room to spare.
 * FIGURE_PERCENT is the share of calls that gave NULL; after overfilling, of the heap in lists. */
enum { FIGURE_CROWDED = 0, FIGURE_AT_EASE = 1, FIGURE_PERCENT = 2 };

__attribute__((noreturn)) void play_for(const allocator_t *chosen);

#ifdef __cplusplus
}
#endif

#endif
