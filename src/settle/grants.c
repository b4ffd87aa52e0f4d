#include "settle/grants.h"

#include "gpu/scope.h"
#include "gpu/spans.h"
#include "gpu/summaries.h"
#include "gpu/views.h"
#include "host/supply.h"
#include "pages/growth.h"
#include "pages/holes.h"
#include "pages/kernel_room.h"
#include "pages/sizing.h"
#include "platform/os.h"
#include "settle/shortfall.h"
#include "transfer/standby_budget.h"

static const uma_filter_t grantable = {.none = UMA_TAKEN | UMA_IN_LATE_SEGMENT};

/* A kernel that gave up asks again under the same number, and takes the answer that it missed. */
static uint64_t open_request(const uma_mailbox_t *mailbox)
{
    const uint64_t request = __atomic_load_n(&mailbox->request, __ATOMIC_RELAXED);
    return request >> 32 == __atomic_load_n(&mailbox->answered, __ATOMIC_RELAXED) ? 0 : request;
}

bool uma_kernel_is_asking(const uma_arena_t *arena)
{
    return open_request(arena->gpu->kernels.mailbox) != 0;
}

/* What kernels fill must fit in the host's memory when it comes back, or Linux would kill the
 * process then. Returns how much of a step does. */
static size_t pages_that_can_come_back(const uma_arena_t *arena, size_t step)
{
    enum { NOT_WORTH_ASKING = UMA_PAGES_IN_MIB(256) };
    if (!arena->backend->resident_pages)
        return step;
    const size_t taken = uma_count_pages(
        arena, (uma_filter_t){.any = UMA_TAKEN, .none = UMA_PROMISED | UMA_IN_LATE_SEGMENT});
    size_t most = 0;
    UMA_EACH_SEGMENT (whole, arena)
        most += arena->backend->resident_pages(&whole.segment->memory);
    if (taken + step <= most + NOT_WORTH_ASKING)
        return step;
    const size_t spare = uma_os_available_bytes() >> UMA_PAGE_SHIFT;
    most += spare - spare / 16;
    return uma_min(step, most - uma_min(most, taken));
}

/* Among the segments that admit a run of `admitted` pages. */
static uma_extent_t longest_grantable(const uma_arena_t *arena, size_t admitted)
{
    uma_extent_t longest = {0};
    for (uma_extent_t pages = {0}; uma_next_extent(arena, grantable, &pages);)
        if (pages.segment->shortest_run <= admitted &&
            uma_extent_pages(pages) > uma_extent_pages(longest))
            longest = pages;
    return longest;
}

static arena_status_t grant_stretch(uma_arena_t *arena, uma_grant_t *grant, uma_extent_t pages,
                                    size_t most)
{
    const uma_extent_t hole = uma_hole_around(pages);
    pages.first = pages.end - uma_min(most, uma_extent_pages(pages));
    UMA_TRY(uma_back_pages(pages));
    UMA_TRY(uma_set_segment_view(pages.segment, UMA_FULL_ACCESS));
    uma_add_to_room(arena, hole, pages);
    uma_note_listed(pages);
    uma_close_to_host(pages);
    grant->stretches[grant->stretch_count++] = uma_stretch_of(pages);
    return ARENA_OK;
}

static arena_status_t grant_holes(uma_arena_t *arena, uma_grant_t *grant, uma_extent_t longest,
                                  size_t pages, size_t step)
{
    const size_t goal = arena->pages->room + step;
    arena_status_t status = grant_stretch(arena, grant, longest, step);
    while (status == ARENA_ERR_OUT_OF_MEMORY && step > pages) {
        step = uma_max(step / 2, pages);
        status = grant_stretch(arena, grant, longest, step);
    }
    for (uma_extent_t more = {0}; !status && arena->pages->room < goal &&
                                  grant->stretch_count < UMA_MAX_STRETCHES - 1 &&
                                  uma_next_extent(arena, grantable, &more);)
        if (uma_extent_pages(more) >= pages && more.segment->shortest_run <= pages)
            grant_stretch(arena, grant, more, goal - arena->pages->room);
    return status;
}

/* All of a new segment joins the room, as no block of the host's may lie in it before kernels know
 * it. Of a dedicated one they are told only whole runs, or small pages would settle in the rest. */
static arena_status_t grant_segment(uma_arena_t *arena, uma_grant_t *grant, uma_segment_t *segment,
                                    size_t pages)
{
    grant->span = segment->gpu->span;
    grant->slot = (uint32_t)segment->slot;
    const arena_status_t status = grant_stretch(arena, grant, uma_whole_segment(segment), SIZE_MAX);
    if (!status && uma_is_dedicated(segment))
        grant->stretches[0].pages -= (uint32_t)(segment->page_count % pages);
    return status;
}

static arena_status_t grant_pages(uma_arena_t *arena, uma_grant_t *grant, size_t pages,
                                  uint32_t number)
{
    uma_return_idle_pages(arena);
    const uma_run_spec_t spec = {pages, 1, UMA_FOR_KERNEL};
    const size_t step = pages_that_can_come_back(arena, uma_growth_step(arena, spec));
    if (step < pages)
        return uma_fail(ARENA_ERR_OUT_OF_MEMORY,
                        "the host has only %s available, and what kernels allocate must fit there "
                        "when it comes back: free memory on the host, or work in smaller pieces",
                        UMA_BYTES(uma_os_available_bytes()));

    uma_extent_t longest = longest_grantable(arena, pages);
    if (uma_extent_pages(longest) >= pages)
        return grant_holes(arena, grant, longest, pages, step);
    uma_segment_t *segment = NULL;
    const arena_status_t status = uma_grow_for_room(
        arena, spec, uma_step_within_standbys(arena, pages, step), number, &segment);
    if (!status)
        return grant_segment(arena, grant, segment, pages);
    longest = longest_grantable(arena, SIZE_MAX);
    if (status != ARENA_ERR_OUT_OF_MEMORY || uma_extent_pages(longest) < pages)
        return status;
    return grant_holes(arena, grant, longest, pages, step);
}

/* Kernels take small pages upwards from the start of the first stretch, and runs downwards from its
 * end. An empty one, where the real one ends, leads only runs there. */
static void keep_small_pages_out(uma_grant_t *grant)
{
    const uma_stretch_t first = grant->stretches[0];
    grant->stretches[grant->stretch_count++] = first;
    grant->stretches[0] = (uma_stretch_t){first.first + first.pages, 0};
}

void uma_answer_kernel(uma_arena_t *arena)
{
    uma_mailbox_t *mailbox = arena->gpu->kernels.mailbox;
    const uint64_t request = open_request(mailbox);
    if (!request)
        return;
    /* Pairs with the release before the request, after the last grant was read. */
    __atomic_load_n(&mailbox->request, __ATOMIC_ACQUIRE);
    const size_t pages = uma_max((uint32_t)request, 1);
    uma_grant_t *grant = &mailbox->grant;
    *grant = (uma_grant_t){0};

    uma_gpu_scope_t scope;
    arena_status_t status = uma_gpu_enter(arena, &scope);
    if (!status && arena->gpu->kernels.upload_pending)
        status = uma_fail(ARENA_ERR_OWNER,
                          "a kernel ran after a hand-over had failed: repeat that call first");
    if (!status)
        status = grant_pages(arena, grant, pages, (uint32_t)(request >> 32));
    if (!status && uma_is_oversize(pages))
        keep_small_pages_out(grant);
    /* Going back to this thread's first device would make a context there. */
    scope.cuda.previous_device = -1;
    if (uma_gpu_leave(arena, &scope, status)) {
        uma_note_refusal(arena);
        arena->settle->growth_limit =
            status == ARENA_ERR_OUT_OF_MEMORY ? uma_min(arena->settle->growth_limit, pages - 1) : 0;
    }
    grant->limit = (uint32_t)arena->settle->growth_limit;
    __atomic_store_n(&mailbox->answered, request >> 32, __ATOMIC_RELEASE);
}
