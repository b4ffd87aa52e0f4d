#include "transfer/copies.h"

#include "gpu/streams.h"

char *uma_locate(const uma_segment_t *segment, const char *address, size_t *bytes,
                 arena_side_t side)
{
    const uma_backend_t *backend = segment->arena->backend;
    const size_t offset = (size_t)(address - segment->memory.base);
    return backend->locate ? backend->locate(&segment->memory, offset, bytes, side)
                           : segment->memory.base + offset;
}

arena_status_t uma_read_device_copy(const uma_segment_t *segment, const char *address, void *to,
                                    size_t bytes)
{
    const arena_stream_t stream = segment->arena->gpu->streams.own;
    const char *from = uma_locate(segment, address, &bytes, ARENA_ON_DEVICE);
    return uma_finish_copies(
        segment->arena, stream,
        uma_cuda_status(uma_cuda.copy(to, from, bytes, UMA_EITHER_WAY, stream), "copying bytes"));
}

arena_status_t uma_send_promised_pages(uma_segment_t *segment)
{
    const uma_arena_t *arena = segment->arena;
    if (!arena->backend->move || !uma_in_sets(uma_whole_segment(segment), UMA_PROMISED))
        return ARENA_OK;
    const arena_stream_t stream = arena->gpu->streams.own;
    arena_status_t status = ARENA_OK;
    UMA_EACH_EXTENT_IN (pages, segment, .any = UMA_PROMISED) {
        const uma_range_t range = uma_extent_range(pages);
        if (!status)
            status = arena->backend->move(&segment->memory, &range, 1, ARENA_ON_DEVICE, stream,
                                          uma_traffic(arena, ARENA_ON_DEVICE));
    }
    return uma_finish_copies(arena, stream, status);
}
