/* The kernels that build and free lists. An adapter's definitions come before this file. */
#ifndef BENCH_KERNELS_LIST_KERNELS_CUH
#define BENCH_KERNELS_LIST_KERNELS_CUH

#include "allocator.h"

static __device__ __forceinline__ void free_list(adapter_heap_t *heap, cell_t *head)
{
    while (head) {
        cell_t *next = head->next;
        adapter_free(heap, head);
        head = next;
    }
}

/* A thread stops at its first NULL. */
static __global__ void build_lists(adapter_heap_t *heap, lists_t lists)
{
    if (thread_index() >= lists.count)
        return;
    cell_t *head = NULL;
    unsigned length = 0;
#pragma unroll 1
    for (; length < lists.length; length++) {
        cell_t *cell = (cell_t *)adapter_allocate(heap, lists.cell_bytes);
        if (!cell)
            break;
        *cell = {head, thread_index(), length};
        head = cell;
    }
    if (length < lists.length && lists.frees_on_null) {
        free_list(heap, head);
        head = NULL;
    }
    lists.heads[thread_index()] = head;
}

static __global__ void free_lists(adapter_heap_t *heap, lists_t lists)
{
    if (thread_index() < lists.count)
        free_list(heap, lists.heads[thread_index()]);
}

#endif
