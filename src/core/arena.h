/* The host's bookkeeping for one arena. None of it lies in the arena, so the host can allocate and
 * free without touching a page that a kernel may be using. Unless a field says otherwise, the
 * arena's lock guards it, and internal functions that take an arena expect that lock held. */
#ifndef UMA_STATE_H
#define UMA_STATE_H

#include <pthread.h>
#include <stdatomic.h>
#include <umarena/kernel/layout.h>

#include "backend/backend.h"
#include "base/error.h"

/* A page is in exactly one of the first three sets, or else it lies in a hole. */
typedef enum uma_set {
    UMA_HOST_USED = 1 << 0,
    UMA_KERNEL_USED = 1 << 1,
    UMA_ROOM = 1 << 2,
    UMA_ONCE_USED = 1 << 3, /* has held a block since it was fresh or trimmed */
    UMA_CLOSED = 1 << 4,    /* to the host */
    UMA_READ_ONLY = 1 << 5,
    UMA_SCRATCH = 1 << 6,
    UMA_STAYS = 1 << 7,   /* a promise lets the current trip to the GPU leave it there */
    UMA_ARRIVED = 1 << 8, /* arena_to_host has already copied it */
    UMA_PREFERS_HOST = 1 << 9,
    UMA_FETCHED = 1 << 10, /* its record has been fetched, and settling will send it back */
    UMA_MARKED = 1 << 11,  /* the host has freed a kernel's block here */
    UMA_USED = UMA_HOST_USED | UMA_KERNEL_USED,
    UMA_KERNELS = UMA_KERNEL_USED | UMA_ROOM,
    UMA_TAKEN = UMA_USED | UMA_ROOM
} uma_set_t;

enum { UMA_SETS = 12, UMA_HOLE_LISTS = 112, UMA_MAX_STREAMS = 16, UMA_QUARANTINE_BLOCKS = 256 };

typedef enum uma_role {
    UMA_NO_ROLE, /* the kernels' page, or one inside a run or hole */
    UMA_HOLE_END,
    UMA_SMALL_PAGE,
    UMA_RUN_HEAD
} uma_role_t;

typedef struct uma_page {
    struct uma_page *next, *previous; /* among pages with a free block, or among holes */
    struct uma_segment *segment;
    uint32_t pages; /* of the run or hole */
    uint32_t trip;  /* the arena's count of trips when the run was allocated */
    uint16_t used;
    uint8_t role;
    uint8_t size_class;
    uint8_t first_open_word; /* no word before it has a clear bit */
} uma_page_t;

typedef struct uma_segment {
    struct uma_arena *arena;
    uma_memory_t memory;
    size_t page_count;
    size_t slot;
    size_t bookkeeping_bytes; /* one lazy mapping holds this struct and its arrays */
    uint64_t (*sets)[UMA_SETS];
    uma_page_t *pages;
    /* On the host's page, the blocks in use or cached. On a kernel's page, the marks of the host's
     * frees, one bit for each grain. */
    uint64_t (*bits)[UMA_PAGE_WORDS / 2];
    uma_record_t *records; /* as last fetched or settled */
    uma_record_t *device_records;
    /* The shapes of the host's pages, for kernels: in pinned memory that they read directly, or on
     * the mirror in plain memory, whose stale part is uploaded at hand-over. */
    uint32_t *shapes, *device_shapes;
    size_t stale_shapes_first, stale_shapes_end;
    bool device_view_open;
    void *sanitizer_pool;
    bool blocks_are_described; /* in that pool; otherwise it is one region */
} uma_segment_t;

/* The host's side of the kernels' allocator. Empty on the host backend. */
typedef struct uma_kernels {
    void *allocation;
    uma_heap_t *device;
    unsigned long long identity; /* of the allocation; another after a device reset */
    uma_heap_t *image;           /* pinned */
    void *tables;                /* on the device: the pool, then the directory */
    size_t capacity;             /* of the tables, in pages */
    uint32_t stale_rows[UMA_CLASSES];
    size_t wanted_room; /* kernel_bytes, in pages */
    size_t room;
    size_t widest_run; /* in pages: the room keeps a stretch that long */
    bool host_has_marked;
    bool upload_pending;
    /* Not yet reported. */
    size_t failures, failed_bytes, largest_failure, classes_in_use;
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

typedef struct uma_quarantine {
    void *blocks[UMA_QUARANTINE_BLOCKS];
    size_t first, count, bytes;
} uma_quarantine_t;

typedef struct uma_arena {
    /* Fixed at creation. */
    arena_t *handle;
    uint32_t id; /* unique among living arenas, and not 0 */
    const uma_backend_t *backend;
    uma_choice_t choice;
    size_t max_bytes;
    bool debug;
    bool guarded;
    bool bare_launches;      /* kernels may run without a hand-over */
    bool enforces_ownership; /* the host must not allocate while the GPU owns it */
    bool tracked;            /* by ASan or valgrind */
    bool described;          /* to compute-sanitizer */
    bool inspected;          /* every block goes through checked.c */
    uint32_t seal_flags;     /* uma_seal_flag_t values */
    char title[96];
    char fault_text[256];

    struct uma_arena *next_in_bucket; /* under the registry's lock */
    pthread_mutex_t lock;
    _Atomic arena_side_t owner;
    const char *lost; /* cause and cure */
    bool forked;

    uma_segment_t *segments[UMA_MAX_SEGMENTS];
    size_t slot_count; /* slots at and above it were never used */
    size_t committed_pages;
    uma_page_t *holes[UMA_HOLE_LISTS];
    uma_page_t *open_pages[UMA_CLASSES];
    struct uma_cache *caches;

    uma_kernels_t kernels;
    uma_streams_t streams;
    unsigned advice; /* for later growth: one bit for each arena_advice_t in force */
    uint32_t trips;
    size_t bytes_to_device, bytes_to_host;
    atomic_bool has_promises; /* realloc reads it without the lock */
    void *fingerprints;       /* a tsearch tree, for ARENA_DEBUG */
    uma_quarantine_t quarantine;

    /* The first mistake found under the lock, raised when it is released. */
    arena_status_t mistake;
    char mistake_text[UMA_MESSAGE_BYTES - 64];
} uma_arena_t;

static inline bool uma_has_gpu(const uma_arena_t *arena)
{
    return arena->choice.gpu.device >= 0;
}

/* Whether the GPU owns an arena that enforces ownership. */
static inline bool uma_host_is_shut_out(const uma_arena_t *arena)
{
    return arena->enforces_ownership && arena->owner == ARENA_ON_DEVICE;
}

static inline size_t uma_min(size_t a, size_t b)
{
    return a < b ? a : b;
}

static inline size_t uma_max(size_t a, size_t b)
{
    return a > b ? a : b;
}

#endif
