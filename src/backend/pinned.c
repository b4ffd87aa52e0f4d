/* Host memory that kernels reach over the bus. Nothing ever moves. */
#include "backend/one_copy.h"
#include "base/error.h"

static arena_status_t acquire(uma_memory_t *memory)
{
    static const char doing[] = "allocating a pinned segment";
    if (!memory->is_awaited || !memory->gpu->virtual_host_memory)
        return uma_acquire_one_copy(memory, uma_cuda.allocate_pinned, doing);
    const int error =
        uma_map_virtual_memory(&memory->awaited, memory->bytes, memory->gpu, ARENA_ON_HOST);
    memory->base = memory->awaited.address;
    return uma_cuda_status(error, doing);
}

static void release(uma_memory_t *memory, uma_context_t context)
{
    if (memory->awaited.address && context != UMA_CONTEXT_FORKED)
        uma_unmap_virtual_memory(&memory->awaited);
    else if (context == UMA_CONTEXT_ALIVE)
        uma_cuda.release_pinned(memory->allocation);
}

const uma_backend_t uma_pinned_backend = {.id = ARENA_PINNED,
                                          .kernel_sanitizer_sees = true,
                                          .acquire = acquire,
                                          .release = release,
                                          .read = uma_read_one_copy,
                                          .write = uma_write_one_copy};
