/* Hand-over on the mirror: copies the pages in use, less what promises exempt. Under
 * ARENA_INCREMENTAL it copies only what has changed (backend/changes.h). */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "backend/changes.h"
#include "core/mistakes.h"
#include "gpu/streams.h"
#include "gpu/views.h"
#include "transfer/copies.h"
#include "transfer/shrink.h"
#include "transfer/transfer.h"

typedef struct transfer {
    unsigned skipped; /* the sets whose pages stay, though they are in use */
    arena_side_t to;
    arena_stream_t stream;
} transfer_t;

static void invalidate_matching(uma_arena_t *arena, uma_filter_t filter)
{
    for (uma_extent_t pages = {0}; arena->incremental && uma_next_extent(arena, filter, &pages);)
        uma_forget_changes(&pages.segment->memory, uma_extent_range(pages));
}

static arena_status_t invalidate(uma_arena_t *arena, uma_extent_t pages)
{
    if (pages.segment)
        uma_forget_changes(&pages.segment->memory, uma_extent_range(pages));
    else
        invalidate_matching(arena, (uma_filter_t){0});
    return ARENA_OK;
}

/* The subpages of the slices in one of uma_promises_t's fields. */
static uma_subpages_t subpages_of(uint8_t slices)
{
    _Static_assert(UMA_SLAB_ALIGNMENT == 2 * UMA_SUBPAGE_BYTES, "a slice is two subpages");
    unsigned subpages = 0;
    for (unsigned rest = slices; rest; rest &= rest - 1)
        subpages |= 3u << 2 * __builtin_ctz(rest);
    return (uma_subpages_t)subpages;
}

static uma_subpages_t wanted_subpages(const uma_segment_t *segment, size_t page, bool ends_trip)
{
    const uma_promises_t promises = segment->promises[page];
    return (uma_subpages_t)~subpages_of(ends_trip ? promises.stays : promises.scratch);
}

/* Adds the page's ranges to the segment's list of `count`, and returns the new count. */
static size_t list_page(uma_segment_t *segment, size_t count, size_t page, bool ends_trip)
{
    const uma_promises_t promises = segment->promises[page];
    unsigned rest = uma_plan_page(&segment->memory, page, wanted_subpages(segment, page, ends_trip),
                                  subpages_of(promises.stays & promises.read_only));
    while (rest) {
        const unsigned first = (unsigned)__builtin_ctz(rest),
                       length = (unsigned)__builtin_ctz(~(rest >> first));
        const size_t offset = (page << UMA_PAGE_SHIFT) + first * UMA_SUBPAGE_BYTES;
        if (!count ||
            segment->ranges[count - 1].offset + segment->ranges[count - 1].bytes != offset)
            segment->ranges[count++] = (uma_range_t){offset, 0};
        segment->ranges[count - 1].bytes += length * UMA_SUBPAGE_BYTES;
        rest &= ~0u << (first + length);
    }
    return count;
}

static arena_status_t move_segment(uma_segment_t *segment, const transfer_t *transfer)
{
    uma_arena_t *arena = segment->arena;
    uma_memory_t *memory = &segment->memory;
    size_t count = 0, *traffic = uma_traffic(arena, transfer->to);
    if (arena->incremental)
        uma_begin_changes(&arena->gpu->tracker, memory, transfer->to);
    UMA_EACH_EXTENT_IN (pages, segment, .any = UMA_USED, .none = transfer->skipped)
        for (size_t page = pages.first; page < pages.end; page++)
            count = list_page(segment, count, page, transfer->to == ARENA_ON_HOST);
    if (count)
        UMA_TRY(arena->backend->move(memory, segment->ranges, count, transfer->to, transfer->stream,
                                     traffic));
    return uma_launch_changes(&arena->gpu->tracker, memory, transfer->stream, traffic);
}

static arena_status_t move(uma_arena_t *arena, const transfer_t *transfer)
{
    UMA_EACH_EXTENT (pages, arena, .any = UMA_USED, .none = transfer->skipped) {
        UMA_TRY(move_segment(pages.segment, transfer));
        pages.end = pages.segment->page_count;
    }
    return ARENA_OK;
}

/* ---- A debug arena compares what was skipped ---- */

/* Sets *where if one of the subpages differs. */
static arena_status_t compare_page(uma_segment_t *segment, size_t page, uma_subpages_t subpages,
                                   char *buffer, const char **where)
{
    const char *address = uma_page_address(segment, page);
    size_t bytes = UMA_PAGE_BYTES;
    const char *on_host = uma_locate(segment, address, &bytes, ARENA_ON_HOST);
    const arena_status_t status = uma_read_device_copy(segment, address, buffer, bytes);
    for (unsigned rest = subpages; !status && rest; rest &= rest - 1) {
        const size_t at = (size_t)__builtin_ctz(rest) * UMA_SUBPAGE_BYTES;
        if (memcmp(buffer + at, on_host + at, UMA_SUBPAGE_BYTES) != 0)
            *where = address + at;
    }
    return status;
}

static arena_status_t find_missed_change(const uma_arena_t *arena, bool ends_trip,
                                         const char **where)
{
    char *buffer = malloc(UMA_PAGE_BYTES);
    arena_status_t status = uma_system_status(buffer ? 0 : ENOMEM, "comparing the two copies");
    UMA_EACH_EXTENT (pages, arena, .any = UMA_USED, .none = UMA_IN_LATE_SEGMENT)
        for (size_t page = pages.first; buffer && !status && !*where && page < pages.end; page++) {
            const uma_subpages_t subpages = wanted_subpages(pages.segment, page, ends_trip);
            if (subpages)
                status = compare_page(pages.segment, page, subpages, buffer, where);
        }
    free(buffer);
    return status;
}

/* After a missed change everything travels, so that a handler which returns loses nothing. */
static arena_status_t verify(uma_arena_t *arena, const transfer_t *transfer)
{
    if (!arena->debug || !arena->incremental)
        return ARENA_OK;
    const char *where = NULL;
    UMA_TRY(uma_wait_for_stream(arena, transfer->stream));
    UMA_TRY(find_missed_change(arena, transfer->to == ARENA_ON_HOST, &where));
    if (!where)
        return ARENA_OK;
    uma_mistake(arena, ARENA_ERR_CORRUPT,
                "ARENA_INCREMENTAL missed a change to the 4 KiB at %p in %s: look for a write by a "
                "device, or by the side that was not the owner, or drop the flag",
                (const void *)where, arena->title);
    invalidate_matching(arena, (uma_filter_t){0});
    return uma_finish_copies(arena, transfer->stream, move(arena, transfer));
}

/* ---- Trips ---- */

/* A shared arena's two copies are equal already. */
static arena_status_t send(uma_arena_t *arena, arena_side_t owner, arena_stream_t stream)
{
    (void)owner;
    if (arena->owner != ARENA_ON_HOST)
        return ARENA_OK;
    UMA_EACH_SEGMENT (whole, arena)
        UMA_TRY(uma_back_taken_pages(whole.segment));
    uma_tracker_t *tracker = &arena->gpu->tracker;
    tracker->fears_pins = tracker->has_watch && uma_process_has_pins();
    invalidate_matching(arena, (uma_filter_t){.none = UMA_USED});
    const transfer_t transfer = {UMA_IN_LATE_SEGMENT, ARENA_ON_DEVICE, stream};
    UMA_TRY(move(arena, &transfer));
    return verify(arena, &transfer);
}

static void count_fetched_changes(const uma_arena_t *arena)
{
    if (arena->incremental)
        UMA_EACH_SEGMENT (whole, arena)
            arena->gpu->bytes_to_host += uma_take_fetched_bytes(&whole.segment->memory);
}

static arena_status_t fetch(uma_arena_t *arena, arena_side_t owner, arena_stream_t stream)
{
    (void)owner;
    const transfer_t transfer = {UMA_IN_LATE_SEGMENT | UMA_ARRIVED, ARENA_ON_HOST, stream};
    count_fetched_changes(arena);
    return move(arena, &transfer);
}

static arena_status_t end_fetch(uma_arena_t *arena, arena_side_t owner, arena_stream_t stream)
{
    (void)owner;
    if (arena->owner != ARENA_ON_DEVICE)
        return ARENA_OK;
    count_fetched_changes(arena);
    invalidate_matching(arena, (uma_filter_t){.none = UMA_USED});
    const arena_status_t status =
        verify(arena, &(transfer_t){UMA_IN_LATE_SEGMENT, ARENA_ON_HOST, stream});
    count_fetched_changes(arena);
    return status;
}

/* ---- Tracking ---- */

static arena_status_t start(uma_arena_t *arena, arena_stream_t stream)
{
    if (arena->incremental)
        uma_start_tracker(&arena->gpu->tracker, &arena->choice.gpu, stream);
    return ARENA_OK;
}

static arena_status_t stop(uma_arena_t *arena, uma_context_t context)
{
    uma_stop_tracker(&arena->gpu->tracker, context);
    return ARENA_OK;
}

const uma_transfer_t uma_mirror_transfer = {.start = start,
                                            .stop = stop,
                                            .send = send,
                                            .fetch = fetch,
                                            .end_fetch = end_fetch,
                                            .invalidate = invalidate,
                                            .trim = uma_shrink_mirror,
                                            .what_travels = "only what changed"};
