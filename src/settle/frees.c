#include "settle/frees.h"

#include <string.h>

#include "core/mistakes.h"
#include "debug/redzones.h"
#include "gpu/fetch.h"
#include "host/heap.h"
#include "host/marks.h"
#include "pages/promised.h"

/* Zeroing a record that is zero would still make it resident. */
static void clear_record(uma_record_t *record)
{
    static const uma_record_t blank;
    if (memcmp(record, &blank, sizeof blank) != 0)
        *record = blank;
}

/* A page that is not the kernels', where they may have freed or resized the host's blocks. */
static void apply_kernel_marks(uma_arena_t *arena, uma_segment_t *segment, size_t page)
{
    uma_record_t *record = &segment->gpu->records[page];
    const uma_unit_t *unit = &segment->units[page];
    if (record->renewed && unit->role >= UMA_SLAB_PAGE && !unit->place) {
        const size_t bytes = uma_unit_block_bytes(unit);
        for (size_t slot = 0; slot * bytes < (size_t)unit->pages << UMA_PAGE_SHIFT; slot++)
            if (record->renewed >> slot & 1)
                uma_end_promise(arena, uma_unit_address(unit) + slot * bytes, bytes);
    }
    for (size_t word = 0; word < UMA_PAGE_WORDS; word++)
        for (uint32_t marks = record->bits[word]; marks; marks &= marks - 1)
            uma_give_block(arena,
                           uma_page_address(segment, page) +
                               (word * 32 + (size_t)__builtin_ctz(marks)) * UMA_GRAIN,
                           ARENA_ON_DEVICE);
    clear_record(record);
}

/* Returns the block's size, or 0 if no live block starts at that offset. */
static size_t free_kernel_block(uma_extent_t page, uint32_t offset)
{
    uma_record_t *record = &page.segment->gpu->records[page.first];
    const size_t bytes = uma_block_bytes(record->state, offset);
    if (bytes && uma_is_small(record->state)) {
        const uint32_t slot = uma_blocks_in(uma_state_class(record->state), offset);
        if (!uma_record_bit(record, slot))
            return 0;
        record->bits[slot / 32] &= ~(1u << slot % 32);
        record->state--;
    } else if (bytes) {
        const uma_extent_t run = uma_pages_at(page.segment, page.first, bytes >> UMA_PAGE_SHIFT);
        for (size_t i = 0; i < uma_extent_pages(run); i++)
            record[i].state = 0;
        uma_add_to_sets(run, UMA_FETCHED);
    }
    return bytes;
}

static void apply_host_marks(uma_arena_t *arena, uma_extent_t page)
{
    const uma_record_t *record = &page.segment->gpu->records[page.first];
    for (uint32_t word = 0; word < UMA_BITMAP_WORDS; word++)
        for (uint64_t marks = uma_mark_word(page.segment, page.first, word); marks;
             marks &= marks - 1) {
            const uint32_t offset = (word * 64 + (uint32_t)__builtin_ctzll(marks)) * UMA_GRAIN;
            char *address = uma_extent_address(page) + offset;
            const size_t bytes = free_kernel_block(page, offset);
            if (!bytes) {
                const bool was_block =
                    uma_kind(record->state) == UMA_VACANT || uma_block_bytes(record->state, offset);
                uma_block_mistake(arena, was_block ? UMA_NOT_LIVE : UMA_INTERIOR_POINTER,
                                  ARENA_ON_HOST, address);
            } else if (arena->seal_flags) {
                /* The free itself may not have known the block's size. */
                uma_verify_freed_block(arena, address, bytes);
            }
        }
}

/* Files a kernel's page, or run of pages, as used or as room. Returns how many pages. */
static size_t file_pages(uma_arena_t *arena, uma_segment_t *segment, size_t page)
{
    uma_record_t *record = &segment->gpu->records[page];
    const uint64_t state = record->state;
    const bool is_run = uma_kind(state) == UMA_RUN;
    const uma_extent_t pages = uma_pages_at(segment, page, is_run ? uma_run_pages(state) : 1);
    if (!is_run || record->renewed)
        uma_end_promise(arena, uma_extent_address(pages), uma_extent_bytes(pages));
    if (is_run)
        arena->pages->widest_run = uma_max(arena->pages->widest_run, uma_extent_pages(pages));

    if (uma_page_is_free(state)) {
        clear_record(record);
        uma_remove_from_sets(pages, UMA_KERNEL_USED);
        uma_add_to_sets(pages, UMA_ROOM);
        arena->gpu->kernels.directory.stale_pages += uma_is_small(state);
    } else {
        const bool is_open = uma_is_small(state) && uma_page_is_open(state, uma_state_class(state));
        record->state =
            (state & ~(uint64_t)(UMA_CHANGED | UMA_LISTED)) | (is_open ? UMA_LISTED_OPEN : 0);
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
    uma_clear_marks(arena);
    uma_apply_frees(arena);
}
