/* What every layer knows of an arena and its segments. Each layer above keeps its own part of the
 * state behind a pointer here, whose type only that layer's header completes.
 *
 * None of this lies in the arena, so the host can allocate and free without touching a page that a
 * kernel may be using. Unless a field says otherwise the arena's lock guards it, and internal
 * functions that take an arena expect that lock held.
 *
 * The lock is released inside every CUDA call that can block (platform/blocking.h). Other threads
 * may then allocate, free and add segments. Three outer locks keep out all else. */
#ifndef UMA_CORE_ARENA_H
#define UMA_CORE_ARENA_H

#include <stdatomic.h>
#include <umarena/kernel/layout.h>

#include "backend/backend.h"
#include "base/error.h"
#include "base/mutex.h"

enum { UMA_SETS = 23 }; /* core/page_sets.h names them */
enum {
    UMA_WARNINGS_BYTES = 4096,
    UMA_CHUNK_BYTES = 64,
    UMA_LIVENESS_BYTES = 2 * UMA_PAGE_BYTES / UMA_GRAIN
};

/* From a savable arena's start to its handle. */
enum { UMA_HANDLE_DISTANCE = 1 << 20 };

/* One bit for each grain of a page. */
enum { UMA_BITMAP_WORDS = UMA_PAGE_BYTES / UMA_GRAIN / 64 };

/* Blocks in slabs share pages, so promises go by UMA_SLAB_ALIGNMENT. Each field has a bit for each
 * slice of one page, and all are zero unless the page is in UMA_PROMISED. */
typedef struct uma_promises {
    uint8_t read_only, scratch;
    uint8_t stays; /* the current trip to the GPU may leave it there */
} uma_promises_t;

typedef struct uma_segment {
    struct uma_arena *arena;
    uma_memory_t memory;
    size_t page_count;
    size_t shortest_run;      /* pages/state.h: 0 unless it was made for huge blocks */
    bool is_surplus;          /* a kernel passed it over, and it could not be released then */
    size_t slot;              /* arena->segments[slot] is this segment */
    size_t bookkeeping_bytes; /* one lazy mapping holds this struct and all that follows */
    uint64_t (*sets)[UMA_SETS];
    uma_promises_t *promises; /* for each page */
    uma_range_t
        *ranges; /* where a mirror lists a transfer's: at most one for every other subpage */

    struct uma_span_copy *gpu; /* gpu/state.h; NULL on the host backend */
    struct uma_page *pages;    /* pages/extent_lists.h */
    struct uma_chunk *chunks;  /* host/chunk.h */
    /* On the host's page of over 64 blocks: one bit for each that is live or cached. */
    uint64_t (*taken)[UMA_BITMAP_WORDS];
    uint8_t
        *liveness; /* of the host's small blocks: UMA_LIVENESS_BYTES for each page (host/chunk.c) */

    /* On a kernel's page: one bit for each grain at which the host has freed a block.
     * Threads set these under a lock of their own (host/marks.h). */
    _Atomic uint64_t (*marks)[UMA_BITMAP_WORDS];
} uma_segment_t;

typedef struct uma_arena {
    /* Fixed at creation. */
    arena_t *handle;
    uint32_t id; /* unique among living arenas, and not 0 */
    const uma_backend_t *backend;
    const struct uma_transfer *transfer;
    uma_choice_t choice;
    size_t max_bytes;
    uma_reservation_t start; /* of a savable arena: see pages/placement.h */
    size_t schema;
    bool debug;
    bool unzeroed; /* the hooks leave new bytes as they are */
    bool incremental;
    bool has_late_segments;  /* late blocks cannot share a segment with others */
    bool guarded;            /* the view of the side that is not the owner is closed */
    bool bare_launches;      /* kernels may run without a hand-over */
    bool enforces_ownership; /* the host must not allocate while the GPU owns it */
    bool tracked;            /* by ASan or valgrind */
    bool is_sanitized;       /* compute-sanitizer watches its kernels */
    bool described;          /* to that tool */
    bool inspected;          /* every block goes through debug/redzones.c */
    uint32_t seal_flags;     /* uma_seal_flag_t values */
    char title[96];          /* how messages name it */

    struct uma_arena *next_in_bucket; /* under the registry's lock */
    uma_mutex_t growth_lock;          /* one allocation at a time adds or replaces a segment */
    uma_mutex_t call_lock;  /* one call at a time works on the whole arena, or removes a segment */
    uma_mutex_t grant_lock; /* the service thread is answering a kernel */
    uma_mutex_t lock;
    _Atomic arena_side_t owner; /* only the api layer writes it */
    _Atomic uint32_t turn;      /* counts the changes of owner */
    const char *lost;           /* cause and cure */
    bool has_queued_seals;      /* a stream may have yet to write the trailers of blocks from
                                   arena_alloc_async */
    bool forked;
    _Atomic uint64_t exclusive_calls; /* under way, in a debug arena: see api/frame.c */

    uma_segment_t *segments[UMA_MAX_SEGMENTS];
    size_t slot_count; /* slots at and above it were never used */
    struct uma_cache_key *cache_keys;
    void *origins; /* a tree of base/block_tree.h: see core/origins.h */

    /* Warnings and the first mistake found under the lock, which wait until it is released. */
    size_t warnings_length;
    char warnings[UMA_WARNINGS_BYTES];
    arena_status_t mistake;
    char mistake_text[UMA_MESSAGE_BYTES - 64];

    struct uma_gpu_state *gpu;
    struct uma_pages_state *pages;
    struct uma_host_state *host;
    struct uma_settle_state *settle;
    struct uma_stream_pool *pool;
} uma_arena_t;

static inline bool uma_has_gpu(const uma_arena_t *arena)
{
    return arena->choice.gpu.device >= 0;
}

static inline bool uma_is_savable(const uma_arena_t *arena)
{
    return arena->choice.is_savable;
}

/* Whether the GPU owns or shares an arena that enforces ownership. */
static inline bool uma_host_is_shut_out(const uma_arena_t *arena)
{
    return arena->enforces_ownership && arena->owner != ARENA_ON_HOST;
}

/* What the GPU does with an arena that has this owner, for messages. */
static inline const char *uma_gpus_verb(arena_side_t owner)
{
    return owner == ARENA_ON_BOTH ? "shares" : "owns";
}

/* On such a GPU the host must not touch managed memory while any kernel runs. */
static inline bool uma_lacks_concurrent_access(const uma_arena_t *arena)
{
    return arena->backend->migrates && !arena->choice.gpu.concurrent;
}

/* A trip lasts from when the arena leaves the host until it is back. */
static inline bool uma_is_on_trip(const uma_arena_t *arena)
{
    return arena->owner != ARENA_ON_HOST;
}

static inline bool uma_kernels_may_run(const uma_arena_t *arena)
{
    return arena->owner != ARENA_ON_HOST || arena->bare_launches;
}

#endif
