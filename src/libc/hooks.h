/* The default arena, and the arena that each thread's hooks allocate from. */
#ifndef UMA_LIBC_HOOKS_H
#define UMA_LIBC_HOOKS_H

#include <umarena/arena.h>

/* As umarena_malloc. */
void *uma_hook_aligned_alloc(size_t alignment, size_t size);

#endif
