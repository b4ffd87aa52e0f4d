/* A block that one thread has filled lies in that core's cache. If the thread that frees it used it
 * again, every line would cross between the two. From about 1 KiB that costs more than returning
 * the block to its shard, which is then its *home*. Another thread's cache calls it a *stray*. */
#ifndef UMA_HOST_HOMES_H
#define UMA_HOST_HOMES_H

#include "host/unit.h"

/* The home set last at each place of any leaf, so that a free need not read the unit, which the
 * shard's thread keeps changing. A wrong answer costs only time: any cache may hold any block. */
extern __attribute__((visibility("hidden"))) _Atomic uint8_t uma_latest_homes[UMA_LEAF_PAGES];

static inline uint8_t uma_latest_home_of(const void *block)
{
    return atomic_load_explicit(&uma_latest_homes[uma_place_in_leaf(block)], memory_order_relaxed);
}

/* For a block in a small page. The product tests both conditions at once, as a branch on the first
 * would be a guess where sizes are mixed. */
static inline bool uma_is_stray(const void *block, uint32_t own_shard)
{
    const uint32_t home = uma_latest_home_of(block);
    return (home - UMA_NO_SHARD) * (home - own_shard) != 0;
}

/* After a unit has got its class or its shard. */
void uma_publish_home(const uma_unit_t *unit);

#endif
