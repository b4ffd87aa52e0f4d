/* The slow paths of the block calls, for the hooks that share them. */
#ifndef UMA_API_ALLOC_H
#define UMA_API_ALLOC_H

#include <stdbool.h>
#include <umarena/arena.h>

#include "host/zeroing.h"

/* Frees into the thread's cache for hooks, if that can be done without the arena's lock. */
bool uma_give_for_hook(void *block);

/* These fail as the public calls do. The first also makes the arena's cache the one for hooks.
 * `place` is where the program made its call (core/origins.h). */
void *uma_allocate_for_hook(arena_t *arena, size_t alignment, size_t count, size_t size,
                            uma_contents_t contents, const void *place);
/* `contents` is for the bytes that the block gains. */
void *uma_resize_block(arena_t *handle, void *block, size_t size, uma_contents_t contents,
                       const void *place);

/* A late block during a trip, with any contents. */
void *uma_allocate_for_any_owner(arena_t *arena, size_t alignment, size_t size, const void *place);

/* Whether this thread is in a stream callback, or CUDA has shut down. */
bool uma_cuda_is_out_of_reach(void);

/* Zeroed, for a hook that no arena can serve. */
void *uma_allocate_from_libc(size_t alignment, size_t size);

#endif
