/* The host treats every block of up to 4 MiB alike: it has a class, and lies in a *chunk* of pages
 * that holds blocks of that class alone. A chunk is a small page, a slab, or a run with its one
 * block. The classes are the size classes, then the slabs', then one for each length of run. */
#ifndef UMA_HOST_CLASSES_H
#define UMA_HOST_CLASSES_H

#include <stdbool.h>
#include <umarena/kernel/sizes.h>

enum {
    UMA_FIRST_SLAB_CLASS = UMA_CLASSES,
    UMA_FIRST_RUN_CLASS = UMA_FIRST_SLAB_CLASS + UMA_SLAB_CLASSES,
    UMA_LONGEST_CLASSED_RUN = 64,
    UMA_HOST_CLASSES = UMA_FIRST_RUN_CLASS + UMA_LONGEST_CLASSED_RUN,
    UMA_NO_CLASS = UMA_HOST_CLASSES /* a run that is longer, aligned beyond a page, or resized */
};

/* Tells with one multiplication whether a block may start at an offset in its page. The multiplier
 * is just over 2^32 / bytes, so the k-th block's offset gives k times that excess, modulo 2^32, and
 * any other offset gives at least the multiplier. */
typedef struct uma_start_test {
    uint32_t multiplier, limit;
} uma_start_test_t;

typedef struct uma_class {
    uint32_t bytes;
    uint16_t blocks, pages;  /* of a chunk */
    uma_start_test_t starts; /* of a slab or run: as for blocks of UMA_SLAB_ALIGNMENT */
} uma_class_t;

extern __attribute__((visibility("hidden"))) uma_class_t uma_classes[UMA_HOST_CLASSES];

/* The size class for each number of grains, as reading a table is faster than computing it. */
extern __attribute__((visibility("hidden")))
uint8_t uma_class_of_grains[UMA_MAX_SMALL / UMA_GRAIN + 1];

/* The class for each number of steps. Those up to UMA_FINEST_BYTES lie closer than a step. */
enum { UMA_STEP = 4096, UMA_FINEST_BYTES = 16384 };
extern __attribute__((visibility("hidden")))
uint8_t uma_class_of_steps[UMA_LONGEST_CLASSED_RUN * UMA_PAGE_BYTES / UMA_STEP + 1];

/* Fills the tables, once, as the first arena is made. So only a thread that has found an arena, or
 * whose cache has admitted it, may read them. */
void uma_prepare_classes(void);

static inline bool uma_starts_block(uma_start_test_t test, uint32_t offset)
{
    return offset * test.multiplier < test.limit;
}

/* Exact for an offset in a chunk at which a block starts. */
static inline size_t uma_slot_at(const uma_class_t *shape, size_t offset)
{
    return shape->bytes <= UMA_SLAB_ALIGNMENT ? offset * shape->starts.multiplier >> 32
                                              : (uint32_t)offset / shape->bytes;
}

static inline bool uma_is_slab_class(uint32_t size_class)
{
    return size_class - UMA_FIRST_SLAB_CLASS < UMA_SLAB_CLASSES;
}

/* The class of a block that does without a slab. */
static inline uint32_t uma_plain_class_of(size_t bytes)
{
    if (bytes <= UMA_MAX_SMALL)
        return uma_class_of((uint32_t)bytes);
    return bytes <= (size_t)UMA_LONGEST_CLASSED_RUN << UMA_PAGE_SHIFT
               ? UMA_FIRST_RUN_CLASS - 1 + (uint32_t)uma_pages_for(bytes)
               : UMA_NO_CLASS;
}

/* `bytes` is a multiple of the alignment, or of UMA_MAX_SMALL if that is less. The class's size is
 * then such a multiple too, but only a run is sure to start on a page. */
static inline uint32_t uma_host_class_of(size_t bytes, size_t alignment)
{
    if (alignment > UMA_MAX_SMALL)
        bytes = uma_round_up(bytes, UMA_PAGE_BYTES);
    if (alignment > UMA_PAGE_BYTES || bytes > (size_t)UMA_LONGEST_CLASSED_RUN * UMA_PAGE_BYTES)
        return UMA_NO_CLASS;
    return bytes <= UMA_FINEST_BYTES ? uma_class_of_grains[(bytes + UMA_GRAIN - 1) / UMA_GRAIN]
                                     : uma_class_of_steps[(bytes + UMA_STEP - 1) / UMA_STEP];
}

#endif
