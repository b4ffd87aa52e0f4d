/* The state that kernels and the host both read. A handle points at a uma_heap_t in device memory.
 * Programs compile this layout into their kernels, so a change to it needs a new soname. */
#ifndef UMARENA_KERNEL_LAYOUT_H
#define UMARENA_KERNEL_LAYOUT_H

#include <stddef.h>
#include <stdint.h>

#ifndef UMA_SHARED_FUNCTION
#define UMA_SHARED_FUNCTION static inline __attribute__((unused))
#endif

/* Two ways to spare every calling kernel registers: keep a rare loop rolled, and make the compiler
 * forget how a packed value was made, so that it does not keep the parts too. */
#ifdef __CUDA_ARCH__
#define UMA_ROLLED _Pragma("unroll 1")
#define UMA_KEEP_PACKED(value) asm volatile("" : "+r"(value))
#else
#define UMA_ROLLED
#define UMA_KEEP_PACKED(value) ((void)0)
#endif

/* ---- Pages and size classes ---- */

enum {
    UMA_PAGE_SHIFT = 16,
    UMA_PAGE_BYTES = 1 << UMA_PAGE_SHIFT,
    UMA_GRAIN = 16, /* the smallest block, and every block's alignment */
    UMA_PAGE_WORDS = UMA_PAGE_BYTES / UMA_GRAIN / 32,
    UMA_CLASSES = 40,
    UMA_MAX_SMALL = 32768, /* a larger block is a run of pages */
    UMA_MAX_KERNEL_ALIGNMENT = 4096,
    UMA_MAX_SEGMENTS = 128,
    UMA_STRIPES = 8 /* thread blocks spread over this many counters for each class */
};

/* Larger requests are refused at once, which keeps all later arithmetic from overflowing. */
#define UMA_MAX_REQUEST ((size_t)1 << 43)

/* Steps of 16 up to 128, then four to each doubling. A multiple of a power of two therefore gets a
 * class that is a multiple of it too, which is all that aligned allocation needs. */
UMA_SHARED_FUNCTION uint32_t uma_class_of(uint32_t size)
{
    const uint32_t last = size ? size - 1 : 0;
    if (last < 128)
        return last >> 4;
#ifdef __CUDA_ARCH__
    const uint32_t top = 31 - (uint32_t)__clz((int)last);
#else
    const uint32_t top = 31 - (uint32_t)__builtin_clz(last);
#endif
    return 8 + (top - 7) * 4 + ((last >> (top - 2)) & 3);
}

UMA_SHARED_FUNCTION uint32_t uma_class_bytes(uint32_t size_class)
{
    return size_class < 8 ? (size_class + 1) * 16 : (5 + size_class % 4) << (size_class / 4 + 3);
}

/* bytes / uma_class_bytes(), up to a page, without a division. A class is 1 to 8 times a power of
 * two, and the tables hold 2^15 over that factor, rounded up. */
UMA_SHARED_FUNCTION uint32_t uma_blocks_in(uint32_t size_class, uint32_t bytes)
{
    const uint32_t power = size_class < 8 ? 4 : size_class / 4 + 3;
    const uint64_t inverses = size_class < 4 ? 0x20002AAB40008000u : 0x1000124A1556199Au;
    return (bytes >> power) * (uint32_t)(inverses >> size_class % 4 * 16 & 0xFFFF) >> 15;
}

UMA_SHARED_FUNCTION uint32_t uma_class_blocks(uint32_t size_class)
{
    return uma_blocks_in(size_class, UMA_PAGE_BYTES);
}

UMA_SHARED_FUNCTION size_t uma_pages_for(size_t bytes)
{
    return (bytes + UMA_PAGE_BYTES - 1) >> UMA_PAGE_SHIFT;
}

UMA_SHARED_FUNCTION size_t uma_round_up(size_t value, size_t power_of_two)
{
    return (value + power_of_two - 1) & ~(power_of_two - 1);
}

/* The bits of one word of a page's bitmap that stand for blocks. */
UMA_SHARED_FUNCTION uint32_t uma_word_mask(uint32_t blocks, uint32_t word)
{
    return blocks - word * 32 >= 32 ? ~0u : (1u << (blocks - word * 32)) - 1;
}

/* ---- Tags ----
 *
 * A page's shape is 32 bits: kind (3), lock (1), then a run's pages (28), or class (6), stripe (3)
 * and row (19). A tag is the page's number above its shape, so that one access carries both. */

typedef enum uma_kind {
    UMA_UNTOUCHED, /* the host's page, or room that no kernel has used since the last settling */
    UMA_VACANT,
    UMA_SMALL,
    UMA_RUN,
    UMA_TAIL /* a run's later page */
} uma_kind_t;

enum { UMA_LOCKED = 8, UMA_MAX_ROWS = (1 << 19) - 1, UMA_NO_ROW = UMA_MAX_ROWS };

UMA_SHARED_FUNCTION uint32_t uma_small_shape(uint32_t size_class, uint32_t stripe, uint32_t row)
{
    return UMA_SMALL | size_class << 4 | stripe << 10 | row << 13;
}

UMA_SHARED_FUNCTION uint32_t uma_run_shape(size_t pages)
{
    return UMA_RUN | (uint32_t)pages << 4;
}

UMA_SHARED_FUNCTION uint64_t uma_tag(uint64_t page_address, uint32_t shape)
{
    return page_address << (32 - UMA_PAGE_SHIFT) | shape;
}

UMA_SHARED_FUNCTION uma_kind_t uma_kind(uint64_t tag)
{
    return (uma_kind_t)(tag & 7);
}

UMA_SHARED_FUNCTION uint32_t uma_tag_class(uint64_t tag)
{
    return (uint32_t)tag >> 4 & 63;
}

UMA_SHARED_FUNCTION uint32_t uma_tag_stripe(uint64_t tag)
{
    return (uint32_t)tag >> 10 & 7;
}

UMA_SHARED_FUNCTION uint32_t uma_tag_row(uint64_t tag)
{
    return (uint32_t)tag >> 13;
}

UMA_SHARED_FUNCTION uint32_t uma_tag_pages(uint64_t tag)
{
    return (uint32_t)tag >> 4;
}

/* The size of the block that starts `offset` bytes into such a page, or 0 if none can. */
UMA_SHARED_FUNCTION size_t uma_block_bytes(uint64_t tag, uint32_t offset)
{
    if (uma_kind(tag) == UMA_RUN)
        return offset ? 0 : (size_t)uma_tag_pages(tag) << UMA_PAGE_SHIFT;
    if (uma_kind(tag) != UMA_SMALL)
        return 0;
    const uint32_t bytes = uma_class_bytes(uma_tag_class(tag));
    const uint32_t start = uma_blocks_in(uma_tag_class(tag), offset) * bytes;
    return start == offset && offset + bytes <= UMA_PAGE_BYTES ? bytes : 0;
}

/* ---- The kernels' state ---- */

/* One for each page. On a kernel's page a set bit is a live block. On the host's page it marks the
 * 16 bytes at which a kernel freed something. */
typedef struct uma_record {
    uint64_t tag;
    uint32_t bits[UMA_PAGE_WORDS]; /* the first of them come from memory with the tag */
    uint32_t changed;              /* the run here is new or resized, which ends any promise */
    uint32_t unused;
    uint64_t steals;
    uint64_t padding;
} uma_record_t;

typedef struct uma_span {
    uint64_t base;
    uint64_t bytes; /* 0 in an unused slot */
    uma_record_t *records;
    const uint32_t *host_shapes;
} uma_span_t;

typedef enum uma_seal_flag {
    UMA_TRAILERS = 1,
    UMA_VERIFY_REDZONES = 2,
    UMA_ZERO_FILL = 4
} uma_seal_flag_t;

/* What every call reads, once for each stripe: one cache line cannot feed a whole GPU. */
typedef struct uma_stripe {
    uint64_t *directory; /* [class][row][stripe]: the address of a record, UMA_ROW_BUSY or 0 */
    uint32_t rows;
    uint32_t stripe_mask;
    uint32_t seal_flags;
    uint32_t touched; /* a kernel has called the allocator since the last settling */
    uint32_t watch;   /* odd while a failed search wants to hear of the next free */
    uint32_t unused;
    uma_span_t home; /* the segment with most room */
    uint64_t padding[8];
} uma_stripe_t;

enum { UMA_ROW_BUSY = 1 };

/* One size class on one stripe. Ticket n stands for block n % blocks of row n / blocks. */
typedef struct uma_bin {
    uint64_t cursor; /* the lap above the next ticket */
    uint64_t gap[7];
    uint64_t freed; /* in this lap */
    uint64_t padding[7];
} uma_bin_t;

typedef struct uma_pool_page {
    uma_record_t *record;
    uint64_t address;
} uma_pool_page_t;

/* The kernels' pages: the room, then the pages in use, each in address order. */
typedef struct uma_pool {
    uint64_t cursor;
    uint64_t gap[15];
    const uma_pool_page_t *pages;
    uint32_t count;
    uint32_t searched; /* pages past the cursor may have been taken */
    uint64_t padding[14];
} uma_pool_t;

typedef enum uma_misuse {
    UMA_FOREIGN_BLOCK = 1,
    UMA_INTERIOR_POINTER,
    UMA_NOT_LIVE,
    UMA_OVERRUN,
    UMA_BAD_ALIGNMENT
} uma_misuse_t;

typedef struct uma_marked_pages {
    uint32_t inverted_first; /* so that both ends grow by atomic maximum from zero */
    uint32_t end;
} uma_marked_pages_t;

/* What kernels tell the host. */
typedef struct uma_news {
    uint64_t failures;
    uint64_t failed_bytes;
    uint64_t largest_failure;
    uint64_t first_misuse; /* a uma_misuse_t above 56 bits of address */
    uint32_t rows_used[UMA_CLASSES];
    uma_marked_pages_t marked[UMA_MAX_SEGMENTS];
    uint64_t padding[8];
} uma_news_t;

/* What searches remember, so that a million threads do not each scan a full heap. */
typedef struct uma_memo {
    uint32_t barren[UMA_CLASSES];     /* the watch count at which a class had nothing */
    uint32_t last_found[UMA_CLASSES]; /* a place in the pool */
    uint64_t barren_run;              /* the watch count above a number of pages */
    uint64_t padding[7];
} uma_memo_t;

typedef struct uma_heap {
    uma_stripe_t stripes[UMA_STRIPES];
    uma_pool_t pool;
    uma_news_t news;
    uma_memo_t memo;
    uma_bin_t bins[UMA_STRIPES][UMA_CLASSES];
    /* The host changes only these two while kernels run. */
    uma_span_t spans[UMA_MAX_SEGMENTS];
    uint32_t span_count;
} uma_heap_t;

UMA_SHARED_FUNCTION uma_bin_t *uma_bin(uma_heap_t *heap, uint32_t size_class, uint32_t stripe)
{
    return &heap->bins[stripe][size_class];
}

UMA_SHARED_FUNCTION size_t uma_directory_index(uint32_t rows, uint32_t size_class, uint32_t row,
                                               uint32_t stripe)
{
    return ((size_t)size_class * rows + row) * UMA_STRIPES + stripe;
}

#endif
