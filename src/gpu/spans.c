#include "gpu/spans.h"

/* Only the mirror insists on a hand-over, at which the shapes can travel. */
static bool shapes_travel(const uma_arena_t *arena)
{
    return arena->backend->has_two_copies;
}

size_t uma_span_copy_bytes(const uma_arena_t *arena, size_t pages)
{
    return sizeof(uma_span_copy_t) +
           pages * (sizeof(uma_record_t) + (shapes_travel(arena) ? sizeof(uint32_t) : 0));
}

void uma_place_span_copy(uma_segment_t *segment, void *memory)
{
    uma_span_copy_t *copy = segment->gpu = memory;
    copy->records = (void *)(copy + 1);
    if (shapes_travel(segment->arena))
        copy->shapes = (void *)(copy->records + segment->page_count);
}

void uma_release_span(const uma_segment_t *segment)
{
    if (segment->gpu->device_records)
        uma_cuda.release(segment->gpu->device_records);
    if (segment->gpu->shapes && !shapes_travel(segment->arena))
        uma_cuda.release_pinned(segment->gpu->shapes);
}

/* Kernels may be running, so the slot is complete before the count includes it. */
int uma_publish_span(uma_arena_t *arena, size_t slot, uma_span_t span)
{
    uma_heap_t *image = arena->gpu->kernels.image, *device = arena->gpu->kernels.device;
    const arena_stream_t stream = arena->gpu->streams.own;
    image->spans[slot] = span;
    image->span_count = (uint32_t)uma_max(arena->slot_count, slot + 1);
    int error =
        uma_cuda.copy(&device->spans[slot], &image->spans[slot], sizeof span, UMA_UPLOAD, stream);
    if (!error)
        error = uma_cuda.copy(&device->span_count, &image->span_count, sizeof image->span_count,
                              UMA_UPLOAD, stream);
    const int wait_error = uma_cuda.wait_for_stream(stream);
    return error ? error : wait_error;
}

int uma_show_to_kernels(uma_segment_t *segment)
{
    uma_arena_t *arena = segment->arena;
    /* The spare record keeps two segments' records from ever being neighbours. */
    const size_t record_bytes = (segment->page_count + 1) * sizeof(uma_record_t);
    const size_t shape_bytes = segment->page_count * sizeof *segment->gpu->shapes;
    const size_t bytes = record_bytes + (shapes_travel(arena) ? shape_bytes : 0);
    void *records = NULL, *shapes = NULL;
    int error = uma_cuda.allocate(&records, bytes);
    if (error)
        return error;
    segment->gpu->device_records = records;
    if (shapes_travel(arena)) {
        segment->gpu->device_shapes = (void *)((char *)records + record_bytes);
    } else {
        error = uma_cuda.allocate_pinned(&shapes, shape_bytes);
        if (error)
            return error;
        segment->gpu->shapes = segment->gpu->device_shapes = shapes;
        for (size_t page = 0; page < segment->page_count; page++)
            segment->gpu->shapes[page] = 0;
    }
    error = uma_cuda.zero(records, bytes, arena->gpu->streams.own);
    if (!error)
        error = uma_publish_span(arena, segment->slot,
                                 (uma_span_t){(uintptr_t)segment->memory.base,
                                              segment->memory.bytes, segment->gpu->device_records,
                                              segment->gpu->device_shapes});
    if (error)
        uma_publish_span(arena, segment->slot, (uma_span_t){0});
    return error;
}

void uma_publish_shape(uma_segment_t *segment, size_t page, uint32_t shape)
{
    if (!segment->gpu || segment->gpu->shapes[page] == shape)
        return;
    segment->gpu->shapes[page] = shape;
    const bool was_clean = !segment->gpu->stale_shapes_end;
    segment->gpu->stale_shapes_first =
        was_clean ? page : uma_min(segment->gpu->stale_shapes_first, page);
    segment->gpu->stale_shapes_end = uma_max(segment->gpu->stale_shapes_end, page + 1);
}

arena_status_t uma_upload_shapes(uma_arena_t *arena, arena_stream_t stream)
{
    for (size_t slot = 0; shapes_travel(arena) && slot < arena->slot_count; slot++) {
        uma_segment_t *segment = arena->segments[slot];
        if (!segment || !segment->gpu->stale_shapes_end)
            continue;
        const size_t first = segment->gpu->stale_shapes_first;
        const int error =
            uma_cuda.copy(segment->gpu->device_shapes + first, segment->gpu->shapes + first,
                          (segment->gpu->stale_shapes_end - first) * sizeof *segment->gpu->shapes,
                          UMA_UPLOAD, stream);
        if (error)
            return uma_cuda_status(error, "sending the table of pages");
        segment->gpu->stale_shapes_end = 0;
    }
    return ARENA_OK;
}
