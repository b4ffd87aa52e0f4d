#include "host/lookup.h"

#include "core/address_map.h"
#include "gpu/fetch.h"
#include "host/heap.h"
#include "host/quarantine.h"

/* `record` is NULL if only the tag is known. */
static void find_kernel_block(uma_found_t *found, const void *address, uint64_t tag,
                              const uma_record_t *record)
{
    const uint32_t offset = uma_offset_in_page(address);
    const uint64_t *marks = found->segment->marks[uma_page_of(found->segment, address)];
    const size_t bytes = uma_block_bytes(tag, offset);
    const bool freed =
        bytes &&
        (uma_bit_is_set(marks, offset / UMA_GRAIN) ||
         (record && uma_kind(tag) == UMA_SMALL && !uma_record_bit(record, offset / bytes)));
    found->bytes = freed ? 0 : bytes;
    found->misuse = freed || uma_kind(tag) <= UMA_VACANT ? UMA_NOT_LIVE : UMA_INTERIOR_POINTER;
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
            find_kernel_block(&found, address, record->tag, record);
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
    uint64_t tag = UMA_UNTOUCHED;
    const arena_status_t status =
        uma_fetch_tag(arena, found->segment, uma_page_of(found->segment, address), &tag);
    if (!status)
        find_kernel_block(found, address, tag, NULL);
    return status;
}
