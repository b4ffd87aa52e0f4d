#include "host/heap.h"

#include <string.h>

#include "core/address_map.h"
#include "core/mistakes.h"
#include "gpu/scope.h"
#include "gpu/spans.h"
#include "host/marks.h"
#include "pages/holes.h"
#include "pages/placement.h"
#include "pages/promised.h"
#include "platform/sanitizers.h"

arena_status_t uma_require_may_allocate(const uma_arena_t *arena)
{
    if (!arena->lost && uma_host_is_shut_out(arena))
        return uma_fail(ARENA_ERR_OWNER,
                        "the host cannot allocate in %s while the GPU owns it: call "
                        "arena_to_host() first",
                        arena->title);
    return uma_require_not_lost(arena);
}

/* ---- Pages ---- */

/* Returns whether the pages are known to be zero. */
static bool use_pages(uma_arena_t *arena, uma_extent_t hole, uma_extent_t pages)
{
    const bool is_zero = arena->backend->starts_zeroed && !uma_in_sets(pages, UMA_ONCE_USED);
    uma_take_from_hole(arena, hole, pages);
    uma_add_to_sets(pages, UMA_HOST_USED | UMA_ONCE_USED);
    if (arena->tracked)
        uma_conceal(uma_extent_address(pages), uma_extent_bytes(pages));
    return is_zero;
}

static arena_status_t take_pages(uma_arena_t *arena, size_t count, size_t alignment,
                                 uma_extent_t *pages, bool *is_zero)
{
    uma_extent_t hole;
    const arena_status_t status = uma_place_pages(arena, count, alignment, &hole, pages);
    if (status)
        return status;
    *is_zero = use_pages(arena, hole, *pages);
    return ARENA_OK;
}

static void give_pages(uma_arena_t *arena, uma_extent_t pages)
{
    pages.segment->pages[pages.first].role = UMA_NO_ROLE;
    uma_publish_shape(pages.segment, pages.first, 0);
    uma_remove_from_sets(pages, UMA_HOST_USED);
    if (uma_host_is_shut_out(arena))
        uma_add_to_sets(pages, UMA_JUST_FREED);
    uma_add_hole(arena, pages);
}

/* ---- Small blocks ---- */

static arena_status_t open_page(uma_arena_t *arena, uint32_t size_class)
{
    uma_extent_t extent = {0};
    bool is_zero = false;
    const arena_status_t status = take_pages(arena, 1, 1, &extent, &is_zero);
    if (!extent.segment)
        return status;
    uma_page_t *page = &extent.segment->pages[extent.first];
    *page = (uma_page_t){
        .segment = extent.segment, .role = UMA_SMALL_PAGE, .size_class = (uint8_t)size_class};
    uma_link_page(&arena->host->open_pages[size_class], page);
    uma_set_label(uma_extent_address(extent), arena->id << UMA_LABEL_SHIFT | size_class);
    uma_publish_shape(extent.segment, extent.first, uma_small_state(0, size_class, 0));
    return ARENA_OK;
}

static void close_page(uma_arena_t *arena, uma_page_t *page)
{
    const uma_extent_t extent = uma_pages_at(page->segment, uma_page_index(page), 1);
    uma_set_label(uma_extent_address(extent), 0);
    give_pages(arena, extent);
}

static size_t take_from_page(uma_arena_t *arena, uma_page_t *page, void **end, size_t wanted)
{
    const size_t bytes = uma_class_bytes(page->size_class), blocks = UMA_PAGE_BYTES / bytes;
    const size_t count = uma_min(wanted, blocks - page->used);
    uint64_t *bits = page->segment->taken[uma_page_index(page)];
    char *const start = uma_page_address(page->segment, uma_page_index(page));
    void **const last = end - count;
    /* The lowest clear bits all stand for blocks, as `count` of those are free. */
    for (size_t word = page->first_open_word; end != last; word++) {
        char *const first = start + word * 64 * bytes;
        uint64_t clear = ~bits[word];
        for (; clear && end != last; clear &= clear - 1)
            *--end = first + (size_t)__builtin_ctzll(clear) * bytes;
        bits[word] = ~clear;
        page->first_open_word = (uint8_t)word;
    }
    page->used = (uint16_t)(page->used + count);
    if (page->used == blocks)
        uma_unlink_page(&arena->host->open_pages[page->size_class], page);
    return count;
}

arena_status_t uma_take_small(uma_arena_t *arena, uint32_t size_class, void **end, size_t wanted,
                              size_t *taken)
{
    uma_page_t **open = &arena->host->open_pages[size_class];
    const arena_status_t status = *open ? ARENA_OK : open_page(arena, size_class);
    *taken = 0;
    while (*open && *taken < wanted)
        *taken += take_from_page(arena, *open, end - *taken, wanted - *taken);
    return status;
}

/* Exact for offsets within a page, and cheaper than dividing for every block. */
static uint64_t reciprocal_of(uint32_t bytes)
{
    return UINT32_MAX / bytes + 1;
}

/* Frees the leading blocks that lie in the page, and returns how many it has dealt with. */
static size_t give_to_page(uma_arena_t *arena, uma_page_t *page, void *const *blocks, size_t count,
                           uint64_t reciprocal, arena_side_t by)
{
    const uint32_t bytes = uma_class_bytes(page->size_class);
    const size_t index = uma_page_index(page), was_used = page->used;
    const uintptr_t start = (uintptr_t)uma_page_address(page->segment, index);
    uint64_t *bits = page->segment->taken[index];
    size_t done = 0, used = was_used, first_open = page->first_open_word;
    for (; done < count && (uintptr_t)blocks[done] - start < UMA_PAGE_BYTES; done++) {
        const size_t offset = (uintptr_t)blocks[done] - start, slot = offset * reciprocal >> 32;
        if (slot * bytes != offset) {
            uma_block_mistake(arena, UMA_INTERIOR_POINTER, by, blocks[done]);
        } else if (!uma_bit_is_set(bits, slot)) {
            uma_block_mistake(arena, UMA_NOT_LIVE, by, blocks[done]);
        } else {
            bits[slot / 64] &= ~((uint64_t)1 << slot % 64);
            first_open = uma_min(first_open, slot / 64);
            used--;
        }
    }
    page->used = (uint16_t)used;
    page->first_open_word = (uint8_t)first_open;
    if (used < was_used && (was_used + 1) * bytes > UMA_PAGE_BYTES)
        uma_link_page(&arena->host->open_pages[page->size_class], page);
    if (!used) {
        uma_unlink_page(&arena->host->open_pages[page->size_class], page);
        close_page(arena, page);
    }
    return done;
}

/* Other threads wrote these lines last. Asking for all of them first overlaps the waits, which
 * would otherwise add up while the lock is held. */
static void prefetch_pages(const uma_arena_t *arena, void *const *blocks, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const uma_segment_t *segment = uma_own_segment_of(arena, blocks[i]);
        if (segment) {
            const size_t index = uma_page_of(segment, blocks[i]);
            __builtin_prefetch(&segment->pages[index].used, 1);
            __builtin_prefetch(segment->taken[index], 1);
        }
    }
}

void uma_give_cached(uma_arena_t *arena, void *const *blocks, size_t count)
{
    prefetch_pages(arena, blocks, count);
    uint32_t size_class = UMA_CLASSES;
    uint64_t reciprocal = 0;
    for (size_t done = 0; done < count;) {
        uma_segment_t *segment = uma_own_segment_of(arena, blocks[done]);
        uma_page_t *page = segment ? &segment->pages[uma_page_of(segment, blocks[done])] : NULL;
        if (!page || page->role != UMA_SMALL_PAGE) {
            if (!arena->lost)
                uma_block_mistake(arena, UMA_NOT_LIVE, ARENA_ON_HOST, blocks[done]);
            done++;
            continue;
        }
        if (page->size_class != size_class) {
            size_class = page->size_class;
            reciprocal = reciprocal_of(uma_class_bytes(size_class));
        }
        done += give_to_page(arena, page, blocks + done, count - done, reciprocal, ARENA_ON_HOST);
    }
}

/* ---- Runs ---- */

static void shape_run(uma_extent_t run)
{
    uma_page_t *head = &run.segment->pages[run.first];
    head->role = UMA_RUN_HEAD;
    head->pages = (uint32_t)uma_extent_pages(run);
    uma_publish_shape(run.segment, run.first, uma_run_state(head->pages));
}

arena_status_t uma_take_block(uma_arena_t *arena, size_t bytes, size_t alignment,
                              uma_block_t *block)
{
    *block = (uma_block_t){0};
    if (bytes <= UMA_MAX_SMALL && alignment <= UMA_MAX_SMALL) {
        const uint32_t size_class = uma_class_of((uint32_t)bytes);
        void *address[1] = {NULL};
        size_t taken = 0;
        const arena_status_t status = uma_take_small(arena, size_class, address + 1, 1, &taken);
        *block = (uma_block_t){address[0], uma_class_bytes(size_class), false};
        return status;
    }
    uma_extent_t run = {0};
    const arena_status_t status =
        take_pages(arena, uma_pages_for(bytes), uma_pages_for(alignment), &run, &block->is_zero);
    if (!run.segment)
        return status;
    shape_run(run);
    run.segment->pages[run.first].trip = arena->gpu->trips;
    block->address = uma_extent_address(run);
    block->bytes = uma_extent_bytes(run);
    return ARENA_OK;
}

void *uma_resize_run(uma_arena_t *arena, void *block, size_t bytes)
{
    uma_segment_t *segment = uma_segment_of(block);
    const size_t first = uma_page_of(segment, block);
    if (segment->pages[first].role != UMA_RUN_HEAD || bytes <= UMA_MAX_SMALL)
        return NULL;
    uma_extent_t run = uma_pages_at(segment, first, segment->pages[first].pages);
    if (!uma_prepare_resize(&run, uma_pages_for(bytes)))
        return NULL;
    const size_t end = run.first + uma_pages_for(bytes);
    if (end > run.end)
        use_pages(arena, uma_hole_at(run.segment, run.end),
                  (uma_extent_t){run.segment, run.end, end});
    else if (end < run.end)
        give_pages(arena, (uma_extent_t){run.segment, end, run.end});
    shape_run((uma_extent_t){run.segment, run.first, end});
    return uma_extent_address(run);
}

/* ---- Any block ---- */

size_t uma_host_block_bytes(uma_segment_t *segment, const void *address, uma_misuse_t *misuse)
{
    const size_t index = uma_page_of(segment, address);
    const uma_page_t *page = &segment->pages[index];
    const uint32_t offset = uma_offset_in_page(address);
    *misuse = UMA_INTERIOR_POINTER;
    if (page->role == UMA_RUN_HEAD)
        return offset ? 0 : (size_t)page->pages << UMA_PAGE_SHIFT;
    if (page->role != UMA_SMALL_PAGE) {
        if (!uma_page_in_sets(segment, index, UMA_HOST_USED))
            *misuse = UMA_NOT_LIVE;
        return 0;
    }
    const size_t bytes = uma_block_bytes(uma_small_state(0, page->size_class, 0), offset);
    if (!bytes || uma_bit_is_set(segment->taken[index], offset / bytes))
        return bytes;
    *misuse = UMA_NOT_LIVE;
    return 0;
}

void uma_give_block(uma_arena_t *arena, void *address, arena_side_t by)
{
    uma_segment_t *segment = uma_own_segment_of(arena, address);
    if (!segment) {
        uma_block_mistake(arena, UMA_FOREIGN_BLOCK, by, address);
        return;
    }
    const size_t index = uma_page_of(segment, address);
    uma_page_t *page = &segment->pages[index];
    uma_misuse_t misuse;
    if (arena->pages->fingerprints)
        uma_drop_fingerprints(arena, address, 1);
    if (page->role == UMA_SMALL_PAGE) {
        give_to_page(arena, page, &address, 1, reciprocal_of(uma_class_bytes(page->size_class)),
                     by);
    } else if (by == ARENA_ON_HOST && uma_page_in_sets(segment, index, UMA_KERNELS)) {
        uma_mark_kernel_block(arena, segment, address);
    } else if (uma_host_block_bytes(segment, address, &misuse)) {
        const uma_extent_t run = uma_pages_at(segment, index, page->pages);
        uma_end_promise(arena, address, uma_extent_bytes(run));
        give_pages(arena, run);
    } else {
        uma_block_mistake(arena, misuse, by, address);
    }
}

void uma_give_all_host_blocks(uma_arena_t *arena)
{
    UMA_EACH_EXTENT (used, arena, .any = UMA_HOST_USED) {
        for (size_t index = used.first; index < used.end;) {
            uma_page_t *page = &used.segment->pages[index];
            if (page->role == UMA_SMALL_PAGE) {
                const size_t words = (uma_class_blocks(page->size_class) + 63) / 64;
                memset(used.segment->taken[index], 0, words * sizeof(uint64_t));
                uma_set_label(uma_page_address(used.segment, index), 0);
            }
            uma_publish_shape(used.segment, index, 0);
            index += page->role == UMA_RUN_HEAD ? page->pages : 1;
            page->role = UMA_NO_ROLE;
        }
        give_pages(arena, used);
    }
    memset((void *)arena->host->open_pages, 0, sizeof arena->host->open_pages);
}
