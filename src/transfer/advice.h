/* Advice on managed memory: the program's, which is recorded in the page sets, and the library's
 * own, which duplicates what both sides only read.
 *
 * The driver splits its ranges at the edges of any advice and never joins them again, and a split
 * tract loses its large page. So the library advises whole tracts only. */
#ifndef UMA_TRANSFER_ADVICE_H
#define UMA_TRANSFER_ADVICE_H

#include "core/page_sets.h"
#include "gpu/state.h"

/* A refused hint changes no result, so only news of a crashed kernel is passed on. */
arena_status_t uma_hint_status(int error);

/* Gives the program's advice, and records it so that hand-over respects it. Pages with no segment
 * stand for the whole arena, and for what it adds later. */
arena_status_t uma_give_advice(uma_arena_t *arena, uma_extent_t pages, arena_advice_t advice);

/* Gives a new segment the advice that covers the whole arena. Advice may block behind a waiting
 * kernel, so a segment made for one is left to uma_advise_granted_segments. */
arena_status_t uma_inherit_advice(uma_segment_t *segment);
arena_status_t uma_advise_granted_segments(const uma_arena_t *arena);

/* Duplicates the tracts that both sides only read under that owner, and leaves one copy of the
 * rest. Those that lost a copy are in UMA_CHANGING afterwards, and the caller empties that set. */
arena_status_t uma_advise_for_owner(const uma_arena_t *arena, arena_side_t owner);

#endif
