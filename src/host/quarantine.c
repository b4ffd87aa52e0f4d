#include "host/quarantine.h"

#include "core/address_map.h"
#include "host/heap.h"

enum { QUARANTINE_BYTES = 1 << 20 };

static void release_oldest(uma_arena_t *arena)
{
    uma_quarantine_t *quarantine = &arena->host->quarantine;
    void *block = quarantine->blocks[quarantine->first];
    quarantine->first = (quarantine->first + 1) % UMA_QUARANTINE_BLOCKS;
    quarantine->count--;
    uma_segment_t *segment = uma_own_segment_of(arena, block);
    uma_misuse_t misuse;
    if (segment)
        quarantine->bytes -= uma_host_block_bytes(segment, block, &misuse);
    if (!arena->lost)
        uma_give_block(arena, block, ARENA_ON_HOST);
}

void uma_drain_quarantine(uma_arena_t *arena)
{
    while (arena->host->quarantine.count)
        release_oldest(arena);
}

void uma_quarantine_block(uma_arena_t *arena, void *block, size_t bytes)
{
    uma_quarantine_t *quarantine = &arena->host->quarantine;
    if (bytes > QUARANTINE_BYTES) {
        uma_give_block(arena, block, ARENA_ON_HOST);
        return;
    }
    while (quarantine->count == UMA_QUARANTINE_BLOCKS ||
           (quarantine->count && quarantine->bytes + bytes > QUARANTINE_BYTES))
        release_oldest(arena);
    quarantine->blocks[(quarantine->first + quarantine->count++) % UMA_QUARANTINE_BLOCKS] = block;
    quarantine->bytes += bytes;
}

bool uma_is_quarantined(const uma_arena_t *arena, const void *address)
{
    const uma_quarantine_t *quarantine = &arena->host->quarantine;
    for (size_t i = 0; i < quarantine->count; i++)
        if (quarantine->blocks[(quarantine->first + i) % UMA_QUARANTINE_BLOCKS] == address)
            return true;
    return false;
}
