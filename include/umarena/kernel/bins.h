/* The kernels' fast path for small blocks. The lanes of a warp that want one size class draw
 * consecutive tickets with one atomic. A ticket suggests a page and a block in it. One lane, the
 * agent, adds their claims to the page's state with a second atomic, and sets their bits with a
 * third.
 *
 * Why a block has one holder. A claim is good if the page had this class and fewer claims than
 * blocks. While it stands the page cannot change its kind (page_state.h). The block then goes to
 * the one lane whose atomic found its bit clear. A free clears the bit and drops the claim at the
 * same time: a bit that lingers only makes the next claimant try again.
 *
 * Fences. A free converges, so that the other lanes' stores come before the agent's release, and
 * the release comes before both the bit and the claim. Whoever gets the block or the page next has
 * read one of those two words with an atomic, and acquires; it converges to pass that on to its
 * lanes. */
#ifndef UMARENA_KERNEL_BINS_H
#define UMARENA_KERNEL_BINS_H

#include "hands.h"

/* Of the lanes whose tickets fall in one word of a bitmap, the first is the agent for all. */
typedef struct uma_k_draw {
    uint64_t ticket;
    uint64_t record; /* what the row's entry held */
    /* One register: the block's slot, the blocks that this lane claims as an agent, and its agent's
     * lane. */
    uint32_t seat;
} uma_k_draw_t;

enum { UMA_K_SEAT_CLAIM = 32, UMA_K_SEAT_SLOT = 64 * UMA_K_SEAT_CLAIM };

UMA_K_FAST uint32_t uma_k_claims_of(uma_k_draw_t draw)
{
    return draw.seat % UMA_K_SEAT_SLOT / UMA_K_SEAT_CLAIM;
}

UMA_K_FAST uma_k_draw_t uma_k_draw(uma_heap_t *heap, uma_k_rows_t rows, uint32_t lanes,
                                   uint32_t size_class, int uses_hand)
{
    uma_bin_t *bin = uma_k_own_bin(heap, rows, size_class);
    const uint32_t own = 1u << uma_k_lane(), peers = uma_k_peers(lanes, (uintptr_t)bin);
    const uint32_t rank = uma_k_count_bits(peers & (own - 1)),
                   from_here = uma_k_count_bits(peers) - rank;
    uint64_t first = 0;
    if (!rank)
        first = uses_hand ? uma_k_draw_from_hand(rows, &bin->cursor, size_class, from_here)
                          : uma_k_add64(&bin->cursor, from_here);
    first = uma_k_shuffle64(lanes, first, uma_k_lowest_bit(peers));
    const uint32_t number = (uint32_t)first + rank;

    const uint32_t blocks = uma_class_blocks(size_class), slot = number % blocks;
    const int is_agent = rank == 0 || slot % 32 == 0;
    const uint32_t row = number / blocks, scouts = uma_k_scouts_in_a_warp(size_class);
    const int is_scout = size_class < UMA_K_SCOUTED_CLASSES && rank && rank + from_here > 16 &&
                         31 - slot < scouts && row && !(row & (scouts - 1));
    const uint32_t ahead = is_scout ? uma_k_rows_ahead(size_class) : 0;

    uma_k_draw_t draw = {first >> 32 << 32 | number, UMA_K_DRAW_AGAIN, slot * UMA_K_SEAT_SLOT};
    if (is_agent || is_scout) {
        const uma_k_entry_t entry = uma_k_row_entry(rows, size_class, row + ahead);
        draw.record = uma_k_entry_record(entry, uma_k_load64(entry.word));
    }
    draw.seat += uma_k_highest_bit(uma_k_ballot(lanes, is_agent) & peers & (own | (own - 1)));
    if (is_agent)
        draw.seat += UMA_K_SEAT_CLAIM * uma_k_count_bits((~0u >> (32 - from_here) << slot % 32) &
                                                         uma_word_mask(blocks, slot / 32));
    UMA_FORGET(draw.seat);
    return draw;
}

UMA_K_FAST uint64_t uma_k_record_for(uma_heap_t *heap, uint32_t lanes, uma_k_draw_t draw,
                                     uint32_t effort)
{
    const uma_k_need_t need =
        uma_k_setbacks(effort) >= UMA_K_SETBACKS_TO_URGE ? UMA_K_URGENT : UMA_K_NOW;
    uint64_t record = draw.record;
    if (uma_k_ballot(lanes, record <= UMA_K_ROW_IS_BUSY)) {
        if (!record)
            record = uma_k_open_row(heap, uma_k_class_of_effort(effort), draw.ticket,
                                    uma_k_claims_of(draw) ? need : UMA_K_SOON);
        if (record == UMA_K_ROW_IS_MINE)
            record = uma_k_fill_row(heap, uma_k_class_of_effort(effort), draw.ticket);
        /* This warp's own rows are all open before any of its lanes waits. */
        uma_k_converge(lanes);
        UMA_FORGET(draw.seat);
        if (uma_k_claims_of(draw) && record == UMA_K_ROW_IS_BUSY)
            record = uma_k_await_row(heap, uma_k_class_of_effort(effort), draw.ticket);
        uma_k_converge(lanes);
    }
    return record;
}

/* What a lane has after its agent's claims: a block, or the row's record and the page's state just
 * before the lane's own claim. */
typedef struct uma_k_claim {
    uint64_t block, record, state;
} uma_k_claim_t;

UMA_K_FAST uma_k_claim_t uma_k_claim(uint32_t lanes, uma_k_draw_t draw, uint32_t size_class)
{
    const uint32_t slot = draw.seat / UMA_K_SEAT_SLOT, agent = draw.seat % UMA_K_SEAT_CLAIM,
                   claims = uma_k_claims_of(draw);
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
    const uint64_t page_number = uma_k_shuffle(lanes, (uint32_t)(claim.state >> 32), agent);
    if (uma_k_shuffle(lanes, won, agent) >> slot % 32 & 1)
        claim.block = (page_number << UMA_PAGE_SHIFT) + slot * uma_class_bytes(size_class);
    if (uma_k_ballot(lanes, !claim.block)) {
        claim.record = uma_k_shuffle64(lanes, draw.record, agent);
        claim.state = uma_k_shuffle64(lanes, claim.state - slot, agent) + slot;
    }
    return claim;
}

/* The same two steps again, out of line, so that the loop around them computes nothing that the
 * compiler would keep in registers. */
UMA_K_SLOW uma_k_draw_t uma_k_draw_again(uma_heap_t *heap, uint32_t lanes, uint32_t size_class)
{
    return uma_k_draw(heap, uma_k_own_rows(heap), lanes, size_class, 0);
}

UMA_K_SLOW uma_k_claim_t uma_k_claim_again(uint32_t lanes, uma_k_draw_t draw, uint32_t size_class)
{
    return uma_k_claim(lanes, draw, size_class);
}

UMA_K_FAST uint32_t uma_k_after_miss(uint32_t effort, uint64_t record)
{
    if (record <= UMA_K_DRAW_AGAIN && !uma_k_insists(effort))
        effort += UMA_K_SETBACK;
    effort &= ~(uint32_t)UMA_K_LACKS_A_ROW;
    if (effort < UMA_K_MOST_TICKETS_COUNTED * UMA_K_TRY)
        effort += UMA_K_TRY;
    return effort + (record == UMA_K_NO_PAGE ? UMA_K_LACKS_A_ROW : 0);
}

/* For lanes of which some have missed with their first tickets. A block of UMA_K_DRAW_AGAIN stands
 * for no ticket yet. They all leave together: lanes that parted here would stay apart for the rest
 * of their caller's loop, and share no more atomics. */
UMA_K_SLOW char *uma_k_keep_trying(uma_heap_t *heap, uint32_t effort, uma_k_claim_t claim,
                                   uint64_t ticket)
{
    enum { REFUSED = 1 };
    UMA_ROLLED
    for (const uint32_t lanes = uma_k_active_lanes();;) {
        if (!claim.block) {
            effort = uma_k_after_miss(effort, claim.record);
            const uint64_t outcome =
                claim.record > UMA_K_DRAW_AGAIN
                    ? uma_k_settle_claim(heap, (uma_record_t *)(uintptr_t)claim.record, claim.state,
                                         uma_k_class_of_effort(effort), ticket)
                    : (uint64_t)UMA_K_DRAW_AGAIN;
            claim.block = uma_k_search(heap, &effort, outcome);
        }
        if (!claim.block && !(effort & UMA_K_IS_QUIET))
            uma_k_report_failure(heap, uma_class_bytes(uma_k_class_of_effort(effort)));
        if (!claim.block)
            claim.block = REFUSED;
        const uint32_t drawing = uma_k_ballot(lanes, claim.block == UMA_K_DRAW_AGAIN);
        if (!drawing)
            return (char *)(uintptr_t)(claim.block & ~(uint64_t)REFUSED);
        claim.record = claim.state = ticket = 0;
        if (claim.block == UMA_K_DRAW_AGAIN) {
            uma_k_draw_t draw = uma_k_draw_again(heap, drawing, uma_k_class_of_effort(effort));
            draw.record = uma_k_record_for(heap, drawing, draw, effort);
            claim = uma_k_claim_again(drawing, draw, uma_k_class_of_effort(effort));
            ticket = draw.ticket;
        }
    }
}

UMA_K_FAST char *uma_k_take_small(uma_heap_t *heap, uma_k_rows_t rows, uint32_t size_class)
{
    const uint32_t lanes = uma_k_active_lanes();
    uma_k_draw_t draw =
        uma_k_draw(heap, rows, lanes, size_class, uma_k_uses_hand(rows, lanes, size_class));
    draw.record = uma_k_record_for(heap, lanes, draw, size_class % UMA_K_LACKS_A_ROW);
    UMA_FORGET(size_class);
    const uma_k_claim_t claim = uma_k_claim(lanes, draw, size_class);
    return uma_k_ballot(lanes, !claim.block)
               ? uma_k_keep_trying(heap, size_class, claim, draw.ticket)
               : (char *)(uintptr_t)claim.block;
}

/* All of `lanes` clear their blocks' bits. They have converged and released. */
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
    const uint64_t notice = uma_k_drop_claims(record, count);
    const uint32_t not_live = count - uma_k_count_bits(before & bits);
    if (not_live) {
        uma_k_add64(&record->state, not_live);
        uma_k_report_misuse(heap, UMA_NOT_LIVE, address);
    }
    if (notice)
        uma_k_announce(heap, notice);
}

#endif
