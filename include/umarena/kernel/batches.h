/* Keeps a warp's small blocks together. When only some of its lanes allocate at a time, as in a
 * search that collects its results, consecutive tickets go to unrelated warps. A host thread that
 * later follows one list would then miss its cache at every node. So a warp that keeps allocating
 * draws a batch of tickets ahead.
 *
 * A batch remembers its row's page. In a room that has grown during the launch, the directory is so
 * small that it may lose the row long before the warp has used the batch.
 *
 * Tickets are only hints (bins.h), so a batch that is stale, or lost in a race, costs only retries
 * and gaps. */
#ifndef UMARENA_KERNEL_BATCHES_H
#define UMARENA_KERNEL_BATCHES_H

#include "rows.h"

/* A batch's tickets are one word:
 *
 *     bits 54-63  a tag, made of the lap and the class
 *     bits 42-53  the tickets drawn under this tag, as far as they fit
 *     bits 32-41  the low bits of the first ticket after the batch
 *     bits  0-31  the next ticket
 */
enum {
    UMA_K_END_MASK = (1 << 10) - 1,
    UMA_K_USED_MASK = (1 << 12) - 1,
    UMA_K_END_SHIFT = 32,
    UMA_K_USED_SHIFT = 42,
    UMA_K_TAG_SHIFT = 54
};

/* Is set in a ticket that was drawn by an earlier call. No lap gets this high. */
#define UMA_K_FROM_BATCH ((uint64_t)1 << 63)

/* A whole warp gets a stretch of 32 blocks anyway, and a batch would cost its first draw a second
 * atomic. A room with one stripe is too small to leave gaps in. */
UMA_K_FAST int uma_k_uses_batch(uma_k_rows_t rows, uint32_t lanes, uint32_t size_class)
{
    return lanes != ~0u && size_class < UMA_K_BATCHED_CLASSES && rows.stripe_mask;
}

/* Several warps may map to one batch, but only if they have the same stripe. */
UMA_K_FAST uma_batch_t *uma_k_own_batch(uma_k_rows_t rows, uint32_t size_class)
{
    const uint32_t batches = uma_batch_count(rows.shift);
    const uint32_t warp =
        uma_k_thread_block() / UMA_STRIPES * uma_k_warps_in_block() + uma_k_warp();
    const uint32_t place =
        warp * UMA_STRIPES + uma_k_stripe() + size_class * (batches / UMA_K_BATCHED_CLASSES);
    return (uma_batch_t *)(void *)(rows.directory + (UMA_CLASSES << rows.shift)) +
           (place & (batches - 1));
}

/* How many tickets to draw, for a warp that has drawn `used` and needs `count` now. */
UMA_K_FAST uint32_t uma_k_batch_size(uint32_t size_class, uint32_t used, uint32_t count)
{
    const uint32_t most = uma_blocks_in(size_class, UMA_K_LARGEST_BATCH_BYTES),
                   share = used / UMA_K_USED_FOR_EACH_AHEAD, size = share < most ? share : most;
    return size < UMA_K_SMALLEST_BATCH || size < count * UMA_K_DRAWS_IN_A_BATCH ? count : size;
}

/* Returns the first of `count` consecutive tickets. */
UMA_K_FAST uint64_t uma_k_draw_from_batch(uma_k_rows_t rows, uint64_t *cursor, uint32_t size_class,
                                          uint32_t count)
{
    uint64_t *word = &uma_k_own_batch(rows, size_class)->tickets;
    const uint64_t batch = uma_k_add64(word, count), lap = uma_k_load64(cursor) >> 32;
    const uint64_t tag = (lap * UMA_K_BATCHED_CLASSES + size_class) << UMA_K_TAG_SHIFT;
    const int is_own = !((batch ^ tag) >> UMA_K_TAG_SHIFT);
    const uint32_t held = is_own ? ((batch >> UMA_K_END_SHIFT) - batch) & UMA_K_END_MASK : 0;
    /* The count has wrapped below zero if other lanes are already refilling the batch. */
    const int is_overdrawn = held * UMA_GRAIN > UMA_K_LARGEST_BATCH_BYTES;
    if (is_overdrawn)
        return uma_k_add64(cursor, count);
    if (held >= count)
        return UMA_K_FROM_BATCH | lap << 32 | (uint32_t)batch;

    uint32_t used = is_own ? batch >> UMA_K_USED_SHIFT & UMA_K_USED_MASK : 0;
    const uint32_t drawn = uma_k_batch_size(size_class, used, count);
    const uint64_t first = uma_k_add64(cursor, drawn);
    used = used + drawn < UMA_K_USED_MASK ? used + drawn : (uint32_t)UMA_K_USED_MASK;
    uma_k_store64(word, tag | (uint64_t)used << UMA_K_USED_SHIFT |
                            ((first + drawn) & UMA_K_END_MASK) << UMA_K_END_SHIFT |
                            ((uint32_t)first + count));
    return first;
}

/* The record of a batch's row. If the directory has lost that row, the batch is emptied: a new page
 * for the row would hold these few blocks and no others. */
UMA_K_FAST uint64_t uma_k_batch_record(uma_k_rows_t rows, uint32_t size_class, uint32_t row,
                                       int is_from_batch)
{
    uma_batch_t *batch = uma_k_own_batch(rows, size_class);
    const uma_k_entry_t copy = {&batch->row, (uint64_t)row << UMA_GENERATION_SHIFT};
    uint64_t record = is_from_batch ? uma_k_entry_record(copy, uma_k_load64(copy.word)) : 0;
    if (record)
        return record;
    const uma_k_entry_t entry = uma_k_row_entry(rows, size_class, row);
    record = uma_k_entry_record(entry, uma_k_load64(entry.word));
    if (record > UMA_K_ROW_IS_BUSY || !is_from_batch)
        uma_k_store64(copy.word, record > UMA_K_ROW_IS_BUSY ? copy.generation | record : 0);
    if (record || !is_from_batch)
        return record;
    uma_k_and64(&batch->tickets, ~(uint64_t)0 << UMA_K_USED_SHIFT);
    return UMA_K_DRAW_AGAIN;
}

/* For a leader that had to assign its row a page, or wait for one. Were the page left for the next
 * call to look up, a burst of new batches could push each other's rows out of the directory. */
UMA_K_SLOW void uma_k_remember_row(const uma_heap_t *heap, uint32_t lanes, uint32_t size_class,
                                   uint32_t ticket, uint64_t record)
{
    const uma_k_rows_t rows = uma_k_own_rows(heap);
    const uint64_t row = ticket / uma_class_blocks(size_class);
    if (uma_k_uses_batch(rows, lanes, size_class))
        uma_k_store64(&uma_k_own_batch(rows, size_class)->row,
                      row << UMA_GENERATION_SHIFT | record);
}

/* Whether this warp has been drawing batches of a class of which little has been freed. The free
 * blocks of its open pages are then mostly in other warps' batches. Taking those would scatter both
 * warps' lists, so the room should grow instead. */
UMA_K_SLOW int uma_k_should_spare_batches(uma_heap_t *heap, uint32_t size_class)
{
    if (size_class >= UMA_K_BATCHED_CLASSES)
        return 0;
    const uma_k_rows_t rows = uma_k_own_rows(heap);
    const uma_bin_t *bin = uma_k_own_bin(heap, rows, size_class);
    const uint64_t batch = uma_k_load64(&uma_k_own_batch(rows, size_class)->tickets);
    const uint64_t cursor = uma_k_load64(&bin->cursor);
    return batch >> UMA_K_TAG_SHIFT == size_class && batch >> UMA_K_USED_SHIFT & UMA_K_USED_MASK &&
           !(cursor >> 32) && uma_k_load64(&bin->freed) * UMA_K_BLOCKS_FOR_EACH_FREED <= cursor;
}

#endif
