/* How many of a block's bytes are the program's. An inspected arena keeps that in the block's
 * trailer, which the host cannot simply read while the GPU owns it. */
#ifndef UMA_DEBUG_ASKED_SIZE_H
#define UMA_DEBUG_ASKED_SIZE_H

#include "host/lookup.h"

/* For a live block. Asks the GPU if it has to, and enters its scope itself. */
arena_status_t uma_find_size(uma_arena_t *arena, const char *block, const uma_found_t *found,
                             size_t *size);

#endif
