/* Uses kernel_malloc.h and arena.hpp in device code, for nvcc and NVRTC to compile. Never run. */
#ifdef __CUDACC_RTC__
typedef unsigned long uint64_t; /* as a program for NVRTC may, whatever the headers take it for */
#endif

#include <umarena/arena.hpp>
#include <umarena/kernel_malloc.h>

struct alignas(64) Wide {
    int first, second;
};

extern "C" __global__ void every_way(arena_t *arena, void **blocks, size_t size)
{
    blocks[0] = realloc(malloc(size), 2 * size);
    blocks[1] = new Wide[size];
    blocks[2] = umarena::make<Wide>(arena, 1, 2);
    blocks[3] = umarena::allocator<Wide>(arena).allocate(size);
    blocks[4] = ARENA_NEW(arena, Wide, size);
    free(blocks[5]);
    delete static_cast<int *>(blocks[6]);
    umarena::destroy(arena, static_cast<Wide *>(blocks[7]));
}
