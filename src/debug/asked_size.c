#include "debug/asked_size.h"

#include <string.h>
#include <umarena/kernel/trailer.h>

#include "core/origins.h"
#include "debug/redzones.h"
#include "gpu/scope.h"
#include "gpu/streams.h"
#include "gpu/views.h"
#include "transfer/copies.h"

/* The block may still be on its way to the GPU. */
static arena_status_t fetch_trailer(const uma_segment_t *segment, const char *address,
                                    uma_trailer_t *trailer)
{
    uma_gpu_scope_t scope;
    arena_status_t status = uma_gpu_enter(segment->arena, &scope);
    if (!status)
        status = uma_wait_for_transfers(segment->arena);
    if (!status)
        status = uma_read_device_copy(segment, address, trailer, sizeof *trailer);
    return uma_gpu_leave(segment->arena, &scope, status);
}

static arena_status_t peek_at_trailer(uma_arena_t *arena, const char *address,
                                      uma_trailer_t *trailer)
{
    const arena_status_t status = uma_open_host_view(arena);
    if (!status)
        memcpy(trailer, address, sizeof *trailer);
    return uma_restore_views(arena, status);
}

/* Kernels never resize a sealed block of the host's where it lies, so its origin has its size. That
 * comes first, as a stream may have yet to write the trailer. */
arena_status_t uma_find_size(uma_arena_t *arena, const char *block, const uma_found_t *found,
                             size_t *size)
{
    const uma_origin_t *origin =
        found->side == ARENA_ON_HOST ? uma_find_origin(arena, block) : NULL;
    if (origin && arena->seal_flags) {
        *size = origin->size;
        return ARENA_OK;
    }
    *size = uma_requested_size(arena, block, found->bytes);
    if (!arena->seal_flags || uma_owner_at(found->segment, block) == ARENA_ON_HOST ||
        !arena->backend->host_view_closes || arena->lost)
        return ARENA_OK;
    const char *address = block + found->bytes - UMA_TRAILER_BYTES;
    uma_trailer_t trailer = {0};
    const arena_status_t status = uma_has_gpu(arena)
                                      ? fetch_trailer(found->segment, address, &trailer)
                                      : peek_at_trailer(arena, address, &trailer);
    if (!status && trailer.size < *size &&
        trailer.seal == uma_seal_of((uintptr_t)address, trailer.size))
        *size = trailer.size;
    return status;
}
