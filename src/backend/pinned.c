/* Host memory that kernels reach over the bus. Nothing ever moves. */
#include "backend/one_copy.h"

static arena_status_t acquire(uma_memory_t *memory)
{
    return uma_acquire_one_copy(memory, uma_cuda.allocate_pinned, "allocating a pinned segment");
}

static void release(uma_memory_t *memory, uma_context_t context)
{
    if (context == UMA_CONTEXT_ALIVE)
        uma_cuda.release_pinned(memory->allocation);
}

const uma_backend_t uma_pinned_backend = {.id = ARENA_PINNED,
                                          .kernel_sanitizer_sees = true,
                                          .acquire = acquire,
                                          .release = release,
                                          .read = uma_read_one_copy,
                                          .write = uma_write_one_copy};
