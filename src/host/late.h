/* Redirected code cannot know of hand-overs, so its malloc works while the host is shut out. Such a
 * block is *late*. It lies on pages in UMA_LATE, which hold no other block, stay open to the host
 * and are left out of the trip. When the owner changes they become pages like any other.
 *
 * Late units have a shard of their own, which neither raids nor feeds a thread's cache. So each of
 * these calls takes the arena's lock. */
#ifndef UMA_HOST_LATE_H
#define UMA_HOST_LATE_H

#include "core/page_sets.h"

/* Whether the backend lets the host touch new pages while kernels run. */
static inline bool uma_takes_late_blocks(const uma_arena_t *arena)
{
    return !arena->backend->migrates || arena->choice.gpu.concurrent;
}

/* As uma_supply_blocks, for one block, and as uma_supply_pages. */
arena_status_t uma_supply_late_block(uma_arena_t *arena, uint32_t size_class, void **block);
arena_status_t uma_supply_late_pages(uma_arena_t *arena, size_t count, size_t alignment,
                                     uma_extent_t *pages, bool *is_zero);

/* Once a change of owner cannot fail any more, and before it is made. */
void uma_adopt_late_blocks(uma_arena_t *arena);

#endif
