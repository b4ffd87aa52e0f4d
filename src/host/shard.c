#include "host/shard.h"

#include <string.h>

#include "host/state.h"

static void set_idle_pages(uma_shard_t *shard, size_t pages)
{
    atomic_store_explicit(&shard->idle_pages, pages, memory_order_relaxed);
}

/* ---- Idle pages ---- */

static void set_aside_empty(uma_shard_t *shard, uma_chunk_t *chunk)
{
    uma_chunk_t **list = &shard->lists[chunk->size_class].empty;
    chunk->next = *list;
    *list = chunk;
    shard->classes_with_empty[chunk->size_class / 64] |= (uint64_t)1 << chunk->size_class % 64;
    set_idle_pages(shard, uma_idle_pages(shard) + chunk->pages);
}

static void make_spare(uma_shard_t *shard, uma_chunk_t *chunk)
{
    const bool is_zero = chunk->role == UMA_RUN_HEAD && chunk->liveness[0] == UMA_FRESH;
    uma_close_chunk(chunk);
    uma_list_extent(&shard->spare, uma_chunk_pages(chunk), is_zero);
}

/* Its pages still count as idle. */
static uma_chunk_t *pop_empty(uma_shard_t *shard, uint32_t size_class)
{
    uma_chunk_t *chunk = shard->lists[size_class].empty;
    shard->lists[size_class].empty = chunk->next;
    shard->classes_with_empty[size_class / 64] &= ~((uint64_t)!chunk->next << size_class % 64);
    return chunk;
}

/* The first class from this one on that has an empty chunk, or UMA_NO_CLASS. */
static uint32_t next_class_with_empty(const uma_shard_t *shard, uint32_t from)
{
    for (; from < UMA_HOST_CLASSES; from = (from | 63) + 1) {
        const uint64_t classes = shard->classes_with_empty[from / 64] >> from % 64;
        if (classes)
            return from + (uint32_t)__builtin_ctzll(classes);
    }
    return UMA_NO_CLASS;
}

/* Prefers the next larger class, whose chunk is likely to be long enough by itself. A request for
 * one page takes a small page first: the pages of a slab or run seldom come free together again
 * once they are split up. */
static bool close_an_empty_chunk(uma_shard_t *shard, uint32_t needy_class)
{
    uint32_t size_class =
        next_class_with_empty(shard, uma_classes[needy_class].pages == 1 ? 0 : needy_class);
    if (size_class == UMA_NO_CLASS)
        size_class = next_class_with_empty(shard, 0);
    if (size_class == UMA_NO_CLASS)
        return false;
    make_spare(shard, pop_empty(shard, size_class));
    return true;
}

void uma_add_to_shard(uma_shard_t *shard, uma_extent_t pages, bool is_zero)
{
    uma_list_extent(&shard->spare, pages, is_zero);
    set_idle_pages(shard, uma_idle_pages(shard) + uma_extent_pages(pages));
    shard->pages += uma_extent_pages(pages);
}

void uma_close_empty_chunks(uma_shard_t *shard)
{
    while (close_an_empty_chunk(shard, 0))
        continue;
}

bool uma_remove_from_shard(uma_shard_t *shard, uma_extent_t spare)
{
    set_idle_pages(shard, uma_idle_pages(shard) - uma_extent_pages(spare));
    shard->pages -= uma_extent_pages(spare);
    return uma_unlist_part(&shard->spare, spare, spare);
}

void uma_move_chunk(uma_chunk_t *chunk, uma_shard_t *from, uma_shard_t *to)
{
    UMA_ASSERT(chunk->used);
    if (chunk->used < uma_classes[chunk->size_class].blocks) {
        uma_unlink_chunk(&from->lists[chunk->size_class].open, chunk);
        uma_link_chunk(&to->lists[chunk->size_class].open, chunk);
    }
    atomic_store_explicit(&chunk->shard, to->number, memory_order_relaxed);
    uma_label_chunk(chunk);
    from->pages -= chunk->pages;
    to->pages += chunk->pages;
}

/* ---- Taking ---- */

/* Closes other classes' empty chunks only for a block that is needed now, and not to fill a stack.
 */
static uma_chunk_t *take_idle_chunk(uma_shard_t *shard, uint32_t size_class, bool is_needed)
{
    const size_t count = uma_classes[size_class].pages;
    uma_chunk_t *chunk = NULL;
    if (shard->lists[size_class].empty) {
        chunk = pop_empty(shard, size_class);
    } else {
        uma_extent_t spare;
        while (!(spare = uma_shortest_extent(&shard->spare, count)).segment)
            if (!is_needed || !close_an_empty_chunk(shard, size_class))
                return NULL;
        const uma_extent_t pages = uma_pages_at(spare.segment, spare.first, count);
        chunk = uma_open_chunk(pages, size_class, shard->number,
                               uma_unlist_part(&shard->spare, spare, pages));
    }
    set_idle_pages(shard, uma_idle_pages(shard) - count);
    return chunk;
}

size_t uma_take_from_locked_shard(uma_shard_t *shard, uint32_t size_class, void **blocks,
                                  size_t wanted)
{
    uma_chunk_t **open = &shard->lists[size_class].open;
    const size_t capacity = uma_classes[size_class].blocks;
    size_t missing = wanted;
    while (missing) {
        uma_chunk_t *chunk = *open ? *open : take_idle_chunk(shard, size_class, missing == wanted);
        if (!chunk)
            break;
        const size_t count = uma_min(missing, capacity - chunk->used);
        uma_take_from_chunk(chunk, blocks + missing, count);
        missing -= count;
        if (chunk == *open && chunk->used == capacity)
            uma_unlink_chunk(open, chunk);
        else if (chunk != *open && chunk->used < capacity)
            uma_link_chunk(open, chunk);
    }
    if (missing)
        memmove((void *)blocks, (const void *)(blocks + missing),
                (wanted - missing) * sizeof *blocks);
    shard->was_used = true;
    return wanted - missing;
}

size_t uma_take_from_shard(uma_shard_t *shard, uint32_t size_class, void **blocks, size_t wanted)
{
    uma_lock_shard(shard);
    const size_t taken = uma_take_from_locked_shard(shard, size_class, blocks, wanted);
    uma_unlock_shard(shard);
    return taken;
}

/* ---- Giving ---- */

static size_t give_to_chunk(uma_shard_t *shard, uma_chunk_t *chunk, void *const *blocks,
                            size_t count, uma_bad_free_t *bad)
{
    const size_t was_used = chunk->used, done = uma_give_to_chunk(chunk, blocks, count, bad);
    const bool was_full = was_used == uma_classes[chunk->size_class].blocks;
    uma_chunk_t **open = &shard->lists[chunk->size_class].open;
    if (chunk->used == was_used)
        return done;
    if (!chunk->used && !was_full)
        uma_unlink_chunk(open, chunk);
    if (!chunk->used)
        set_aside_empty(shard, chunk);
    else if (was_full)
        uma_link_chunk(open, chunk);
    return done;
}

/* NULL unless the block lies in a chunk of some shard, which only a double free can have undone.
 * *segment remembers the last answer, as most blocks lie in the same. */
static uma_chunk_t *find_chunk(const uma_arena_t *arena, const uma_segment_t **segment,
                               const void *block)
{
    if (!*segment ||
        (uintptr_t)block - (uintptr_t)(*segment)->memory.base >= (*segment)->memory.bytes)
        *segment = uma_own_segment_of(arena, block);
    uma_chunk_t *chunk = *segment ? uma_chunk_at(*segment, block) : NULL;
    return chunk && uma_shard_number(chunk) != UMA_NO_SHARD ? chunk : NULL;
}

/* Each pass serves the shard of the first block, and keeps the other shards' blocks for later. */
void uma_give_to_shards(const uma_arena_t *arena, void **blocks, size_t count, uma_bad_free_t *bad)
{
    const uma_segment_t *segment = NULL;
    while (count) {
        uma_shard_t *shard = NULL;
        size_t kept = 0;
        for (size_t done = 0; done < count;) {
            uma_chunk_t *chunk = find_chunk(arena, &segment, blocks[done]);
            if (chunk && !shard) {
                shard = arena->host->shards[uma_shard_number(chunk)];
                uma_lock_shard(shard);
            }
            if (!chunk)
                uma_note_bad_free(bad, blocks[done++], UMA_NOT_LIVE);
            else if (uma_shard_number(chunk) == shard->number)
                done += give_to_chunk(shard, chunk, blocks + done, count - done, bad);
            else
                blocks[kept++] = blocks[done++];
        }
        if (shard)
            uma_unlock_shard(shard);
        count = kept;
    }
}
