/* The public block calls on the host. A small block comes from and goes to the thread's cache with
 * no lock and no atomic operation; everything else is a named slow path. */
#include <string.h>

#include "api/refusal.h"
#include "core/address_map.h"
#include "core/mistakes.h"
#include "debug/asked_size.h"
#include "debug/redzones.h"
#include "host/marks.h"
#include "host/quarantine.h"
#include "host/thread_cache.h"
#include "pages/placement.h"
#include "pages/promised.h"

#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define SLOW_PATH static __attribute__((noinline))
#define FAST_PATH static inline __attribute__((always_inline))

enum { LOOKED_UP_BYTES = 1024 };

/* uma_class_of for each number of grains up to LOOKED_UP_BYTES: a load beats a branch. */
#define TWICE(n) n, n
#define FOUR_TIMES(n) TWICE(n), TWICE(n)
#define EIGHT_TIMES(n) FOUR_TIMES(n), FOUR_TIMES(n)
#define FOUR_CLASSES(REPEAT, n) REPEAT(n), REPEAT((n) + 1), REPEAT((n) + 2), REPEAT((n) + 3)
static const uint8_t class_of_grains[LOOKED_UP_BYTES / UMA_GRAIN + 1] = {
    0,
    0,
    1,
    2,
    3,
    4,
    5,
    6,
    7,
    FOUR_CLASSES(TWICE, 8),
    FOUR_CLASSES(FOUR_TIMES, 12),
    FOUR_CLASSES(EIGHT_TIMES, 16)};

typedef struct request {
    size_t size;
    size_t capacity; /* at least the size; more when a block is likely to grow again */
    size_t alignment;
    bool zeroed;
} request_t;

FAST_PATH void *pop(uma_cache_t *cache, uint32_t size_class)
{
    void **top = uma_stack_top(cache, size_class);
    void *block = top[-1];
    if (LIKELY(block))
        uma_set_stack_top(cache, size_class, top - 1);
    return block;
}

/* Refuses the block that was freed last, so the commonest double free is caught at once. */
FAST_PATH bool push(uma_cache_t *cache, uint32_t size_class, void *block)
{
    void **top = uma_stack_top(cache, size_class);
    if (!LIKELY(top != cache->ceilings[size_class] && top[-1] != block))
        return false;
    *top = block;
    uma_set_stack_top(cache, size_class, top + 1);
    return true;
}

/* UMA_CLASSES or more unless the block lies in a small page of the host's in the cache's arena. */
FAST_PATH uint32_t cached_class_of(const uma_cache_t *cache, const void *block)
{
    const uint64_t size_class = uma_latest_label_of(block) - cache->first_label;
    return LIKELY(size_class < UMA_CLASSES) ? (uint32_t)size_class
                                            : uma_label_of(block) - cache->first_label;
}

/* ---- Allocating ---- */

static size_t padded_bytes(request_t request)
{
    return uma_round_up(uma_max(request.capacity, 1), uma_min(request.alignment, UMA_MAX_SMALL));
}

static bool is_small(request_t request)
{
    return request.capacity <= UMA_MAX_SMALL && request.alignment <= UMA_MAX_SMALL;
}

FAST_PATH uma_block_t pop_for(uma_cache_t *cache, request_t request)
{
    const uint32_t size_class = uma_class_of((uint32_t)padded_bytes(request));
    return (uma_block_t){pop(cache, size_class), uma_class_bytes(size_class), false};
}

static arena_status_t take(uma_arena_t *arena, uma_cache_t *cache, request_t request,
                           uma_block_t *block)
{
    if (arena->inspected)
        return uma_take_inspected(arena, request.size, request.capacity, request.alignment, block);
    if (cache)
        uma_enable_cache(cache);
    if (!cache || !is_small(request))
        return uma_take_block(arena, padded_bytes(request), request.alignment, block);
    const arena_status_t status =
        uma_refill_stack(cache, uma_class_of((uint32_t)padded_bytes(request)));
    *block = pop_for(cache, request);
    return status;
}

static arena_status_t take_under_lock(uma_arena_t *arena, uma_cache_t *cache, request_t request,
                                      uma_block_t *block)
{
    if (request.capacity > uma_min(arena->max_bytes, UMA_MAX_REQUEST))
        return uma_fail(ARENA_ERR_OUT_OF_MEMORY,
                        "a block of %s is past the max_bytes of %s, %s: check the size for "
                        "overflow, or raise max_bytes (ARENA_MAX_BYTES)",
                        UMA_BYTES(request.capacity), arena->title, UMA_BYTES(arena->max_bytes));
    uma_lock(arena);
    arena_status_t status = uma_require_may_allocate(arena);
    /* A few cached blocks could keep whole segments from being reused or given back. */
    if (!status && uma_large_block_needs_growth(arena, request.capacity))
        uma_drain_own_cache(arena);
    if (!status)
        status = take(arena, cache, request, block);
    if (status == ARENA_ERR_OUT_OF_MEMORY) {
        uma_drain_own_cache(arena);
        uma_drain_quarantine(arena);
        status = take(arena, cache, request, block);
    }
    if (status == ARENA_ERR_OUT_OF_MEMORY)
        uma_explain_refusal(arena, request.capacity);
    uma_unlock(arena);
    return status;
}

/* Publishes no failure, as the caller may have another way. *status says why the result is NULL. */
FAST_PATH void *try_to_allocate(arena_t *handle, request_t request, const char *function,
                                arena_status_t *status)
{
    uma_cache_t *cache = NULL;
    uma_arena_t *arena = uma_select_cache(handle, function, &cache);
    *status = arena ? ARENA_OK : ARENA_ERR_INVALID;
    uma_block_t block = {0};
    if (cache && is_small(request) && uma_cache_serves(cache, handle))
        block = pop_for(cache, request);
    if (arena && !block.address)
        *status = take_under_lock(arena, cache, request, &block);
    /* The slack too, or the escape scan would see stale pointers there. */
    if (block.address && request.zeroed && !block.is_zero)
        memset(block.address, 0, block.bytes);
    return block.address;
}

/* Takes no request_t, as passing one through memory would add half to a cached block's cost. */
SLOW_PATH void *allocate(arena_t *handle, size_t size, size_t alignment, bool zeroed,
                         const char *function)
{
    arena_status_t status;
    void *block =
        try_to_allocate(handle, (request_t){size, size, alignment, zeroed}, function, &status);
    return block ? block : uma_null_because(status);
}

FAST_PATH void *pop_small(const arena_t *handle, size_t size, uint32_t *size_class)
{
    uma_cache_t *cache = uma_quick_cache();
    if (!LIKELY(size <= LOOKED_UP_BYTES && uma_cache_serves(cache, handle)))
        return NULL;
    *size_class = class_of_grains[(size + UMA_GRAIN - 1) / UMA_GRAIN];
    return pop(cache, *size_class);
}

SLOW_PATH void *allocate_plain(arena_t *handle, size_t size)
{
    return allocate(handle, size, UMA_GRAIN, false, "arena_alloc");
}

void *arena_alloc(arena_t *arena, size_t size)
{
    uint32_t size_class;
    void *block = pop_small(arena, size, &size_class);
    return LIKELY(block) ? block : allocate_plain(arena, size);
}

static bool is_valid_alignment(size_t alignment)
{
    if (alignment - 1 < UMA_MAX_SEGMENT_ALIGNMENT && !(alignment & (alignment - 1)))
        return true;
    uma_fail(ARENA_ERR_INVALID, "an alignment of %zu is not a power of two up to 1 GiB: use one",
             alignment);
    return false;
}

void *arena_aligned_alloc(arena_t *arena, size_t alignment, size_t size)
{
    if (!is_valid_alignment(alignment))
        return uma_null_because(ARENA_ERR_INVALID);
    return allocate(arena, size, alignment, false, __func__);
}

void *arena_aligned_calloc(arena_t *arena, size_t alignment, size_t count, size_t size)
{
    size_t total;
    if (!is_valid_alignment(alignment))
        return uma_null_because(ARENA_ERR_INVALID);
    if (__builtin_mul_overflow(count, size, &total))
        return uma_null_because(uma_fail(ARENA_ERR_OUT_OF_MEMORY,
                                         "%zu elements of %zu bytes overflow a size_t: check the "
                                         "count, which may be negative",
                                         count, size));
    uint32_t size_class = 0;
    void *block = alignment <= UMA_GRAIN ? pop_small(arena, total, &size_class) : NULL;
    if (LIKELY(block))
        return memset(block, 0, uma_class_bytes(size_class));
    return allocate(arena, total, alignment, true, "arena_calloc");
}

void *arena_calloc(arena_t *arena, size_t count, size_t size)
{
    return arena_aligned_calloc(arena, UMA_GRAIN, count, size);
}

void *arena_memdup(arena_t *arena, const void *bytes, size_t size)
{
    if (!bytes && size)
        return uma_null_because(
            uma_fail(ARENA_ERR_INVALID, "there is nothing to copy at NULL: pass a valid pointer"));
    char *block = size <= UMA_MAX_SMALL ? arena_calloc(arena, 1, size) : arena_alloc(arena, size);
    if (block && size)
        memcpy(block, bytes, size);
    if (block && size > UMA_MAX_SMALL)
        memset(block + size, 0, arena_usable_size(arena, block) - size);
    return block;
}

char *arena_strdup(arena_t *arena, const char *text)
{
    return arena_memdup(arena, text, text ? strlen(text) + 1 : 1);
}

/* ---- Freeing ---- */

static void give(uma_arena_t *arena, uma_cache_t *cache, void *block)
{
    const uint32_t size_class = cache ? cached_class_of(cache, block) : UMA_CLASSES;
    if (arena->inspected) {
        uma_give_inspected(arena, block);
    } else if (size_class >= UMA_CLASSES || uma_host_is_shut_out(arena)) {
        uma_give_block(arena, block, ARENA_ON_HOST);
    } else {
        uma_enable_cache(cache);
        uma_make_stack_space(cache, size_class);
        if (!push(cache, size_class, block))
            uma_block_mistake(arena, UMA_NOT_LIVE, ARENA_ON_HOST, block);
    }
}

FAST_PATH bool push_small(uma_cache_t *cache, const arena_t *handle, void *block)
{
    const uint32_t size_class = cached_class_of(cache, block);
    return LIKELY(size_class < UMA_CLASSES && uma_cache_serves(cache, handle)) &&
           push(cache, size_class, block);
}

SLOW_PATH void release_slowly(arena_t *handle, void *block)
{
    uma_cache_t *cache = NULL;
    uma_arena_t *arena = uma_select_cache(handle, "arena_free", &cache);
    if (!arena) {
        uma_raise(ARENA_ERR_BAD_FREE, uma_error_cause());
    } else if (!cache || !push_small(cache, handle, block)) {
        uma_lock(arena);
        if (!arena->lost)
            give(arena, cache, block);
        uma_unlock(arena);
    }
}

/* A mark is not cached, so it goes by the handle that a hand-over leaves in place. */
SLOW_PATH void release(arena_t *handle, void *block)
{
    const uma_cache_t *cache = uma_quick_cache();
    const bool is_marked = uma_label_of(block) - cache->first_label == UMA_MARKED_LABEL &&
                           atomic_load_explicit(&cache->handle, memory_order_relaxed) == handle &&
                           handle && uma_add_mark(uma_segment_of(block), block);
    if (!is_marked && block)
        release_slowly(handle, block);
}

void arena_free(arena_t *arena, void *block)
{
    if (!LIKELY(push_small(uma_quick_cache(), arena, block)))
        release(arena, block);
}

/* ---- Sizes and resizing ---- */

/* The size of the host's block that starts here, or 0 if there is none or finding it takes the
 * lock. What is read here stays fixed while the block lives. */
FAST_PATH size_t quick_size(const arena_t *handle, const void *block)
{
    const uma_cache_t *cache = uma_quick_cache();
    if (!LIKELY(uma_cache_serves(cache, handle)))
        return 0;
    const uint32_t size_class = cached_class_of(cache, block);
    if (size_class < UMA_CLASSES) {
        const uint32_t bytes = uma_class_bytes(size_class), offset = uma_offset_in_page(block);
        const bool starts_block = uma_blocks_in(size_class, offset) * bytes == offset;
        return LIKELY(starts_block && offset + bytes <= UMA_PAGE_BYTES) ? bytes : 0;
    }
    const uma_segment_t *segment =
        uma_offset_in_page(block) ? NULL : uma_own_segment_of(cache->arena, block);
    if (!segment || cache->arena->pages->has_promises)
        return 0;
    const uma_page_t *page = &segment->pages[uma_page_of(segment, block)];
    return page->role == UMA_RUN_HEAD ? (size_t)page->pages << UMA_PAGE_SHIFT : 0;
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
    arena_status_t status = uma_look_up_anywhere(state, block, &found);
    if (!status && found.bytes)
        status = uma_find_size(state, block, &found, &size);
    uma_unlock(state);
    return uma_publish_failure(status) ? 0 : size;
}

static bool suits(size_t block_bytes, size_t size)
{
    return size <= block_bytes && (size >= block_bytes / 2 || block_bytes == UMA_GRAIN);
}

/* If the block must be copied, *resized stays NULL and *held says how much to copy. */
static arena_status_t resize_in_place(uma_arena_t *arena, void *block, size_t size, size_t *held,
                                      void **resized)
{
    uma_found_t found;
    arena_status_t status = uma_require_may_allocate(arena);
    if (!status)
        status = uma_look_up_anywhere(arena, block, &found);
    if (status)
        return status;
    if (!found.bytes)
        return uma_block_mistake(arena, found.misuse, ARENA_ON_HOST, block);
    if (arena->inspected)
        *resized = uma_resize_inspected(arena, block, &found, size) ? block : NULL;
    else if (size <= arena->max_bytes)
        *resized = suits(found.bytes, size) ? block : uma_resize_run(arena, block, size);
    if (*resized)
        block = *resized;
    *held = uma_requested_size(arena, block, found.bytes);

    if (*resized || size <= *held)
        uma_end_promise(arena, block, found.bytes);
    return ARENA_OK;
}

SLOW_PATH void *resize(arena_t *handle, void *block, size_t size)
{
    static const char function[] = "arena_realloc";
    uma_cache_t *cache = NULL;
    uma_arena_t *arena = uma_select_cache(handle, function, &cache);
    if (!arena)
        return uma_null_because(ARENA_ERR_INVALID);
    size_t held = quick_size(handle, block);
    if (!held || held > UMA_MAX_SMALL) {
        void *resized = NULL;
        uma_lock(arena);
        const arena_status_t status = resize_in_place(arena, block, size, &held, &resized);
        uma_unlock(arena);
        if (status || resized)
            return status ? uma_null_because(status) : resized;
    }

    /* Growth by half keeps the copying linear. */
    request_t request = {size, size > held ? uma_max(size, held + held / 2) : size, UMA_GRAIN,
                         false};
    arena_status_t status;
    void *moved = try_to_allocate(handle, request, function, &status);
    if (!moved && request.capacity > size) {
        request.capacity = size;
        moved = try_to_allocate(handle, request, function, &status);
    }
    if (!moved)
        return size <= held ? block : uma_null_because(status);
    memcpy(moved, block, uma_min(held, size));
    arena_free(handle, block);
    return moved;
}

void *arena_realloc(arena_t *arena, void *block, size_t size)
{
    const size_t held = quick_size(arena, block);
    if (LIKELY(held && suits(held, size)))
        return block;
    return block ? resize(arena, block, size) : arena_alloc(arena, size);
}
