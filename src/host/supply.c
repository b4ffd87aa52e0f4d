#include "host/supply.h"

#include <errno.h>
#include <stdlib.h>
#include <time.h>

#include "host/huge_pages.h"
#include "host/thread_cache.h"
#include "pages/holes.h"
#include "pages/placement.h"
#include "platform/all_threads.h"
#include "platform/sanitizers.h"

enum {
    CACHE_LINE = 64,
    SHARDS_PER_CORE = 4,
    MANY_OPEN_UNITS = 16,
    RESPITE_NS = 10 * 1000 * 1000,
    /* In pages, of which 16 make a MiB. */
    LARGEST_STOCK = 256,
    FEW_IDLE_PAGES = 16, /* not worth a raid */
    MOST_SPARED_PAGES = 4096,
    LARGE_ARENA = 4096,
};

/* What a request is about to do, unless a raid helps it. */
typedef enum need { TO_TOUCH_PAGES, TO_GROW, TO_FAIL } need_t;

/* ---- The shards ---- */

static uma_shard_t *add_shard(uma_host_state_t *host, uma_shard_t *shard)
{
    *shard = (uma_shard_t){.lock = UMA_MUTEX(UMA_SHARD_RANK), .number = (uint8_t)host->shard_end};
    return host->shards[host->shard_end++] = shard;
}

void uma_create_shards(uma_arena_t *arena)
{
    uma_prepare_classes();
    arena->host->marks_lock = (uma_mutex_t)UMA_MUTEX(UMA_SHARD_RANK);
    arena->host->shard_end = UMA_COMMON_SHARD;
    add_shard(arena->host, &arena->host->common_shard);
    add_shard(arena->host, &arena->host->late_shard);
}

void uma_destroy_shards(uma_arena_t *arena)
{
    UMA_EACH_SHARD (shard, arena) {
        pthread_mutex_destroy(&shard->lock.native);
        if (shard->number > UMA_LATE_SHARD)
            free(shard);
    }
}

uma_shard_t *uma_move_into_shard(uma_arena_t *arena)
{
    uma_host_state_t *host = arena->host;
    uma_shard_t *best = &host->common_shard;
    UMA_EACH_SHARD (shard, arena)
        if (shard->residents < best->residents && shard != &host->late_shard)
            best = shard;
    if (best->residents && host->shard_end < UMA_MAX_SHARDS &&
        host->shard_end - UMA_LATE_SHARD < SHARDS_PER_CORE * uma_core_count()) {
        const int saved_errno = errno;
        uma_shard_t *made = aligned_alloc(CACHE_LINE, uma_round_up(sizeof *made, CACHE_LINE));
        errno = saved_errno;
        if (made)
            best = add_shard(host, made);
    }
    best->residents++;
    return best;
}

/* ---- Pages and holes ---- */

bool uma_use_pages(uma_arena_t *arena, uma_extent_t hole, uma_extent_t pages)
{
    const bool is_zero = arena->backend->starts_zeroed && !uma_in_sets(pages, UMA_ONCE_USED);
    uma_consider_huge_pages(arena, pages);
    uma_take_from_hole(arena, hole, pages);
    uma_add_to_sets(pages, UMA_HOST_USED | UMA_ONCE_USED);
    if (arena->tracked)
        uma_conceal(uma_extent_address(pages), uma_extent_bytes(pages));
    return is_zero;
}

void uma_return_pages(uma_arena_t *arena, uma_extent_t pages)
{
    if (uma_host_is_shut_out(arena) && !uma_in_sets(pages, UMA_LATE))
        uma_add_to_sets(pages, UMA_JUST_FREED);
    uma_remove_from_sets(pages, UMA_HOST_USED | UMA_LATE);
    uma_add_hole(arena, pages);
}

void uma_return_spare(uma_arena_t *arena, uma_shard_t *shard, uma_unit_t *head)
{
    const uma_extent_t pages = uma_remove_from_shard(shard, head);
    /* A sanitizer's shadow has changed even so. */
    if (head->is_zero && !arena->tracked)
        uma_remove_from_sets(pages, UMA_ONCE_USED);
    uma_return_pages(arena, pages);
}

void uma_return_idle_pages_of(uma_arena_t *arena, uma_shard_t *shard)
{
    if (!uma_idle_pages(shard))
        return;
    uma_lock_shard(shard);
    uma_close_empty_units(shard);
    while (uma_has_spare(&shard->spare, 1))
        uma_return_spare(arena, shard, uma_shortest_spare(&shard->spare, 1));
    uma_unlock_shard(shard);
}

void uma_return_idle_pages(uma_arena_t *arena)
{
    UMA_EACH_SHARD (shard, arena)
        uma_return_idle_pages_of(arena, shard);
}

/* ---- Raids ---- */

static uint64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

/* Threads that fill and empty their heaps out of step would raid each other for ever. So a shard
 * that is at work again soon after a raid is spared, and each ends up with the pages it needs. */
static bool may_raid(uma_shard_t *shard, need_t need)
{
    const uint64_t now = now_ns();
    uma_lock_shard(shard);
    const bool is_spared = need != TO_FAIL && shard->was_used &&
                           now - shard->raided_at < RESPITE_NS &&
                           uma_idle_pages(shard) <= MOST_SPARED_PAGES;
    if (!is_spared) {
        shard->was_used = false;
        shard->raided_at = now;
    }
    uma_unlock_shard(shard);
    return !is_spared;
}

/* `own` is the shard that the pages are for, if any. A run of no shard is worth a raid on all. */
static void raid_idle_pages(uma_arena_t *arena, const uma_shard_t *own, need_t need)
{
    UMA_EACH_SHARD (shard, arena) {
        const size_t few = need == TO_TOUCH_PAGES ? uma_max(shard->pages / 4, FEW_IDLE_PAGES) : 0;
        if (uma_idle_pages(shard) > few && (shard == own || !shard->residents ||
                                            (!own && need == TO_GROW) || may_raid(shard, need)))
            uma_return_idle_pages_of(arena, shard);
    }
}

static bool has_open_units(uma_shard_t *shard, uint32_t size_class, size_t count)
{
    uma_lock_shard(shard);
    for (const uma_unit_t *unit = shard->lists[size_class].open; unit && count; unit = unit->next)
        count--;
    uma_unlock_shard(shard);
    return !count;
}

/* Only the holder of the arena's lock ever has two shards locked, so any order would do. A fixed
 * one keeps ThreadSanitizer from warning the program. */
static void move_open_units(uma_shard_t *from, uma_shard_t *to, uint32_t size_class)
{
    const bool from_is_first = from->number < to->number;
    uma_lock_shard(from_is_first ? from : to);
    uma_mutex_lock_beside_equals(from_is_first ? &to->lock : &from->lock);
    while (from->lists[size_class].open)
        uma_move_unit(from->lists[size_class].open, from, to);
    uma_unlock_shard(to);
    uma_unlock_shard(from);
}

/* Takes over the free blocks that another shard has among its live ones. Whoever frees those live
 * ones then needs this shard's lock, so a shard with a resident is left alone if possible. */
static bool raid_open_units(uma_arena_t *arena, uma_shard_t *own, uint32_t size_class, need_t need)
{
    if (uma_classes[size_class].blocks == 1)
        return false;
    UMA_EACH_SHARD (shard, arena) {
        if (shard == own || (shard->residents && need == TO_TOUCH_PAGES))
            continue;
        if (has_open_units(shard, size_class, need == TO_FAIL ? 1 : MANY_OPEN_UNITS) &&
            (!shard->residents || may_raid(shard, need))) {
            move_open_units(shard, own, size_class);
            return true;
        }
    }
    return false;
}

/* ---- Requests ---- */

typedef struct request {
    uma_shard_t *shard; /* NULL for a run of no shard */
    uint32_t size_class;
    size_t pages, alignment;
    void **blocks;
    size_t wanted, taken;
} request_t;

static bool take_blocks(request_t *request)
{
    if (request->shard)
        request->taken = uma_take_from_shard(request->shard, request->size_class, request->blocks,
                                             request->wanted);
    return request->taken != 0;
}

/* Returns whether the request has got its blocks, with no new page. */
static bool raid(uma_arena_t *arena, request_t *request, need_t need)
{
    if (need != TO_TOUCH_PAGES) {
        uma_drain_caches(arena);
        if (take_blocks(request))
            return true;
    }
    if (request->shard && raid_open_units(arena, request->shard, request->size_class, need) &&
        take_blocks(request))
        return true;
    raid_idle_pages(arena, request->shard, need);
    return false;
}

/* Leaves *pages without a segment if a raid has brought blocks instead. */
static arena_status_t find_pages(uma_arena_t *arena, request_t *request, uma_extent_t *hole,
                                 uma_extent_t *pages)
{
    *pages = (uma_extent_t){0};
    *hole = uma_fitting_hole(arena, request->pages, request->alignment);
    if (!hole->segment || !uma_is_warm(*hole, request->pages, request->alignment)) {
        if (raid(arena, request, TO_TOUCH_PAGES))
            return ARENA_OK;
        if (!hole->segment &&
            !uma_fitting_hole(arena, request->pages, request->alignment).segment &&
            raid(arena, request, TO_GROW))
            return ARENA_OK;
    }
    const arena_status_t status =
        uma_place_pages(arena, request->pages, request->alignment, hole, pages);
    if (status != ARENA_ERR_OUT_OF_MEMORY)
        return status;
    *pages = (uma_extent_t){0};
    return raid(arena, request, TO_FAIL)
               ? ARENA_OK
               : uma_place_pages(arena, request->pages, request->alignment, hole, pages);
}

/* Thrift adds about a quarter to a large block's time, and a small heap has little to save. */
static bool is_memory_dear(const uma_arena_t *arena)
{
    return arena->pages->committed >= uma_min(LARGE_ARENA, arena->max_bytes / 2 >> UMA_PAGE_SHIFT);
}

/* Pages beyond the request save trips to the arena's lock, but a huge page makes them resident. */
static size_t stock_for(const uma_arena_t *arena, const uma_shard_t *shard)
{
    return uma_min(shard->pages / (is_memory_dear(arena) ? 128 : 32), LARGEST_STOCK);
}

arena_status_t uma_supply_blocks(uma_arena_t *arena, uma_shard_t *shard, uint32_t size_class,
                                 bool stocks_up, void **blocks, size_t *count)
{
    request_t request = {shard, size_class, uma_classes[size_class].pages, 1, blocks, *count, 0};
    uma_extent_t hole, pages = {0};
    const arena_status_t status =
        take_blocks(&request) ? ARENA_OK : find_pages(arena, &request, &hole, &pages);
    if (!status && pages.segment) {
        const size_t stock = uma_min(stock_for(arena, shard), hole.end - pages.end);
        pages.end += stocks_up ? stock - stock % request.pages : 0;
        const bool is_zero = uma_use_pages(arena, hole, pages);
        uma_lock_shard(shard);
        shard->is_thrifty = is_memory_dear(arena);
        uma_add_to_shard(shard, pages, is_zero);
        request.taken = uma_take_from_locked_shard(shard, size_class, blocks, request.wanted);
        uma_unlock_shard(shard);
    }
    *count = request.taken;
    UMA_ASSERT(!status == (*count != 0));
    return status;
}

arena_status_t uma_supply_pages(uma_arena_t *arena, size_t count, size_t alignment,
                                uma_extent_t *pages, bool *is_zero)
{
    request_t request = {.pages = count, .alignment = alignment};
    uma_extent_t hole;
    const arena_status_t status = find_pages(arena, &request, &hole, pages);
    if (!status)
        *is_zero = uma_use_pages(arena, hole, *pages);
    return status;
}
