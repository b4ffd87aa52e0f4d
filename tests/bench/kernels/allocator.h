/* An allocator for kernels as the benchmark sees it. adapter.cu makes one from each adapter. */
#ifndef BENCH_KERNELS_ALLOCATOR_H
#define BENCH_KERNELS_ALLOCATOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    MIXED_SIZES = 0, /* as a size: a random power of two for each block */
    MIXED_SMALLEST = 16,
    MIXED_CLASSES = 9,
    MIXED_LARGEST = MIXED_SMALLEST << (MIXED_CLASSES - 1),
    CHURN_PAIRS = 16,
    STEADY_SIZES = 1, /* as a size: a random power of two, which the block's second word records */
    STEADY_CLASSES = 7,
    STEADY_LARGEST = MIXED_SMALLEST << (STEADY_CLASSES - 1),
    STEADY_THREADS = 1 << 18, /* each replaces CHURN_PAIRS blocks in a launch */
    LIST_CELLS = 32,
    CELL_BYTES = 24,
    LIST_FOOTPRINT = LIST_CELLS * 32, /* with each cell rounded up to the alignment */
    WARP_LANES = 32,
    THREADS_PER_THREAD_BLOCK = 256
};

/* How a warp's lanes come to the allocator: together, each at a step of its own in a loop, or each
 * at a depth of its own in a recursion. */
typedef enum caller { CONVERGED, DIVERGENT, RECURSIVE, CALLERS } caller_t;

/* The blocks of one launch. The pointers are to device memory. */
typedef struct batch {
    uint32_t **blocks;
    unsigned *faults; /* counts churn's NULLs and overwritten blocks */
    unsigned *nulls;  /* counts steady churn's NULLs, which are no fault */
    unsigned count;
    unsigned size;
    unsigned seed;
    unsigned lane_shift; /* 0: every lane has a block; 5: one lane of each warp has */
    bool thorough;       /* churn reads its blocks back */
    caller_t caller;     /* of allocate and churn */
} batch_t;

/* The start of a block in a list. Positions count from the list's tail. */
typedef struct cell {
    struct cell *next;
    unsigned thread;
    unsigned position;
} cell_t;

/* A list for each thread of one launch. */
typedef struct lists {
    cell_t **heads; /* in device memory */
    unsigned count;
    unsigned length;
    unsigned cell_bytes;
    bool frees_on_null;
} lists_t;

typedef struct allocator {
    const char *name;
    size_t largest_block;
    bool survives_exhaustion;
    void *(*open)(size_t bytes);
    void (*close)(void *heap);
    /* These launch one kernel on stream 0. */
    void (*allocate)(void *heap, batch_t batch);
    void (*free)(void *heap, batch_t batch);
    void (*churn)(void *heap, batch_t batch);
    void (*fill)(void *heap, batch_t batch);
    void (*replace)(void *heap, batch_t batch, unsigned round);
    void (*build_lists)(void *heap, lists_t lists);
    void (*free_lists)(void *heap, lists_t lists);
    const void *allocate_kernel, *free_kernel;
} allocator_t;

/* Called before main, once for each adapter linked in. */
void add_allocator(const allocator_t *allocator);

#ifdef __cplusplus
}
#endif

#ifdef __CUDACC__

static inline unsigned thread_blocks_for(size_t threads)
{
    return (unsigned)((threads + THREADS_PER_THREAD_BLOCK - 1) / THREADS_PER_THREAD_BLOCK);
}

static __device__ __forceinline__ unsigned thread_index(void)
{
    return blockIdx.x * blockDim.x + threadIdx.x;
}

/* One to one, so that no two blocks of a batch share a stamp. */
static __device__ __forceinline__ uint32_t stamp_of(const batch_t &batch, unsigned index)
{
    uint32_t bits = (index + batch.seed * 0x9e3779b9U) * 0x85ebca6bU;
    bits ^= bits >> 15;
    return bits * 0xc2b2ae35U;
}

static __device__ __forceinline__ unsigned size_of(const batch_t &batch, unsigned index)
{
    if (batch.size != MIXED_SIZES)
        return batch.size;
    return (unsigned)MIXED_SMALLEST << __umulhi(stamp_of(batch, index), MIXED_CLASSES);
}

#endif

#endif
