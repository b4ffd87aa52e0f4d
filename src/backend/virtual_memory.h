/* Memory that can be had while a kernel waits for it. cudaMalloc and cudaHostAlloc cannot promise
 * that: they block for as long as any other thread is inside cudaMemcpy or cudaFree, which may be
 * waiting for that very kernel. The driver's calls for virtual memory do not. */
#ifndef UMA_BACKEND_VIRTUAL_MEMORY_H
#define UMA_BACKEND_VIRTUAL_MEMORY_H

#include "platform/cuda.h"

typedef struct uma_virtual_memory {
    char *address;
    size_t bytes; /* rounded up to the driver's granularity */
} uma_virtual_memory_t;

/* The driver's, but no less than a segment's alignment. Gives a CUDA error. */
int uma_mapping_granularity(int device, size_t *bytes);

/* Gives reserved addresses memory: on the GPU, or on the host and reachable from both. Gives a CUDA
 * error. */
int uma_back_virtual_memory(const uma_virtual_memory_t *memory, const uma_gpu_t *gpu,
                            arena_side_t side);

/* Reserves addresses, and backs them on the host. Gives a CUDA error. */
int uma_map_virtual_memory(uma_virtual_memory_t *memory, size_t bytes, const uma_gpu_t *gpu);

/* It belongs to the process, and so needs this even after a device reset. */
void uma_unmap_virtual_memory(const uma_virtual_memory_t *memory);

#endif
