#include "info.h"

enum { THREADS = 128 };

static const char *failure_of(cudaError_t error)
{
    return error == cudaSuccess ? NULL : cudaGetErrorString(error);
}

static void print_version(const char *part, int version)
{
    if (version)
        printf("CUDA %s: %d.%d\n", part, version / 1000, version % 1000 / 10);
    else
        printf("CUDA %s: none\n", part);
}

int gpu_count(void)
{
    int driver = 0;
    cudaDriverGetVersion(&driver);
    print_version("runtime", CUDART_VERSION);
    print_version("driver", driver);

    int count = 0;
    const char *failure = failure_of(cudaGetDeviceCount(&count));
    if (!failure)
        return count;
    printf("GPUs: none (%s)\n", driver ? failure : "no driver is installed");
    return 0;
}

static const char *yes_or_no(int value)
{
    return value ? "yes" : "no";
}

const char *gpu_select(int device)
{
    cudaDeviceProp gpu;
    const char *failure = failure_of(cudaGetDeviceProperties(&gpu, device));
    if (failure)
        return failure;
    printf("\nGPU %d: %s, sm_%d%d, %.1f GiB\n", device, gpu.name, gpu.major, gpu.minor,
           (double)gpu.totalGlobalMem / (1 << 30));
    printf("  managed memory: %s, concurrent access: %s, integrated: %s\n",
           yes_or_no(gpu.managedMemory), yes_or_no(gpu.concurrentManagedAccess),
           yes_or_no(gpu.integrated));
    return failure_of(cudaSetDevice(device));
}

static __global__ void answer_cells(arena_t *arena, Cell *cells, int count)
{
    const int i = (int)(blockIdx.x * blockDim.x + threadIdx.x);
    if (i < count)
        answer_cell(arena, &cells[i]);
}

static const char *wait_for_launch(void)
{
    const char *failure = failure_of(cudaGetLastError());
    return failure ? failure : failure_of(cudaDeviceSynchronize());
}

const char *gpu_answer_cells(arena_t *arena, Cell *cells, int count)
{
    answer_cells<<<(count + THREADS - 1) / THREADS, THREADS>>>(arena, cells, count);
    return wait_for_launch();
}

static __global__ void count_up(unsigned *numbers, size_t count)
{
    const size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count)
        numbers[i]++;
}

const char *gpu_count_up(unsigned *numbers, size_t count)
{
    count_up<<<(unsigned)((count + THREADS - 1) / THREADS), THREADS>>>(numbers, count);
    return wait_for_launch();
}
