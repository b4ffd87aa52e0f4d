#include "host/thread_cache.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "base/tuning.h"
#include "core/mistakes.h"
#include "host/marks.h"
#include "host/state.h"
#include "platform/all_threads.h"

static uma_slot_t no_slots[1];

#define EACH_CACHE(cache, arena)                                                                   \
    for (uma_cache_t * (cache) = cache_of((arena)->cache_keys); (cache);                           \
         (cache) = cache_of((cache)->key.next))

static uma_cache_t *cache_of(uma_cache_key_t *key)
{
    return (uma_cache_t *)(void *)key;
}

/* ---- Stacks ---- */

/* The collecting stacks have their full height from the start. */
static size_t slots_for(uint32_t index, size_t bytes)
{
    if (index >= UMA_HOST_CLASSES)
        return index == UMA_STACK_OF_MARKS ? UMA_MOST_MARKS_AT_ONCE : UMA_REMOTE_BATCH_BLOCKS;
    return uma_min(uma_max(bytes / uma_classes[index].bytes, 2), UMA_STACK_BLOCKS);
}

/* 0 for blocks that go straight to their shard. */
static size_t slots_of(uint32_t index)
{
    const size_t bytes = index < UMA_HOST_CLASSES ? uma_classes[index].bytes : 0;
    return bytes > UMA_LARGEST_STACKED_BLOCK
               ? 0
               : slots_for(index, uma_min(uma_max(UMA_USUAL_STACK_BYTES, 8 * bytes),
                                          UMA_MOST_STACK_BYTES));
}

static size_t depth_of(const uma_stack_t *stack)
{
    return (size_t)(stack->top - stack->floor);
}

static size_t capacity_of(const uma_stack_t *stack)
{
    return (size_t)(stack->ceiling - stack->floor);
}

static bool has_slots(const uma_stack_t *stack)
{
    return stack->floor != no_slots + 1;
}

/* A stack starts low and doubles each time it runs empty or full, so a thread that allocates little
 * holds little. One that only frees needs no more than a batch to pass on, which is half a stack.
 */
static bool raise_ceiling(uma_cache_t *cache, uint32_t index)
{
    uma_stack_t *stack = &cache->stacks[index];
    const size_t slots = slots_of(index);
    if (has_slots(stack)) {
        const size_t most = cache->has_own_shard ? slots : slots / 2;
        if (capacity_of(stack) >= most)
            return false;
        stack->ceiling = stack->floor + uma_min(2 * capacity_of(stack), most);
        return true;
    }
    const int saved_errno = errno;
    uma_slot_t *below = slots ? malloc((1 + slots) * sizeof *below) : NULL;
    errno = saved_errno;
    if (!below)
        return false;
    *below = (uma_slot_t){0};
    stack->top = stack->floor = below + 1;
    stack->ceiling = stack->floor + slots_for(index, UMA_FIRST_STACK_BYTES);
    return true;
}

static void free_slots(uma_cache_t *cache)
{
    for (uint32_t index = 0; index < UMA_STACKS; index++)
        if (has_slots(&cache->stacks[index]))
            free(cache->stacks[index].floor - 1);
}

static void give_back(const uma_cache_t *cache, uint32_t index, void **blocks, size_t count,
                      uma_bad_free_t *bad)
{
    if (index == UMA_STACK_OF_MARKS)
        uma_add_marks(cache->arena, blocks, count, bad);
    else
        uma_give_to_shards(cache->arena, blocks, count, bad);
}

/* The oldest go, as the newest are the likeliest to be in the CPU's cache. */
static void lower_stack(uma_cache_t *cache, uint32_t index, size_t kept, uma_bad_free_t *bad)
{
    uma_stack_t *stack = &cache->stacks[index];
    const size_t count = depth_of(stack) - kept;
    void *blocks[UMA_STACK_BLOCKS];
    UMA_ASSERT(count <= UMA_STACK_BLOCKS);
    for (size_t i = 0; i < count; i++)
        blocks[i] = stack->floor[i].block;
    give_back(cache, index, blocks, count, bad);
    memmove(stack->floor, stack->floor + count, kept * sizeof *stack->floor);
    stack->top = stack->floor + kept;
    if (index == UMA_STACK_OF_REMOTE_FREES)
        cache->remote_bytes = 0;
}

/* ---- Allocating ---- */

size_t uma_plan_refill(uma_cache_t *cache, uint32_t size_class)
{
    UMA_ASSERT(!depth_of(&cache->stacks[size_class]));
    raise_ceiling(cache, size_class);
    return uma_max(capacity_of(&cache->stacks[size_class]) / 2, 1);
}

uma_slot_t uma_finish_refill(uma_cache_t *cache, uint32_t size_class, void *const *blocks,
                             size_t count)
{
    if (!count)
        return (uma_slot_t){0};
    uma_slot_t *slots = cache->stacks[size_class].top;
    for (size_t i = 0; i < count - 1; i++)
        slots[i] = uma_slot_for(blocks[i], size_class);
    cache->stacks[size_class].top += count - 1;
    if (!cache->has_own_shard)
        cache->demand += uma_max(count * uma_classes[size_class].bytes, UMA_REFILL_DEMAND);
    return uma_slot_for(blocks[count - 1], size_class);
}

bool uma_should_move(const uma_cache_t *cache)
{
    return !cache->has_own_shard && cache->demand >= UMA_DEMAND_FOR_A_SHARD;
}

uma_slot_t uma_refill_from_shard(uma_cache_t *cache, uint32_t size_class)
{
    /* A slab class's first few blocks get whole pages, which are counted under the arena's lock. */
    if (uma_should_move(cache) ||
        (uma_is_slab_class(size_class) && !has_slots(&cache->stacks[size_class])))
        return (uma_slot_t){0};
    void *blocks[UMA_LARGEST_REFILL];
    const size_t wanted = uma_plan_refill(cache, size_class);
    return uma_finish_refill(cache, size_class, blocks,
                             uma_take_from_shard(cache->shard, size_class, blocks, wanted));
}

uma_block_t uma_take_kept_run(uma_cache_t *cache, size_t bytes)
{
    uma_chunk_t *run = cache->kept_run;
    if (!run || bytes > UMA_MAX_REQUEST || run->pages != uma_pages_for(bytes))
        return (uma_block_t){0};
    cache->kept_run = NULL;
    run->liveness[0] = UMA_LIVE;
    return (uma_block_t){uma_chunk_address(run), uma_chunk_block_bytes(run), false};
}

/* ---- Freeing ---- */

static void push(uma_cache_t *cache, uint32_t index, uma_slot_t slot, uma_bad_free_t *bad)
{
    uma_stack_t *stack = &cache->stacks[index];
    if (uma_push(stack, slot))
        return;
    if (index == UMA_STACK_OF_MARKS)
        uma_renew_read_ahead(&cache->read_ahead);
    const bool will_reuse = index < UMA_HOST_CLASSES && cache->has_own_shard;
    if (!raise_ceiling(cache, index) && has_slots(stack))
        lower_stack(cache, index, will_reuse ? depth_of(stack) / 2 : 0, bad);
    if (!uma_push(stack, slot))
        give_back(cache, index, &slot.block, 1, bad);
}

static bool keep_run(uma_cache_t *cache, const void *block)
{
    uma_chunk_t *run = cache->kept_run ? NULL : uma_find_unclassed_run(cache, block);
    if (!run || run->pages > UMA_LONGEST_KEPT_RUN)
        return false;
    run->liveness[0] = UMA_FREED;
    cache->kept_run = run;
    return true;
}

/* During a trip, a block that is not late goes back to its shard and stays there until the trip
 * ends. */
bool uma_free_through_cache(uma_cache_t *cache, void *block, uma_bad_free_t *bad)
{
    const uint32_t label = uma_label_of(block);
    if (!label)
        return keep_run(cache, block);
    const uint32_t kind = label - uma_first_label(cache->arena),
                   size_class = kind % UMA_LATE_LABELS;
    if (kind >> UMA_LABEL_SHIFT ||
        !uma_starts_block(cache->stacks[size_class].starts, uma_offset_in_page(block)))
        return false;
    if (kind >= UMA_MARKED_LABELS) {
        if (cache->stacks[UMA_STACK_OF_MARKS].top[-1].block == block)
            uma_note_bad_free(bad, block, UMA_NOT_LIVE);
        else
            push(cache, UMA_STACK_OF_MARKS, (uma_slot_t){block, NULL}, bad);
        return true;
    }
    const uma_slot_t slot = uma_slot_for(block, size_class);
    if (!uma_is_plainly_live(*slot.liveness))
        return false;
    *slot.liveness = UMA_FREED;
    const bool may_reuse = label - cache->first_label == size_class &&
                           !uma_is_remote(uma_entry_of(block), cache->reuses_from);
    cache->remote_bytes += may_reuse ? 0 : uma_classes[size_class].bytes;
    push(cache, may_reuse ? size_class : UMA_STACK_OF_REMOTE_FREES, slot, bad);
    if (cache->remote_bytes > UMA_REMOTE_BATCH_BYTES)
        lower_stack(cache, UMA_STACK_OF_REMOTE_FREES, 0, bad);
    return true;
}

/* ---- With the arena locked ---- */

static void empty_stacks(uma_cache_t *cache, uint32_t first, uint32_t end)
{
    uma_bad_free_t bad = {0};
    for (uint32_t index = first; index < end && !cache->arena->lost; index++)
        if (depth_of(&cache->stacks[index]))
            lower_stack(cache, index, 0, &bad);
    if (bad.address)
        uma_block_mistake(cache->arena, bad.misuse, ARENA_ON_HOST, bad.address);
}

void uma_set_waiting_marks(uma_cache_t *cache)
{
    empty_stacks(cache, UMA_STACK_OF_MARKS, UMA_STACKS);
}

void uma_return_kept_run(uma_cache_t *cache)
{
    uma_chunk_t *run = cache->kept_run;
    cache->kept_run = NULL;
    if (run && !cache->arena->lost)
        uma_return_pages(cache->arena, uma_close_run(run));
}

static void drain(uma_cache_t *cache)
{
    uma_return_kept_run(cache);
    if (!cache->is_drained)
        empty_stacks(cache, 0, UMA_STACKS);
    cache->is_drained = true;
}

uma_cache_t *uma_make_cache(uma_arena_t *arena)
{
    enum { CACHE_LINE = 64 };
    uma_cache_t *cache = aligned_alloc(CACHE_LINE, uma_round_up(sizeof *cache, CACHE_LINE));
    if (!cache)
        return NULL;
    *cache = (uma_cache_t){.key = {.handle = &uma_no_handle},
                           .hooks_zero = !arena->unzeroed,
                           .shard_number = UMA_COMMON_SHARD,
                           .first_label = uma_first_label(arena),
                           .arena = arena,
                           .shard = arena->host->common_shards,
                           .is_drained = true,
                           .handle = arena->handle,
                           .thread = pthread_self()};
    for (uint32_t index = 0; index < UMA_STACKS; index++) {
        uma_stack_t *stack = &cache->stacks[index];
        stack->top = stack->ceiling = stack->floor = no_slots + 1;
        if (index < UMA_HOST_CLASSES)
            stack->starts = uma_classes[index].starts;
    }
    return cache;
}

void uma_attach_cache(uma_cache_t *cache)
{
    cache->is_first = !cache->arena->cache_keys;
    cache->key.next = cache->arena->cache_keys;
    cache->arena->cache_keys = &cache->key;
}

void uma_detach_cache(uma_cache_t *cache)
{
    drain(cache);
    free_slots(cache);
    for (size_t twin = 0; twin < 2; twin++)
        cache->arena->host->shards[cache->shard_number ^ twin]->threads -= cache->has_own_shard;
    uma_cache_key_t **link = &cache->arena->cache_keys;
    while (*link != &cache->key)
        link = &(*link)->next;
    *link = cache->key.next;
}

void uma_enable_cache(uma_cache_t *cache)
{
    static const char hooks_only = 0; /* its address is a key that no handle matches */
    const uma_arena_t *arena = cache->arena;
    UMA_ASSERT(!arena->inspected);
    if (arena->lost)
        return;
    uma_return_kept_run(cache);
    if (uma_is_late_shard(cache->shard_number) != uma_is_on_trip(arena))
        drain(cache);
    cache->shard = uma_shard_in_use(arena, cache->shard_number);
    cache->shard_number = cache->shard->number;
    /* Threads that kept reusing blocks of the common shard would fight over their cache lines. So
     * only the arena's first thread does. Any other returns them, and if it is busy its refills
     * soon earn it a shard of its own. */
    cache->reuses_from =
        cache->has_own_shard || cache->is_first ? cache->shard_number : UMA_COMMON_SHARD - 1;
    cache->first_label = uma_first_label(arena) + (uma_is_on_trip(arena) ? UMA_LATE_LABELS : 0);
    cache->is_drained = false;
    atomic_store_explicit(&cache->key.handle,
                          uma_host_is_shut_out(arena) ? (const void *)&hooks_only : cache->handle,
                          memory_order_relaxed);
}

void uma_stop_caches(const uma_arena_t *arena)
{
    bool others_may_enter = false;
    EACH_CACHE (cache, arena) {
        const void *key = atomic_load_explicit(&cache->key.handle, memory_order_relaxed);
        if (key != &uma_no_handle) {
            atomic_store_explicit(&cache->key.handle, &uma_no_handle, memory_order_relaxed);
            others_may_enter |= !pthread_equal(cache->thread, pthread_self());
        }
    }
    if (!others_may_enter)
        return;
    uma_fence_all_threads();
    EACH_CACHE (cache, arena)
        while (atomic_load_explicit(&cache->is_entered, memory_order_acquire))
            sched_yield();
}

void uma_drain_caches(uma_arena_t *arena)
{
    uma_stop_caches(arena);
    EACH_CACHE (cache, arena)
        drain(cache);
}

void uma_forget_entries(uma_arena_t *arena)
{
    EACH_CACHE (cache, arena)
        cache->is_entered = false;
}

void uma_abandon_caches(uma_arena_t *arena)
{
    uma_disable_caches(arena);
    for (uma_cache_t *cache = cache_of(arena->cache_keys), *next; cache; cache = next) {
        next = cache_of(cache->key.next);
        free_slots(cache);
        cache->handle = NULL;
    }
    arena->cache_keys = NULL;
}
