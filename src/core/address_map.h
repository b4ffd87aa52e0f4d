/* From any address to its segment, for the whole process. Reading takes no lock. */
#ifndef UMA_CORE_ADDRESS_MAP_H
#define UMA_CORE_ADDRESS_MAP_H

#include "core/arena.h"

enum { UMA_LEAF_SHIFT = 32, UMA_LEAVES = 1 << 16, UMA_LEAF_PAGES = 1 << 16 };

/* A label is all that a free needs to know of a page on which the host's blocks of a class start:
 * its arena's id above that class. A late page adds UMA_LATE_LABELS, and a kernel's small page with
 * a mark UMA_MARKED_LABELS. It is 0 for every other page. */
enum { UMA_LABEL_SHIFT = 9, UMA_LATE_LABELS = 128, UMA_MARKED_LABELS = 256 };

static inline uint32_t uma_first_label(const uma_arena_t *arena)
{
    return arena->id << UMA_LABEL_SHIFT;
}

/* What the fast paths read about a page. It changes only as the page gets a class or a shard,
 * whereas the page's chunk (host/chunk.h) is written at every refill. */
typedef struct uma_map_entry {
    _Atomic uint32_t label;
    /* These two are for the host's pages. */
    _Atomic uint8_t preferred_shard; /* that its blocks should go back to, or 0 for any */
    uint8_t *_Atomic liveness;       /* one for each block */
} uma_map_entry_t;

typedef struct uma_leaf {
    uma_map_entry_t entries[UMA_LEAF_PAGES];
    uma_segment_t *_Atomic segments[UMA_LEAF_PAGES];
} uma_leaf_t;

extern __attribute__((visibility("hidden"))) uma_leaf_t *_Atomic uma_leaves[UMA_LEAVES];

static inline uma_leaf_t *uma_leaf_of(const void *address)
{
    const uintptr_t index = (uintptr_t)address >> UMA_LEAF_SHIFT;
    return index < UMA_LEAVES ? atomic_load_explicit(&uma_leaves[index], memory_order_acquire)
                              : NULL;
}

static inline size_t uma_place_in_leaf(const void *address)
{
    return (uint32_t)(uintptr_t)address >> UMA_PAGE_SHIFT;
}

/* For an address that lies in a segment. */
static inline uma_map_entry_t *uma_entry_of(const void *address)
{
    uma_leaf_t *leaf = atomic_load_explicit(&uma_leaves[(uintptr_t)address >> UMA_LEAF_SHIFT],
                                            memory_order_acquire);
    return &leaf->entries[uma_place_in_leaf(address)];
}

/* For any address. One outside every leaf gets an entry with no label. */
static inline const uma_map_entry_t *uma_find_entry(const void *address)
{
    static const uma_map_entry_t none;
    const uma_leaf_t *leaf = uma_leaf_of(address);
    return __builtin_expect(leaf != NULL, 1) ? &leaf->entries[uma_place_in_leaf(address)] : &none;
}

static inline uint32_t uma_label_of(const void *address)
{
    return atomic_load_explicit(&uma_find_entry(address)->label, memory_order_relaxed);
}

static inline void uma_set_label(const void *page, uint32_t label)
{
    atomic_store_explicit(&uma_entry_of(page)->label, label, memory_order_relaxed);
}

static inline uma_segment_t *uma_segment_of(const void *address)
{
    uma_leaf_t *leaf = uma_leaf_of(address);
    return leaf ? atomic_load_explicit(&leaf->segments[uma_place_in_leaf(address)],
                                       memory_order_acquire)
                : NULL;
}

static inline uma_segment_t *uma_own_segment_of(const uma_arena_t *arena, const void *address)
{
    uma_segment_t *segment = uma_segment_of(address);
    return segment && segment->arena == arena ? segment : NULL;
}

/* The step that can fail comes apart from the one that publishes. */
arena_status_t uma_map_prepare(const uma_segment_t *segment);

/* The same for memory whose address is not known yet, and which cannot be given up once it is.
 * Using the reserved, for that segment or for NULL, releases those that are not needed. */
typedef struct uma_reserved_leaves {
    char *first;
    size_t count;
} uma_reserved_leaves_t;

arena_status_t uma_map_reserve(size_t bytes, uma_reserved_leaves_t *reserved);
void uma_map_use_reserved(const uma_segment_t *segment, const uma_reserved_leaves_t *reserved);

void uma_map_add(uma_segment_t *segment);
void uma_map_remove(uma_segment_t *segment);

#endif
