#include "host/late.h"

#include "host/state.h"
#include "host/supply.h"
#include "pages/placement.h"

arena_status_t uma_supply_late_pages(uma_arena_t *arena, size_t count, size_t alignment,
                                     uma_extent_t *pages, bool *is_zero)
{
    UMA_ASSERT(uma_host_is_shut_out(arena));
    uma_extent_t hole;
    uma_return_idle_pages_of(arena, &arena->host->late_shard);
    const arena_status_t status = uma_place_late_pages(arena, count, alignment, &hole, pages);
    if (status)
        return status;
    *is_zero = uma_use_pages(arena, hole, *pages);
    uma_add_to_sets(*pages, UMA_LATE);
    return ARENA_OK;
}

arena_status_t uma_supply_late_block(uma_arena_t *arena, uint32_t size_class, void **block)
{
    uma_shard_t *shard = &arena->host->late_shard;
    if (uma_take_from_shard(shard, size_class, block, 1))
        return ARENA_OK;
    uma_extent_t pages;
    bool is_zero = false;
    const arena_status_t status =
        uma_supply_late_pages(arena, uma_classes[size_class].pages, 1, &pages, &is_zero);
    if (status)
        return status;
    uma_lock_shard(shard);
    uma_add_to_shard(shard, pages, is_zero);
    uma_take_from_locked_shard(shard, size_class, block, 1);
    uma_unlock_shard(shard);
    return ARENA_OK;
}

/* The call is exclusive, so no thread is in either shard. */
void uma_adopt_late_blocks(uma_arena_t *arena)
{
    uma_shard_t *late = &arena->host->late_shard, *common = &arena->host->common_shard;
    uma_return_idle_pages_of(arena, late);
    UMA_EACH_EXTENT (pages, arena, .any = UMA_LATE) {
        uma_unit_t *units = pages.segment->units;
        for (size_t page = pages.first; page < pages.end; page += units[page].pages)
            if (uma_shard_number(&units[page]) == late->number)
                uma_move_unit(&units[page], late, common);
        uma_remove_from_sets(pages, UMA_LATE);
    }
    UMA_ASSERT(!late->pages);
}
