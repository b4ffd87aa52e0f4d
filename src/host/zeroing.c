#include "host/zeroing.h"

#include <errno.h>
#include <string.h>

#include "core/address_map.h"
#include "core/mistakes.h"
#include "core/page_sets.h"
#include "gpu/scope.h"
#include "gpu/state.h"
#include "platform/os.h"

enum { FEWEST_BYTES = 1 << 20, MOST_REUSED_BYTES = 32 << 20 };

/* Resident pages were touched by their last user, are likely to be again, and cost several times as
 * much to fault in as to clear. Past MOST_REUSED_BYTES the memory matters more, unless the pages
 * may be pinned for copies. */
static bool is_worth_discarding(const uma_arena_t *arena, void *pages, size_t bytes)
{
    const bool may_be_pinned = arena->backend->has_two_copies && arena->gpu->trips;
    return (bytes > MOST_REUSED_BYTES && !may_be_pinned) || !uma_os_is_resident(pages, bytes);
}

/* A failure does not show, as the caller has another way. */
static bool discard(uma_arena_t *arena, const char *pages, size_t bytes)
{
    uma_memory_t *memory = &uma_segment_of(pages)->memory;
    uma_gpu_scope_t scope = {0};
    uma_lock(arena);
    /* Copies may be in flight through the pins that this would undo. */
    arena_status_t status =
        uma_host_is_shut_out(arena) ? ARENA_ERR_OWNER : uma_gpu_enter(arena, &scope);
    if (!status)
        status = arena->backend->discard(memory, (size_t)(pages - memory->base), bytes);
    status = uma_gpu_leave(arena, &scope, status);
    uma_unlock(arena);
    return !status;
}

void uma_zero_bytes(uma_arena_t *arena, char *bytes, size_t count)
{
    if (count > FEWEST_BYTES && arena->backend->discard && !arena->inspected) {
        const size_t lead = -(uintptr_t)bytes % UMA_PAGE_BYTES;
        const size_t whole = (count - lead) / UMA_PAGE_BYTES * UMA_PAGE_BYTES;
        const int saved_errno = errno;
        const bool is_zero =
            is_worth_discarding(arena, bytes + lead, whole) && discard(arena, bytes + lead, whole);
        errno = saved_errno;
        if (is_zero) {
            memset(bytes + lead + whole, 0, count - lead - whole);
            count = lead;
        }
    }
    memset(bytes, 0, count);
}
