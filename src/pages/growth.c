#include "pages/growth.h"

#include "core/mistakes.h"
#include "gpu/fetch.h"
#include "gpu/scope.h"
#include "pages/holes.h"
#include "pages/segments.h"
#include "transfer/standby_budget.h"

/* ---- Releasing ---- */

static arena_status_t release_matching(uma_arena_t *arena, size_t larger_than, bool only_surplus)
{
    for (size_t slot = 0; slot < arena->slot_count; slot++) {
        uma_segment_t *segment = arena->segments[slot];
        if (!segment || segment->page_count <= larger_than ||
            (only_surplus && !segment->is_surplus))
            continue;
        segment->is_surplus = false;
        if (uma_is_releasable(segment))
            UMA_TRY(uma_release_segment(segment));
    }
    return ARENA_OK;
}

arena_status_t uma_release_empty_segments(uma_arena_t *arena, size_t larger_than)
{
    return release_matching(arena, larger_than, false);
}

arena_status_t uma_release_surplus(uma_arena_t *arena)
{
    UMA_TRY(release_matching(arena, 0, true));
    uma_limit_standbys(arena, 0);
    return ARENA_OK;
}

/* Returns whether any can be released now. */
static bool mark_surplus(const uma_arena_t *arena, const uma_segment_t *except)
{
    bool has_releasable = false;
    for (size_t slot = 0; slot < arena->slot_count; slot++) {
        uma_segment_t *segment = arena->segments[slot];
        if (!segment)
            continue;
        segment->is_surplus |= segment != except && uma_is_empty(segment);
        has_releasable |= uma_is_releasable(segment);
    }
    return has_releasable && !arena->gpu->kernels.upload_pending;
}

static bool is_gpu_idle(const uma_arena_t *arena)
{
    return !uma_has_gpu(arena) || uma_cuda.is_idle(&arena->choice.gpu);
}

/* Releases the empty segments, and returns whether there were any. A failure only leaves less to
 * grow into. */
static bool make_way(uma_arena_t *arena, bool may_wait)
{
    if (!mark_surplus(arena, NULL) || !(may_wait || is_gpu_idle(arena)))
        return false;
    uma_lock_outer(arena, &arena->call_lock);
    const bool is_done =
        !arena->gpu->kernels.upload_pending && !uma_release_empty_segments(arena, 0);
    uma_mutex_unlock(&arena->call_lock);
    return is_done;
}

/* ---- Growing ---- */

static bool could_ever_fit(const uma_arena_t *arena, size_t pages)
{
    return pages <= arena->max_bytes >> UMA_PAGE_SHIFT;
}

/* Asks for less and less until the memory is granted. */
static arena_status_t try_to_grow(uma_arena_t *arena, uma_run_spec_t spec, size_t step,
                                  uint32_t grant, uma_segment_t **added)
{
    for (step = uma_limited_step(arena, spec, step);; step /= 2) {
        const size_t least =
            uma_max(spec.pages, uma_min(uma_least_step(arena, spec), uma_pages_left(arena)));
        step = uma_max(uma_min(step, uma_pages_left(arena)), least);
        arena_status_t status = uma_require_growth_fits(arena, step);
        if (!status)
            status = uma_add_segment(arena, spec, step, grant, NULL, added);
        if (status == ARENA_ERR_OUT_OF_MEMORY && step == least && least > spec.pages)
            uma_error_add(" (the arena's last segments must each add a quarter)");
        if (status != ARENA_ERR_OUT_OF_MEMORY || step == least)
            return status;
    }
}

/* The scope comes first, as it fails in a stream callback. The lock's holder may be held up until
 * that callback returns. */
static arena_status_t begin_growth(uma_arena_t *arena, uma_gpu_scope_t *scope)
{
    const arena_status_t status = uma_gpu_enter(arena, scope);
    if (status)
        return uma_gpu_leave(arena, scope, status);
    uma_lock_outer(arena, &arena->growth_lock);
    return ARENA_OK;
}

static arena_status_t end_growth(uma_arena_t *arena, const uma_gpu_scope_t *scope,
                                 arena_status_t status)
{
    uma_mutex_unlock(&arena->growth_lock);
    return uma_gpu_leave(arena, scope, status);
}

static arena_status_t find_more(uma_arena_t *arena, uma_run_spec_t spec, uma_extent_t *hole)
{
    const size_t step = uma_growth_step(arena, spec), peak = arena->pages->peak_demand;
    uma_note_demand(arena, spec.pages);
    if (uma_is_over_budget(arena, step)) {
        /* Giving up a dedicated segment to take a narrower one would make temporaries of two sizes
         * evict each other for ever. */
        if (uma_is_oversize(spec.pages) && (*hole = uma_any_fitting_hole(arena, spec)).segment)
            return ARENA_OK;
        if (uma_has_gpu(arena) && uma_is_on_trip(arena))
            mark_surplus(arena, NULL);
        else
            make_way(arena, false);
    }

    const size_t bytes = uma_limited_step(arena, spec, step) << UMA_PAGE_SHIFT;
    if (!uma_is_on_trip(arena) && uma_standbys_exceed_budget(arena, bytes) && is_gpu_idle(arena))
        uma_limit_standbys(arena, bytes);

    uma_segment_t *added = NULL;
    arena_status_t status = try_to_grow(arena, spec, step, 0, &added);
    if (status == ARENA_ERR_OUT_OF_MEMORY && could_ever_fit(arena, spec.pages) &&
        make_way(arena, !uma_any_fitting_hole(arena, spec).segment))
        status = try_to_grow(arena, spec, step, 0, &added);
    if (!status) {
        *hole = uma_fitting_hole(arena, spec);
        return ARENA_OK;
    }

    arena->pages->peak_demand = peak;
    if (status != ARENA_ERR_OUT_OF_MEMORY || !(*hole = uma_any_fitting_hole(arena, spec)).segment)
        return status;
    /* The segment stops being dedicated, or each later page would first ask for memory again. */
    hole->segment->shortest_run = 0;
    return ARENA_OK;
}

arena_status_t uma_grow(uma_arena_t *arena, uma_run_spec_t spec, uma_extent_t *hole)
{
    uma_gpu_scope_t scope;
    UMA_TRY(begin_growth(arena, &scope));
    *hole = uma_fitting_hole(arena, spec);
    return end_growth(arena, &scope, hole->segment ? ARENA_OK : find_more(arena, spec, hole));
}

arena_status_t uma_grow_for_room(uma_arena_t *arena, uma_run_spec_t spec, size_t step,
                                 uint32_t grant, uma_segment_t **added)
{
    uma_note_demand(
        arena, spec.purpose == UMA_FOR_KERNEL && uma_is_oversize(spec.pages) ? spec.pages : step);
    const bool is_over = uma_is_over_budget(arena, step);
    *added = NULL;
    const arena_status_t status = try_to_grow(arena, spec, step, grant, added);
    if (is_over || status == ARENA_ERR_OUT_OF_MEMORY)
        mark_surplus(arena, *added);
    return status;
}

/* ---- Regrowing ---- */

/* The backend loses the device's copy, and the kernels' tables start afresh. */
static bool may_regrow(uma_extent_t run)
{
    uma_segment_t *segment = run.segment;
    const uma_arena_t *arena = segment->arena;
    if (run.first || uma_max(run.end, uma_hole_at(segment, run.end).end) != segment->page_count)
        return false;
    if (!arena->backend->regrow || uma_is_savable(arena) || uma_is_on_trip(arena) ||
        uma_in_sets(uma_whole_segment(segment), UMA_CLOSED | UMA_IN_LATE_SEGMENT))
        return false;
    return !segment->gpu || (!segment->gpu->is_named && !arena->gpu->kernels.upload_pending &&
                             uma_records_are_current(arena));
}

/* A quarter more each time keeps the cost linear. Other threads may take the rest of the segment
 * whenever the lock is released, so each try looks again. */
static arena_status_t try_to_regrow(uma_extent_t run, size_t pages, uma_segment_t **made)
{
    uma_arena_t *arena = run.segment->arena;
    const size_t held = run.segment->page_count;
    uma_lock_outer(arena, &arena->call_lock);
    arena_status_t status = uma_require_growth_fits(arena, pages - held);
    size_t size = uma_min(uma_round_up(uma_max(pages, held + held / 4), UMA_TRACT_PAGES),
                          held + uma_pages_left(arena));
    for (bool goes_on = !status; goes_on && may_regrow(run); size = pages + (size - pages) / 2) {
        status = uma_replace_segment(run, size, made);
        goes_on = status == ARENA_ERR_OUT_OF_MEMORY && size > pages;
    }
    uma_mutex_unlock(&arena->call_lock);
    return status;
}

uma_segment_t *uma_regrow(uma_extent_t run, size_t pages)
{
    uma_arena_t *arena = run.segment->arena;
    uma_gpu_scope_t scope;
    if (!may_regrow(run) || !could_ever_fit(arena, pages) || begin_growth(arena, &scope))
        return NULL;
    UMA_ASSERT(pages > run.segment->page_count);

    uma_segment_t *larger = NULL;
    arena_status_t status = ARENA_OK;
    if (is_gpu_idle(arena)) {
        uma_note_demand(arena, pages - run.end);
        if (uma_is_over_budget(arena, uma_max(pages - run.segment->page_count, pages / 4)))
            make_way(arena, true);
        status = try_to_regrow(run, pages, &larger);
        if (status == ARENA_ERR_OUT_OF_MEMORY && make_way(arena, true))
            status = try_to_regrow(run, pages, &larger);
    }
    end_growth(arena, &scope, status);
    return larger;
}
