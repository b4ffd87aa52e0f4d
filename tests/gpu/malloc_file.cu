/* Another file with kernels' malloc. It is linked into the suite, and also into a shared object
 * that has a CUDA runtime of its own. */
#include <umarena/kernel_malloc.h>

__global__ static void allocate(void **slot)
{
    *slot = malloc(24);
}

extern "C" cudaError_t launch_malloc(void **slot)
{
    allocate<<<1, 1>>>(slot);
    return cudaGetLastError();
}
