#include "debug/redzones.h"

#include <stdlib.h>
#include <string.h>
#include <umarena/kernel/poison.h>

#include "core/address_map.h"
#include "core/mistakes.h"
#include "core/origins.h"
#include "debug/free_memory.h"
#include "debug/shadow.h"
#include "gpu/fetch.h"
#include "host/quarantine.h"
#include "host/walk.h"
#include "pages/promised.h"
#include "platform/sanitizers.h"

static atomic_bool is_exiting;

static void note_exit(void)
{
    is_exiting = true;
}

static void register_exit_handler(void)
{
    atexit(note_exit);
}

void uma_listen_for_exit(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_exit_handler);
}

static bool can_read(const uma_arena_t *arena, const char *block)
{
    if (arena->lost)
        return false;
    const bool cuda_owns_memory = !arena->backend->host_view_closes;
    return cuda_owns_memory ? !is_exiting
                            : uma_owner_at(uma_segment_of(block), block) == ARENA_ON_HOST;
}

static size_t sealed_size(const uma_arena_t *arena, const char *block, size_t block_bytes)
{
    const char *trailer = block + block_bytes - UMA_TRAILER_BYTES;
    uma_show_bytes(arena, trailer, UMA_TRAILER_BYTES);
    const size_t size = uma_sealed_size(block, block_bytes, arena->seal_flags);
    if (size != block_bytes)
        uma_hide_tail(arena, block, block_bytes, block_bytes - UMA_TRAILER_BYTES);
    return size;
}

size_t uma_requested_size(const uma_arena_t *arena, const char *block, size_t block_bytes)
{
    if (!arena->seal_flags)
        return block_bytes;
    const size_t size =
        can_read(arena, block) ? sealed_size(arena, block, block_bytes) : UMA_DAMAGED;
    if (size != UMA_DAMAGED)
        return size;
    return arena->seal_flags & UMA_SOME_UNSEALED ? block_bytes : block_bytes - UMA_SEALED_EXTRA;
}

static void seal(const uma_arena_t *arena, char *block, size_t block_bytes, size_t size)
{
    uma_show_bytes(arena, block + size, block_bytes - size);
    uma_seal(block, block_bytes, size);
    uma_hide_tail(arena, block, block_bytes, size);
    uma_stop_describing(arena, block);
}

/* A damaged block is sealed again, so that one overrun is reported once. */
static void verify_redzone(uma_arena_t *arena, char *block, size_t block_bytes)
{
    uma_segment_t *segment = uma_segment_of(block);
    if (arena->has_queued_seals &&
        !uma_page_in_sets(segment, uma_page_of(segment, block), UMA_LATE))
        return;
    size_t size = sealed_size(arena, block, block_bytes);
    if (size == block_bytes)
        return;
    if (size != UMA_DAMAGED) {
        uma_show_bytes(arena, block + size, UMA_REDZONE_BYTES);
        const bool is_whole = uma_redzone_is_whole(block, size);
        uma_hide_tail(arena, block, size + UMA_SEALED_EXTRA, size);
        uma_hide_tail(arena, block, block_bytes, block_bytes - UMA_TRAILER_BYTES);
        if (is_whole)
            return;
    } else {
        size = block_bytes - UMA_SEALED_EXTRA;
    }
    uma_block_mistake(arena, UMA_OVERRUN, ARENA_ON_HOST, block);
    seal(arena, block, block_bytes, size);
}

void uma_verify_freed_block(uma_arena_t *arena, char *block, size_t block_bytes)
{
    if (!arena->seal_flags || !can_read(arena, block))
        return;
    if (!(arena->seal_flags & UMA_POISONS &&
          uma_is_poisoned(block, block_bytes, arena->seal_flags)))
        verify_redzone(arena, block, block_bytes);
}

static void verify_block(uma_arena_t *arena, char *block, const uma_page_use_t *use, void *unused)
{
    (void)unused;
    verify_redzone(arena, block, use->block_bytes);
}

void uma_verify_redzones(uma_arena_t *arena)
{
    if (arena->seal_flags)
        uma_each_block(arena, verify_block, NULL);
}

/* Zeroes, in a debug arena, keep stale pointers from the escape scan. */
static void open_bytes(const uma_arena_t *arena, char *bytes, size_t count, bool is_zero)
{
    uma_show_bytes(arena, bytes, count);
    if (arena->seal_flags & UMA_ZERO_FILL && !is_zero)
        memset(bytes, 0, count);
    if (arena->tracked)
        uma_reveal_unwritten(bytes, count);
}

arena_status_t uma_take_inspected(uma_arena_t *arena, size_t size, size_t capacity,
                                  size_t alignment, const void *place, uma_block_t *block)
{
    const size_t bytes = uma_max(capacity + (arena->seal_flags ? UMA_SEALED_EXTRA : 0), 1);
    const arena_status_t status = uma_take_block(
        arena, NULL, uma_round_up(bytes, uma_min(alignment, UMA_MAX_SMALL)), alignment, block);
    if (!block->address)
        return status;
    /* A hand-over also poisons a slab's unused blocks, which the heap still takes for zero. */
    if (arena->seal_flags & UMA_POISONS) {
        uma_verify_reused_block(arena, block->address, block->bytes);
        memset(block->address, 0, block->bytes);
        block->is_zero = true;
    }
    uma_note_origin(arena, (uma_origin_t){{block->address, block->bytes}, size, place});
    if (arena->seal_flags) {
        seal(arena, block->address, block->bytes, size);
        block->bytes = size;
    }
    open_bytes(arena, block->address, block->bytes, block->is_zero);
    block->is_zero &= !arena->tracked;
    return ARENA_OK;
}

static bool resize(uma_arena_t *arena, char *block, const uma_found_t *found, size_t size)
{
    if (!arena->seal_flags)
        return size <= found->bytes && size >= found->bytes / 2;
    verify_redzone(arena, block, found->bytes);
    const size_t held = uma_requested_size(arena, block, found->bytes);
    /* A block that is growing keeps its slack, or each step would move it. */
    if (held == found->bytes || size > found->bytes - UMA_SEALED_EXTRA ||
        (size < held && size + UMA_SEALED_EXTRA < found->bytes / 2))
        return false;
    seal(arena, block, found->bytes, size);
    if (size > held)
        open_bytes(arena, block + held, size - held, false);
    return true;
}

bool uma_resize_inspected(uma_arena_t *arena, char *block, const uma_found_t *found, size_t size,
                          const void *place)
{
    const bool is_resized = resize(arena, block, found, size);
    if (is_resized && found->side == ARENA_ON_HOST)
        uma_note_origin(arena, (uma_origin_t){{block, found->bytes}, size, place});
    return is_resized;
}

/* Queued kernels may still use a block that the host frees during a trip. */
static void poison(const uma_arena_t *arena, char *block, const uma_found_t *found)
{
    if (arena->seal_flags & UMA_POISONS && can_read(arena, block) &&
        uma_owner_at(found->segment, block) == ARENA_ON_HOST)
        uma_poison(block, (uintptr_t)block, found->bytes, arena->seal_flags);
}

void uma_give_inspected(uma_arena_t *arena, void *block)
{
    const uma_found_t found = uma_look_up(arena, block);
    if (found.side == ARENA_ON_DEVICE && !uma_records_are_current(arena)) {
        uma_give_block(arena, block, ARENA_ON_HOST);
        return;
    }
    if (!found.bytes) {
        uma_block_mistake(arena, found.misuse, ARENA_ON_HOST, block);
        return;
    }
    uma_verify_freed_block(arena, block, found.bytes);
    poison(arena, block, &found);
    uma_hide_bytes(arena, block, found.bytes);
    uma_tree_drop(&arena->pages->fingerprints, block, 1);
    if (found.side == ARENA_ON_DEVICE)
        uma_give_block(arena, block, ARENA_ON_HOST);
    else
        uma_quarantine_block(arena, block, found.bytes);
}
