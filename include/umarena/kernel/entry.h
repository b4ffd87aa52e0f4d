/* The public names' bodies in device code. arena.h includes this only when __CUDA_ARCH__ is
 * defined: a body on the host would override the library's symbol. */
#ifndef UMARENA_KERNEL_ENTRY_H
#define UMARENA_KERNEL_ENTRY_H

#include "machine.h"

#include "resize.h"

#define UMA_K_ENTRY extern "C" __host__ __device__ __forceinline__

UMA_K_ENTRY void *arena_alloc(arena_t *arena, size_t size)
{
    return uma_k_alloc(arena, size);
}

UMA_K_ENTRY void *arena_calloc(arena_t *arena, size_t count, size_t size)
{
    return uma_k_calloc(arena, count, size);
}

UMA_K_ENTRY void *arena_realloc(arena_t *arena, void *block, size_t size)
{
    return uma_k_realloc(arena, block, size);
}

UMA_K_ENTRY void *arena_aligned_alloc(arena_t *arena, size_t alignment, size_t size)
{
    return uma_k_aligned_alloc(arena, alignment, size);
}

UMA_K_ENTRY void *arena_aligned_calloc(arena_t *arena, size_t alignment, size_t count, size_t size)
{
    return uma_k_aligned_calloc(arena, alignment, count, size);
}

UMA_K_ENTRY char *arena_strdup(arena_t *arena, const char *text)
{
    return uma_k_strdup(arena, text);
}

UMA_K_ENTRY void *arena_memdup(arena_t *arena, const void *bytes, size_t size)
{
    return uma_k_memdup(arena, bytes, size);
}

UMA_K_ENTRY void arena_free(arena_t *arena, void *block)
{
    uma_k_free(arena, block);
}

UMA_K_ENTRY size_t arena_usable_size(arena_t *arena, const void *block)
{
    return uma_k_usable_size(arena, block);
}

#ifdef __CUDACC_RTC__ /* see types.h */
#undef int32_t
#undef uint32_t
#undef int64_t
#undef uint64_t
#undef uintptr_t
#undef __asm__
#endif

#endif
