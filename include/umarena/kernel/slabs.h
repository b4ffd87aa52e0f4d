/* Slabs (sizes.h). A slab is a run that the lane which creates it divides into blocks. Its first
 * page has their claims and bits as a small page would, and whoever drops the last claim frees the
 * run.
 *
 * When thousands of lanes find no slab at once, only some may create one, or most slabs would hold
 * a single block. So each lane first subtracts one from `available`, as from a semaphore. If no
 * block was available, the lanes take their roles from the count: one in every slab's worth creates
 * a slab, and the lanes of its warp that come next follow it and get blocks there. All others look
 * in the set of open slabs.
 *
 * A slab leaves that set when it ends. Few lanes look there, and they would otherwise have to
 * remove thousands of stale entries, one after another.
 *
 * Why the wait ends. Those others look a bounded number of times, and then do without a slab. The
 * count is only a hint: claims and bits alone say who holds a block, with the fences of bins.h. */
#ifndef UMARENA_KERNEL_SLABS_H
#define UMARENA_KERNEL_SLABS_H

#include "search.h"

/* A lane's role is one register. From the bottom it has the class of slab, one of three flags, a
 * number, and the lane of the slab's creator. */
enum {
    UMA_K_WITHOUT_SLAB = 0,
    UMA_K_CREATES = 1 << 3,
    UMA_K_FOLLOWS = 1 << 4,
    UMA_K_LOOKS = 1 << 5,
    UMA_K_ROLE_NUMBER = 1 << 6, /* the blocks that a creator gives out, or a follower's slot */
    UMA_K_ROLE_CREATOR = 1 << 10
};

UMA_K_FAST uint32_t uma_k_role_class(uint32_t role)
{
    return role % UMA_K_CREATES;
}

/* A small fixed room uses no slabs, because a slab's unused blocks cannot serve other sizes. */
UMA_K_FAST int uma_k_wants_slab(uma_heap_t *heap, uint32_t slab_class, uint32_t count)
{
    uint32_t *without = &heap->slabs.without_slab[slab_class];
    if (!heap->stripes[uma_k_stripe()].stripe_mask && !uma_k_may_grow(heap, 1))
        return 0;
    return uma_k_load32(without) >= UMA_BLOCKS_BEFORE_SLABS ||
           uma_k_add32(without, count) + count > UMA_BLOCKS_BEFORE_SLABS;
}

UMA_K_SLOW uint32_t uma_k_choose_role(uma_heap_t *heap, uint32_t lanes, uint32_t slab_class)
{
    const uint32_t peers = uma_k_peers(lanes, (uintptr_t)heap + slab_class);
    const uint32_t rank = uma_k_rank(peers), count = uma_k_count_bits(peers);
    const int draws =
        !rank && slab_class < UMA_SLAB_CLASSES && uma_k_wants_slab(heap, slab_class, count);
    const uint32_t available = draws ? uma_k_add32(&heap->slabs.available[slab_class], -count) : 0;
    const int32_t place =
        (int32_t)(rank - uma_k_shuffle(lanes, available, uma_k_lowest_bit(peers)));
    if (!(uma_k_ballot(lanes, draws) & peers))
        return UMA_K_WITHOUT_SLAB;
    const uint32_t blocks = uma_slab_blocks(slab_class), slot = (uint32_t)place & (blocks - 1);
    if (place < 0 || slot > rank)
        return UMA_K_LOOKS + slab_class;
    const uint32_t creator = uma_k_nth_bit(peers, rank - slot) * UMA_K_ROLE_CREATOR + slab_class;
    if (slot)
        return UMA_K_FOLLOWS + slot * UMA_K_ROLE_NUMBER + creator;
    return UMA_K_CREATES + (count - rank < blocks ? count - rank : blocks) * UMA_K_ROLE_NUMBER +
           creator;
}

UMA_K_FAST void uma_k_list_slab(uma_heap_t *heap, uint32_t first)
{
    UMA_FORGET(first);
    uma_k_begin_set_update(heap);
    uma_k_list_page(heap, first, UMA_LISTED_OPEN);
    uma_k_end_set_update(heap);
}

/* Turns a run into a slab with `taken` blocks in use. The kinds change by addition, which keeps any
 * claims that other lanes are about to drop. The first page changes last, as that opens the slab to
 * others. */
UMA_K_FAST void uma_k_create_slab(uma_heap_t *heap, uint32_t slab_class, uint32_t taken,
                                  const char *run)
{
    const uint32_t first = uma_k_page_at(heap, (uintptr_t)run), pages = uma_slab_pages(slab_class);
    uma_record_t *record = uma_k_record(heap, first);
    UMA_ROLLED
    for (uint32_t place = 1; place < pages; place++)
        uma_k_add64(&record[place].state,
                    uma_slab_state(slab_class, place) - uma_state_of_kind(UMA_TAIL));
    uma_k_store64(&record->renewed, ~(uint64_t)0);
    uma_k_or32(&record->bits[0], (1u << taken) - 1);
    uma_k_release();
    uma_k_add64(&record->state, uma_slab_state(slab_class, 0) + taken - uma_run_state(pages));
    if (taken < uma_slab_blocks(slab_class))
        uma_k_list_slab(heap, first);
}

/* Returns a creator's or follower's block, or NULL. Only a creator has a run, and it may be NULL.
 */
UMA_K_SLOW char *uma_k_share_slab(uma_heap_t *heap, uint32_t lanes, uint32_t role, char *run)
{
    const uint32_t slab_class = uma_k_role_class(role),
                   number = role % UMA_K_ROLE_CREATOR / UMA_K_ROLE_NUMBER;
    if (role & UMA_K_CREATES) {
        if (run)
            uma_k_create_slab(heap, slab_class, number, run);
        uma_k_add32(&heap->slabs.available[slab_class], run ? uma_slab_blocks(slab_class) : number);
    }
    uma_k_converge(lanes);
    const uint32_t from = role & UMA_K_FOLLOWS ? role / UMA_K_ROLE_CREATOR : uma_k_lane();
    run = (char *)(uintptr_t)uma_k_shuffle64(lanes, (uintptr_t)run, from);
    return run && role & UMA_K_FOLLOWS ? run + number * uma_slab_block_bytes(slab_class) : run;
}

/* Tries one open slab. Returns an outcome (search.h). */
UMA_K_SLOW uint64_t uma_k_look_for_slab(uma_heap_t *heap, uint32_t slab_class)
{
    const uint32_t set = UMA_CLASSES + slab_class,
                   page = uma_k_pick(heap, set, uma_k_random(uma_k_lane()));
    if (page == UMA_K_SET_IS_EMPTY)
        return UMA_K_DRAW_AGAIN;
    if (page >= UMA_K_EMPTY_LEAF ||
        !uma_k_belongs(uma_k_load64(&uma_k_record(heap, page)->state), set))
        return uma_k_outcome(UMA_K_REMOVE_STALE, set, page);
    uma_record_t *record = uma_k_record(heap, page);
    const uint64_t address = uma_k_page_address(heap, page);
    if (!uma_k_belongs(uma_k_add64(&record->state, 1), set)) {
        const uint64_t state = uma_k_add64(&record->state, ~(uint64_t)0) - 1;
        const uint32_t flags = uma_is_slab(state) ? uma_k_wanted_listings(state) & ~(uint32_t)state
                                                  : uma_k_missing_flags(state);
        return flags ? address + (flags >> UMA_K_FLAGS_SHIFT) + UMA_K_ADD_FLAGS
                     : (uint64_t)UMA_K_DRAW_AGAIN;
    }
    /* A bit is clear for each good claim, so a try fails only if another lane succeeds. */
    uint32_t slot = 0;
    UMA_ROLLED
    for (uint32_t tries = 0; uma_k_or32(&record->bits[0], 1u << slot) >> slot & 1;
         slot = tries & (uma_slab_blocks(slab_class) - 1))
        if (++tries == UMA_K_ROUNDS)
            return UMA_K_DRAW_AGAIN;
    uma_k_acquire();
    uma_k_or64(&record->renewed, uma_renewal_of(slot));
    uma_k_note_changed(heap, page, page + 1);
    return address + slot * uma_slab_block_bytes(slab_class);
}

/* Looks for an open slab until the lane's patience is used up. Finding the set empty costs far less
 * patience while the room is growing, since the slab's creator may be waiting for that. */
UMA_K_FAST char *uma_k_await_slab(uma_heap_t *heap, uint32_t slab_class)
{
    UMA_ROLLED
    for (uint32_t patience = UMA_K_SLAB_LOOKS * UMA_K_SLAB_LOOKS; (int32_t)patience > 0;) {
        const uint64_t outcome = uma_k_look_for_slab(heap, slab_class);
        if (uma_k_step_of(outcome) == UMA_K_DONE)
            return (char *)(uintptr_t)outcome;
        if (uma_k_step_of(outcome) == UMA_K_REMOVE_STALE)
            uma_k_remove_stale(heap, uma_k_set_of(outcome), (uint32_t)(outcome >> 32));
        if (uma_k_step_of(outcome) == UMA_K_ADD_FLAGS)
            uma_k_add_flags_inline(heap, outcome);
        const int is_growing = uma_k_growth_turn(heap) % 2 != 0;
        if (is_growing)
            uma_k_pause_long();
        patience -= outcome != UMA_K_DRAW_AGAIN ? 1 : is_growing ? 8 : (uint32_t)UMA_K_SLAB_LOOKS;
    }
    uma_k_add32(&heap->slabs.available[slab_class], 1);
    return NULL;
}

/* Takes a block from a slab if its size has one, and otherwise a run. For a size that fits a small
 * page it returns NULL instead of a run. */
UMA_K_SLOW char *uma_k_take_large(uma_heap_t *heap, size_t bytes)
{
    const uint32_t slab_class = uma_slab_class_of(bytes);
    const uint32_t lanes = uma_k_active_lanes(),
                   pages = bytes > UMA_MAX_SMALL && bytes <= UMA_MAX_REQUEST
                               ? (uint32_t)uma_pages_for(bytes)
                               : 0;
    uint32_t role = uma_k_ballot(lanes, slab_class < UMA_SLAB_CLASSES)
                        ? uma_k_choose_role(heap, lanes, slab_class)
                        : 0;
    UMA_ROLLED
    for (int shares = uma_k_ballot(lanes, role != 0) != 0;;) {
        const uint32_t wanted = role & UMA_K_CREATES ? uma_slab_pages(uma_k_role_class(role))
                                : role               ? 0
                                                     : pages;
        char *block = wanted ? uma_k_take_run(heap, wanted) : NULL;
        if (shares)
            block = uma_k_share_slab(heap, lanes, role, block);
        if (role & UMA_K_LOOKS)
            block = uma_k_await_slab(heap, uma_k_role_class(role));
        if (block || !role)
            return block;
        shares = 0;
        role = 0;
    }
}

/* For a slab that has ended. Its pages are still this lane's, so no new slab can be listed in its
 * place meanwhile. A call to uma_k_remove_stale would take a kernel that frees past 32 registers,
 * the most with which a multiprocessor holds all its threads. */
UMA_K_FAST uint64_t uma_k_unlist_slab(uma_heap_t *heap, uint32_t slab_class, uint32_t first)
{
    uma_k_begin_set_update(heap);
    UMA_FORGET(first);
    uma_k_unlist(heap, UMA_CLASSES + slab_class, first, uma_k_bit64(first));
    uma_k_end_set_update(heap);
    UMA_FORGET(first);
    return (uint64_t)(first + uma_slab_pages(slab_class)) << 32 | first;
}

/* Frees a block. If that ends its slab, returns the slab's first page in the low half and its end
 * in the high half. An empty slab stays if lanes that have been counted are still looking for one.
 * Should they find another, it stays until its next free or the next settling. */
UMA_K_SLOW uint64_t uma_k_give_to_slab(uma_heap_t *heap, uint64_t state, uint64_t address)
{
    const uint32_t slab_class = uma_state_slab_class(state), blocks = uma_slab_blocks(slab_class);
    const uint32_t bit = 1u << uma_slot_in_slab(state, (uint32_t)address % UMA_PAGE_BYTES);
    const uint32_t first = uma_k_page_at(heap, address) - uma_place_in_slab(state);
    uma_record_t *record = uma_k_record(heap, first);
    uma_k_add32(&heap->slabs.available[slab_class], 1);
    uma_k_release();
    if (!(uma_k_and32(&record->bits[0], ~bit) & bit)) {
        uma_k_add32(&heap->slabs.available[slab_class], ~0u);
        uma_k_report_misuse(heap, UMA_NOT_LIVE, address);
        return 0;
    }
    uma_k_note_changed(heap, first, first + 1);
    state = uma_k_add64(&record->state, ~(uint64_t)0) - 1;
    if (!uma_claims(state)) {
        uma_k_acquire();
        const int is_unneeded =
            (int32_t)uma_k_add32(&heap->slabs.available[slab_class], -blocks) >= (int32_t)blocks;
        UMA_ROLLED
        for (uint64_t seen = state, expected;
             is_unneeded && (seen & ~(uint64_t)UMA_LISTED) == (state & ~(uint64_t)UMA_LISTED);) {
            expected = seen;
            seen = uma_k_cas64(&record->state, expected, uma_state_of_kind(UMA_TAIL));
            if (seen == expected) {
                uma_k_acquire();
                return uma_k_unlist_slab(heap, slab_class, first);
            }
        }
        uma_k_add32(&heap->slabs.available[slab_class], blocks);
    }
    if (!(state & UMA_LISTED_OPEN))
        uma_k_list_slab(heap, first);
    return 0;
}

#endif
