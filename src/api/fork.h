/* A forked child keeps its host arenas and loses the others: CUDA does not survive a fork. */
#ifndef UMA_API_FORK_H
#define UMA_API_FORK_H

#include <umarena/arena.h>

/* Fails if the fork handlers could not be registered. */
arena_status_t uma_prepare_for_fork(void);

#endif
