#include "host/homes.h"

enum { FEWEST_HOMING_BYTES = 1024 };

_Atomic uint8_t uma_latest_homes[UMA_LEAF_PAGES];

/* UMA_NO_SHARD for blocks that any thread may as well use again. */
static uint8_t home_of(const uma_unit_t *unit)
{
    return uma_classes[unit->size_class].bytes < FEWEST_HOMING_BYTES ? UMA_NO_SHARD
                                                                     : uma_shard_number(unit);
}

/* Many threads' pages share a line of the table, so it is written only for a change. */
void uma_publish_home(const uma_unit_t *unit)
{
    const char *page = uma_unit_address(unit);
    if (unit->role == UMA_SMALL_PAGE && uma_latest_home_of(page) != home_of(unit))
        atomic_store_explicit(&uma_latest_homes[uma_place_in_leaf(page)], home_of(unit),
                              memory_order_relaxed);
}
