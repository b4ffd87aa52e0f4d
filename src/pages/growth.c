#include "pages/growth.h"

#include <string.h>

#include "core/address_map.h"
#include "gpu/fetch.h"
#include "gpu/loan.h"
#include "gpu/migration.h"
#include "gpu/scope.h"
#include "gpu/spans.h"
#include "gpu/upload.h"
#include "gpu/views.h"
#include "pages/holes.h"
#include "pages/sizing.h"
#include "platform/nvtx.h"
#include "platform/os.h"
#include "platform/sanitizers.h"

enum { CACHE_LINE = 64 };

static arena_status_t map_bookkeeping(uma_arena_t *arena, size_t pages, uma_segment_t **made)
{
    enum { SEGMENT, SETS, PROMISES, PAGES, UNITS, TAKEN, MARKS, SPAN_COPY, PARTS };
    uma_segment_t *segment = NULL;
    const size_t sizes[PARTS] = {[SEGMENT] = sizeof *segment,
                                 [SETS] = (pages / 64 + 1) * sizeof *segment->sets,
                                 [PROMISES] = pages * sizeof *segment->promises,
                                 [PAGES] = pages * sizeof *segment->pages,
                                 [UNITS] = pages * UMA_UNIT_BYTES,
                                 [TAKEN] = pages * sizeof *segment->taken,
                                 [MARKS] = uma_has_gpu(arena) ? pages * sizeof *segment->marks : 0,
                                 [SPAN_COPY] = uma_has_gpu(arena) ? uma_span_copy_bytes(pages) : 0};
    size_t starts[PARTS + 1] = {0};
    for (size_t i = 0; i < PARTS; i++)
        starts[i + 1] = starts[i] + uma_round_up(sizes[i], CACHE_LINE);

    void *mapping = NULL;
    const int error = uma_os_map(&mapping, starts[PARTS], 0);
    if (error)
        return uma_system_status(error, "mapping a segment's bookkeeping");
    char *bytes = mapping;
    *made = segment = mapping;
    *segment =
        (uma_segment_t){.arena = arena,
                        .memory = {.gpu = &arena->choice.gpu, .bytes = pages << UMA_PAGE_SHIFT},
                        .page_count = pages,
                        .bookkeeping_bytes = starts[PARTS],
                        .sets = (void *)(bytes + starts[SETS]),
                        .promises = (void *)(bytes + starts[PROMISES]),
                        .pages = (void *)(bytes + starts[PAGES]),
                        .units = (void *)(bytes + starts[UNITS]),
                        .taken = (void *)(bytes + starts[TAKEN])};
    if (uma_has_gpu(arena)) {
        segment->marks = (void *)(bytes + starts[MARKS]);
        uma_place_span_copy(segment, bytes + starts[SPAN_COPY]);
    }
    return ARENA_OK;
}

/* An advice's bit is its distance from ARENA_NO_ADVICE. */
static arena_status_t inherit_advice(uma_segment_t *segment)
{
    const uma_arena_t *arena = segment->arena;
    arena_status_t status = ARENA_OK;
    for (unsigned rest = arena->gpu->advice; rest && !status; rest &= rest - 1) {
        const arena_advice_t advice = (arena_advice_t)(ARENA_NO_ADVICE + __builtin_ctz(rest));
        status = uma_advise_pages(uma_whole_segment(segment), advice);
    }
    return status;
}

static void release_parts(uma_segment_t *segment, uma_context_t context)
{
    const uma_arena_t *arena = segment->arena;
    if (segment->gpu)
        uma_release_span(segment, context);
    arena->backend->release(&segment->memory, context);
    uma_os_unmap(segment, segment->bookkeeping_bytes);
}

static void enter_segment(uma_segment_t *segment)
{
    uma_arena_t *arena = segment->arena;
    arena->segments[segment->slot] = segment;
    arena->slot_count = uma_max(arena->slot_count, segment->slot + 1);
    arena->pages->committed += segment->page_count;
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
    segment->arena->pages->committed -= segment->page_count;
}

/* Nothing refers to the segment until the last step that can fail has passed. */
static arena_status_t add_segment(uma_arena_t *arena, size_t slot, size_t pages, uma_wish_t wish,
                                  uint32_t turn)
{
    uma_segment_t *segment = NULL;
    arena_status_t status = map_bookkeeping(arena, pages, &segment);
    if (!segment)
        return status;
    segment->slot = slot;
    segment->memory.is_awaited = turn != 0;
    segment->memory.standbys = &arena->gpu->standbys;
    segment->shortest_run = wish.is_wide ? wish.pages / UMA_WIDE_SHARE : 0;
    segment->memory.alignment = wish.alignment << UMA_PAGE_SHIFT;
    status = arena->backend->acquire(&segment->memory);
    if (status) {
        uma_os_unmap(segment, segment->bookkeeping_bytes);
        return status;
    }
    status = uma_map_prepare(segment);
    if (!status)
        status = uma_set_segment_view(segment, turn ? UMA_FULL_ACCESS : UMA_NO_ACCESS);
    if (!status)
        status = inherit_advice(segment);
    if (!status && uma_has_gpu(arena))
        status = uma_make_span(segment);
    if (!status && turn)
        uma_entrust_span(segment, turn);
    else if (!status && uma_has_gpu(arena))
        status = uma_publish_span(segment);
    if (status) {
        release_parts(segment, UMA_CONTEXT_ALIVE);
        return status;
    }

    uma_add_hole(arena, uma_whole_segment(segment));
    enter_segment(segment);
    return ARENA_OK;
}

static void retire_segment(uma_segment_t *segment, uma_context_t context)
{
    const uma_arena_t *arena = segment->arena;
    if (segment->gpu && segment->gpu->sanitizer_pool && context == UMA_CONTEXT_ALIVE)
        uma_nvtx.remove_pool(segment->gpu->sanitizer_pool);
    /* ASan's poison would outlive the mapping, and hit the address's next user. */
    if (arena->tracked)
        for (uma_extent_t worn = {segment, 0, 0};
             uma_next_extent(arena, (uma_filter_t){.any = UMA_ONCE_USED}, &worn) &&
             worn.segment == segment;)
            uma_reveal(uma_extent_address(worn), uma_extent_bytes(worn));
    forget_segment(segment);
}

void uma_release_all_segments(uma_arena_t *arena, uma_context_t context)
{
    for (size_t slot = 0; slot < arena->slot_count; slot++) {
        uma_segment_t *segment = arena->segments[slot];
        if (!segment)
            continue;
        retire_segment(segment, context);
        release_parts(segment, context);
    }
}

static arena_status_t release_if_empty(uma_segment_t *segment)
{
    uma_arena_t *arena = segment->arena;
    if (!uma_is_empty(segment) || (segment->gpu && segment->gpu->is_named))
        return ARENA_OK;
    const arena_status_t status = segment->gpu ? uma_withdraw_span(segment) : ARENA_OK;
    if (status)
        return status;
    uma_take_from_hole(arena, uma_whole_segment(segment), uma_whole_segment(segment));
    retire_segment(segment, UMA_CONTEXT_ALIVE);
    /* CUDA waits for every kernel here, and one of them may be waiting for memory. */
    uma_lend(arena);
    release_parts(segment, UMA_CONTEXT_ALIVE);
    uma_reclaim(arena);
    return ARENA_OK;
}

arena_status_t uma_release_empty_segments(uma_arena_t *arena, size_t larger_than)
{
    arena_status_t status = ARENA_OK;
    for (size_t slot = 0; !status && slot < arena->slot_count; slot++)
        if (arena->segments[slot] && arena->segments[slot]->page_count > larger_than)
            status = release_if_empty(arena->segments[slot]);
    return status;
}

arena_status_t uma_release_surplus(uma_arena_t *arena)
{
    arena_status_t status = ARENA_OK;
    for (size_t slot = 0; !status && slot < arena->slot_count; slot++) {
        uma_segment_t *segment = arena->segments[slot];
        if (!segment || !segment->is_surplus)
            continue;
        segment->is_surplus = false;
        status = release_if_empty(segment);
    }
    return status;
}

/* Memory is mapped lazily, so the system would grant more than it has and kill the process later.
 * The mirror's room costs the host nothing, and managed memory may lie on either side. */
static size_t machine_pages(const uma_arena_t *arena)
{
    const size_t host = uma_os_memory_bytes() >> UMA_PAGE_SHIFT;
    if (arena->backend->migrates && !arena->choice.gpu.integrated)
        return host + (arena->choice.gpu.bytes >> UMA_PAGE_SHIFT);
    return host + (arena->backend->has_two_copies ? uma_wanted_room(arena) : 0);
}

size_t uma_pages_left(const uma_arena_t *arena)
{
    const size_t limit = uma_min(arena->max_bytes >> UMA_PAGE_SHIFT, machine_pages(arena));
    return limit - uma_min(limit, arena->pages->committed);
}

arena_status_t uma_require_growth_fits(const uma_arena_t *arena, size_t pages)
{
    if (pages <= uma_pages_left(arena))
        return ARENA_OK;
    const size_t bytes = pages << UMA_PAGE_SHIFT, held = arena->pages->committed << UMA_PAGE_SHIFT;
    if (arena->pages->committed + pages > arena->max_bytes >> UMA_PAGE_SHIFT)
        return uma_fail(ARENA_ERR_OUT_OF_MEMORY,
                        "%s holds %s and needs %s more, past its max_bytes of %s: free blocks, or "
                        "raise max_bytes (ARENA_MAX_BYTES)",
                        arena->title, UMA_BYTES(held), UMA_BYTES(bytes),
                        UMA_BYTES(arena->max_bytes));
    return uma_fail(ARENA_ERR_OUT_OF_MEMORY,
                    "%s holds %s and needs %s more, past this machine's memory of %s: free blocks, "
                    "or work in smaller pieces",
                    arena->title, UMA_BYTES(held), UMA_BYTES(bytes),
                    UMA_BYTES(uma_os_memory_bytes()));
}

static arena_status_t try_to_grow(uma_arena_t *arena, uma_wish_t wish, uint32_t turn,
                                  uma_segment_t **added)
{
    const size_t pages = wish.pages;
    size_t slot = 0;
    while (slot < UMA_MAX_SEGMENTS && arena->segments[slot])
        slot++;
    const arena_status_t refusal = uma_require_growth_fits(arena, pages);
    if (refusal)
        return refusal;
    if (slot == UMA_MAX_SEGMENTS)
        return uma_fail(ARENA_ERR_OUT_OF_MEMORY,
                        "%s has all its %d segments, as memory came only in small pieces: free "
                        "memory elsewhere and call arena_trim()",
                        arena->title, UMA_MAX_SEGMENTS);
    size_t step = uma_round_up(uma_max(wish.preferred, pages), UMA_TRACT_PAGES);
    for (step = uma_min(step, uma_pages_left(arena));; step = uma_max(pages, step / 2)) {
        const arena_status_t status = add_segment(arena, slot, step, wish, turn);
        *added = arena->segments[slot];
        if (status != ARENA_ERR_OUT_OF_MEMORY || step == pages)
            return status;
    }
}

/* While kernels' records await upload, their segments must stay. A failure to release only leaves
 * less to grow into. */
static bool make_way(uma_arena_t *arena)
{
    const size_t held = arena->pages->committed;
    return !arena->gpu->kernels.upload_pending && !uma_release_empty_segments(arena, 0) &&
           arena->pages->committed < held;
}

static bool is_within_cap(const uma_arena_t *arena, size_t pages)
{
    return pages <= arena->max_bytes >> UMA_PAGE_SHIFT;
}

arena_status_t uma_grow(uma_arena_t *arena, uma_wish_t wish)
{
    uma_gpu_scope_t scope;
    uma_segment_t *added = NULL;
    arena_status_t status = uma_gpu_enter(arena, &scope);
    /* During a trip, only a refusal is worth the wait for the program's kernels. */
    const bool is_on_trip = uma_has_gpu(arena) && arena->owner != ARENA_ON_HOST;
    if (!status && !is_on_trip && uma_is_over_budget(arena, wish.preferred))
        make_way(arena);
    if (!status)
        status = try_to_grow(arena, wish, 0, &added);
    if (status == ARENA_ERR_OUT_OF_MEMORY && is_within_cap(arena, wish.pages) && make_way(arena))
        status = try_to_grow(arena, wish, 0, &added);
    return uma_gpu_leave(arena, &scope, status);
}

/* For growth that may not wait for the GPU. */
static arena_status_t grow_past_surplus(uma_arena_t *arena, uma_wish_t wish, uint32_t turn,
                                        uma_segment_t **added)
{
    uma_note_demand(arena, wish.is_wide ? wish.pages : wish.preferred);
    const bool is_over = uma_is_over_budget(arena, wish.preferred);
    const arena_status_t status = try_to_grow(arena, wish, turn, added);
    if (is_over || status == ARENA_ERR_OUT_OF_MEMORY)
        UMA_EACH_SEGMENT (whole, arena)
            whole.segment->is_surplus |= whole.segment != *added && uma_is_empty(whole.segment);
    return status;
}

arena_status_t uma_grow_for_room(uma_arena_t *arena, size_t pages)
{
    const uma_wish_t wish = {.pages = pages, .preferred = uma_step_for_room(arena, pages)};
    uma_gpu_scope_t scope;
    uma_segment_t *added = NULL;
    const arena_status_t status = uma_gpu_enter(arena, &scope);
    return uma_gpu_leave(arena, &scope,
                         status ? status : grow_past_surplus(arena, wish, 0, &added));
}

arena_status_t uma_grow_for_kernel(uma_arena_t *arena, size_t pages, size_t preferred,
                                   uint32_t turn, uma_segment_t **added)
{
    const uma_wish_t wish = {.pages = pages,
                             .preferred = uma_step_for_kernel(arena, pages, preferred),
                             .is_wide = uma_is_huge(pages)};
    return grow_past_surplus(arena, wish, turn, added);
}

/* ---- Regrowing ---- */

/* The backend loses the device's copy, and the kernels' tables start afresh. */
static bool may_regrow(uma_segment_t *segment)
{
    const uma_arena_t *arena = segment->arena;
    if (!arena->backend->regrow || uma_in_sets(uma_whole_segment(segment), UMA_CLOSED))
        return false;
    return !segment->gpu || (!segment->gpu->is_named && !arena->gpu->kernels.upload_pending &&
                             uma_records_are_current(arena));
}

/* The run keeps its place, and the rest of `larger` becomes a hole. */
static void move_run(uma_extent_t run, uma_segment_t *larger)
{
    const uma_extent_t rest = uma_hole_at(run.segment, run.end);
    if (rest.segment)
        uma_take_from_hole(larger->arena, rest, rest);
    memcpy(larger->sets, run.segment->sets,
           (run.segment->page_count / 64 + 1) * sizeof *larger->sets);
    uma_remove_from_sets(uma_whole_segment(larger), UMA_PROMISED);
    uma_add_hole(larger->arena, (uma_extent_t){larger, run.end, larger->page_count});
}

/* The block has moved, so there is no way back. What fails here, the next hand-over does. */
static void show_regrown(uma_segment_t *segment)
{
    segment->gpu->span.base = (uintptr_t)segment->memory.base;
    uma_set_segment_view(segment, UMA_NO_ACCESS);
    if (uma_publish_span(segment)) {
        uma_entrust_span(segment, UINT32_MAX);
        uma_take_authority(segment->arena);
    }
}

/* All that can fail comes before the backend's step. The old segment is forgotten meanwhile, as its
 * page numbers are wanted, and another arena may get its addresses at once. */
static arena_status_t replace_segment(uma_extent_t run, size_t pages, uma_segment_t **made)
{
    uma_segment_t *old = run.segment, *larger = NULL;
    arena_status_t status = map_bookkeeping(old->arena, pages, &larger);
    if (!larger)
        return status;
    larger->slot = old->slot;
    forget_segment(old);
    uma_spare_leaves_t leaves;
    status = uma_map_reserve(larger->memory.bytes, &leaves);
    if (!status && larger->gpu)
        status = uma_make_span(larger);
    if (!status)
        status = old->arena->backend->regrow(&old->memory, &larger->memory);
    uma_map_use_spares(status ? NULL : larger, &leaves);
    if (!status) {
        move_run(run, larger);
        if (larger->gpu)
            show_regrown(larger);
        *made = larger;
    }
    uma_segment_t *spent = status ? larger : old;
    enter_segment(status ? old : larger);
    if (spent->gpu)
        uma_release_span(spent, UMA_CONTEXT_ALIVE);
    uma_os_unmap(spent, spent->bookkeeping_bytes);
    return status;
}

/* A quarter more each time keeps the cost linear. */
static arena_status_t try_to_regrow(uma_extent_t run, size_t pages, uma_segment_t **made)
{
    const uma_segment_t *segment = run.segment;
    const size_t held = segment->page_count, most = held + uma_pages_left(segment->arena);
    arena_status_t status = uma_require_growth_fits(segment->arena, pages - held);
    if (status)
        return status;
    size_t size = uma_min(uma_round_up(uma_max(pages, held + held / 4), UMA_TRACT_PAGES), most);
    for (;; size = pages + (size - pages) / 2) {
        status = replace_segment(run, size, made);
        if (status != ARENA_ERR_OUT_OF_MEMORY || size == pages)
            return status;
    }
}

uma_segment_t *uma_regrow(uma_extent_t run, size_t pages)
{
    uma_segment_t *segment = run.segment;
    uma_arena_t *arena = segment->arena;
    UMA_ASSERT(pages > segment->page_count && run.first == 0);
    if (!may_regrow(segment) || !is_within_cap(arena, pages))
        return NULL;
    uma_gpu_scope_t scope;
    uma_segment_t *larger = NULL;
    arena_status_t status = uma_gpu_enter(arena, &scope);
    uma_note_demand(arena, pages - run.end);
    if (!status && uma_is_over_budget(arena, uma_max(pages - segment->page_count, pages / 4)))
        make_way(arena);
    if (!status)
        status = try_to_regrow(run, pages, &larger);
    if (status == ARENA_ERR_OUT_OF_MEMORY && make_way(arena))
        status = try_to_regrow(run, pages, &larger);
    if (larger)
        larger->shortest_run = pages / UMA_WIDE_SHARE;
    uma_gpu_leave(arena, &scope, status);
    return larger;
}
