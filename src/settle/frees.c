#include "settle/frees.h"

#include <string.h>

#include "core/mistakes.h"
#include "debug/redzones.h"
#include "gpu/directory.h"
#include "gpu/fetch.h"
#include "host/heap.h"
#include "host/marks.h"
#include "host/supply.h"
#include "pages/promised.h"
#include "settle/mark_words.h"

/* Writing zeroes over zeroes would still make the record's memory resident. */
static void clear_record(uma_record_t *record)
{
    static const uma_record_t blank;
    if (memcmp(record, &blank, sizeof blank) != 0)
        *record = blank;
}

/* Ends the promises on a slab's renewed blocks, and on those that have a bit in `freed`. */
static void end_promises(uma_arena_t *arena, uma_extent_t slab, size_t bytes, uint32_t freed)
{
    const uint64_t renewed = slab.segment->gpu->records[slab.first].renewed;
    for (uint32_t slot = 0; slot < uma_extent_bytes(slab) / bytes; slot++)
        if (renewed & uma_renewal_of(slot) || freed >> slot & 1)
            uma_end_promise(arena, uma_extent_address(slab) + slot * bytes, bytes);
}

/* A page that is not the kernels', where they may have freed or resized the host's blocks. */
static void apply_kernel_marks(uma_arena_t *arena, uma_segment_t *segment, size_t page)
{
    enum { BATCH = 256 };
    uma_record_t *record = &segment->gpu->records[page];
    const uma_chunk_t *chunk = &segment->chunks[page];
    if (record->renewed && chunk->role >= UMA_SLAB_PAGE && !chunk->place)
        end_promises(arena, uma_chunk_pages(chunk), uma_chunk_block_bytes(chunk), 0);
    void *blocks[BATCH + 32];
    size_t count = 0;
    for (size_t word = 0; word < UMA_PAGE_WORDS; word++) {
        for (uint32_t marks = record->bits[word]; marks; marks &= marks - 1)
            blocks[count++] = uma_page_address(segment, page) +
                              (word * 32 + (size_t)__builtin_ctz(marks)) * UMA_GRAIN;
        if (count >= BATCH || word == UMA_PAGE_WORDS - 1) {
            uma_give_for_kernels(arena, blocks, count);
            count = 0;
        }
    }
    clear_record(record);
}

static void vacate(uma_extent_t pages)
{
    for (size_t page = pages.first; page < pages.end; page++)
        pages.segment->gpu->records[page].state = 0;
    uma_add_to_sets(pages, UMA_FETCHED);
}

static bool clear_bit(uma_record_t *record, uint32_t slot)
{
    if (!uma_record_bit(record, slot))
        return false;
    record->bits[slot / 32] &= ~(1u << slot % 32);
    record->state--;
    return true;
}

/* `state` is the page's, and says that a block of so many bytes starts at that offset. False if the
 * block is not live. */
static bool free_kernel_block(uma_arena_t *arena, uma_extent_t page, uint64_t state,
                              uint32_t offset, size_t bytes)
{
    uma_record_t *record = &page.segment->gpu->records[page.first];
    if (uma_is_small(state))
        return clear_bit(record, uma_blocks_in(uma_state_class(state), offset));
    if (!uma_is_slab(state)) {
        vacate(uma_pages_at(page.segment, page.first, bytes >> UMA_PAGE_SHIFT));
        return true;
    }
    const uint32_t place = uma_place_in_slab(state);
    uma_add_to_sets(uma_pages_at(page.segment, page.first - place, 1), UMA_FETCHED);
    const bool was_live = clear_bit(record - place, uma_slot_in_slab(state, offset));
    arena->gpu->kernels.slabs.available[uma_state_slab_class(state)] += was_live;
    return was_live;
}

static void apply_host_mark(uma_arena_t *arena, uma_extent_t page, uint32_t offset)
{
    const uint64_t state = page.segment->gpu->records[page.first].state;
    char *address = uma_extent_address(page) + offset;
    const size_t bytes = uma_block_bytes(state, offset);
    if (!bytes || !free_kernel_block(arena, page, state, offset, bytes)) {
        const bool was_block = bytes || uma_kind(state) == UMA_VACANT;
        uma_block_mistake(arena, was_block ? UMA_NOT_LIVE : UMA_INTERIOR_POINTER, ARENA_ON_HOST,
                          address);
    } else if (arena->seal_flags) {
        /* The free itself may not have known the block's size. */
        uma_verify_freed_block(arena, address, bytes);
    }
}

static void apply_host_marks(uma_arena_t *arena, uma_extent_t page)
{
    uma_record_t *record = &page.segment->gpu->records[page.first];
    const bool is_plain = uma_is_small(record->state) && !arena->seal_flags;
    const uma_spacing_t spacing = uma_spacing_of(is_plain ? uma_state_class(record->state) : 0);
    for (uint32_t word = 0; word < UMA_BITMAP_WORDS; word++) {
        uint64_t marks = uma_mark_word(page.segment, page.first, word);
        if (marks && is_plain && uma_free_marked_blocks(record, spacing, word, marks))
            continue;
        for (; marks; marks &= marks - 1)
            apply_host_mark(arena, page,
                            (word * 64 + (uint32_t)__builtin_ctzll(marks)) * UMA_GRAIN);
    }
}

/* Ends the promises on the slab's freed and renewed blocks, and frees the slab if it is empty. */
static void review_slab(uma_arena_t *arena, uma_extent_t slab)
{
    const uma_record_t *record = &slab.segment->gpu->records[slab.first];
    const uint32_t slab_class = uma_state_slab_class(record->state),
                   blocks = uma_slab_blocks(slab_class);
    end_promises(arena, slab, uma_slab_block_bytes(slab_class), ~record->bits[0]);
    if (!uma_claims(record->state)) {
        arena->gpu->kernels.slabs.available[slab_class] -= blocks;
        vacate(slab);
    }
}

/* Sorts a kernel's page, run or slab into the used pages or the room. Returns its length in
 * pages. */
static size_t file_pages(uma_arena_t *arena, uma_segment_t *segment, size_t page)
{
    uma_record_t *record = &segment->gpu->records[page];
    const bool is_run = uma_kind(record->state) == UMA_RUN;
    const uma_extent_t pages = uma_pages_at(segment, page, uma_pages_from(record->state));
    if (uma_is_slab(record->state) && !uma_place_in_slab(record->state))
        review_slab(arena, pages);
    else if (is_run ? record->renewed : uma_kind(record->state) < UMA_SLAB)
        uma_end_promise(arena, uma_extent_address(pages), uma_extent_bytes(pages));
    if (is_run)
        arena->pages->longest_run = uma_max(arena->pages->longest_run, uma_extent_pages(pages));

    const uint64_t state = record->state;
    if (uma_page_is_free(state)) {
        for (size_t i = 0; i < uma_extent_pages(pages); i++)
            clear_record(&record[i]);
        uma_remove_from_sets(pages, UMA_KERNEL_USED);
        uma_add_to_sets(pages, UMA_ROOM);
        arena->gpu->kernels.directory.stale_pages += uma_is_small(state) != 0;
    } else {
        record->state = (state & ~(uint64_t)(UMA_CHANGED | UMA_LISTED)) |
                        (uma_has_space(state) ? UMA_LISTED_OPEN : 0);
        record->renewed = 0;
        uma_remove_from_sets(pages, UMA_ROOM);
        uma_add_to_sets(pages, UMA_KERNEL_USED | UMA_ONCE_USED);
    }
    return uma_extent_pages(pages);
}

void uma_apply_frees(uma_arena_t *arena)
{
    UMA_ASSERT(arena->gpu->kernels.upload_pending);
    UMA_EACH_EXTENT (pages, arena, .any = UMA_FETCHED, .none = UMA_KERNELS)
        for (size_t page = pages.first; page < pages.end; page++)
            apply_kernel_marks(arena, pages.segment, page);
    uma_return_idle_pages(arena);
    UMA_EACH_EXTENT (marked, arena, .any = UMA_MARKED) {
        for (size_t page = marked.first; page < marked.end; page++)
            apply_host_marks(arena, uma_pages_at(marked.segment, page, 1));
        uma_add_to_sets(marked, UMA_FETCHED);
        arena->gpu->kernels.directory.stale_pages += uma_extent_pages(marked);
    }
    uma_clear_marks(arena);

    UMA_EACH_EXTENT (pages, arena, .any = UMA_KERNELS, .all = UMA_FETCHED)
        for (size_t page = pages.first; page < pages.end;)
            page += file_pages(arena, pages.segment, page);
}

void uma_free_kernel_pages(uma_arena_t *arena)
{
    UMA_EACH_EXTENT (pages, arena, .any = UMA_FETCHED | UMA_KERNEL_USED) {
        for (size_t page = pages.first; page < pages.end; page++)
            clear_record(&pages.segment->gpu->records[page]);
        uma_add_to_sets(pages, UMA_FETCHED);
        arena->gpu->kernels.directory.stale_pages += uma_extent_pages(pages);
    }
    arena->gpu->kernels.slabs = (uma_slab_counts_t){0};
    uma_clear_marks(arena);
    uma_apply_frees(arena);
}
