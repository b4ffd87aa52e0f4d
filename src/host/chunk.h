/* What the host knows of each of its pages. A chunk (host/classes.h) is described at its first. */
#ifndef UMA_HOST_CHUNK_H
#define UMA_HOST_CHUNK_H

#include "core/address_map.h"
#include "core/page_sets.h"
#include "host/classes.h"

typedef enum uma_role {
    UMA_NO_ROLE, /* not the host's page, a spare one, or one inside a run */
    UMA_SMALL_PAGE,
    UMA_SLAB_PAGE,
    UMA_RUN_HEAD
} uma_role_t;

/* One byte for each block, which tells a second free from the first wherever the block waits.
 * Whoever holds the block may change it without a lock. */
typedef enum uma_liveness {
    UMA_FREED = 0, /* in its chunk, or in a thread's cache */
    UMA_FRESH = 1, /* the same, and known to be zero; never a small block's */
    UMA_LIVE = 2,
    /* These two are added to UMA_LIVE. */
    UMA_TRAVELLED = 1, /* a mirror's large block has outlived a trip */
    UMA_NEEDS_LOCK =
        4 /* to be freed or resized, as it may have a promise or be in a stream's pool */
} uma_liveness_t;

/* Whether the block is live, and needs no lock. */
static inline bool uma_is_plainly_live(uint8_t liveness)
{
    return (liveness & ~UMA_TRAVELLED) == UMA_LIVE;
}

enum { UMA_NO_SHARD = 0 };

/* Threads start in the common shard, so that many that allocate little share their pages. */
enum { UMA_COMMON_SHARD = 2 };

/* One cache line. The lock of its shard guards it, or the arena's if it has none. The role, class,
 * place and length stay fixed while the chunk has a taken block, and may then be read without. */
typedef struct uma_chunk {
    struct uma_chunk *next, *previous; /* in one of its shard's lists */
    uma_segment_t *segment;
    uint64_t few_taken; /* the bitmap of a chunk with up to 64 blocks */
    uint32_t pages;
    uint16_t used; /* blocks that are taken: live or cached */
    uint8_t role;
    uint8_t size_class;
    uint8_t place;           /* of a slab's page; otherwise 0 */
    uint8_t first_open_word; /* no word of the bitmap before it has a clear bit */
    _Atomic uint8_t shard;
    uint8_t liveness[UMA_PAGE_BYTES / UMA_SLAB_ALIGNMENT]; /* of the large blocks that start in this
                                                              page, by offset */
    uint8_t padding[10];
} uma_chunk_t;

_Static_assert(sizeof(uma_chunk_t) == UMA_CHUNK_BYTES,
               "segments set this much aside for each page");

/* The first mistake that a path without the arena's lock has met. */
typedef struct uma_bad_free {
    const void *address; /* NULL if there is none */
    uma_misuse_t misuse;
} uma_bad_free_t;

static inline void uma_note_bad_free(uma_bad_free_t *bad, const void *address, uma_misuse_t misuse)
{
    if (!bad->address)
        *bad = (uma_bad_free_t){address, misuse};
}

static inline size_t uma_chunk_index(const uma_chunk_t *chunk)
{
    return (size_t)(chunk - chunk->segment->chunks);
}

static inline uma_extent_t uma_chunk_pages(const uma_chunk_t *chunk)
{
    return uma_pages_at(chunk->segment, uma_chunk_index(chunk), chunk->pages);
}

static inline char *uma_chunk_address(const uma_chunk_t *chunk)
{
    return uma_page_address(chunk->segment, uma_chunk_index(chunk));
}

/* Its role is UMA_NO_ROLE if no block of the host's starts in the address's page. */
static inline uma_chunk_t *uma_chunk_at(const uma_segment_t *segment, const void *address)
{
    uma_chunk_t *page = &segment->chunks[uma_page_of(segment, address)];
    return page - page->place;
}

static inline uint8_t uma_shard_number(const uma_chunk_t *chunk)
{
    return atomic_load_explicit(&chunk->shard, memory_order_relaxed);
}

/* Each shard has a twin for late blocks (host/late.h), with the next number. */
static inline bool uma_is_late_shard(uint8_t number)
{
    return number % 2;
}

static inline uint32_t uma_label_for(const uma_chunk_t *chunk)
{
    return uma_first_label(chunk->segment->arena) + chunk->size_class +
           (uma_is_late_shard(uma_shard_number(chunk)) ? UMA_LATE_LABELS : 0);
}

/* A bit for each block that is taken. */
static inline uint64_t *uma_taken_bits(uma_chunk_t *chunk)
{
    return chunk->role == UMA_SMALL_PAGE && uma_classes[chunk->size_class].blocks > 64
               ? chunk->segment->taken[uma_chunk_index(chunk)]
               : &chunk->few_taken;
}

static inline bool uma_bit_is_set(const uint64_t *bits, size_t bit)
{
    return bits[bit / 64] >> bit % 64 & 1;
}

static inline size_t uma_chunk_block_bytes(const uma_chunk_t *chunk)
{
    return chunk->role == UMA_RUN_HEAD ? (size_t)chunk->pages << UMA_PAGE_SHIFT
                                       : uma_classes[chunk->size_class].bytes;
}

/* For an address on a labelled page of the host's that has passed its class's test. */
static inline uint8_t *uma_liveness_at(const uma_map_entry_t *entry, const void *block,
                                       uma_start_test_t test)
{
    return atomic_load_explicit(&entry->liveness, memory_order_relaxed) +
           ((uint64_t)uma_offset_in_page(block) * test.multiplier >> 32);
}

/* NULL unless a block that is live and needs no lock starts at this address of a labelled page. */
static inline __attribute__((always_inline)) uint8_t *
uma_find_live(const uma_map_entry_t *entry, const void *address, uma_start_test_t test)
{
    if (__builtin_expect(!uma_starts_block(test, uma_offset_in_page(address)), 0))
        return NULL;
    uint8_t *liveness = uma_liveness_at(entry, address, test);
    return __builtin_expect(uma_is_plainly_live(*liveness), 1) ? liveness : NULL;
}

/* NULL unless a block of the chunk starts at the address, live or not. */
uint8_t *uma_liveness_of(uma_chunk_t *chunk, const void *address);

/* Whether a thread that frees a block of this page should return it to another thread's
 * shard. The product tests both conditions at once, as a branch on the first is unpredictable with
 * mixed sizes. */
static inline bool uma_is_remote(const uma_map_entry_t *entry, uint32_t own_shard)
{
    const uint32_t shard = atomic_load_explicit(&entry->preferred_shard, memory_order_relaxed);
    return (shard - UMA_NO_SHARD) * (shard - own_shard) != 0;
}

static inline void uma_link_chunk(uma_chunk_t **list, uma_chunk_t *chunk)
{
    chunk->previous = NULL;
    chunk->next = *list;
    if (*list)
        (*list)->previous = chunk;
    *list = chunk;
}

static inline void uma_unlink_chunk(uma_chunk_t **list, const uma_chunk_t *chunk)
{
    *(chunk->previous ? &chunk->previous->next : list) = chunk->next;
    if (chunk->next)
        chunk->next->previous = chunk->previous;
}

/* Makes pages a chunk with no block taken, and tells kernels and the address map. */
uma_chunk_t *uma_open_chunk(uma_extent_t pages, uint32_t size_class, uint8_t shard, bool is_zero);

/* Brings the address map up to date with a chunk of some class. */
void uma_label_chunk(uma_chunk_t *chunk);

/* Undoes uma_open_chunk. The chunk is in no list, and its bitmap is clear. */
void uma_close_chunk(uma_chunk_t *chunk);

/* Makes pages that the host has taken one live block of no shard. */
char *uma_open_run(uma_extent_t pages);

/* For a block that is live or cached, and needs the arena's lock. */
uma_extent_t uma_close_run(uma_chunk_t *run);

/* They become a hole, unless they have travelled and the trip goes on. */
void uma_return_pages(uma_arena_t *arena, uma_extent_t pages);

/* Stores `count` free blocks below `end`, the lowest address last. */
void uma_take_from_chunk(uma_chunk_t *chunk, void **end, size_t count);

/* Frees the leading blocks that lie in the chunk, at least one, and returns how many it has met. */
size_t uma_give_to_chunk(uma_chunk_t *chunk, void *const *blocks, size_t count,
                         uma_bad_free_t *bad);

#endif
