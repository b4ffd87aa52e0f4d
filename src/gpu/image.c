#include "gpu/image.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "core/page_sets.h"
#include "gpu/directory.h"
#include "gpu/table_memory.h"
#include "platform/os.h"

static const char creating[] = "allocating the kernels' state";

/* A segment may waste one group, and as many again may lie unused between segments. */
static uint32_t clusters_for(const uma_arena_t *arena)
{
    const size_t bytes = uma_min(arena->max_bytes, uma_os_memory_bytes() + arena->choice.gpu.bytes);
    return (2 * (uma_groups_for(bytes) + UMA_MAX_SEGMENTS) + 63) / 64;
}

static size_t allocation_bytes(const uma_kernels_t *kernels)
{
    return kernels->heap_bytes + UMA_HANDLE_PLACES * UMA_HANDLE_STEP;
}

/* Some old and embedded GPUs cannot map it. Their room adapts between launches. */
static arena_status_t open_mailbox(uma_kernels_t *kernels)
{
    void *mailbox = NULL, *on_device = NULL;
    UMA_TRY(uma_system_status(uma_os_map_shared(&mailbox, sizeof *kernels->mailbox), creating));
    kernels->mailbox = mailbox;
    const int error = uma_cuda.pin_for_kernels(mailbox, sizeof *kernels->mailbox, &on_device);
    if (!error)
        kernels->device_mailbox = on_device;
    return uma_cuda_status(error == UMA_CUDA_NOT_SUPPORTED ? 0 : error, creating);
}

static int allocate_state(uma_kernels_t *kernels, arena_stream_t stream)
{
    void *device = NULL, *counters = NULL;
    UMA_TRY(uma_cuda.allocate(&device, allocation_bytes(kernels)));
    kernels->allocation = device;
    unsigned long long identity = 0;
    UMA_TRY(uma_driver.identify(device, &identity));
    kernels->identity = identity;
    UMA_TRY(uma_cuda.allocate_pinned(&counters, sizeof *kernels->counters));
    kernels->counters = memset(counters, 0, sizeof *kernels->counters);
    return uma_cuda.zero(device, allocation_bytes(kernels), stream);
}

arena_status_t uma_kernels_create(uma_arena_t *arena)
{
    uma_kernels_t *kernels = &arena->gpu->kernels;
    const uint32_t clusters = clusters_for(arena);
    kernels->heap_bytes = sizeof(uma_heap_t) + clusters * sizeof(uma_cluster_t);
    kernels->image = calloc(1, kernels->heap_bytes);
    if (!kernels->image)
        return uma_system_status(ENOMEM, creating);
    kernels->image->cluster_count = clusters;
    UMA_TRY(uma_cuda_status(allocate_state(kernels, arena->gpu->streams.own), creating));
    return open_mailbox(kernels);
}

void uma_kernels_destroy(uma_arena_t *arena, uma_context_t context)
{
    const uma_kernels_t *kernels = &arena->gpu->kernels;
    if (context == UMA_CONTEXT_ALIVE) {
        uma_destroy_directory(arena);
        if (kernels->device_mailbox)
            UMA_TRY_TWICE(uma_cuda.unpin(kernels->mailbox));
        if (kernels->counters)
            uma_cuda.release_pinned(kernels->counters);
        if (kernels->allocation)
            uma_cuda.release(kernels->allocation);
    }
    free(kernels->image);
    uma_os_unmap(kernels->mailbox, sizeof *kernels->mailbox);
}

size_t uma_table_bytes(const uma_arena_t *arena)
{
    if (!uma_has_gpu(arena))
        return 0;
    size_t bytes = allocation_bytes(&arena->gpu->kernels) + uma_directory_bytes(arena);
    UMA_EACH_SEGMENT (whole, arena)
        bytes += uma_held_table_bytes(whole.segment);
    return bytes;
}

int uma_send_image_part(const uma_arena_t *arena, const void *part, size_t bytes)
{
    const uma_kernels_t *kernels = &arena->gpu->kernels;
    char *device = (char *)kernels->device + ((const char *)part - (const char *)kernels->image);
    return uma_cuda.copy(device, part, bytes, UMA_UPLOAD, arena->gpu->streams.own);
}
