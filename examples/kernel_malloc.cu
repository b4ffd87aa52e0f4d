/* C code calls malloc and free on both sides, and knows nothing of arenas. Build it with the flags
 * of the package umarena-kernel-malloc. */
#include "example.h"

struct Factor {
    unsigned prime;
    Factor *next;
};

/* The largest comes first. */
__host__ __device__ Factor *factorise(unsigned number)
{
    Factor *list = NULL;
    for (unsigned divisor = 2; number > 1; divisor++) {
        for (; number % divisor == 0; number /= divisor) {
            Factor *factor = (Factor *)malloc(sizeof(Factor));
            if (!factor)
                return list;
            *factor = Factor{divisor, list};
            list = factor;
        }
    }
    return list;
}

__host__ __device__ unsigned multiply_and_free(Factor *list)
{
    unsigned product = 1;
    while (list) {
        Factor *next = list->next;
        product *= list->prime;
        free(list);
        list = next;
    }
    return product;
}

/* Frees the list of n that the host made, and makes that of n + 1. */
__global__ void advance(Factor **lists)
{
    Factor **list = &lists[blockIdx.x * blockDim.x + threadIdx.x];
    *list = factorise(multiply_and_free(*list) + 1);
}

int main()
{
    const unsigned blocks = 40, threads = 256, count = blocks * threads;
    arena_t *arena = create_gpu_arena();
    arena_use(arena);
    SUCCEED(arena_use_in_kernels(arena));

    Factor **lists = (Factor **)malloc(count * sizeof(Factor *));
    ALLOCATED(lists);
    for (unsigned i = 0; i < count; i++)
        lists[i] = factorise(i + 1);

    SUCCEED(arena_to_device(arena, 0));
    advance<<<blocks, threads>>>(lists);
    SUCCEED(arena_to_host(arena, 0));

    printf("the largest prime factor of %u is %u\n", count + 1, lists[count - 1]->prime);
    for (unsigned i = 0; i < count; i++)
        EXPECT(multiply_and_free(lists[i]) == i + 2);
    free(lists);
    arena_stats_t stats;
    SUCCEED(arena_stats(arena, &stats));
    EXPECT(stats.live_blocks == 0);
    arena_destroy(arena);
}
