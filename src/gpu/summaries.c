#include "gpu/summaries.h"

#include <string.h>

#include "gpu/spans.h"

static void make_stale(uma_span_copy_t *copy, size_t page)
{
    const size_t group = page / UMA_GROUP_PAGES;
    copy->stale_groups_first =
        copy->stale_groups_end ? uma_min(copy->stale_groups_first, group) : group;
    copy->stale_groups_end = uma_max(copy->stale_groups_end, group + 1);
}

void uma_note_listed(uma_extent_t pages)
{
    make_stale(pages.segment->gpu, pages.first);
    make_stale(pages.segment->gpu, pages.end - 1);
    pages.segment->gpu->is_named = true;
}

/* For the 64 pages from `first` on. */
static void update_leaves(uma_segment_t *segment, size_t first)
{
    uma_span_copy_t *copy = segment->gpu;
    uma_summary_t *summary = &copy->summaries[first / UMA_GROUP_PAGES];
    const size_t leaf = first / 64 % 64;
    const uint64_t fetched = uma_set_word(segment, first, UMA_FETCHED);
    const uint64_t room = uma_set_word(segment, first, UMA_ROOM);
    if (!fetched && summary->leaves[UMA_FREE_PAGES][leaf] == room)
        return;
    make_stale(copy, first);
    summary->leaves[UMA_FREE_PAGES][leaf] = room;
    for (size_t set = 0; fetched && set < UMA_FREE_PAGES; set++)
        summary->leaves[set][leaf] &= ~fetched;
    for (uint64_t rest = fetched & uma_set_word(segment, first, UMA_KERNEL_USED); rest;
         rest &= rest - 1) {
        const uint64_t state = copy->records[first + (size_t)__builtin_ctzll(rest)].state;
        if (state & UMA_LISTED_OPEN)
            summary->leaves[uma_state_class(state)][leaf] |= rest & -rest;
    }
}

static void update_branches(uma_heap_t *image, uma_summary_t *summary, size_t group)
{
    for (uint32_t set = 0; set < UMA_PAGE_SETS; set++) {
        uint64_t branch = 0;
        for (size_t leaf = 0; leaf < 64; leaf++)
            branch |= (uint64_t)(summary->leaves[set][leaf] != 0) << leaf;
        summary->branches[set] = branch;
        uint64_t *root = &uma_cluster(image, group)->roots[set];
        *root = (*root & ~((uint64_t)1 << group % 64)) | (uint64_t)(branch != 0) << group % 64;
    }
}

int uma_send_summaries(uma_segment_t *segment)
{
    const uma_gpu_state_t *gpu = segment->arena->gpu;
    uma_span_copy_t *copy = segment->gpu;
    for (size_t first = 0; first < segment->page_count; first += 64)
        update_leaves(segment, first);
    const size_t first = copy->stale_groups_first, end = copy->stale_groups_end;
    if (!end)
        return 0;
    for (size_t i = first; i < end; i++)
        update_branches(gpu->kernels.image, &copy->summaries[i], copy->span.first_group + i);

    /* The changed bits follow the last summary, which saves most segments a second copy. */
    const size_t changed_bytes = uma_changed_bytes(segment);
    const bool are_joined = end == uma_groups_for(copy->span.bytes);
    memset(copy->changed, 0, changed_bytes);
    const int error =
        uma_cuda.copy(copy->span.summaries + first, copy->summaries + first,
                      (end - first) * sizeof *copy->summaries + (are_joined ? changed_bytes : 0),
                      UMA_UPLOAD, gpu->streams.own);
    return error || are_joined ? error
                               : uma_cuda.copy(copy->span.changed, copy->changed, changed_bytes,
                                               UMA_UPLOAD, gpu->streams.own);
}
