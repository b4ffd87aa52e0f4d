#include "base/mutex.h"

static _Thread_local int held[UMA_RANKS];

void uma_count_held(uma_rank_t rank, int change)
{
    held[rank] += change;
    UMA_ASSERT(held[rank] >= 0);
}

bool uma_holds_rank(uma_rank_t rank)
{
    return held[rank] != 0;
}

bool uma_holds_rank_from(uma_rank_t lowest)
{
    for (unsigned rank = lowest; rank < UMA_RANKS; rank++)
        if (held[rank])
            return true;
    return false;
}
