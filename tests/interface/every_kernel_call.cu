/* Makes the compiler generate code for every call that kernels have. Never run. */
#include <umarena/arena.h>

__global__ void every_call(arena_t *arena, void **blocks, size_t size, const char *text)
{
    blocks[0] = arena_alloc(arena, size);
    blocks[1] = arena_calloc(arena, size, size);
    blocks[2] = arena_realloc(arena, blocks[2], arena_usable_size(arena, blocks[3]));
    blocks[3] = arena_aligned_alloc(arena, size, size);
    blocks[4] = ARENA_NEW(arena, double, size);
    blocks[5] = arena_strdup(arena, text);
    blocks[6] = arena_memdup(arena, text, size);
    arena_free(arena, blocks[7]);
}

__global__ void grow_vectors(arena_t *arena, int **vectors, int length)
{
    int *vector = NULL;
    for (int i = 0; i < length; i++) {
        int *longer = (int *)arena_realloc(arena, vector, (i + 1) * sizeof *vector);
        if (!longer) {
            arena_free(arena, vector);
            return;
        }
        vector = longer;
        vector[i] = i;
    }
    vectors[blockIdx.x * blockDim.x + threadIdx.x] = vector;
}
