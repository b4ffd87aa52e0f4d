#include "host/late.h"

#include "host/supply.h"
#include "pages/holes.h"
#include "transfer/copies.h"

/* A stream callback may have used its cache since the hand-over began. */
void uma_adopt_late_blocks(uma_arena_t *arena)
{
    uma_drain_caches(arena);
    uma_return_idle_pages(arena);
    UMA_EACH_EXTENT (pages, arena, .any = UMA_LATE) {
        uma_chunk_t *chunks = pages.segment->chunks;
        for (size_t page = pages.first; page < pages.end; page += chunks[page].pages) {
            const uint8_t number = uma_shard_number(&chunks[page]);
            if (uma_is_late_shard(number))
                uma_move_chunk(&chunks[page], arena->host->shards[number],
                               arena->host->shards[number - 1]);
        }
        uma_remove_from_sets(pages, UMA_LATE);
    }
}

static size_t used_pages(uma_segment_t *segment)
{
    size_t count = 0;
    UMA_EACH_EXTENT_IN (pages, segment, .any = UMA_TAKEN)
        count += uma_extent_pages(pages);
    return count;
}

static bool is_sparse(uma_segment_t *segment)
{
    return 2 * used_pages(segment) < segment->page_count;
}

static bool is_worth_joining(uma_segment_t *segment)
{
    if (uma_is_empty(segment) || !is_sparse(segment))
        return !uma_is_empty(segment);
    size_t sparse = 0;
    UMA_EACH_EXTENT (whole, segment->arena, .none = UMA_IN_LATE_SEGMENT)
        sparse += is_sparse(whole.segment);
    return sparse < UMA_MOST_SPARSE_SEGMENTS;
}

/* What kernels wrote to scratch blocks is in the host's copy, and has to go to the GPU's. */
static arena_status_t join(uma_segment_t *segment)
{
    uma_arena_t *arena = segment->arena;
    UMA_TRY(uma_send_promised_pages(segment));
    UMA_TRY(arena->backend->set_late ? arena->backend->set_late(&segment->memory, false)
                                     : ARENA_OK);

    UMA_EACH_EXTENT_IN (hole, segment, .none = UMA_TAKEN)
        uma_take_from_hole(hole, hole);
    uma_remove_from_sets(uma_whole_segment(segment), UMA_IN_LATE_SEGMENT);
    UMA_EACH_EXTENT_IN (hole, segment, .none = UMA_TAKEN)
        uma_add_hole(hole);
    return ARENA_OK;
}

arena_status_t uma_join_late_segments(uma_arena_t *arena, bool all)
{
    UMA_ASSERT(!uma_is_on_trip(arena));
    UMA_EACH_EXTENT (whole, arena, .any = UMA_IN_LATE_SEGMENT)
        UMA_TRY(all || is_worth_joining(whole.segment) ? join(whole.segment) : ARENA_OK);
    return ARENA_OK;
}
