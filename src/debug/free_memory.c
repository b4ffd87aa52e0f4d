#include "debug/free_memory.h"

#include <umarena/kernel/poison.h>

#include "core/mistakes.h"
#include "core/origins.h"
#include "gpu/streams.h"
#include "gpu/views.h"
#include "host/walk.h"
#include "transfer/copies.h"

static void verify(uma_arena_t *arena, const char *bytes, const char *address, size_t count)
{
    const uint64_t word =
        uma_find_written_word(bytes, (uintptr_t)address, count, arena->seal_flags);
    if (word)
        uma_block_mistake(arena, UMA_WRITE_AFTER_FREE, ARENA_ON_HOST, (void *)(uintptr_t)word);
}

void uma_verify_reused_block(uma_arena_t *arena, const char *block, size_t block_bytes)
{
    verify(arena, block, block, block_bytes);
}

static void renew(uma_arena_t *arena, char *bytes, const char *address, size_t count, bool verifies)
{
    if (verifies)
        verify(arena, bytes, address, count);
    uma_poison(bytes, (uintptr_t)address, count, arena->seal_flags);
}

static void renew_all(uma_arena_t *arena, bool verifies)
{
    if (!(arena->seal_flags & UMA_POISONS))
        return;
    /* The room is closed to the host, so free pages are reached as copies reach them. */
    UMA_EACH_EXTENT (pages, arena, .any = UMA_ONCE_USED, .none = UMA_USED) {
        const char *address = uma_extent_address(pages);
        size_t unused = UMA_PAGE_BYTES;
        renew(arena, uma_locate(pages.segment, address, &unused, ARENA_ON_HOST), address,
              uma_extent_bytes(pages), verifies);
    }
    UMA_EACH_PAGE_USE (use, arena)
        for (size_t slot = 0; slot < uma_slot_count(&use); slot++) {
            char *block = uma_slot_address(&use, slot);
            if (!uma_slot_is_live(&use, slot))
                renew(arena, block, block, use.block_bytes, verifies);
        }
}

void uma_verify_free_memory(uma_arena_t *arena)
{
    renew_all(arena, true);
}

void uma_poison_free_memory(uma_arena_t *arena)
{
    renew_all(arena, false);
}

typedef enum action { SEND, FETCH, WIPE } action_t;

/* The backend's own transfer would pin these pages, and count them as the program's traffic. */
static arena_status_t act_on(uma_extent_t pages, action_t action, arena_stream_t stream)
{
    UMA_TRY(uma_back_pages(pages));
    int error = 0;
    for (size_t done = 0, bytes; !error && done < uma_extent_bytes(pages); done += bytes) {
        const char *address = uma_extent_address(pages) + done;
        bytes = uma_extent_bytes(pages) - done;
        char *on_host = uma_locate(pages.segment, address, &bytes, ARENA_ON_HOST);
        char *on_device = uma_locate(pages.segment, address, &bytes, ARENA_ON_DEVICE);
        if (action == SEND)
            error = uma_cuda.copy(on_device, on_host, bytes, UMA_UPLOAD, stream);
        else if (action == FETCH)
            error = uma_cuda.copy(on_host, on_device, bytes, UMA_DOWNLOAD, stream);
        else
            error = uma_cuda.zero(on_device, bytes, stream);
    }
    return uma_cuda_status(error, "watching free pages");
}

static arena_status_t act_on_free_pages(uma_arena_t *arena, action_t action)
{
    if (!(arena->seal_flags & UMA_POISONS) || !arena->backend->has_two_copies)
        return ARENA_OK;
    const arena_stream_t stream = arena->gpu->streams.own;
    arena_status_t status = ARENA_OK;
    UMA_EACH_EXTENT (pages, arena, .any = UMA_ONCE_USED, .none = UMA_USED | UMA_IN_LATE_SEGMENT)
        if (!status)
            status = act_on(pages, action, stream);
    return uma_finish_copies(arena, stream, status);
}

arena_status_t uma_move_free_pages(uma_arena_t *arena, arena_side_t to)
{
    return act_on_free_pages(arena, to == ARENA_ON_HOST ? FETCH : SEND);
}

arena_status_t uma_wipe_free_pages_on_device(uma_arena_t *arena)
{
    return act_on_free_pages(arena, WIPE);
}

void uma_note_kernels_pages(uma_arena_t *arena)
{
    if (!arena->inspected)
        return;
    UMA_EACH_EXTENT (pages, arena, .any = UMA_KERNELS, .all = UMA_FETCHED) {
        uma_add_to_sets(pages, arena->debug ? UMA_ONCE_USED : 0);
        uma_tree_drop(&arena->origins, uma_extent_address(pages), uma_extent_bytes(pages));
    }
}
