#include "pages/growth.h"

#include "core/address_map.h"
#include "gpu/scope.h"
#include "gpu/spans.h"
#include "gpu/views.h"
#include "pages/holes.h"
#include "platform/nvtx.h"
#include "platform/os.h"
#include "platform/sanitizers.h"

enum {
    ALIGNMENT_PAGES = UMA_SEGMENT_ALIGNMENT >> UMA_PAGE_SHIFT,
    /* Asking CUDA costs a millisecond or more whatever the size, so its steps start larger. */
    SMALLEST_HOST_STEP = 64,
    SMALLEST_GPU_STEP = 512,
    LARGEST_DOUBLING_STEP = 16384,
    CACHE_LINE = 64
};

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
        status = arena->backend->advise(&segment->memory, 0, segment->memory.bytes, advice);
        if (advice == ARENA_PREFER_HOST)
            uma_add_to_sets(uma_pages_at(segment, 0, segment->page_count), UMA_PREFERS_HOST);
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

/* Nothing refers to the segment until the last step that can fail has passed. */
static arena_status_t add_segment(uma_arena_t *arena, size_t slot, size_t pages, uint32_t turn)
{
    uma_segment_t *segment = NULL;
    arena_status_t status = map_bookkeeping(arena, pages, &segment);
    if (!segment)
        return status;
    segment->slot = slot;
    segment->memory.is_awaited = turn != 0;
    status = arena->backend->acquire(&segment->memory);
    if (status) {
        uma_os_unmap(segment, segment->bookkeeping_bytes);
        return status;
    }
    status = uma_map_prepare(segment);
    if (!status)
        status = uma_set_segment_view(segment, turn != 0);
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

    arena->segments[slot] = segment;
    arena->slot_count = uma_max(arena->slot_count, slot + 1);
    arena->pages->committed += pages;
    uma_add_hole(arena, uma_pages_at(segment, 0, pages));
    uma_add_leak_root(segment->memory.base, segment->memory.bytes);
    uma_add_leak_root(segment, sizeof *segment); /* it points to the backend's own allocations */
    uma_map_add(segment);
    return ARENA_OK;
}

static void remove_segment(uma_segment_t *segment, uma_context_t context)
{
    uma_arena_t *arena = segment->arena;
    uma_map_remove(segment);
    uma_remove_leak_root(segment->memory.base, segment->memory.bytes);
    uma_remove_leak_root(segment, sizeof *segment);
    if (segment->gpu && segment->gpu->sanitizer_pool && context == UMA_CONTEXT_ALIVE)
        uma_nvtx.remove_pool(segment->gpu->sanitizer_pool);
    /* ASan's poison would outlive the mapping, and hit the address's next user. */
    if (arena->tracked)
        for (uma_extent_t worn = {segment, 0, 0};
             uma_next_extent(arena, (uma_filter_t){.any = UMA_ONCE_USED}, &worn) &&
             worn.segment == segment;)
            uma_reveal(uma_extent_address(worn), uma_extent_bytes(worn));
    arena->segments[segment->slot] = NULL;
    arena->pages->committed -= segment->page_count;
    release_parts(segment, context);
}

void uma_release_all_segments(uma_arena_t *arena, uma_context_t context)
{
    for (size_t slot = 0; slot < arena->slot_count; slot++)
        if (arena->segments[slot])
            remove_segment(arena->segments[slot], context);
}

arena_status_t uma_release_empty_segments(uma_arena_t *arena, size_t larger_than)
{
    for (size_t slot = 0; slot < arena->slot_count; slot++) {
        uma_segment_t *segment = arena->segments[slot];
        if (!segment || segment->page_count <= larger_than ||
            uma_hole_at(segment, 0).end != segment->page_count ||
            (segment->gpu && segment->gpu->is_named))
            continue;
        const arena_status_t status = segment->gpu ? uma_withdraw_span(segment) : ARENA_OK;
        if (status)
            return status;
        const uma_extent_t whole = uma_hole_at(segment, 0);
        uma_take_from_hole(arena, whole, whole);
        remove_segment(segment, UMA_CONTEXT_ALIVE);
    }
    return ARENA_OK;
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

/* Doubles what the host uses, and past 8 GiB adds an eighth. */
static size_t step_for(const uma_arena_t *arena)
{
    const size_t held = arena->pages->committed;
    const size_t kernels = uma_count_pages(arena, (uma_filter_t){.any = UMA_KERNELS});
    const size_t step = uma_min(held - uma_min(held, uma_max(kernels, uma_wanted_room(arena))),
                                uma_max(LARGEST_DOUBLING_STEP, held / 8));
    return uma_max(step, uma_has_gpu(arena) ? SMALLEST_GPU_STEP : SMALLEST_HOST_STEP);
}

static arena_status_t try_to_grow(uma_arena_t *arena, size_t pages, size_t preferred, uint32_t turn,
                                  uma_segment_t **added)
{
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
    size_t step = uma_round_up(uma_max(preferred, pages), ALIGNMENT_PAGES);
    for (step = uma_min(step, uma_pages_left(arena));; step = uma_max(pages, step / 2)) {
        const arena_status_t status = add_segment(arena, slot, step, turn);
        *added = arena->segments[slot];
        if (status != ARENA_ERR_OUT_OF_MEMORY || step == pages)
            return status;
    }
}

static arena_status_t grow(uma_arena_t *arena, size_t pages, size_t preferred)
{
    uma_gpu_scope_t scope;
    uma_segment_t *added = NULL;
    arena_status_t status = uma_gpu_enter(arena, &scope);
    if (!status)
        status = try_to_grow(arena, pages, preferred, 0, &added);
    /* Empty segments that are each too small may make way for one that is not. While kernels'
     * records await upload, their segments must stay. */
    if (status == ARENA_ERR_OUT_OF_MEMORY && pages <= arena->max_bytes >> UMA_PAGE_SHIFT &&
        !arena->gpu->kernels.upload_pending) {
        const size_t held = arena->pages->committed;
        if (!uma_release_empty_segments(arena, 0) && arena->pages->committed < held)
            status = try_to_grow(arena, pages, preferred, 0, &added);
    }
    return uma_gpu_leave(arena, &scope, status);
}

arena_status_t uma_grow(uma_arena_t *arena, size_t pages)
{
    return grow(arena, pages, step_for(arena));
}

/* The first segment has a little over, so that a small program needs no other. */
arena_status_t uma_grow_for_room(uma_arena_t *arena, size_t pages)
{
    return grow(arena, pages, arena->pages->committed ? step_for(arena) : pages + ALIGNMENT_PAGES);
}

/* Releases nothing to make way, as cudaFree would wait for the kernel. */
arena_status_t uma_grow_for_kernel(uma_arena_t *arena, size_t pages, size_t preferred,
                                   uint32_t turn, uma_segment_t **added)
{
    return try_to_grow(arena, pages, preferred, turn, added);
}
