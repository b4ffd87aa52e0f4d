/* What one thread can learn of, or do to, all the others. */
#ifndef UMA_PLATFORM_ALL_THREADS_H
#define UMA_PLATFORM_ALL_THREADS_H

#include <stddef.h>

/* Acts as a full fence in every thread of the process, at some moment during the call. It lets
 * those threads do with a compiler's fence where they would need the processor's. */
void uma_fence_all_threads(void);

/* At least 1. */
size_t uma_core_count(void);

#endif
