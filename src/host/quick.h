/* The shortest paths: a block off or onto a stack, with no call, lock or atomic operation.
 * Each fails rather than do anything rare, and the caller then takes a slow path. */
#ifndef UMA_HOST_QUICK_H
#define UMA_HOST_QUICK_H

#include <string.h>

#include "host/threads.h"
#include "host/zeroing.h"

UMA_FAST_PATH uma_cache_t *uma_quick_cache(ptrdiff_t thread_offset, uma_caller_t caller)
{
    const uma_thread_t *thread = uma_thread_at(thread_offset);
    return caller == UMA_BY_HOOK ? thread->for_hooks : thread->latest;
}

/* A call that names an arena needs that arena's key. For a hook, any enabled cache will do. */
UMA_FAST_PATH bool uma_key_admits(const void *key, uma_caller_t caller, const arena_t *handle)
{
    return caller == UMA_BY_HOOK ? key != &uma_no_handle : key == handle;
}

/* A large block that needs zeroes is left to the slow path, where fresh pages may provide them. */
UMA_FAST_PATH void *uma_quick_take(uma_caller_t caller, const arena_t *handle, size_t size,
                                   uma_contents_t contents)
{
    const ptrdiff_t thread_offset = uma_thread_offset;
    if (!UMA_LIKELY(thread_offset))
        return NULL;
    uma_cache_t *cache = uma_quick_cache(thread_offset, caller);
    const bool is_admitted = uma_key_admits(uma_enter_cache(cache), caller, handle);
    const bool zeroes = contents == UMA_HOOKS_CONTENTS ? cache->hooks_zero : contents == UMA_ZEROES;
    uma_slot_t slot = {0};
    uint32_t size_class = 0;
    if (UMA_LIKELY(is_admitted) &&
        (UMA_LIKELY(size <= UMA_MAX_SMALL) || (!zeroes && size <= UMA_LARGEST_STACKED_BLOCK))) {
        size_class = UMA_LIKELY(size <= UMA_MAX_SMALL)
                         ? uma_class_of_grains[(size + UMA_GRAIN - 1) / UMA_GRAIN]
                         : uma_class_of_steps[(size + UMA_STEP - 1) / UMA_STEP];
        slot = uma_pop(&cache->stacks[size_class]);
        if (UMA_LIKELY(slot.block))
            *slot.liveness = UMA_LIVE;
    }
    uma_leave_cache(cache);
    /* The slack too, or the escape scan would see stale pointers there. Zeroing costs far more than
     * a jump, so the other case is the one marked as likely. */
    return !slot.block || UMA_LIKELY(!zeroes)
               ? slot.block
               : memset(slot.block, 0, uma_classes[size_class].bytes);
}

/* A size whose class has the alignment, or else one that uma_quick_take refuses. */
UMA_FAST_PATH size_t uma_quick_bytes(size_t alignment, size_t count, size_t size)
{
    size_t total;
    if (!UMA_LIKELY(!__builtin_mul_overflow(count, size, &total) && alignment - 1 < UMA_MAX_SMALL &&
                    !(alignment & (alignment - 1))))
        return SIZE_MAX;
    if (alignment <= UMA_GRAIN)
        return total;
    return total <= UMA_MAX_SMALL ? uma_round_up(total + !total, alignment) : SIZE_MAX;
}

UMA_FAST_PATH bool uma_quick_push(uma_stack_t *stack, const uma_map_entry_t *entry,
                                  uma_start_test_t starts, void *block)
{
    uint8_t *liveness = uma_find_live(entry, block, starts);
    if (!UMA_LIKELY(liveness && uma_push(stack, (uma_slot_t){block, liveness})))
        return false;
    *liveness = UMA_FREED;
    return true;
}

/* A second free of a kernel's block is found when its mark is set, or here if it follows the first
 * at once. */
UMA_FAST_PATH bool uma_quick_mark(uma_cache_t *cache, uint64_t size_class, void *block)
{
    uma_stack_t *marks = &cache->stacks[UMA_STACK_OF_MARKS];
    uma_read_around(&cache->read_ahead, block);
    return uma_starts_block(cache->stacks[size_class].starts, uma_offset_in_page(block)) &&
           marks->top[-1].block != block && uma_push(marks, (uma_slot_t){block, NULL});
}

UMA_FAST_PATH bool uma_quick_give(uma_caller_t caller, const arena_t *handle, void *block)
{
    const ptrdiff_t thread_offset = uma_thread_offset;
    if (!UMA_LIKELY(thread_offset))
        return false;
    uma_cache_t *cache = uma_quick_cache(thread_offset, caller);
    const uma_map_entry_t *entry = uma_find_entry(block);
    const uint32_t size_class =
        atomic_load_explicit(&entry->label, memory_order_relaxed) - cache->first_label;
    bool is_given = uma_key_admits(uma_enter_cache(cache), caller, handle);
    if (!UMA_LIKELY(is_given && size_class < UMA_HOST_CLASSES))
        is_given = is_given && size_class - UMA_MARKED_LABELS < UMA_CLASSES &&
                   uma_quick_mark(cache, size_class - UMA_MARKED_LABELS, block);
    else if (UMA_LIKELY(!uma_is_remote(entry, cache->reuses_from)))
        is_given = uma_quick_push(&cache->stacks[size_class], entry,
                                  cache->stacks[size_class].starts, block);
    else /* large blocks count towards a limit on the batch's bytes */
        is_given = size_class < UMA_CLASSES &&
                   uma_quick_push(&cache->stacks[UMA_STACK_OF_REMOTE_FREES], entry,
                                  cache->stacks[size_class].starts, block);
    uma_leave_cache(cache);
    return is_given;
}

/* The size of the host's live block that starts here, or 0 if there is none or finding it takes the
 * lock. What is read here stays fixed while the block lives, so the cache is not entered. */
UMA_FAST_PATH size_t uma_quick_size(const uma_cache_t *cache, const void *block)
{
    const uint32_t size_class = uma_label_of(block) - cache->first_label;
    if (size_class < UMA_HOST_CLASSES)
        return uma_find_live(uma_entry_of(block), block, uma_classes[size_class].starts)
                   ? uma_classes[size_class].bytes
                   : 0;
    const uma_chunk_t *run = uma_find_unclassed_run(cache, block);
    return run ? uma_chunk_block_bytes(run) : 0;
}

static inline bool uma_size_suits(size_t block_bytes, size_t size)
{
    return size <= block_bytes && (size >= block_bytes / 2 || block_bytes == UMA_GRAIN);
}

/* Whether realloc may leave the block as it is. */
UMA_FAST_PATH bool uma_quickly_suits(uma_caller_t caller, const arena_t *handle, const void *block,
                                     size_t size)
{
    const ptrdiff_t thread_offset = uma_thread_offset;
    if (!UMA_LIKELY(thread_offset))
        return false;
    const uma_cache_t *cache = uma_quick_cache(thread_offset, caller);
    const void *key = atomic_load_explicit(&cache->key.handle, memory_order_relaxed);
    const size_t held = uma_key_admits(key, caller, handle) ? uma_quick_size(cache, block) : 0;
    return held && uma_size_suits(held, size);
}

#endif
