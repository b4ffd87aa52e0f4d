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
#include "settle/shortfall.h"

/* In pages: 32 MiB, 128 MiB and 1 GiB. */
enum { SMALLEST_STEP = 512, LARGEST_DOUBLING = 2048, LARGEST_HALF = 16384 };

static const uma_filter_t grantable = {.none = UMA_TAKEN | UMA_JUST_FREED};

/* Without concurrent access the host may not so much as make managed memory while a kernel runs.
 * compute-sanitizer ends a kernel that touches memory made after its launch. */
bool uma_room_can_grow(const uma_arena_t *arena)
{
    return arena->gpu->kernels.device_mailbox && !arena->pages->room_is_fixed &&
           !arena->is_sanitized && (!arena->backend->migrates || arena->choice.gpu.concurrent);
}

static uint64_t open_request(const uma_mailbox_t *mailbox)
{
    const uint64_t request = __atomic_load_n(&mailbox->request, __ATOMIC_RELAXED);
    return request == __atomic_load_n(&mailbox->answered, __ATOMIC_RELAXED) ? 0 : request;
}

bool uma_kernel_is_asking(const uma_arena_t *arena)
{
    return open_request(arena->gpu->kernels.mailbox) != 0;
}

/* Each wait stalls the whole launch, and each step may go unused. So the kernels' pages double
 * while they are few, then grow by half, and past 8 GiB by an eighth. Runs of one size fill it
 * exactly. Huge runs count apart, so that one of them gets just what it needs. */
static size_t step_for(const uma_arena_t *arena, size_t pages)
{
    const size_t held = uma_pages_by_width(arena, UMA_KERNELS, uma_is_huge(pages));
    size_t step = uma_max(uma_min(held, LARGEST_DOUBLING), uma_min(held / 2, LARGEST_HALF));
    step = uma_max(step, held / 8);
    if (uma_is_huge(pages))
        return uma_max(step / pages, 1) * pages;
    return (uma_max(step, SMALLEST_STEP) + pages - 1) / pages * pages;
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
    const arena_status_t status = uma_set_segment_view(pages.segment, UMA_FULL_ACCESS);
    if (status)
        return status;
    const uma_extent_t hole = uma_hole_around(pages);
    pages.first = pages.end - uma_min(most, uma_extent_pages(pages));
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
    const arena_status_t status = grant_stretch(arena, grant, longest, step);
    for (uma_extent_t more = {0}; !status && arena->pages->room < goal &&
                                  grant->stretch_count < UMA_MAX_STRETCHES - 1 &&
                                  uma_next_extent(arena, grantable, &more);)
        if (uma_extent_pages(more) >= pages && more.segment->shortest_run <= pages)
            grant_stretch(arena, grant, more, goal - arena->pages->room);
    return status;
}

/* All of a new segment joins the room, as no block of the host's may lie in it before kernels know
 * it. Of a wide one they are told only whole runs, or small pages would settle in the rest. */
static arena_status_t grant_segment(uma_arena_t *arena, uma_grant_t *grant, uma_segment_t *segment,
                                    size_t pages)
{
    grant->span = segment->gpu->span;
    grant->slot = (uint32_t)segment->slot;
    const arena_status_t status = grant_stretch(arena, grant, uma_whole_segment(segment), SIZE_MAX);
    if (!status && uma_is_wide(segment))
        grant->stretches[0].pages -= (uint32_t)(segment->page_count % pages);
    return status;
}

static arena_status_t grant_pages(uma_arena_t *arena, uma_grant_t *grant, size_t pages,
                                  uint32_t turn)
{
    uma_return_idle_pages(arena);
    const size_t step = step_for(arena, pages);
    uma_extent_t longest = longest_grantable(arena, pages);
    if (uma_extent_pages(longest) >= pages)
        return grant_holes(arena, grant, longest, pages, step);
    uma_segment_t *segment = NULL;
    const arena_status_t status = uma_grow_for_kernel(arena, pages, step, turn, &segment);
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
    if (!status && uma_is_huge(pages))
        keep_small_pages_out(grant);
    /* Going back to this thread's first device would make a context there. */
    scope.cuda.previous_device = -1;
    if (uma_gpu_leave(arena, &scope, status)) {
        uma_note_refusal(arena);
        arena->settle->growth_limit =
            status == ARENA_ERR_OUT_OF_MEMORY ? uma_min(arena->settle->growth_limit, pages - 1) : 0;
    }
    grant->limit = (uint32_t)arena->settle->growth_limit;
    __atomic_store_n(&mailbox->answered, request, __ATOMIC_RELEASE);
}
