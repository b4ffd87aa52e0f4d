/* A call that waits for a kernel holds the arena's lock, and that kernel may be waiting for memory.
 * So the caller lends the arena to the service thread while it is inside CUDA. The borrower adds
 * segments and room, and changes no page that is in use. */
#ifndef UMA_GPU_LOAN_H
#define UMA_GPU_LOAN_H

#include "gpu/state.h"

/* For the lock's holder, which must touch nothing that growth changes between the two. */
void uma_lend(const uma_arena_t *arena);
void uma_reclaim(const uma_arena_t *arena);

/* For the service thread. Borrowing never waits, and is false if the arena is not on loan. */
bool uma_borrow(const uma_arena_t *arena);
void uma_hand_back(const uma_arena_t *arena);

#endif
