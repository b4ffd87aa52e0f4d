/* arena_prefetch and arena_advise. They mean something only on managed memory. */
#include "api/frame.h"
#include "gpu/streams.h"
#include "host/gather.h"
#include "transfer/transfer.h"

static arena_status_t prefetch(uma_arena_t *arena, const char *address, size_t size,
                               arena_side_t side, arena_stream_t stream)
{
    if (side != ARENA_ON_HOST && side != ARENA_ON_DEVICE)
        return uma_fail(
            ARENA_ERR_INVALID,
            "arena_prefetch() got %#x, which is no side to move to: pass ARENA_ON_HOST or "
            "ARENA_ON_DEVICE",
            (unsigned)side);
    UMA_TRY(address ? uma_require_range(arena, address, uma_max(size, 1), "arena_prefetch")
                    : ARENA_OK);
    if (!arena->transfer->prefetch)
        return ARENA_OK;
    UMA_TRY(uma_refuse_capture(arena, stream));
    uma_extent_t pages = {0};
    if (!address) {
        uma_gather_free_blocks(arena);
        return arena->transfer->prefetch(arena, pages, side, stream);
    }
    while (uma_next_pages(&address, &size, &pages))
        UMA_TRY(arena->transfer->prefetch(arena, pages, side, stream));
    return ARENA_OK;
}

arena_status_t arena_prefetch(arena_t *arena, const void *address, size_t size, arena_side_t side,
                              arena_stream_t stream)
{
    uma_call_t call;
    arena_status_t status = uma_begin(&call, arena, __func__);
    if (!status)
        status = prefetch(call.arena, address, size, side, stream);
    /* A prefetch would spoil a capture, and leaving it out changes no result. */
    return uma_end(&call, status == ARENA_ERR_CAPTURING ? ARENA_OK : status);
}

static arena_status_t advise(uma_arena_t *arena, const char *address, size_t size,
                             arena_advice_t advice)
{
    if (advice < ARENA_NO_ADVICE || advice > ARENA_ACCESSED_BY_HOST)
        return uma_fail(ARENA_ERR_INVALID,
                        "arena_advise() got %#x, which is no advice: pass an arena_advice_t such "
                        "as ARENA_READ_MOSTLY",
                        (unsigned)advice);
    uma_extent_t pages = {0};
    if (!address)
        return UMA_TRANSFER(arena, advise, pages, advice);
    UMA_TRY(uma_require_range(arena, address, uma_max(size, 1), "arena_advise"));
    while (uma_next_pages(&address, &size, &pages))
        UMA_TRY(UMA_TRANSFER(arena, advise, pages, advice));
    return ARENA_OK;
}

arena_status_t arena_advise(arena_t *arena, const void *address, size_t size, arena_advice_t advice)
{
    uma_call_t call;
    const arena_status_t status = uma_begin(&call, arena, __func__);
    return uma_end(&call, status ? status : advise(call.arena, address, size, advice));
}
