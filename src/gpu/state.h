/* The gpu layer's part of an arena and of each segment. */
#ifndef UMA_GPU_STATE_H
#define UMA_GPU_STATE_H

#include "backend/standby.h"
#include "backend/tracker.h"
#include "core/arena.h"

enum { UMA_MAX_STREAMS = 16 };

/* The host's side of one segment's span. Its tables are as last fetched or settled. A record whose
 * page is not in UMA_FETCHED equals the device's unless a kernel has flagged it as changed, so a
 * copy in either direction may run on across such records. */
typedef struct uma_span_copy {
    uma_span_t span;               /* as kernels see it */
    struct uma_table_store *store; /* that holds its tables, if they share one */
    uma_summary_t *summaries;
    uint64_t *changed;
    uma_record_t *records;
    /* The shapes of the host's pages, for kernels: in pinned memory that they read directly, or in
     * plain memory, which a hand-over uploads if it has changed. */
    uint32_t *shapes;
    atomic_bool has_stale_shapes;
    size_t stale_groups_first, stale_groups_end; /* whose summaries differ on the device */
    /* Of a segment that was made for a waiting kernel: the number of the grant with which that
     * kernel clears its tables. They hold garbage if it gave up first. 0 once they are known to be
     * clear. */
    uint32_t awaited_grant;
    bool is_named; /* by a set, a row or a stripe on the device, so it must not be released */
    uma_access_t device_view;
    bool view_is_in_doubt; /* setting it failed half way */
    bool shapes_are_pinned;
    void *sanitizer_pool;
    bool blocks_are_described; /* in that pool; otherwise it is one region */
} uma_span_copy_t;

typedef struct uma_directory {
    uint64_t *entries; /* on the device */
    uint32_t shift;
    size_t stale_pages; /* that have left their rows, or gained space, since it was built */
    /* cudaFree may wait for the whole GPU, so outgrown ones stay until a trim. */
    void *retired[32];
    size_t retired_count, retired_bytes;
} uma_directory_t;

/* The part of the kernels' heap that tells whether they ran, and how they fared. */
typedef struct uma_kernel_counters {
    uma_slab_counts_t slabs;
    uma_counts_t counts[UMA_STRIPES];
    uma_stripe_t stripes[UMA_STRIPES];
    uma_news_t news;
} uma_kernel_counters_t;

_Static_assert(sizeof(uma_kernel_counters_t) ==
                   offsetof(uma_heap_t, bins) - offsetof(uma_heap_t, slabs),
               "the counters must match the heap");

/* The host's side of the kernels' allocator. Empty on the host backend. */
typedef struct uma_kernels {
    void *allocation;
    uma_heap_t *device;
    unsigned long long identity; /* of the allocation; another after a device reset */
    uma_heap_t *image;
    size_t heap_bytes;                  /* of both, with the arrays that follow */
    uma_kernel_counters_t *counters;    /* pinned; as last fetched, and zero after an upload */
    uma_slab_counts_t slabs;            /* as last settled */
    struct uma_table_store *open_store; /* gpu/table_memory.c */
    uma_directory_t directory;
    /* The library's own mapping, so that it can be polled even after a device reset. */
    uma_mailbox_t *mailbox;
    uma_mailbox_t *device_mailbox; /* NULL if the GPU cannot map it */
    /* The host's copy of the state is the true one, from the start of a settling until its upload
     * succeeds. Only upload.c writes this. */
    bool upload_pending;
} uma_kernels_t;

typedef struct uma_stream_use {
    arena_stream_t stream;
    uint64_t thread;  /* a number never reused; matters for the per-thread default stream */
    uint32_t turn;    /* the arena's, when the stream was last named */
    bool may_be_gone; /* it was named while the host was the owner, which obliges nobody to keep it
                       */
} uma_stream_use_t;

typedef struct uma_streams {
    arena_stream_t own; /* for bookkeeping; never waits for the program's work */
    uma_event_t last_transfer;
    uma_stream_use_t uses[UMA_MAX_STREAMS];
    size_t use_count; /* above UMA_MAX_STREAMS, the whole GPU is waited for */
    char *staging;    /* pinned, for arena_write; made on first use */
    size_t staged;
} uma_streams_t;

typedef struct uma_gpu_state {
    uma_kernels_t kernels;
    uma_streams_t streams;
    uma_tracker_t tracker;   /* zero but for a mirror with ARENA_INCREMENTAL */
    uma_standbys_t standbys; /* empty but for managed memory */
    bool views_are_stale;    /* from a settling until the views are next set */
    unsigned advice;         /* for later growth: one bit for each arena_advice_t in force */
    size_t bytes_to_device, bytes_to_host;
    char fault_text[256];
    size_t stack_bytes; /* cudaLimitStackSize, as last read */
    char crash_text[UMA_MESSAGE_BYTES];
} uma_gpu_state_t;

#endif
