/* Stamped blocks, through whichever allocator is playing. */
#ifndef BENCH_HOST_BLOCKS_H
#define BENCH_HOST_BLOCKS_H

#include "../our_arena.h"
#include "workloads.h"

#define HOT static inline __attribute__((always_inline))

enum { SYSTEM_PAGE = 4096 };

typedef struct slot {
    uint64_t *block;
    uint32_t size;
    uint32_t stamp;
} slot_t;

HOT uint64_t *require_block(const heap_t *heap, void *block)
{
    if (__builtin_expect(!block, 0))
        contestant_fail("%s", heap->arena ? arena_last_error() : "it returned NULL");
    return block;
}

HOT uint64_t *allocate(const heap_t *heap, size_t size)
{
    return require_block(heap,
                         heap->arena ? heap->arena_alloc(heap->arena, size) : heap->malloc(size));
}

HOT uint64_t *resize(const heap_t *heap, void *block, size_t size)
{
    return require_block(heap, heap->arena ? heap->arena_realloc(heap->arena, block, size)
                                           : heap->realloc(block, size));
}

HOT void release(const heap_t *heap, void *block)
{
    if (heap->arena)
        heap->arena_free(heap->arena, block);
    else
        heap->free(block);
}

HOT void require_stamp(uint64_t found, uint64_t expected)
{
    if (__builtin_expect(found != expected, 0))
        contestant_fail("a live block was overwritten");
}

/* Every word of a small block; of a larger one, the first of each system page. */
static inline void visit_stamps(const slot_t *slot, bool write)
{
    const uintptr_t step = slot->size > SYSTEM_PAGE ? SYSTEM_PAGE : sizeof(uint64_t);
    const uintptr_t start = (uintptr_t)slot->block;
    if (start % 16 != 0)
        contestant_fail("a block is not aligned to 16 bytes");
    for (uintptr_t at = (start + step - 1) & ~(step - 1);
         at + sizeof(uint64_t) <= start + slot->size; at += step) {
        if (write)
            *(uint64_t *)at = slot->stamp;
        else
            require_stamp(*(const uint64_t *)at, slot->stamp);
    }
}

HOT void fill_slot(const job_t *job, slot_t *slot, uint32_t size, uint32_t stamp)
{
    *slot = (slot_t){allocate(&job->heap, size), size, stamp};
    *slot->block = stamp;
    if (job->thorough)
        visit_stamps(slot, true);
}

HOT void check_slot(const job_t *job, const slot_t *slot)
{
    require_stamp(*slot->block, slot->stamp);
    if (job->thorough)
        visit_stamps(slot, false);
}

HOT void empty_slot(const job_t *job, const slot_t *slot)
{
    check_slot(job, slot);
    release(&job->heap, slot->block);
}

/* Knuth's linear congruential generator: cheap beside an allocation. */
HOT uint32_t random_below(uint64_t *state, size_t bound)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)((*state >> 32) * bound >> 32);
}

/* A process runs one workload at one scale. The table is not from the allocator under test. */
slot_t *slot_table(size_t count);

#endif
