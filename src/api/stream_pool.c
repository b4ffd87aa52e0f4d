#include "api/stream_pool.h"

#include <errno.h>
#include <stdlib.h>

#include "core/mistakes.h"
#include "debug/redzones.h"
#include "gpu/fetch.h"
#include "gpu/scope.h"
#include "gpu/streams.h"
#include "host/heap.h"
#include "host/supply.h"
#include "pages/holes.h"
#include "pages/promised.h"

/* A search among a stream's pending runs looks at only so many of the latest. */
enum { MOST_RUNS_SEARCHED = 64, NO_LIST = UMA_POOL_LISTS };

static const char freeing[] = "freeing in stream order";

typedef struct uma_pool_entry {
    char *block;
    size_t bytes;      /* 0 for a kernel's block */
    uint32_t list;     /* NO_LIST if the block is not to be reused */
    bool is_remainder; /* of a run whose start was reused; kernels do not know it as a block */
    uma_event_t event; /* made when first needed */
    TAILQ_ENTRY(uma_pool_entry) in_order;
    LIST_ENTRY(uma_pool_entry) alike; /* also links the unused entries */
    LIST_ENTRY(uma_pool_entry) in_bucket;
} entry_t;

/* It is never freed before the arena, so a thread may keep it across a blocking call. */
typedef struct uma_pool_stream {
    struct uma_pool_stream *next;
    unsigned long long id;
    size_t users; /* its entries, with those that a thread has taken out for a moment */
    TAILQ_HEAD(, uma_pool_entry) pending;            /* the oldest first */
    struct uma_entry_list lists[UMA_POOL_LISTS + 1]; /* the same, the latest first */
} stream_t;

static uint32_t list_for(size_t bytes)
{
    return (uint32_t)uma_min(uma_host_class_of(bytes, 1), UMA_LIST_OF_RUNS);
}

/* ---- Entries ---- */

static struct uma_entry_list *bucket_of(uma_stream_pool_t *pool, const void *block)
{
    return &pool->by_address[(uintptr_t)block * 0x9E3779B97F4A7C15 >> 56];
}

static bool has_unused_entries(uma_stream_pool_t *pool, size_t count)
{
    for (const entry_t *entry = LIST_FIRST(&pool->unused); entry && count;
         entry = LIST_NEXT(entry, alike))
        count--;
    for (entry_t *entry; count && (entry = calloc(1, sizeof *entry)); count--)
        LIST_INSERT_HEAD(&pool->unused, entry, alike);
    return !count;
}

static void fill_entry(uma_stream_pool_t *pool, entry_t *entry, char *block, size_t bytes)
{
    entry->block = block;
    entry->bytes = bytes;
    LIST_INSERT_HEAD(bucket_of(pool, block), entry, in_bucket);
    pool->blocks++;
    pool->bytes += bytes;
}

static void clear_entry(uma_stream_pool_t *pool, entry_t *entry)
{
    LIST_REMOVE(entry, in_bucket);
    pool->blocks--;
    pool->bytes -= entry->bytes;
}

/* There is an unused one. */
static entry_t *add_entry(uma_stream_pool_t *pool, char *block, size_t bytes, uint32_t list)
{
    entry_t *entry = LIST_FIRST(&pool->unused);
    LIST_REMOVE(entry, alike);
    fill_entry(pool, entry, block, bytes);
    entry->list = list;
    entry->is_remainder = false;
    return entry;
}

/* For an entry that is in no list. Returns its block. */
static char *drop_entry(uma_stream_pool_t *pool, entry_t *entry)
{
    clear_entry(pool, entry);
    LIST_INSERT_HEAD(&pool->unused, entry, alike);
    return entry->block;
}

static void take_out(stream_t *stream, entry_t *entry)
{
    TAILQ_REMOVE(&stream->pending, entry, in_order);
    LIST_REMOVE(entry, alike);
}

static char *end_pending(uma_stream_pool_t *pool, stream_t *stream, entry_t *entry)
{
    take_out(stream, entry);
    stream->users--;
    return drop_entry(pool, entry);
}

/* ---- Streams ---- */

static stream_t *find_stream(const uma_stream_pool_t *pool, unsigned long long id)
{
    stream_t *stream = pool->streams;
    while (stream && stream->id != id)
        stream = stream->next;
    return stream;
}

static stream_t *find_or_add_stream(uma_stream_pool_t *pool, unsigned long long id)
{
    stream_t *stream = find_stream(pool, id);
    for (stream_t *other = pool->streams; !stream && other; other = other->next)
        stream = other->users ? NULL : other;
    if (!stream && (stream = calloc(1, sizeof *stream))) {
        TAILQ_INIT(&stream->pending);
        stream->next = pool->streams;
        pool->streams = stream;
    }
    if (stream)
        stream->id = id;
    return stream;
}

/* ---- Freeing ---- */

bool uma_is_in_stream_pool(uma_stream_pool_t *pool, const void *block)
{
    const entry_t *entry = LIST_FIRST(bucket_of(pool, block));
    while (entry && entry->block != block)
        entry = LIST_NEXT(entry, in_bucket);
    return entry != NULL;
}

static arena_status_t record(const uma_arena_t *arena, entry_t *entry, arena_stream_t stream)
{
    uma_event_t event = entry->event;
    const int error = event ? 0 : uma_cuda.create_event(&event);
    if (error)
        return uma_cuda_status(error, freeing);
    entry->event = event;
    return uma_stream_status(arena, uma_cuda.record(event, stream), freeing);
}

/* Only settling can free a kernel's block, and a late one is not the GPU's. */
arena_status_t uma_free_in_stream_order(uma_arena_t *arena, void *block, arena_stream_t stream,
                                        unsigned long long stream_id)
{
    uma_stream_pool_t *pool = arena->pool;
    const uma_found_t found = uma_look_up(arena, block);
    if (!found.bytes && (found.side == ARENA_ON_HOST || uma_records_are_current(arena)))
        return uma_block_mistake(arena, found.misuse, ARENA_ON_HOST, block);
    if (uma_is_in_stream_pool(pool, block))
        return uma_block_mistake(arena, UMA_NOT_LIVE, ARENA_ON_HOST, block);
    stream_t *owner = find_or_add_stream(pool, stream_id);
    if (!owner || !has_unused_entries(pool, 1))
        return uma_system_status(ENOMEM, freeing);

    const size_t bytes = found.side == ARENA_ON_HOST ? found.bytes : 0;
    const bool is_reusable =
        bytes && !uma_page_in_sets(found.segment, uma_page_of(found.segment, block),
                                   UMA_LATE | UMA_IN_LATE_SEGMENT);
    entry_t *entry = add_entry(pool, block, bytes, is_reusable ? list_for(bytes) : NO_LIST);
    if (bytes)
        uma_require_lock_for(found.segment, block);
    owner->users++;
    const arena_status_t status = record(arena, entry, stream);
    TAILQ_INSERT_TAIL(&owner->pending, entry, in_order);
    LIST_INSERT_HEAD(&owner->lists[entry->list], entry, alike);
    if (status)
        end_pending(pool, owner, entry);
    else if (is_reusable)
        uma_end_promise(arena, block, bytes);
    return status;
}

/* NULL if the program has freed the block again, by arena_free. */
static uma_chunk_t *run_of(const uma_arena_t *arena, const entry_t *entry)
{
    const uma_found_t found = uma_look_up(arena, entry->block);
    return found.side == ARENA_ON_HOST && found.bytes == entry->bytes
               ? uma_chunk_at(found.segment, entry->block)
               : NULL;
}

static void make_hole_of(uma_chunk_t *run)
{
    const uma_extent_t pages = uma_close_run(run);
    uma_remove_from_sets(pages, UMA_HOST_USED);
    uma_add_hole(pages);
}

/* For an entry that is in no list, and whose stream has passed it. */
static void retire(uma_arena_t *arena, entry_t *entry)
{
    const uint32_t list = arena->owner == ARENA_ON_DEVICE ? entry->list : NO_LIST;
    if (list < UMA_LIST_OF_RUNS) {
        LIST_INSERT_HEAD(&arena->pool->ready[list], entry, alike);
        return;
    }
    uma_chunk_t *run = list == UMA_LIST_OF_RUNS ? run_of(arena, entry) : NULL;
    char *block = drop_entry(arena->pool, entry);
    if (run)
        make_hole_of(run);
    else if (arena->inspected)
        uma_give_inspected(arena, block);
    else
        uma_give_block(arena, block, ARENA_ON_HOST);
}

/* An entry is taken out while CUDA is asked about it, as another thread could reuse it meanwhile.
 */
arena_status_t uma_retire_pending(uma_arena_t *arena, bool waits)
{
    for (stream_t *stream = arena->pool->streams; stream; stream = stream->next) {
        for (entry_t *entry; (entry = TAILQ_FIRST(&stream->pending));) {
            bool has_passed = true;
            take_out(stream, entry);
            const int error = waits ? uma_cuda.wait_for_event(entry->event)
                                    : uma_cuda.has_happened(entry->event, &has_passed);
            if (error || !has_passed) {
                TAILQ_INSERT_HEAD(&stream->pending, entry, in_order);
                LIST_INSERT_HEAD(&stream->lists[entry->list], entry, alike);
                if (error)
                    return uma_cuda_status(error, freeing);
                break;
            }
            stream->users--;
            retire(arena, entry);
        }
    }
    return ARENA_OK;
}

bool uma_wait_for_pending_blocks(uma_arena_t *arena)
{
    if (!arena->pool->blocks)
        return false;
    const uma_failure_t failure = uma_remember_failure(ARENA_OK);
    uma_gpu_scope_t scope;
    arena_status_t status = uma_gpu_enter(arena, &scope);
    status = uma_gpu_leave(arena, &scope, status ? status : uma_retire_pending(arena, true));
    uma_recall_failure(&failure);
    return !status;
}

static char *take_ready(uma_stream_pool_t *pool, uint32_t list)
{
    entry_t *entry = LIST_FIRST(&pool->ready[list]);
    if (!entry)
        return NULL;
    LIST_REMOVE(entry, alike);
    return drop_entry(pool, entry);
}

arena_status_t uma_drain_stream_pool(uma_arena_t *arena)
{
    const arena_status_t status = uma_retire_pending(arena, true);
    arena->pool->frees_expected = 0;
    for (uint32_t list = 0; arena->pool->blocks && list < UMA_LIST_OF_RUNS; list++)
        for (char *block; (block = take_ready(arena->pool, list));)
            uma_give_block(arena, block, ARENA_ON_HOST);
    return status;
}

/* ---- Allocating ---- */

void *uma_reuse_pending_block(uma_arena_t *arena, unsigned long long stream_id, size_t bytes)
{
    stream_t *stream = find_stream(arena->pool, stream_id);
    entry_t *entry = stream ? LIST_FIRST(&stream->lists[list_for(bytes)]) : NULL;
    for (size_t searched = 1; entry && (entry->bytes != bytes || entry->is_remainder); searched++)
        entry = searched < MOST_RUNS_SEARCHED ? LIST_NEXT(entry, alike) : NULL;
    return entry ? end_pending(arena->pool, stream, entry) : NULL;
}

/* Lets the stream's pending runs join the holes for a moment, so that it can reuse their pages for
 * a block of any size. The new pages start a hole, so they cover at most the start of each run, and
 * what is left of that is pending again. Returns the new pages, which have no segment if none fit.
 */
static uma_extent_t take_from_pending_runs(uma_arena_t *arena, stream_t *stream,
                                           uma_run_spec_t spec)
{
    struct {
        entry_t *entry;
        uma_extent_t pages;
    } runs[MOST_RUNS_SEARCHED];
    size_t count = 0;
    for (entry_t *entry = LIST_FIRST(&stream->lists[UMA_LIST_OF_RUNS]);
         entry && count < MOST_RUNS_SEARCHED; entry = LIST_NEXT(entry, alike)) {
        uma_chunk_t *run = run_of(arena, entry);
        if (!run)
            continue;
        runs[count].entry = entry;
        runs[count++].pages = uma_chunk_pages(run);
        make_hole_of(run);
    }

    const uma_extent_t hole = uma_fitting_hole(arena, spec);
    const uma_extent_t taken = hole.segment ? uma_place_in_hole(hole, spec) : hole;
    if (hole.segment)
        uma_use_pages(arena, hole, taken, false);

    for (size_t i = 0; i < count; i++) {
        uma_extent_t rest = runs[i].pages;
        if (rest.segment == taken.segment && rest.first >= taken.first)
            rest.first = uma_max(rest.first, taken.end);
        if (rest.first >= rest.end) {
            end_pending(arena->pool, stream, runs[i].entry);
            continue;
        }
        uma_use_pages(arena, uma_hole_around(rest), rest, false);
        runs[i].entry->is_remainder |= rest.first != runs[i].pages.first;
        clear_entry(arena->pool, runs[i].entry);
        fill_entry(arena->pool, runs[i].entry, uma_open_run(rest), uma_extent_bytes(rest));
    }
    return taken;
}

static arena_status_t take_pages(uma_arena_t *arena, unsigned long long stream_id, size_t count,
                                 uma_extent_t *pages)
{
    const uma_run_spec_t spec = {count, 1, UMA_FOR_BLOCKS};
    stream_t *stream = find_stream(arena->pool, stream_id);
    bool is_zero = false;
    if (stream && !uma_fitting_hole(arena, spec).segment)
        *pages = take_from_pending_runs(arena, stream, spec);
    return pages->segment ? ARENA_OK : uma_supply_pages(arena, count, 1, false, pages, &is_zero);
}

/* A new page or slab is the common shard's, which serves nobody during a trip. So a block of it
 * that is given to arena_free is held back like any other. */
static void *take_first_block(uma_arena_t *arena, uma_extent_t pages, uint32_t size_class)
{
    uma_shard_t *shard = arena->host->common_shards;
    void *block = NULL;
    uma_lock_shard(shard);
    uma_chunk_t *chunk = uma_open_chunk(pages, size_class, shard->number, false);
    uma_take_from_chunk(chunk, &block + 1, 1);
    uma_link_chunk(&shard->lists[size_class].open, chunk);
    shard->pages += chunk->pages;
    uma_unlock_shard(shard);
    return uma_hand_out(uma_slot_for(block, size_class), size_class).address;
}

/* Without memory for their entries, the other blocks only stay unused. */
void uma_stock_stream_pool(uma_arena_t *arena, const void *first_block)
{
    uma_shard_t *shard = arena->host->common_shards;
    uma_chunk_t *chunk = uma_chunk_at(uma_segment_of(first_block), first_block);
    const uint32_t list = chunk->size_class;
    if (list >= UMA_LIST_OF_RUNS || !has_unused_entries(arena->pool, uma_classes[list].blocks))
        return;
    uma_lock_shard(shard);
    for (void *block = NULL; chunk->used < uma_classes[list].blocks;) {
        uma_take_from_chunk(chunk, &block + 1, 1);
        entry_t *entry =
            add_entry(arena->pool, uma_hand_out(uma_slot_for(block, list), list).address,
                      uma_classes[list].bytes, list);
        LIST_INSERT_HEAD(&arena->pool->ready[list], entry, alike);
    }
    uma_unlink_chunk(&shard->lists[list].open, chunk);
    uma_unlock_shard(shard);
}

arena_status_t uma_take_for_stream(uma_arena_t *arena, unsigned long long stream_id, size_t bytes,
                                   void **block, uma_extent_t *new_pages)
{
    const uint32_t list = list_for(bytes);
    const bool is_run = list == UMA_LIST_OF_RUNS;
    UMA_ASSERT(is_run || arena->owner == ARENA_ON_DEVICE);
    *new_pages = (uma_extent_t){0};
    arena_status_t status = is_run || LIST_EMPTY(&arena->pool->ready[list])
                                ? uma_retire_pending(arena, false)
                                : ARENA_OK;
    if (status || (!is_run && (*block = take_ready(arena->pool, list))))
        return status;

    status = take_pages(arena, stream_id,
                        is_run ? bytes >> UMA_PAGE_SHIFT : uma_classes[list].pages, new_pages);
    if (!status)
        *block = is_run ? uma_open_run(*new_pages) : take_first_block(arena, *new_pages, list);
    return status;
}

/* ---- The whole pool ---- */

void uma_discount_stream_pool(const uma_arena_t *arena, arena_stats_t *stats)
{
    stats->live_blocks -= uma_min(stats->live_blocks, arena->pool->blocks);
    stats->live_bytes -= uma_min(stats->live_bytes, arena->pool->bytes);
}

static void destroy_entry(entry_t *entry, uma_context_t context)
{
    if (entry->event && context == UMA_CONTEXT_ALIVE)
        uma_cuda.destroy_event(entry->event);
    free(entry);
}

void uma_destroy_stream_pool(uma_arena_t *arena, uma_context_t context)
{
    uma_stream_pool_t *pool = arena->pool;
    for (size_t bucket = 0; bucket < UMA_POOL_BUCKETS; bucket++)
        while (!LIST_EMPTY(&pool->by_address[bucket]))
            drop_entry(pool, LIST_FIRST(&pool->by_address[bucket]));
    for (entry_t *entry = LIST_FIRST(&pool->unused), *next; entry; entry = next) {
        next = LIST_NEXT(entry, alike);
        destroy_entry(entry, context);
    }
    for (stream_t *stream = pool->streams, *next; stream; stream = next) {
        next = stream->next;
        free(stream);
    }
}
