#include "gpu.h"

/* Threads take different paths and mostly wait for memory, so small blocks spread them best. */
enum { THREADS = 64 };

__global__ void answer_kernel(arena_t *arena, const Trie *trie, Query *queries, size_t count)
{
    const size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= count)
        return;
    Query query = queries[i];
    answer(arena, trie, &query);
    queries[i] = query;
}

const char *answer_on_gpu(arena_t *arena, const Trie *trie, Query *queries, size_t count)
{
    if (arena_to_device(arena, 0) != ARENA_OK)
        return arena_last_error();
    answer_kernel<<<(unsigned)(count / THREADS + 1), THREADS>>>(arena, trie, queries, count);
    const cudaError_t launch = cudaGetLastError();
    if (launch != cudaSuccess)
        return cudaGetErrorString(launch);
    /* This also fails if any thread was refused memory. */
    return arena_to_host(arena, 0) == ARENA_OK ? NULL : arena_last_error();
}
