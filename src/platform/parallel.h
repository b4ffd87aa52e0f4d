/* The library's own threads. */
#ifndef UMA_PLATFORM_PARALLEL_H
#define UMA_PLATFORM_PARALLEL_H

#include <pthread.h>
#include <stddef.h>

/* The thread inherits a full mask, so no signal of the program's reaches it even as it starts. A
 * stack of 0 bytes means the default. Returns an errno value. */
int uma_start_thread(pthread_t *thread, size_t stack_bytes, void *(*body)(void *), void *argument);

/* No cancellation point: that would take the caller's data from under the thread. */
void uma_join_thread(pthread_t thread);

/* Runs tasks 0 to count - 1 in any order, on this thread and on others that have ended when it
 * returns. It cannot fail: with no thread to be had, this one runs them all. */
void uma_run_in_parallel(size_t count, size_t max_threads,
                         void (*task)(void *context, size_t index), void *context);

#endif
