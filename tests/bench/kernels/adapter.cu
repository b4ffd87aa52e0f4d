/* The timed kernels, compiled once for each allocator so that its calls are inlined as in a user's
 * kernel. To measure another allocator, write a header NAME.h with these definitions and run
 *
 *     make bench-kernels BENCH_ADAPTERS=path/NAME.h BENCH_ADAPTER_FLAGS=-Iits/include
 *
 *     typedef ... adapter_heap_t;
 *     static adapter_heap_t *adapter_open(size_t bytes);    what kernels get; NULL on failure
 *     static void adapter_close(adapter_heap_t *heap);
 *     static __device__ void *adapter_allocate(adapter_heap_t *heap, size_t size);
 *     static __device__ void adapter_free(adapter_heap_t *heap, void *block);
 *     #define ADAPTER_LARGEST_BLOCK ...                     if it has such a limit
 *     #define ADAPTER_SURVIVES_EXHAUSTION false             if a full heap does not give NULL
 */
#ifndef ADAPTER_HEADER
#define ADAPTER_HEADER "adapters/umarena.h"
#define ADAPTER_NAME "umarena"
#endif

#include ADAPTER_HEADER

#include "allocator.h"
#include "list_kernels.cuh"

#ifndef ADAPTER_LARGEST_BLOCK
#define ADAPTER_LARGEST_BLOCK SIZE_MAX
#endif
#ifndef ADAPTER_SURVIVES_EXHAUSTION
#define ADAPTER_SURVIVES_EXHAUSTION true
#endif

static __device__ __forceinline__ bool has_block(const batch_t &batch, unsigned *index)
{
    *index = thread_index() >> batch.lane_shift;
    return *index << batch.lane_shift == thread_index() && *index < batch.count;
}

/* The volatile keeps the compiler from making a loop of the recursion. */
/* NOLINTNEXTLINE(misc-no-recursion): recursion is what is measured */
static __device__ __noinline__ void *allocate_below(adapter_heap_t *heap, size_t size,
                                                    unsigned depth)
{
    void *volatile block =
        depth ? allocate_below(heap, size, depth - 1) : adapter_allocate(heap, size);
    return block;
}

template <caller_t caller>
static __device__ __forceinline__ void *allocate_as(adapter_heap_t *heap, const batch_t &batch,
                                                    unsigned index)
{
    enum { MOMENTS = 8 };
    const unsigned size = size_of(batch, index), moment = __umulhi(stamp_of(batch, index), MOMENTS);
    if (caller == CONVERGED)
        return adapter_allocate(heap, size);
    if (caller == RECURSIVE)
        return allocate_below(heap, size, moment);
    void *block = NULL;
    const unsigned lanes = __activemask();
#pragma unroll 1
    for (unsigned step = 0; step < MOMENTS; step++) {
        if (step == moment)
            block = adapter_allocate(heap, size);
        __syncwarp(lanes);
    }
    return block;
}

template <caller_t caller>
static __global__ void allocate_blocks(adapter_heap_t *heap, batch_t batch)
{
    unsigned index;
    if (!has_block(batch, &index))
        return;
    uint32_t *block = (uint32_t *)allocate_as<caller>(heap, batch, index);
    if (block)
        *block = stamp_of(batch, index);
    batch.blocks[index] = block;
}

static __global__ void free_blocks(adapter_heap_t *heap, batch_t batch)
{
    unsigned index;
    if (has_block(batch, &index) && batch.blocks[index])
        adapter_free(heap, batch.blocks[index]);
}

/* The fence leaves time for a second holder of the same bytes to write. */
static __device__ bool keeps_stamps(volatile uint32_t *block, unsigned size, uint32_t stamp)
{
    volatile uint32_t *last = &block[size / sizeof *block - 1];
    *last = stamp;
    __threadfence();
    return *block == stamp && *last == stamp;
}

template <caller_t caller> static __global__ void churn_blocks(adapter_heap_t *heap, batch_t batch)
{
    unsigned thread;
    if (!has_block(batch, &thread))
        return;
#pragma unroll 1
    for (unsigned pair = 0; pair < CHURN_PAIRS; pair++) {
        const unsigned index = thread * CHURN_PAIRS + pair;
        const unsigned size = size_of(batch, index);
        volatile uint32_t *block = (uint32_t *)allocate_as<caller>(heap, batch, index);
        if (!block) {
            atomicAdd(batch.faults, 1);
            return;
        }
        *block = stamp_of(batch, index);
        if (batch.thorough && !keeps_stamps(block, size, stamp_of(batch, index)))
            atomicAdd(batch.faults, 1);
        adapter_free(heap, (void *)block);
    }
}

/* Puts a block of one of the STEADY_SIZES in the batch. Returns whether it got one. */
static __device__ __forceinline__ bool place_block(adapter_heap_t *heap, const batch_t &batch,
                                                   unsigned index, uint32_t random)
{
    const unsigned size = (unsigned)MIXED_SMALLEST << __umulhi(random, STEADY_CLASSES);
    uint2 *block = (uint2 *)adapter_allocate(heap, size);
    if (block)
        *block = make_uint2(stamp_of(batch, index), size);
    batch.blocks[index] = (uint32_t *)block;
    return block != NULL;
}

static __global__ void fill_batch(adapter_heap_t *heap, batch_t batch)
{
    unsigned index;
    if (has_block(batch, &index) && !place_block(heap, batch, index, stamp_of(batch, index)))
        atomicAdd(batch.nulls, 1);
}

/* A thread owns every STEADY_THREADS-th block, and picks among its own at random. */
static __global__ void replace_blocks(adapter_heap_t *heap, batch_t batch, unsigned round)
{
    const unsigned owned = (batch.count - thread_index() + STEADY_THREADS - 1) / STEADY_THREADS;
    unsigned nulls = 0;
#pragma unroll 1
    for (unsigned pair = 0; pair < CHURN_PAIRS; pair++) {
        const uint32_t random =
            stamp_of(batch, (round * CHURN_PAIRS + pair) * STEADY_THREADS + thread_index());
        const unsigned index = __umulhi(random, owned) * STEADY_THREADS + thread_index();
        if (batch.blocks[index])
            adapter_free(heap, batch.blocks[index]);
        nulls += !place_block(heap, batch, index, stamp_of(batch, random));
    }
    if (nulls)
        atomicAdd(batch.nulls, nulls);
}

static void launch_replace(void *heap, batch_t batch, unsigned round)
{
    replace_blocks<<<thread_blocks_for(STEADY_THREADS), THREADS_PER_THREAD_BLOCK>>>(
        (adapter_heap_t *)heap, batch, round);
}

template <void (*kernel)(adapter_heap_t *, lists_t)>
static void launch_on_lists(void *heap, lists_t lists)
{
    kernel<<<thread_blocks_for(lists.count), THREADS_PER_THREAD_BLOCK>>>((adapter_heap_t *)heap,
                                                                         lists);
}

template <void (*kernel)(adapter_heap_t *, batch_t)> static void launch(void *heap, batch_t batch)
{
    const unsigned thread_blocks = thread_blocks_for((size_t)batch.count << batch.lane_shift);
    kernel<<<thread_blocks, THREADS_PER_THREAD_BLOCK>>>((adapter_heap_t *)heap, batch);
}

static void launch_allocate(void *heap, batch_t batch)
{
    static void (*const launches[CALLERS])(void *, batch_t) = {launch<allocate_blocks<CONVERGED>>,
                                                               launch<allocate_blocks<DIVERGENT>>,
                                                               launch<allocate_blocks<RECURSIVE>>};
    launches[batch.caller](heap, batch);
}

static void launch_churn(void *heap, batch_t batch)
{
    static void (*const launches[CALLERS])(void *, batch_t) = {launch<churn_blocks<CONVERGED>>,
                                                               launch<churn_blocks<DIVERGENT>>,
                                                               launch<churn_blocks<RECURSIVE>>};
    launches[batch.caller](heap, batch);
}

static void *open_heap(size_t bytes)
{
    return adapter_open(bytes);
}

static void close_heap(void *heap)
{
    adapter_close((adapter_heap_t *)heap);
}

__attribute__((constructor)) static void add_this_allocator(void)
{
    static const allocator_t allocator = {ADAPTER_NAME,
                                          ADAPTER_LARGEST_BLOCK,
                                          ADAPTER_SURVIVES_EXHAUSTION,
                                          open_heap,
                                          close_heap,
                                          launch_allocate,
                                          launch<free_blocks>,
                                          launch_churn,
                                          launch<fill_batch>,
                                          launch_replace,
                                          launch_on_lists<build_lists>,
                                          launch_on_lists<free_lists>,
                                          (const void *)allocate_blocks<CONVERGED>,
                                          (const void *)free_blocks};
    add_allocator(&allocator);
}
