#include "host/homes.h"

_Atomic uint8_t uma_latest_homes[UMA_LEAF_PAGES];

/* Many threads' pages share a line of the table, so it is written only for a change. */
void uma_publish_home(const uma_unit_t *unit)
{
    const char *page = uma_unit_address(unit);
    if (unit->role == UMA_SMALL_PAGE && uma_latest_home_of(page) != uma_home_of(unit))
        atomic_store_explicit(&uma_latest_homes[uma_place_in_leaf(page)], uma_home_of(unit),
                              memory_order_relaxed);
}
