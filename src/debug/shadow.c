#include "debug/shadow.h"

#include <umarena/kernel/trailer.h>

#include "core/address_map.h"
#include "core/page_sets.h"
#include "gpu/state.h"
#include "platform/nvtx.h"
#include "platform/sanitizers.h"

/* A bare launch may reuse the kernels' pages at any time, so no poison may be left on them. */
void uma_hide_bytes(const uma_arena_t *arena, const char *bytes, size_t count)
{
    if (!arena->tracked || arena->owner != ARENA_ON_HOST)
        return;
    uma_segment_t *segment = uma_segment_of(bytes);
    if (!arena->bare_launches ||
        !uma_page_in_sets(segment, uma_page_of(segment, bytes), UMA_KERNELS))
        uma_conceal(bytes, count);
}

/* Kernels that need no hand-over read trailers at any time, and may be emulated under a tool. */
void uma_hide_tail(const uma_arena_t *arena, const char *block, size_t block_bytes, size_t size)
{
    const size_t end = block_bytes - (arena->bare_launches ? UMA_TRAILER_BYTES : 0);
    if (arena->seal_flags)
        uma_hide_bytes(arena, block + size, end - size);
}

void uma_show_bytes(const uma_arena_t *arena, const char *bytes, size_t count)
{
    if (arena->tracked)
        uma_reveal(bytes, count);
}

void uma_describe_whole(uma_segment_t *segment)
{
    if (!segment->gpu->blocks_are_described)
        return;
    uma_nvtx.empty_pool(segment->gpu->sanitizer_pool);
    uma_nvtx.add_region(segment->gpu->sanitizer_pool, segment->memory.base, segment->memory.bytes);
    segment->gpu->blocks_are_described = false;
}

void uma_stop_describing(const uma_arena_t *arena, const void *block)
{
    if (arena->described)
        uma_describe_whole(uma_segment_of(block));
}
