/* The gpu layer's part of an arena and of each segment. */
#ifndef UMA_GPU_STATE_H
#define UMA_GPU_STATE_H

#include "core/arena.h"

enum { UMA_MAX_STREAMS = 16 };

/* The host's side of one segment's span. */
typedef struct uma_span_copy {
    uma_record_t *records; /* as last fetched or settled */
    uma_record_t *device_records;
    /* The shapes of the host's pages, for kernels: in pinned memory that they read directly, or on
     * the mirror in plain memory, whose stale part is uploaded at hand-over. */
    uint32_t *shapes, *device_shapes;
    size_t stale_shapes_first, stale_shapes_end;
    bool device_view_open;
    void *sanitizer_pool;
    bool blocks_are_described; /* in that pool; otherwise it is one region */
} uma_span_copy_t;

/* The host's side of the kernels' allocator. Empty on the host backend. */
typedef struct uma_kernels {
    void *allocation;
    uma_heap_t *device;
    unsigned long long identity; /* of the allocation; another after a device reset */
    uma_heap_t *image;           /* pinned */
    void *tables;                /* on the device: the pool, then the directory */
    size_t capacity;             /* of the tables, in pages */
    uint32_t stale_rows[UMA_CLASSES];
    bool upload_pending;
} uma_kernels_t;

typedef struct uma_stream_use {
    arena_stream_t stream;
    uint64_t thread; /* a number never reused; matters for the per-thread default stream */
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
    unsigned advice; /* for later growth: one bit for each arena_advice_t in force */
    uint32_t trips;
    size_t bytes_to_device, bytes_to_host;
    char fault_text[256];
} uma_gpu_state_t;

#endif
