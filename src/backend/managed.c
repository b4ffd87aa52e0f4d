/* cudaMallocManaged. The driver moves pages on demand, and transfer/managed.c gives it hints. */
#include "backend/standby.h"
#include "base/error.h"
#include "platform/managed_memory.h"

/* CUDA aligns to only 256 bytes, so the allocation is padded. It also covers the whole of the last
 * tract, which lets advice end on a tract's edge. */
static arena_status_t acquire(uma_memory_t *memory)
{
    const size_t alignment = uma_alignment_of(memory);
    size_t bytes = uma_round_up(memory->bytes, UMA_HUGE_PAGE_BYTES);
    if (memory->is_awaited && alignment == UMA_SEGMENT_ALIGNMENT)
        memory->allocation = uma_take_standby(memory->standbys, &bytes);
    const int error =
        memory->allocation ? 0 : uma_managed.allocate(&memory->allocation, bytes + alignment);
    if (error)
        return uma_cuda_status(error, "allocating a managed segment");
    char *start = memory->allocation;
    memory->base = start + -(uintptr_t)start % alignment;
    memory->managed_bytes = bytes + alignment;
    memory->lacks_advice = memory->is_awaited;
    return ARENA_OK;
}

static void release(uma_memory_t *memory, uma_context_t context)
{
    if (context == UMA_CONTEXT_ALIVE)
        uma_managed.release(memory->allocation);
}

const uma_backend_t uma_managed_backend = {
    .id = ARENA_MANAGED, .migrates = true, .acquire = acquire, .release = release};
