/* A waiting kernel's segment gets virtual memory (backend/virtual_memory.h). That comes in units of
 * 2 MiB, enough for the tables of 230 MiB, so segments share it. */
#include "gpu/table_memory.h"

#include <errno.h>
#include <stdlib.h>

enum { TABLE_ALIGNMENT = 256 };

static const char allocating[] = "allocating a segment's tables";

typedef struct uma_table_chunk {
    uma_virtual_memory_t memory;
    size_t used_bytes, users;
} chunk_t;

static arena_status_t open_chunk(const uma_arena_t *arena, size_t bytes, chunk_t **opened)
{
    chunk_t *chunk = calloc(1, sizeof *chunk);
    if (!chunk)
        return uma_system_status(ENOMEM, allocating);
    const int error =
        uma_map_virtual_memory(&chunk->memory, bytes, &arena->choice.gpu, ARENA_ON_DEVICE);
    if (error)
        free(chunk);
    else
        *opened = arena->gpu->kernels.open_chunk = chunk;
    return uma_cuda_status(error, allocating);
}

arena_status_t uma_allocate_tables(uma_segment_t *segment, size_t bytes, void **tables)
{
    const uma_arena_t *arena = segment->arena;
    if (!segment->memory.is_awaited || !arena->choice.gpu.virtual_memory)
        return uma_cuda_status(uma_cuda.allocate(tables, bytes), allocating);
    chunk_t *chunk = arena->gpu->kernels.open_chunk;
    if (chunk && chunk->used_bytes + bytes > chunk->memory.bytes)
        chunk = NULL;
    const arena_status_t status = chunk ? ARENA_OK : open_chunk(arena, bytes, &chunk);
    if (!chunk)
        return status;
    segment->gpu->chunk = chunk;
    *tables = chunk->memory.address + chunk->used_bytes;
    chunk->used_bytes += uma_round_up(bytes, TABLE_ALIGNMENT);
    chunk->users++;
    return ARENA_OK;
}

void uma_release_tables(const uma_segment_t *segment, uma_context_t context)
{
    uma_kernels_t *kernels = &segment->arena->gpu->kernels;
    chunk_t *chunk = segment->gpu->chunk;
    if (!chunk && segment->gpu->span.summaries && context == UMA_CONTEXT_ALIVE)
        uma_cuda.release(segment->gpu->span.summaries);
    if (!chunk || --chunk->users)
        return;
    if (context != UMA_CONTEXT_FORKED)
        uma_unmap_virtual_memory(&chunk->memory);
    if (kernels->open_chunk == chunk)
        kernels->open_chunk = NULL;
    free(chunk);
}

size_t uma_held_table_bytes(const uma_segment_t *segment)
{
    const chunk_t *chunk = segment->gpu->chunk;
    return chunk ? chunk->memory.bytes / chunk->users : segment->gpu->span.table_bytes;
}
