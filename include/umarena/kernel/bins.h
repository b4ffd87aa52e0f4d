/* The kernels' fast path for small blocks. The lanes of a warp that want one size class draw
 * consecutive tickets with one atomic. A ticket suggests a page and a block in it. One lane, the
 * leader, adds their claims to the page's state with a second atomic, and sets their bits with a
 * third.
 *
 * Why a block has one holder. A claim is good if the page had this class and fewer claims than
 * blocks. While it stands the page cannot change its kind (page_state.h). The block then goes to
 * the one lane whose atomic found its bit clear. A free clears the bit and drops the claim with no
 * order between the two. If the claim goes first, the next lane may find the bit still set, and
 * tries again.
 *
 * Fences. A free converges, so that the other lanes' stores come before the leader's release, and
 * the release comes before both the bit and the claim. Whoever gets the block or the page next has
 * read one of those two words with an atomic, and acquires. It then converges to pass that order on
 * to its other lanes. */
#ifndef UMARENA_KERNEL_BINS_H
#define UMARENA_KERNEL_BINS_H

#include "batches.h"

/* One lane's ticket. Among the lanes whose tickets fall in one word of a bitmap, the first is the
 * leader. */
typedef struct uma_k_draw {
    uint64_t ticket;
    uint64_t record; /* what the row's entry held */
    /* From the top: the block's slot, the blocks that this lane claims as a leader, and its
     * leader's lane. */
    uint32_t packed;
} uma_k_draw_t;

enum { UMA_K_PACKED_CLAIM = 32, UMA_K_PACKED_SLOT = 64 * UMA_K_PACKED_CLAIM };

UMA_K_FAST uint32_t uma_k_claims_of(uma_k_draw_t draw)
{
    return draw.packed % UMA_K_PACKED_SLOT / UMA_K_PACKED_CLAIM;
}

UMA_K_FAST uma_k_draw_t uma_k_draw(uma_heap_t *heap, uma_k_rows_t rows, uint32_t lanes,
                                   uint32_t size_class, int uses_batch)
{
    uma_bin_t *bin = uma_k_own_bin(heap, rows, size_class);
    const uint32_t own = 1u << uma_k_lane(), peers = uma_k_peers(lanes, (uintptr_t)bin);
    const uint32_t rank = uma_k_count_bits(peers & (own - 1)),
                   from_here = uma_k_count_bits(peers) - rank;
    uint64_t first = 0;
    if (!rank)
        first = uses_batch ? uma_k_draw_from_batch(rows, &bin->cursor, size_class, from_here)
                           : uma_k_add64(&bin->cursor, from_here);
    first = uma_k_shuffle64(lanes, first, uma_k_lowest_bit(peers));
    const uint32_t number = (uint32_t)first + rank;

    const uint32_t blocks = uma_class_blocks(size_class), slot = number % blocks;
    const int is_leader = rank == 0 || slot % 32 == 0;
    const uint32_t row = number / blocks;
    /* One lane in each row makes sure that a later row has a page. That delays its warp, so only
     * warps in which most lanes allocate do it: they are the ones that use rows up quickly. */
    const int looks_ahead = !uses_batch && size_class < UMA_K_CLASSES_ASSIGNED_AHEAD && rank &&
                            rank + from_here > 16 && slot == 31 && row;
    const uint32_t ahead = looks_ahead ? uma_k_rows_ahead(size_class) : 0;

    uma_k_draw_t draw = {(first & ~UMA_K_FROM_BATCH) >> 32 << 32 | number, UMA_K_DRAW_AGAIN,
                         slot * UMA_K_PACKED_SLOT};
    if (is_leader && uses_batch) {
        draw.record = uma_k_batch_record(rows, size_class, row, (first & UMA_K_FROM_BATCH) != 0);
    } else if (is_leader || looks_ahead) {
        const uma_k_entry_t entry = uma_k_row_entry(rows, size_class, row + ahead);
        draw.record = uma_k_entry_record(entry, uma_k_load64(entry.word));
    }
    draw.packed += uma_k_highest_bit(uma_k_ballot(lanes, is_leader) & peers & (own | (own - 1)));
    if (is_leader)
        draw.packed +=
            UMA_K_PACKED_CLAIM * uma_k_count_bits((~0u >> (32 - from_here) << slot % 32) &
                                                  uma_word_mask(blocks, slot / 32));
    UMA_FORGET(draw.packed);
    return draw;
}

/* Returns the record of the ticket's row, after assigning the row a page or waiting for one. */
UMA_K_FAST uint64_t uma_k_record_for(uma_heap_t *heap, uint32_t lanes, uma_k_draw_t draw,
                                     uint32_t progress, int is_first_try)
{
    const uma_k_need_t need =
        uma_k_row_failures(progress) >= UMA_K_ROW_FAILURES_BEFORE_URGENT ? UMA_K_URGENT : UMA_K_NOW;
    uint64_t record = draw.record;
    if (uma_k_ballot(lanes, record <= UMA_K_ROW_IS_BUSY)) {
        if (!record)
            record = uma_k_assign_row(heap, uma_k_wanted_class(progress), draw.ticket,
                                      uma_k_claims_of(draw) ? need : UMA_K_SOON);
        if (record == UMA_K_ROW_IS_MINE)
            record = uma_k_assign_listed_page(heap, uma_k_wanted_class(progress), draw.ticket);
        /* This warp finishes assigning its own rows before any of its lanes waits for another's. */
        uma_k_converge(lanes);
        UMA_FORGET(draw.packed);
        if (uma_k_claims_of(draw) && record == UMA_K_ROW_IS_BUSY)
            record = uma_k_await_row(heap, uma_k_wanted_class(progress), draw.ticket);
        UMA_FORGET(lanes);
        if (is_first_try && lanes != ~0u && record > UMA_K_DRAW_AGAIN)
            uma_k_remember_row(heap, lanes, uma_k_wanted_class(progress), (uint32_t)draw.ticket,
                               record);
        uma_k_converge(lanes);
    }
    return record;
}

/* What a lane has after its leader's claims: a block, or the row's record and the page's state just
 * before the lane's own claim. */
typedef struct uma_k_claim {
    uint64_t block, record, state;
} uma_k_claim_t;

UMA_K_FAST uma_k_claim_t uma_k_claim(uint32_t lanes, uma_k_draw_t draw, uint32_t size_class)
{
    const uint32_t slot = draw.packed / UMA_K_PACKED_SLOT,
                   leader = draw.packed % UMA_K_PACKED_CLAIM, claims = uma_k_claims_of(draw);
    uma_k_claim_t claim = {0, 0, 0};
    uint32_t won = 0;
    if (claims && draw.record > UMA_K_DRAW_AGAIN) {
        uma_record_t *page = (uma_record_t *)(uintptr_t)draw.record;
        claim.state = uma_k_add64(&page->state, claims);
        const uint32_t wanted = ~0u >> (32 - claims) << slot % 32;
        if (claim.state & UMA_CHANGED && uma_page_is_open(claim.state + claims - 1, size_class))
            won = ~uma_k_or32(&page->bits[slot / 32], wanted) & wanted;
        uma_k_acquire();
    }
    uma_k_converge(lanes);
    const uint64_t page_number = uma_k_shuffle(lanes, (uint32_t)(claim.state >> 32), leader);
    if (uma_k_shuffle(lanes, won, leader) >> slot % 32 & 1)
        claim.block = (page_number << UMA_PAGE_SHIFT) + slot * uma_class_bytes(size_class);
    if (uma_k_ballot(lanes, !claim.block)) {
        claim.record = uma_k_shuffle64(lanes, draw.record, leader);
        claim.state = uma_k_shuffle64(lanes, claim.state - slot, leader) + slot;
    }
    return claim;
}

/* The same two steps out of line. Inlined in the retry loop, they would have values hoisted out of
 * it and kept in registers. */
UMA_K_SLOW uma_k_draw_t uma_k_draw_again(uma_heap_t *heap, uint32_t lanes, uint32_t size_class)
{
    return uma_k_draw(heap, uma_k_own_rows(heap), lanes, size_class, 0);
}

UMA_K_SLOW uma_k_claim_t uma_k_claim_again(uint32_t lanes, uma_k_draw_t draw, uint32_t size_class)
{
    return uma_k_claim(lanes, draw, size_class);
}

UMA_K_FAST uint32_t uma_k_after_miss(uint32_t progress, uint64_t record)
{
    if (record <= UMA_K_DRAW_AGAIN && !uma_k_bypasses_rows(progress))
        progress += UMA_K_ROW_FAILURE;
    progress &= ~(uint32_t)(UMA_K_LACKS_A_ROW | UMA_K_SPARES_BATCHES);
    if (progress < UMA_K_MOST_TICKETS_COUNTED * UMA_K_TRY)
        progress += UMA_K_TRY;
    return progress + (record == UMA_K_NO_PAGE ? UMA_K_LACKS_A_ROW : 0);
}

/* Called by all the lanes if any has missed with its first ticket. A `claim.block` of
 * UMA_K_DRAW_AGAIN means that the lane has no ticket yet. The lanes return together, because lanes
 * that parted here would stay apart for the rest of their caller's loop, and could no longer share
 * atomics. */
UMA_K_SLOW char *uma_k_keep_trying(uma_heap_t *heap, uint32_t progress, uma_k_claim_t claim,
                                   uint64_t ticket)
{
    enum { REFUSED = 1 };
    UMA_ROLLED
    for (const uint32_t lanes = uma_k_active_lanes();;) {
        if (!claim.block) {
            progress = uma_k_after_miss(progress, claim.record);
            if (progress & UMA_K_LACKS_A_ROW && uma_k_may_grow(heap, 1) &&
                uma_k_should_spare_batches(heap, uma_k_wanted_class(progress)))
                progress += UMA_K_SPARES_BATCHES;
            const uint64_t outcome =
                claim.record > UMA_K_DRAW_AGAIN
                    ? uma_k_use_or_drop_claim(heap, (uma_record_t *)(uintptr_t)claim.record,
                                              claim.state, uma_k_wanted_class(progress), ticket)
                    : (uint64_t)UMA_K_DRAW_AGAIN;
            claim.block = uma_k_search(heap, &progress, outcome);
        }
        if (!claim.block && !(progress & UMA_K_IS_QUIET))
            uma_k_report_failure(heap, uma_class_bytes(uma_k_wanted_class(progress)));
        if (!claim.block)
            claim.block = REFUSED;
        const uint32_t drawing = uma_k_ballot(lanes, claim.block == UMA_K_DRAW_AGAIN);
        if (!drawing)
            return (char *)(uintptr_t)(claim.block & ~(uint64_t)REFUSED);
        claim.record = claim.state = ticket = 0;
        if (claim.block == UMA_K_DRAW_AGAIN) {
            uma_k_draw_t draw = uma_k_draw_again(heap, drawing, uma_k_wanted_class(progress));
            draw.record = uma_k_record_for(heap, drawing, draw, progress, 0);
            claim = uma_k_claim_again(drawing, draw, uma_k_wanted_class(progress));
            ticket = draw.ticket;
        }
    }
}

UMA_K_FAST char *uma_k_take_small(uma_heap_t *heap, uma_k_rows_t rows, uint32_t size_class)
{
    const uint32_t lanes = uma_k_active_lanes();
    uma_k_draw_t draw =
        uma_k_draw(heap, rows, lanes, size_class, uma_k_uses_batch(rows, lanes, size_class));
    draw.record = uma_k_record_for(heap, lanes, draw, size_class % UMA_K_LACKS_A_ROW, 1);
    UMA_FORGET(size_class);
    const uma_k_claim_t claim = uma_k_claim(lanes, draw, size_class);
    return uma_k_ballot(lanes, !claim.block)
               ? uma_k_keep_trying(heap, size_class, claim, draw.ticket)
               : (char *)(uintptr_t)claim.block;
}

/* Frees the blocks of all of `lanes`, which have converged and released. */
UMA_K_FAST void uma_k_give_small(uma_heap_t *heap, uint32_t lanes, uma_record_t *record,
                                 uint32_t state, uint64_t address)
{
    const uint32_t slot = uma_blocks_in(uma_state_class(state), (uint32_t)address % UMA_PAGE_BYTES);
    const uint32_t own = 1u << uma_k_lane();
    uint32_t *word = &record->bits[slot / 32];
    uma_bin_t *bin = &heap->bins[uma_state_stripe(state)][uma_state_class(state)];
#ifdef UMA_K_HAS_REDUCE
    const uint32_t bit = 1u << slot % 32, same_word = uma_k_peers(lanes, (uintptr_t)word);
    const uint32_t bits = same_word == own ? bit : uma_k_reduce_or(same_word, bit);
#else
    const uint32_t bits = 1u << slot % 32, same_word = own;
#endif
    const uint32_t same_bin = same_word == lanes ? lanes : uma_k_peers(lanes, (uintptr_t)bin);
    if (!(same_bin & (own - 1)))
        uma_k_add64(&bin->freed, uma_k_count_bits(same_bin));
    if (same_word & (own - 1))
        return;
    const uint32_t count = uma_k_count_bits(same_word), before = uma_k_and32(word, ~bits);
    const uint64_t page_and_flags = uma_k_drop_claims(record, count);
    const uint32_t not_live = count - uma_k_count_bits(before & bits);
    if (not_live) {
        uma_k_add64(&record->state, not_live);
        uma_k_report_misuse(heap, UMA_NOT_LIVE, address);
    }
    if (page_and_flags)
        uma_k_add_flags(heap, page_and_flags);
}

#endif
