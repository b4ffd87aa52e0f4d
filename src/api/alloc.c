/* The public block calls on the host. Each tries three ways in turn: the thread's stack of blocks
 * (host/quick.h), its cache and shard without the arena's lock, and then the lock. */
#include "api/alloc.h"

#include <stdlib.h>
#include <string.h>

#include "api/refusal.h"
#include "api/stream_pool.h"
#include "core/mistakes.h"
#include "core/origins.h"
#include "debug/asked_size.h"
#include "debug/redzones.h"
#include "host/marks.h"
#include "host/quarantine.h"
#include "host/quick.h"
#include "host/supply.h"
#include "host/zeroing.h"
#include "pages/promised.h"

#define SLOW_PATH static __attribute__((noinline))

/* The public function that the program called, and from where. */
typedef struct entry {
    const char *name;
    uma_caller_t caller;
    const void *place;
} entry_t;

UMA_FAST_PATH entry_t by_hook(const void *place)
{
    return (entry_t){"umarena_malloc", UMA_BY_HOOK, place};
}

UMA_FAST_PATH entry_t by_name(const char *function, const void *place)
{
    return (entry_t){function, UMA_BY_NAME, place};
}

typedef struct request {
    size_t size;
    size_t capacity; /* at least the size; more when a block is likely to grow again */
    size_t alignment;
    entry_t entry;
} request_t;

/* A block, or why there is none. No failure is published yet, as there may be another way. */
typedef struct result {
    uma_block_t block;
    uma_arena_t *arena;
    arena_status_t status;
} result_t;

/* ---- Allocating ---- */

UMA_FAST_PATH size_t padded_bytes(size_t capacity, size_t alignment)
{
    return uma_round_up(uma_max(capacity, 1), uma_min(alignment, UMA_MAX_SMALL));
}

UMA_FAST_PATH uma_block_t take_from_cache(uma_cache_t *cache, uma_caller_t caller,
                                          const arena_t *handle, size_t capacity, size_t alignment)
{
    const bool is_admitted = uma_key_admits(uma_enter_cache(cache), caller, handle);
    const uint32_t size_class =
        is_admitted && capacity <= UMA_MAX_REQUEST
            ? uma_host_class_of(padded_bytes(capacity, alignment), alignment)
            : UMA_NO_CLASS;
    uma_block_t block = {0};
    if (size_class != UMA_NO_CLASS) {
        uma_slot_t slot = uma_pop(&cache->stacks[size_class]);
        if (!slot.block)
            slot = uma_refill_from_shard(cache, size_class);
        if (slot.block)
            block = uma_hand_out(slot, size_class);
    } else if (is_admitted && alignment <= UMA_PAGE_BYTES) {
        block = uma_take_kept_run(cache, capacity);
    }
    uma_leave_cache(cache);
    return block;
}

static arena_status_t take(uma_arena_t *arena, uma_cache_t *cache, const request_t *request,
                           uma_block_t *block)
{
    if (!arena->inspected)
        return uma_take_block(arena, cache, padded_bytes(request->capacity, request->alignment),
                              request->alignment, block);
    const arena_status_t status = uma_take_inspected(
        arena, request->size, request->capacity, request->alignment, request->entry.place, block);
    if (status != ARENA_ERR_OUT_OF_MEMORY)
        return status;
    uma_drain_quarantine(arena);
    return uma_take_inspected(arena, request->size, request->capacity, request->alignment,
                              request->entry.place, block);
}

bool uma_cuda_is_out_of_reach(void)
{
    return uma_cuda.is_out_of_reach && uma_cuda.is_out_of_reach();
}

void *uma_allocate_from_libc(size_t alignment, size_t size)
{
    void *block = NULL;
    if (alignment <= UMA_GRAIN)
        return calloc(1, uma_max(size, 1));
    return posix_memalign(&block, alignment, uma_max(size, 1)) ? NULL : memset(block, 0, size);
}

/* Where CUDA cannot be called, as in a stream callback or at exit, or the arena is lost, a block
 * from libc serves a hook better than NULL. */
SLOW_PATH result_t take_under_lock(const arena_t *handle, const request_t *request)
{
    uma_cache_t *cache = NULL;
    uma_arena_t *arena = uma_select_cache(handle, request->entry.name, &cache);
    result_t result = {.arena = arena, .status = ARENA_ERR_INVALID};
    if (!arena)
        return result;
    result.status = uma_require_size_fits(arena, request->capacity);
    if (result.status)
        return result;
    uma_lock(arena);
    result.status = uma_require_may_allocate(arena, request->entry.caller);
    if (!result.status)
        result.status = take(arena, cache, request, &result.block);
    if (result.status == ARENA_ERR_OUT_OF_MEMORY && uma_wait_for_pending_blocks(arena))
        result.status = take(arena, cache, request, &result.block);
    if (result.status == ARENA_ERR_OUT_OF_MEMORY)
        uma_explain_refusal(arena, request->capacity);
    const bool is_lost = arena->lost != NULL;
    uma_unlock(arena);

    if (result.status && request->entry.caller == UMA_BY_HOOK &&
        (is_lost || uma_cuda_is_out_of_reach()))
        result.block = (uma_block_t){uma_allocate_from_libc(request->alignment, request->size),
                                     request->size, true};
    return result;
}

UMA_FAST_PATH result_t try_to_allocate(const arena_t *handle, size_t size, size_t capacity,
                                       size_t alignment, entry_t entry)
{
    uma_cache_t *cache = uma_find_cache(handle);
    if (UMA_LIKELY(cache)) {
        const uma_block_t block = take_from_cache(cache, entry.caller, handle, capacity, alignment);
        if (UMA_LIKELY(block.address))
            return (result_t){block, cache->arena, ARENA_OK};
    }
    return take_under_lock(handle, &(request_t){size, capacity, alignment, entry});
}

/* From `kept` to the block's end: the slack too, or the escape scan would see stale pointers there.
 */
UMA_FAST_PATH void fill(const result_t *result, size_t kept, uma_contents_t contents)
{
    const uma_block_t *block = &result->block;
    if (contents == UMA_ANY_CONTENTS || block->is_zero || kept >= block->bytes ||
        (contents == UMA_HOOKS_CONTENTS && result->arena->unzeroed))
        return;
    uma_zero_bytes(result->arena, block->address + kept, block->bytes - kept);
}

UMA_FAST_PATH void *allocate(const arena_t *handle, size_t size, size_t alignment,
                             uma_contents_t contents, entry_t entry)
{
    const result_t result = try_to_allocate(handle, size, size, alignment, entry);
    if (!UMA_LIKELY(result.block.address))
        return uma_null_because(result.status);
    fill(&result, 0, contents);
    return result.block.address;
}

SLOW_PATH void *allocate_plain(const arena_t *handle, size_t size, const void *place)
{
    return allocate(handle, size, UMA_GRAIN, UMA_ANY_CONTENTS, by_name("arena_alloc", place));
}

SLOW_PATH void *allocate_array(const arena_t *handle, size_t alignment, size_t count, size_t size,
                               uma_contents_t contents, entry_t entry)
{
    size_t total;
    if (alignment - 1 >= UMA_MAX_SEGMENT_ALIGNMENT || alignment & (alignment - 1))
        return uma_null_because(
            uma_fail(ARENA_ERR_INVALID,
                     "an alignment of %zu is not a power of two up to 1 GiB: use one", alignment));
    if (__builtin_mul_overflow(count, size, &total))
        return uma_null_because(uma_fail(ARENA_ERR_OUT_OF_MEMORY,
                                         "%zu elements of %zu bytes overflow a size_t: check the "
                                         "count, which may be negative",
                                         count, size));
    return allocate(handle, total, alignment, contents, entry);
}

void *arena_alloc(arena_t *arena, size_t size)
{
    void *block = uma_quick_take(UMA_BY_NAME, arena, size, UMA_ANY_CONTENTS);
    return UMA_LIKELY(block) ? block : allocate_plain(arena, size, UMA_CALLERS_PLACE);
}

UMA_FAST_PATH void *allocate_by_name(const arena_t *handle, size_t alignment, size_t count,
                                     size_t size, uma_contents_t contents, const char *function,
                                     const void *place)
{
    void *block =
        uma_quick_take(UMA_BY_NAME, handle, uma_quick_bytes(alignment, count, size), contents);
    return UMA_LIKELY(block)
               ? block
               : allocate_array(handle, alignment, count, size, contents, by_name(function, place));
}

void *arena_aligned_alloc(arena_t *arena, size_t alignment, size_t size)
{
    return allocate_by_name(arena, alignment, 1, size, UMA_ANY_CONTENTS, __func__,
                            UMA_CALLERS_PLACE);
}

void *arena_aligned_calloc(arena_t *arena, size_t alignment, size_t count, size_t size)
{
    return allocate_by_name(arena, alignment, count, size, UMA_ZEROES, __func__, UMA_CALLERS_PLACE);
}

void *arena_calloc(arena_t *arena, size_t count, size_t size)
{
    return allocate_by_name(arena, UMA_GRAIN, count, size, UMA_ZEROES, __func__, UMA_CALLERS_PLACE);
}

void *uma_allocate_for_hook(arena_t *arena, size_t alignment, size_t count, size_t size,
                            uma_contents_t contents, const void *place)
{
    void *block = allocate_array(arena, alignment, count, size, contents, by_hook(place));
    uma_set_cache_for_hooks(uma_find_cache(arena));
    return block;
}

void *uma_allocate_for_any_owner(arena_t *arena, size_t alignment, size_t size, const void *place)
{
    return allocate_array(arena, alignment, 1, size, UMA_ANY_CONTENTS,
                          (entry_t){"arena_alloc_async", UMA_BY_HOOK, place});
}

static void *duplicate(arena_t *arena, const void *bytes, size_t size, const void *place)
{
    if (!bytes && size)
        return uma_null_because(
            uma_fail(ARENA_ERR_INVALID, "there is nothing to copy at NULL: pass a valid pointer"));
    const result_t result =
        try_to_allocate(arena, size, size, UMA_GRAIN, by_name("arena_memdup", place));
    if (!result.block.address)
        return uma_null_because(result.status);
    fill(&result, size, UMA_ZEROES);
    return size ? memcpy(result.block.address, bytes, size) : result.block.address;
}

void *arena_memdup(arena_t *arena, const void *bytes, size_t size)
{
    return duplicate(arena, bytes, size, UMA_CALLERS_PLACE);
}

char *arena_strdup(arena_t *arena, const char *text)
{
    return duplicate(arena, text, text ? strlen(text) + 1 : 1, UMA_CALLERS_PLACE);
}

/* ---- Freeing ---- */

SLOW_PATH void report(uma_arena_t *arena, uma_bad_free_t bad)
{
    uma_lock(arena);
    uma_block_mistake(arena, bad.misuse, ARENA_ON_HOST, bad.address);
    uma_unlock(arena);
}

static void give(uma_arena_t *arena, uma_cache_t *cache, void *block)
{
    if (uma_is_in_stream_pool(arena->pool, block)) {
        uma_block_mistake(arena, UMA_NOT_LIVE, ARENA_ON_HOST, block);
        return;
    }
    if (arena->inspected) {
        uma_give_inspected(arena, block);
        return;
    }
    uma_bad_free_t bad = {0};
    if (cache)
        uma_enable_cache(cache);
    if (!cache || !uma_free_through_cache(cache, block, &bad))
        uma_give_block(arena, block, ARENA_ON_HOST);
    else if (bad.address)
        uma_block_mistake(arena, bad.misuse, ARENA_ON_HOST, bad.address);
}

SLOW_PATH void release_under_lock(const arena_t *handle, void *block)
{
    uma_cache_t *cache = NULL;
    uma_arena_t *arena = uma_select_cache(handle, "arena_free", &cache);
    if (!arena) {
        uma_raise(ARENA_ERR_BAD_FREE, uma_error_cause());
        return;
    }
    uma_lock(arena);
    if (!arena->lost)
        give(arena, cache, block);
    uma_unlock(arena);
}

UMA_FAST_PATH bool give_to_cache(uma_cache_t *cache, void *block)
{
    uma_bad_free_t bad = {0};
    const bool is_done =
        uma_enter_cache(cache) != &uma_no_handle && uma_free_through_cache(cache, block, &bad);
    uma_leave_cache(cache);
    if (!UMA_LIKELY(!bad.address))
        report(cache->arena, bad);
    return is_done;
}

SLOW_PATH void release(const arena_t *handle, void *block)
{
    if (!block)
        return;
    const uma_cache_t *former = uma_this_thread()->latest;
    uma_cache_t *cache = uma_find_cache(handle);
    /* A thread that uses several arenas comes here at each change, with nothing rare to do. */
    if (cache && cache != former && uma_quick_give(UMA_BY_NAME, handle, block))
        return;
    if (!cache || !give_to_cache(cache, block))
        release_under_lock(handle, block);
}

bool uma_give_for_hook(void *block)
{
    return give_to_cache(uma_this_thread()->for_hooks, block);
}

void arena_free(arena_t *arena, void *block)
{
    if (!UMA_LIKELY(uma_quick_give(UMA_BY_NAME, arena, block)))
        release(arena, block);
}

/* ---- Sizes and resizing ---- */

UMA_FAST_PATH size_t quick_size(const arena_t *handle, const void *block)
{
    const uma_cache_t *cache = uma_find_cache(handle);
    return UMA_LIKELY(cache && !uma_cache_serves(cache, (const void *)&uma_no_handle))
               ? uma_quick_size(cache, block)
               : 0;
}

/* Knows of the kernels' blocks that this thread has freed. */
static arena_status_t look_up(uma_arena_t *arena, uma_cache_t *cache, const void *block,
                              uma_found_t *found)
{
    if (cache)
        uma_set_waiting_marks(cache);
    if (cache && !arena->inspected)
        uma_enable_cache(cache);
    return uma_look_up_anywhere(arena, block, found);
}

size_t arena_usable_size(arena_t *arena, const void *block)
{
    size_t size = quick_size(arena, block);
    if (size)
        return size;
    uma_cache_t *cache = NULL;
    uma_arena_t *state = block ? uma_select_cache(arena, __func__, &cache) : NULL;
    if (!state)
        return 0;
    uma_found_t found;
    uma_lock(state);
    arena_status_t status = look_up(state, cache, block, &found);
    if (!status && found.bytes)
        status = uma_find_size(state, block, &found, &size);
    uma_unlock(state);
    return uma_publish_failure(status) ? 0 : size;
}

/* If the block must be copied, *resized gets no address. *held says how much of it was in use. */
static arena_status_t resize_in_place(uma_arena_t *arena, uma_cache_t *cache, char *block,
                                      size_t size, entry_t entry, size_t *held,
                                      uma_block_t *resized)
{
    uma_found_t found;
    uma_segment_t *segment = uma_own_segment_of(arena, block);
    const arena_side_t owner =
        segment && uma_host_is_shut_out(arena) ? uma_owner_at(segment, block) : ARENA_ON_HOST;
    UMA_TRY(uma_require_may_allocate(arena, owner == ARENA_ON_DEVICE ? UMA_BY_NAME : entry.caller));
    UMA_TRY(look_up(arena, cache, block, &found));
    if (!found.bytes)
        return uma_block_mistake(arena, found.misuse, ARENA_ON_HOST, block);
    /* A shared block moves, as the caller is about to write to it. */
    if (owner == ARENA_ON_BOTH)
        return uma_find_size(arena, block, &found, held);
    *held = uma_requested_size(arena, block, found.bytes);
    if (arena->inspected)
        *resized = (uma_block_t){
            uma_resize_inspected(arena, block, &found, size, entry.place) ? block : NULL,
            arena->seal_flags ? size : found.bytes, false};
    else if (size <= arena->max_bytes && uma_size_suits(found.bytes, size))
        *resized = (uma_block_t){block, found.bytes, false};
    else if (size <= arena->max_bytes)
        *resized = (uma_block_t){uma_resize_run(arena, block, size),
                                 uma_round_up(size, UMA_PAGE_BYTES), false};

    if (resized->address || size <= *held)
        uma_end_promise(arena, resized->address ? resized->address : block, found.bytes);
    return ARENA_OK;
}

void *uma_resize_block(arena_t *handle, void *block, size_t size, uma_contents_t contents,
                       const void *place)
{
    const entry_t entry =
        contents == UMA_HOOKS_CONTENTS ? by_hook(place) : by_name("arena_realloc", place);
    size_t held = quick_size(handle, block);
    if (held && uma_size_suits(held, size))
        return block;
    /* Only a run can change its size where it lies. */
    if (held % UMA_PAGE_BYTES == 0) {
        uma_cache_t *cache = NULL;
        result_t result = {.arena = uma_select_cache(handle, entry.name, &cache)};
        if (!result.arena)
            return uma_null_because(ARENA_ERR_INVALID);
        uma_lock(result.arena);
        result.status =
            resize_in_place(result.arena, cache, block, size, entry, &held, &result.block);
        uma_unlock(result.arena);
        if (result.status)
            return uma_null_because(result.status);
        if (result.block.address) {
            fill(&result, held, contents);
            return result.block.address;
        }
    }

    /* Growth by half keeps the copying linear. */
    const size_t capacity = size > held ? uma_max(size, held + held / 2) : size;
    result_t result = try_to_allocate(handle, size, capacity, UMA_GRAIN, entry);
    if (!result.block.address && capacity > size)
        result = take_under_lock(handle, &(request_t){size, size, UMA_GRAIN, entry});
    if (!result.block.address)
        return size <= held ? block : uma_null_because(result.status);
    memcpy(result.block.address, block, uma_min(held, size));
    fill(&result, uma_min(held, size), contents);
    arena_free(handle, block);
    return result.block.address;
}

void *arena_realloc(arena_t *arena, void *block, size_t size)
{
    if (UMA_LIKELY(uma_quickly_suits(UMA_BY_NAME, arena, block, size)))
        return block;
    return block ? uma_resize_block(arena, block, size, UMA_ANY_CONTENTS, UMA_CALLERS_PLACE)
                 : allocate_plain(arena, size, UMA_CALLERS_PLACE);
}
