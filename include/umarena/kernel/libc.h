/* libc's and C++'s allocation functions in device code, over umarena_kernel_arena. Only
 * kernel_malloc.h includes this. They are inlined, so that with -rdc they do not take the place of
 * CUDA's in a file that did not ask for them. */
#ifndef UMARENA_KERNEL_LIBC_H
#define UMARENA_KERNEL_LIBC_H

#if defined(__clang__) && defined(__CUDA__)
/* clang lets device functions overload the host's, and its new and delete call these. */
#define UMA_K_REPLACES __device__ __forceinline__
#define UMA_K_NOEXCEPT
#elif defined(__CUDACC_RTC__)
#define UMA_K_REPLACES __device__ __forceinline__
#define UMA_K_NOEXCEPT
#define UMA_K_REPLACES_NEW
#elif defined(__CUDA_ARCH__)
/* nvcc has one function of each name, which only its pass for the device sees defined. */
#define UMA_K_REPLACES __host__ __device__ __forceinline__
#define UMA_K_NOEXCEPT noexcept
#define UMA_K_REPLACES_NEW
#endif

/* That a host function is declared again for both sides, that operator new is inline, and that
 * NVRTC's own aligned new is noexcept. */
#ifdef __NVCC_DIAG_PRAGMA_SUPPORT__
#pragma nv_diagnostic push
#pragma nv_diag_suppress 20040, 2620, 541
#endif

#ifdef UMA_K_REPLACES
extern "C" {

/* clang's pass for the host has already declared and used these two. */
#ifdef __CUDA_ARCH__
UMA_K_REPLACES void *malloc(size_t size) UMA_K_NOEXCEPT
{
    return arena_alloc(umarena_kernel_arena, size);
}

UMA_K_REPLACES void free(void *block) UMA_K_NOEXCEPT
{
    arena_free(umarena_kernel_arena, block);
}
#endif

UMA_K_REPLACES void *calloc(size_t count, size_t size) UMA_K_NOEXCEPT
{
    return arena_calloc(umarena_kernel_arena, count, size);
}

UMA_K_REPLACES void *realloc(void *block, size_t size) UMA_K_NOEXCEPT
{
    return arena_realloc(umarena_kernel_arena, block, size);
}

UMA_K_REPLACES void *aligned_alloc(size_t alignment, size_t size) UMA_K_NOEXCEPT
{
    return arena_aligned_alloc(umarena_kernel_arena, alignment, size);
}

UMA_K_REPLACES char *strdup(const char *text) UMA_K_NOEXCEPT
{
    return arena_strdup(umarena_kernel_arena, text);
}
}
#endif

#ifdef UMA_K_REPLACES_NEW
#define UMA_K_NEW(parameters, alignment)                                                           \
    UMA_K_REPLACES void *operator new parameters                                                   \
    {                                                                                              \
        return arena_aligned_alloc(umarena_kernel_arena, alignment, size);                         \
    }                                                                                              \
    UMA_K_REPLACES void *operator new[] parameters                                                 \
    {                                                                                              \
        return arena_aligned_alloc(umarena_kernel_arena, alignment, size);                         \
    }
#define UMA_K_DELETE(parameters)                                                                   \
    UMA_K_REPLACES void operator delete parameters noexcept                                        \
    {                                                                                              \
        arena_free(umarena_kernel_arena, block);                                                   \
    }                                                                                              \
    UMA_K_REPLACES void operator delete[] parameters noexcept                                      \
    {                                                                                              \
        arena_free(umarena_kernel_arena, block);                                                   \
    }

UMA_K_NEW((size_t size), 16)
UMA_K_DELETE((void *block))
#ifdef __cpp_sized_deallocation
UMA_K_DELETE((void *block, size_t))
#endif
#ifdef __cpp_aligned_new
UMA_K_NEW((size_t size, std::align_val_t alignment), static_cast<size_t>(alignment))
UMA_K_DELETE((void *block, std::align_val_t))
UMA_K_DELETE((void *block, size_t, std::align_val_t))
#endif
#endif

#ifdef __NVCC_DIAG_PRAGMA_SUPPORT__
#pragma nv_diagnostic pop
#endif

#endif
