/* Spreads slow system calls over the process's cores. */
#ifndef UMA_PLATFORM_PARALLEL_H
#define UMA_PLATFORM_PARALLEL_H

#include <stddef.h>

/* Runs tasks 0 to count - 1 in any order, on this thread and on others that have ended when it
 * returns. It cannot fail: with no thread to be had, this one runs them all. */
void uma_run_in_parallel(size_t count, size_t max_threads,
                         void (*task)(void *context, size_t index), void *context);

#endif
