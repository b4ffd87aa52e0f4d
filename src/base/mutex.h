/* Every lock of the library's has a rank, and a thread takes locks in rising rank only. Only the
 * fork handlers (api/fork.c) and a theft from a shard hold two of one rank. No code of the
 * program's, such as an error handler or a FILE's callbacks, runs while a lock is held.
 *
 * The platform layer lies below the ranks. Its one lock, in faults.c, comes after them all. */
#ifndef UMA_BASE_MUTEX_H
#define UMA_BASE_MUTEX_H

#include <pthread.h>
#include <stdbool.h>

#include "base/assertions.h"
#include "platform/spin.h"

typedef enum uma_rank {
    UMA_LIFETIME_RANK, /* keeps an arena alive while an exiting thread returns its blocks */
    UMA_REGISTRY_RANK,
    UMA_GROWTH_RANK,
    UMA_CALL_RANK,
    UMA_GRANT_RANK,
    UMA_ARENA_RANK,
    UMA_SHARD_RANK,
    UMA_SERVICE_RANK,
    UMA_KERNEL_FILES_RANK,
    UMA_HANDLER_RANK,
    UMA_RANKS
} uma_rank_t;

typedef struct uma_mutex {
    pthread_mutex_t native;
    uma_rank_t rank;
} uma_mutex_t;

#define UMA_MUTEX(rank)                                                                            \
    {                                                                                              \
        PTHREAD_MUTEX_INITIALIZER, rank                                                            \
    }

/* These three count the thread's locks, and are called only in builds with assertions. */
void uma_count_held(uma_rank_t rank, int change);
bool uma_holds_rank_from(uma_rank_t lowest);
bool uma_holds_rank(uma_rank_t rank);

#define UMA_ASSERT_NO_LOCK() UMA_ASSERT(!uma_holds_rank_from(UMA_LIFETIME_RANK))

static inline void uma_mutex_lock_beside_equals(uma_mutex_t *mutex)
{
    UMA_ASSERT(!uma_holds_rank_from((uma_rank_t)(mutex->rank + 1)));
    pthread_mutex_lock(&mutex->native);
    if (UMA_ASSERTS)
        uma_count_held(mutex->rank, 1);
}

static inline void uma_mutex_lock(uma_mutex_t *mutex)
{
    UMA_ASSERT(!uma_holds_rank(mutex->rank));
    uma_mutex_lock_beside_equals(mutex);
}

/* Never waits, so it is exempt from the order. */
static inline bool uma_mutex_try(uma_mutex_t *mutex)
{
    const bool is_taken = pthread_mutex_trylock(&mutex->native) == 0;
    if (UMA_ASSERTS && is_taken)
        uma_count_held(mutex->rank, 1);
    return is_taken;
}

/* For a lock that is mostly held for far less time than sleeping and waking take. */
static inline void uma_mutex_lock_spinning(uma_mutex_t *mutex)
{
    enum { SHORTEST_SPIN = 2, LONGEST_SPIN = 512 };
    UMA_ASSERT(!uma_holds_rank_from(mutex->rank));
    for (unsigned turns = SHORTEST_SPIN; turns <= LONGEST_SPIN; turns *= 2) {
        if (uma_mutex_try(mutex))
            return;
        uma_spin(turns);
    }
    uma_mutex_lock(mutex);
}

static inline void uma_mutex_unlock(uma_mutex_t *mutex)
{
    if (UMA_ASSERTS)
        uma_count_held(mutex->rank, -1);
    pthread_mutex_unlock(&mutex->native);
}

/* The ranks that are not an arena's or a shard's have one lock each, for the whole process. */
void uma_lock_process(uma_rank_t rank);
void uma_unlock_process(uma_rank_t rank);

#endif
