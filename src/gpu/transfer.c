#include "gpu/transfer.h"

#include <stdlib.h>
#include <string.h>

#include "gpu/loan.h"

enum { RANGES_ON_THE_STACK = 64 };

static uma_range_t range_of(uma_extent_t pages)
{
    return (uma_range_t){uma_extent_offset(pages), uma_extent_bytes(pages)};
}

static arena_status_t move_ranges(uma_segment_t *segment, const uma_range_t *ranges, size_t count,
                                  arena_side_t to, arena_stream_t stream)
{
    uma_arena_t *arena = segment->arena;
    /* A copy of pageable memory waits for its stream. */
    uma_lend(arena);
    const arena_status_t status = arena->backend->move(
        &segment->memory, ranges, count, to, stream,
        to == ARENA_ON_DEVICE ? &arena->gpu->bytes_to_device : &arena->gpu->bytes_to_host);
    uma_reclaim(arena);
    return status;
}

arena_status_t uma_move_pages(uma_arena_t *arena, uma_extent_t pages, arena_side_t to,
                              arena_stream_t stream)
{
    const uma_range_t range = range_of(pages);
    return arena->backend->move ? move_ranges(pages.segment, &range, 1, to, stream) : ARENA_OK;
}

typedef struct range_list {
    uma_range_t *items; /* `first_items`, or else from malloc */
    size_t count, capacity;
    uma_range_t first_items[RANGES_ON_THE_STACK];
} range_list_t;

/* Extents have a page between them, so a segment has at most half as many as it has pages. */
static bool make_room(range_list_t *list, const uma_segment_t *segment)
{
    if (list->count < list->capacity)
        return true;
    const size_t capacity = segment->page_count / 2 + 1;
    uma_range_t *items = malloc(capacity * sizeof *items);
    if (!items)
        return false;
    memcpy(items, list->items, list->count * sizeof *items);
    if (list->items != list->first_items)
        free(list->items);
    list->items = items;
    list->capacity = capacity;
    return true;
}

/* Gives the backend a segment's extents together, or in parts if there is no memory to list them.
 */
static arena_status_t move_matching(uma_arena_t *arena, uma_filter_t filter, arena_side_t to,
                                    arena_stream_t stream)
{
    range_list_t list;
    list.items = list.first_items;
    list.capacity = RANGES_ON_THE_STACK;
    arena_status_t status = ARENA_OK;
    uma_extent_t pages = {0};
    bool more = arena->backend->move && uma_next_extent(arena, filter, &pages);
    while (more && !status) {
        uma_segment_t *segment = pages.segment;
        list.count = 0;
        do {
            list.items[list.count++] = range_of(pages);
            more = uma_next_extent(arena, filter, &pages);
        } while (more && pages.segment == segment && make_room(&list, segment));
        status = move_ranges(segment, list.items, list.count, to, stream);
    }
    if (list.items != list.first_items)
        free(list.items);
    return status;
}

arena_status_t uma_move_used_pages(uma_arena_t *arena, arena_side_t to, arena_stream_t stream)
{
    const unsigned kept_away = to == ARENA_ON_DEVICE ? UMA_PREFERS_HOST : 0;
    return move_matching(arena, (uma_filter_t){.any = UMA_USED, .none = UMA_SCRATCH | kept_away},
                         to, stream);
}

arena_status_t uma_fetch_used_pages(uma_arena_t *arena, arena_stream_t stream)
{
    const uma_filter_t absent = {.any = UMA_USED,
                                 .none = UMA_STAYS | UMA_PREFERS_HOST | UMA_ARRIVED};
    const arena_status_t status = move_matching(arena, absent, ARENA_ON_HOST, stream);
    for (uma_extent_t pages = {0}; !status && uma_next_extent(arena, absent, &pages);)
        uma_add_to_sets(pages, UMA_ARRIVED);
    return status;
}
