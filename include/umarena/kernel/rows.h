/* A bin's tickets count through a sequence of rows, and each row is assigned a page when its first
 * ticket is drawn. Once enough blocks have been freed, the bin starts another lap over the same
 * rows instead of adding more. These are the slow paths of bins.h.
 *
 * The directory is a table from rows to pages. It is only a hint, since a claim checks the page's
 * state: an entry may be stale, lost or overwritten, and the page is still found through its
 * class's set. So the directory can be small. Rows wrap round it, and each entry holds the
 * generation, or number of wraps, of the row that wrote it. Each class has a part of the table. In
 * a room that can grow, its later generations go round the parts of seven neighbours. With fewer
 * entries, rows that are in use at one moment would displace each other, and each would get several
 * pages. A fixed room does without: once it is full, the extra rows would only send more lanes to
 * the search.
 *
 * The only wait here is for the lane that is assigning the same row, and it is bounded. */
#ifndef UMARENA_KERNEL_ROWS_H
#define UMARENA_KERNEL_ROWS_H

#include "search.h"

enum {
    /* What a row may give in place of a record's address, beside UMA_K_DRAW_AGAIN. */
    UMA_K_NO_PAGE = 0,
    UMA_K_ROW_IS_BUSY = 1, /* another lane is assigning it a page */
    UMA_K_ROW_IS_MINE = 3  /* this lane has made it busy, and found no fresh page */
};

/* How badly a lane needs a page for a row. */
typedef enum uma_k_need {
    UMA_K_SOON,  /* for later tickets: it gets none if a lap is due or fresh pages are few */
    UMA_K_NOW,   /* it gets none if a lap is due */
    UMA_K_URGENT /* new laps have not helped, so it gets one in any case */
} uma_k_need_t;

/* A stripe's fields, which the fast path loads before it knows whether it needs them. */
typedef struct uma_k_rows {
    uint64_t *directory;
    uint32_t shift, stripe_mask, reach_mask;
} uma_k_rows_t;

typedef struct uma_k_entry {
    uint64_t *word;
    uint64_t generation; /* shifted as in the word */
} uma_k_entry_t;

UMA_K_FAST uma_k_rows_t uma_k_own_rows(const uma_heap_t *heap)
{
    const uma_stripe_t *stripe = &heap->stripes[uma_k_stripe()];
    const uma_k_rows_t rows = {stripe->directory, stripe->directory_shift, stripe->stripe_mask,
                               stripe->reach_mask};
    return rows;
}

UMA_K_FAST uma_bin_t *uma_k_own_bin(uma_heap_t *heap, uma_k_rows_t rows, uint32_t size_class)
{
    return &heap->bins[uma_k_stripe() & rows.stripe_mask][size_class];
}

UMA_STATIC_ASSERT((int)UMA_CLASSES % UMA_PARTS_IN_REACH == 0);

UMA_K_FAST uma_k_entry_t uma_k_row_entry(uma_k_rows_t rows, uint32_t size_class, uint32_t row)
{
    const uint32_t place = row * (rows.stripe_mask + 1) + (uma_k_stripe() & rows.stripe_mask);
    const uint32_t index = size_class << rows.shift ^ (place & rows.reach_mask);
    const uma_k_entry_t entry = {rows.directory + index, (uint64_t)(place >> rows.shift)
                                                             << UMA_GENERATION_SHIFT};
    return entry;
}

UMA_K_FAST uma_k_entry_t uma_k_ticket_entry(const uma_heap_t *heap, uint32_t size_class,
                                            uint64_t ticket)
{
    return uma_k_row_entry(uma_k_own_rows(heap), size_class,
                           (uint32_t)ticket / uma_class_blocks(size_class));
}

UMA_K_FAST uint64_t uma_k_entry_record(uma_k_entry_t entry, uint64_t value)
{
    value ^= entry.generation;
    return value >> UMA_GENERATION_SHIFT ? (uint64_t)UMA_K_NO_PAGE : value;
}

/* Starts the next lap if enough of this one's blocks have been freed. True if the ticket's lap is
 * over. */
UMA_K_FAST int uma_k_lap_ends(uma_bin_t *bin, uint64_t ticket, int has_fresh)
{
    const int64_t freed = (int64_t)uma_k_load64(&bin->freed), drawn = (uint32_t)ticket;
    if (uma_k_load64(&bin->cursor) >> 32 != ticket >> 32)
        return 1;
    if (freed <= 0 || !drawn || freed * 6 < UMA_K_LAP_FREE_SIXTHS * drawn)
        return 0;
    /* The clock is slow to read, so it is tested last. */
    if (has_fresh && freed * 6 < UMA_K_SHORT_LAP_FREE_SIXTHS * drawn &&
        uma_k_microseconds() - uma_k_load32(&bin->started) < UMA_K_SHORT_LAP_MICROSECONDS)
        return 0;
    const uint64_t next_lap = ((ticket >> 32) + 1) << 32;
    if (uma_k_max64(&bin->cursor, next_lap) < next_lap) {
        uma_k_add64(&bin->freed, (uint64_t)-freed);
        uma_k_store32(&bin->started, uma_k_microseconds());
    }
    return 1;
}

UMA_K_FAST uint32_t uma_k_rows_ahead(uint32_t size_class)
{
    return UMA_K_ROWS_AHEAD * (size_class + 1);
}

UMA_K_FAST uint64_t uma_k_publish_row(uma_heap_t *heap, uma_k_entry_t entry, uint32_t page)
{
    const uint64_t record = page == UMA_K_SET_IS_EMPTY ? 0 : (uintptr_t)uma_k_record(heap, page);
    uma_k_store64(entry.word, entry.generation | record);
    if (record)
        uma_k_note_changed(heap, page, page + 1);
    return record;
}

/* Gives the ticket's row a fresh page, or with UMA_K_SOON a row further on. Returns the page's
 * record, UMA_K_DRAW_AGAIN if the lap is over, or one of the values above. */
UMA_K_SLOW uint64_t uma_k_assign_row(uma_heap_t *heap, uint32_t size_class, uint64_t ticket,
                                     uma_k_need_t need)
{
    const uint32_t row = (uint32_t)ticket / uma_class_blocks(size_class) +
                         (need == UMA_K_SOON ? uma_k_rows_ahead(size_class) : 0);
    const uma_k_entry_t entry = uma_k_row_entry(uma_k_own_rows(heap), size_class, row);
    const uint64_t value = uma_k_load64(entry.word), held = uma_k_entry_record(entry, value);
    const int has_fresh = uma_k_has_fresh_pages(heap);
    if (need != UMA_K_URGENT &&
        uma_k_lap_ends(uma_k_own_bin(heap, uma_k_own_rows(heap), size_class), ticket, has_fresh))
        return UMA_K_DRAW_AGAIN;
    if (held)
        return held;
    if (need == UMA_K_SOON
            ? !has_fresh ||
                  uma_k_fresh_pages_left(uma_k_load64(&heap->pool.next_page)) < UMA_K_PAGES_TO_SPARE
            : !has_fresh && !uma_k_set_has_pages(heap, UMA_FREE_PAGES))
        return UMA_K_NO_PAGE;
    const uint64_t other = uma_k_cas64(entry.word, value, entry.generation | UMA_K_ROW_IS_BUSY);
    if (other != value)
        return uma_k_entry_record(entry, other);

    const uint32_t page = has_fresh ? uma_k_take_fresh_page(heap, size_class) : UMA_K_SET_IS_EMPTY;
    if (page == UMA_K_SET_IS_EMPTY && need != UMA_K_SOON)
        return UMA_K_ROW_IS_MINE;
    return uma_k_publish_row(heap, entry, page);
}

/* Must follow UMA_K_ROW_IS_MINE. It is a call of its own to keep the call chain short. */
UMA_K_SLOW uint64_t uma_k_assign_listed_page(uma_heap_t *heap, uint32_t size_class, uint64_t ticket)
{
    const uint32_t page = uma_k_take_listed_page(heap, size_class, 0);
    return uma_k_publish_row(heap, uma_k_ticket_entry(heap, size_class, ticket), page);
}

UMA_K_SLOW uint64_t uma_k_await_row(const uma_heap_t *heap, uint32_t size_class, uint64_t ticket)
{
    const uma_k_entry_t entry = uma_k_ticket_entry(heap, size_class, ticket);
    UMA_ROLLED
    for (uint32_t polls = 0; polls < UMA_K_POLLS; polls++) {
        const uint64_t record = uma_k_entry_record(entry, uma_k_load64(entry.word));
        if (record != UMA_K_ROW_IS_BUSY)
            return record;
        uma_k_pause();
    }
    return UMA_K_NO_PAGE;
}

/* Moves the cursor past a row whose page is full, or clears the entry of one whose page has left
 * the class. */
UMA_K_FAST void uma_k_skip_row(uma_heap_t *heap, const uma_record_t *record, uint64_t state,
                               uint32_t size_class, uint64_t ticket)
{
    const uint32_t blocks = uma_class_blocks(size_class);
    if (uma_state_class(state) == size_class) {
        uma_k_max64(&uma_k_own_bin(heap, uma_k_own_rows(heap), size_class)->cursor,
                    ticket - (uint32_t)ticket % blocks + blocks);
    } else {
        const uma_k_entry_t entry = uma_k_ticket_entry(heap, size_class, ticket);
        uma_k_cas64(entry.word, entry.generation | (uintptr_t)record, 0);
    }
}

/* For a lane whose ticket gave it a claim but no block. `state` is the page's just before that
 * claim. If the page was open the lane takes another block there, and otherwise it drops the
 * claim. */
UMA_K_SLOW uint64_t uma_k_use_or_drop_claim(uma_heap_t *heap, uma_record_t *record, uint64_t state,
                                            uint32_t size_class, uint64_t ticket)
{
    if (uma_page_is_open(state, size_class))
        return uma_k_block_for_claim(record, state);
    const uint32_t peers = uma_k_peers(uma_k_active_lanes(), (uintptr_t)record);
    if (uma_k_rank(peers))
        return UMA_K_DRAW_AGAIN;
    const uint64_t outcome = uma_k_after_dropping(record, uma_k_count_bits(peers));
    uma_k_skip_row(heap, record, state, size_class, ticket);
    return outcome;
}

#endif
