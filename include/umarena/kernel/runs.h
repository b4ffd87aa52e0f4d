/* Blocks above 32 KiB are runs of neighbouring pages. A lane takes each page with a
 * compare-and-swap, and gives them all back if it loses one. So a page is in one run at most, and
 * no lane waits for another while it holds pages.
 *
 * Most runs are found by subtracting their length from `run_ceiling`. A free raises the ceiling
 * again, so temporaries stay at the top of the room, away from the small pages that fill it from
 * the bottom. */
#ifndef UMARENA_KERNEL_RUNS_H
#define UMARENA_KERNEL_RUNS_H

#include "growth.h"

/* Call within a set update, whose first release pairs with the acquire of the pages' next taker. */
UMA_K_FAST void uma_k_vacate(uma_heap_t *heap, uint32_t first, uint32_t end)
{
    uma_record_t *record = uma_k_record(heap, first);
    UMA_ROLLED
    for (uint32_t page = first; page < end; page++, record++)
        uma_k_and64(&record->state, UMA_CLAIMS);
    uma_k_note_changed(heap, first, end);
    uma_k_release();
    uma_k_list_free_stretch(heap, first, end);
}

/* Turns a run's first page into a tail page, and returns the run's length, or 0 if it was freed
 * already. */
UMA_K_FAST uint32_t uma_k_end_run(uma_record_t *record, uint64_t seen)
{
    uint64_t state;
    UMA_ROLLED
    do {
        state = seen;
        if (uma_kind(state) != UMA_RUN)
            return 0;
        seen = uma_k_cas64(&record->state, state, uma_state_of_kind(UMA_TAIL) + uma_claims(state));
    } while (seen != state);
    return uma_run_pages(state);
}

UMA_K_FAST void uma_k_give_pages(uma_heap_t *heap, uint32_t first, uint32_t end)
{
    uma_k_begin_set_update(heap);
    uma_k_max64(&heap->pool.run_ceiling, UMA_RUN_BIAS + end);
    uma_k_vacate(heap, first, end);
    uma_k_end_set_update(heap);
}

UMA_K_FAST int uma_k_group_has_free_pages(uma_heap_t *heap, uint32_t page)
{
    const uint64_t roots = uma_k_load64(uma_k_root(heap, UMA_FREE_PAGES, page));
    uma_k_acquire();
    return (roots & uma_k_bit64(page >> UMA_GROUP_SHIFT)) != 0;
}

/* The pages below the ceiling may be the host's, which look vacant, or may not exist. */
UMA_K_FAST int uma_k_all_are_listed_free(uma_heap_t *heap, uint32_t first, uint32_t end)
{
    uma_summary_t *summary = NULL;
    UMA_ROLLED
    for (uint32_t page = first; page < end; page = (page | 63) + 1) {
        if (!summary || page % UMA_GROUP_PAGES == 0) {
            if (!uma_k_group_has_free_pages(heap, page))
                return 0;
            summary = uma_k_summary(heap, page);
        }
        if (~uma_k_load64(uma_k_leaf(summary, UMA_FREE_PAGES, page)) &
            uma_k_bits_between(page, end))
            return 0;
    }
    return 1;
}

/* Begins a set update and takes the pages in order. Returns `end`, or the first that was not free.
 */
UMA_K_SLOW uint32_t uma_k_take_pages(uma_heap_t *heap, uint32_t page, uint32_t end)
{
    uma_record_t *record = uma_k_record(heap, page);
    uma_k_begin_set_update(heap);
    UMA_ROLLED
    while (page < end && uma_k_take_page(record++, 0, uma_state_of_kind(UMA_TAIL)))
        page++;
    return page;
}

/* Gives back the pages that were won, and ends the set update. */
UMA_K_SLOW void uma_k_abandon_run(uma_heap_t *heap, uint32_t first, uint32_t lost)
{
    if (first < lost)
        uma_k_vacate(heap, first, lost);
    uma_k_end_set_update(heap);
}

/* Ends the set update. The acquire pairs with the release before the frees that emptied the
 * pages. */
UMA_K_SLOW char *uma_k_complete_run(uma_heap_t *heap, uint32_t first, uint32_t end)
{
    uma_record_t *record = uma_k_record(heap, first);
    uma_k_acquire();
    uma_k_store64(&record->renewed, uma_renewal_of(0));
    uma_k_or64(&record->state, uma_run_state(end - first));
    uma_k_note_changed(heap, first, end);
    UMA_ROLLED
    for (uint32_t page = first; page < end; page = (page | 63) + 1)
        uma_k_unlist(heap, UMA_FREE_PAGES, page, uma_k_bits_between(page, end));
    uma_k_end_set_update(heap);
    return (char *)(uintptr_t)uma_k_page_address(heap, first);
}

/* Counts consecutive free pages downwards through the leaf that ends at `top`, going on from
 * *streak. Returns the end of the first stretch that is long enough, or 0. */
UMA_K_FAST uint32_t uma_k_follow_streak(uint64_t leaf, uint32_t top, uint32_t pages,
                                        int32_t *streak)
{
    UMA_ROLLED
    for (uint32_t left = 64;;) {
        const uint32_t ones = uma_k_leading_zeros64(~leaf);
        *streak += (int32_t)ones;
        left -= ones;
        if (*streak >= (int32_t)pages)
            return top - 64 + left + (uint32_t)*streak;
        if (!left)
            return 0;
        *streak = 0;
        leaf <<= ones;
        if (!leaf)
            return 0;
        left -= uma_k_leading_zeros64(leaf);
        leaf <<= uma_k_leading_zeros64(leaf);
    }
}

/* Returns the end of the highest stretch of so many free pages below `top`, or 0. A stretch that
 * reaches `top` is skipped, as it may go on above, and a run in its middle would split it. */
UMA_K_FAST uint32_t uma_k_find_stretch(uma_heap_t *heap, uint32_t top, uint32_t pages)
{
    int32_t streak = -0x7FFFFFFF - 1;
    UMA_ROLLED
    while (top) {
        const uint32_t bottom = (top - 1) / UMA_GROUP_PAGES * UMA_GROUP_PAGES;
        uma_summary_t *summary =
            uma_k_group_has_free_pages(heap, bottom) ? uma_k_summary(heap, bottom) : NULL;
        const uint64_t branch = summary ? uma_k_load64(&summary->branches[UMA_FREE_PAGES]) : 0;
        UMA_ROLLED
        for (; top > bottom; top -= 64) {
            if (!(branch << (63 - (top - 1) / 64 % 64))) {
                streak = 0;
                break;
            }
            const uint64_t leaf = branch & uma_k_bit64((top - 1) / 64)
                                      ? uma_k_load64(uma_k_leaf(summary, UMA_FREE_PAGES, top - 1))
                                      : 0;
            const uint32_t end = uma_k_follow_streak(leaf, top, pages, &streak);
            if (end)
                return end;
        }
        top = bottom;
    }
    return 0;
}

UMA_K_FAST uint32_t uma_k_draw_run(uma_heap_t *heap, uint32_t pages)
{
    const uint64_t end = uma_k_add64(&heap->pool.run_ceiling, -(uint64_t)pages) - UMA_RUN_BIAS;
    const int is_in_range =
        end >= pages && end <= (uint64_t)heap->cluster_count * 64 * UMA_GROUP_PAGES;
    return is_in_range && uma_k_all_are_listed_free(heap, (uint32_t)end - pages, (uint32_t)end)
               ? (uint32_t)end
               : 0;
}

/* For a lane that has lost the race for a run that ends at `lost`. Many lanes that allocate and
 * free runs would otherwise all find the same highest stretch, and only one would win it each time.
 * So each tries places at random below that one, in a window that doubles until it takes in free
 * pages. */
UMA_K_FAST uint32_t uma_k_probe_for_run(uma_heap_t *heap, uint32_t pages, uint32_t lost)
{
    UMA_ROLLED
    for (uint32_t window = 2; window < lost / pages; window *= 2) {
        uint32_t fraction = uma_k_random(uma_k_lane());
        const uint32_t end = lost - pages * (1 + uma_k_choose(&fraction, window));
        if (uma_k_all_are_listed_free(heap, end - pages, end))
            return end;
    }
    return 0;
}

/* Returns the end of a long enough stretch, or 0. With `spreads`, for lanes that have lost a race,
 * the first pass starts at a random place. The ceiling moves to the stretch found, so that later
 * runs fill the rest of it without a search. */
UMA_K_FAST uint32_t uma_k_search_for_run(uma_heap_t *heap, uint32_t pages, int spreads)
{
    uint32_t updates = 0;
    UMA_ROLLED
    for (uint32_t pass = !spreads; pass <= UMA_K_PASSES; pass++) {
        const uint32_t now = uma_k_count_set_updates(heap, pass > 1);
        const uint64_t no_run = uma_k_load64(&heap->pool.no_run_at);
        if (no_run && no_run >> 32 == now && pages >= (uint32_t)no_run)
            break;
        if (pass > 1 && now == updates && now % 2 == 0) {
            uma_k_store64(&heap->pool.no_run_at, (uint64_t)now << 32 | pages);
            break;
        }
        updates = now;
        uint32_t leaves = uma_k_load32(&heap->group_count) * 64,
                 fraction = uma_k_random(uma_k_lane());
        if (pass == 0)
            leaves = uma_k_choose(&fraction, leaves);
        const uint32_t end = uma_k_find_stretch(heap, leaves * 64, pages);
        if (end) {
            uma_k_store64(&heap->pool.run_ceiling, UMA_RUN_BIAS + end - pages);
            return end;
        }
    }
    return 0;
}

/* Returns the end of a long enough stretch, or 0. `may_search` is false while the room is growing,
 * since a search has just failed. `lost` is the end of the run that the lane last lost, or 0. */
UMA_K_DEEP uint32_t uma_k_find_run(uma_heap_t *heap, uint32_t pages, int may_search, uint32_t lost)
{
    uint32_t end = uma_k_probe_for_run(heap, pages, lost);
    if (!end)
        end = uma_k_draw_run(heap, pages);
    return end || !may_search ? end : uma_k_search_for_run(heap, pages, lost != 0);
}

UMA_K_DEEP char *uma_k_take_run(uma_heap_t *heap, uint32_t pages)
{
    UMA_ROLLED
    for (uint32_t round = 0, end = 0; round < UMA_K_ROUNDS; round++) {
        const uint32_t turn = uma_k_growth_turn(heap);
        end = uma_k_find_run(heap, pages, turn % 2 == 0, end);
        if (end) {
            const uint32_t lost = uma_k_take_pages(heap, end - pages, end);
            if (lost == end)
                return uma_k_complete_run(heap, end - pages, end);
            uma_k_abandon_run(heap, end - pages, lost);
            uma_k_remove_stale(heap, UMA_FREE_PAGES, lost);
        } else if (turn % 2 || uma_k_may_grow(heap, pages)) {
            uma_k_grow(heap, turn, pages);
        } else {
            break;
        }
    }
    return NULL;
}

#endif
