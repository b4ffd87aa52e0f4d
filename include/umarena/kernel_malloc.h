/* Sends a .cu file's device-side malloc, calloc, realloc, aligned_alloc, strdup, free, new and
 * delete to the arena that arena_use_in_kernels names. Include it, or force it in:
 *
 *     nvcc $(pkg-config --cflags --libs umarena-kernel-malloc) tree.cu
 *
 * The header leaves host code alone; that package also redirects it, with <umarena/malloc.h>.
 *
 * The functions themselves are defined, where macros would miss std::malloc and break a member
 * named free. Without -rdc no variable is shared between files, so each file has its own copy of
 * the handle, and tells the library where that is. Under NVRTC the program sets
 * umarena_kernel_arena in the module itself.
 */
#ifndef UMARENA_KERNEL_MALLOC_H
#define UMARENA_KERNEL_MALLOC_H

#include "arena.h"

#ifndef __CUDACC_RTC__
#ifdef __cplusplus
extern "C" {
#endif

/* Private to this header and the library. */
typedef struct uma_kernel_file {
    /* Finds the file's handle on the current GPU, and returns a cudaError_t. */
    int (*locate)(void **handle);
    /* The rest is the library's, and starts as zero. */
    struct uma_kernel_file *next;
    size_t told_gpus; /* a bit for each GPU on which the handle is up to date */
    size_t visitors;  /* threads that are in `locate` */
} uma_kernel_file_t;

void umarena_add_kernel_file(uma_kernel_file_t *file);
void umarena_remove_kernel_file(uma_kernel_file_t *file);

#ifdef __cplusplus
}
#endif
#endif

#ifdef __CUDACC__
extern "C++" {

#ifdef __CUDACC_RTC__
__constant__ arena_t *umarena_kernel_arena;
#else
#include <new>
#include <stdlib.h>
#include <string.h>

static __constant__ arena_t *umarena_kernel_arena;

namespace /* NOLINT(cert-dcl59-cpp): each file is meant to have its own */
{

/* Only the CUDA runtime that this file is linked with knows its variables, and the shared library
 * has another. */
struct uma_this_kernel_file : uma_kernel_file_t {
    uma_this_kernel_file() noexcept : uma_kernel_file_t{locate_handle, nullptr, 0, 0}
    {
        umarena_add_kernel_file(this);
    }

    ~uma_this_kernel_file()
    {
        umarena_remove_kernel_file(this);
    }

    static int locate_handle(void **handle)
    {
        const bool error_was_pending = cudaPeekAtLastError() != cudaSuccess;
        const cudaError_t error = cudaGetSymbolAddress(handle, umarena_kernel_arena);
        if (!error_was_pending)
            cudaGetLastError();
        return error;
    }
} uma_this_file;

} // namespace
#endif

#include "kernel/libc.h"
}
#endif

#endif
