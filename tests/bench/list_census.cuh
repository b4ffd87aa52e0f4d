/* Walks the lists that a launch built. */
#ifndef BENCH_LIST_CENSUS_CUH
#define BENCH_LIST_CENSUS_CUH

#include "gpu_turn.cuh"

typedef struct list_census {
    unsigned long long cells;
    unsigned short_lists;
    unsigned broken_lists;
} list_census_t;

/* A cell that two threads were given names only one of them, and so breaks the other's list. */
static __global__ void walk_lists(lists_t lists, list_census_t *census)
{
    if (thread_index() >= lists.count)
        return;
    const cell_t *cell = lists.heads[thread_index()];
    const unsigned length = cell ? cell->position + 1 : 0;
    unsigned left = length;
    for (; cell && cell->thread == thread_index() && cell->position + 1 == left; left--)
        cell = cell->next;
    if (cell || left != 0)
        atomicAdd(&census->broken_lists, 1);
    if (length < lists.length)
        atomicAdd(&census->short_lists, 1);
    atomicAdd(&census->cells, (unsigned long long)length);
}

static inline list_census_t require_sound_lists(const lists_t &lists)
{
    const device_table<list_census_t> table(1);
    LAUNCH(walk_lists, lists.count)(lists, table.items);
    const list_census_t census = table.first();
    if (census.broken_lists)
        contestant_fail("%u lists were overwritten", census.broken_lists);
    return census;
}

static inline void require_whole_lists(const lists_t &lists)
{
    const list_census_t census = require_sound_lists(lists);
    if (census.short_lists)
        contestant_fail("%u of %u threads got NULL", census.short_lists, lists.count);
}

#endif
