#include "gpu/kernel_files.h"

#include <limits.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "core/registry.h"
#include "platform/cuda.h"

enum { MAX_GPUS = sizeof((uma_kernel_file_t){0}.told_gpus) * CHAR_BIT };

typedef struct arenas {
    arena_t *named;
    arena_t *fallback; /* the default arena, once it has been handed to this GPU */
    bool was_named;    /* so that NULL touches no GPU that the program has not */
} arenas_t;

/* The lock of UMA_KERNEL_FILES_RANK guards all below, and the library's fields of each file. It is
 * held while a variable is written, so the last write is of the latest value. */
static uma_kernel_file_t *files;
static arenas_t gpus[MAX_GPUS];

static const char telling[] = "giving kernels' malloc its arena";
static const char copying[] = "copying C globals to the GPU";

static size_t bit_of(int device)
{
    return (size_t)1 << device;
}

static arena_t *arena_on(int device)
{
    return gpus[device].named ? gpus[device].named : gpus[device].fallback;
}

static bool holds_handle(const uma_kernel_file_t *file)
{
    return file->part_count == 0;
}

static bool some_file_holds_a_handle(void)
{
    for (const uma_kernel_file_t *file = files; file; file = file->next)
        if (holds_handle(file))
            return true;
    return false;
}

static size_t snapshot_bytes(const uma_kernel_file_t *file)
{
    const uma_host_part_t *last = &file->parts[file->part_count - 1];
    return last->offset + last->size;
}

/* ---- Writing the variables. The lock is held, and released while CUDA may wait or load code. ----
 */

/* A stream of its own waits for none of the program's work. */
static int write_variable(void *variable, const void *value, size_t size)
{
    arena_stream_t stream = NULL;
    UMA_TRY(uma_cuda.create_stream(&stream));
    int error = uma_cuda.copy(variable, value, size, UMA_UPLOAD, stream);
    /* The value may change or go after this call, so a wait that fails gets a second try. */
    if (!error && uma_cuda.wait_for_stream(stream))
        error = uma_cuda.wait_for_stream(stream);
    uma_cuda.destroy_stream(stream);
    return error;
}

/* A file that CUDA has yet to register, or that has no code for this GPU, can launch nothing. */
static int tell(uma_kernel_file_t *file, int device)
{
    void *variable = NULL;
    const bool must_wait = file->stale_gpus & bit_of(device);
    file->visitors++;
    uma_unlock_process(UMA_KERNEL_FILES_RANK);
    UMA_ASSERT_NO_LOCK();
    uma_cuda_scope_t scope;
    int error = uma_cuda.enter(&scope, device);
    if (!error)
        error = file->locate(&variable);
    /* A kernel that was launched earlier keeps the globals of its own hand-over. */
    if (!error && must_wait)
        error = uma_cuda.wait_for_device();
    uma_lock_process(UMA_KERNEL_FILES_RANK);
    file->visitors--;

    const arena_t *handle = arena_on(device);
    if (!error)
        error = holds_handle(file)
                    ? write_variable(variable, (const void *)&handle, sizeof(arena_t *))
                    : write_variable(variable, file->snapshot, snapshot_bytes(file));
    if (!error) {
        file->told_gpus |= bit_of(device);
        file->written_gpus |= bit_of(device);
        file->stale_gpus &= ~bit_of(device);
    }
    uma_cuda.leave(&scope);
    return error == UMA_CUDA_INVALID_SYMBOL || error == UMA_CUDA_NO_KERNEL_IMAGE ? 0 : error;
}

static int tell_if_needed(uma_kernel_file_t *file, int device)
{
    return file->told_gpus & bit_of(device) ? 0 : tell(file, device);
}

/* Goes on after a failure, so that as few files as possible keep a handle that is gone. */
static arena_status_t tell_all(int device)
{
    int first_error = 0;
    for (uma_kernel_file_t *file = files; file; file = file->next) {
        const int error = holds_handle(file) ? tell_if_needed(file, device) : 0;
        first_error = first_error ? first_error : error;
    }
    return uma_cuda_status(first_error, telling);
}

static void set_arena(arena_t **role, arena_t *arena, int device)
{
    const arena_t *before = arena_on(device);
    *role = arena;
    for (uma_kernel_file_t *file = files; file && arena_on(device) != before; file = file->next)
        if (holds_handle(file))
            file->told_gpus &= ~bit_of(device);
}

/* A kernel that was launched earlier must not see the handle change. */
static arena_status_t wait_for_kernels(int device)
{
    if (!some_file_holds_a_handle() || !arena_on(device))
        return ARENA_OK;
    uma_unlock_process(UMA_KERNEL_FILES_RANK);
    uma_cuda_scope_t scope;
    int error = uma_cuda.enter(&scope, device);
    if (!error)
        error = uma_cuda.wait_for_device();
    uma_cuda.leave(&scope);
    uma_lock_process(UMA_KERNEL_FILES_RANK);
    const arena_status_t status = uma_cuda_status(error, telling);
    if (status != ARENA_ERR_CAPTURING)
        return status;
    return uma_fail(status, "changing the arena of kernels' malloc waits for the whole GPU, which "
                            "CUDA forbids during a capture: do it outside one");
}

/* ---- Globals ---- */

/* False for lack of memory. */
static bool take_snapshot(uma_kernel_file_t *file)
{
    if (!file->snapshot && !(file->snapshot = calloc(1, snapshot_bytes(file))))
        return false;
    for (size_t i = 0; i < file->part_count; i++) {
        const uma_host_part_t *part = &file->parts[i];
        if (memcmp(file->snapshot + part->offset, part->address, part->size) == 0)
            continue;
        memcpy(file->snapshot + part->offset, part->address, part->size);
        file->stale_gpus = file->written_gpus;
        file->told_gpus = 0;
    }
    return true;
}

static arena_status_t copy_globals(int device)
{
    for (uma_kernel_file_t *file = files; file; file = file->next) {
        if (holds_handle(file))
            continue;
        if (!take_snapshot(file))
            return uma_fail(ARENA_ERR_OUT_OF_MEMORY,
                            "no host memory is left for %s: free some, and repeat the call",
                            copying);
        const arena_status_t status = uma_cuda_status(tell_if_needed(file, device), copying);
        if (status == ARENA_ERR_CAPTURING)
            return uma_fail(status, "a C global that kernels read has changed, so the hand-over "
                                    "waits for the whole GPU, which CUDA forbids during a capture: "
                                    "hand over outside one");
        if (status)
            return status;
    }
    return ARENA_OK;
}

/* ---- Choosing the arena ---- */

/* Repeating it after a failure finishes the work. */
static arena_status_t name(arena_t *arena, int device)
{
    const arena_t *next = arena ? arena : gpus[device].fallback;
    UMA_TRY(next == arena_on(device) ? ARENA_OK : wait_for_kernels(device));
    gpus[device].was_named = true;
    set_arena(&gpus[device].named, arena, device);
    return tell_all(device);
}

arena_status_t uma_name_kernels_arena(arena_t *arena, int device)
{
    if (device >= MAX_GPUS)
        return uma_fail(ARENA_ERR_UNSUPPORTED,
                        "kernels' malloc serves the first %d GPUs: choose them with "
                        "CUDA_VISIBLE_DEVICES",
                        MAX_GPUS);
    uma_lock_process(UMA_KERNEL_FILES_RANK);
    arena_status_t status = name(arena, device);
    /* On managed memory no hand-over need follow. */
    if (!status)
        status = copy_globals(device);
    uma_unlock_process(UMA_KERNEL_FILES_RANK);
    return status;
}

arena_status_t uma_unname_kernels_arenas(void)
{
    arena_status_t status = ARENA_OK;
    uma_lock_process(UMA_KERNEL_FILES_RANK);
    for (int device = 0; device < MAX_GPUS && !status; device++)
        if (gpus[device].was_named)
            status = name(NULL, device);
    uma_unlock_process(UMA_KERNEL_FILES_RANK);
    return status;
}

/* Nobody can repeat a destroy, so a passing failure gets its second try here. */
void uma_withdraw_from_kernel_files(const arena_t *arena, int device)
{
    if (device < 0 || device >= MAX_GPUS)
        return;
    uma_lock_process(UMA_KERNEL_FILES_RANK);
    if (gpus[device].named == arena && name(NULL, device) && name(NULL, device))
        set_arena(&gpus[device].named, NULL, device);
    /* The arena may have been lost in a device reset, which also clears the copies of globals. */
    for (uma_kernel_file_t *file = files; file; file = file->next)
        if (!holds_handle(file))
            file->told_gpus &= ~bit_of(device);
    uma_unlock_process(UMA_KERNEL_FILES_RANK);
}

arena_status_t uma_update_kernel_files(arena_t *arena)
{
    /* The hand-over itself goes on to refuse what is no arena. */
    const uma_arena_t *state = uma_find_arena(arena, __func__);
    const int device = state && uma_has_gpu(state) ? state->choice.gpu.device : -1;
    if (device < 0 || device >= MAX_GPUS)
        return ARENA_OK;
    uma_lock_process(UMA_KERNEL_FILES_RANK);
    if (arena == uma_default_arena)
        set_arena(&gpus[device].fallback, arena, device);
    arena_status_t status = arena_on(device) == arena ? tell_all(device) : ARENA_OK;
    if (!status)
        status = copy_globals(device);
    uma_unlock_process(UMA_KERNEL_FILES_RANK);
    return status;
}

bool uma_kernel_files_lack_an_arena(int device)
{
    uma_lock_process(UMA_KERNEL_FILES_RANK);
    const bool lack =
        some_file_holds_a_handle() && (device < 0 || device >= MAX_GPUS || !arena_on(device));
    uma_unlock_process(UMA_KERNEL_FILES_RANK);
    return lack;
}

/* ---- Files come and go, perhaps under the loader's lock ---- */

/* The file is told before other threads can see it: the first call to its CUDA runtime needs the
 * loader's lock. A change meanwhile would have passed it over, so it is told again later. */
void uma_add_kernel_file(uma_kernel_file_t *file)
{
    uma_lock_process(UMA_KERNEL_FILES_RANK);
    for (int device = 0; device < MAX_GPUS; device++)
        if (arena_on(device) && (holds_handle(file) || take_snapshot(file)))
            tell(file, device);
    file->told_gpus = 0;
    file->next = files;
    files = file;
    uma_unlock_process(UMA_KERNEL_FILES_RANK);
}

void uma_remove_kernel_file(uma_kernel_file_t *file)
{
    uma_lock_process(UMA_KERNEL_FILES_RANK);
    while (file->visitors) {
        uma_unlock_process(UMA_KERNEL_FILES_RANK);
        sched_yield();
        uma_lock_process(UMA_KERNEL_FILES_RANK);
    }
    uma_kernel_file_t **link = &files;
    while (*link != file)
        link = &(*link)->next;
    *link = file->next;
    free(file->snapshot);
    file->snapshot = NULL;
    uma_unlock_process(UMA_KERNEL_FILES_RANK);
}

void uma_kernel_files_forget(void)
{
    memset(gpus, 0, sizeof gpus);
    for (uma_kernel_file_t *file = files; file; file = file->next)
        file->visitors = 0;
}
