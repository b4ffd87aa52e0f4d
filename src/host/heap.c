#include "host/heap.h"

#include <string.h>

#include "core/mistakes.h"
#include "gpu/scope.h"
#include "host/late.h"
#include "host/marks.h"
#include "host/supply.h"
#include "pages/growth.h"
#include "pages/holes.h"
#include "pages/promised.h"

arena_status_t uma_require_may_allocate(const uma_arena_t *arena, uma_caller_t caller)
{
    if (!arena->lost && uma_host_is_shut_out(arena) &&
        !(caller == UMA_BY_HOOK && !uma_lacks_concurrent_access(arena)))
        return uma_fail(
            ARENA_ERR_OWNER,
            "the host cannot allocate in %s while the GPU %s it: call "
            "arena_to_host() first, or arena_alloc_async() for a block that only kernels need yet",
            arena->title, uma_gpus_verb(arena->owner));
    return uma_require_not_lost(arena);
}

/* NULL for a run of no shard. A chunk changes its shard only under the arena's lock while it has a
 * taken block, but an empty one may be closed at any time, so look again once this is locked. */
static uma_shard_t *shard_of(const uma_arena_t *arena, const uma_chunk_t *chunk)
{
    return arena->host->shards[uma_shard_number(chunk)];
}

/* ---- Taking ---- */

static arena_status_t take_of_class(uma_arena_t *arena, uma_cache_t *cache, uint32_t size_class,
                                    uma_block_t *block)
{
    void *address = NULL;
    const arena_status_t status = uma_supply_block(arena, cache, size_class, &address);
    if (address)
        *block = uma_hand_out(uma_slot_for(address, size_class), size_class);
    return status;
}

static bool is_time_for_slabs(uma_arena_t *arena, uint32_t size_class)
{
    uint8_t *count = &arena->host->blocks_before_slabs[size_class - UMA_FIRST_SLAB_CLASS];
    if (*count == UMA_BLOCKS_BEFORE_SLABS)
        return true;
    ++*count;
    return false;
}

arena_status_t uma_take_block(uma_arena_t *arena, uma_cache_t *cache, size_t bytes,
                              size_t alignment, uma_block_t *block)
{
    *block = (uma_block_t){0};
    if (cache)
        uma_return_kept_run(cache);
    uint32_t size_class = uma_host_class_of(bytes, alignment);
    if (uma_is_slab_class(size_class)) {
        /* Where a slab does not fit, the block alone still may. */
        const arena_status_t status = !cache || is_time_for_slabs(arena, size_class)
                                          ? take_of_class(arena, cache, size_class, block)
                                          : ARENA_ERR_OUT_OF_MEMORY;
        if (status != ARENA_ERR_OUT_OF_MEMORY)
            return status;
        size_class = uma_plain_class_of(bytes);
    }
    if (size_class != UMA_NO_CLASS)
        return take_of_class(arena, cache, size_class, block);

    uma_extent_t pages = {0};
    bool is_zero = false;
    const arena_status_t status =
        uma_supply_pages(arena, uma_pages_for(bytes), uma_pages_for(alignment),
                         uma_is_on_trip(arena), &pages, &is_zero);
    if (!status)
        *block = (uma_block_t){uma_open_run(pages), uma_extent_bytes(pages), is_zero};
    if (cache)
        uma_enable_cache(cache);
    return status;
}

/* ---- Resizing ---- */

/* Whether a hole reaches from a run's end to page `end`, once spare pages there have joined it. */
static bool clear_the_way(uma_arena_t *arena, uma_extent_t run, size_t end)
{
    uma_shard_t *shard = arena->host->shards[uma_holder_at(run.segment, run.end)];
    if (shard) {
        uma_lock_shard(shard);
        const uma_extent_t spare = uma_listed_at(run.segment, run.end, shard->number);
        if (spare.segment && uma_max(spare.end, uma_hole_at(run.segment, spare.end).end) >= end)
            uma_return_spare(arena, shard, spare);
        uma_unlock_shard(shard);
    }
    return uma_hole_at(run.segment, run.end).end >= end;
}

/* Whether the run can have `count` pages without a copy. If those are more, a hole with the rest
 * then follows *run, which may have moved with its segment. */
static bool prepare_resize(uma_chunk_t *chunk, size_t count, uma_extent_t *run)
{
    /* What is left of an oversize run would keep its dedicated segment, as any small block would.
     */
    if (count <= chunk->pages)
        return uma_is_oversize(count) || count >= run->segment->shortest_run;
    if (clear_the_way(run->segment->arena, *run, run->first + count))
        return true;
    uma_segment_t *larger = uma_shard_number(chunk) == UMA_NO_SHARD && uma_is_oversize(count)
                                ? uma_regrow(*run, count)
                                : NULL;
    if (larger)
        run->segment = larger;
    return larger != NULL;
}

/* A resized run leaves its shard, as it no longer has the length of its class. */
void *uma_resize_run(uma_arena_t *arena, void *block, size_t bytes)
{
    uma_segment_t *segment = uma_segment_of(block);
    uma_chunk_t *chunk = uma_chunk_at(segment, block);
    const bool is_late = uma_page_in_sets(segment, uma_page_of(segment, block), UMA_LATE);
    if (chunk->role != UMA_RUN_HEAD || bytes <= UMA_MAX_SMALL || is_late != uma_is_on_trip(arena))
        return NULL;
    uma_extent_t run = uma_chunk_pages(chunk);
    const size_t end = run.first + uma_pages_for(bytes);
    const uint8_t travelled = chunk->liveness[0] & UMA_TRAVELLED;
    if (!prepare_resize(chunk, end - run.first, &run))
        return NULL;

    if (run.segment == segment)
        uma_close_run(chunk);
    if (end > run.end)
        uma_use_pages(arena, uma_hole_at(run.segment, run.end),
                      (uma_extent_t){run.segment, run.end, end}, is_late);
    else if (end < run.end)
        uma_return_pages(arena, (uma_extent_t){run.segment, end, run.end});
    block = uma_open_run((uma_extent_t){run.segment, run.first, end});
    run.segment->chunks[run.first].liveness[0] |= travelled;
    return block;
}

/* ---- Any block ---- */

/* Whether the page has a block of the host's. A shard's idle pages look as if they had, until it
 * returns them. */
static bool holds_a_block(uma_segment_t *segment, size_t page)
{
    if (!uma_page_in_sets(segment, page, UMA_HOST_USED))
        return false;
    uma_return_idle_pages(segment->arena);
    return uma_page_in_sets(segment, page, UMA_HOST_USED);
}

size_t uma_host_block_bytes(uma_segment_t *segment, const void *address, uma_misuse_t *misuse)
{
    uma_chunk_t *chunk = uma_chunk_at(segment, address);
    uma_shard_t *shard = shard_of(segment->arena, chunk);
    if (shard)
        uma_lock_shard(shard);
    const uint8_t *liveness = uma_liveness_of(chunk, address);
    const size_t bytes = liveness && *liveness & UMA_LIVE ? uma_chunk_block_bytes(chunk) : 0;
    if (shard)
        uma_unlock_shard(shard);
    *misuse = !liveness && holds_a_block(segment, uma_page_of(segment, address))
                  ? UMA_INTERIOR_POINTER
                  : UMA_NOT_LIVE;
    return bytes;
}

void uma_require_lock_for(const uma_segment_t *segment, const void *block)
{
    *uma_liveness_of(uma_chunk_at(segment, block), block) |= UMA_NEEDS_LOCK;
}

void uma_note_travelled_blocks(const uma_arena_t *arena)
{
    UMA_EACH_EXTENT (pages, arena, .any = UMA_HOST_USED)
        for (size_t page = pages.first; page < pages.end; page++) {
            uma_chunk_t *chunk = &pages.segment->chunks[page];
            for (size_t i = 0; chunk->role >= UMA_SLAB_PAGE && i < sizeof chunk->liveness; i++)
                chunk->liveness[i] |= chunk->liveness[i] & UMA_LIVE ? UMA_TRAVELLED : 0;
            page += chunk->role == UMA_RUN_HEAD ? chunk->pages - 1 : 0;
        }
}

/* ---- Giving ---- */

static void give_live_block(uma_arena_t *arena, uma_chunk_t *chunk, void *address, size_t bytes)
{
    uma_shard_t *shard = shard_of(arena, chunk);
    uma_end_promise(arena, address, bytes);
    *uma_liveness_of(chunk, address) = UMA_FREED;
    if (shard) {
        uma_bad_free_t none = {0};
        uma_give_to_shards(arena, &address, 1, &none);
        if (!uma_is_late_shard(shard->number))
            uma_return_idle_pages_of(arena, shard);
    } else {
        uma_return_pages(arena, uma_close_run(chunk));
    }
}

void uma_give_block(uma_arena_t *arena, void *address, arena_side_t by)
{
    uma_segment_t *segment = uma_own_segment_of(arena, address);
    if (!segment) {
        uma_block_mistake(arena, UMA_FOREIGN_BLOCK, by, address);
        return;
    }
    if (arena->pages->fingerprints)
        uma_tree_drop(&arena->pages->fingerprints, address, 1);
    if (by == ARENA_ON_HOST &&
        uma_page_in_sets(segment, uma_page_of(segment, address), UMA_KERNELS)) {
        uma_mark_kernel_block(arena, segment, address);
        return;
    }
    uma_misuse_t misuse;
    const size_t bytes = uma_host_block_bytes(segment, address, &misuse);
    if (bytes)
        give_live_block(arena, uma_chunk_at(segment, address), address, bytes);
    else
        uma_block_mistake(arena, misuse, by, address);
}

/* Small blocks go together, which is ten times as fast. */
void uma_give_for_kernels(uma_arena_t *arena, void **blocks, size_t count)
{
    size_t plain = 0;
    for (size_t i = 0; i < count; i++) {
        const uint32_t size_class = uma_label_of(blocks[i]) - uma_first_label(arena);
        uint8_t *liveness =
            size_class < UMA_CLASSES
                ? uma_find_live(uma_entry_of(blocks[i]), blocks[i], uma_classes[size_class].starts)
                : NULL;
        if (liveness) {
            *liveness = UMA_FREED;
            blocks[plain++] = blocks[i];
        } else {
            uma_give_block(arena, blocks[i], ARENA_ON_DEVICE);
        }
    }
    uma_bad_free_t bad = {0};
    uma_give_to_shards(arena, blocks, plain, &bad);
    if (bad.address)
        uma_block_mistake(arena, bad.misuse, ARENA_ON_DEVICE, bad.address);
}
