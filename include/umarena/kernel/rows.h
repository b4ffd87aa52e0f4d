/* A bin's pages stand in rows, which are opened as its tickets reach them. When enough has been
 * freed, the bin starts another lap over its rows instead. These are the slow paths of bins.h.
 *
 * The directory says which page a row has. It is only advice, as a claim checks the page's state:
 * an entry may be stale, lost or overwritten, and the page is still found through its class's set.
 * So the directory can be small. Rows wrap round it, and an entry counts only for the *generation*
 * of rows that wrote it.
 *
 * The one wait here is for the lane that is opening the same row, and is bounded. */
#ifndef UMARENA_KERNEL_ROWS_H
#define UMARENA_KERNEL_ROWS_H

#include "search.h"

enum {
    /* What a row may give in place of a record's address, beside UMA_K_DRAW_AGAIN. */
    UMA_K_NO_PAGE = 0,
    UMA_K_ROW_IS_BUSY = 1,
    UMA_K_ROW_IS_MINE = 3, /* this lane has made it busy, and found no fresh page */
    UMA_K_PAGES_TO_SPARE = 128,
    UMA_K_HASTY_MICROSECONDS = 100,
    /* Rows of blocks up to 512 bytes fill faster than they open, so scouts open them ahead: by this
     * many rows for each class, which is about the tickets that a GPU has in flight. */
    UMA_K_SCOUTED_CLASSES = 16,
    UMA_K_SCOUTED_ROWS = 6
};

typedef enum uma_k_need {
    UMA_K_SOON,  /* for later tickets: unless a lap is due or fresh pages are few */
    UMA_K_NOW,   /* unless a lap is due */
    UMA_K_URGENT /* laps have not helped */
} uma_k_need_t;

/* A stripe's fields, which the fast path loads before it knows whether it needs them. */
typedef struct uma_k_rows {
    uint64_t *directory;
    uint32_t shift, stripe_mask;
} uma_k_rows_t;

typedef struct uma_k_entry {
    uint64_t *word;
    uint64_t generation; /* in its place, above the address */
} uma_k_entry_t;

UMA_K_FAST uma_k_rows_t uma_k_own_rows(const uma_heap_t *heap)
{
    const uma_stripe_t *stripe = &heap->stripes[uma_k_stripe()];
    const uma_k_rows_t rows = {stripe->directory, stripe->directory_shift, stripe->stripe_mask};
    return rows;
}

UMA_K_FAST uma_bin_t *uma_k_own_bin(uma_heap_t *heap, uma_k_rows_t rows, uint32_t size_class)
{
    return &heap->bins[uma_k_stripe() & rows.stripe_mask][size_class];
}

UMA_K_FAST uma_k_entry_t uma_k_row_entry(uma_k_rows_t rows, uint32_t size_class, uint32_t row)
{
    const uint32_t place = row * (rows.stripe_mask + 1) + (uma_k_stripe() & rows.stripe_mask);
    const uma_k_entry_t entry = {
        rows.directory + (size_class << rows.shift | (place & ((1u << rows.shift) - 1))),
        (uint64_t)(place >> rows.shift) << UMA_GENERATION_SHIFT};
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

/* Starts the next lap if a third of this one's blocks have been freed. Laps that follow each other
 * within moments come round to blocks that are still in use, so while pages are plentiful those
 * wait for five in six. */
UMA_K_FAST int uma_k_lap_ends(uma_bin_t *bin, uint64_t ticket, int has_fresh)
{
    const int64_t freed = (int64_t)uma_k_load64(&bin->freed), drawn = (uint32_t)ticket;
    if (uma_k_load64(&bin->cursor) >> 32 != ticket >> 32)
        return 1;
    if (freed <= 0 || !drawn || freed * 3 < drawn)
        return 0;
    /* The clock is slow to read, so few lanes may get this far. */
    if (has_fresh && freed * 6 < 5 * drawn &&
        uma_k_microseconds() - uma_k_load32(&bin->started) < UMA_K_HASTY_MICROSECONDS)
        return 0;
    const uint64_t next_lap = ((ticket >> 32) + 1) << 32;
    if (uma_k_max64(&bin->cursor, next_lap) < next_lap) {
        uma_k_add64(&bin->freed, (uint64_t)-freed);
        uma_k_store32(&bin->started, uma_k_microseconds());
    }
    return 1;
}

/* A scout delays its warp. So where rows are short, several lanes of one warp open a row each. */
UMA_K_FAST uint32_t uma_k_scouts_in_a_warp(uint32_t size_class)
{
    return size_class < 3 ? 1 : size_class < 7 ? 4 : 16;
}

UMA_K_FAST uint32_t uma_k_rows_ahead(uint32_t size_class)
{
    return UMA_K_SCOUTED_ROWS * (size_class + 1) +
           (uma_k_lane() & (uma_k_scouts_in_a_warp(size_class) - 1));
}

UMA_K_FAST uint64_t uma_k_publish_row(uma_heap_t *heap, uma_k_entry_t entry, uint32_t page)
{
    const uint64_t record = page == UMA_K_SET_IS_EMPTY ? 0 : (uintptr_t)uma_k_record(heap, page);
    uma_k_store64(entry.word, entry.generation | record);
    if (record)
        uma_k_note_changed(heap, page, page + 1);
    return record;
}

UMA_K_SLOW uint64_t uma_k_open_row(uma_heap_t *heap, uint32_t size_class, uint64_t ticket,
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

/* After UMA_K_ROW_IS_MINE. */
UMA_K_SLOW uint64_t uma_k_fill_row(uma_heap_t *heap, uint32_t size_class, uint64_t ticket)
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

/* Moves the cursor past a page that is full, or forgets one that has left the class. */
UMA_K_FAST void uma_k_pass_row(uma_heap_t *heap, const uma_record_t *record, uint64_t state,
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
 * claim, which is redeemed if it is good and dropped if not. */
UMA_K_SLOW uint64_t uma_k_settle_claim(uma_heap_t *heap, uma_record_t *record, uint64_t state,
                                       uint32_t size_class, uint64_t ticket)
{
    if (uma_page_is_open(state, size_class))
        return uma_k_redeem_claim(record, state);
    const uint32_t peers = uma_k_peers(uma_k_active_lanes(), (uintptr_t)record);
    if (uma_k_rank(peers))
        return UMA_K_DRAW_AGAIN;
    const uint64_t outcome = uma_k_after_dropping(record, uma_k_count_bits(peers));
    uma_k_pass_row(heap, record, state, size_class, ticket);
    return outcome;
}

#endif
