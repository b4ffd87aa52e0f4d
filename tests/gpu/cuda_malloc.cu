/* A file without <umarena/kernel_malloc.h>, in a program whose other files have it. */
#include "harness.cuh"

__global__ static void use_cudas_malloc(void **blocks)
{
    blocks[0] = malloc(24);
    blocks[1] = malloc(MIB);
    blocks[2] = &failed_line;
}

static void expect_scan_to_name_the_heap()
{
    arena_t *arena = new_arena();
    void **blocks = new_array<void *>(arena, 4);
    assert_cuda(cudaMalloc(&blocks[3], 1));
    assert_ok(arena_use_in_kernels(arena));
    round_trip(arena, use_cudas_malloc, 1, 1, blocks);
    arena_escape_t escapes[2];
    size_t found = 0;
    assert_ok(arena_find_escapes(arena, escapes, 2, &found));
    assert_int_equal(found, 2);
    for (size_t i = 0; i < found; i++) {
        assert_ptr_equal(escapes[i].target, blocks[i]);
        assert_int_equal(escapes[i].kind, ARENA_ESCAPE_DEVICE_HEAP);
    }
    assert_cuda(cudaFree(blocks[3]));
}

GPU_TEST(the_scan_names_cudas_device_heap, EVERYWHERE)
{
    expect_scan_to_name_the_heap();
}

GPU_TEST(the_scan_names_a_large_device_heap, ON_MIRROR | OWN_PROCESS)
{
    assert_cuda(cudaDeviceSetLimit(cudaLimitMallocHeapSize, 256 * MIB));
    expect_scan_to_name_the_heap();
}
