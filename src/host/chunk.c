#include "host/chunk.h"

#include <string.h>

#include "base/tuning.h"
#include "gpu/spans.h"
#include "host/state.h"
#include "pages/holes.h"

/* Each power of two of block size, up to 1 KiB, has a table of its own with an array for every
 * page. Pages of like classes then share the system's pages, and most of the tables are never
 * touched. No array is shorter than a cache line, which threads would fight over. */
static uint8_t *liveness_for(const uma_chunk_t *chunk)
{
    enum { CACHE_LINE = 64 };
    const size_t blocks = uma_max(uma_classes[chunk->size_class].blocks, CACHE_LINE);
    const size_t length = (size_t)2 << (63 - __builtin_clzll(blocks - 1));
    return chunk->segment->liveness + (length - CACHE_LINE) * chunk->segment->page_count +
           length * uma_chunk_index(chunk);
}

/* The pages on which its blocks start. */
static size_t described_pages(const uma_chunk_t *chunk)
{
    return chunk->role == UMA_SLAB_PAGE ? chunk->pages : 1;
}

void uma_label_chunk(uma_chunk_t *chunk)
{
    const bool goes_back = uma_classes[chunk->size_class].bytes >= UMA_SMALLEST_REMOTE_FREE ||
                           uma_shard_number(chunk) / 2 == UMA_COMMON_SHARD / 2;
    for (size_t place = 0; place < described_pages(chunk); place++) {
        uma_map_entry_t *entry = uma_entry_of(uma_chunk_address(chunk) + place * UMA_PAGE_BYTES);
        atomic_store_explicit(&entry->liveness,
                              chunk->role == UMA_SMALL_PAGE ? liveness_for(chunk)
                                                            : chunk[place].liveness,
                              memory_order_relaxed);
        atomic_store_explicit(&entry->preferred_shard,
                              goes_back ? uma_shard_number(chunk) : UMA_NO_SHARD,
                              memory_order_relaxed);
        atomic_store_explicit(&entry->label, uma_label_for(chunk), memory_order_relaxed);
    }
}

uint8_t *uma_liveness_of(uma_chunk_t *chunk, const void *address)
{
    if (chunk->role == UMA_RUN_HEAD)
        return uma_offset_in_page(address) ? NULL : chunk->liveness;
    if (chunk->role == UMA_NO_ROLE)
        return NULL;
    const uma_class_t *shape = &uma_classes[chunk->size_class];
    const uint32_t offset = (uint32_t)((const char *)address - uma_chunk_address(chunk));
    return offset % shape->bytes == 0 && offset / shape->bytes < shape->blocks
               ? uma_liveness_at(uma_entry_of(address), address, shape->starts)
               : NULL;
}

/* What kernels are told of one of those pages. */
static uint64_t state_of(const uma_chunk_t *chunk, uint32_t place)
{
    if (chunk->role == UMA_SLAB_PAGE)
        return uma_slab_state(chunk->size_class - UMA_FIRST_SLAB_CLASS, place);
    return chunk->role == UMA_RUN_HEAD ? uma_run_state(chunk->pages)
                                       : uma_small_state(0, chunk->size_class, 0);
}

uma_chunk_t *uma_open_chunk(uma_extent_t pages, uint32_t size_class, uint8_t shard, bool is_zero)
{
    uma_segment_t *segment = pages.segment;
    uma_chunk_t *chunk = &segment->chunks[pages.first];
    UMA_ASSERT(chunk->role == UMA_NO_ROLE && !chunk->few_taken);
    chunk->segment = segment;
    chunk->pages = (uint32_t)uma_extent_pages(pages);
    chunk->used = 0;
    chunk->size_class = (uint8_t)size_class;
    chunk->first_open_word = 0;
    chunk->role = size_class < UMA_CLASSES        ? UMA_SMALL_PAGE
                  : uma_is_slab_class(size_class) ? UMA_SLAB_PAGE
                                                  : UMA_RUN_HEAD;
    atomic_store_explicit(&chunk->shard, shard, memory_order_relaxed);
    for (uint32_t place = 0; place < described_pages(chunk); place++) {
        chunk[place].role = chunk->role;
        chunk[place].place = (uint8_t)place;
        memset(chunk[place].liveness, is_zero ? UMA_FRESH : UMA_FREED, sizeof chunk->liveness);
        uma_publish_shape(segment, pages.first + place, state_of(chunk, place));
    }
    if (size_class != UMA_NO_CLASS)
        uma_label_chunk(chunk);
    return chunk;
}

void uma_close_chunk(uma_chunk_t *chunk)
{
    for (size_t place = described_pages(chunk); place-- > 0;) {
        if (chunk->size_class != UMA_NO_CLASS)
            uma_set_label(uma_chunk_address(chunk) + place * UMA_PAGE_BYTES, 0);
        chunk[place].role = UMA_NO_ROLE;
        chunk[place].place = 0;
        memset(chunk[place].liveness, UMA_FREED, sizeof chunk->liveness);
        uma_publish_shape(chunk->segment, uma_chunk_index(chunk) + place, 0);
    }
    atomic_store_explicit(&chunk->shard, UMA_NO_SHARD, memory_order_relaxed);
}

char *uma_open_run(uma_extent_t pages)
{
    uma_chunk_t *run = uma_open_chunk(pages, UMA_NO_CLASS, UMA_NO_SHARD, false);
    run->few_taken = run->used = 1;
    run->liveness[0] = UMA_LIVE;
    return uma_extent_address(pages);
}

/* Such a run is full, and so is in none of its shard's lists. */
uma_extent_t uma_close_run(uma_chunk_t *run)
{
    uma_shard_t *shard = run->segment->arena->host->shards[uma_shard_number(run)];
    if (shard)
        shard->pages -= run->pages;
    run->few_taken = 0;
    uma_close_chunk(run);
    return uma_chunk_pages(run);
}

void uma_return_pages(uma_arena_t *arena, uma_extent_t pages)
{
    const bool may_be_in_use = uma_is_on_trip(arena) && !uma_in_sets(pages, UMA_LATE);
    uma_remove_from_sets(pages, UMA_HOST_USED | UMA_LATE);
    if (may_be_in_use)
        uma_add_to_sets(pages, UMA_HELD_BACK);
    else
        uma_add_hole(pages);
}

void uma_take_from_chunk(uma_chunk_t *chunk, void **end, size_t count)
{
    const size_t bytes = uma_chunk_block_bytes(chunk);
    uint64_t *bits = uma_taken_bits(chunk);
    char *const start = uma_chunk_address(chunk);
    void **const last = end - count;
    /* The lowest clear bits all stand for blocks, as `count` of those are free. */
    for (size_t word = chunk->first_open_word; end != last; word++) {
        char *const first = start + word * 64 * bytes;
        uint64_t clear = ~bits[word];
        for (; clear && end != last; clear &= clear - 1)
            *--end = first + (size_t)__builtin_ctzll(clear) * bytes;
        bits[word] = ~clear;
        chunk->first_open_word = (uint8_t)word;
    }
    chunk->used = (uint16_t)(chunk->used + count);
}

size_t uma_give_to_chunk(uma_chunk_t *chunk, void *const *blocks, size_t count, uma_bad_free_t *bad)
{
    const uma_class_t shape = uma_classes[chunk->size_class];
    const uintptr_t start = (uintptr_t)uma_chunk_address(chunk);
    const size_t chunk_bytes = (size_t)shape.pages << UMA_PAGE_SHIFT;
    uint64_t *bits = uma_taken_bits(chunk);
    UMA_ASSERT((uintptr_t)blocks[0] - start < chunk_bytes);

    /* Neighbours share a word, which stays in a register between them. */
    size_t done = 0, used = chunk->used, word = chunk->first_open_word, first_open = word;
    uint64_t taken = bits[word];
    for (; done < count && (uintptr_t)blocks[done] - start < chunk_bytes; done++) {
        const size_t slot = uma_slot_at(&shape, (uintptr_t)blocks[done] - start);
        const uint64_t bit = (uint64_t)1 << slot % 64;
        if (slot / 64 != word) {
            bits[word] = taken;
            word = slot / 64;
            taken = bits[word];
            first_open = uma_min(first_open, word);
        }
        if (__builtin_expect(
                !(taken & bit) || start + slot * shape.bytes != (uintptr_t)blocks[done], 0)) {
            uma_note_bad_free(bad, blocks[done], UMA_NOT_LIVE);
            continue;
        }
        taken ^= bit;
        used--;
    }
    bits[word] = taken;
    chunk->used = (uint16_t)used;
    chunk->first_open_word = (uint8_t)first_open;
    return done;
}
