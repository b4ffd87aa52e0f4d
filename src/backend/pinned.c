/* Host memory that kernels reach over the bus. Nothing ever moves. */
#include "backend/backend.h"
#include "base/error.h"

/* Memory for a waiting kernel comes from the calls that cannot block, if they work: they need a
 * NUMA node, and containers often filter the system calls for that. */
static arena_status_t acquire(uma_memory_t *memory)
{
    void *on_device = NULL;
    if (memory->reservation.base)
        return uma_cuda_status(uma_cuda.pin_for_kernels(memory->base, memory->bytes, &on_device),
                               "pinning a segment");
    if (memory->is_awaited && memory->gpu->virtual_host_memory &&
        !uma_map_virtual_memory(&memory->awaited, memory->bytes, memory->gpu)) {
        memory->base = memory->awaited.address;
        return ARENA_OK;
    }
    /* CUDA aligns to only 256 bytes. */
    const size_t alignment = uma_alignment_of(memory);
    UMA_TRY(
        uma_cuda_status(uma_cuda.allocate_pinned(&memory->allocation, memory->bytes + alignment),
                        "allocating a pinned segment"));
    memory->base = (char *)uma_round_up((uintptr_t)memory->allocation, alignment);
    return ARENA_OK;
}

static void release(uma_memory_t *memory, uma_context_t context)
{
    if (memory->reservation.base) {
        if (context == UMA_CONTEXT_ALIVE)
            UMA_TRY_TWICE(uma_cuda.unpin(memory->base));
    } else if (memory->awaited.address && context != UMA_CONTEXT_FORKED)
        uma_unmap_virtual_memory(&memory->awaited);
    else if (context == UMA_CONTEXT_ALIVE)
        uma_cuda.release_pinned(memory->allocation);
}

const uma_backend_t uma_pinned_backend = {
    .id = ARENA_PINNED, .kernel_sanitizer_sees = true, .acquire = acquire, .release = release};
