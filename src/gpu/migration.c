#include "gpu/migration.h"

#include "gpu/shipment.h"
#include "gpu/streams.h"
#include "platform/os.h"

enum {
    /* Idle pages hold dead data, so at most this many go for each that is wanted. Below a quarter
     * full, a call for each stretch costs less than moving the whole tract. */
    IDLE_PAGES_FOR_EACH = 3,
    FIRST_ALLOWANCE = 2 * UMA_TRACT_PAGES,
    /* So few pages are not worth asking the system whether it has the memory. */
    UNASKED_HOST_PAGES = 256
};

static bool takes_hints(const uma_arena_t *arena)
{
    return arena->backend->migrates && arena->choice.gpu.concurrent;
}

/* ---- Advice ---- */

arena_status_t uma_advise_pages(uma_extent_t pages, arena_advice_t advice)
{
    const unsigned preferences = UMA_PREFERS_HOST | UMA_PREFERS_DEVICE;
    if (advice == ARENA_NO_ADVICE) {
        uma_remove_from_sets(pages, preferences | UMA_READ_MOSTLY | UMA_DUPLICATED);
    } else if (advice == ARENA_READ_MOSTLY) {
        uma_add_to_sets(pages, UMA_READ_MOSTLY);
    } else if (advice == ARENA_PREFER_HOST || advice == ARENA_PREFER_DEVICE) {
        uma_remove_from_sets(pages, preferences);
        uma_add_to_sets(pages, advice == ARENA_PREFER_HOST ? UMA_PREFERS_HOST : UMA_PREFERS_DEVICE);
    }
    return pages.segment->arena->backend->advise(&pages.segment->memory, uma_extent_offset(pages),
                                                 uma_extent_bytes(pages), advice);
}

static bool is_read_only(const uma_segment_t *segment, size_t page)
{
    return segment->promises[page].read_only == UINT8_MAX;
}

/* Steps to the next stretch of `within` whose pages are all promised read-only, or all not. */
static bool next_stretch(uma_extent_t within, bool read_only, uma_extent_t *stretch)
{
    size_t page = stretch->segment ? stretch->end : within.first;
    while (page < within.end && is_read_only(within.segment, page) != read_only)
        page++;
    *stretch = uma_pages_at(within.segment, page, 0);
    while (stretch->end < within.end && is_read_only(within.segment, stretch->end) == read_only)
        stretch->end++;
    return stretch->end > stretch->first;
}

static arena_status_t duplicate(uma_extent_t pages)
{
    uma_add_to_sets(pages, UMA_DUPLICATED);
    return pages.segment->arena->backend->advise(&pages.segment->memory, uma_extent_offset(pages),
                                                 uma_extent_bytes(pages), ARENA_READ_MOSTLY);
}

/* With no keeper named, the program's own preference decides. */
static arena_status_t collapse(const uma_arena_t *arena, uma_filter_t filter,
                               const arena_side_t *keeper)
{
    arena_status_t status = ARENA_OK;
    for (uma_extent_t pages = {0}; uma_next_extent(arena, filter, &pages);)
        for (uma_extent_t stretch = {0}; !status && next_stretch(pages, false, &stretch);) {
            uma_remove_from_sets(stretch, UMA_DUPLICATED);
            status = arena->backend->collapse(&stretch.segment->memory, uma_extent_range(stretch),
                                              keeper);
        }
    return status;
}

arena_status_t uma_arrange_duplicates(uma_arena_t *arena, arena_side_t owner)
{
    if (!takes_hints(arena))
        return ARENA_OK;
    arena_status_t status = ARENA_OK;
    if (owner == ARENA_ON_BOTH) {
        UMA_EACH_EXTENT (pages, arena, .none = UMA_DUPLICATED)
            status = status ? status : duplicate(pages);
        return status;
    }
    const unsigned preferences = UMA_PREFERS_HOST | UMA_PREFERS_DEVICE;
    status = collapse(arena,
                      (uma_filter_t){.all = UMA_DUPLICATED, .none = UMA_READ_MOSTLY | preferences},
                      &owner);
    if (!status)
        status = collapse(
            arena,
            (uma_filter_t){.any = preferences, .all = UMA_DUPLICATED, .none = UMA_READ_MOSTLY},
            NULL);
    if (owner == ARENA_ON_DEVICE)
        UMA_EACH_EXTENT (pages, arena, .any = UMA_PROMISED, .none = UMA_DUPLICATED)
            for (uma_extent_t stretch = {0}; !status && next_stretch(pages, true, &stretch);)
                status = duplicate(stretch);
    return status;
}

/* ---- Prefetches ---- */

typedef struct plan {
    arena_side_t to;
    bool skips_crossed, only_room;
    size_t idle_allowance;
    size_t page_budget; /* for the room; or for pages that need new memory on the host */
    bool has_asked_system;
} plan_t;

/* A bit for each page of one tract. */
typedef struct tract {
    uma_segment_t *segment;
    size_t first;
    uint32_t wanted, idle;
} tract_t;

static uint32_t pages_in(const tract_t *tract, unsigned sets)
{
    return (uint32_t)(uma_set_word(tract->segment, tract->first, sets) >> tract->first % 64);
}

static size_t count_of(uint32_t pages)
{
    return (size_t)__builtin_popcount(pages);
}

/* A duplicated page has kept its copy on the host, and scratch needs none. */
static uint32_t staying_pages(const tract_t *tract)
{
    uint32_t pages = 0;
    for (uint32_t rest = pages_in(tract, UMA_PROMISED); rest; rest &= rest - 1)
        if (tract->segment->promises[tract->first + (size_t)__builtin_ctz(rest)].stays == UINT8_MAX)
            pages |= rest & -rest;
    return pages;
}

static void choose_pages(const plan_t *plan, tract_t *tract)
{
    const uint32_t used = pages_in(tract, UMA_USED), placed = pages_in(tract, UMA_PREFERS_HOST);
    tract->idle = pages_in(tract, UMA_ONCE_USED | UMA_ROOM) & ~used & ~placed;
    tract->wanted = used & ~placed & ~(plan->skips_crossed ? pages_in(tract, UMA_CROSSED) : 0);
    if (plan->to == ARENA_ON_HOST) {
        tract->wanted &= ~pages_in(tract, UMA_ARRIVED | UMA_LATE) & ~staying_pages(tract);
    } else if (plan->only_room) {
        tract->wanted = pages_in(tract, UMA_ROOM) & ~pages_in(tract, UMA_SENT) & ~placed;
        tract->idle &= used ? 0 : ~pages_in(tract, UMA_SENT);
        tract->idle &= ~tract->wanted;
    }
}

/* Running out of host memory ends in the OOM killer, and not in an error. What stays behind comes
 * back if the host touches it. */
static bool fits_budget(plan_t *plan, const tract_t *tract, uint32_t pages)
{
    if (plan->to == ARENA_ON_DEVICE && !plan->only_room)
        return true;
    const size_t needed = count_of(plan->only_room ? pages : pages & ~pages_in(tract, UMA_BACKED));
    if (needed > plan->page_budget && !plan->only_room && !plan->has_asked_system) {
        const size_t margin = uma_os_memory_bytes() / 16, spare = uma_os_spare_bytes();
        plan->page_budget = spare > margin ? (spare - margin) >> UMA_PAGE_SHIFT : 0;
        plan->has_asked_system = true;
    }
    if (needed > plan->page_budget)
        return false;
    plan->page_budget -= needed;
    return true;
}

static void note_move(const plan_t *plan, const tract_t *tract, uint32_t pages)
{
    uint64_t *words = tract->segment->sets[tract->first / 64];
    const uint64_t moved = (uint64_t)pages << tract->first % 64;
    words[__builtin_ctz(UMA_CROSSED)] |= moved & (uint64_t)pages_in(tract, UMA_USED)
                                                     << tract->first % 64;
    if (plan->to == ARENA_ON_DEVICE) {
        words[__builtin_ctz(UMA_SENT)] |= moved;
    } else {
        words[__builtin_ctz(UMA_SENT)] &= ~moved;
        words[__builtin_ctz(UMA_BACKED)] |= moved;
    }
}

/* The arena's figures count the blocks' pages, less what a promise exempts. */
static size_t counted_bytes(const plan_t *plan, const tract_t *tract)
{
    size_t bytes = plan->only_room ? 0 : count_of(tract->wanted) << UMA_PAGE_SHIFT;
    for (uint32_t rest = tract->wanted & pages_in(tract, UMA_PROMISED); rest; rest &= rest - 1) {
        const uma_promises_t promises =
            tract->segment->promises[tract->first + (size_t)__builtin_ctz(rest)];
        bytes -=
            count_of(plan->to == ARENA_ON_HOST ? promises.stays : promises.scratch) * UMA_SLAB_UNIT;
    }
    return bytes;
}

/* Returns the bytes that count. */
static size_t ship_tract(plan_t *plan, uma_shipment_t *shipment, size_t first)
{
    tract_t tract = {shipment->segment, first, 0, 0};
    choose_pages(plan, &tract);
    if (!tract.wanted)
        return 0;
    plan->idle_allowance += IDLE_PAGES_FOR_EACH * count_of(tract.wanted);
    if (count_of(tract.idle) > plan->idle_allowance)
        tract.idle = 0;
    plan->idle_allowance -= count_of(tract.idle);

    const uint32_t pages = tract.wanted | tract.idle;
    if (!fits_budget(plan, &tract, pages))
        return 0;
    for (uint32_t rest = pages; rest; rest &= rest - 1)
        uma_ship_sheets(shipment, first + (size_t)__builtin_ctz(rest), UMA_ALL_SHEETS);
    note_move(plan, &tract, pages);
    return counted_bytes(plan, &tract);
}

static arena_status_t prefetch(uma_arena_t *arena, plan_t plan, arena_stream_t stream)
{
    plan.idle_allowance = FIRST_ALLOWANCE;
    UMA_EACH_SEGMENT (whole, arena) {
        uma_shipment_t shipment;
        size_t counted = 0;
        uma_open_shipment(&shipment, whole.segment, plan.to, stream);
        for (size_t first = 0; first < whole.end; first += UMA_TRACT_PAGES)
            counted += ship_tract(&plan, &shipment, first);
        const arena_status_t status = uma_close_shipment(&shipment);
        *uma_traffic(arena, plan.to) += uma_min(counted, shipment.moved);
        if (status)
            return status;
    }
    return ARENA_OK;
}

/* The room is what the program reserved, or what recent launches took. More than half the GPU's
 * memory would evict the blocks. */
arena_status_t uma_send_room(uma_arena_t *arena, arena_stream_t stream)
{
    if (!takes_hints(arena))
        return ARENA_OK;
    const size_t half = arena->choice.gpu.bytes / 2 >> UMA_PAGE_SHIFT;
    const size_t sent = uma_count_pages(arena, (uma_filter_t){.all = UMA_ROOM | UMA_SENT});
    const plan_t plan = {
        .to = ARENA_ON_DEVICE, .only_room = true, .page_budget = half - uma_min(sent, half)};
    return prefetch(arena, plan, stream);
}

/* The host may touch any page outside the room, and a free page's next block is new. */
static void forget_history(const uma_arena_t *arena)
{
    UMA_EACH_EXTENT (pages, arena, .any = UMA_SENT, .none = UMA_ROOM)
        uma_remove_from_sets(pages, UMA_SENT);
    UMA_EACH_EXTENT (pages, arena, .any = UMA_CROSSED, .none = UMA_USED)
        uma_remove_from_sets(pages, UMA_CROSSED);
}

static bool skips_crossed(const uma_arena_t *arena, arena_side_t owner)
{
    return arena->incremental && owner != ARENA_ON_BOTH;
}

arena_status_t uma_migrate_to_device(uma_arena_t *arena, arena_side_t owner, arena_stream_t stream)
{
    if (!takes_hints(arena))
        return ARENA_OK;
    forget_history(arena);
    const plan_t plan = {.to = ARENA_ON_DEVICE, .skips_crossed = skips_crossed(arena, owner)};
    arena_status_t status = uma_arrange_duplicates(arena, owner);
    if (!status)
        status = prefetch(arena, plan, stream);
    return status || owner == ARENA_ON_BOTH ? status : uma_send_room(arena, stream);
}

arena_status_t uma_migrate_to_host(uma_arena_t *arena, arena_side_t owner, arena_stream_t stream)
{
    if (!takes_hints(arena))
        return ARENA_OK;
    forget_history(arena);
    const plan_t plan = {.to = ARENA_ON_HOST,
                         .skips_crossed = skips_crossed(arena, owner),
                         .page_budget = UNASKED_HOST_PAGES};
    const arena_status_t status = uma_arrange_duplicates(arena, owner);
    return status ? status : prefetch(arena, plan, stream);
}

/* While the host is the owner, its own pages already lie where they will next be written. */
void uma_abandon_contents(uma_arena_t *arena)
{
    if (!takes_hints(arena))
        return;
    const arena_stream_t stream = arena->gpu->streams.own;
    const bool are_on_host = arena->owner != ARENA_ON_DEVICE;
    UMA_EACH_EXTENT (pages, arena, .any = are_on_host ? UMA_ROOM : UMA_ONCE_USED,
                     .none = are_on_host ? UMA_SENT : 0) {
        arena->backend->abandon(&pages.segment->memory, uma_extent_range(pages), stream);
        uma_remove_from_sets(pages, UMA_SENT);
    }
    uma_empty_sets(arena, UMA_CROSSED);
    /* Nobody may write while the driver is at it. A crash shows in the next call. */
    uma_finish_copies(arena, stream, ARENA_OK);
}
