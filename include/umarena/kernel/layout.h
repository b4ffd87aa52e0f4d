/* The state that kernels and the host both read. Programs compile it into their kernels, so a
 * release that changes it, or what a field means, needs a new UMA_LAYOUT_VERSION and a new soname.
 *
 * The soname does not protect kernels that NVRTC compiles, as they have no link step. So a kernel
 * compares its own version with the heap's before it writes anything. If they differ it fails the
 * call and sets `wrong_version`, and the host tells the program to rebuild. The words of this
 * check lie at the same distance from the handle in every version, as asserted at the end. */
#ifndef UMARENA_KERNEL_LAYOUT_H
#define UMARENA_KERNEL_LAYOUT_H

#include "page_state.h"

enum {
    UMA_LAYOUT_VERSION = 3,
    UMA_MAX_SEGMENTS = 128,
    UMA_STRIPES = 8, /* copies of each contended word; a thread block uses one */
    /* Pages are numbered in groups of 4,096. A segment takes consecutive groups and never fills its
     * last one, so pages with consecutive numbers are always neighbours in memory. */
    UMA_GROUP_SHIFT = 12,
    UMA_GROUP_PAGES = 1 << UMA_GROUP_SHIFT,
    /* The sets of sets.h: the open pages of each size class and each class of slab, then the free
       pages. */
    UMA_FREE_PAGES = (int)UMA_CLASSES + UMA_SLAB_CLASSES,
    UMA_PAGE_SETS = UMA_FREE_PAGES + 1,
    UMA_MAX_STRETCHES = 240
};

/* ---- For each page, group and segment ---- */

/* What kernels know of one page. On a kernel's small page or slab, `bits` has one for each live
 * block. On a page of the host's, a bit marks the 16 bytes at which a block starts that a kernel
 * has freed. On any other page all are clear. */
typedef struct uma_record {
    uint64_t state;
    /* A byte for the run, or for each block of the slab. It is odd if the block was allocated or
     * resized since the last settling, and the host then ends its promise. With bits, the host
     * could not clear one block's while kernels set another's. */
    uint64_t renewed;
    uint32_t bits[UMA_PAGE_WORDS];
    uint64_t padding[2];
} uma_record_t;

UMA_SHARED_FUNCTION uint64_t uma_renewal_of(uint32_t slot)
{
    return (uint64_t)1 << 8 * slot;
}

/* One group's part of every set. A leaf has a bit for each of 64 pages, a branch for each leaf. */
typedef struct uma_summary {
    uint64_t leaves[UMA_PAGE_SETS][64];
    uint64_t branches[UMA_PAGE_SETS];
    uint64_t padding[48 - UMA_PAGE_SETS];
} uma_summary_t;

/* Addresses of what belongs to the group's first page. */
typedef struct uma_group {
    uint64_t summary, records, changed, address;
} uma_group_t;

/* A segment and its tables. The summaries, changed bits and records are one allocation, in that
 * order. */
typedef struct uma_span {
    uint64_t base;
    uint64_t bytes; /* 0 in an unused slot */
    uma_record_t *records;
    const uint32_t *host_shapes; /* see uma_shape_of */
    uint64_t *changed;           /* a bit for each page whose record the host must fetch */
    uma_summary_t *summaries;
    uint64_t first_group;
    uint64_t table_bytes; /* of that allocation */
} uma_span_t;

UMA_SHARED_FUNCTION uint32_t uma_groups_for(uint64_t segment_bytes)
{
    return (uint32_t)(segment_bytes >> UMA_PAGE_SHIFT >> UMA_GROUP_SHIFT) + 1;
}

UMA_SHARED_FUNCTION uma_group_t uma_first_group(const uma_span_t *span)
{
    const uma_group_t group = {(uintptr_t)span->summaries, (uintptr_t)span->records,
                               (uintptr_t)span->changed, span->base};
    return group;
}

UMA_SHARED_FUNCTION uma_group_t uma_next_group(uma_group_t group)
{
    group.summary += sizeof(uma_summary_t);
    group.records += UMA_GROUP_PAGES * sizeof(uma_record_t);
    group.changed += UMA_GROUP_PAGES / 8;
    group.address += (uint64_t)UMA_GROUP_PAGES << UMA_PAGE_SHIFT;
    return group;
}

/* ---- In the host's memory ---- */

typedef struct uma_stretch {
    uint32_t first, pages; /* by page number */
} uma_stretch_t;

/* The host's answer to a request for pages. */
typedef struct uma_grant {
    uma_span_t span; /* a new segment whose tables hold garbage, if its bytes are not 0 */
    uint32_t slot;
    uint32_t limit; /* the most pages that it is still worth asking for */
    uint32_t stretch_count, unused;
    uma_stretch_t stretches[UMA_MAX_STRETCHES]; /* the longest first */
} uma_grant_t;

typedef struct uma_mailbox {
    uint64_t
        request; /* from kernels. High 32 bits: the grant's number; low 32 bits: the pages; or 0 */
    uint64_t changed; /* from kernels: some record differs from the host's copy */
    uint64_t padding[14];
    uint64_t patience; /* from the host: the nanoseconds to wait for an answer, or 0 for none */
    uint64_t answered; /* from the host: the number of `grant` */
    uma_grant_t grant;
} uma_mailbox_t;

/* ---- For the arena. Words that many warps update have cache lines to themselves. ---- */

typedef enum uma_seal_flag {
    UMA_TRAILERS = 1,
    UMA_VERIFY_REDZONES = 2,
    UMA_ZERO_FILL = 4,
    UMA_POISONS = 8,        /* see poison.h */
    UMA_SOME_UNSEALED = 16, /* blocks that were saved by an ordinary arena have no trailer */
    UMA_POISON_SALT = 256   /* this bit and those above it differ between arenas */
} uma_seal_flag_t;

/* What every call reads. Each stripe has a copy, as one cache line is too slow for a whole GPU. */
typedef struct uma_stripe {
    uint32_t layout;     /* the library's UMA_LAYOUT_VERSION */
    uint32_t entered;    /* a kernel that calls the allocator stores the same, and settling zero */
    uint64_t *directory; /* see rows.h */
    uint32_t directory_shift; /* each class has 2 to this power of entries */
    uint32_t stripe_mask;
    uint32_t seal_flags;
    uint32_t reach_mask; /* the number of entries that a class's rows may use, less one */
    /* The segment with most of the kernels' pages, which a free tries first. */
    uint64_t main_base, main_bytes;
    uma_record_t *main_records;
    uint64_t padding[9];
} uma_stripe_t;

typedef struct uma_counts {
    uint64_t set_updates; /* see sets.h */
    uint64_t failures, failed_bytes, largest_failure;
    uint64_t failed_classes; /* a bit for each */
    uint64_t padding[11];
} uma_counts_t;

/* The ticket counter of one size class on one stripe. Ticket n suggests block n % blocks of row n /
 * blocks. */
typedef struct uma_bin {
    uint64_t cursor; /* high 32 bits: the lap; low 32 bits: the next ticket */
    uint64_t gap[7];
    uint64_t freed;   /* blocks, in this lap */
    uint32_t started; /* when this lap began, in microseconds */
    uint32_t padding[13];
} uma_bin_t;

/* Far enough from zero that failed draws never take `run_ceiling` below it. */
#define UMA_RUN_BIAS ((uint64_t)1 << 62)

/* The longest stretch of room is the fresh one. Single pages are taken from its bottom upwards, and
 * runs from its top downwards. */
typedef struct uma_pool {
    uint64_t next_page; /* low 32 bits: its number; high 32 bits: where the stretch ends */
    uint64_t gap[15];
    uint64_t run_ceiling; /* the number at which the next run ends, plus UMA_RUN_BIAS */
    uint64_t padding[15];
    /* Searches that failed, so that a million threads do not each repeat one. An entry holds until
     * a set is next updated. For a class it is uma_k_count_set_updates plus one. For runs it has
     * that count in its high half, and the pages that did not fit in its low half. */
    uint64_t no_block_at[UMA_CLASSES];
    uint64_t no_run_at;
    uint64_t more_padding[7];
    /* The fresh stretch is used up while these are equal. They are read far more often than
     * `next_page`, and so have another cache line. */
    uint32_t fresh_end, spent_end;
    uint32_t last_padding[22];
    uint32_t refusals[UMA_CLASSES]; /* how many scans of the sets have ended in NULL */
} uma_pool_t;

typedef struct uma_growth {
    uint64_t turn; /* odd while a lane is asking the host */
    uint64_t gap[15];
    uint32_t limit;         /* a request for more pages is not sent; 0 for a fixed room */
    uint32_t host_is_told;  /* that a record has changed */
    uma_mailbox_t *mailbox; /* NULL if the GPU cannot map it */
    uint64_t padding[14];
} uma_growth_t;

typedef enum uma_misuse {
    UMA_FOREIGN_BLOCK = 1,
    UMA_INTERIOR_POINTER,
    UMA_NOT_LIVE,
    UMA_OVERRUN,
    UMA_BAD_ALIGNMENT,
    UMA_WRITE_AFTER_FREE
} uma_misuse_t;

/* What kernels tell the host at the next settling. */
typedef struct uma_news {
    uint64_t first_misuse;     /* high 8 bits: a uma_misuse_t; low 56 bits: the address */
    uint64_t installed_grants; /* how many grants kernels have entered in these tables */
    uint32_t unused;
    uint32_t wrong_version; /* the version of a kernel that was compiled for another layout */
    uint64_t waited_nanoseconds;
    uint64_t went_unanswered;
    uint64_t padding[11];
} uma_news_t;

/* See slabs.h. The host carries these from one launch to the next. */
typedef struct uma_slab_counts {
    uint32_t available[UMA_SLAB_CLASSES]; /* signed: free blocks, less the lanes that want one */
    uint32_t without_slab[UMA_SLAB_CLASSES];
    uint32_t padding[20];
} uma_slab_counts_t;

/* A cluster is 64 groups. For each set it has a word with the root bits of those groups. */
typedef struct uma_cluster {
    uint64_t roots[UMA_PAGE_SETS];
    uint64_t padding[48 - UMA_PAGE_SETS];
    uma_group_t groups[64];
} uma_cluster_t;

/* The allocator's state for one arena, in device memory. Clusters follow it, enough for the arena's
 * max_bytes. */
typedef struct uma_heap {
    uma_pool_t pool;
    uma_growth_t growth;
    /* The host fetches the next four fields to learn whether kernels ran. */
    uma_slab_counts_t slabs;
    uma_counts_t counts[UMA_STRIPES];
    uma_stripe_t stripes[UMA_STRIPES];
    uma_news_t news; /* the handle, an arena_t *, points here */

    uma_bin_t bins[UMA_STRIPES][UMA_CLASSES];
    /* While kernels run, segments are added but never changed, and the counts only rise. */
    uma_span_t spans[UMA_MAX_SEGMENTS];
    uint32_t span_count, group_count;
    uint32_t cluster_count;
    uint32_t padding[29];
} uma_heap_t;

enum { UMA_HANDLE_OFFSET = UMA_OFFSET(uma_heap_t, news) };

UMA_SHARED_FUNCTION uma_cluster_t *uma_cluster(uma_heap_t *heap, size_t group)
{
    return (uma_cluster_t *)(void *)(heap + 1) + group / 64;
}

UMA_SHARED_FUNCTION uma_group_t *uma_group(uma_heap_t *heap, size_t group)
{
    return &uma_cluster(heap, group)->groups[group % 64];
}

/* A directory entry holds a record's address below this bit, and a generation from it on. */
enum { UMA_GENERATION_SHIFT = 48 };

/* Tickets that a warp has drawn ahead: see batches.h. */
typedef struct uma_batch {
    uint64_t tickets;
    uint64_t row; /* like a directory entry, with the row's low bits in place of the generation */
} uma_batch_t;

/* The warps' batches (batches.h) follow the directory's entries, and are cleared with them. */
UMA_SHARED_FUNCTION uint32_t uma_batch_count(uint32_t directory_shift)
{
    return 32u << (directory_shift < 8 ? directory_shift : 8);
}

/* The words of the version check, which never move. */
UMA_STATIC_ASSERT(UMA_STRIPES == 8 && sizeof(uma_stripe_t) == 128);
UMA_STATIC_ASSERT(UMA_HANDLE_OFFSET - UMA_OFFSET(uma_heap_t, stripes) == 1024);
UMA_STATIC_ASSERT(UMA_OFFSET(uma_stripe_t, layout) == 0 && UMA_OFFSET(uma_stripe_t, entered) == 4);
UMA_STATIC_ASSERT(UMA_OFFSET(uma_news_t, wrong_version) == 20);
/* Bitmaps are loaded and tables are cleared 16 bytes at a time, and busy words share no line. */
UMA_STATIC_ASSERT(UMA_OFFSET(uma_record_t, bits) % 16 == 0 && sizeof(uma_record_t) % 32 == 0);
UMA_STATIC_ASSERT(sizeof(uma_summary_t) % 128 == 0 && UMA_OFFSET(uma_heap_t, bins) % 128 == 0);
/* A page's kind is the number of its set plus one, and must differ from a run's. */
UMA_STATIC_ASSERT((int)UMA_PAGE_SETS < (int)UMA_TAIL);

#endif
