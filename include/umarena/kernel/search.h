/* The slow path for small blocks: what a lane does when its tickets keep missing, or its row can
 * get no page. It tries open pages of its class at random, then scans the sets, and then asks the
 * room to grow.
 *
 * When NULL is possible. The room cannot grow, and a scan has found no free page, and no open page
 * of this class or of a larger one that is aligned as well. The scan is exact unless it overlaps
 * set updates (sets.h) UMA_K_PASSES times in a row, or a claim that another lane is about to drop
 * makes a page look full. A lane that loses UMA_K_ROUNDS races gets NULL too. */
#ifndef UMARENA_KERNEL_SEARCH_H
#define UMARENA_KERNEL_SEARCH_H

#include "runs.h"

/* A callee's registers add to its caller's, and so to every kernel's. To keep call chains short, a
 * slow function returns an outcome instead of calling the next one. The outcome's low four bits
 * name the next step, and the rest holds that step's arguments. */
typedef enum uma_k_step {
    UMA_K_DONE,              /* the outcome is the block, or NULL */
    UMA_K_DONE_BUT_FOR_FLAG, /* the same, but the block's page still lacks UMA_CHANGED */
    UMA_K_DRAW_AGAIN,
    UMA_K_ADD_FLAGS,      /* has a page's address and the flags */
    UMA_K_REMOVE_STALE,   /* has a set and a page */
    UMA_K_TRY_OPEN_PAGES, /* has a class */
    UMA_K_PAGE_IS_FREE,
    UMA_K_GROW, /* has the turn that was read before the scan */
    UMA_K_ROOM_GREW,
    UMA_K_STEPS = UMA_GRAIN
} uma_k_step_t;

UMA_K_FAST uint64_t uma_k_outcome(uma_k_step_t step, uint32_t set, uint32_t number)
{
    return (uint64_t)number << 32 | set * UMA_K_STEPS | step;
}

UMA_K_FAST uint32_t uma_k_step_of(uint64_t outcome)
{
    return (uint32_t)outcome % UMA_K_STEPS;
}

UMA_K_FAST uint32_t uma_k_set_of(uint64_t outcome)
{
    return (uint32_t)outcome / UMA_K_STEPS;
}

UMA_K_FAST uint64_t uma_k_after_dropping(uma_record_t *record, uint32_t claims)
{
    const uint64_t page_and_flags = uma_k_drop_claims(record, claims);
    return page_and_flags ? page_and_flags | UMA_K_ADD_FLAGS : (uint64_t)UMA_K_DRAW_AGAIN;
}

enum { UMA_K_BITS_IN_A_LOAD = 4 * 32 };

/* Tries once to set the clear bit that has `rank` others before it, counting from word `start` and
 * wrapping round. Returns the block's slot plus one, or 0. Lanes leave the loop at different words
 * and wait for each other, so all work but the counting is done after it. */
UMA_K_FAST uint32_t uma_k_try_clear_bit(uma_record_t *record, uint32_t blocks, uint32_t start,
                                        uint32_t rank)
{
    uint32_t chosen[4] = {0, 0, 0, 0}, chosen_clear = 0, chosen_word = 0, word = start;
    UMA_ROLLED
    do {
        uint32_t bits[4], set = 0;
        uma_k_load_four(&record->bits[word], bits);
        for (uint32_t i = 0; i < 4; i++)
            set += uma_k_count_bits(bits[i]);
        const uint32_t slots = blocks - word * 32 < 128 ? blocks - word * 32 : 128;
        if (set < slots) {
            rank -= chosen_clear;
            chosen_clear = slots - set;
            chosen_word = word;
            for (uint32_t i = 0; i < 4; i++)
                chosen[i] = ~bits[i];
        }
        word = (word + 4) * 32 < blocks ? word + 4 : 0;
    } while (word != start && rank >= chosen_clear);
    if (!chosen_clear)
        return 0;
    rank %= chosen_clear;
    for (uint32_t i = 1; i < 4; i++)
        if (rank >= uma_k_count_bits(chosen[0])) {
            rank -= uma_k_count_bits(chosen[0]);
            chosen[0] = chosen[i];
            chosen_word++;
        }
    const uint32_t place = uma_k_nth_bit(chosen[0], rank);
    return uma_k_or32(&record->bits[chosen_word], 1u << place) >> place & 1
               ? 0
               : chosen_word * 32 + place + 1;
}

/* Finds the block for a claim on an open page. `state` is the page's just before that claim. Such
 * claims never outnumber the blocks, so a bit is clear for each, and a try fails only if another
 * lane succeeds. The count of claims chooses the bit, so that lanes try different ones. The acquire
 * pairs with the release before the free that cleared the bit. */
UMA_K_FAST uint64_t uma_k_block_for_claim(uma_record_t *record, uint64_t state)
{
    const uint32_t blocks = uma_class_blocks(uma_state_class(state));
    uint32_t rank = (blocks - 1 - uma_claims(state)) % UMA_K_BITS_IN_A_LOAD;
    UMA_ROLLED
    for (uint32_t tries = 0; tries < UMA_K_ROUNDS; tries++) {
        const uint32_t found =
            uma_k_try_clear_bit(record, blocks, uma_claims(state) / UMA_K_BITS_IN_A_LOAD * 4, rank);
        if (found) {
            uma_k_acquire();
            return uma_small_page_address(state) +
                   (found - 1) * uma_class_bytes(uma_state_class(state)) +
                   (state & UMA_CHANGED ? UMA_K_DONE : UMA_K_DONE_BUT_FOR_FLAG);
        }
        uint32_t fraction = uma_k_random(uma_k_lane());
        rank = uma_k_choose(&fraction, rank + 2);
    }
    /* Only a wild write to the tables leads here. */
    return 0;
}

/* The record of the first open page among this one and the next few that its leaf lists, or NULL.
 * The states are loaded together, and so cost no more time than one. */
UMA_K_FAST uma_record_t *uma_k_first_open_page(uma_heap_t *heap, uint32_t size_class, uint32_t page,
                                               uint64_t leaf)
{
    uma_record_t *records = uma_k_record(heap, page / 64 * 64);
    uint32_t listed = (uint32_t)(leaf >> page % 64 | leaf << (63 - page % 64) << 1);
    uint32_t states[UMA_K_PAGES_IN_A_PICK], open = 0;
    for (uint32_t i = 0, rest = listed; i < UMA_K_PAGES_IN_A_PICK; i++, rest &= rest - 1)
        states[i] =
            rest ? (uint32_t)uma_k_load64(&records[(page + uma_k_lowest_bit(rest)) % 64].state) : 0;
    UMA_FORGET(listed);
    for (uint32_t i = 0; i < UMA_K_PAGES_IN_A_PICK; i++, listed &= listed - 1)
        open |= uma_page_is_open(states[i], size_class) ? listed & -listed : 0;
    return open ? &records[(page + uma_k_lowest_bit(open)) % 64] : NULL;
}

/* Tries a few of the class's open pages at random. Pages stay listed when they fill, so a pick may
 * be stale. The more blocks a page has, the more neighbouring lanes pick the same one. The loop
 * ends before the search for a clear bit, so that a warp's lanes make that search together. */
UMA_K_SLOW uint64_t uma_k_try_open_pages(uma_heap_t *heap, uint32_t size_class)
{
    const uint32_t sharing = uma_k_highest_bit(uma_class_blocks(size_class) / 64 | 1);
    uma_record_t *record = NULL;
    uint64_t state = 0;
    UMA_ROLLED
    for (uint32_t tries = 0, page = 0; !record; tries++) {
        UMA_FORGET(size_class);
        if (tries == UMA_K_PICKS)
            return uma_k_outcome(UMA_K_REMOVE_STALE, size_class, page);
        uint64_t leaf = 0;
        page = uma_k_pick_with_leaf(heap, size_class, uma_k_random(uma_k_lane() >> sharing), &leaf);
        if (page == UMA_K_SET_IS_EMPTY)
            return UMA_K_DRAW_AGAIN;
        record = leaf ? uma_k_first_open_page(heap, size_class, page, leaf) : NULL;
        if (!record)
            continue;
        state = uma_k_add64(&record->state, 1);
        if (!uma_page_is_open(state, size_class)) {
            const uint64_t outcome = uma_k_after_dropping(record, 1);
            if (outcome != UMA_K_DRAW_AGAIN)
                return outcome;
            record = NULL;
        }
    }
    return uma_k_block_for_claim(record, state);
}

/* A larger class serves if its blocks are aligned as well as the wanted ones. */
UMA_K_FAST int uma_k_class_serves(uint32_t offered, uint32_t wanted)
{
    const uint32_t bytes = uma_class_bytes(wanted) | UMA_MAX_KERNEL_ALIGNMENT;
    return (uma_class_bytes(offered) & ((bytes & -bytes) - 1)) == 0;
}

/* The sets that a scan looks at. Each includes those before it. */
typedef enum uma_k_reach {
    UMA_K_NO_SETS,
    UMA_K_FREE_SET,
    UMA_K_OWN_SET,
    UMA_K_LARGER_SETS
} uma_k_reach_t;

/* Picks from the free pages, then from the class's own set, then from larger classes, as far as its
 * reach goes. Returns an outcome, or 0 if all are empty. */
UMA_K_FAST uint64_t uma_k_scan_once(uma_heap_t *heap, uint32_t size_class, uma_k_reach_t reach)
{
    UMA_ROLLED
    for (uint32_t set = UMA_FREE_PAGES;;) {
        UMA_FORGET(size_class);
        if (set == UMA_FREE_PAGES || uma_k_class_serves(set, size_class)) {
            const uint32_t page = uma_k_pick(heap, set, uma_k_random(uma_k_lane()));
            if (page < UMA_K_EMPTY_LEAF && set != UMA_FREE_PAGES)
                return uma_k_outcome(UMA_K_TRY_OPEN_PAGES, set, 0);
            if (page < UMA_K_EMPTY_LEAF &&
                uma_page_is_free(uma_k_load64(&uma_k_record(heap, page)->state)))
                return UMA_K_PAGE_IS_FREE;
            if (page != UMA_K_SET_IS_EMPTY)
                return uma_k_outcome(UMA_K_REMOVE_STALE, set, page);
        }
        if (reach == (set == UMA_FREE_PAGES ? UMA_K_FREE_SET : UMA_K_OWN_SET))
            return 0;
        set = set == UMA_FREE_PAGES ? size_class : uma_k_next_class_with_pages(heap, set + 1);
        if (set >= UMA_CLASSES)
            return 0;
    }
}

UMA_K_FAST uint32_t uma_k_refusals(const uma_heap_t *heap, uint32_t size_class)
{
    return uma_k_load32(&heap->pool.refusals[size_class]);
}

/* Scans until the result can be believed (sets.h). A room that can grow does so once the sets
 * within `reach` are empty; any other scans them all. Once a class has been refused, later lanes
 * make no more than two passes, or a full room in which blocks are being freed would hold them for
 * milliseconds. */
UMA_K_FAST uint64_t uma_k_scan_sets_alone(uma_heap_t *heap, uint32_t size_class,
                                          uma_k_reach_t reach)
{
    const uint32_t turn = uma_k_growth_turn(heap);
    const int may_grow = uma_k_may_grow(heap, 1);
    uint32_t updates = 0;
    UMA_ROLLED
    for (uint32_t pass = may_grow && (turn % 2 || reach == UMA_K_NO_SETS) ? UMA_K_PASSES : 0;
         pass < UMA_K_PASSES; pass++) {
        UMA_FORGET(size_class);
        const uint32_t now =
            uma_k_count_set_updates(heap, pass > 0 && !uma_k_refusals(heap, size_class));
        if (now % 2 == 0 && !may_grow &&
            uma_k_load64(&heap->pool.no_block_at[size_class]) == (uint64_t)now + 1)
            return 0;
        if (pass && now == updates && now % 2 == 0) {
            if (!may_grow)
                uma_k_store64(&heap->pool.no_block_at[size_class], (uint64_t)now + 1);
            break;
        }
        updates = now;
        const uint64_t outcome =
            uma_k_scan_once(heap, size_class, may_grow ? reach : UMA_K_LARGER_SETS);
        if (outcome)
            return outcome;
        if (!may_grow && uma_k_refusals(heap, size_class) && (now % 2 || pass))
            break;
    }
    if (may_grow)
        return uma_k_outcome(UMA_K_GROW, 0, turn);
    uma_k_add32(&heap->pool.refusals[size_class], 1);
    return 0;
}

/* Returns an outcome that says where a block may come from, or NULL. One lane scans for all of its
 * warp that want the same class. */
UMA_K_SLOW uint64_t uma_k_scan_sets(uma_heap_t *heap, uint32_t size_class, uma_k_reach_t reach)
{
    const uint32_t lanes = uma_k_active_lanes();
    const uint32_t first = uma_k_lowest_bit(uma_k_peers(lanes, (uintptr_t)heap + size_class));
    return uma_k_shuffle64(
        lanes, first == uma_k_lane() ? uma_k_scan_sets_alone(heap, size_class, reach) : 0, first);
}

/* For lanes whose tickets have failed too often. One of them takes a free page, and the others find
 * it in the class's set once its stale bit among the free pages has been removed. */
UMA_K_SLOW uint64_t uma_k_take_page_without_row(uma_heap_t *heap, uint32_t size_class)
{
    const uint32_t lanes = uma_k_active_lanes();
    const int leads = !uma_k_rank(uma_k_peers(lanes, (uintptr_t)heap + size_class));
    const uint32_t page = leads ? uma_k_take_listed_page(heap, size_class, 1) : UMA_K_SET_IS_EMPTY;
    if (page == UMA_K_SET_IS_EMPTY)
        return UMA_K_DRAW_AGAIN;
    uma_k_note_changed(heap, page, page + 1);
    return uma_k_block_for_claim(uma_k_record(heap, page),
                                 uma_small_state(uma_k_page_address(heap, page), size_class, 0) |
                                     UMA_CHANGED);
}

/* A lane's progress is its size class and counts of what it has tried, packed into one register.
 * The constants are the fields' lowest bits. */
enum {
    UMA_K_LACKS_A_ROW = 1 << 6,    /* the row of its last ticket could get no page */
    UMA_K_IS_QUIET = 1 << 7,       /* the caller reports any failure itself */
    UMA_K_SPARES_BATCHES = 1 << 8, /* it grows the room rather than try open pages: see batches.h */
    UMA_K_ROW_FAILURE = 1 << 9,    /* counts tickets that had no page, or whose lap ended */
    UMA_K_REFUSAL = 1 << 13,       /* the class's refusals when this search began, modulo 16 */
    UMA_K_TRY = 1 << 17,           /* counts tickets and scans */
    UMA_K_MOST_ROW_FAILURES = UMA_K_REFUSAL / UMA_K_ROW_FAILURE - 1,
    UMA_K_MOST_TICKETS_COUNTED = UMA_K_MOST_ROW_FAILURES + 1,
    UMA_K_MOST_TRIES = UMA_K_ROUNDS - 1
};

UMA_K_FAST uint32_t uma_k_wanted_class(uint32_t progress)
{
    UMA_FORGET(progress);
    return progress % UMA_K_LACKS_A_ROW;
}

UMA_K_FAST uint32_t uma_k_row_failures(uint32_t progress)
{
    return progress % UMA_K_REFUSAL / UMA_K_ROW_FAILURE;
}

UMA_K_FAST int uma_k_bypasses_rows(uint32_t progress)
{
    return uma_k_row_failures(progress) == UMA_K_MOST_ROW_FAILURES;
}

UMA_K_FAST uint32_t uma_k_with_refusals(const uma_heap_t *heap, uint32_t progress)
{
    const uint32_t field = UMA_K_TRY - UMA_K_REFUSAL;
    return (progress & ~field) |
           (uma_k_refusals(heap, uma_k_wanted_class(progress)) * UMA_K_REFUSAL & field);
}

/* For a lane that has found no open page. Returns an outcome. That is NULL at once if another lane
 * has been refused this class during the search, or all of them would race for each block that is
 * freed. A free page is normally left for tickets to take, as they share it among many lanes. */
UMA_K_DEEP uint64_t uma_k_widen_search(uma_heap_t *heap, uint32_t progress)
{
    if (progress & UMA_K_LACKS_A_ROW && uma_k_with_refusals(heap, progress) != progress)
        return 0;
    const uma_k_reach_t reach = progress / UMA_K_TRY % UMA_K_TRIES_BEFORE_GROWTH == 0
                                    ? UMA_K_NO_SETS
                                : progress & UMA_K_SPARES_BATCHES ? UMA_K_FREE_SET
                                                                  : UMA_K_OWN_SET;
    const uint64_t outcome = uma_k_scan_sets(heap, uma_k_wanted_class(progress), reach);
    if (outcome == UMA_K_PAGE_IS_FREE && uma_k_bypasses_rows(progress))
        return uma_k_take_page_without_row(heap, uma_k_wanted_class(progress));
    if (uma_k_step_of(outcome) != UMA_K_GROW)
        return outcome;
    return uma_k_grow(heap, (uint32_t)(outcome >> 32), 1) ? UMA_K_ROOM_GREW : UMA_K_DRAW_AGAIN;
}

/* One lane acts for all that have the same outcome. */
UMA_K_FAST void uma_k_remove_stale_together(uma_heap_t *heap, uint64_t outcome)
{
    const uint32_t lanes = uma_k_active_lanes();
    if (!uma_k_rank(uma_k_peers(lanes, outcome ^ (uintptr_t)heap << 8)))
        uma_k_remove_stale(heap, uma_k_set_of(outcome), (uint32_t)(outcome >> 32));
    uma_k_converge(lanes);
}

/* Follows an outcome until it is a block, NULL or UMA_K_DRAW_AGAIN. */
UMA_K_FAST uint64_t uma_k_search(uma_heap_t *heap, uint32_t *progress, uint64_t outcome)
{
    const int lacks_a_row = (*progress & UMA_K_LACKS_A_ROW) != 0;
    if (outcome == UMA_K_DRAW_AGAIN && !(*progress & UMA_K_SPARES_BATCHES) &&
        (lacks_a_row || *progress / UMA_K_TRY > uma_k_row_failures(*progress)))
        outcome = uma_k_outcome(UMA_K_TRY_OPEN_PAGES, uma_k_wanted_class(*progress), 0);
    if (lacks_a_row)
        *progress = uma_k_with_refusals(heap, *progress);
    UMA_ROLLED
    for (;;) {
        if (uma_k_step_of(outcome) == UMA_K_TRY_OPEN_PAGES)
            outcome = uma_k_try_open_pages(heap, uma_k_set_of(outcome));
        const uint32_t step = uma_k_step_of(outcome);
        if (step == UMA_K_DONE_BUT_FOR_FLAG || step == UMA_K_ADD_FLAGS)
            uma_k_add_flags(heap, step == UMA_K_ADD_FLAGS
                                      ? outcome
                                      : outcome / UMA_PAGE_BYTES * UMA_PAGE_BYTES +
                                            (UMA_CHANGED >> UMA_K_FLAGS_SHIFT));
        if (uma_k_step_of(outcome) <= UMA_K_DONE_BUT_FOR_FLAG)
            return outcome & ~(uint64_t)UMA_K_DONE_BUT_FOR_FLAG;
        if (uma_k_step_of(outcome) == UMA_K_REMOVE_STALE)
            uma_k_remove_stale_together(heap, outcome);
        if (*progress / UMA_K_TRY >= UMA_K_MOST_TRIES)
            return 0;
        if (!(*progress & UMA_K_LACKS_A_ROW) && !uma_k_bypasses_rows(*progress))
            return UMA_K_DRAW_AGAIN;
        *progress += UMA_K_TRY;
        outcome = uma_k_indirect(uma_k_widen_search)(heap, *progress);
        if (outcome == UMA_K_ROOM_GREW)
            *progress %= UMA_K_ROW_FAILURE;
        if (outcome == UMA_K_ROOM_GREW || outcome == UMA_K_PAGE_IS_FREE)
            return UMA_K_DRAW_AGAIN;
    }
}

#endif
