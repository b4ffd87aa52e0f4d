#include "base/mutex.h"

static _Thread_local int held[UMA_RANKS];

static uma_mutex_t process_locks[] = {[UMA_LIFETIME_RANK] = UMA_MUTEX(UMA_LIFETIME_RANK),
                                      [UMA_REGISTRY_RANK] = UMA_MUTEX(UMA_REGISTRY_RANK),
                                      [UMA_SERVICE_RANK] = UMA_MUTEX(UMA_SERVICE_RANK),
                                      [UMA_KERNEL_FILES_RANK] = UMA_MUTEX(UMA_KERNEL_FILES_RANK),
                                      [UMA_HANDLER_RANK] = UMA_MUTEX(UMA_HANDLER_RANK)};

void uma_lock_process(uma_rank_t rank)
{
    UMA_ASSERT(process_locks[rank].rank == rank);
    uma_mutex_lock(&process_locks[rank]);
}

void uma_unlock_process(uma_rank_t rank)
{
    uma_mutex_unlock(&process_locks[rank]);
}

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
