#include "host/supply.h"

#include <errno.h>
#include <stdlib.h>
#include <time.h>

#include "base/tuning.h"
#include "pages/growth.h"
#include "pages/holes.h"
#include "platform/all_threads.h"
#include "platform/sanitizers.h"

enum { CACHE_LINE = 64 };

/* What a request is about to do, unless it can steal what it needs. */
typedef enum need { TO_TOUCH_PAGES, TO_GROW, TO_FAIL } need_t;

/* ---- The shards ---- */

static uma_shard_t *add_twins(uma_host_state_t *host, uma_shard_t twins[2])
{
    for (size_t i = 0; i < 2; i++) {
        twins[i] = (uma_shard_t){.lock = UMA_MUTEX(UMA_SHARD_RANK),
                                 .number = (uint8_t)host->shard_end,
                                 .spare.holder = (uint8_t)host->shard_end};
        host->shards[host->shard_end++] = &twins[i];
    }
    return twins;
}

void uma_create_shards(uma_arena_t *arena)
{
    uma_prepare_classes();
    arena->host->marks_lock = (uma_mutex_t)UMA_MUTEX(UMA_SHARD_RANK);
    arena->host->shard_end = UMA_COMMON_SHARD;
    add_twins(arena->host, arena->host->common_shards);
}

void uma_destroy_shards(uma_arena_t *arena)
{
    for (size_t number = UMA_COMMON_SHARD + 2; number < arena->host->shard_end; number += 2)
        free(arena->host->shards[number]);
}

/* Gives a thread the shard, and the twin, that the fewest other threads use. */
static void move_into_shard(uma_cache_t *cache)
{
    uma_host_state_t *host = cache->arena->host;
    uma_shard_t *best = host->common_shards;
    for (size_t number = UMA_COMMON_SHARD; number < host->shard_end; number += 2)
        if (host->shards[number]->threads < best->threads)
            best = host->shards[number];
    if (best->threads && host->shard_end < UMA_MAX_SHARDS &&
        host->shard_end / 2 <= UMA_SHARDS_PER_CORE * uma_core_count()) {
        const int saved_errno = errno;
        uma_shard_t *made = aligned_alloc(CACHE_LINE, uma_round_up(2 * sizeof *made, CACHE_LINE));
        errno = saved_errno;
        if (made)
            best = add_twins(host, made);
    }
    best[0].threads++;
    best[1].threads++;
    cache->shard_number = uma_shard_in_use(cache->arena, best->number)->number;
    cache->has_own_shard = true;
}

/* ---- Pages and holes ---- */

bool uma_use_pages(uma_arena_t *arena, uma_extent_t hole, uma_extent_t pages, bool is_late)
{
    const bool is_zero = arena->backend->starts_zeroed && !uma_in_sets(pages, UMA_ONCE_USED);
    uma_take_from_hole(hole, pages);
    uma_add_to_sets(pages, UMA_HOST_USED | UMA_ONCE_USED | (is_late ? UMA_LATE : 0));
    if (arena->tracked)
        uma_conceal(uma_extent_address(pages), uma_extent_bytes(pages));
    return is_zero;
}

void uma_return_spare(uma_arena_t *arena, uma_shard_t *shard, uma_extent_t spare)
{
    /* Pages that are still zero count as never used, unless a sanitizer's shadow of them has
     * changed. */
    if (uma_remove_from_shard(shard, spare) && !arena->tracked)
        uma_remove_from_sets(spare, UMA_ONCE_USED);
    uma_return_pages(arena, spare);
}

void uma_return_idle_pages_of(uma_arena_t *arena, uma_shard_t *shard)
{
    if (!uma_idle_pages(shard))
        return;
    uma_lock_shard(shard);
    uma_close_empty_chunks(shard);
    while (shard->spare.filled)
        uma_return_spare(arena, shard, uma_shortest_extent(&shard->spare, 1));
    uma_unlock_shard(shard);
}

void uma_return_idle_pages(uma_arena_t *arena)
{
    UMA_EACH_SHARD (shard, arena)
        uma_return_idle_pages_of(arena, shard);
}

/* ---- Stealing ---- */

static uint64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

/* A shard that has been used again soon after a theft is spared. */
static bool may_steal_from(uma_shard_t *shard, need_t need)
{
    const uint64_t now = now_ns();
    uma_lock_shard(shard);
    const bool is_spared = need != TO_FAIL && shard->was_used &&
                           now - shard->stolen_from_at < UMA_NANOSECONDS_BETWEEN_STEALS &&
                           uma_idle_pages(shard) <= UMA_IDLE_PAGES_ALWAYS_STOLEN;
    if (!is_spared) {
        shard->was_used = false;
        shard->stolen_from_at = now;
    }
    uma_unlock_shard(shard);
    return !is_spared;
}

/* `own` is the shard that the pages are for, if any. To spare the arena from growing, a run of no
 * shard may steal even from busy shards. */
static void steal_idle_pages(uma_arena_t *arena, const uma_shard_t *own, need_t need)
{
    UMA_EACH_SHARD (shard, arena) {
        const size_t few =
            need == TO_TOUCH_PAGES ? uma_max(shard->pages / 4, UMA_IDLE_PAGES_WORTH_STEALING) : 0;
        if (uma_idle_pages(shard) > few &&
            (shard == own || !shard->threads || (!own && need == TO_GROW) ||
             may_steal_from(shard, need)))
            uma_return_idle_pages_of(arena, shard);
    }
}

static bool has_open_chunks(uma_shard_t *shard, uint32_t size_class, size_t count)
{
    uma_lock_shard(shard);
    for (const uma_chunk_t *chunk = shard->lists[size_class].open; chunk && count;
         chunk = chunk->next)
        count--;
    uma_unlock_shard(shard);
    return !count;
}

/* Only the holder of the arena's lock ever has two shards locked, so any order would do. A fixed
 * one keeps ThreadSanitizer from warning the program. */
static void move_open_chunks(uma_shard_t *from, uma_shard_t *to, uint32_t size_class)
{
    const bool from_is_first = from->number < to->number;
    uma_lock_shard(from_is_first ? from : to);
    uma_mutex_lock_beside_equals(from_is_first ? &to->lock : &from->lock);
    while (from->lists[size_class].open)
        uma_move_chunk(from->lists[size_class].open, from, to);
    uma_unlock_shard(to);
    uma_unlock_shard(from);
}

/* Takes over the free blocks that another shard has among its live ones. Whoever frees those live
 * ones then needs this shard's lock, so a shard that a thread uses is left alone if possible. */
static bool steal_open_chunks(uma_arena_t *arena, uma_shard_t *own, uint32_t size_class,
                              need_t need)
{
    if (uma_classes[size_class].blocks == 1)
        return false;
    UMA_EACH_SHARD (shard, arena) {
        if (shard == own || uma_is_late_shard(shard->number) != uma_is_late_shard(own->number) ||
            (shard->threads && need == TO_TOUCH_PAGES))
            continue;
        if (has_open_chunks(shard, size_class,
                            need == TO_FAIL ? 1 : UMA_OPEN_CHUNKS_WORTH_STEALING) &&
            (!shard->threads || may_steal_from(shard, need))) {
            move_open_chunks(shard, own, size_class);
            return true;
        }
    }
    return false;
}

/* ---- Requests ---- */

typedef struct request {
    uma_shard_t *shard; /* NULL for a run of no shard */
    uint32_t size_class;
    uma_run_spec_t spec;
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
static bool reclaim(uma_arena_t *arena, request_t *request, need_t need)
{
    if (need != TO_TOUCH_PAGES) {
        uma_drain_caches(arena);
        if (take_blocks(request))
            return true;
    }
    if (request->shard && steal_open_chunks(arena, request->shard, request->size_class, need) &&
        take_blocks(request))
        return true;
    steal_idle_pages(arena, request->shard, need);
    return false;
}

static uma_run_spec_t spec_for(const uma_arena_t *arena, size_t pages, size_t alignment,
                               bool is_late)
{
    return (uma_run_spec_t){pages, alignment,
                            is_late && arena->has_late_segments ? UMA_FOR_LATE_SEGMENT
                                                                : UMA_FOR_BLOCKS};
}

static arena_status_t fit_or_grow(uma_arena_t *arena, uma_run_spec_t spec, uma_extent_t *hole)
{
    *hole = uma_fitting_hole(arena, spec);
    return hole->segment ? ARENA_OK : uma_grow(arena, spec, hole);
}

/* Finds a hole, unless the request can steal its blocks instead. */
static arena_status_t find_hole(uma_arena_t *arena, request_t *request, uma_extent_t *hole)
{
    *hole = uma_fitting_hole(arena, request->spec);
    if (hole->segment && uma_is_warm(*hole, request->spec))
        return ARENA_OK;
    if (reclaim(arena, request, TO_TOUCH_PAGES) ||
        (!uma_fitting_hole(arena, request->spec).segment && reclaim(arena, request, TO_GROW)))
        return ARENA_OK;
    const arena_status_t status = fit_or_grow(arena, request->spec, hole);
    if (status != ARENA_ERR_OUT_OF_MEMORY)
        return status;
    return reclaim(arena, request, TO_FAIL) ? ARENA_OK : fit_or_grow(arena, request->spec, hole);
}

/* As uma_take_from_shard, but finds the shard what it lacks, which may empty the caller's own
 * cache. With `stocks_up` the shard gets more pages than it needs now. */
static arena_status_t supply_blocks(uma_arena_t *arena, uma_shard_t *shard, uint32_t size_class,
                                    bool stocks_up, void **blocks, size_t *count)
{
    const bool is_late = uma_is_late_shard(shard->number);
    request_t request = {
        shard,  size_class, spec_for(arena, uma_classes[size_class].pages, 1, is_late),
        blocks, *count,     0};
    uma_extent_t hole = {0};
    const arena_status_t status =
        take_blocks(&request) ? ARENA_OK : find_hole(arena, &request, &hole);
    if (!status && !request.taken) {
        uma_extent_t pages = uma_place_in_hole(hole, request.spec);
        const size_t stock =
            uma_min(uma_min(shard->pages / UMA_PAGES_FOR_EACH_EXTRA, UMA_MOST_EXTRA_PAGES),
                    hole.end - pages.end);
        pages.end += stocks_up ? stock - stock % request.spec.pages : 0;
        const bool is_zero = uma_use_pages(arena, hole, pages, is_late);
        uma_lock_shard(shard);
        uma_add_to_shard(shard, pages, is_zero);
        request.taken = uma_take_from_locked_shard(shard, size_class, blocks, request.wanted);
        uma_unlock_shard(shard);
    }
    *count = request.taken;
    UMA_ASSERT(!status == (*count != 0));
    return status;
}

arena_status_t uma_supply_block(uma_arena_t *arena, uma_cache_t *cache, uint32_t size_class,
                                void **block)
{
    size_t count = 1;
    if (!cache)
        return supply_blocks(arena, uma_shard_in_use(arena, UMA_COMMON_SHARD), size_class, false,
                             block, &count);

    uma_enable_cache(cache);
    *block = uma_pop(&cache->stacks[size_class]).block;
    if (*block)
        return ARENA_OK;
    if (uma_should_move(cache))
        move_into_shard(cache);
    void *blocks[UMA_LARGEST_REFILL];
    count = uma_plan_refill(cache, size_class);
    const arena_status_t status = supply_blocks(arena, arena->host->shards[cache->shard_number],
                                                size_class, cache->has_own_shard, blocks, &count);
    *block = uma_finish_refill(cache, size_class, blocks, count).block;
    cache->is_drained = false;
    uma_enable_cache(cache);
    return status;
}

arena_status_t uma_supply_pages(uma_arena_t *arena, size_t count, size_t alignment, bool is_late,
                                uma_extent_t *pages, bool *is_zero)
{
    request_t request = {.spec = spec_for(arena, count, alignment, is_late)};
    uma_extent_t hole;
    const arena_status_t status = find_hole(arena, &request, &hole);
    if (!status) {
        *pages = uma_place_in_hole(hole, request.spec);
        *is_zero = uma_use_pages(arena, hole, *pages, is_late);
    }
    return status;
}
