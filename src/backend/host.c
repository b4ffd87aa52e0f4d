/* Plain memory, for machines without a GPU. */
#include "backend/backend.h"
#include "base/assertions.h"
#include "base/error.h"
#include "platform/os.h"

static arena_status_t acquire(uma_memory_t *memory)
{
    if (memory->reservation.base)
        return ARENA_OK;
    void *base = NULL;
    const int error = uma_os_map(&base, memory->bytes, uma_alignment_of(memory));
    memory->base = base;
    return uma_system_status(error, "mapping a segment");
}

static void release(uma_memory_t *memory, uma_context_t context)
{
    (void)context;
    if (!memory->reservation.base)
        uma_os_unmap(memory->base, memory->bytes);
}

static arena_status_t regrow(uma_memory_t *old, uma_memory_t *larger)
{
    UMA_ASSERT(larger->bytes > old->bytes);
    void *base = old->base;
    const int error = uma_os_remap(&base, old->bytes, larger->bytes, uma_alignment_of(larger));
    if (!error)
        larger->base = base;
    return uma_system_status(error, "enlarging a segment");
}

static arena_status_t discard(uma_memory_t *memory, size_t offset, size_t bytes)
{
    return uma_system_status(uma_os_discard(memory->base + offset, bytes, false),
                             "giving pages back");
}

static bool discard_at_once(uma_memory_t *memory, uma_range_t range)
{
    return !discard(memory, range.offset, range.bytes);
}

const uma_backend_t uma_host_backend = {.id = ARENA_HOST,
                                        .starts_zeroed = true,
                                        .host_view_closes = true,
                                        .acquire = acquire,
                                        .release = release,
                                        .regrow = regrow,
                                        .discard = discard,
                                        .discard_at_once = discard_at_once};
