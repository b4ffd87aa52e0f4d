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

/* One segment's ranges, which the backend gets together, or in parts if there is no memory to list
 * them. */
typedef struct shipment {
    uma_segment_t *segment;
    arena_side_t to;
    arena_stream_t stream;
    arena_status_t status;
    uma_range_t *ranges; /* `first_ranges`, or else from malloc */
    size_t count, capacity;
    uma_range_t first_ranges[RANGES_ON_THE_STACK];
} shipment_t;

static void dispatch(shipment_t *shipment)
{
    if (shipment->count && !shipment->status)
        shipment->status = move_ranges(shipment->segment, shipment->ranges, shipment->count,
                                       shipment->to, shipment->stream);
    shipment->count = 0;
}

static bool enlarge(shipment_t *shipment)
{
    const size_t capacity = shipment->capacity * 16;
    uma_range_t *ranges = malloc(capacity * sizeof *ranges);
    if (!ranges)
        return false;
    memcpy(ranges, shipment->ranges, shipment->count * sizeof *ranges);
    if (shipment->ranges != shipment->first_ranges)
        free(shipment->ranges);
    shipment->ranges = ranges;
    shipment->capacity = capacity;
    return true;
}

static void add_range(shipment_t *shipment, size_t offset, size_t bytes)
{
    uma_range_t *last = shipment->count ? &shipment->ranges[shipment->count - 1] : NULL;
    if (last && last->offset + last->bytes == offset) {
        last->bytes += bytes;
        return;
    }
    if (shipment->count == shipment->capacity && !enlarge(shipment))
        dispatch(shipment);
    shipment->ranges[shipment->count++] = (uma_range_t){offset, bytes};
}

/* Adds the page but for the units that are held back. */
static void add_page(shipment_t *shipment, size_t page, uint8_t held_back)
{
    const size_t offset = page << UMA_PAGE_SHIFT;
    if (!held_back)
        add_range(shipment, offset, UMA_PAGE_BYTES);
    else
        for (unsigned units = (uint8_t)~held_back; units; units &= units - 1)
            add_range(shipment, offset + (size_t)__builtin_ctz(units) * UMA_SLAB_UNIT,
                      UMA_SLAB_UNIT);
}

static arena_status_t move_matching(uma_arena_t *arena, uma_filter_t filter, bool ends_trip,
                                    arena_side_t to, arena_stream_t stream)
{
    shipment_t shipment = {.to = to, .stream = stream, .capacity = RANGES_ON_THE_STACK};
    shipment.ranges = shipment.first_ranges;
    for (uma_extent_t pages = {0};
         arena->backend->move && !shipment.status && uma_next_extent(arena, filter, &pages);) {
        if (pages.segment != shipment.segment)
            dispatch(&shipment);
        shipment.segment = pages.segment;
        for (size_t page = pages.first; page < pages.end; page++) {
            const uma_promises_t promises = pages.segment->promises[page];
            add_page(&shipment, page, ends_trip ? promises.stays : promises.scratch);
        }
    }
    dispatch(&shipment);
    if (shipment.ranges != shipment.first_ranges)
        free(shipment.ranges);
    return shipment.status;
}

arena_status_t uma_move_used_pages(uma_arena_t *arena, arena_side_t to, arena_stream_t stream)
{
    const unsigned kept_away = to == ARENA_ON_DEVICE ? UMA_PREFERS_HOST : 0;
    return move_matching(arena, (uma_filter_t){.any = UMA_USED, .none = kept_away}, false, to,
                         stream);
}

arena_status_t uma_fetch_used_pages(uma_arena_t *arena, arena_stream_t stream)
{
    const uma_filter_t absent = {.any = UMA_USED, .none = UMA_PREFERS_HOST | UMA_ARRIVED};
    const arena_status_t status = move_matching(arena, absent, true, ARENA_ON_HOST, stream);
    for (uma_extent_t pages = {0}; !status && uma_next_extent(arena, absent, &pages);)
        uma_add_to_sets(pages, UMA_ARRIVED);
    return status;
}
