/* Hand-over on managed memory. The driver moves any page on demand, so all of this is only a hint.
 *
 * A fault costs far more than a prefetch, so a hand-over prefetches the pages in use, and sends the
 * room ahead of the kernels. The driver works in tracts of 2 MiB. One that is split between the
 * sides loses its large page, so idle pages travel with the used pages of their tract. What both
 * sides only read is duplicated (transfer/advice.h). None of this has run on real managed memory.
 */

#include "base/tuning.h"
#include "gpu/streams.h"
#include "platform/managed_memory.h"
#include "platform/os.h"
#include "transfer/advice.h"
#include "transfer/copies.h"
#include "transfer/transfer.h"

typedef enum selection {
    BLOCKS,
    NEW_BLOCKS, /* those whose pages have not crossed before: for ARENA_INCREMENTAL */
    ROOM,
    FORMER_DUPLICATES
} selection_t;

/* One pass over the arena. */
typedef struct plan {
    selection_t selection;
    arena_side_t to;
    size_t idle_allowance;
    size_t budget; /* of pages that need new memory on that side */
    bool knows_budget;
    uma_extent_t pending; /* chosen pages, which the next may yet join */
    arena_stream_t stream;
    size_t moved; /* bytes that CUDA has agreed to move */
} plan_t;

/* Masks of a tract's pages have a bit for each. */
typedef struct tract {
    uma_segment_t *segment;
    size_t first;
} tract_t;

static uint32_t pages_in(tract_t tract, unsigned sets)
{
    return (uint32_t)(uma_set_word(tract.segment, tract.first, sets) >> tract.first % 64);
}

static size_t count_of(uint32_t mask)
{
    return (size_t)__builtin_popcount(mask);
}

static size_t first_page(tract_t tract, uint32_t mask)
{
    return tract.first + (size_t)__builtin_ctz(mask);
}

static void set_membership(tract_t tract, uint32_t mask, uma_set_t set, bool is_member)
{
    uint64_t *word = &tract.segment->sets[tract.first / 64][__builtin_ctz(set)];
    const uint64_t bits = (uint64_t)mask << tract.first % 64;
    *word = is_member ? *word | bits : *word & ~bits;
}

/* ---- Choosing pages ---- */

static uint32_t scratch_pages(tract_t tract)
{
    uint32_t mask = 0;
    for (uint32_t rest = pages_in(tract, UMA_PROMISED); rest; rest &= rest - 1) {
        const uma_promises_t promises = tract.segment->promises[first_page(tract, rest)];
        if ((promises.scratch & promises.stays) == UINT8_MAX)
            mask |= rest & -rest;
    }
    return mask;
}

/* Read-only blocks are wanted back too. That moves nothing where the host has kept a duplicate. */
static uint32_t wanted_pages(const plan_t *plan, tract_t tract)
{
    if (plan->selection == ROOM)
        return pages_in(tract, UMA_ROOM) & ~pages_in(tract, UMA_SENT | UMA_PREFERS_HOST);
    uint32_t mask = pages_in(tract, UMA_USED) & ~pages_in(tract, UMA_PREFERS_HOST);
    if (plan->to == ARENA_ON_HOST)
        mask &= ~scratch_pages(tract);
    if (plan->selection == FORMER_DUPLICATES)
        return mask & pages_in(tract, UMA_CHANGING);
    if (plan->selection == NEW_BLOCKS)
        mask &= ~pages_in(tract, UMA_CROSSED);
    return plan->to == ARENA_ON_HOST ? mask & ~pages_in(tract, UMA_ARRIVED | UMA_LATE) : mask;
}

/* All of the tract's idle pages, or none if the allowance does not cover them. */
static uint32_t take_idle_pages(plan_t *plan, tract_t tract, uint32_t wanted)
{
    uint32_t idle = pages_in(tract, UMA_ONCE_USED | UMA_ROOM) & ~wanted &
                    ~pages_in(tract, UMA_USED | UMA_PREFERS_HOST);
    /* In a tract with blocks, the idle pages go where the blocks go. */
    if (plan->selection == ROOM)
        idle &= pages_in(tract, UMA_USED) ? 0 : ~pages_in(tract, UMA_SENT);
    plan->idle_allowance += UMA_IDLE_PAGES_FOR_EACH * count_of(wanted);
    if (count_of(idle) > plan->idle_allowance)
        return 0;
    plan->idle_allowance -= count_of(idle);
    return idle;
}

/* ---- Memory for them ---- */

/* Running out of host memory ends in the OOM killer, so a sixteenth of it is left alone. Pages that
 * stay on the GPU come back when the host touches them. */
static size_t host_budget(const uma_arena_t *arena)
{
    const uma_filter_t unbacked = {.any = UMA_USED, .none = UMA_BACKED};
    if (uma_count_pages(arena, unbacked) <= UMA_UNCHECKED_HOST_PAGES)
        return SIZE_MAX;
    const size_t spare = uma_os_available_bytes();
    return (spare - uma_min(spare, uma_os_memory_bytes() / 16)) >> UMA_PAGE_SHIFT;
}

/* A room of over half the GPU's memory would evict the blocks. */
static size_t room_budget(const uma_arena_t *arena)
{
    const size_t half = arena->choice.gpu.bytes / 2 >> UMA_PAGE_SHIFT;
    return half - uma_min(half, uma_count_pages(arena, (uma_filter_t){.all = UMA_ROOM | UMA_SENT}));
}

static bool take_from_budget(plan_t *plan, tract_t tract, uint32_t mask)
{
    const uma_arena_t *arena = tract.segment->arena;
    size_t needed = plan->selection == ROOM ? count_of(mask) : 0;
    if (plan->to == ARENA_ON_HOST)
        needed = count_of(mask & ~pages_in(tract, UMA_BACKED));
    if (needed && !plan->knows_budget) {
        plan->budget = plan->selection == ROOM ? room_budget(arena) : host_budget(arena);
        plan->knows_budget = true;
    }
    if (needed > plan->budget)
        return false;
    plan->budget -= needed;
    return true;
}

/* The driver keeps the host's memory for a page that leaves, so its return will need none. A block
 * may never have been touched, though, and only Linux knows. */
static void note_backed_pages(const uma_arena_t *arena)
{
    UMA_EACH_EXTENT (pages, arena, .any = UMA_HOST_USED, .none = UMA_BACKED)
        for (size_t first = pages.first; first < pages.end; first += UMA_TRACT_PAGES) {
            const uma_extent_t part = {pages.segment, first,
                                       uma_min(first + UMA_TRACT_PAGES, pages.end)};
            if (uma_os_is_resident(uma_extent_address(part), uma_extent_bytes(part)))
                uma_add_to_sets(part, UMA_BACKED);
        }
}

/* ---- Prefetching ---- */

/* For the arena's figures, which count the blocks' pages less what a promise exempts. */
static size_t counted_bytes(const plan_t *plan, tract_t tract, uint32_t wanted)
{
    if (plan->selection == ROOM || plan->selection == FORMER_DUPLICATES)
        return 0;
    size_t bytes = count_of(wanted) << UMA_PAGE_SHIFT;
    for (uint32_t rest = wanted & pages_in(tract, UMA_PROMISED); rest; rest &= rest - 1) {
        const uma_promises_t promises = tract.segment->promises[first_page(tract, rest)];
        bytes -= count_of(plan->to == ARENA_ON_HOST ? promises.stays : promises.scratch) *
                 UMA_SLAB_ALIGNMENT;
    }
    return bytes;
}

static arena_status_t move_pages(uma_extent_t pages, arena_side_t to, arena_stream_t stream,
                                 size_t *moved)
{
    if (pages.first == pages.end)
        return ARENA_OK;
    const int error = uma_managed.prefetch(uma_extent_address(pages), uma_extent_bytes(pages), to,
                                           pages.segment->memory.gpu->device, stream);
    *moved += error ? 0 : uma_extent_bytes(pages);
    return uma_hint_status(error);
}

/* Neighbouring pages go in one call. */
static arena_status_t add_page(plan_t *plan, uma_segment_t *segment, size_t page)
{
    if (plan->pending.segment != segment || plan->pending.end != page) {
        UMA_TRY(move_pages(plan->pending, plan->to, plan->stream, &plan->moved));
        plan->pending = uma_pages_at(segment, page, 0);
    }
    plan->pending.end++;
    return ARENA_OK;
}

/* Adds the bytes that count to *counted. */
static arena_status_t add_tract(plan_t *plan, tract_t tract, size_t *counted)
{
    const uint32_t wanted = wanted_pages(plan, tract);
    const uint32_t mask = wanted ? wanted | take_idle_pages(plan, tract, wanted) : 0;
    if (!mask || !take_from_budget(plan, tract, mask))
        return ARENA_OK;
    for (uint32_t rest = mask; rest; rest &= rest - 1)
        UMA_TRY(add_page(plan, tract.segment, first_page(tract, rest)));
    set_membership(tract, mask & pages_in(tract, UMA_USED), UMA_CROSSED, true);
    set_membership(tract, mask, UMA_SENT, plan->to == ARENA_ON_DEVICE);
    if (plan->to == ARENA_ON_HOST)
        set_membership(tract, mask, UMA_BACKED, true);
    *counted += counted_bytes(plan, tract, wanted);
    return ARENA_OK;
}

static arena_status_t prefetch(uma_arena_t *arena, selection_t selection, arena_side_t to,
                               arena_stream_t stream)
{
    plan_t plan = {.selection = selection,
                   .to = to,
                   .idle_allowance = UMA_FIRST_IDLE_ALLOWANCE,
                   .stream = stream};
    size_t counted = 0;
    UMA_EACH_SEGMENT (whole, arena)
        for (size_t first = 0; first < whole.end; first += UMA_TRACT_PAGES)
            UMA_TRY(add_tract(&plan, (tract_t){whole.segment, first}, &counted));
    UMA_TRY(move_pages(plan.pending, to, stream, &plan.moved));
    *uma_traffic(arena, to) += uma_min(counted, plan.moved);
    return ARENA_OK;
}

static arena_status_t prefetch_blocks(uma_arena_t *arena, arena_side_t to, arena_side_t owner,
                                      arena_stream_t stream)
{
    /* The host may have touched any page outside the room, and a free page's next block is new. */
    UMA_EACH_EXTENT (pages, arena, .any = UMA_SENT, .none = UMA_ROOM)
        uma_remove_from_sets(pages, UMA_SENT);
    UMA_EACH_EXTENT (pages, arena, .any = UMA_CROSSED, .none = UMA_USED)
        uma_remove_from_sets(pages, UMA_CROSSED);
    const bool only_new = arena->incremental && owner != ARENA_ON_BOTH;
    return prefetch(arena, only_new ? NEW_BLOCKS : BLOCKS, to, stream);
}

/* ---- Hand-over ---- */

/* Duplicates the pages that both sides only read under that owner, and leaves the owner with a
 * writable copy of the rest. Advice is not in stream order, so kernels must have ended. */
static arena_status_t arrange_duplicates(uma_arena_t *arena, arena_side_t owner)
{
    const arena_stream_t stream = arena->gpu->streams.own;
    arena_status_t status = uma_advise_for_owner(arena, owner);
    /* This maps in bulk whatever the owner lacks, and moves nothing that it has. */
    if (!status && uma_count_pages(arena, (uma_filter_t){.all = UMA_CHANGING}))
        status =
            uma_finish_copies(arena, stream, prefetch(arena, FORMER_DUPLICATES, owner, stream));
    uma_empty_sets(arena, UMA_CHANGING);
    return status;
}

static arena_status_t prefetch_room(uma_arena_t *arena, arena_stream_t stream)
{
    UMA_TRY(uma_advise_granted_segments(arena));
    return prefetch(arena, ROOM, ARENA_ON_DEVICE, stream);
}

static arena_status_t send_room(uma_arena_t *arena, arena_stream_t stream)
{
    return uma_kernels_may_run(arena) && arena->owner != ARENA_ON_BOTH
               ? uma_finish_copies(arena, stream, prefetch_room(arena, stream))
               : ARENA_OK;
}

static arena_status_t send(uma_arena_t *arena, arena_side_t owner, arena_stream_t stream)
{
    if (arena->owner == ARENA_ON_HOST)
        note_backed_pages(arena);
    UMA_TRY(arrange_duplicates(arena, owner));
    if (arena->owner == ARENA_ON_HOST)
        UMA_TRY(prefetch_blocks(arena, ARENA_ON_DEVICE, owner, stream));
    return owner == ARENA_ON_BOTH ? ARENA_OK : prefetch_room(arena, stream);
}

static arena_status_t fetch(uma_arena_t *arena, arena_side_t owner, arena_stream_t stream)
{
    UMA_TRY(owner == ARENA_ON_BOTH ? arrange_duplicates(arena, owner) : ARENA_OK);
    return prefetch_blocks(arena, ARENA_ON_HOST, owner, stream);
}

static arena_status_t end_fetch(uma_arena_t *arena, arena_side_t owner, arena_stream_t stream)
{
    (void)stream;
    return arrange_duplicates(arena, owner);
}

/* Tells the driver that the data is dead, so that it does not migrate. Only pages on the wrong side
 * for their next writer are worth it: all used ones after a trip, and otherwise the room's that are
 * still to be sent. */
static arena_status_t drop_contents(uma_arena_t *arena, arena_stream_t stream)
{
    const uma_filter_t misplaced = arena->owner == ARENA_ON_DEVICE
                                       ? (uma_filter_t){.any = UMA_ONCE_USED}
                                       : (uma_filter_t){.any = UMA_ROOM, .none = UMA_SENT};
    arrange_duplicates(arena, ARENA_ON_HOST);
    for (uma_extent_t pages = {0}; uma_next_extent(arena, misplaced, &pages);) {
        uma_managed.abandon(uma_extent_address(pages), uma_extent_bytes(pages), stream);
        uma_remove_from_sets(pages, UMA_SENT);
    }
    uma_empty_sets(arena, UMA_CROSSED);
    /* A write before the discard has run would be lost. */
    return uma_finish_copies(arena, stream, ARENA_OK);
}

/* The driver can then reuse the GPU's memory without moving the data out. It does that for whole
 * tracts only, and discarding part of one would cost its large page. */
static arena_status_t trim(uma_arena_t *arena, arena_stream_t stream)
{
    UMA_EACH_EXTENT (hole, arena, .none = UMA_TAKEN) {
        const uma_extent_t tracts = {hole.segment, uma_round_up(hole.first, UMA_TRACT_PAGES),
                                     hole.end - hole.end % UMA_TRACT_PAGES};
        if (tracts.first >= tracts.end)
            continue;
        uma_managed.abandon(uma_extent_address(tracts), uma_extent_bytes(tracts), stream);
        uma_remove_from_sets(tracts, UMA_SENT);
    }
    return uma_finish_copies(arena, stream, ARENA_OK);
}

/* ---- The rest of the table ---- */

/* For the whole arena it leaves out scratch and, towards the GPU, the pages that prefer the host.
 */
static arena_status_t prefetch_for_program(uma_arena_t *arena, uma_extent_t pages, arena_side_t to,
                                           arena_stream_t stream)
{
    if (pages.segment)
        return move_pages(pages, to, stream, uma_traffic(arena, to));
    plan_t plan = {.to = to, .stream = stream};
    UMA_EACH_EXTENT (used, arena, .any = UMA_USED,
                     .none = to == ARENA_ON_DEVICE ? UMA_PREFERS_HOST : 0)
        for (size_t page = used.first; page < used.end; page++)
            if (used.segment->promises[page].scratch != UINT8_MAX)
                UMA_TRY(add_page(&plan, used.segment, page));
    *uma_traffic(arena, to) += plan.moved;
    return move_pages(plan.pending, to, stream, uma_traffic(arena, to));
}

const uma_transfer_t uma_managed_transfer = {.send = send,
                                             .send_room = send_room,
                                             .fetch = fetch,
                                             .end_fetch = end_fetch,
                                             .drop_contents = drop_contents,
                                             .trim = trim,
                                             .prefetch = prefetch_for_program,
                                             .advise = uma_give_advice,
                                             .what_travels =
                                                 "new pages, and then whatever is touched"};
