/* Clearing and copying. A lane alone moves one grain an instruction, and 32 lanes that each walk a
 * block of their own touch 32 cache lines at a time. So the lanes take their larger blocks in turn,
 * and share each one. The barriers keep the caller's typed accesses on their own side of the loops.
 */
#ifndef UMARENA_KERNEL_BYTES_H
#define UMARENA_KERNEL_BYTES_H

#include "warp.h"

enum { UMA_K_UNSHARED_BYTES = 64, UMA_K_PREFETCHED_BYTES = 16384 };

typedef struct __attribute__((aligned(UMA_GRAIN), may_alias)) uma_k_grain {
    uint64_t halves[2];
} uma_k_grain_t;

/* Clears the whole grains of `bytes`: of every `step`, the one numbered `rank`. */
UMA_K_FAST void uma_k_zero_share(char *block, size_t bytes, uint32_t rank, uint32_t step)
{
    const uma_k_grain_t zero = {{0, 0}};
    const uma_k_grain_t *end = (uma_k_grain_t *)(void *)block + bytes / UMA_GRAIN;
    __asm__ volatile("" ::: "memory");
    UMA_ROLLED
    for (uma_k_grain_t *grain = (uma_k_grain_t *)(void *)block + rank; grain < end; grain += step)
        *grain = zero;
    __asm__ volatile("" ::: "memory");
}

UMA_K_FAST void uma_k_copy_share(char *block, const char *source, size_t bytes, uint32_t rank,
                                 uint32_t step)
{
    const size_t whole = (uintptr_t)source % UMA_GRAIN ? 0 : bytes / UMA_GRAIN * UMA_GRAIN;
    const uint32_t stride = step * UMA_GRAIN;
    size_t done = rank * UMA_GRAIN;
    __asm__ volatile("" ::: "memory");
    /* Few warps copy large blocks, so each must keep many loads in flight. */
    UMA_ROLLED
    for (; done + 3 * stride < whole; done += 4 * stride) {
        uma_k_grain_t grains[4];
        if (done + UMA_K_PREFETCHED_BYTES + 4 * stride < whole)
            uma_k_prefetch(source + done + UMA_K_PREFETCHED_BYTES + 3 * rank * UMA_GRAIN);
        for (uint32_t i = 0; i < 4; i++)
            grains[i] = *(const uma_k_grain_t *)(const void *)(source + done + i * stride);
        for (uint32_t i = 0; i < 4; i++)
            *(uma_k_grain_t *)(void *)(block + done + i * stride) = grains[i];
    }
    UMA_ROLLED
    for (; done < whole; done += stride)
        *(uma_k_grain_t *)(void *)(block + done) =
            *(const uma_k_grain_t *)(const void *)(source + done);
    UMA_ROLLED
    for (done = whole + rank; done < bytes; done += step)
        block[done] = source[done];
    __asm__ volatile("" ::: "memory");
}

/* All of `lanes` call, with 0 bytes if they have no block. The first convergence lets them write
 * to each other's blocks, and the second lets each read its own. */
UMA_K_FAST void uma_k_zero_together(uint32_t lanes, char *block, size_t bytes)
{
    uma_k_converge(lanes);
    uint32_t rest = uma_k_ballot(lanes, bytes > UMA_K_UNSHARED_BYTES);
    if (bytes && bytes <= UMA_K_UNSHARED_BYTES)
        uma_k_zero_share(block, bytes, 0, 1);
    UMA_ROLLED
    for (; rest; rest &= rest - 1) {
        char *shared =
            (char *)(uintptr_t)uma_k_shuffle64(lanes, (uintptr_t)block, uma_k_lowest_bit(rest));
        uma_k_zero_share(shared, uma_k_shuffle64(lanes, bytes, uma_k_lowest_bit(rest)),
                         uma_k_rank(lanes), uma_k_count_bits(lanes));
    }
    uma_k_converge(lanes);
}

/* The same. A source in a lane's local memory means nothing to the others, so it is not shared. */
UMA_K_SLOW void uma_k_copy_together(uint32_t lanes, char *block, const char *source, size_t bytes)
{
    uma_k_converge(lanes);
    const int is_shared = bytes > UMA_K_UNSHARED_BYTES && !uma_k_is_local(source);
    uint32_t rest = uma_k_ballot(lanes, is_shared);
    /* Each lane's own copy is the last turn of the same loop, which keeps the code small. */
    UMA_ROLLED
    for (int is_last = 0; !is_last; rest &= rest - 1) {
        UMA_FORGET(lanes);
        is_last = !rest;
        const uint32_t from = is_last ? uma_k_lane() : uma_k_lowest_bit(rest);
        char *to = (char *)(uintptr_t)uma_k_shuffle64(lanes, (uintptr_t)block, from);
        const char *start =
            (const char *)(uintptr_t)uma_k_shuffle64(lanes, (uintptr_t)source, from);
        const size_t count = uma_k_shuffle64(lanes, is_last && is_shared ? 0 : bytes, from);
        uma_k_copy_share(to, start, count, is_last ? 0 : uma_k_rank(lanes),
                         is_last ? 1 : uma_k_count_bits(lanes));
    }
    uma_k_converge(lanes);
}

#endif
