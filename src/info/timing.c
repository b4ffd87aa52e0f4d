/* How long a backend takes to bring data to a kernel and back, with the work on both sides. Managed
 * memory moves some pages only when they are touched, so the hand-overs alone would flatter it. */
#include "info.h"

#include <time.h>

enum { TRIPS = 4, NUMBERS = TIMED_BYTES / sizeof(unsigned) };

static double now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static const char *make_trip(arena_t *arena, bool hand_over, unsigned *numbers)
{
    if (hand_over && arena_to_device(arena, 0) != ARENA_OK)
        return arena_last_error();
    const char *failure = gpu_count_up(numbers, NUMBERS);
    if (failure)
        return failure;
    if (hand_over && arena_to_host(arena, 0) != ARENA_OK)
        return arena_last_error();
    unsigned wrong = 0;
    for (size_t i = 0; i < NUMBERS; i++)
        wrong |= --numbers[i];
    return wrong ? "a number came back wrong" : NULL;
}

const char *time_round_trip(arena_t *arena, bool hand_over, double *milliseconds)
{
    unsigned *numbers = ARENA_NEW(arena, unsigned, NUMBERS);
    const char *failure = numbers ? NULL : arena_last_error();
    for (int trip = 0; !failure && trip < TRIPS; trip++) {
        const double start = now_ms();
        failure = make_trip(arena, hand_over, numbers);
        const double time = now_ms() - start;
        if (!trip || time < *milliseconds)
            *milliseconds = time;
    }
    arena_free(arena, numbers);
    return failure;
}
