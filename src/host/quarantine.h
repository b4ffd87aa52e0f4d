/* An inspected arena holds its latest freed blocks back, so that a second free or a late use still
 * meets a dead block. */
#ifndef UMA_HOST_QUARANTINE_H
#define UMA_HOST_QUARANTINE_H

#include "core/arena.h"

/* Takes a live block of the host's. One too large to hold is freed at once. */
void uma_quarantine_block(uma_arena_t *arena, void *block, size_t bytes);
bool uma_is_quarantined(const uma_arena_t *arena, const void *address);
void uma_drain_quarantine(uma_arena_t *arena);

#endif
