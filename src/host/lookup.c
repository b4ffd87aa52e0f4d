#include "host/lookup.h"

#include "core/address_map.h"
#include "gpu/fetch.h"
#include "host/heap.h"
#include "host/marks.h"
#include "host/quarantine.h"

static bool is_live(const uma_record_t *record, uint32_t offset, size_t bytes)
{
    if (uma_is_slab(record->state))
        return uma_record_bit(record - uma_place_in_slab(record->state),
                              uma_slot_in_slab(record->state, offset));
    return !uma_is_small(record->state) || uma_record_bit(record, offset / bytes);
}

/* `record` is NULL if only the state is known. */
static void find_kernel_block(uma_found_t *found, const void *address, uint64_t state,
                              const uma_record_t *record)
{
    const uint32_t offset = uma_offset_in_page(address), grain = offset / UMA_GRAIN;
    const uint64_t marks =
        uma_mark_word(found->segment, uma_page_of(found->segment, address), grain / 64);
    const size_t bytes = uma_block_bytes(state, offset);
    const bool freed =
        uma_page_is_free(state) ||
        (bytes && (marks >> grain % 64 & 1 || (record && !is_live(record, offset, bytes))));
    found->bytes = freed ? 0 : bytes;
    found->misuse = freed ? UMA_NOT_LIVE : UMA_INTERIOR_POINTER;
}

uma_found_t uma_look_up(const uma_arena_t *arena, const void *address)
{
    uma_found_t found = {uma_own_segment_of(arena, address), ARENA_ON_HOST, 0, UMA_FOREIGN_BLOCK};
    if (!found.segment)
        return found;
    const size_t page = uma_page_of(found.segment, address);
    if (uma_page_in_sets(found.segment, page, UMA_KERNELS)) {
        const uma_record_t *record = &found.segment->gpu->records[page];
        found.side = ARENA_ON_DEVICE;
        if (uma_records_are_current(arena))
            find_kernel_block(&found, address, record->state, record);
    } else if (uma_is_quarantined(arena, address)) {
        found.misuse = UMA_NOT_LIVE;
    } else {
        found.bytes = uma_host_block_bytes(found.segment, address, &found.misuse);
    }
    return found;
}

arena_status_t uma_look_up_anywhere(uma_arena_t *arena, const void *address, uma_found_t *found)
{
    *found = uma_look_up(arena, address);
    if (found->side == ARENA_ON_HOST || uma_records_are_current(arena))
        return ARENA_OK;
    uma_check_launch_was_announced(arena);
    uint64_t state = 0;
    const arena_status_t status =
        uma_fetch_page_state(arena, found->segment, uma_page_of(found->segment, address), &state);
    if (!status)
        find_kernel_block(found, address, state, NULL);
    return status;
}
