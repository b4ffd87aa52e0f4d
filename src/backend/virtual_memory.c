#include "backend/virtual_memory.h"

#include <umarena/kernel/sizes.h>

#include "backend/backend.h"

int uma_back_virtual_memory(const uma_virtual_memory_t *memory, const uma_gpu_t *gpu,
                            arena_side_t side)
{
    unsigned long long backing = 0;
    UMA_TRY(uma_driver.create_backing(&backing, memory->bytes, uma_location_of(gpu, side)));
    int error = uma_driver.map(memory->address, memory->bytes, backing);
    /* The mapping keeps it alive. */
    UMA_TRY_TWICE(uma_driver.release_backing(backing));
    if (error)
        return error;
    error = uma_driver.set_access(memory->address, memory->bytes,
                                  uma_location_of(gpu, ARENA_ON_DEVICE), UMA_FULL_ACCESS);
    if (!error && side == ARENA_ON_HOST)
        error = uma_driver.set_access(memory->address, memory->bytes, uma_location_of(gpu, side),
                                      UMA_FULL_ACCESS);
    if (error)
        uma_driver.unmap(memory->address, memory->bytes);
    return error;
}

int uma_mapping_granularity(int device, size_t *bytes)
{
    const int error = uma_driver.granularity(device, bytes);
    if (!error && *bytes < UMA_SEGMENT_ALIGNMENT)
        *bytes = UMA_SEGMENT_ALIGNMENT;
    return error;
}

int uma_map_virtual_memory(uma_virtual_memory_t *memory, size_t bytes, const uma_gpu_t *gpu)
{
    size_t granularity = 0;
    UMA_TRY(uma_mapping_granularity(gpu->device, &granularity));
    uma_virtual_memory_t made = {.bytes = uma_round_up(bytes, granularity)};
    UMA_TRY(uma_driver.reserve(&made.address, made.bytes, granularity));
    int error = uma_back_virtual_memory(&made, gpu, ARENA_ON_HOST);
    if (error)
        uma_driver.unreserve(made.address, made.bytes);
    else
        *memory = made;
    return error;
}

void uma_unmap_virtual_memory(const uma_virtual_memory_t *memory)
{
    UMA_TRY_TWICE(uma_driver.unmap(memory->address, memory->bytes));
    uma_driver.unreserve(memory->address, memory->bytes);
}
