#include "pages/placement.h"

#include "core/address_map.h"

/* The self-test shows that CUDA's reservations hold the host's addresses too. */
static arena_status_t require_gpu_can_place(const uma_arena_t *arena)
{
    const uma_gpu_t *gpu = &arena->choice.gpu;
    if (!gpu->virtual_memory || (!arena->backend->has_two_copies && !gpu->reaches_pins))
        return uma_fail(ARENA_ERR_UNSUPPORTED,
                        "%s cannot put the %s backend at chosen addresses, as ARENA_SAVABLE needs: "
                        "use ARENA_HOST, or drop the flag",
                        gpu->name, arena_backend_name(arena->backend->id));
    return uma_mirror_self_test(gpu);
}

arena_status_t uma_place_arena(uma_arena_t *arena, const void *address)
{
    const uintptr_t start = (uintptr_t)address;
    if (start % UMA_ADDRESS_STEP || start >= UMA_ADDRESS_LIMIT)
        return uma_fail(ARENA_ERR_INVALID,
                        "options.address is %p: give a multiple of 32 MiB below 2^47, such as "
                        "0x400000000000, or NULL",
                        address);
    UMA_TRY(uma_has_gpu(arena) ? require_gpu_can_place(arena) : ARENA_OK);
    bool is_taken = false;
    return start ? uma_reserve_at(&arena->start, &arena->choice.gpu, start, UMA_ADDRESS_STEP,
                                  &is_taken)
                 : uma_reserve_at_random(&arena->start, &arena->choice.gpu);
}

/* The first address from `start` on at which no arena has a segment within `bytes`. */
static uintptr_t skip_segments(uintptr_t start, size_t bytes, size_t alignment)
{
    start = uma_round_up(start, alignment);
    for (uintptr_t next = start; next < start + bytes; next += UMA_ADDRESS_STEP)
        if (uma_segment_of((void *)next))
            start = uma_round_up(next + UMA_ADDRESS_STEP, alignment);
    return start;
}

/* The size of any other obstacle is unknown, so the jumps over it double. */
arena_status_t uma_place_segment(const uma_arena_t *arena, uma_memory_t *memory)
{
    const size_t alignment = uma_max(memory->alignment, UMA_ADDRESS_STEP);
    uintptr_t address = (uintptr_t)arena->start.base;
    arena_status_t status = ARENA_OK;
    bool is_taken = true;
    for (size_t jump = UMA_ADDRESS_STEP; is_taken; jump *= 2) {
        address = skip_segments(address + jump, memory->bytes, alignment);
        if (address + memory->bytes > UMA_ADDRESS_LIMIT)
            return uma_fail(ARENA_ERR_OUT_OF_MEMORY,
                            "%s finds no %s of free addresses above %p: lower options.address",
                            arena->title, UMA_BYTES(memory->bytes), (void *)arena->start.base);
        status =
            uma_reserve_at(&memory->reservation, memory->gpu, address, memory->bytes, &is_taken);
    }
    return status ? status : uma_map_host_memory(&memory->reservation);
}
