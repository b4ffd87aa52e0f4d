#include "gpu/spans.h"

#include <string.h>

#include "gpu/image.h"
#include "gpu/table_memory.h"

static const char showing[] = "showing a segment to kernels";

/* Where each table starts, after the summaries. The host's copy has the same layout. */
typedef struct offsets {
    size_t changed, records, shapes, end;
} offsets_t;

static offsets_t offsets_for(size_t pages)
{
    const size_t groups = uma_groups_for(pages << UMA_PAGE_SHIFT);
    offsets_t offsets = {.changed = groups * sizeof(uma_summary_t)};
    offsets.records = offsets.changed + groups * (UMA_GROUP_PAGES / 8);
    offsets.shapes = offsets.records + pages * sizeof(uma_record_t);
    offsets.end = offsets.shapes + uma_round_up(pages * sizeof(uint32_t), UMA_GRAIN);
    return offsets;
}

size_t uma_span_copy_bytes(size_t pages)
{
    return sizeof(uma_span_copy_t) + offsets_for(pages).end;
}

void uma_start_span_copy(uma_segment_t *segment)
{
    const offsets_t offsets = offsets_for(segment->page_count);
    uma_span_copy_t *copy = segment->gpu;
    char *tables = (char *)(copy + 1);
    copy->summaries = (void *)tables;
    copy->changed = (void *)(tables + offsets.changed);
    copy->records = (void *)(tables + offsets.records);
    /* They can travel only if the host's blocks reach kernels by a hand-over alone. */
    copy->shapes_are_pinned =
        !segment->arena->backend->has_two_copies || uma_is_late_segment(segment);
    if (!copy->shapes_are_pinned)
        copy->shapes = (void *)(tables + offsets.shapes);
}

/* The first of so many neighbouring groups that no other slot has. It goes by the image, which also
 * holds the segments that other threads are still adding. */
static size_t find_free_groups(const uma_segment_t *segment, size_t count)
{
    const uma_heap_t *image = segment->arena->gpu->kernels.image;
    size_t first = 0;
    for (bool moved = true; moved;) {
        moved = false;
        for (size_t slot = 0; slot < image->span_count; slot++) {
            const uma_span_t *other = &image->spans[slot];
            const size_t end = other->first_group + uma_groups_for(other->bytes);
            if (other->bytes && slot != segment->slot && other->first_group < first + count &&
                first < end) {
                first = end;
                moved = true;
            }
        }
    }
    return first;
}

static arena_status_t pin_shapes(uma_segment_t *segment)
{
    const size_t bytes = segment->page_count * sizeof *segment->gpu->shapes;
    void *memory = NULL;
    const int error = segment->gpu->shapes ? 0 : uma_cuda.allocate_pinned(&memory, bytes);
    if (!error && memory)
        segment->gpu->span.host_shapes = segment->gpu->shapes = memset(memory, 0, bytes);
    return uma_cuda_status(error, showing);
}

arena_status_t uma_make_span(uma_segment_t *segment)
{
    const uma_arena_t *arena = segment->arena;
    const offsets_t offsets = offsets_for(segment->page_count);
    void *memory = NULL;
    UMA_TRY(uma_allocate_tables(segment, offsets.end, &memory));
    char *tables = memory;
    uma_span_t *span = &segment->gpu->span;
    *span = (uma_span_t){.base = (uintptr_t)segment->memory.base,
                         .bytes = segment->memory.bytes,
                         .records = (void *)(tables + offsets.records),
                         .host_shapes = (void *)(tables + offsets.shapes),
                         .changed = (void *)(tables + offsets.changed),
                         .summaries = memory,
                         .table_bytes = offsets.end};
    arena_status_t status = segment->memory.is_awaited ? ARENA_OK : pin_shapes(segment);

    /* Last, as no blocking call may come between choosing the numbers and entering them. */
    const size_t groups = uma_groups_for(span->bytes);
    span->first_group = find_free_groups(segment, groups);
    if (!status &&
        span->first_group + groups > arena->gpu->kernels.image->cluster_count * (size_t)64)
        status = uma_fail(ARENA_ERR_OUT_OF_MEMORY,
                          "the segments of %s leave no page numbers for %s more: call arena_trim()",
                          arena->title, UMA_BYTES(span->bytes));
    return status;
}

void uma_release_span(const uma_segment_t *segment, uma_context_t context)
{
    uma_release_tables(segment, context);
    if (segment->gpu->shapes && segment->gpu->shapes_are_pinned && context == UMA_CONTEXT_ALIVE)
        uma_cuda.release_pinned(segment->gpu->shapes);
}

static void enter_in_image(const uma_segment_t *segment)
{
    uma_heap_t *image = segment->arena->gpu->kernels.image;
    const uma_span_t *span = &segment->gpu->span;
    const uint32_t groups = uma_groups_for(span->bytes);
    image->spans[segment->slot] = *span;
    uma_group_t group = uma_first_group(span);
    for (uint32_t i = 0; i < groups; i++, group = uma_next_group(group))
        *uma_group(image, span->first_group + i) = group;
    image->span_count = (uint32_t)uma_max(image->span_count, segment->slot + 1);
    image->group_count = (uint32_t)uma_max(image->group_count, span->first_group + groups);
}

/* Kernels may be running, so each part is complete before the next one leads to it. They raise the
 * count of spans themselves with each grant, and only its greatest value cannot undo that. */
static int send_span(const uma_segment_t *segment)
{
    const uma_arena_t *arena = segment->arena;
    uma_heap_t *image = arena->gpu->kernels.image;
    const uma_span_t *span = &segment->gpu->span;
    const size_t end = span->first_group + uma_groups_for(span->bytes);
    int error = 0;
    /* The roots between two clusters' groups are the kernels' to write. */
    for (size_t group = span->first_group; !error && group < end; group = (group | 63) + 1)
        error = uma_send_image_part(arena, uma_group(image, group),
                                    (uma_min((group | 63) + 1, end) - group) * sizeof(uma_group_t));
    if (!error)
        error = uma_send_image_part(arena, &image->spans[segment->slot], sizeof *span);
    const uint32_t count = uma_kernels_may_run(arena) ? UMA_MAX_SEGMENTS : image->span_count;
    if (!error)
        error = uma_cuda.copy(&arena->gpu->kernels.device->span_count, &count, sizeof count,
                              UMA_UPLOAD, arena->gpu->streams.own);
    const int wait_error = uma_cuda.wait_for_stream(arena->gpu->streams.own);
    return error ? error : wait_error;
}

static int send_without(const uma_segment_t *segment)
{
    segment->arena->gpu->kernels.image->spans[segment->slot] = (uma_span_t){0};
    return send_span(segment);
}

/* The tables are cleared by a copy of the host's, which are still zero. A fill would need a
 * multiprocessor, and running kernels may hold them all. */
arena_status_t uma_publish_span(uma_segment_t *segment)
{
    const uma_span_t *span = &segment->gpu->span;
    enter_in_image(segment);
    int error = uma_cuda.copy(span->summaries, segment->gpu->summaries, span->table_bytes,
                              UMA_UPLOAD, segment->arena->gpu->streams.own);
    if (!error)
        error = send_span(segment);
    if (error)
        send_without(segment);
    return uma_cuda_status(error, showing);
}

void uma_leave_span_to_kernel(uma_segment_t *segment, uint32_t turn)
{
    enter_in_image(segment);
    segment->gpu->awaited_grant = turn;
}

arena_status_t uma_complete_spans(uma_arena_t *arena)
{
    UMA_EACH_SEGMENT (whole, arena) {
        UMA_TRY(pin_shapes(whole.segment));
        arena->gpu->kernels.image->spans[whole.segment->slot] = whole.segment->gpu->span;
    }
    return ARENA_OK;
}

arena_status_t uma_withdraw_span(uma_segment_t *segment)
{
    UMA_ASSERT(!segment->gpu->is_named);
    const int error = send_without(segment);
    if (error) {
        enter_in_image(segment);
        send_span(segment);
    }
    return uma_cuda_status(error, "releasing a segment");
}

void uma_publish_shape(uma_segment_t *segment, size_t page, uint64_t state)
{
    uma_span_copy_t *copy = segment->gpu;
    const uint32_t shape = uma_shape_of(state);
    if (!copy || copy->shapes[page] == shape)
        return;
    __atomic_store_n(&copy->shapes[page], shape, __ATOMIC_RELAXED);
    /* Every thread shares this line, so it is written only for a change. */
    if (!atomic_load_explicit(&copy->has_stale_shapes, memory_order_relaxed))
        atomic_store_explicit(&copy->has_stale_shapes, true, memory_order_relaxed);
}

arena_status_t uma_send_shapes(uma_extent_t pages, arena_stream_t stream)
{
    const uma_span_copy_t *copy = pages.segment->gpu;
    if (copy->shapes_are_pinned)
        return ARENA_OK;
    return uma_cuda_status(uma_cuda.copy((void *)(uintptr_t)(copy->span.host_shapes + pages.first),
                                         copy->shapes + pages.first,
                                         uma_extent_pages(pages) * sizeof *copy->shapes, UMA_UPLOAD,
                                         stream),
                           "sending the table of pages");
}

arena_status_t uma_send_stale_shapes(uma_arena_t *arena, arena_stream_t stream)
{
    UMA_EACH_SEGMENT (whole, arena) {
        if (!whole.segment->gpu || !whole.segment->gpu->has_stale_shapes)
            continue;
        UMA_TRY(uma_send_shapes(whole, stream));
        whole.segment->gpu->has_stale_shapes = false;
    }
    return ARENA_OK;
}
