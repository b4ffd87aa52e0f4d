/* A thread keeps stacks of free blocks for each arena that it uses. The stacks lie outside the
 * arena, so a cached block may be copied over or closed to the host without harm.
 *
 * A cache belongs to its thread while that is *within* it, and otherwise to whoever holds the
 * arena's lock. To enter, the thread sets `is_entered` and then compares the key with the handle.
 * To take the cache, the lock's holder changes the key, fences all threads, and waits until
 * `is_entered` is clear. The fence orders the thread's store before its load, so at least one of
 * the two sees the other, and entering costs no atomic operation. The wait ends, as a thread within
 * its cache waits for nothing but shards. Only the thread puts the key back, under the lock. */
#ifndef UMA_HOST_THREAD_CACHE_H
#define UMA_HOST_THREAD_CACHE_H

#include "base/tuning.h"
#include "core/cache_keys.h"
#include "host/read_ahead.h"
#include "host/shard.h"

#define UMA_LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UMA_FAST_PATH static inline __attribute__((always_inline))

/* A free has found the block's byte of liveness already, so the next allocation need not. */
typedef struct uma_slot {
    void *block;
    uint8_t *liveness; /* NULL for a kernel's block */
} uma_slot_t;

/* The slot below the floor holds NULL. A stack has no slots of its own until it is first needed. */
typedef struct uma_stack {
    uma_slot_t *top, *ceiling, *floor;
    uma_start_test_t starts; /* its class's, here to share the line */
} uma_stack_t;

/* Each class has a stack. Two more only collect blocks, to pass them on
 * together: remote frees, which go back to another shard, and kernels' blocks that await marks. */
enum { UMA_STACK_OF_REMOTE_FREES = UMA_HOST_CLASSES, UMA_STACK_OF_MARKS, UMA_STACKS };

enum { UMA_LARGEST_REFILL = UMA_STACK_BLOCKS / 2 };

typedef struct uma_cache {
    uma_cache_key_t key; /* first, so that a key leads to its cache */
    atomic_bool is_entered;
    bool hooks_zero;      /* the arena lacks ARENA_UNZEROED */
    uint8_t shard_number; /* here to share the line */
    uint8_t reuses_from;  /* that shard, or none */
    uint32_t first_label; /* the address map's label for its size class 0 */
    uma_arena_t *arena;
    uma_stack_t stacks[UMA_STACKS];

    uma_read_ahead_t read_ahead; /* only ever touched by its thread */
    uma_chunk_t *kept_run;       /* the run of no class that it freed last, or NULL */
    size_t remote_bytes;
    uma_shard_t *shard;
    bool has_own_shard;
    bool is_first; /* the arena had no other cache when this was made */
    bool is_drained;
    size_t demand; /* roughly the bytes that it has taken, until it has its own shard */
    const arena_t *_Atomic handle; /* NULL once the arena is destroyed */
    pthread_t thread;
    struct uma_cache *next_in_bucket; /* host/threads.c */
} uma_cache_t;

typedef enum uma_caller { UMA_BY_NAME, UMA_BY_HOOK } uma_caller_t;

typedef struct uma_block {
    char *address;
    size_t bytes;
    bool is_zero;
} uma_block_t;

/* ---- Entering. Leave again whatever the answer. ---- */

UMA_FAST_PATH const void *uma_enter_cache(uma_cache_t *cache)
{
    atomic_store_explicit(&cache->is_entered, true, memory_order_relaxed);
    atomic_signal_fence(memory_order_seq_cst);
    const void *key = atomic_load_explicit(&cache->key.handle, memory_order_relaxed);
    atomic_signal_fence(memory_order_seq_cst);
    return key;
}

UMA_FAST_PATH void uma_leave_cache(uma_cache_t *cache)
{
    atomic_store_explicit(&cache->is_entered, false, memory_order_release);
}

/* For a caller that will not touch the stacks. */
static inline bool uma_cache_serves(const uma_cache_t *cache, const arena_t *handle)
{
    return atomic_load_explicit(&cache->key.handle, memory_order_relaxed) == handle;
}

/* ---- For the cache's thread: within the cache, or with the arena locked ---- */

/* A program writes to a new block at once, so the next one's cache miss starts here. Fetching it to
 * write would take the line from a thread that still reads a neighbour. */
UMA_FAST_PATH uma_slot_t uma_pop(uma_stack_t *stack)
{
    uma_slot_t *top = stack->top;
    const uma_slot_t slot = top[-1];
    if (UMA_LIKELY(slot.block)) {
        stack->top = top - 1;
        __builtin_prefetch(top[-2].block);
    }
    return slot;
}

UMA_FAST_PATH bool uma_push(uma_stack_t *stack, uma_slot_t slot)
{
    uma_slot_t *top = stack->top;
    if (!UMA_LIKELY(top != stack->ceiling))
        return false;
    *top = slot;
    stack->top = top + 1;
    return true;
}

/* For a block that has come from a shard. */
UMA_FAST_PATH uma_slot_t uma_slot_for(void *block, uint32_t size_class)
{
    return (uma_slot_t){
        block, uma_liveness_at(uma_entry_of(block), block, uma_classes[size_class].starts)};
}

/* Notes that the program has the block. */
UMA_FAST_PATH uma_block_t uma_hand_out(uma_slot_t slot, uint32_t size_class)
{
    const bool is_zero = *slot.liveness == UMA_FRESH;
    *slot.liveness = UMA_LIVE;
    return (uma_block_t){slot.block, uma_classes[size_class].bytes, is_zero};
}

/* The run of no class that starts here, if it is live and needs no lock; otherwise NULL. During a
 * trip every such run needs the lock, which tells whether it is late. */
static inline uma_chunk_t *uma_find_unclassed_run(const uma_cache_t *cache, const void *block)
{
    const uma_segment_t *segment = uma_own_segment_of(cache->arena, block);
    if (!segment || uma_offset_in_page(block) || uma_is_late_shard(cache->shard_number))
        return NULL;
    uma_chunk_t *run = &segment->chunks[uma_page_of(segment, block)];
    return uma_is_plainly_live(run->liveness[0]) && run->size_class == UMA_NO_CLASS ? run : NULL;
}

/* A block with no address unless the kept run is just as long as the request needs. */
uma_block_t uma_take_kept_run(uma_cache_t *cache, size_t bytes);

/* For an empty stack: a block from the cache's shard, or none if that takes the arena's lock. */
uma_slot_t uma_refill_from_shard(uma_cache_t *cache, uint32_t size_class);

/* The steps of a refill, for a caller that gets the blocks itself. The first says how many to ask
 * for. The second stacks all but one. */
size_t uma_plan_refill(uma_cache_t *cache, uint32_t size_class);
uma_slot_t uma_finish_refill(uma_cache_t *cache, uint32_t size_class, void *const *blocks,
                             size_t count);

/* Whether the thread has allocated enough to deserve a shard of its own. */
bool uma_should_move(const uma_cache_t *cache);

/* Frees a block, or notes that it is none. False if that takes the arena's lock. */
bool uma_free_through_cache(uma_cache_t *cache, void *block, uma_bad_free_t *bad);

/* ---- With the arena locked ---- */

/* NULL if there is no memory. Alone among these it needs no lock, as nothing knows the cache yet.
 */
uma_cache_t *uma_make_cache(uma_arena_t *arena);
void uma_attach_cache(uma_cache_t *cache);
void uma_detach_cache(uma_cache_t *cache);

/* For the cache's thread. During a trip an enabled cache holds late blocks, and serves only the
 * hooks if the arena enforces ownership. */
void uma_enable_cache(uma_cache_t *cache);
void uma_set_waiting_marks(uma_cache_t *cache);
void uma_return_kept_run(uma_cache_t *cache);

/* Disables every thread's cache, and waits until none is entered. */
void uma_stop_caches(const uma_arena_t *arena);

/* Stops them, and returns their blocks to the shards. */
void uma_drain_caches(uma_arena_t *arena);

/* In the child of a fork, whose other threads will never leave their caches. */
void uma_forget_entries(uma_arena_t *arena);

/* Before an arena is destroyed. Each thread may then free its cache at any time. */
void uma_abandon_caches(uma_arena_t *arena);

#endif
