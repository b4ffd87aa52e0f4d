/* Takes the place of gpu.cu in a build without the toolkit. */
#include "info.h"

static const char reason[] = "built with CUDA=0";

int gpu_count(void)
{
    printf("GPUs: none (%s)\n", reason);
    return 0;
}

const char *gpu_select(int device)
{
    (void)device;
    return reason;
}

const char *gpu_answer_cells(arena_t *arena, Cell *cells, int count)
{
    (void)arena;
    (void)cells;
    (void)count;
    return reason;
}

/* NOLINTNEXTLINE(readability-non-const-parameter) */
const char *gpu_count_up(unsigned *numbers, size_t count)
{
    (void)numbers;
    (void)count;
    return reason;
}
