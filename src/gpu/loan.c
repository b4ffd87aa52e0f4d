#include "gpu/loan.h"

#include <time.h>

enum { KEPT, OFFERED, BORROWED };

static bool change(const uma_arena_t *arena, int from, int to)
{
    return atomic_compare_exchange_strong(&arena->gpu->loan, &from, to);
}

void uma_lend(const uma_arena_t *arena)
{
    UMA_ASSERT(uma_holds_rank(UMA_ARENA_RANK) && arena->gpu->loan == KEPT);
    atomic_store_explicit(&arena->gpu->loan, OFFERED, memory_order_release);
}

/* The borrower is seldom still at work, as the kernel has usually waited for its answer. */
void uma_reclaim(const uma_arena_t *arena)
{
    while (!change(arena, OFFERED, KEPT))
        nanosleep(&(struct timespec){.tv_nsec = 20000}, NULL);
}

bool uma_borrow(const uma_arena_t *arena)
{
    return change(arena, OFFERED, BORROWED);
}

void uma_hand_back(const uma_arena_t *arena)
{
    UMA_ASSERT(arena->gpu->loan == BORROWED);
    atomic_store_explicit(&arena->gpu->loan, OFFERED, memory_order_release);
}
