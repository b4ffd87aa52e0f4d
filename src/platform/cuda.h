/* CUDA as the rest of the library sees it: no toolkit header, and one signature for all versions.
 * Functions that return int give a cudaError_t or a CUresult, whose numbers agree. A build without
 * the toolkit fills in `probe` alone, and nothing else is reached. */
#ifndef UMA_PLATFORM_CUDA_H
#define UMA_PLATFORM_CUDA_H

#include <stdbool.h>
#include <umarena/arena.h>

#include "platform/os.h"
#include "platform/try.h"

typedef struct CUevent_st *uma_event_t;

/* What the probe gives in a build without the toolkit. */
enum { UMA_BUILT_WITHOUT_CUDA = -1 };
enum { UMA_CUDA_INVALID_SYMBOL = 13, UMA_CUDA_NO_KERNEL_IMAGE = 209, UMA_CUDA_NOT_SUPPORTED = 801 };
/* Where virtual memory lies, or who may reach it. */
typedef struct uma_location {
    bool is_on_host;
    int number; /* of the GPU, or of the host's NUMA node */
} uma_location_t;

#define UMA_LEGACY_STREAM ((arena_stream_t)1)
#define UMA_PER_THREAD_STREAM ((arena_stream_t)2)

typedef struct uma_gpu {
    int device;
    int numa_node; /* the nearest on the host */
    const void *primary_context;
    size_t bytes;
    bool has_time_limit; /* it drives a display, and its driver ends long kernels */
    bool managed;
    bool concurrent;
    bool integrated;
    bool maps_host_memory;
    bool virtual_memory, virtual_host_memory;
    bool reaches_pins; /* kernels may use registered memory at the host's address */
    char name[64];
} uma_gpu_t;

static inline uma_location_t uma_location_of(const uma_gpu_t *gpu, arena_side_t side)
{
    return side == ARENA_ON_HOST ? (uma_location_t){true, gpu->numa_node}
                                 : (uma_location_t){false, gpu->device};
}

/* What a call must put back as it found it. */
typedef struct uma_cuda_scope {
    int previous_device; /* -1 if unchanged */
    int capture_mode;
    bool relaxed;
    bool error_was_pending;
} uma_cuda_scope_t;

typedef enum uma_direction { UMA_UPLOAD, UMA_DOWNLOAD, UMA_EITHER_WAY } uma_direction_t;

typedef enum uma_place {
    UMA_IN_HOST_MEMORY, /* unknown to CUDA */
    UMA_IN_PINNED_MEMORY,
    UMA_IN_DEVICE_MEMORY,
    UMA_IN_MANAGED_MEMORY
} uma_place_t;

typedef struct uma_cuda_kernel {
    struct CUmod_st *module;
    struct CUfunc_st *function;
} uma_cuda_kernel_t;

typedef struct uma_cuda_calls {
    /* Describes the current GPU. If the error says that there is none to use, *cure is set. */
    int (*probe)(uma_gpu_t *gpu, const char **cure);
    arena_status_t (*status_of)(int error);
    bool (*means_no_gpu)(int error);
    const char *(*error_text)(int error);

    /* Whether this thread is in a stream callback, or CUDA has shut down. */
    bool (*is_out_of_reach)(void);

    /* All below run between `enter` and `leave`, and most may block (blocking.h). Leave even if
     * entering failed. `enter_as_is` selects no device and allows no call that a capture forbids;
     * it needs no `leave` unless a call fails. */
    int (*enter)(uma_cuda_scope_t *scope, int device);
    void (*enter_as_is)(uma_cuda_scope_t *scope);
    void (*leave)(const uma_cuda_scope_t *scope);

    int (*allocate)(void **memory, size_t bytes);
    int (*release)(void *memory);
    int (*allocate_pinned)(void **memory, size_t bytes);
    int (*release_pinned)(void *memory);
    int (*pin)(void *memory, size_t bytes);
    int (*pin_for_kernels)(void *memory, size_t bytes, void **device_address);
    int (*unpin)(void *memory);
    int (*place_of)(const void *memory, uma_place_t *place);
    int (*device_heap_bytes)(size_t *bytes); /* that CUDA's own malloc has in kernels */
    int (*stack_bytes)(size_t *bytes);       /* that each thread of a kernel has */

    int (*copy)(void *to, const void *from, size_t bytes, uma_direction_t direction,
                arena_stream_t stream);
    int (*zero)(void *memory, size_t bytes, arena_stream_t stream);

    int (*create_stream)(arena_stream_t *stream);
    int (*destroy_stream)(arena_stream_t stream);
    int (*is_capturing)(arena_stream_t stream, bool *capturing);
    int (*wait_for_stream)(arena_stream_t stream);
    int (*wait_for_device)(void);
    /* Never waits for a kernel. It cannot see non-blocking streams before CUDA 12.5, and from then
     * on it invalidates a capture on such a stream, as CUDA has no harmless way to ask. */
    bool (*is_idle)(const uma_gpu_t *gpu);
    int (*create_event)(uma_event_t *event);
    int (*destroy_event)(uma_event_t event);
    int (*record)(uma_event_t event, arena_stream_t stream);
    int (*order_after)(arena_stream_t stream, uma_event_t event);
    int (*wait_for_event)(uma_event_t event);
    int (*has_happened)(uma_event_t event, bool *happened);

} uma_cuda_calls_t;

/* What only the driver offers. Its functions are found through the runtime, so linking needs no
 * driver. The others work once `describe` has succeeded, as it does in a probe. */
typedef struct uma_driver_calls {
    /* Fills in what only the driver knows of gpu->device. */
    int (*describe)(uma_gpu_t *gpu);
    /* The thread's context, or NULL if it has none yet. */
    int (*current_context)(const void **context);
    /* Makes the event stand for all work on the GPU. Before CUDA 12.5 it leaves the event alone. */
    int (*record_context)(const uma_gpu_t *gpu, uma_event_t event);
    /* A number that no other allocation ever has; 0 if the memory is gone. */
    int (*identify)(const void *memory, unsigned long long *identity);
    /* A number that no other stream ever has. It stays as it is before CUDA 12. */
    int (*identify_stream)(arena_stream_t stream, unsigned long long *identity);
    /* Independent copies, on any stream but the legacy one. It fails before CUDA 12.8. */
    int (*copy_batch)(void **to, void **from, size_t *bytes, size_t count, arena_stream_t stream);

    /* From PTX text. If loading leaves a module, even after a failure, it must be unloaded. */
    int (*load_kernel)(uma_cuda_kernel_t *kernel, const char *text, const char *name);
    int (*unload_kernel)(const uma_cuda_kernel_t *kernel);
    int (*launch)(const uma_cuda_kernel_t *kernel, unsigned blocks, unsigned threads,
                  void *parameter, arena_stream_t stream);

    /* Virtual memory: one piece of memory, mapped wherever the caller has reserved. No kernel and
     * no other thread's wait holds these up. */
    int (*granularity)(int device, size_t *bytes);
    int (*reserve)(char **address, size_t bytes,
                   size_t alignment); /* *address is a hint, or NULL */
    int (*unreserve)(char *address, size_t bytes);
    int (*create_backing)(unsigned long long *backing, size_t bytes, uma_location_t where);
    int (*release_backing)(unsigned long long backing);
    int (*map)(char *address, size_t bytes, unsigned long long backing);
    int (*unmap)(char *address, size_t bytes);
    int (*set_access)(char *address, size_t bytes, uma_location_t who, uma_access_t access);
} uma_driver_calls_t;

extern const uma_cuda_calls_t uma_cuda;
extern const uma_driver_calls_t uma_driver;

#endif
