/* Where few lanes of a warp allocate at a time, as in a search that collects its results, single
 * draws would deal every cache line out among unrelated threads. Whoever then follows one thread's
 * list would miss at each node. So a warp that keeps asking for the smallest blocks draws their
 * tickets ahead, and holds them in its *hand*.
 *
 * Tickets are only advice (bins.h), so a hand that is stale, or lost in a race, costs only misses
 * and gaps. A warp never holds more tickets than it has just used. */
#ifndef UMARENA_KERNEL_HANDS_H
#define UMARENA_KERNEL_HANDS_H

#include "rows.h"

enum {
    UMA_K_FEW_LANES = 8,
    UMA_K_CLASSES_IN_HANDS = 3, /* a larger block has a cache line to itself */
    UMA_K_SMALLEST_HAND = 16,
    UMA_K_LARGEST_HAND = 64,
    /* A hand is one word. Its low half is the next ticket. Then come the low bits of the first
     * ticket that it does not hold, the tickets drawn since the tag last changed, and the tag. */
    UMA_K_HAND_FIELD = (1 << 10) - 1,
    UMA_K_END_SHIFT = 32,
    UMA_K_STREAK_SHIFT = 42,
    UMA_K_TAG_SHIFT = 52
};

/* A small room has one stripe, and no blocks to spare. */
UMA_K_FAST int uma_k_uses_hand(uma_k_rows_t rows, uint32_t lanes, uint32_t size_class)
{
    return uma_k_count_bits(lanes) <= UMA_K_FEW_LANES && size_class < UMA_K_CLASSES_IN_HANDS &&
           rows.stripe_mask;
}

/* Warps that share a hand have the same stripe. */
UMA_K_FAST uint64_t *uma_k_own_hand(uma_k_rows_t rows, uint32_t size_class)
{
    const uint32_t hands = uma_hand_count(rows.shift);
    const uint32_t warp =
        uma_k_thread_block() / UMA_STRIPES * uma_k_warps_in_block() + uma_k_warp();
    const uint32_t place = warp * UMA_STRIPES + uma_k_stripe() + size_class * (hands / 4);
    return rows.directory + (UMA_CLASSES << rows.shift) + (place & (hands - 1));
}

/* The first of `count` consecutive tickets. */
UMA_K_FAST uint64_t uma_k_draw_from_hand(uma_k_rows_t rows, uint64_t *cursor, uint32_t size_class,
                                         uint32_t count)
{
    uint64_t *word = uma_k_own_hand(rows, size_class);
    const uint64_t hand = uma_k_add64(word, count), lap = uma_k_load64(cursor) >> 32;
    const uint64_t tag = (lap * UMA_K_CLASSES_IN_HANDS + size_class) << UMA_K_TAG_SHIFT;
    const int is_own = !((hand ^ tag) >> UMA_K_TAG_SHIFT);
    const uint32_t held = is_own ? ((hand >> UMA_K_END_SHIFT) - hand) & UMA_K_HAND_FIELD : 0;
    /* It has gone below zero if other lanes are already refilling it. */
    const int is_overdrawn = held > UMA_K_LARGEST_HAND;
    if (held >= count && !is_overdrawn)
        return lap << 32 | (uint32_t)hand;
    uint32_t streak = is_own ? hand >> UMA_K_STREAK_SHIFT & UMA_K_HAND_FIELD : 0;
    const uint32_t drawn = is_overdrawn || streak < UMA_K_SMALLEST_HAND ? count : streak;
    const uint64_t first = uma_k_add64(cursor, drawn);
    streak = streak + drawn < UMA_K_LARGEST_HAND ? streak + drawn : (uint32_t)UMA_K_LARGEST_HAND;
    if (!is_overdrawn)
        uma_k_store64(word, tag | (uint64_t)streak << UMA_K_STREAK_SHIFT |
                                ((first + drawn) & UMA_K_HAND_FIELD) << UMA_K_END_SHIFT |
                                ((uint32_t)first + count));
    return first;
}

#endif
