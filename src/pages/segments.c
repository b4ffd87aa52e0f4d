#include "pages/segments.h"

#include <string.h>

#include "backend/subpage_kernel.h"
#include "core/address_map.h"
#include "gpu/spans.h"
#include "gpu/streams.h"
#include "gpu/upload.h"
#include "gpu/views.h"
#include "pages/holes.h"
#include "pages/placement.h"
#include "platform/nvtx.h"
#include "platform/os.h"
#include "platform/sanitizers.h"
#include "transfer/advice.h"

/* Takes the next of the parts that lie one after another from `mapping`. With no mapping it only
 * counts their bytes. */
static void *next_part(char *mapping, size_t *used, size_t bytes)
{
    enum { CACHE_LINE = 64 };
    void *part = mapping ? mapping + *used : NULL;
    *used += uma_round_up(bytes, CACHE_LINE);
    return part;
}

/* Places the segment's tables after its struct, and returns the bytes of them all. */
static size_t lay_out(uma_segment_t *segment, char *mapping)
{
    const size_t pages = segment->page_count;
    size_t used = 0;
    next_part(mapping, &used, sizeof *segment);
    segment->sets = next_part(mapping, &used, (pages / 64 + 1) * sizeof *segment->sets);
    segment->promises = next_part(mapping, &used, pages * sizeof *segment->promises);
    segment->pages = next_part(mapping, &used, pages * sizeof *segment->pages);
    segment->chunks = next_part(mapping, &used, pages * UMA_CHUNK_BYTES);
    segment->taken = next_part(mapping, &used, pages * sizeof *segment->taken);
    segment->liveness = next_part(mapping, &used, pages * UMA_LIVENESS_BYTES);
    if (uma_has_gpu(segment->arena)) {
        segment->marks = next_part(mapping, &used, pages * sizeof *segment->marks);
        segment->ranges =
            next_part(mapping, &used, pages * UMA_PAGE_SUBPAGES / 2 * sizeof *segment->ranges);
        segment->gpu = next_part(mapping, &used, uma_span_copy_bytes(pages));
    }
    return used;
}

static arena_status_t map_bookkeeping(uma_arena_t *arena, size_t pages, bool is_late,
                                      uma_segment_t **made)
{
    uma_segment_t segment = {
        .arena = arena,
        .memory = {.gpu = &arena->choice.gpu, .bytes = pages << UMA_PAGE_SHIFT},
        .page_count = pages};
    segment.bookkeeping_bytes = lay_out(&segment, NULL);
    void *mapping = NULL;
    UMA_TRY(uma_system_status(uma_os_map(&mapping, segment.bookkeeping_bytes, 0),
                              "mapping a segment's bookkeeping"));
    lay_out(&segment, mapping);
    *made = memcpy(mapping, &segment, sizeof segment);
    if (is_late)
        uma_add_to_sets(uma_whole_segment(*made), UMA_IN_LATE_SEGMENT);
    if (segment.gpu)
        uma_start_span_copy(*made);
    return ARENA_OK;
}

static void release_parts(uma_segment_t *segment, uma_context_t context)
{
    if (segment->gpu)
        uma_release_span(segment, context);
    segment->arena->backend->release(&segment->memory, context);
    uma_release_reservation(&segment->memory.reservation, context == UMA_CONTEXT_FORKED);
    uma_os_unmap(segment, segment->bookkeeping_bytes);
}

static void enter_segment(uma_segment_t *segment)
{
    uma_arena_t *arena = segment->arena;
    arena->segments[segment->slot] = segment;
    arena->slot_count = uma_max(arena->slot_count, segment->slot + 1);
    uma_add_leak_root(segment->memory.base, segment->memory.bytes);
    uma_add_leak_root(segment, sizeof *segment); /* it points to the backend's own allocations */
    uma_map_add(segment);
}

static void forget_segment(uma_segment_t *segment)
{
    uma_map_remove(segment);
    uma_remove_leak_root(segment->memory.base, segment->memory.bytes);
    uma_remove_leak_root(segment, sizeof *segment);
    segment->arena->segments[segment->slot] = NULL;
}

static void give_up_slot(uma_arena_t *arena, size_t slot, size_t pages)
{
    arena->pages->is_slot_taken[slot] = false;
    arena->pages->committed -= pages;
}

/* ---- Adding ---- */

static arena_status_t make_known(uma_segment_t *segment, uint32_t grant)
{
    const uma_arena_t *arena = segment->arena;
    UMA_TRY(uma_map_prepare(segment));
    if (uma_is_late_segment(segment) && arena->backend->set_late)
        UMA_TRY(arena->backend->set_late(&segment->memory, true));
    UMA_TRY(uma_set_segment_view(segment, grant ? UMA_FULL_ACCESS : UMA_NO_ACCESS));
    UMA_TRY(grant ? ARENA_OK : uma_inherit_advice(segment));
    if (!uma_has_gpu(arena))
        return ARENA_OK;
    UMA_TRY(uma_make_span(segment));
    if (!grant)
        return uma_publish_span(segment);
    uma_leave_span_to_kernel(segment, grant);
    return ARENA_OK;
}

/* Releases the segment if it fails. */
static arena_status_t set_up(uma_segment_t *segment, uint32_t grant)
{
    const uma_arena_t *arena = segment->arena;
    uma_memory_t *memory = &segment->memory;
    arena_status_t status = uma_is_savable(arena) && !memory->reservation.base
                                ? uma_place_segment(arena, memory)
                                : ARENA_OK;
    memory->base = memory->reservation.base;
    if (!status)
        status = arena->backend->acquire(memory);
    if (status) {
        uma_release_reservation(&memory->reservation, false);
        uma_os_unmap(segment, segment->bookkeeping_bytes);
        return status;
    }
    status = make_known(segment, grant);
    if (status)
        release_parts(segment, UMA_CONTEXT_ALIVE);
    return status;
}

/* The slot and the pages are counted first, as another thread may grow the arena meanwhile. Nothing
 * else refers to the segment until the last step that can fail has passed. */
arena_status_t uma_add_segment(uma_arena_t *arena, uma_run_spec_t spec, size_t pages,
                               uint32_t grant, uma_reservation_t *filled, uma_segment_t **added)
{
    size_t slot = 0;
    while (slot < UMA_MAX_SEGMENTS && arena->pages->is_slot_taken[slot])
        slot++;
    if (slot == UMA_MAX_SEGMENTS)
        return uma_fail(ARENA_ERR_OUT_OF_MEMORY,
                        "%s has all its %d segments: free blocks and call arena_trim()",
                        arena->title, UMA_MAX_SEGMENTS);

    uma_segment_t *segment = NULL;
    arena_status_t status =
        map_bookkeeping(arena, pages, spec.purpose == UMA_FOR_LATE_SEGMENT, &segment);
    if (!segment)
        return status;
    segment->slot = slot;
    segment->shortest_run = spec.purpose != UMA_FOR_ROOM && uma_is_oversize(spec.pages)
                                ? spec.pages / UMA_DEDICATED_SHARE
                                : 0;
    segment->memory.is_awaited = grant != 0;
    segment->memory.standbys = &arena->gpu->standbys;
    segment->memory.alignment = spec.alignment << UMA_PAGE_SHIFT;
    if (filled) {
        segment->memory.reservation = *filled;
        *filled = (uma_reservation_t){0};
    }

    arena->pages->is_slot_taken[slot] = true;
    arena->pages->committed += pages;
    status = set_up(segment, grant);
    if (status) {
        give_up_slot(arena, slot, pages);
        return status;
    }
    uma_add_hole(uma_whole_segment(segment));
    enter_segment(segment);
    *added = segment;
    return ARENA_OK;
}

/* ---- Releasing ---- */

static void destroy_segment(uma_segment_t *segment, uma_context_t context)
{
    uma_arena_t *arena = segment->arena;
    if (segment->gpu && segment->gpu->sanitizer_pool && context == UMA_CONTEXT_ALIVE)
        uma_nvtx.remove_pool(segment->gpu->sanitizer_pool);

    /* ASan's poison would outlive the mapping, and hit the address's next user. */
    if (arena->tracked)
        UMA_EACH_EXTENT_IN (once_used, segment, .any = UMA_ONCE_USED)
            uma_reveal(uma_extent_address(once_used), uma_extent_bytes(once_used));
    forget_segment(segment);
    give_up_slot(arena, segment->slot, segment->page_count);
    release_parts(segment, context);
}

void uma_release_all_segments(uma_arena_t *arena, uma_context_t context)
{
    for (size_t slot = 0; slot < arena->slot_count; slot++)
        if (arena->segments[slot])
            destroy_segment(arena->segments[slot], context);
}

bool uma_is_releasable(uma_segment_t *segment)
{
    return uma_is_empty(segment) && !(segment->gpu && segment->gpu->is_named);
}

/* The pages count as held back while the span is withdrawn, so that no other thread takes them. */
arena_status_t uma_release_segment(uma_segment_t *segment)
{
    uma_arena_t *arena = segment->arena;
    const uma_extent_t whole = uma_whole_segment(segment);
    UMA_ASSERT(uma_holds_rank(UMA_CALL_RANK) && uma_is_releasable(segment));
    uma_take_from_hole(whole, whole);
    uma_add_to_sets(whole, UMA_HELD_BACK);
    /* The last hand-over may have queued a copy to the segment's tables. */
    arena_status_t status = uma_wait_for_transfers(arena);
    if (!status && segment->gpu)
        status = uma_withdraw_span(segment);
    uma_remove_from_sets(whole, UMA_HELD_BACK);
    if (status)
        uma_add_hole(whole);
    else
        destroy_segment(segment, UMA_CONTEXT_ALIVE);
    return status;
}

/* ---- Replacing ---- */

/* The block has moved, so there is no way back. What fails here, the next hand-over does. */
static void show_replacement(uma_segment_t *segment)
{
    segment->gpu->span.base = (uintptr_t)segment->memory.base;
    uma_set_segment_view(segment, UMA_NO_ACCESS);
    if (uma_publish_span(segment)) {
        uma_leave_span_to_kernel(segment, UINT32_MAX);
        uma_take_authority(segment->arena);
    }
}

/* All that can fail comes before the backend's step. The old segment is forgotten meanwhile, as
 * another arena may get its addresses at once. */
arena_status_t uma_replace_segment(uma_extent_t run, size_t pages, uma_segment_t **made)
{
    uma_segment_t *old = run.segment, *larger = NULL;
    uma_arena_t *arena = old->arena;
    arena_status_t status = map_bookkeeping(arena, pages, false, &larger);
    if (!larger)
        return status;
    larger->slot = old->slot;
    larger->shortest_run = pages / UMA_DEDICATED_SHARE;
    const uma_extent_t rest = uma_hole_at(old, run.end);
    if (rest.segment)
        uma_take_from_hole(rest, rest);
    forget_segment(old);

    uma_reserved_leaves_t leaves;
    status = uma_map_reserve(larger->memory.bytes, &leaves);
    if (!status && larger->gpu)
        status = uma_make_span(larger);
    if (!status)
        status = arena->backend->regrow(&old->memory, &larger->memory);
    uma_map_use_reserved(status ? NULL : larger, &leaves);
    if (!status) {
        memcpy(larger->sets, old->sets, (old->page_count / 64 + 1) * sizeof *larger->sets);
        uma_remove_from_sets(uma_whole_segment(larger), UMA_PROMISED);
        arena->pages->committed += pages - old->page_count;
        if (larger->gpu)
            show_replacement(larger);
        *made = larger;
    }

    uma_segment_t *spent = status ? larger : old, *kept = status ? old : larger;
    if (spent->gpu)
        uma_release_span(spent, UMA_CONTEXT_ALIVE);
    uma_os_unmap(spent, spent->bookkeeping_bytes);
    if (run.end < kept->page_count)
        uma_add_hole((uma_extent_t){kept, run.end, kept->page_count});
    enter_segment(kept);
    return status;
}
