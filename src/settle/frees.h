/* Applies the frees that crossed sides, and files each changed page as the kernels' or as room. */
#ifndef UMA_SETTLE_FREES_H
#define UMA_SETTLE_FREES_H

#include "settle/state.h"

/* The host has taken authority over fetched records. Pages that change here join UMA_FETCHED. */
void uma_apply_frees(uma_arena_t *arena);

/* The same, with every block of the kernels' freed and every mark dropped. */
void uma_free_kernel_pages(uma_arena_t *arena);

#endif
