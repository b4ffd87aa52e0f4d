/* The block calls as kernels run them. Include machine.h, or an emulation of it, first. */
#ifndef UMARENA_KERNEL_BLOCKS_H
#define UMARENA_KERNEL_BLOCKS_H

#include "bins.h"
#include "trailer.h"

struct arena;

typedef struct __attribute__((aligned(UMA_GRAIN), may_alias)) uma_k_grain {
    uint64_t halves[2];
} uma_k_grain_t;

/* Returns the arena's checks. Read the stripe's other fields first, so that the loads overlap. */
UMA_K_FAST uint32_t uma_k_enter(uma_heap_t *heap)
{
    uma_stripe_t *stripe = uma_k_own_stripe(heap);
    const uint32_t seal_flags = stripe->seal_flags;
    if (!uma_k_cached_load32(&stripe->touched))
        uma_k_store32(&stripe->touched, 1);
    return seal_flags;
}

/* ---- News for the host ---- */

UMA_K_FAST void uma_k_report_misuse(uma_heap_t *heap, uma_misuse_t misuse, uint64_t address)
{
    uma_k_cas64(&heap->news.first_misuse, 0, (uint64_t)misuse << 56 | (address << 8 >> 8));
}

UMA_K_SLOW void uma_k_report_failure(uma_heap_t *heap, size_t size)
{
    uma_k_add64(&heap->news.failures, 1);
    uma_k_max64(&heap->news.largest_failure, size);
    if (size <= UMA_MAX_SMALL)
        uma_k_add64(&heap->news.failed_bytes,
                    UMA_PAGE_BYTES / uma_class_blocks(uma_class_of((uint32_t)size)));
    else if (size <= UMA_MAX_REQUEST)
        uma_k_add64(&heap->news.failed_bytes, uma_round_up(size, UMA_PAGE_BYTES));
}

/* ---- Finding a block ---- */

UMA_K_FAST const uma_span_t *uma_k_find_span(const uma_heap_t *heap, uint64_t address)
{
    UMA_ROLLED
    for (uint32_t i = uma_k_cached_load32(&heap->span_count); i-- > 0;)
        if (address - heap->spans[i].base < heap->spans[i].bytes)
            return &heap->spans[i];
    return NULL;
}

UMA_K_FAST uint32_t uma_k_page_in(const uma_span_t *span, uint64_t address)
{
    return (uint32_t)((address - span->base) >> UMA_PAGE_SHIFT);
}

/* Tells the host to fetch the record of this page, even if the page is its own. */
UMA_K_FAST uma_record_t *uma_k_mark_page(uma_heap_t *heap, uint64_t address)
{
    const uma_span_t *span = uma_k_find_span(heap, address);
    const uint32_t page = uma_k_page_in(span, address);
    uma_marked_pages_t *marked = &heap->news.marked[span - heap->spans];
    if (uma_k_cached_load32(&marked->inverted_first) < ~page)
        uma_k_max32(&marked->inverted_first, ~page);
    if (uma_k_cached_load32(&marked->end) <= page)
        uma_k_max32(&marked->end, page + 1);
    return &span->records[page];
}

/* The whole block, with any redzone and trailer; 0 for what is no block. */
UMA_K_FAST size_t uma_k_block_bytes(const uma_heap_t *heap, const void *block)
{
    const uint64_t address = (uintptr_t)block;
    const uma_span_t *span = uma_k_find_span(heap, address);
    if (!span)
        return 0;
    const uint32_t page = uma_k_page_in(span, address);
    const uint64_t tag = uma_k_load64(&span->records[page].tag);
    return uma_block_bytes(tag ? tag : uma_k_load32(&span->host_shapes[page]),
                           (uint32_t)address % UMA_PAGE_BYTES);
}

UMA_K_FAST size_t uma_k_usable_size(struct arena *arena, const void *block)
{
    const uma_heap_t *heap = (const uma_heap_t *)arena;
    const size_t bytes = heap && block ? uma_k_block_bytes(heap, block) : 0;
    if (!bytes || !heap->stripes[0].seal_flags)
        return bytes;
    const size_t size = uma_sealed_size((const char *)block, bytes);
    return size == UMA_DAMAGED ? 0 : size;
}

/* ---- Bytes. The barriers keep the caller's typed accesses on their own side of the loops. ---- */

UMA_K_FAST void uma_k_zero(void *block, size_t bytes)
{
    const uma_k_grain_t zero = {{0, 0}};
    UMA_ROLLED
    for (size_t i = 0; i < bytes / UMA_GRAIN; i++)
        ((uma_k_grain_t *)block)[i] = zero;
    __asm__ volatile("" ::: "memory");
}

UMA_K_FAST void uma_k_copy(void *block, const void *source, size_t bytes)
{
    size_t done = 0;
    __asm__ volatile("" ::: "memory");
    if ((uintptr_t)source % UMA_GRAIN == 0)
        for (; done + UMA_GRAIN <= bytes; done += UMA_GRAIN)
            *(uma_k_grain_t *)((char *)block + done) =
                *(const uma_k_grain_t *)((const char *)source + done);
    for (; done < bytes; done++)
        ((char *)block)[done] = ((const char *)source)[done];
    __asm__ volatile("" ::: "memory");
}

/* ---- Allocating ---- */

UMA_K_SLOW void uma_k_seal_block(const uma_heap_t *heap, char *block, size_t size,
                                 uint32_t seal_flags)
{
    if (seal_flags & UMA_ZERO_FILL)
        uma_k_zero(block, uma_round_up(size, UMA_GRAIN));
    uma_seal(block, uma_k_block_bytes(heap, block), size);
}

/* `alignment` is a power of two, at least UMA_GRAIN. A `tentative` failure is not reported. */
UMA_K_FAST char *uma_k_take(uma_heap_t *heap, size_t size, size_t alignment, int tentative)
{
    if (!heap)
        return NULL;
    const uma_k_rows_t rows = uma_k_own_rows(heap);
    const uint32_t seal_flags = uma_k_enter(heap);
    size_t bytes = size;
    char *block = NULL;
    if (size <= UMA_MAX_REQUEST) {
        bytes = uma_round_up(size + (seal_flags ? UMA_SEALED_EXTRA : !size), alignment);
        block = bytes <= UMA_MAX_SMALL ? uma_k_take_small(heap, rows, uma_class_of((uint32_t)bytes))
                                       : uma_k_take_run(heap, (uint32_t)uma_pages_for(bytes));
    }
    if (block && seal_flags)
        uma_k_seal_block(heap, block, size, seal_flags);
    if (!block && !tentative)
        uma_k_report_failure(heap, bytes);
    return block;
}

UMA_K_FAST void *uma_k_alloc(struct arena *arena, size_t size)
{
    return uma_k_take((uma_heap_t *)arena, size, UMA_GRAIN, 0);
}

UMA_K_FAST void *uma_k_aligned_alloc(struct arena *arena, size_t alignment, size_t size)
{
    uma_heap_t *heap = (uma_heap_t *)arena;
    if (alignment - 1 < UMA_MAX_KERNEL_ALIGNMENT && !(alignment & (alignment - 1)))
        return uma_k_take(heap, size, uma_round_up(alignment, UMA_GRAIN), 0);
    if (heap) {
        uma_k_enter(heap);
        uma_k_report_misuse(heap, UMA_BAD_ALIGNMENT, alignment);
    }
    return NULL;
}

/* Zeroes a new block from its last whole grain on: the slack too, or the escape scan would see
 * stale pointers there. */
UMA_K_FAST void uma_k_zero_end(uma_heap_t *heap, char *block, size_t size, size_t alignment)
{
    const size_t start = size / UMA_GRAIN * UMA_GRAIN,
                 asked = uma_round_up(size + !size, alignment);
    if (uma_k_own_stripe(heap)->seal_flags) {
        for (size_t i = start; i < size; i++)
            block[i] = 0;
    } else if (asked <= UMA_MAX_SMALL) {
        uma_k_zero(block + start, uma_class_bytes(uma_class_of((uint32_t)asked)) - start);
    } else {
        uma_k_zero(block + start, uma_round_up(asked, UMA_PAGE_BYTES) - start);
    }
}

UMA_K_FAST void *uma_k_aligned_calloc(struct arena *arena, size_t alignment, size_t count,
                                      size_t size)
{
    const int overflows = (count | size) >> 32 && size && count > ~(size_t)0 / size;
    const size_t total = overflows ? ~(size_t)0 : count * size;
    char *block = (char *)uma_k_aligned_alloc(arena, alignment, total);
    if (block) {
        uma_k_zero(block, total);
        uma_k_zero_end((uma_heap_t *)arena, block, total, alignment);
    }
    return block;
}

UMA_K_FAST void *uma_k_calloc(struct arena *arena, size_t count, size_t size)
{
    return uma_k_aligned_calloc(arena, UMA_GRAIN, count, size);
}

UMA_K_FAST void *uma_k_memdup(struct arena *arena, const void *bytes, size_t size)
{
    char *block = bytes || !size ? (char *)uma_k_alloc(arena, size) : NULL;
    if (block) {
        uma_k_zero_end((uma_heap_t *)arena, block, size, UMA_GRAIN);
        uma_k_copy(block, bytes, size);
    }
    return block;
}

UMA_K_FAST char *uma_k_strdup(struct arena *arena, const char *text)
{
    size_t length = 0;
    while (text && text[length])
        length++;
    return (char *)uma_k_memdup(arena, text, length + 1);
}

/* ---- Freeing ---- */

UMA_K_FAST void uma_k_verify_redzone(uma_heap_t *heap, const char *block)
{
    const size_t bytes = uma_k_block_bytes(heap, block);
    const size_t size = bytes ? uma_sealed_size(block, bytes) : 0;
    if (bytes && (size == UMA_DAMAGED || !uma_redzone_is_whole(block, size)))
        uma_k_report_misuse(heap, UMA_OVERRUN, (uintptr_t)block);
}

/* Frees a run or a block of the host's, which the host verifies when it settles. */
UMA_K_SLOW void uma_k_give_other(uma_heap_t *heap, uma_record_t *record, uint64_t tag,
                                 uint64_t address)
{
    const uint32_t offset = (uint32_t)address % UMA_PAGE_BYTES, grain = offset / UMA_GRAIN;
    if (tag == UMA_UNTOUCHED && offset % UMA_GRAIN == 0) {
        const uint32_t bit = 1u << grain % 32;
        if (uma_k_or32(&uma_k_mark_page(heap, address)->bits[grain / 32], bit) & bit)
            uma_k_report_misuse(heap, UMA_NOT_LIVE, address);
    } else if (uma_kind(tag) == UMA_RUN && offset == 0) {
        if (uma_k_cas64(&record->tag, tag, UMA_TAIL) == tag)
            uma_k_vacate(uma_k_own_stripe(heap), record, uma_tag_pages(tag));
        else
            uma_k_report_misuse(heap, UMA_NOT_LIVE, address);
    } else {
        uma_k_report_misuse(heap, uma_kind(tag) == UMA_VACANT ? UMA_NOT_LIVE : UMA_INTERIOR_POINTER,
                            address);
    }
}

/* For a block outside the home segment, or with a redzone. NULL for a foreign one. */
UMA_K_SLOW uma_record_t *uma_k_record_to_free(uma_heap_t *heap, uint64_t address)
{
    const uma_span_t *span = uma_k_find_span(heap, address);
    if (!span) {
        uma_k_report_misuse(heap, UMA_FOREIGN_BLOCK, address);
        return NULL;
    }
    if (uma_k_own_stripe(heap)->seal_flags & UMA_VERIFY_REDZONES)
        uma_k_verify_redzone(heap, (const char *)(uintptr_t)address);
    return &span->records[uma_k_page_in(span, address)];
}

UMA_K_FAST void uma_k_free(struct arena *arena, void *block)
{
    uma_heap_t *heap = (uma_heap_t *)arena;
    const uint64_t address = (uintptr_t)block;
    if (!block || !heap)
        return;
    const uma_span_t home = uma_k_own_stripe(heap)->home;
    const uint32_t seal_flags = uma_k_enter(heap);
    uma_record_t *record = address - home.base < home.bytes && !(seal_flags & UMA_VERIFY_REDZONES)
                               ? &home.records[uma_k_page_in(&home, address)]
                               : uma_k_record_to_free(heap, address);
    if (!record)
        return;

    const uint64_t tag = uma_k_load64(&record->tag);
    const uint32_t offset = (uint32_t)address % UMA_PAGE_BYTES;
    if (uma_kind(tag) != UMA_SMALL || !uma_block_bytes(tag, offset))
        uma_k_give_other(heap, record, tag, address);
    else if (!uma_k_give_small(heap, uma_k_active_lanes(), record, (uint32_t)tag,
                               uma_blocks_in(uma_tag_class(tag), offset)))
        uma_k_report_misuse(heap, UMA_NOT_LIVE, address);
}

/* ---- Resizing ---- */

/* A kernel's checked block grows into its slack, which keeps growth by one element from copying
 * quadratically. The host's moves: tools know it by its size. */
UMA_K_FAST int uma_k_grow_sealed(uma_heap_t *heap, char *block, size_t bytes, size_t held,
                                 size_t size)
{
    const uma_span_t *span = uma_k_find_span(heap, (uintptr_t)block);
    uma_record_t *record = &span->records[uma_k_page_in(span, (uintptr_t)block)];
    if (size < held || size > bytes - UMA_SEALED_EXTRA || !uma_k_load64(&record->tag) ||
        !uma_redzone_is_whole(block, held))
        return 0;
    if (bytes > UMA_MAX_SMALL)
        uma_k_store32(&record->changed, 1);
    for (size_t i = held; i < size; i++)
        block[i] = 0;
    uma_seal(block, bytes, size);
    return 1;
}

UMA_K_SLOW void *uma_k_realloc(struct arena *arena, void *block, size_t size)
{
    uma_heap_t *heap = (uma_heap_t *)arena;
    if (!heap)
        return NULL;
    const uint32_t seal_flags = uma_k_enter(heap);
    const size_t bytes = block ? uma_k_block_bytes(heap, block) : 0;
    const size_t held = bytes && seal_flags ? uma_sealed_size((const char *)block, bytes) : bytes;
    if (block && (!bytes || held == UMA_DAMAGED)) {
        const uma_misuse_t not_a_block =
            uma_k_find_span(heap, (uintptr_t)block) ? UMA_INTERIOR_POINTER : UMA_FOREIGN_BLOCK;
        uma_k_report_misuse(heap, bytes ? UMA_OVERRUN : not_a_block, (uintptr_t)block);
        return NULL;
    }

    if (block && seal_flags && uma_k_grow_sealed(heap, (char *)block, bytes, held, size))
        return block;

    /* Growth by half keeps the copying linear. A shrinking block may stay if there is no room. */
    const int may_stay = block && !seal_flags && size <= held;
    const size_t roomy = block && size > held ? held + held / 2 : 0;
    char *moved = NULL;
    if (!may_stay || (size < held / 2 && held > UMA_GRAIN)) {
        for (size_t want = roomy > size ? roomy : size;; want = size) {
            moved = uma_k_take(heap, want, UMA_GRAIN, may_stay || want > size);
            if (moved || want == size)
                break;
        }
    }
    if (moved) {
        if (seal_flags)
            uma_seal(moved, uma_k_block_bytes(heap, moved), size);
        uma_k_copy(moved, block, held < size ? held : size);
        uma_k_free(arena, block);
    } else if (may_stay && held > UMA_MAX_SMALL) {
        uma_k_store32(&uma_k_mark_page(heap, (uintptr_t)block)->changed, 1);
    }
    return moved || !may_stay ? moved : block;
}

#endif
