/* A backend provides memory and moves it. It knows nothing of blocks. */
#ifndef UMA_BACKEND_BACKEND_H
#define UMA_BACKEND_BACKEND_H

#include <stdint.h>

#include "platform/cuda.h"

enum { UMA_SEGMENT_ALIGNMENT = 2 << 20 };

typedef struct uma_memory {
    const uma_gpu_t *gpu;
    size_t bytes;
    char *base;       /* aligned to UMA_SEGMENT_ALIGNMENT */
    void *allocation; /* what to release */
    /* The mirror's. */
    char *device_copy; /* where CUDA's copies reach what kernels see, even through a closed view */
    size_t mapped_bytes;
    uint8_t *pins;
    bool backed[2];
} uma_memory_t;

/* What is left of CUDA when memory is released. */
typedef enum uma_context { UMA_CONTEXT_ALIVE, UMA_CONTEXT_GONE, UMA_CONTEXT_FORKED } uma_context_t;

typedef struct uma_backend {
    arena_backend_t id; /* for the program alone: the library goes by the traits */
    bool starts_zeroed; /* on the host, when fresh or discarded */
    bool host_view_closes;
    bool has_two_copies;        /* so a hand-over cannot be left out */
    bool migrates;              /* the driver moves a page to the side that touches it */
    bool kernel_sanitizer_sees; /* compute-sanitizer accepts a description of its blocks */

    /* Fills in a memory whose `gpu` and `bytes` are set. Leaves nothing behind if it fails. */
    arena_status_t (*acquire)(uma_memory_t *memory);
    void (*release)(uma_memory_t *memory, uma_context_t context);

    /* Queue a copy out of or into what kernels see. NULL without a GPU. */
    arena_status_t (*read)(const uma_memory_t *memory, size_t offset, void *to, size_t bytes,
                           arena_stream_t stream);
    arena_status_t (*write)(const uma_memory_t *memory, size_t offset, const void *from,
                            size_t bytes, arena_stream_t stream);

    /* Any of the rest may be NULL. */
    arena_status_t (*zero_device_copy)(const uma_memory_t *memory, size_t offset, size_t bytes,
                                       arena_stream_t stream);
    arena_status_t (*discard)(uma_memory_t *memory, size_t offset, size_t bytes);
    /* Adds what it has set in motion to *moved. */
    arena_status_t (*move)(uma_memory_t *memory, size_t offset, size_t bytes, arena_side_t to,
                           arena_stream_t stream, size_t *moved);
    arena_status_t (*advise)(uma_memory_t *memory, size_t offset, size_t bytes,
                             arena_advice_t advice);
    /* A backend that has this starts with the device view closed. */
    arena_status_t (*set_device_view)(uma_memory_t *memory, bool open);
} uma_backend_t;

extern const uma_backend_t uma_managed_backend, uma_mirror_backend, uma_pinned_backend,
    uma_host_backend;

/* Tests that the mirror's two views really are separate memory at one address. */
arena_status_t uma_mirror_self_test(const uma_gpu_t *gpu);

typedef struct uma_choice {
    const uma_backend_t *backend;
    uma_gpu_t gpu; /* device -1 on the host backend */
    char reason[384];
} uma_choice_t;

arena_status_t uma_choose_backend(arena_backend_t wanted, uma_choice_t *choice);

#endif
