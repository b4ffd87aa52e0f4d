/* What a contestant that launches kernels needs in every turn. */
#ifndef BENCH_GPU_TURN_CUH
#define BENCH_GPU_TURN_CUH

#include "contest.h"
#include "kernels/allocator.h"

enum { LEAD_IN_CYCLES = 200000 };

#define LAUNCH(kernel, threads) kernel<<<thread_blocks_for(threads), THREADS_PER_THREAD_BLOCK>>>

static inline void require_cuda(cudaError_t error)
{
    if (error != cudaSuccess)
        contestant_fail("CUDA: %s", cudaGetErrorString(error));
}

/* Zeroed, and given back at the end of its scope. */
template <typename T> struct device_table {
    T *items = NULL;

    explicit device_table(size_t count)
    {
        require_cuda(cudaMalloc(&items, count * sizeof(T)));
        require_cuda(cudaMemset(items, 0, count * sizeof(T)));
    }
    device_table(const device_table &) = delete;
    ~device_table()
    {
        require_cuda(cudaFree(items));
    }

    /* Waits for the kernels launched so far. */
    T first() const
    {
        T item;
        require_cuda(cudaGetLastError());
        require_cuda(cudaMemcpy(&item, items, sizeof item, cudaMemcpyDeviceToHost));
        return item;
    }
};

/* Holds the stream until the timed work is queued, so that the events leave out the launch. */
static __global__ void lead_in(void)
{
    const long long start = clock64();
    while (clock64() - start < LEAD_IN_CYCLES) {
    }
}

/* The milliseconds that the GPU spends on what `queue_work` puts on stream 0. */
template <typename Work> static double time_on_gpu(Work queue_work)
{
    cudaEvent_t started, ended;
    float ms = 0;
    require_cuda(cudaEventCreate(&started));
    require_cuda(cudaEventCreate(&ended));
    lead_in<<<1, 1>>>();
    require_cuda(cudaEventRecord(started, 0));
    queue_work();
    require_cuda(cudaEventRecord(ended, 0));
    require_cuda(cudaEventSynchronize(ended));
    require_cuda(cudaEventElapsedTime(&ms, started, ended));
    require_cuda(cudaEventDestroy(started));
    require_cuda(cudaEventDestroy(ended));
    return ms;
}

#endif
