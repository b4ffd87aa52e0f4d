#include "gpu/scope.h"

#include <string.h>

#include "core/cache_keys.h"
#include "gpu/kernel_files.h"

arena_status_t uma_require_not_lost(const uma_arena_t *arena)
{
    return arena->lost ? uma_fail(ARENA_ERR_LOST, "%s is lost: %s", arena->title, arena->lost)
                       : ARENA_OK;
}

static int enter(const uma_arena_t *arena, uma_gpu_scope_t *scope, bool *was_reset)
{
    const uma_kernels_t *kernels = &arena->gpu->kernels;
    unsigned long long identity = kernels->identity;
    scope->entered = true;
    int error = uma_cuda.enter(&scope->cuda, arena->choice.gpu.device);
    if (!error && kernels->identity)
        error = uma_driver.identify(kernels->allocation, &identity);
    *was_reset = !error && identity != kernels->identity;
    return error;
}

bool uma_gpu_is_current(const uma_arena_t *arena)
{
    const void *context = NULL;
    return !uma_driver.current_context(&context) && context == arena->choice.gpu.primary_context;
}

bool uma_gpu_was_reset(const uma_arena_t *arena)
{
    unsigned long long identity = 0;
    return uma_driver.identify(arena->gpu->kernels.allocation, &identity) ||
           identity != arena->gpu->kernels.identity;
}

arena_status_t uma_gpu_enter(uma_arena_t *arena, uma_gpu_scope_t *scope)
{
    scope->entered = false;
    if (arena->lost || !uma_has_gpu(arena))
        return uma_require_not_lost(arena);
    bool was_reset = false;
    const void *context = NULL;
    int error = enter(arena, scope, &was_reset);
    if (!error)
        error = uma_driver.current_context(&context);
    if (!was_reset && context && context != arena->choice.gpu.primary_context)
        return uma_fail(
            ARENA_ERR_UNSUPPORTED,
            "the program's own CUcontext is current, and arenas work only in a GPU's primary "
            "context: get that with cuDevicePrimaryCtxRetain(), or call cudaSetDevice()");
    if (was_reset)
        arena->lost = "cudaDeviceReset() took its memory; destroy arenas before a reset, and "
                      "create new ones after it";
    return error ? uma_cuda_status(error, "selecting the arena's GPU")
                 : uma_require_not_lost(arena);
}

#define CRASHED "a kernel crashed, after which CUDA refuses all work; destroy the arena"

void uma_note_stack_limit(uma_arena_t *arena)
{
    size_t bytes = 0;
    if (uma_has_gpu(arena) && !uma_cuda.stack_bytes(&bytes))
        arena->gpu->stack_bytes = bytes;
}

/* CUDA says only that a kernel crashed, so the likeliest cause is named first. */
static const char *explain_crash(uma_arena_t *arena)
{
    const char *first = "";
    if (arena->backend->has_two_copies && arena->owner == ARENA_ON_HOST)
        first = "a missing arena_to_device(); ";
    else if (uma_kernel_files_lack_an_arena(arena->choice.gpu.device))
        first = "a missing arena_use_in_kernels(); ";
    snprintf(arena->gpu->crash_text, sizeof arena->gpu->crash_text,
             CRASHED
             ". Suspect %san unchecked NULL from an allocation; recursion past "
             "cudaLimitStackSize, %s bytes at the last hand-over; a pointer that leaves the "
             "arena (ARENA_DEBUG=1 lists them). compute-sanitizer finds the line",
             first, UMA_COUNT(arena->gpu->stack_bytes));
    return arena->gpu->crash_text;
}

arena_status_t uma_gpu_leave(uma_arena_t *arena, const uma_gpu_scope_t *scope,
                             arena_status_t status)
{
    if (scope->entered)
        uma_cuda.leave(&scope->cuda);
    if (status)
        uma_error_mention(arena->title);
    if (status == ARENA_ERR_LOST && !arena->lost) {
        arena->lost = explain_crash(arena);
        uma_error_add(arena->lost + strlen(CRASHED));
    }
    /* Their blocks may lie in memory that is gone. */
    if (status == ARENA_ERR_LOST)
        uma_disable_caches(arena);
    return status;
}

uma_context_t uma_gpu_enter_to_release(const uma_arena_t *arena, uma_gpu_scope_t *scope)
{
    scope->entered = false;
    if (arena->forked)
        return UMA_CONTEXT_FORKED;
    if (!uma_has_gpu(arena))
        return UMA_CONTEXT_ALIVE;
    bool was_reset = false;
    int error = enter(arena, scope, &was_reset);
    /* The program cannot repeat a destroy, so a failure that may be temporary is retried here. */
    if (error) {
        uma_cuda.leave(&scope->cuda);
        error = enter(arena, scope, &was_reset);
    }
    return error || was_reset ? UMA_CONTEXT_GONE : UMA_CONTEXT_ALIVE;
}
