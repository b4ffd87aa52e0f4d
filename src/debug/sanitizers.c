#include "debug/sanitizers.h"

#include <umarena/kernel/trailer.h>

#include "core/address_map.h"
#include "debug/redzones.h"
#include "host/walk.h"
#include "platform/nvtx.h"
#include "platform/sanitizers.h"

static void shade_block(uma_arena_t *arena, char *block, const uma_page_use_t *use, void *unused)
{
    (void)unused;
    if (use->side == ARENA_ON_HOST || !arena->bare_launches)
        uma_shade_block(arena, block, use->block_bytes,
                        uma_requested_size(arena, block, use->block_bytes));
}

/* Kernels allocate unseen, and mprotect erases valgrind's marks, so all are made again. */
static void shade_for_host_tools(uma_arena_t *arena)
{
    if (arena->owner == ARENA_ON_DEVICE) {
        UMA_EACH_EXTENT (worn, arena, .any = UMA_ONCE_USED)
            uma_reveal(uma_extent_address(worn), uma_extent_bytes(worn));
        return;
    }
    UMA_EACH_EXTENT (worn, arena, .any = UMA_ONCE_USED,
                     .none = arena->bare_launches ? UMA_KERNELS : 0)
        uma_conceal(uma_extent_address(worn), uma_extent_bytes(worn));
    uma_each_block(arena, shade_block, NULL);
}

/* A kernel reads the trailer to learn a block's size. */
static void add_regions(uma_arena_t *arena, char *block, const uma_page_use_t *use, void *unused)
{
    (void)unused;
    if (use->side == ARENA_ON_DEVICE)
        return;
    void *pool = use->pages.segment->sanitizer_pool;
    const size_t size = uma_requested_size(arena, block, use->block_bytes);
    if (size)
        uma_nvtx.add_region(pool, block, size);
    uma_nvtx.add_region(pool, block + use->block_bytes - UMA_TRAILER_BYTES, UMA_TRAILER_BYTES);
}

static void open_whole(uma_segment_t *segment)
{
    if (!segment->blocks_are_described)
        return;
    uma_nvtx.empty_pool(segment->sanitizer_pool);
    uma_nvtx.add_region(segment->sanitizer_pool, segment->memory.base, segment->memory.bytes);
    segment->blocks_are_described = false;
}

static void close_whole(uma_segment_t *segment)
{
    if (segment->sanitizer_pool)
        uma_nvtx.empty_pool(segment->sanitizer_pool);
    else
        segment->sanitizer_pool = uma_nvtx.add_pool(segment->memory.base, segment->memory.bytes);
    segment->blocks_are_described = segment->sanitizer_pool != NULL;
}

void uma_stop_describing(const uma_arena_t *arena, const void *block)
{
    if (arena->described)
        open_whole(uma_segment_of(block));
}

static void describe_to_compute_sanitizer(uma_arena_t *arena)
{
    const bool on_device = arena->owner == ARENA_ON_DEVICE;
    UMA_EACH_SEGMENT (whole, arena)
        (on_device ? close_whole : open_whole)(whole.segment);
    if (!on_device)
        return;
    UMA_EACH_EXTENT (pages, arena, .any = UMA_KERNELS)
        uma_nvtx.add_region(pages.segment->sanitizer_pool, uma_extent_address(pages),
                            uma_extent_bytes(pages));
    uma_each_block(arena, add_regions, NULL);
}

void uma_describe_to_tools(uma_arena_t *arena)
{
    if (arena->described)
        describe_to_compute_sanitizer(arena);
    if (arena->tracked)
        shade_for_host_tools(arena);
}
