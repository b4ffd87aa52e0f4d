/* The kernels' real allocator on emulated warps. Inside a kernel of warps_run, call uma_k_alloc,
 * uma_k_calloc, uma_k_realloc, uma_k_aligned_alloc, uma_k_aligned_calloc, uma_k_strdup,
 * uma_k_memdup, uma_k_free and uma_k_usable_size as a GPU's kernel calls their arena_ namesakes. */
#ifndef WARPS_ALLOCATOR_H
#define WARPS_ALLOCATOR_H

#include "machine.h"

/* gcc 12 warns of the wide copy from a short literal, though its loop never runs. */
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Warray-bounds"
#include <umarena/kernel/resize.h>
#pragma GCC diagnostic pop

#endif
