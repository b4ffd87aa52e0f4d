/* Slabs (sizes.h). A slab is a run that its *founder* divides into blocks. Its first page has their
 * claims and bits as a small page would, and whoever drops the last claim makes it vacant again.
 *
 * When thousands of lanes find no slab at once, only every so many may found one, or most slabs
 * would hold a single block. So a lane first counts itself off `spare`. One that takes the count
 * below a multiple of a slab's blocks, at or under zero, is a founder, and hands blocks to the
 * lanes of its warp that come after it. All others look in the set of open slabs.
 *
 * Why the wait ends. Those others look a bounded number of times, and then do without a slab. The
 * count only steers: claims and bits alone say who holds a block, with the fences of bins.h. */
#ifndef UMARENA_KERNEL_SLABS_H
#define UMARENA_KERNEL_SLABS_H

#include "search.h"

/* A lane's *seat*: its class of slab, its role, and what a founder hands out or a follower gets. */
enum {
    UMA_K_WITHOUT_SLAB = 0,
    UMA_K_FOUNDS = 1 << 3,
    UMA_K_FOLLOWS = 1 << 4,
    UMA_K_LOOKS = 1 << 5,
    UMA_K_SEAT_NUMBER = 1 << 6, /* a founder's blocks, or a follower's slot */
    UMA_K_SEAT_FOUNDER = 1 << 10,
    UMA_K_SLAB_LOOKS = 256
};

UMA_K_FAST uint32_t uma_k_seat_class(uint32_t seat)
{
    return seat % UMA_K_FOUNDS;
}

/* A small fixed room is better off without: a slab's spare blocks serve no other size. */
UMA_K_FAST int uma_k_wants_slab(uma_heap_t *heap, uint32_t slab_class, uint32_t count)
{
    uint32_t *without = &heap->slabs.without_slab[slab_class];
    if (!heap->stripes[uma_k_stripe()].stripe_mask && !uma_k_may_grow(heap, 1))
        return 0;
    return uma_k_load32(without) >= UMA_BLOCKS_BEFORE_SLABS ||
           uma_k_add32(without, count) + count > UMA_BLOCKS_BEFORE_SLABS;
}

UMA_K_SLOW uint32_t uma_k_draw_seat(uma_heap_t *heap, uint32_t lanes, uint32_t slab_class)
{
    const uint32_t peers = uma_k_peers(lanes, (uintptr_t)heap + slab_class);
    const uint32_t rank = uma_k_rank(peers), count = uma_k_count_bits(peers);
    const int draws =
        !rank && slab_class < UMA_SLAB_CLASSES && uma_k_wants_slab(heap, slab_class, count);
    const uint32_t spare = draws ? uma_k_add32(&heap->slabs.spare[slab_class], -count) : 0;
    const int32_t place = (int32_t)(rank - uma_k_shuffle(lanes, spare, uma_k_lowest_bit(peers)));
    if (!(uma_k_ballot(lanes, draws) & peers))
        return UMA_K_WITHOUT_SLAB;
    const uint32_t blocks = uma_slab_blocks(slab_class), slot = (uint32_t)place & (blocks - 1);
    if (place < 0 || slot > rank)
        return UMA_K_LOOKS + slab_class;
    const uint32_t founder = uma_k_nth_bit(peers, rank - slot) * UMA_K_SEAT_FOUNDER + slab_class;
    if (slot)
        return UMA_K_FOLLOWS + slot * UMA_K_SEAT_NUMBER + founder;
    return UMA_K_FOUNDS + (count - rank < blocks ? count - rank : blocks) * UMA_K_SEAT_NUMBER +
           founder;
}

UMA_K_FAST void uma_k_list_slab(uma_heap_t *heap, uint32_t first)
{
    uma_k_begin_transit(heap);
    uma_k_list_page(heap, first, UMA_LISTED_OPEN);
    uma_k_end_transit(heap);
}

/* Additions change the kinds, as they carry passing claims over. The first page's comes last. */
UMA_K_FAST void uma_k_found_slab(uma_heap_t *heap, uint32_t slab_class, uint32_t taken,
                                 const char *run)
{
    const uint32_t first = uma_k_page_at(heap, (uintptr_t)run), pages = uma_slab_pages(slab_class);
    uma_record_t *record = uma_k_record(heap, first);
    UMA_ROLLED
    for (uint32_t place = 1; place < pages; place++)
        uma_k_add64(&record[place].state,
                    uma_slab_state(slab_class, place) - uma_state_of_kind(UMA_TAIL));
    uma_k_store32(&record->renewed, ~0u);
    uma_k_or32(&record->bits[0], (1u << taken) - 1);
    uma_k_release();
    uma_k_add64(&record->state, uma_slab_state(slab_class, 0) + taken - uma_run_state(pages));
    if (taken < uma_slab_blocks(slab_class))
        uma_k_list_slab(heap, first);
}

/* Returns a founder's or follower's block, or NULL. Only a founder has a run, and it may be NULL.
 */
UMA_K_SLOW char *uma_k_share_slab(uma_heap_t *heap, uint32_t lanes, uint32_t seat, char *run)
{
    const uint32_t slab_class = uma_k_seat_class(seat),
                   number = seat % UMA_K_SEAT_FOUNDER / UMA_K_SEAT_NUMBER;
    if (seat & UMA_K_FOUNDS) {
        if (run)
            uma_k_found_slab(heap, slab_class, number, run);
        uma_k_add32(&heap->slabs.spare[slab_class], run ? uma_slab_blocks(slab_class) : number);
    }
    uma_k_converge(lanes);
    const uint32_t from = seat & UMA_K_FOLLOWS ? seat / UMA_K_SEAT_FOUNDER : uma_k_lane();
    run = (char *)(uintptr_t)uma_k_shuffle64(lanes, (uintptr_t)run, from);
    return run && seat & UMA_K_FOLLOWS ? run + number * uma_slab_block_bytes(slab_class) : run;
}

/* One try at an open slab. Returns a block, UMA_K_DRAW_AGAIN, or an outcome to tidy or announce. */
UMA_K_SLOW uint64_t uma_k_look_for_slab(uma_heap_t *heap, uint32_t slab_class)
{
    const uint32_t set = UMA_CLASSES + slab_class,
                   page = uma_k_pick(heap, set, uma_k_random(uma_k_lane()));
    if (page == UMA_K_SET_IS_EMPTY)
        return UMA_K_DRAW_AGAIN;
    if (page >= UMA_K_EMPTY_LEAF ||
        !uma_k_belongs(uma_k_load64(&uma_k_record(heap, page)->state), set))
        return uma_k_outcome(UMA_K_TIDY, set, page);
    uma_record_t *record = uma_k_record(heap, page);
    const uint64_t address = uma_k_page_address(heap, page);
    if (!uma_k_belongs(uma_k_add64(&record->state, 1), set)) {
        const uint64_t state = uma_k_add64(&record->state, ~(uint64_t)0) - 1;
        const uint32_t flags = uma_is_slab(state) ? uma_k_wanted_listings(state) & ~(uint32_t)state
                                                  : uma_k_missing_flags(state);
        return flags ? address + (flags >> UMA_K_NOTICE_SHIFT) + UMA_K_ANNOUNCE
                     : (uint64_t)UMA_K_DRAW_AGAIN;
    }
    /* A bit is clear for each good claim, and a failed try is another lane's success. */
    uint32_t slot = 0;
    UMA_ROLLED
    for (uint32_t tries = 0; uma_k_or32(&record->bits[0], 1u << slot) >> slot & 1;
         slot = tries & (uma_slab_blocks(slab_class) - 1))
        if (++tries == UMA_K_ROUNDS)
            return UMA_K_DRAW_AGAIN;
    uma_k_acquire();
    uma_k_or32(&record->renewed, 1u << slot);
    uma_k_note_changed(heap, page, page + 1);
    return address + slot * uma_slab_block_bytes(slab_class);
}

/* A founder may be waiting for the room to grow, and that time does not count. */
UMA_K_FAST char *uma_k_await_slab(uma_heap_t *heap, uint32_t slab_class)
{
    UMA_ROLLED
    for (uint32_t patience = UMA_K_SLAB_LOOKS * UMA_K_SLAB_LOOKS; (int32_t)patience > 0;) {
        const uint64_t outcome = uma_k_look_for_slab(heap, slab_class);
        if (uma_k_step_of(outcome) == UMA_K_DONE)
            return (char *)(uintptr_t)outcome;
        if (uma_k_step_of(outcome) == UMA_K_TIDY)
            uma_k_tidy(heap, uma_k_set_of(outcome), (uint32_t)(outcome >> 32));
        if (uma_k_step_of(outcome) == UMA_K_ANNOUNCE)
            uma_k_announce_here(heap, outcome);
        const int is_growing = uma_k_growth_turn(heap) % 2 != 0;
        if (is_growing)
            uma_k_pause_long();
        patience -= outcome != UMA_K_DRAW_AGAIN ? 1 : is_growing ? 8 : (uint32_t)UMA_K_SLAB_LOOKS;
    }
    uma_k_add32(&heap->slabs.spare[slab_class], 1);
    return NULL;
}

/* A block from a slab if its size has one, or else a run. Where a small page would do, it gives
 * NULL in place of that run. */
UMA_K_SLOW char *uma_k_take_large(uma_heap_t *heap, size_t bytes)
{
    const uint32_t slab_class = uma_slab_class_of(bytes);
    const uint32_t lanes = uma_k_active_lanes(),
                   pages = bytes > UMA_MAX_SMALL && bytes <= UMA_MAX_REQUEST
                               ? (uint32_t)uma_pages_for(bytes)
                               : 0;
    uint32_t seat = uma_k_ballot(lanes, slab_class < UMA_SLAB_CLASSES)
                        ? uma_k_draw_seat(heap, lanes, slab_class)
                        : 0;
    UMA_ROLLED
    for (int shares = uma_k_ballot(lanes, seat != 0) != 0;;) {
        const uint32_t wanted = seat & UMA_K_FOUNDS ? uma_slab_pages(uma_k_seat_class(seat))
                                : seat              ? 0
                                                    : pages;
        char *block = wanted ? uma_k_take_run(heap, wanted) : NULL;
        if (shares)
            block = uma_k_share_slab(heap, lanes, seat, block);
        if (seat & UMA_K_LOOKS)
            block = uma_k_await_slab(heap, uma_k_seat_class(seat));
        if (block || !seat)
            return block;
        shares = 0;
        seat = 0;
    }
}

/* Frees a block. If that ends its slab, returns the pages' end above their first. An empty slab
 * stays while lanes that have been counted are looking for it; if they go elsewhere, until its next
 * free or a settling. */
UMA_K_SLOW uint64_t uma_k_give_to_slab(uma_heap_t *heap, uint64_t state, uint64_t address)
{
    const uint32_t slab_class = uma_state_slab_class(state), blocks = uma_slab_blocks(slab_class);
    const uint32_t bit = 1u << uma_slot_in_slab(state, (uint32_t)address % UMA_PAGE_BYTES);
    const uint32_t first = uma_k_page_at(heap, address) - uma_place_in_slab(state);
    uma_record_t *record = uma_k_record(heap, first);
    uma_k_add32(&heap->slabs.spare[slab_class], 1);
    uma_k_release();
    if (!(uma_k_and32(&record->bits[0], ~bit) & bit)) {
        uma_k_add32(&heap->slabs.spare[slab_class], ~0u);
        uma_k_report_misuse(heap, UMA_NOT_LIVE, address);
        return 0;
    }
    uma_k_note_changed(heap, first, first + 1);
    state = uma_k_add64(&record->state, ~(uint64_t)0) - 1;
    if (!uma_claims(state)) {
        uma_k_acquire();
        const int is_spare =
            (int32_t)uma_k_add32(&heap->slabs.spare[slab_class], -blocks) >= (int32_t)blocks;
        UMA_ROLLED
        for (uint64_t seen = state, expected;
             is_spare && (seen & ~(uint64_t)UMA_LISTED) == (state & ~(uint64_t)UMA_LISTED);) {
            expected = seen;
            seen = uma_k_cas64(&record->state, expected, uma_state_of_kind(UMA_TAIL));
            if (seen == expected) {
                uma_k_acquire();
                return (uint64_t)(first + uma_slab_pages(slab_class)) << 32 | first;
            }
        }
        uma_k_add32(&heap->slabs.spare[slab_class], blocks);
    }
    if (!(state & UMA_LISTED_OPEN))
        uma_k_list_slab(heap, first);
    return 0;
}

#endif
