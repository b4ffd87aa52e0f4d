#include "gpu/transfer.h"

arena_status_t uma_move_pages(uma_arena_t *arena, uma_extent_t pages, arena_side_t to,
                              arena_stream_t stream)
{
    if (!arena->backend->move)
        return ARENA_OK;
    return arena->backend->move(
        &pages.segment->memory, uma_extent_offset(pages), uma_extent_bytes(pages), to, stream,
        to == ARENA_ON_DEVICE ? &arena->gpu->bytes_to_device : &arena->gpu->bytes_to_host);
}

arena_status_t uma_move_used_pages(uma_arena_t *arena, arena_side_t to, arena_stream_t stream)
{
    const unsigned kept_away = to == ARENA_ON_DEVICE ? UMA_PREFERS_HOST : 0;
    UMA_EACH_EXTENT (pages, arena, .any = UMA_USED, .none = UMA_SCRATCH | kept_away) {
        const arena_status_t status = uma_move_pages(arena, pages, to, stream);
        if (status)
            return status;
    }
    return ARENA_OK;
}

arena_status_t uma_fetch_used_pages(uma_arena_t *arena, arena_stream_t stream)
{
    UMA_EACH_EXTENT (pages, arena, .any = UMA_USED,
                     .none = UMA_STAYS | UMA_PREFERS_HOST | UMA_ARRIVED) {
        const arena_status_t status = uma_move_pages(arena, pages, ARENA_ON_HOST, stream);
        if (status)
            return status;
        uma_add_to_sets(pages, UMA_ARRIVED);
    }
    return ARENA_OK;
}
