/* Small tables come from cudaMalloc. Two kinds are packed into virtual memory instead: those of a
 * waiting kernel's segment (backend/virtual_memory.h), and large ones, which cudaMalloc would round
 * up to 2 MiB each. A granule of that memory holds the tables of 230 MiB, and is backed for as long
 * as a table lies in it. */
#include "gpu/table_memory.h"

#include <errno.h>
#include <stdlib.h>

enum { TABLE_ALIGNMENT = 256, LARGEST_SMALL_TABLES = 1 << 20, LEAST_STORE_GRANULES = 32 };

static const char allocating[] = "allocating a segment's tables";

/* Its addresses are handed out in order, and only once. */
typedef struct uma_table_store {
    uma_virtual_memory_t reserved;
    size_t granule_bytes, used_bytes, backed_bytes, users;
    uint32_t granule_users[];
} store_t;

static arena_status_t open_store(const uma_arena_t *arena, size_t bytes, store_t **opened)
{
    size_t granule = 0;
    UMA_TRY(
        uma_cuda_status(uma_mapping_granularity(arena->choice.gpu.device, &granule), allocating));
    const size_t granules = uma_max(uma_round_up(bytes, granule) / granule, LEAST_STORE_GRANULES);
    store_t *store = calloc(1, sizeof *store + granules * sizeof *store->granule_users);
    if (!store)
        return uma_system_status(ENOMEM, allocating);
    store->granule_bytes = granule;
    store->reserved.bytes = granules * granule;
    const int error = uma_driver.reserve(&store->reserved.address, store->reserved.bytes, granule);
    if (error)
        free(store);
    else
        *opened = arena->gpu->kernels.open_store = store;
    return uma_cuda_status(error, allocating);
}

/* Takes one user off the store, and off the granules from `start`'s up to `end`. */
static void leave_store(const uma_arena_t *arena, store_t *store, size_t start, size_t end,
                        uma_context_t context)
{
    const size_t granule = store->granule_bytes;
    for (size_t offset = start - start % granule; offset < end; offset += granule) {
        UMA_ASSERT(store->granule_users[offset / granule]);
        if (--store->granule_users[offset / granule] || context == UMA_CONTEXT_FORKED)
            continue;
        UMA_TRY_TWICE(uma_driver.unmap(store->reserved.address + offset, granule));
        store->backed_bytes -= granule;
    }
    if (--store->users)
        return;
    if (context != UMA_CONTEXT_FORKED)
        uma_driver.unreserve(store->reserved.address, store->reserved.bytes);
    if (arena->gpu->kernels.open_store == store)
        arena->gpu->kernels.open_store = NULL;
    free(store);
}

static int enter_store(const uma_arena_t *arena, store_t *store, size_t bytes, void **tables)
{
    const size_t granule = store->granule_bytes, start = store->used_bytes;
    store->users++;
    for (size_t offset = start - start % granule; offset < start + bytes; offset += granule) {
        uint32_t *users = &store->granule_users[offset / granule];
        const uma_virtual_memory_t memory = {store->reserved.address + offset, granule};
        const int error =
            *users ? 0 : uma_back_virtual_memory(&memory, &arena->choice.gpu, ARENA_ON_DEVICE);
        if (error) {
            leave_store(arena, store, start, offset, UMA_CONTEXT_ALIVE);
            return error;
        }
        store->backed_bytes += (*users)++ ? 0 : granule;
    }
    *tables = store->reserved.address + start;
    store->used_bytes += uma_round_up(bytes, TABLE_ALIGNMENT);
    return 0;
}

arena_status_t uma_allocate_tables(uma_segment_t *segment, size_t bytes, void **tables)
{
    const uma_arena_t *arena = segment->arena;
    if (!arena->choice.gpu.virtual_memory ||
        (!segment->memory.is_awaited && bytes <= LARGEST_SMALL_TABLES))
        return uma_cuda_status(uma_cuda.allocate(tables, bytes), allocating);
    store_t *store = arena->gpu->kernels.open_store;
    if (store && store->used_bytes + bytes > store->reserved.bytes)
        store = NULL;
    const arena_status_t status = store ? ARENA_OK : open_store(arena, bytes, &store);
    if (!store)
        return status;
    UMA_TRY(uma_cuda_status(enter_store(arena, store, bytes, tables), allocating));
    segment->gpu->store = store;
    return ARENA_OK;
}

void uma_release_tables(const uma_segment_t *segment, uma_context_t context)
{
    const uma_span_t *span = &segment->gpu->span;
    store_t *store = segment->gpu->store;
    if (store) {
        const size_t start = (size_t)((char *)span->summaries - store->reserved.address);
        leave_store(segment->arena, store, start, start + span->table_bytes, context);
    } else if (span->summaries && context == UMA_CONTEXT_ALIVE) {
        uma_cuda.release(span->summaries);
    }
}

size_t uma_held_table_bytes(const uma_segment_t *segment)
{
    const store_t *store = segment->gpu->store;
    return store ? store->backed_bytes / store->users : segment->gpu->span.table_bytes;
}
