/* Child kernels need relocatable device code, so their tests are a program of their own. */
#include "growth.cuh"

enum { PARENTS = 16 };

__global__ static void extend_in_child(Lists lists, size_t first)
{
    extend_list(lists, first + thread_number(), LIST_CELLS - 1);
}

/* A parent gives each of its lists the first cell, and leaves the rest to a child. */
__global__ static void start_lists(Lists lists)
{
    const size_t share = lists.count / PARENTS, first = blockIdx.x * share;
    for (size_t i = threadIdx.x; i < share; i += blockDim.x)
        extend_list(lists, first + i, 1);
    __syncthreads();
    if (threadIdx.x == 0) {
        extend_in_child<<<(unsigned)(share / BLOCK_THREADS), BLOCK_THREADS>>>(lists, first);
        kernel_require(cudaGetLastError() == cudaSuccess);
    }
}

GPU_TEST(the_room_grows_for_child_kernels, EVERYWHERE | GROWS)
{
    const Lists lists = new_lists(new_arena());
    assert_ok(arena_to_device(lists.arena, 0));
    start_lists<<<PARENTS, BLOCK_THREADS>>>(lists);
    assert_kernels_passed();
    expect_lists(lists);
}
