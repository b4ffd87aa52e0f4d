#include "api/frame.h"

#include "core/address_map.h"
#include "core/mistakes.h"
#include "core/registry.h"
#include "gpu/streams.h"
#include "platform/nvtx.h"

arena_status_t uma_begin(uma_call_t *call, const arena_t *handle, const char *function)
{
    call->arena = uma_find_arena(handle, function);
    if (!call->arena)
        return ARENA_ERR_INVALID;
    if (uma_nvtx.push_range)
        uma_nvtx.push_range(function, call->arena->title);
    uma_lock(call->arena);
    return uma_gpu_enter(call->arena, &call->scope);
}

arena_status_t uma_end(const uma_call_t *call, arena_status_t status)
{
    if (!call->arena)
        return status;
    /* A settling moves pages into and out of the room, whose host view is closed. */
    UMA_ASSERT(!call->arena->gpu->views_are_stale || call->arena->lost || status);
    uma_gpu_leave(call->arena, &call->scope, status);
    if (uma_nvtx.pop_range)
        uma_nvtx.pop_range();
    uma_unlock(call->arena);
    return uma_publish_failure(status);
}

arena_status_t uma_begin_on_stream(uma_call_t *call, const arena_t *handle, arena_stream_t stream,
                                   const char *function)
{
    const arena_status_t status = uma_begin(call, handle, function);
    return status ? status : uma_refuse_capture(call->arena, stream);
}

arena_status_t uma_require_host(const uma_arena_t *arena, const char *function)
{
    if (!uma_host_is_shut_out(arena))
        return ARENA_OK;
    return uma_fail(ARENA_ERR_OWNER,
                    "%s() needs the data of %s, which the GPU owns: call arena_to_host() first",
                    function, arena->title);
}

uma_piece_t uma_first_piece(const void *address, size_t size)
{
    uma_segment_t *segment = uma_segment_of(address);
    const size_t offset = (size_t)((const char *)address - segment->memory.base);
    return (uma_piece_t){segment, segment->memory.base + offset,
                         uma_min(size, segment->memory.bytes - offset)};
}

arena_status_t uma_require_range(const uma_arena_t *arena, const void *address, size_t size,
                                 const char *function)
{
    for (size_t done = 0; done < size;) {
        const void *next = (const void *)((uintptr_t)address + done);
        if (!uma_own_segment_of(arena, next))
            return uma_fail(ARENA_ERR_INVALID,
                            "%s() got %zu bytes at %p, which reach outside %s: pass a range within "
                            "one of its blocks",
                            function, size, address, arena->title);
        done += uma_first_piece(next, size - done).size;
    }
    return ARENA_OK;
}
