#include "transfer/advice.h"

#include "platform/managed_memory.h"

static unsigned set_of(arena_advice_t advice)
{
    static const unsigned sets[] = {UMA_READ_MOSTLY, UMA_PREFERS_DEVICE, UMA_PREFERS_HOST,
                                    UMA_ACCESSED_BY_DEVICE, UMA_ACCESSED_BY_HOST};
    UMA_ASSERT(advice >= ARENA_READ_MOSTLY && advice <= ARENA_ACCESSED_BY_HOST);
    return sets[advice - ARENA_READ_MOSTLY];
}

arena_status_t uma_hint_status(int error)
{
    return error && uma_cuda.status_of(error) == ARENA_ERR_LOST
               ? uma_cuda_status(error, "giving a hint")
               : ARENA_OK;
}

/* Advice that reaches a segment's end runs on to the end of that tract, so as not to split it. */
static size_t advised_bytes(uma_extent_t pages)
{
    if (pages.end == pages.segment->page_count)
        pages.end = uma_round_up(pages.end, UMA_TRACT_PAGES);
    return uma_extent_bytes(pages);
}

static arena_status_t advise(uma_extent_t pages, arena_advice_t advice)
{
    return uma_hint_status(uma_managed.advise(uma_extent_address(pages), advised_bytes(pages),
                                              advice, pages.segment->memory.gpu->device));
}

/* ---- The program's advice ---- */

static arena_status_t record_and_advise(uma_extent_t pages, arena_advice_t advice)
{
    const unsigned preferences = UMA_PREFERS_HOST | UMA_PREFERS_DEVICE;
    if (advice == ARENA_NO_ADVICE) {
        uma_remove_from_sets(pages, preferences | UMA_READ_MOSTLY | UMA_DUPLICATED |
                                        UMA_ACCESSED_BY_DEVICE | UMA_ACCESSED_BY_HOST);
    } else {
        uma_remove_from_sets(pages, set_of(advice) & preferences ? preferences : 0);
        uma_add_to_sets(pages, set_of(advice));
    }
    return advise(pages, advice);
}

arena_status_t uma_inherit_advice(uma_segment_t *segment)
{
    const uma_extent_t whole = uma_whole_segment(segment);
    /* It may have been a standby that preferred the GPU, where the host faults for each 4 KiB. */
    UMA_TRY(segment->memory.lacks_advice ? advise(whole, ARENA_NO_ADVICE) : ARENA_OK);
    segment->memory.lacks_advice = false;
    /* An advice's bit is its distance from ARENA_NO_ADVICE. */
    for (unsigned rest = segment->arena->gpu->advice; rest; rest &= rest - 1)
        UMA_TRY(record_and_advise(whole, (arena_advice_t)(ARENA_NO_ADVICE + __builtin_ctz(rest))));
    return ARENA_OK;
}

arena_status_t uma_advise_granted_segments(const uma_arena_t *arena)
{
    UMA_EACH_SEGMENT (whole, arena)
        UMA_TRY(whole.segment->memory.lacks_advice ? uma_inherit_advice(whole.segment) : ARENA_OK);
    return ARENA_OK;
}

static unsigned bit_of(arena_advice_t advice)
{
    return 1u << (advice - ARENA_NO_ADVICE);
}

arena_status_t uma_give_advice(uma_arena_t *arena, uma_extent_t pages, arena_advice_t advice)
{
    /* First, or the inherited advice would later replace this. */
    UMA_TRY(uma_advise_granted_segments(arena));
    if (pages.segment)
        return record_and_advise(pages, advice);

    const unsigned preferences = bit_of(ARENA_PREFER_DEVICE) | bit_of(ARENA_PREFER_HOST);
    if (bit_of(advice) & preferences)
        arena->gpu->advice &= ~preferences;
    arena->gpu->advice = advice == ARENA_NO_ADVICE ? 0 : arena->gpu->advice | bit_of(advice);
    UMA_EACH_SEGMENT (whole, arena)
        UMA_TRY(record_and_advise(whole, advice));
    return ARENA_OK;
}

/* ---- Duplicates ---- */

static bool is_promised_read_only(uma_extent_t pages)
{
    for (size_t page = pages.first; page < pages.end; page++)
        if (pages.segment->promises[page].read_only != UINT8_MAX)
            return false;
    return true;
}

/* The host faults for each 4 KiB that it writes to a duplicate, so it normally gets the only copy.
 * An incremental arena expects few writes, and keeps the GPU's copy instead of sending it again. */
static bool should_duplicate(uma_extent_t tract, arena_side_t owner)
{
    if (owner == ARENA_ON_BOTH)
        return uma_in_sets(tract, UMA_USED | UMA_DUPLICATED);
    const bool keeps = tract.segment->arena->incremental && uma_in_sets(tract, UMA_DUPLICATED);
    return (owner == ARENA_ON_DEVICE || keeps) && is_promised_read_only(tract);
}

/* Puts in UMA_CHANGING each tract for which should_duplicate gives that answer. */
static void mark_tracts(const uma_arena_t *arena, arena_side_t owner, bool answer)
{
    UMA_EACH_SEGMENT (whole, arena)
        for (size_t first = 0; first < whole.end; first += UMA_TRACT_PAGES) {
            const uma_extent_t tract = {whole.segment, first,
                                        uma_min(first + UMA_TRACT_PAGES, whole.end)};
            if (should_duplicate(tract, owner) == answer)
                uma_add_to_sets(tract, UMA_CHANGING);
        }
}

static arena_status_t collapse(const uma_arena_t *arena, uma_filter_t filter, arena_side_t keeper)
{
    for (uma_extent_t pages = {0}; uma_next_extent(arena, filter, &pages);)
        UMA_TRY(uma_hint_status(uma_managed.collapse(
            uma_extent_address(pages), advised_bytes(pages), keeper, arena->choice.gpu.device)));
    return ARENA_OK;
}

static arena_status_t begin_duplicates(const uma_arena_t *arena, arena_side_t owner)
{
    arena_status_t status = ARENA_OK;
    mark_tracts(arena, owner, true);
    UMA_EACH_EXTENT (pages, arena, .all = UMA_CHANGING, .none = UMA_DUPLICATED) {
        uma_add_to_sets(pages, UMA_DUPLICATED);
        status = status ? status : advise(pages, ARENA_READ_MOSTLY);
    }
    uma_empty_sets(arena, UMA_CHANGING);
    return status;
}

/* Pages that the program has advised as read-mostly keep both copies. Collapsing wipes the other
 * kinds of advice, so the program's is given again. */
static arena_status_t end_duplicates(const uma_arena_t *arena, arena_side_t owner)
{
    mark_tracts(arena, owner, false);
    UMA_EACH_EXTENT (pages, arena, .none = UMA_DUPLICATED)
        uma_remove_from_sets(pages, UMA_CHANGING);
    UMA_EACH_EXTENT (pages, arena, .all = UMA_CHANGING)
        uma_remove_from_sets(pages, UMA_DUPLICATED);

    const uma_filter_t owners = {.all = UMA_CHANGING, .none = UMA_READ_MOSTLY | UMA_PREFERS_HOST};
    const uma_filter_t hosts = {.all = UMA_CHANGING | UMA_PREFERS_HOST, .none = UMA_READ_MOSTLY};
    UMA_TRY(collapse(arena, owners, owner));
    UMA_TRY(collapse(arena, hosts, ARENA_ON_HOST));
    for (arena_advice_t advice = ARENA_PREFER_DEVICE; advice <= ARENA_ACCESSED_BY_HOST; advice++)
        UMA_EACH_EXTENT (pages, arena, .all = UMA_CHANGING | set_of(advice),
                         .none = UMA_READ_MOSTLY)
            UMA_TRY(advise(pages, advice));
    return ARENA_OK;
}

arena_status_t uma_advise_for_owner(const uma_arena_t *arena, arena_side_t owner)
{
    UMA_TRY(uma_advise_granted_segments(arena));
    UMA_TRY(begin_duplicates(arena, owner));
    return end_duplicates(arena, owner);
}
