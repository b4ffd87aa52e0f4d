/* Small blocks without a ticket: what a lane does when tickets keep missing, or no row can open.
 *
 * When NULL is possible. The room cannot grow, and a survey has found no free page and no open page
 * of this class or of a larger one that is aligned as well. The survey is exact unless it overlaps
 * transits (sets.h) UMA_K_PASSES times in a row, or another lane's passing claim makes a page look
 * full at that instant. A lane that loses UMA_K_ROUNDS rounds of races to others gets NULL too. */
#ifndef UMARENA_KERNEL_SEARCH_H
#define UMARENA_KERNEL_SEARCH_H

#include "runs.h"

enum {
    UMA_K_PICKS = 12,
    UMA_K_PAGES_IN_A_PICK = 4,
    UMA_K_TRIES_BEFORE_GROWTH = 32, /* a growing room does not fight over its last blocks */
    UMA_K_RANKED_BLOCKS = 128
};

/* A callee's registers add to its caller's, and so to every kernel's. So no slow function calls
 * another: each returns an *outcome*, whose low bits name the next step, with what that step needs
 * above them. */
typedef enum uma_k_step {
    UMA_K_DONE,           /* the outcome is the block, or NULL */
    UMA_K_ANNOUNCE_BLOCK, /* the same, once its page is announced */
    UMA_K_DRAW_AGAIN,
    UMA_K_ANNOUNCE,  /* a notice */
    UMA_K_TIDY,      /* a page and a set */
    UMA_K_GLEAN,     /* among the open pages of a class */
    UMA_K_OPEN_PAGE, /* one is free */
    UMA_K_GROW,      /* in a turn */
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
    const uint64_t notice = uma_k_drop_claims(record, claims);
    return notice ? notice | UMA_K_ANNOUNCE : (uint64_t)UMA_K_DRAW_AGAIN;
}

/* One try at the clear bit with `rank` others before it, from word `start` on and round. Returns
 * the block's slot plus one, or 0. The loop only counts, four words at a time: lanes stop at
 * different words, and whatever one does in the loop the others wait for. */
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

/* Turns a good claim into a block; `state` is what the page held just before that claim. A page has
 * no more good claims than blocks, so a bit is clear for each, and a failed try is another lane's
 * success. Lanes with neighbouring claims try different bits. The acquire pairs with the release
 * before the free that cleared the bit. */
UMA_K_FAST uint64_t uma_k_redeem_claim(uma_record_t *record, uint64_t state)
{
    const uint32_t blocks = uma_class_blocks(uma_state_class(state));
    uint32_t rank = (blocks - 1 - uma_claims(state)) % UMA_K_RANKED_BLOCKS;
    UMA_ROLLED
    for (uint32_t tries = 0; tries < UMA_K_ROUNDS; tries++) {
        const uint32_t found =
            uma_k_try_clear_bit(record, blocks, uma_claims(state) / UMA_K_RANKED_BLOCKS * 4, rank);
        if (found) {
            uma_k_acquire();
            return uma_small_page_address(state) +
                   (found - 1) * uma_class_bytes(uma_state_class(state)) +
                   (state & UMA_CHANGED ? UMA_K_DONE : UMA_K_ANNOUNCE_BLOCK);
        }
        uint32_t fraction = uma_k_random(uma_k_lane());
        rank = uma_k_choose(&fraction, rank + 2);
    }
    /* Only a wild write to the tables leads here. */
    return 0;
}

/* The first open page among a few of the leaf's, from this one on and round, or else NULL. Pages
 * stay listed when they fill, so in a crowded room most are full. Their loads overlap. */
UMA_K_FAST uma_record_t *uma_k_open_neighbour(uma_heap_t *heap, uint32_t size_class, uint32_t page,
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

/* A few tries at the class's open pages. The more blocks a page has, the more lanes share a pick.
 * Such pages also fill slowly, so a pick that finds only full ones means that the set needs
 * tidying, and counts twice. Claims are redeemed after the loop, so that a warp's lanes do it
 * together. */
UMA_K_SLOW uint64_t uma_k_glean(uma_heap_t *heap, uint32_t size_class)
{
    const uint32_t sharing = uma_k_highest_bit(uma_class_blocks(size_class) / 64 | 1);
    uma_record_t *record = NULL;
    uint64_t state = 0;
    uint32_t page = 0;
    UMA_ROLLED
    for (uint32_t tries = 0; !record; tries += sharing && !state ? 2 : 1) {
        UMA_FORGET(size_class);
        if (tries >= UMA_K_PICKS)
            return uma_k_outcome(UMA_K_TIDY, size_class, page);
        uint64_t leaf = 0;
        uint32_t fraction = tries ? uma_k_random(uma_k_lane() >> sharing) : uma_k_spread(sharing);
        state = 0;
        page = uma_k_pick_leaf(heap, size_class, &fraction, &leaf);
        if (page == UMA_K_SET_IS_EMPTY)
            return UMA_K_DRAW_AGAIN;
        if (page >= UMA_K_EMPTY_LEAF)
            continue;
        page += uma_k_choose_bit(&fraction, leaf);
        record = uma_k_open_neighbour(heap, size_class, page, leaf);
        state = record ? uma_k_add64(&record->state, 1) : 0;
        if (record && !uma_page_is_open(state, size_class)) {
            const uint64_t outcome = uma_k_after_dropping(record, 1);
            if (outcome != UMA_K_DRAW_AGAIN)
                return outcome;
            record = NULL;
        }
    }
    return uma_k_redeem_claim(record, state);
}

/* A larger class serves if its blocks are aligned as well as the wanted ones. */
UMA_K_FAST int uma_k_class_serves(uint32_t offered, uint32_t wanted)
{
    const uint32_t bytes = uma_class_bytes(wanted) | UMA_MAX_KERNEL_ALIGNMENT;
    return (uma_class_bytes(offered) & ((bytes & -bytes) - 1)) == 0;
}

/* One look at the sets: the free pages first, then the class's own, then larger classes. 0 if they
 * are empty. */
UMA_K_FAST uint64_t uma_k_look(uma_heap_t *heap, uint32_t size_class, int borrows)
{
    UMA_ROLLED
    for (uint32_t set = UMA_FREE_PAGES;;) {
        UMA_FORGET(size_class);
        if (set == UMA_FREE_PAGES || uma_k_class_serves(set, size_class)) {
            const uint32_t page = uma_k_pick(heap, set, uma_k_random(uma_k_lane()));
            if (page < UMA_K_EMPTY_LEAF && set != UMA_FREE_PAGES)
                return uma_k_outcome(UMA_K_GLEAN, set, 0);
            if (page < UMA_K_EMPTY_LEAF &&
                uma_page_is_free(uma_k_load64(&uma_k_record(heap, page)->state)))
                return UMA_K_OPEN_PAGE;
            if (page != UMA_K_SET_IS_EMPTY)
                return uma_k_outcome(UMA_K_TIDY, set, page);
        }
        if (set != UMA_FREE_PAGES && !borrows)
            return 0;
        set = set == UMA_FREE_PAGES ? size_class : uma_k_next_class_with_pages(heap, set + 1);
        if (set >= UMA_CLASSES)
            return 0;
    }
}

UMA_K_FAST uint32_t uma_k_times_run_out(const uma_heap_t *heap, uint32_t size_class)
{
    return uma_k_load32(&heap->pool.times_run_out[size_class]);
}

/* Growing comes before borrowing from a larger class. */
UMA_K_FAST uint64_t uma_k_survey_alone(uma_heap_t *heap, uint32_t size_class, int is_tired)
{
    const uint32_t turn = uma_k_growth_turn(heap);
    const int may_grow = uma_k_may_grow(heap, 1);
    uint32_t transits = 0;
    UMA_ROLLED
    for (uint32_t pass = may_grow && (turn % 2 || is_tired) ? UMA_K_PASSES : 0; pass < UMA_K_PASSES;
         pass++) {
        UMA_FORGET(size_class);
        const uint32_t now =
            uma_k_count_transits(heap, pass > 0 && !uma_k_times_run_out(heap, size_class));
        if (now % 2 == 0 && !may_grow &&
            uma_k_load64(&heap->pool.barren[size_class]) == (uint64_t)now + 1)
            return 0;
        if (pass && now == transits && now % 2 == 0) {
            if (!may_grow)
                uma_k_store64(&heap->pool.barren[size_class], (uint64_t)now + 1);
            break;
        }
        transits = now;
        const uint64_t outcome = uma_k_look(heap, size_class, !may_grow);
        if (outcome)
            return outcome;
        if (!may_grow && uma_k_times_run_out(heap, size_class) && (now % 2 || pass))
            break;
    }
    if (may_grow)
        return uma_k_outcome(UMA_K_GROW, 0, turn);
    uma_k_add32(&heap->pool.times_run_out[size_class], 1);
    return 0;
}

/* Says where a block may come from, or gives NULL. One lane surveys for all of its warp that want
 * the same class. */
UMA_K_SLOW uint64_t uma_k_survey(uma_heap_t *heap, uint32_t size_class, int is_tired)
{
    const uint32_t lanes = uma_k_active_lanes();
    const uint32_t first = uma_k_lowest_bit(uma_k_peers(lanes, (uintptr_t)heap + size_class));
    return uma_k_shuffle64(
        lanes, first == uma_k_lane() ? uma_k_survey_alone(heap, size_class, is_tired) : 0, first);
}

/* A page that stands in no row, for lanes whose tickets have failed too often. Once its bit among
 * the free pages is tidied, they find it among the open ones. */
UMA_K_SLOW uint64_t uma_k_open_loose_page(uma_heap_t *heap, uint32_t size_class)
{
    const uint32_t lanes = uma_k_active_lanes();
    const int leads = !uma_k_rank(uma_k_peers(lanes, (uintptr_t)heap + size_class));
    const uint32_t page = leads ? uma_k_take_listed_page(heap, size_class, 1) : UMA_K_SET_IS_EMPTY;
    if (page == UMA_K_SET_IS_EMPTY)
        return UMA_K_DRAW_AGAIN;
    uma_k_note_changed(heap, page, page + 1);
    return uma_k_redeem_claim(uma_k_record(heap, page),
                              uma_small_state(uma_k_page_address(heap, page), size_class, 0) |
                                  UMA_CHANGED);
}

/* A lane's *effort* is its size class and what it has tried so far, packed to spare registers. A
 * setback is a lap that ended, or a row that could not open. A try is a ticket or a survey. */
enum {
    UMA_K_LACKS_A_ROW = 1 << 6, /* after its last ticket */
    UMA_K_IS_QUIET = 1 << 7,    /* the caller reports a failure, if it is one */
    UMA_K_SETBACK = 1 << 8,
    UMA_K_TIME_RUN_OUT = 1 << 12, /* the class's count when this search began, modulo 16 */
    UMA_K_TRY = 1 << 16,
    UMA_K_MOST_TICKETS_COUNTED = 16,
    UMA_K_MOST_TRIES = (1 << 16) - 1,
    UMA_K_SETBACKS_TO_URGE = 3,
    UMA_K_SETBACKS_TO_INSIST =
        UMA_K_TIME_RUN_OUT / UMA_K_SETBACK - 1 /* on a page outside the rows */
};

UMA_K_FAST uint32_t uma_k_class_of_effort(uint32_t effort)
{
    UMA_FORGET(effort);
    return effort % UMA_K_LACKS_A_ROW;
}

UMA_K_FAST uint32_t uma_k_setbacks(uint32_t effort)
{
    return effort % UMA_K_TIME_RUN_OUT / UMA_K_SETBACK;
}

UMA_K_FAST int uma_k_insists(uint32_t effort)
{
    return uma_k_setbacks(effort) == UMA_K_SETBACKS_TO_INSIST;
}

UMA_K_FAST uint32_t uma_k_with_times_run_out(const uma_heap_t *heap, uint32_t effort)
{
    const uint32_t field = UMA_K_TRY - UMA_K_TIME_RUN_OUT;
    return (effort & ~field) |
           (uma_k_times_run_out(heap, uma_k_class_of_effort(effort)) * UMA_K_TIME_RUN_OUT & field);
}

/* For a lane that has gleaned in vain. Returns an outcome. It is NULL if another lane has found the
 * class empty during this search, or they would fight over every block that is freed. While a page
 * is free, tickets share it better than this can. */
UMA_K_DEEP uint64_t uma_k_widen_search(uma_heap_t *heap, uint32_t effort)
{
    if (effort & UMA_K_LACKS_A_ROW && uma_k_with_times_run_out(heap, effort) != effort)
        return 0;
    const uint64_t outcome = uma_k_survey(heap, uma_k_class_of_effort(effort),
                                          effort / UMA_K_TRY % UMA_K_TRIES_BEFORE_GROWTH == 0);
    if (outcome == UMA_K_OPEN_PAGE && uma_k_insists(effort))
        return uma_k_open_loose_page(heap, uma_k_class_of_effort(effort));
    if (uma_k_step_of(outcome) != UMA_K_GROW)
        return outcome;
    return uma_k_grow(heap, (uint32_t)(outcome >> 32), 1) ? UMA_K_ROOM_GREW : UMA_K_DRAW_AGAIN;
}

/* One lane tidies for all that have the same outcome. */
UMA_K_FAST void uma_k_tidy_together(uma_heap_t *heap, uint64_t outcome)
{
    const uint32_t lanes = uma_k_active_lanes();
    if (!uma_k_rank(uma_k_peers(lanes, outcome ^ (uintptr_t)heap << 8)))
        uma_k_tidy(heap, uma_k_set_of(outcome), (uint32_t)(outcome >> 32));
    uma_k_converge(lanes);
}

/* Follows an outcome until it is a block, NULL or UMA_K_DRAW_AGAIN. */
UMA_K_FAST uint64_t uma_k_search(uma_heap_t *heap, uint32_t *effort, uint64_t outcome)
{
    const int lacks_a_row = (*effort & UMA_K_LACKS_A_ROW) != 0;
    if (outcome == UMA_K_DRAW_AGAIN &&
        (lacks_a_row || *effort / UMA_K_TRY > uma_k_setbacks(*effort)))
        outcome = uma_k_outcome(UMA_K_GLEAN, uma_k_class_of_effort(*effort), 0);
    if (lacks_a_row)
        *effort = uma_k_with_times_run_out(heap, *effort);
    UMA_ROLLED
    for (;;) {
        if (uma_k_step_of(outcome) == UMA_K_GLEAN)
            outcome = uma_k_glean(heap, uma_k_set_of(outcome));
        const uint32_t step = uma_k_step_of(outcome);
        if (step == UMA_K_ANNOUNCE_BLOCK || step == UMA_K_ANNOUNCE)
            uma_k_announce(heap, step == UMA_K_ANNOUNCE
                                     ? outcome
                                     : outcome / UMA_PAGE_BYTES * UMA_PAGE_BYTES +
                                           (UMA_CHANGED >> UMA_K_NOTICE_SHIFT));
        if (uma_k_step_of(outcome) <= UMA_K_ANNOUNCE_BLOCK)
            return outcome & ~(uint64_t)UMA_K_ANNOUNCE_BLOCK;
        if (uma_k_step_of(outcome) == UMA_K_TIDY)
            uma_k_tidy_together(heap, outcome);
        if (*effort / UMA_K_TRY >= UMA_K_MOST_TRIES)
            return 0;
        if (!(*effort & UMA_K_LACKS_A_ROW) && !uma_k_insists(*effort))
            return UMA_K_DRAW_AGAIN;
        *effort += UMA_K_TRY;
        outcome = uma_k_apart(uma_k_widen_search)(heap, *effort);
        if (outcome == UMA_K_ROOM_GREW)
            *effort %= UMA_K_SETBACK;
        if (outcome == UMA_K_ROOM_GREW || outcome == UMA_K_OPEN_PAGE)
            return UMA_K_DRAW_AGAIN;
    }
}

#endif
