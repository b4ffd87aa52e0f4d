/* A strict CUDA runtime that needs no GPU. It links in place of cudart; this header controls it.
 *
 * Where CUDA's documents leave room, it takes the reading that breaks careless code:
 * - The host cannot touch device memory, and fresh memory is dirty.
 * - Queued work runs only when something waits for it, and then only what that wait depends on.
 *   Freeing, unpinning and cuMemSetAccess wait for nothing.
 * - Managed memory is aligned to 256 bytes and no more. Without concurrent access the host faults
 *   on all of it from a launch until no kernel is pending.
 * - While a thread waits inside cudaMemcpy, other threads' calls wait too, but for those on virtual
 *   memory.
 * - A stream callback runs on a thread of its own, where CUDA refuses every call.
 * - A pin whose pages are discarded keeps the old ones.
 * - A sticky error lasts until fake_reset, and a forked child gets error 3.
 *
 * Limits: a kernel can read the host's stack and heap, which is how tests pass it their data. While
 * a kernel runs, other threads see device memory wherever its view is open. A capture covers one
 * stream.
 *
 * Every call is safe from any thread. FAKE_CUDA_TRACE=1 prints each call, and why one failed.
 */
#ifndef FAKE_CUDA_H
#define FAKE_CUDA_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#include <cuda_runtime_api.h>

/* ---- The machine ---- */

typedef enum {
    FAKE_HOPPER,     /* everything; the profile that a process starts with */
    FAKE_PASCAL,     /* concurrent managed access */
    FAKE_MAXWELL,    /* managed memory without concurrent access */
    FAKE_KEPLER,     /* the same, and no virtual memory management */
    FAKE_WSL2,       /* a recent GPU without concurrent access */
    FAKE_JETSON,     /* integrated, without concurrent access */
    FAKE_NO_MANAGED, /* no managed memory at all */
    FAKE_NO_DRIVER,  /* error 35 */
    FAKE_NO_DEVICE,  /* error 100 */
    FAKE_STUB,       /* error 34 */
    FAKE_PROFILE_COUNT
} fake_profile_t;

enum { FAKE_MAX_GPUS = 4, FAKE_DIRT = 0xA5 };

typedef struct {
    const char *name;
    int major, minor;
    size_t memory_bytes;
    bool managed, concurrent, integrated, virtual_memory;
    bool maps_host_memory, unified_addressing;
    bool drives_a_display;
} fake_gpu_t;

typedef struct {
    cudaError_t start_error; /* what every call returns on a machine that cannot run CUDA */
    int gpu_count;
    fake_gpu_t gpus[FAKE_MAX_GPUS];
    size_t pinnable_bytes; /* for cudaHostAlloc and cudaHostRegister together */
    /* So much of each allocation is all FAKE_DIRT; 4 MiB by default. To keep large ones cheap, the
     * rest is dirty only in the first 4 KiB of every 64 KiB. One over 1 GiB is dirty only in that
     * way, and only so far. */
    size_t dirty_bytes;
    bool eager; /* work runs as soon as it is queued, unless a stalled stream holds it up */
    /* A copy to or from a device address uses the host's memory if the host has mapped some there.
     * CUDA does not rule such a driver out, and the mirror's self-test must notice it. */
    bool confuses_views;
    bool lacks_batches;        /* the driver is older than 12.8, and has no cuMemcpyBatchAsync */
    bool translates_pins;      /* kernels cannot use registered memory at the host's address */
    bool reserves_only_on_gpu; /* cuMemAddressReserve leaves the host's addresses to others */
    bool follows_residency;    /* see fake_take_migration */
    size_t spare_reservations; /* cuMemAddressReserve ignores its hint until so many are held */
    size_t spare_host_bytes;   /* what /proc/meminfo tells the library, unless 0 */
} fake_machine_t;

/* One GPU, with all of gpus[] filled in: raise gpu_count for more. */
fake_machine_t fake_machine(fake_profile_t profile);

/* These act like a new process on that machine: everything that CUDA held is gone, with all errors,
 * counts and planned faults. They cannot make the library forget what it has learnt. */
void fake_start(const fake_machine_t *machine);
void fake_reset(fake_profile_t profile);

/* As at exit: every later call gives error 4. */
void fake_shut_down(void);

/* Makes a context of the program's own current in this thread, or the primary one again. */
void fake_use_own_context(bool is_own);

/* The calling thread's current GPU, without a CUDA call. */
fake_gpu_t fake_current_gpu(void);

/* ---- Kernels and streams ---- */

/* A kernel sees device memory at its device addresses. Touching a closed view, another GPU's memory
 * or an unmapped address ends it with sticky error 700. It must make no CUDA call. */
typedef void (*fake_kernel_t)(void *context);

/* `context` must live until the kernel has run. */
cudaError_t fake_launch(cudaStream_t stream, fake_kernel_t kernel, void *context);

/* Copies the arguments, as a real launch does; the kernel gets the copy. */
cudaError_t fake_launch_copy(cudaStream_t stream, fake_kernel_t kernel, const void *arguments,
                             size_t size);

/* For a kernel, on the thread that began it: gives the host its view and its CUDA calls back for
 * 100 us or more. Other threads' waits that would run a kernel last until this one has ended. It
 * then goes on, and sees whatever was mapped meanwhile. */
void fake_pause_kernel(void);

/* Calls `action` at the start of each cudaMemcpyAsync, where another thread could act, until it is
 * set to NULL. */
void fake_before_each_copy(void (*action)(void));

/* Sets a sticky error and drops all queued work. Called by a kernel, it does not return. */
void fake_crash(cudaError_t error);

/* Called first on any fault while a kernel runs, for kernels with stacks or threads of their own.
 * It returns if the fault is not its business. */
void fake_set_fault_hook(void (*hook)(void));

/* A stalled stream runs only for a wait that depends on it, which counts in stalled_waits. */
void fake_stall(cudaStream_t stream, bool stalled);

/* Runs all queued work that no stalled stream holds up. */
void fake_run_ready(void);

/* Copies, fills, prefetches and kernels that are queued on a stream and have not run. */
size_t fake_pending(cudaStream_t stream);

/* ---- Faults ----
 *
 * System calls count only when the library makes them: mmap, mremap, munmap, mprotect,
 * madvise, memfd_create, ftruncate, fallocate, ioctl, pthread_create, malloc and its kin.
 * CUDA calls count whoever makes them, so a test brackets its own with fake_pause_faults. A failed
 * call has no effect. Calls that cannot fail in practice (restoring the device or the capture mode,
 * reading the last error) and launches are in no class. */

enum {
    FAKE_CUDA_CALLS = 1,
    FAKE_SYSTEM_CALLS = 2,
    FAKE_RELEASE_CALLS = 4 /* cudaFree, munmap and their kin, whose failure must leak */
};

/* Fails the nth call from now (1 is the next) among the or-ed classes, once. */
void fake_fail_nth(unsigned classes, size_t nth);

/* Fails the nth call of one function from now, once; with nth 0, every call. `error` is a CUDA
 * error or an errno, and 0 picks a likely one. Replaces any earlier plan. */
void fake_fail_call(const char *name, size_t nth, int error);

/* Ends the plan. Returns the name of the call that it failed, or NULL if it was never reached. */
const char *fake_stop_failing(void);

/* A call that has been made, could fail, and is not among these names; or NULL. */
const char *fake_call_missing_from(const char *names);

/* While paused, this thread's calls neither fail nor count. */
void fake_pause_faults(bool paused);

/* ---- What happened ---- */

/* Calls of one CUDA or system function since the start; NULL gives all CUDA calls. An unknown name
 * aborts. */
size_t fake_calls(const char *name);

/* What is held now. It has no padding, so two of them compare with assert_memory_equal. */
typedef struct {
    size_t device_allocations; /* cudaMalloc and cuMemCreate */
    size_t device_bytes[FAKE_MAX_GPUS];
    size_t managed_allocations, managed_bytes;
    size_t host_allocations, pins; /* cudaHostAlloc; cudaHostRegister */
    size_t pinned_bytes;           /* in both */
    size_t reservations, device_mappings;
    size_t streams, events, modules;
    size_t mapped_bytes; /* that the library has mapped with mmap */
    size_t descriptors;  /* open in the process */
} fake_resources_t;

fake_resources_t fake_resources(void);

/* Counts the live threads that the library started. `one` may be NULL, or gets the id of one. */
size_t fake_library_threads(pid_t *one);

typedef struct {
    size_t bytes_to_device,
        bytes_to_host; /* in copies queued, and carried by the library's kernel */
    size_t kernels_run;
    size_t stalled_waits;
    size_t hidden_waits; /* frees and unpinnings for which real CUDA would have waited for queued
                            work */
    size_t refusals;     /* calls that failed for breaking one of CUDA's rules */
} fake_activity_t;

fake_activity_t fake_activity(void);

/* Why the latest refused call failed, or "". */
const char *fake_last_refusal(void);

/* A hazard is a mistake that real CUDA need not report: pages discarded under a pin, memory
 * released under a queued copy, a dead stream or event. Returns the first since the last call, or
 * NULL. */
const char *fake_take_hazard(void);

/* Where the machine follows residency, managed memory behaves as the driver's source says, in pages
 * of 64 KiB and blocks of 2 MiB: see residency.c. It needs a test with one thread. */
typedef struct {
    size_t host_faults, device_faults;     /* pages */
    size_t bytes_to_device, bytes_to_host; /* that moved, by a fault or a prefetch */
    size_t prefetches;                     /* calls */
    size_t split_blocks;                   /* now: with some pages only on each side */
    size_t host_bytes; /* now: the host keeps memory for each page that has been there */
} fake_migration_t;

/* Counts since the last call. */
fake_migration_t fake_take_migration(void);

enum { FAKE_PREFETCH = 0, FAKE_CPU = -1 };

typedef struct {
    int advice; /* an enum cudaMemoryAdvise, or FAKE_PREFETCH */
    const void *address;
    size_t bytes;
    int location;        /* a GPU, or FAKE_CPU */
    cudaStream_t stream; /* of a prefetch */
} fake_hint_t;

/* Empties the log of successful prefetch and advice calls. Counts all and fills at most `max`. */
size_t fake_take_hints(fake_hint_t *hints, size_t max);

#endif
