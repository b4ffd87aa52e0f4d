/* The host is the owner, and yet the device copy of a block counts: scratch exists only there, any
 * block may be promised as scratch later, and an incremental arena sends only changes. */
#include "transfer/shrink.h"

#include "backend/changes.h"
#include "backend/device_copy.h"
#include "gpu/streams.h"
#include "gpu/views.h"
#include "transfer/copies.h"

typedef struct survivors {
    uma_segment_t *segment;
    unsigned sets;
} survivors_t;

static bool has_survivor(const void *context, uma_range_t range)
{
    const survivors_t *survivors = context;
    uma_segment_t *segment = survivors->segment;
    const size_t end = uma_min(uma_pages_for(range.offset + range.bytes), segment->page_count);
    return uma_in_sets((uma_extent_t){segment, range.offset >> UMA_PAGE_SHIFT, end},
                       survivors->sets);
}

static arena_status_t keep_only(uma_segment_t *segment, unsigned sets, arena_stream_t stream)
{
    const survivors_t survivors = {segment, sets};
    return uma_shrink_device_copy(&segment->memory, (uma_keeper_t){has_survivor, &survivors},
                                  stream);
}

/* A full GPU has no space for the survivors' new memory beside the old. So the old goes first, and
 * they are sent again. Promised blocks cannot be, and keep all of their old memory if need be. */
static arena_status_t shrink_on_full_gpu(uma_segment_t *segment, arena_stream_t stream)
{
    uma_forget_changes(&segment->memory, uma_extent_range(uma_whole_segment(segment)));
    arena_status_t status = keep_only(segment, UMA_PROMISED, stream);
    if (!status || status == ARENA_ERR_OUT_OF_MEMORY)
        status = uma_back_taken_pages(segment);
    size_t moved = 0;
    UMA_EACH_EXTENT_IN (pages, segment, .any = UMA_USED, .none = UMA_PROMISED) {
        const uma_range_t range = uma_extent_range(pages);
        if (!status)
            status = uma_mirror_backend.move(&segment->memory, &range, 1, ARENA_ON_DEVICE, stream,
                                             &moved);
    }
    return uma_finish_copies(segment->arena, stream, status);
}

arena_status_t uma_shrink_mirror(uma_arena_t *arena, arena_stream_t stream)
{
    /* Even if the trim fails, no later block must be taken to be on the GPU already. */
    UMA_EACH_EXTENT (pages, arena, .none = UMA_USED)
        uma_forget_changes(&pages.segment->memory, uma_extent_range(pages));
    UMA_EACH_EXTENT (whole, arena, .none = UMA_IN_LATE_SEGMENT) {
        const arena_status_t status = keep_only(whole.segment, UMA_TAKEN, stream);
        UMA_TRY(status == ARENA_ERR_OUT_OF_MEMORY ? shrink_on_full_gpu(whole.segment, stream)
                                                  : status);
    }
    return ARENA_OK;
}
