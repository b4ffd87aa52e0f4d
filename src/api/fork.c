#include "api/fork.h"

#include "core/page_sets.h"
#include "core/registry.h"
#include "gpu/kernel_files.h"
#include "host/threads.h"
#include "platform/faults.h"
#include "platform/os.h"
#include "settle/service.h"

/* With the caches stopped, no shard is locked either. */
static void lock_arena(uma_arena_t *arena)
{
    uma_mutex_lock_beside_equals(&arena->lock);
    uma_stop_caches(arena);
}

static void unlock_arena(uma_arena_t *arena)
{
    uma_mutex_unlock(&arena->lock);
}

static void lock_everything(void)
{
    uma_lock_process(UMA_LIFETIME_RANK);
    uma_lock_process(UMA_REGISTRY_RANK);
    uma_each_arena(lock_arena);
    uma_lock_process(UMA_SERVICE_RANK);
    uma_lock_process(UMA_KERNEL_FILES_RANK);
    uma_lock_process(UMA_HANDLER_RANK);
    uma_faults_lock();
}

static void unlock_everything(void)
{
    uma_faults_unlock();
    uma_unlock_process(UMA_HANDLER_RANK);
    uma_unlock_process(UMA_KERNEL_FILES_RANK);
    uma_unlock_process(UMA_SERVICE_RANK);
    uma_each_arena(unlock_arena);
    uma_unlock_process(UMA_REGISTRY_RANK);
    uma_unlock_process(UMA_LIFETIME_RANK);
}

/* The segments stay blank in the child, so that its own memory never lands where the address map
 * says an arena is, and a touch faults instead of reaching the parent's data. */
static void disown(uma_arena_t *arena)
{
    if (!uma_has_gpu(arena))
        return;
    uma_disable_caches(arena);
    uma_forget_default(arena->handle);
    UMA_EACH_SEGMENT (whole, arena)
        uma_os_blank(uma_extent_address(whole), uma_extent_bytes(whole));
    arena->forked = true;
    arena->lost = "it belongs to the process that called fork(); a child can use only host arenas";
}

/* Their holders may wait for the GPU, so fork does not wait for them. What they guard is whole
 * under the arena's lock on the host backend, and lost on any other. */
static void free_outer_locks(uma_arena_t *arena)
{
    arena->growth_lock = (uma_mutex_t)UMA_MUTEX(UMA_GROWTH_RANK);
    arena->call_lock = (uma_mutex_t)UMA_MUTEX(UMA_CALL_RANK);
    arena->grant_lock = (uma_mutex_t)UMA_MUTEX(UMA_GRANT_RANK);
}

static void in_child(void)
{
    uma_each_arena(free_outer_locks);
    uma_each_arena(uma_forget_entries);
    uma_each_arena(disown);
    uma_service_forget();
    uma_kernel_files_forget();
    unlock_everything();
}

static int registration_error;

/* At load time, as some calls take a lock before any arena exists. Handlers that are registered
 * later, as the program's are, run outside these locks and so may allocate. The first priority is
 * left to whatever the library calls under its locks, such as a replacement for malloc. */
__attribute__((constructor(102))) static void register_handlers(void)
{
    registration_error = pthread_atfork(lock_everything, unlock_everything, in_child);
}

arena_status_t uma_prepare_for_fork(void)
{
    return uma_system_status(registration_error, "registering a fork handler");
}
