#include "gpu/fetch.h"

#include <string.h>

#include "core/page_sets.h"
#include "gpu/scope.h"
#include "gpu/streams.h"

/* This many records cost about as much to copy as one more call does. */
enum { JOINED_GAP = 64 };

static const char fetching[] = "fetching the kernels' state";

arena_status_t uma_kernels_create(uma_arena_t *arena)
{
    uma_kernels_t *kernels = &arena->gpu->kernels;
    const size_t bytes = sizeof(uma_heap_t) + UMA_HANDLE_PLACES * UMA_HANDLE_STEP;
    void *device = NULL, *image = NULL;
    unsigned long long identity = 0;
    int error = uma_cuda.allocate(&device, bytes);
    if (!error) {
        kernels->allocation = device;
        error = uma_cuda.identify(device, &identity);
    }
    if (!error) {
        kernels->identity = identity;
        error = uma_cuda.allocate_pinned(&image, sizeof(uma_heap_t));
    }
    if (!error) {
        kernels->image = memset(image, 0, sizeof(uma_heap_t));
        error = uma_cuda.zero(device, bytes, arena->gpu->streams.own);
    }
    kernels->upload_pending = true;
    return uma_cuda_status(error, "allocating the kernels' state");
}

void uma_kernels_destroy(uma_arena_t *arena)
{
    const uma_kernels_t *kernels = &arena->gpu->kernels;
    if (kernels->tables)
        uma_cuda.release(kernels->tables);
    if (kernels->image)
        uma_cuda.release_pinned(kernels->image);
    if (kernels->allocation)
        uma_cuda.release(kernels->allocation);
}

/* While an upload is pending the host's copy is the newer one. */
static bool device_is_authority(const uma_arena_t *arena)
{
    return uma_has_gpu(arena) && !arena->gpu->kernels.upload_pending;
}

arena_status_t uma_request_news(uma_arena_t *arena, arena_stream_t stream)
{
    if (!device_is_authority(arena))
        return ARENA_OK;
    return uma_cuda_status(uma_cuda.copy(arena->gpu->kernels.image, arena->gpu->kernels.device,
                                         offsetof(uma_heap_t, memo), UMA_DOWNLOAD, stream),
                           fetching);
}

arena_status_t uma_fetch_news(uma_arena_t *arena)
{
    const arena_stream_t stream = arena->gpu->streams.own;
    return uma_finish_copies(arena, stream, uma_request_news(arena, stream));
}

bool uma_kernels_were_busy(const uma_arena_t *arena)
{
    for (size_t i = 0; device_is_authority(arena) && i < UMA_STRIPES; i++)
        if (arena->gpu->kernels.image->stripes[i].touched)
            return true;
    return false;
}

arena_status_t uma_copy_records(uma_arena_t *arena, unsigned sets, uma_direction_t direction)
{
    UMA_EACH_EXTENT (pages, arena, .any = sets, .gap = JOINED_GAP) {
        uma_record_t *host = pages.segment->gpu->records + pages.first;
        uma_record_t *device = pages.segment->gpu->device_records + pages.first;
        const bool up = direction == UMA_UPLOAD;
        const int error = uma_cuda.copy(up ? device : host, up ? host : device,
                                        uma_extent_pages(pages) * sizeof *host, direction,
                                        arena->gpu->streams.own);
        if (error)
            return uma_cuda_status(error, up ? "sending the kernels' state" : fetching);
    }
    return ARENA_OK;
}

arena_status_t uma_fetch_records(uma_arena_t *arena)
{
    if (!uma_kernels_were_busy(arena))
        return ARENA_OK;
    const uma_heap_t *image = arena->gpu->kernels.image;

    /* The pool lists the room first, in this same order. */
    size_t reach = image->pool.searched ? SIZE_MAX : image->pool.cursor;
    UMA_EACH_EXTENT (room, arena, .any = UMA_ROOM) {
        const size_t reached = uma_min(reach, uma_extent_pages(room));
        uma_add_to_sets(uma_pages_at(room.segment, room.first, reached), UMA_FETCHED);
        reach -= reached;
    }
    UMA_EACH_EXTENT (used, arena, .any = UMA_KERNEL_USED)
        uma_add_to_sets(used, UMA_FETCHED);
    UMA_EACH_SEGMENT (whole, arena) {
        const uma_marked_pages_t marked = image->news.marked[whole.segment->slot];
        uma_add_to_sets(
            (uma_extent_t){whole.segment, ~marked.inverted_first, uma_min(marked.end, whole.end)},
            UMA_FETCHED);
    }
    return uma_finish_copies(arena, arena->gpu->streams.own,
                             uma_copy_records(arena, UMA_FETCHED, UMA_DOWNLOAD));
}

arena_status_t uma_fetch_all(uma_arena_t *arena)
{
    arena_status_t status = uma_wait_for_kernels(arena);
    if (!status)
        status = uma_fetch_news(arena);
    return status ? status : uma_fetch_records(arena);
}

bool uma_records_are_current(const uma_arena_t *arena)
{
    return arena->gpu->kernels.upload_pending ||
           (!arena->bare_launches && arena->owner == ARENA_ON_HOST);
}

arena_status_t uma_fetch_tag(uma_arena_t *arena, const uma_segment_t *segment, size_t page,
                             uint64_t *tag)
{
    const arena_stream_t stream = arena->gpu->streams.own;
    uma_gpu_scope_t scope;
    arena_status_t status = uma_gpu_enter(arena, &scope);
    if (!status) {
        const int error = uma_cuda.copy(tag, &segment->gpu->device_records[page].tag, sizeof *tag,
                                        UMA_DOWNLOAD, stream);
        status = uma_finish_copies(arena, stream, uma_cuda_status(error, fetching));
    }
    return uma_gpu_leave(arena, &scope, status);
}
