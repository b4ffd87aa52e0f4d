#include "saved/heap.h"

#include <errno.h>
#include <string.h>
#include <umarena/kernel/trailer.h>

#include "gpu/state.h"
#include "host/heap.h"
#include "host/supply.h"
#include "host/walk.h"
#include "pages/holes.h"
#include "pages/promised.h"

_Static_assert((int)UMA_FILE_STEP == (int)UMA_ADDRESS_STEP && UMA_HANDLE_DISTANCE == 1 << 20 &&
                   (int)UMA_FILE_PAGE == (int)UMA_PAGE_BYTES &&
                   (int)UMA_FILE_MAX_RANGES == (int)UMA_MAX_SEGMENTS &&
                   UMA_FILE_MAX_SLOTS == UMA_PAGE_BYTES / UMA_GRAIN,
               "if the allocator departs from version 1, this file must make up the difference");

/* ---- Saving ---- */

static uma_file_promise_t promise_of(const char *block)
{
    const arena_promise_t promise = uma_promise_of(block);
    if (promise == ARENA_DEVICE_SCRATCH)
        return UMA_FILE_SCRATCH;
    return promise == ARENA_KERNELS_ONLY_READ ? UMA_FILE_READ_ONLY : UMA_FILE_NO_PROMISE;
}

static arena_status_t append_row(uma_file_map_t *map, const uma_page_use_t *use)
{
    uma_segment_t *segment = use->pages.segment;
    const uma_file_row_t row = {(uintptr_t)uma_extent_address(use->pages), use->block_bytes,
                                (uint32_t)(uma_extent_bytes(use->pages) / use->block_bytes),
                                segment->arena->seal_flags ||
                                    uma_in_sets(use->pages, UMA_PROMISED)};
    uint64_t bits[UMA_BITMAP_WORDS] = {1};
    if (row.slots > 1)
        memcpy(bits,
               use->side == ARENA_ON_HOST
                   ? (const void *)uma_taken_bits(&segment->chunks[use->pages.first])
                   : (const void *)segment->gpu->records[use->pages.first].bits,
               uma_row_words(&row) * sizeof *bits);

    map->header.rows++;
    UMA_TRY(uma_append_to_map(map, &row, sizeof row));
    UMA_TRY(uma_append_to_map(map, bits, uma_row_words(&row) * sizeof *bits));
    for (size_t slot = 0; row.has_notes && slot < row.slots; slot++) {
        const char *block = uma_extent_address(use->pages) + slot * use->block_bytes;
        const uint64_t note = uma_note_of(use->block_bytes, promise_of(block));
        if (uma_bit_is_set(bits, slot))
            UMA_TRY(uma_append_to_map(map, &note, sizeof note));
    }
    return ARENA_OK;
}

/* The steps from the segment's first block to its last, as far as the segment reaches. The free
 * pages in them are kept, or each round of loading and saving would need a new segment. */
static uma_file_range_t range_of(uma_segment_t *segment)
{
    size_t first = SIZE_MAX, end = 0;
    UMA_EACH_EXTENT_IN (used, segment, .any = UMA_USED) {
        first = uma_min(first, uma_extent_offset(used) / UMA_FILE_STEP * UMA_FILE_STEP);
        end = uma_round_up(used.end << UMA_PAGE_SHIFT, UMA_FILE_STEP);
    }
    return (uma_file_range_t){(uintptr_t)segment->memory.base + first,
                              uma_min(end, segment->memory.bytes) - first};
}

/* The lowest segment above `last` that has a block, or NULL. */
static uma_segment_t *next_segment(const uma_arena_t *arena, const uma_segment_t *last)
{
    uma_segment_t *next = NULL;
    UMA_EACH_SEGMENT (whole, arena) {
        const char *base = whole.segment->memory.base;
        if ((!last || base > last->memory.base) && (!next || base < next->memory.base) &&
            uma_in_sets(whole, UMA_USED))
            next = whole.segment;
    }
    return next;
}

arena_status_t uma_describe_heap(const uma_arena_t *arena, uma_file_map_t *map)
{
    for (uma_segment_t *segment = NULL; (segment = next_segment(arena, segment));) {
        const uma_file_range_t range = range_of(segment);
        map->header.ranges++;
        UMA_TRY(uma_append_to_map(map, &range, sizeof range));
    }
    for (uma_segment_t *segment = NULL; (segment = next_segment(arena, segment));)
        for (uma_page_use_t use = {.pages = {segment, 0, 0}};
             uma_next_page_use(arena, &use) && use.pages.segment == segment;)
            UMA_TRY(append_row(map, &use));
    return ARENA_OK;
}

/* ---- Loading ---- */

static bool is_run(const uma_file_row_t *row)
{
    return row->slots == 1 && row->slot_bytes % UMA_PAGE_BYTES == 0;
}

/* UMA_NO_CLASS if no small page or slab has the row's shape. */
static uint32_t class_of(const uma_file_row_t *row)
{
    for (uint32_t size_class = 0; size_class < UMA_FIRST_RUN_CLASS; size_class++)
        if (uma_classes[size_class].bytes == row->slot_bytes &&
            uma_classes[size_class].blocks == row->slots)
            return size_class;
    return UMA_NO_CLASS;
}

arena_status_t uma_require_known_rows(const uma_file_map_t *map)
{
    uma_prepare_classes();
    for (size_t i = 0; i < map->header.rows; i++)
        if (!is_run(map->entries[i].row) && class_of(map->entries[i].row) == UMA_NO_CLASS)
            return uma_with_errno(EILSEQ, uma_fail(ARENA_ERR_UNSUPPORTED,
                                                   "the saved arena has sizes of block that only a "
                                                   "newer library makes: upgrade umarena"));
    return ARENA_OK;
}

/* A block from an ordinary arena fills its slot, and so goes without a redzone. */
static void seal_blocks(uma_arena_t *arena, uma_file_row_t *row)
{
    UMA_EACH_FILE_BLOCKS (blocks, row) {
        if (blocks.note && blocks.bytes + UMA_SEALED_EXTRA <= row->slot_bytes)
            uma_seal(blocks.address, row->slot_bytes, blocks.bytes);
        else
            arena->seal_flags |= UMA_SOME_UNSEALED;
    }
}

/* A small page's liveness bytes are an array, so neighbours are marked together. */
static void mark_live(uma_chunk_t *chunk, const uma_file_blocks_t *blocks, size_t slot_bytes)
{
    const size_t count = blocks->note ? 1 : blocks->bytes / slot_bytes;
    if (chunk->role == UMA_SMALL_PAGE)
        memset(uma_liveness_of(chunk, blocks->address), UMA_LIVE, count);
    else
        for (size_t i = 0; i < count; i++)
            *uma_liveness_of(chunk, blocks->address + i * slot_bytes) = UMA_LIVE;
}

static void open_chunk(const uma_arena_t *arena, uma_file_row_t *row, uma_extent_t pages)
{
    uma_shard_t *shard = arena->host->shards[UMA_COMMON_SHARD];
    uma_lock_shard(shard);
    uma_chunk_t *chunk = uma_open_chunk(pages, class_of(row), shard->number, false);
    memcpy(uma_taken_bits(chunk), row->bits, uma_row_words(row) * sizeof *row->bits);
    chunk->used = (uint16_t)uma_row_blocks(row);
    UMA_EACH_FILE_BLOCKS (blocks, row)
        mark_live(chunk, &blocks, row->slot_bytes);
    if (chunk->used < row->slots)
        uma_link_chunk(&shard->lists[chunk->size_class].open, chunk);
    shard->pages += chunk->pages;
    uma_unlock_shard(shard);
}

size_t uma_adopt_row(uma_arena_t *arena, uma_file_row_t *row, uma_segment_t *segment, size_t hole)
{
    const uma_extent_t pages = uma_pages_under(segment, (const char *)(uintptr_t)row->address,
                                               row->slots * row->slot_bytes);
    if (arena->seal_flags)
        seal_blocks(arena, row);
    uma_use_pages(arena, uma_hole_at(segment, hole), pages, false);
    if (is_run(row))
        uma_open_run(pages);
    else
        open_chunk(arena, row, pages);
    return pages.end;
}
