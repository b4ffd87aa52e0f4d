/* The host frees a kernel's block by setting a mark, which the next settling applies. A page's
 * first mark takes the arena's lock and labels the page; later ones need only an atomic operation.
 */
#ifndef UMA_HOST_MARKS_H
#define UMA_HOST_MARKS_H

#include "core/address_map.h"
#include "core/page_sets.h"

/* In a label, in place of a size class. */
enum { UMA_MARKED_LABEL = (1 << UMA_LABEL_SHIFT) - 1 };

void uma_mark_kernel_block(uma_arena_t *arena, uma_segment_t *segment, const void *address);

/* Needs no lock. False if the address is marked already, or starts no grain. */
static inline bool uma_add_mark(const uma_segment_t *segment, const void *address)
{
    const size_t grain = uma_offset_in_page(address) / UMA_GRAIN;
    const uint64_t bit = (uint64_t)1 << grain % 64;
    return (uintptr_t)address % UMA_GRAIN == 0 &&
           !(atomic_fetch_or_explicit(&segment->marks[uma_page_of(segment, address)][grain / 64],
                                      bit, memory_order_relaxed) &
             bit);
}

static inline uint64_t uma_mark_word(const uma_segment_t *segment, size_t page, size_t word)
{
    return atomic_load_explicit(&segment->marks[page][word], memory_order_relaxed);
}

/* No other thread may be using the arena. */
void uma_clear_marks(uma_arena_t *arena);

#endif
