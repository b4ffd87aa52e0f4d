/* Each side allocates blocks that the other reads and frees. */
#include "info.h"

enum { CELL_COUNT = 10000 };

static Cell *make_cells(arena_t *arena)
{
    Cell *cells = ARENA_NEW(arena, Cell, CELL_COUNT);
    for (int i = 0; cells && i < CELL_COUNT; i++) {
        cells[i].input = arena_memdup(arena, &i, sizeof i);
        if (!cells[i].input)
            return NULL;
    }
    return cells;
}

static const char *answer_cells(arena_t *arena, Cell *cells, bool hand_over)
{
    if (arena_backend(arena) == ARENA_HOST) {
        for (int i = 0; i < CELL_COUNT; i++)
            answer_cell(arena, &cells[i]);
        return NULL;
    }
    if (hand_over && arena_to_device(arena, 0) != ARENA_OK)
        return arena_last_error();
    const char *failure = gpu_answer_cells(arena, cells, CELL_COUNT);
    if (!failure && hand_over && arena_to_host(arena, 0) != ARENA_OK)
        return arena_last_error();
    return failure;
}

static const char *check_and_free(arena_t *arena, Cell *cells)
{
    for (int i = 0; i < CELL_COUNT; i++) {
        if (cells[i].input || arena_of(cells[i].output) != arena || *cells[i].output != -i)
            return "a block came back missing or with the wrong value";
        arena_free(arena, cells[i].output);
    }
    arena_free(arena, cells);

    arena_stats_t stats;
    if (arena_sync(arena, 0) != ARENA_OK || arena_check(arena) != ARENA_OK ||
        arena_stats(arena, &stats) != ARENA_OK)
        return arena_last_error();
    return stats.live_blocks == 0 ? NULL : "freed blocks still count as live";
}

const char *round_trip(arena_t *arena, bool hand_over)
{
    Cell *cells = make_cells(arena);
    if (!cells)
        return arena_last_error();
    const char *failure = answer_cells(arena, cells, hand_over);
    return failure ? failure : check_and_free(arena, cells);
}
