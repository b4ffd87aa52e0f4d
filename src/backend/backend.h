/* A backend provides memory and moves it. It knows nothing of blocks. */
#ifndef UMA_BACKEND_BACKEND_H
#define UMA_BACKEND_BACKEND_H

#include <stdint.h>
#include <umarena/kernel/sizes.h>

#include "backend/reservation.h"
#include "backend/virtual_memory.h"
#include "platform/cuda.h"
#include "platform/memfd.h"

enum { UMA_SEGMENT_ALIGNMENT = 2 << 20, UMA_MAX_SEGMENT_ALIGNMENT = 1 << 30, UMA_MAX_BACKINGS = 8 };

/* A tract is the range of one huge page, and of one block of the managed driver's. */
enum { UMA_TRACT_PAGES = UMA_HUGE_PAGE_BYTES >> UMA_PAGE_SHIFT };
_Static_assert(UMA_TRACT_PAGES == 32, "a tract's pages fill a word");
_Static_assert((int)UMA_HUGE_PAGE_BYTES == (int)UMA_SEGMENT_ALIGNMENT, "segments start on a tract");

static inline size_t uma_min(size_t a, size_t b)
{
    return a < b ? a : b;
}

static inline size_t uma_max(size_t a, size_t b)
{
    return a > b ? a : b;
}

typedef struct uma_mirror {
    size_t mapped_bytes; /* of each of the four mappings */
    uma_memfd_t memfd;
    bool is_late;
    bool covers_base;            /* the host's copy may have been mapped over the reservation */
    struct uma_tract *tracts;    /* pins.c */
    struct uma_changes *changes; /* changes.c; NULL until it is first used */
    bool shuns_huge_pages;
    char *parked_view; /* where the page tables of `base` are meanwhile, or NULL */
    bool cannot_park;
    char *device_copy; /* where CUDA's copies reach what kernels see, even through a closed view */
    struct uma_backing *backings; /* device_copy.c */
    size_t granule_bytes;
    uma_access_t device_access; /* at `base` */
} uma_mirror_t;

typedef struct uma_memory {
    const uma_gpu_t *gpu;
    size_t bytes;
    /* Of `base`: 0, or a power of two up to UMA_MAX_SEGMENT_ALIGNMENT. `base` is never aligned to
     * less than UMA_SEGMENT_ALIGNMENT. Managed and pinned memory take this much extra. */
    size_t alignment;
    bool is_awaited;               /* by a running kernel: see virtual_memory.h */
    struct uma_standbys *standbys; /* what managed memory may come from then */
    size_t managed_bytes;          /* that were allocated for it, with the padding */
    bool lacks_advice;             /* managed memory for such a kernel: see transfer/advice.h */
    char *base;
    /* Of a savable arena: `base` and the host's memory, which the backend is given and leaves. */
    uma_reservation_t reservation;
    uma_virtual_memory_t awaited; /* pinned memory that was made for such a kernel */
    union {
        uma_mirror_t mirror; /* first, so that an initialiser zeroes all of it */
        void *allocation;    /* managed and pinned: what to release */
    };
} uma_memory_t;

static inline size_t uma_alignment_of(const uma_memory_t *memory)
{
    return uma_max(memory->alignment, UMA_SEGMENT_ALIGNMENT);
}

typedef struct uma_range {
    size_t offset, bytes;
} uma_range_t;

/* What is left of CUDA when memory is released. */
typedef enum uma_context { UMA_CONTEXT_ALIVE, UMA_CONTEXT_GONE, UMA_CONTEXT_FORKED } uma_context_t;

typedef struct uma_backend {
    arena_backend_t id; /* for the program alone: the library goes by the traits */
    bool starts_zeroed; /* on the host, when fresh or discarded */
    bool host_view_closes;
    bool has_two_copies;        /* so a hand-over cannot be left out */
    bool migrates;              /* the driver moves a page to the side that touches it */
    bool kernel_sanitizer_sees; /* compute-sanitizer accepts a description of its blocks */

    /* Fills in a memory that is zero but for `gpu`, `bytes` and `alignment`. Leaves nothing behind
     * if it fails. */
    arena_status_t (*acquire)(uma_memory_t *memory);
    void (*release)(uma_memory_t *memory, uma_context_t context);

    /* Any of the rest may be NULL. */
    /* Acquires `larger` and releases `old` without copying: `larger` starts with the host's bytes
     * of `old`, and zeroes follow. It may lie at the same address or another. The device copy is
     * lost and its view closed. The host's view of `old` must be wholly open, and no copy in
     * flight. After a failure `old` is whole, and the caller may still acquire and copy. */
    arena_status_t (*regrow)(uma_memory_t *old, uma_memory_t *larger);
    arena_status_t (*zero_device_copy)(const uma_memory_t *memory, size_t offset, size_t bytes,
                                       arena_stream_t stream);

    /* These give the host's pages back, and they then read as zero. The first may wait for the GPU.
     * The second makes no CUDA call, and returns false if it would have to. */
    arena_status_t (*discard)(uma_memory_t *memory, size_t offset, size_t bytes);
    bool (*discard_at_once)(uma_memory_t *memory, uma_range_t range);

    /* After a trim, a range needs this before a kernel or a copy uses its device memory, even if it
     * was kept. It is cheap to repeat, and never blocks, so a kernel may be waiting for it. */
    arena_status_t (*back)(const uma_memory_t *memory, uma_range_t range);

    /* While memory is late, kernels and CUDA's copies use the host's copy, and the device view must
     * stay closed. Ending that waits for the whole GPU. */
    arena_status_t (*set_late)(uma_memory_t *memory, bool is_late);

    /* For memory that kernels can fill at no cost to the host: the pages that it is known to hold.
     */
    size_t (*resident_pages)(const uma_memory_t *memory);
    /* Takes one range or more, in rising order, and does best if given all that will move.
     * Adds what it has set in motion to *moved. */
    arena_status_t (*move)(uma_memory_t *memory, const uma_range_t *ranges, size_t count,
                           arena_side_t to, arena_stream_t stream, size_t *moved);

    /* The address at which CUDA's copies find one side's copy, whichever views are open, if that is
     * not `base`. Shortens *bytes to what one copy may cover. */
    char *(*locate)(const uma_memory_t *memory, size_t offset, size_t *bytes, arena_side_t side);
    /* A backend that has this starts with the device view closed. */
    arena_status_t (*set_device_view)(uma_memory_t *memory, uma_access_t access);
} uma_backend_t;

extern const uma_backend_t uma_managed_backend, uma_mirror_backend, uma_pinned_backend,
    uma_host_backend;

/* Parking makes a mirror's host view cheap to protect, and unparking leaves it wholly open
 * (platform/memfd.h). Parking needs it wholly open too, and may fail without harm. */
bool uma_should_park(const uma_mirror_t *mirror);
void uma_park(uma_memory_t *memory);
arena_status_t uma_unpark(uma_memory_t *memory);

/* Tests that the mirror's two views really are separate memory at one address. */
arena_status_t uma_mirror_self_test(const uma_gpu_t *gpu);

typedef struct uma_choice {
    const uma_backend_t *backend;
    uma_gpu_t gpu;   /* device -1 on the host backend */
    bool is_savable; /* set before choosing */
    char reason[384];
} uma_choice_t;

arena_status_t uma_choose_backend(arena_backend_t wanted, uma_choice_t *choice);

/* After creating an arena has failed: picks another backend if CUDA refuses all managed memory and
 * none was named, and otherwise returns a failure. */
arena_status_t uma_choose_again(arena_backend_t wanted, uma_choice_t *choice,
                                arena_status_t failure);

#endif
