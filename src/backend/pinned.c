/* Host memory that kernels reach over the bus. Nothing ever moves. */
#include "backend/backend.h"
#include "base/error.h"

static arena_status_t acquire(uma_memory_t *memory)
{
    const int error =
        uma_cuda.allocate_pinned(&memory->allocation, memory->bytes + UMA_SEGMENT_ALIGNMENT);
    if (!error)
        uma_align_allocation(memory);
    return uma_cuda_status(error, "allocating a pinned segment");
}

static void release(uma_memory_t *memory, uma_context_t context)
{
    if (context == UMA_CONTEXT_ALIVE)
        uma_cuda.release_pinned(memory->allocation);
}

const uma_backend_t uma_pinned_backend = {
    .id = ARENA_PINNED, .acquire = acquire, .release = release};
