/* Creating, resetting, trimming and destroying an arena. */
#include "api/lifecycle.h"

#include <errno.h>
#include <stdlib.h>

#include "api/fork.h"
#include "api/frame.h"
#include "api/handover.h"
#include "api/leaks.h"
#include "api/other_copies.h"
#include "api/stream_pool.h"
#include "base/options.h"
#include "core/mistakes.h"
#include "core/origins.h"
#include "core/registry.h"
#include "debug/free_memory.h"
#include "debug/redzones.h"
#include "debug/sanitizers.h"
#include "gpu/fetch.h"
#include "gpu/image.h"
#include "gpu/kernel_files.h"
#include "gpu/streams.h"
#include "gpu/views.h"
#include "host/late.h"
#include "host/supply.h"
#include "host/threads.h"
#include "pages/growth.h"
#include "pages/placement.h"
#include "pages/promised.h"
#include "pages/segments.h"
#include "platform/nvtx.h"
#include "platform/os.h"
#include "platform/sanitizers.h"
#include "settle/service.h"
#include "settle/settle.h"
#include "transfer/transfer.h"

enum { DEFAULT_KERNEL_BYTES = 32 << 20 };

/* One allocation holds every layer's part. */
typedef struct whole_arena {
    uma_arena_t core;
    uma_gpu_state_t gpu;
    uma_pages_state_t pages;
    uma_host_state_t host;
    uma_settle_state_t settle;
    uma_stream_pool_t pool;
} whole_arena_t;

__attribute__((constructor(102))) static void at_load(void)
{
    uma_meet_other_copies();
}

/* It runs after the program's exit handlers and destructors, which may free blocks. */
__attribute__((destructor(102))) static void at_exit(void)
{
    uma_print_leaks_at_exit();
}

static void choose_safeguards(uma_arena_t *arena, unsigned flags)
{
    const uma_backend_t *backend = arena->backend;
    const bool may_track = !(flags & ARENA_UNTRACKED);
    arena->debug = flags & ARENA_DEBUG;
    arena->unzeroed = flags & ARENA_UNZEROED && !arena->debug;
    arena->incremental = flags & ARENA_INCREMENTAL;
    arena->enforces_ownership = backend->has_two_copies || arena->debug;
    arena->guarded =
        arena->enforces_ownership && arena->backend->host_view_closes && !(flags & ARENA_UNGUARDED);
    arena->has_late_segments = arena->guarded || backend->has_two_copies;
    arena->tracked = may_track && uma_sanitizer_is_running();
    arena->is_sanitized = uma_nvtx.sanitizer_is_attached && uma_nvtx.sanitizer_is_attached();
    arena->described = may_track && backend->kernel_sanitizer_sees && arena->is_sanitized;
    arena->inspected = arena->debug || arena->tracked || arena->described;

    /* There, writing a trailer while any kernel runs would crash the host. */
    if (!arena->inspected || uma_lacks_concurrent_access(arena))
        return;
    arena->seal_flags = UMA_TRAILERS | (arena->debug ? UMA_ZERO_FILL : 0);
    /* A tool that can see a kernel would report its reading a redzone. */
    if (arena->debug && !arena->described && !(arena->tracked && arena->bare_launches))
        arena->seal_flags |= UMA_VERIFY_REDZONES;
    /* Any tool would report the library's own use of free memory. */
    static _Atomic uint32_t salt;
    if (arena->debug && !arena->described && !arena->tracked)
        arena->seal_flags |= UMA_POISONS | atomic_fetch_add(&salt, UMA_POISON_SALT);
}

static arena_status_t choose_sizes(uma_arena_t *arena, arena_options_t *settings,
                                   uma_shares_t shares)
{
    const bool on_gpu = arena->backend->migrates || arena->backend->has_two_copies;
    const size_t machine = on_gpu ? arena->choice.gpu.bytes : uma_os_memory_bytes();
    if (!settings->max_bytes)
        settings->max_bytes = uma_share_of(shares.max_bytes, machine);
    arena->max_bytes =
        uma_min(settings->max_bytes ? settings->max_bytes : machine, UMA_MAX_REQUEST);
    arena->pages->is_capped = settings->max_bytes != 0;
    if (arena->max_bytes < UMA_PAGE_BYTES)
        return uma_fail(ARENA_ERR_INVALID,
                        "max_bytes (ARENA_MAX_BYTES) is %s, less than one page: give at least 64 "
                        "KiB, or 0 for the default",
                        UMA_BYTES(arena->max_bytes));
    if (!settings->kernel_bytes)
        settings->kernel_bytes = uma_share_of(shares.kernel_bytes, arena->max_bytes);
    if (settings->kernel_bytes > arena->max_bytes)
        return uma_fail(settings->max_bytes ? ARENA_ERR_INVALID : ARENA_ERR_OUT_OF_MEMORY,
                        "kernel_bytes (ARENA_KERNEL_BYTES) is %s, past max_bytes "
                        "(ARENA_MAX_BYTES) of %s: lower the one or raise the other",
                        UMA_BYTES(settings->kernel_bytes), UMA_BYTES(arena->max_bytes));
    const size_t max_pages = arena->max_bytes >> UMA_PAGE_SHIFT;
    arena->pages->room_is_fixed = settings->kernel_bytes != 0;
    if (uma_has_gpu(arena))
        arena->pages->reserved_room =
            settings->kernel_bytes ? uma_min(uma_pages_for(settings->kernel_bytes), max_pages)
                                   : uma_min(uma_pages_for(DEFAULT_KERNEL_BYTES), max_pages / 4);
    return ARENA_OK;
}

static void make_title(uma_arena_t *arena, const char *name)
{
    char printable[sizeof arena->title - sizeof "arena \"\""];
    uma_copy_printable(printable, sizeof printable, name ? name : "");
    if (*printable)
        snprintf(arena->title, sizeof arena->title, "arena \"%s\"", printable);
    else
        snprintf(arena->title, sizeof arena->title, "an unnamed arena");
}

/* A savable arena's handle has a fixed place, and the kernels' state must lie around it. The usual
 * allocation then serves only to notice a device reset, which virtual memory outlives. */
static arena_status_t place(uma_arena_t *arena, const void *address)
{
    UMA_TRY(uma_place_arena(arena, address));
    char *const handle = arena->start.base + UMA_HANDLE_DISTANCE;
    uma_register(arena, (arena_t *)(void *)handle);
    if (!uma_has_gpu(arena))
        return ARENA_OK;
    uma_kernels_t *kernels = &arena->gpu->kernels;
    kernels->device = (void *)(handle - UMA_HANDLE_OFFSET);
    arena_status_t status = uma_map_device_memory(&arena->start, &arena->choice.gpu,
                                                  UMA_HANDLE_DISTANCE + kernels->heap_bytes);
    return status ? status
                  : uma_cuda_status(uma_cuda.zero(kernels->device, kernels->heap_bytes,
                                                  arena->gpu->streams.own),
                                    "clearing the kernels' state");
}

static arena_status_t register_kernel_state(uma_arena_t *arena)
{
    for (size_t place = 0; place < UMA_HANDLE_PLACES; place++) {
        uma_kernels_t *kernels = &arena->gpu->kernels;
        kernels->device = (void *)((char *)kernels->allocation + place * UMA_HANDLE_STEP);
        if (uma_register(arena, (arena_t *)(void *)&kernels->device->news))
            return ARENA_OK;
    }
    return uma_fail(ARENA_ERR_OUT_OF_MEMORY,
                    "too many arenas were lost in device resets: destroy them");
}

static arena_status_t start_on_gpu(uma_arena_t *arena, const void *address, bool takes_room)
{
    UMA_TRY(uma_streams_create(arena));
    UMA_TRY(uma_kernels_create(arena));
    UMA_TRY(uma_is_savable(arena) ? place(arena, address) : register_kernel_state(arena));
    /* Tracking changes loads a kernel. That waits for running kernels, and meanwhile keeps the
     * service thread out of CUDA, so one that needs room would never get it. An ordinary wait does
     * not. */
    if (arena->incremental && arena->transfer->start && uma_kernels_may_be_waiting())
        uma_cuda.wait_for_device();
    UMA_TRY(UMA_TRANSFER(arena, start, arena->gpu->streams.own));
    uma_lock(arena);
    uma_note_stack_limit(arena);
    const arena_status_t status = uma_start_kernels(arena, takes_room ? UMA_IN_FULL : UMA_NO_ROOM);
    if (!status)
        uma_update_service(arena);
    uma_unlock(arena);
    if (!status && arena->inspected)
        uma_listen_for_exit();
    return status;
}

static arena_status_t start(uma_arena_t *arena, const void *address, bool takes_room)
{
    if (uma_has_gpu(arena)) {
        uma_gpu_scope_t scope;
        const arena_status_t status = uma_gpu_enter(arena, &scope);
        return uma_gpu_leave(arena, &scope,
                             status ? status : start_on_gpu(arena, address, takes_room));
    }
    if (uma_is_savable(arena))
        return place(arena, address);
    uma_register(arena, (arena_t *)(void *)arena);
    return ARENA_OK;
}

/* The whole GPU is waited for, as the program may have destroyed its streams already. */
static void dismantle(uma_arena_t *arena)
{
    uma_orphan_caches(arena);
    /* Registered while it has segments, so that the child of a fork can keep their addresses blank.
     */
    uma_lock(arena);
    uma_gpu_scope_t scope;
    const uma_context_t context = uma_gpu_enter_to_release(arena, &scope);
    const bool on_gpu = context == UMA_CONTEXT_ALIVE && uma_has_gpu(arena);
    const bool may_be_in_use = uma_is_on_trip(arena) ||
                               (arena->bare_launches && arena->slot_count) ||
                               arena->gpu->streams.use_count || arena->pool->blocks;
    if (on_gpu && may_be_in_use)
        UMA_TRY_TWICE(uma_cuda.wait_for_device());
    uma_stop_watching(arena);
    if (on_gpu && arena->gpu->streams.own)
        uma_cuda.wait_for_stream(arena->gpu->streams.own);
    uma_destroy_stream_pool(arena, context);
    uma_end_all_promises(arena);
    uma_tree_clear(&arena->origins);
    uma_release_all_segments(arena, context);
    uma_release_standbys(&arena->gpu->standbys, 0, context);
    uma_unlock(arena);
    if (arena->handle)
        uma_unregister(arena);
    UMA_TRANSFER(arena, stop, context);
    uma_kernels_destroy(arena, context);
    uma_release_reservation(&arena->start, context == UMA_CONTEXT_FORKED);
    if (on_gpu)
        uma_streams_destroy(arena);
    uma_gpu_leave(arena, &scope, ARENA_OK);
    uma_destroy_shards(arena);
    pthread_mutex_destroy(&arena->lock.native);
    free(arena);
}

static arena_status_t create(uma_choice_t choice, arena_options_t settings, uma_shares_t shares,
                             bool takes_room, arena_t **handle)
{
    whole_arena_t *whole = calloc(1, sizeof *whole);
    if (!whole)
        return uma_system_status(ENOMEM, "creating an arena");

    uma_arena_t *arena = &whole->core;
    *arena = (uma_arena_t){.backend = choice.backend,
                           .transfer = uma_transfer_of(&choice),
                           .choice = choice,
                           .schema = settings.schema,
                           .bare_launches = settings.backend == ARENA_MANAGED,
                           .growth_lock = UMA_MUTEX(UMA_GROWTH_RANK),
                           .call_lock = UMA_MUTEX(UMA_CALL_RANK),
                           .grant_lock = UMA_MUTEX(UMA_GRANT_RANK),
                           .lock = UMA_MUTEX(UMA_ARENA_RANK),
                           .owner = ARENA_ON_HOST,
                           .gpu = &whole->gpu,
                           .pages = &whole->pages,
                           .host = &whole->host,
                           .settle = &whole->settle,
                           .pool = &whole->pool};
    whole->pages.holes[0].holder = whole->pages.holes[1].holder = UMA_ARENA_ITSELF;
    uma_create_shards(arena);
    make_title(arena, settings.name);
    choose_safeguards(arena, settings.flags);
    arena_status_t status = choose_sizes(arena, &settings, shares);
    if (!status)
        status = start(arena, settings.address, takes_room);
    if (status) {
        dismantle(arena);
        return status;
    }
    if (arena->debug && arena->guarded)
        uma_explain_closed_views(arena);
    *handle = arena->handle;
    return ARENA_OK;
}

arena_status_t uma_create_arena(const arena_options_t *options, bool takes_room, arena_t **handle)
{
    arena_options_t settings;
    uma_shares_t shares;
    uma_choice_t choice = {0};
    UMA_TRY(uma_read_settings(options, &settings, &shares));
    choice.is_savable = settings.flags & ARENA_SAVABLE;
    if (settings.address && !choice.is_savable)
        return uma_fail(ARENA_ERR_INVALID,
                        "only a savable arena has an options.address: add the flag ARENA_SAVABLE");
    UMA_TRY(uma_prepare_for_fork());
    arena_status_t status = uma_choose_backend(settings.backend, &choice);
    while (!status && (status = create(choice, settings, shares, takes_room, handle)))
        status = uma_choose_again(settings.backend, &choice, status);
    return status;
}

arena_t *arena_create(const arena_options_t *options)
{
    arena_t *handle = NULL;
    const arena_status_t status = uma_create_arena(options, true, &handle);
    return status ? uma_null_because(status) : handle;
}

void arena_destroy(arena_t *arena)
{
    uma_arena_t *state = arena ? uma_find_arena(arena, __func__) : NULL;
    if (!state || !uma_stop_using(arena))
        return;
    uma_withdraw_from_kernel_files(arena, state->choice.gpu.device);
    dismantle(state);
}

static arena_status_t reset(uma_arena_t *arena)
{
    arena_status_t status = uma_drain_stream_pool(arena);
    if (!status)
        status = uma_fetch_all(arena);
    if (!status)
        status = uma_set_views(arena, ARENA_ON_HOST);
    if (status)
        return uma_restore_views(arena, status);

    uma_end_all_promises(arena);
    UMA_TRANSFER(arena, invalidate, (uma_extent_t){0});
    uma_give_all_host_blocks(arena);
    status = uma_discard_kernel_blocks(arena);
    if (!status)
        UMA_TRANSFER(arena, drop_contents, arena->gpu->streams.own);
    uma_end_trip(arena);
    /* The blocks are gone. The next hand-over sends whatever could not be sent now. */
    if (status != ARENA_ERR_LOST && !arena->bare_launches)
        status = ARENA_OK;
    status = uma_restore_views(arena, status);
    if (!status)
        uma_poison_free_memory(arena);
    uma_describe_to_tools(arena);
    return status;
}

arena_status_t arena_reset(arena_t *arena)
{
    uma_call_t call;
    const arena_status_t status = uma_begin_exclusive(&call, arena, UMA_ALONE, __func__);
    return uma_end(&call, status ? status : reset(call.arena));
}

/* A page that never held a block may be resident too, as part of a huge page. */
static arena_status_t discard_unused_pages(uma_arena_t *arena)
{
    UMA_EACH_EXTENT (pages, arena, .none = UMA_USED)
        UMA_TRY(arena->backend->discard(&pages.segment->memory, uma_extent_offset(pages),
                                        uma_extent_bytes(pages)));
    UMA_EACH_EXTENT (pages, arena, .any = UMA_ONCE_USED, .none = UMA_USED) {
        if (arena->tracked)
            uma_reveal(uma_extent_address(pages), uma_extent_bytes(pages));
        uma_remove_from_sets(pages, UMA_ONCE_USED);
    }
    return ARENA_OK;
}

/* Discarding ends a debug arena's watch on a page, so it comes before the GPU gives the page up. */
static arena_status_t release_free_pages(uma_arena_t *arena)
{
    uma_verify_free_memory(arena);
    arena_status_t status = uma_wipe_free_pages_on_device(arena);
    if (!status && arena->backend->discard)
        status = discard_unused_pages(arena);
    if (!status)
        status = UMA_TRANSFER(arena, trim, arena->gpu->streams.own);
    if (status != ARENA_ERR_LOST)
        uma_poison_free_memory(arena);
    return status;
}

static arena_status_t trim(uma_arena_t *arena)
{
    UMA_TRY(uma_require_host(arena, "arena_trim"));
    UMA_TRY(uma_drain_stream_pool(arena));
    UMA_TRY(uma_is_on_trip(arena) ? ARENA_OK : uma_join_late_segments(arena, true));
    UMA_TRY(uma_restore_views(arena, uma_shrink_room(arena)));
    UMA_TRY(uma_release_empty_segments(arena, 0));
    uma_release_standbys(&arena->gpu->standbys, 0, UMA_CONTEXT_ALIVE);
    arena->pages->peak_demand = 0;
    UMA_TRY(release_free_pages(arena));
    uma_describe_to_tools(arena);
    return ARENA_OK;
}

arena_status_t arena_trim(arena_t *arena)
{
    uma_call_t call;
    const arena_status_t status = uma_begin_exclusive(&call, arena, UMA_ALONE, __func__);
    return uma_end(&call, status ? status : trim(call.arena));
}

arena_backend_t arena_backend(arena_t *arena)
{
    const uma_arena_t *state = uma_find_arena(arena, __func__);
    return state ? state->backend->id : ARENA_AUTO;
}

const char *arena_backend_reason(arena_t *arena)
{
    const uma_arena_t *state = uma_find_arena(arena, __func__);
    return state ? state->choice.reason : "not an arena";
}

int arena_device(arena_t *arena)
{
    const uma_arena_t *state = uma_find_arena(arena, __func__);
    return state ? state->choice.gpu.device : -1;
}
