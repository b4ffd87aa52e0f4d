/* Whole programs, each in several versions. A version builds its data, works, frees everything and
 * returns a checksum of its results, which all versions must agree on. */
#ifndef BENCH_PROGRAMS_H
#define BENCH_PROGRAMS_H

#include <stdint.h>
#include <stdlib.h>

#ifdef __CUDACC__
#define BOTH_SIDES __host__ __device__
#else
#define BOTH_SIDES
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef struct job {
    int size; /* points in the tree, or cells of agents */
    int steps;
    int queries, new_points; /* in each step */
    float radius;
} job_t;

typedef uint64_t version_t(const job_t *job);

/* ported.cu: the C programs as they are, in an arena. */
version_t tree_ported, agents_ported, agents_without_hand_overs;
/* by_hand.cu: CUDA with no arena. */
version_t tree_flattened, tree_of_indices, agents_flattened;
/* on_cpu.c: the C programs as they are, on every core. */
version_t tree_on_cpu, agents_on_cpu;

static inline BOTH_SIDES uint32_t next_random(uint32_t *seed)
{
    *seed = *seed * 1664525U + 1013904223U;
    const uint32_t mixed = (*seed ^ *seed >> 16) * 0x7FEB352DU;
    return mixed ^ mixed >> 15;
}

#ifdef __cplusplus
}
#endif

#endif
