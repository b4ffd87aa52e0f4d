/* The first line of a benchmark that needs a GPU. */
#ifndef BENCH_GPU_H
#define BENCH_GPU_H

#include <stdio.h>
#include <stdlib.h>

#include <cuda_runtime_api.h>

#include "report.h"

/* Exits as skipped if there is none. */
static inline void announce_gpu(const char *program, const char *backend)
{
    struct cudaDeviceProp gpu;
    const cudaError_t error = cudaGetDeviceProperties(&gpu, 0);
    if (error != cudaSuccess) {
        printf("%s: skipped, no usable GPU: %s\n", program, cudaGetErrorString(error));
        exit(BENCH_EXIT_SKIPPED);
    }
    printf("%s: %s, CUDA %d.%d, %s backend\n", program, gpu.name, CUDART_VERSION / 1000,
           CUDART_VERSION % 1000 / 10, backend);
}

#endif
