#include "gpu/views.h"

#include "core/address_map.h"
#include "core/page_sets.h"
#include "platform/faults.h"
#include "platform/os.h"

/* Each extent splits a mapping, and a process may have only about 65,000. */
enum { JOINED_GAP = 16 };

static int protect(uma_extent_t pages, bool open)
{
    const int error = uma_os_protect(uma_extent_address(pages), uma_extent_bytes(pages), open);
    if (!error && open)
        uma_remove_from_sets(pages, UMA_CLOSED);
    else if (!open)
        uma_add_to_sets(pages, UMA_CLOSED);
    return error;
}

/* Protection costs time for each resident page, so holes are left open and the room closed. */
arena_status_t uma_set_host_view(uma_arena_t *arena, bool open)
{
    const uma_filter_t to_open = {.any = UMA_CLOSED, .none = UMA_ROOM, .gap = JOINED_GAP};
    const uma_filter_t to_close = {.any = UMA_TAKEN, .none = UMA_CLOSED, .gap = JOINED_GAP};
    for (uma_extent_t pages = {0};
         arena->guarded && uma_next_extent(arena, open ? to_open : to_close, &pages);) {
        int error = protect(pages, open);
        /* The whole segment needs no split. */
        if (error)
            error = protect(uma_pages_at(pages.segment, 0, pages.segment->page_count), open);
        if (error)
            return uma_system_status(error,
                                     open ? "opening the host view" : "closing the host view");
    }
    return ARENA_OK;
}

void uma_close_to_host(uma_extent_t pages)
{
    if (pages.segment->arena->guarded)
        protect(pages, false);
}

arena_status_t uma_set_segment_view(uma_segment_t *segment, bool open)
{
    const uma_arena_t *arena = segment->arena;
    open |= !arena->guarded;
    if (!arena->backend->set_device_view || segment->gpu->device_view_open == open)
        return ARENA_OK;
    const arena_status_t status = arena->backend->set_device_view(&segment->memory, open);
    if (!status)
        segment->gpu->device_view_open = open;
    return status;
}

arena_status_t uma_set_device_view(uma_arena_t *arena, bool open)
{
    for (size_t slot = 0; slot < arena->slot_count; slot++) {
        uma_segment_t *segment = arena->segments[slot];
        /* Each change costs tens of microseconds, and kernels have no business in a hole. */
        if (!segment || (open && !uma_in_sets(uma_whole_segment(segment), UMA_TAKEN)))
            continue;
        const arena_status_t status = uma_set_segment_view(segment, open);
        if (status)
            return status;
    }
    return ARENA_OK;
}

arena_status_t uma_set_views(uma_arena_t *arena, arena_side_t owner)
{
    arena->gpu->views_are_stale = false;
    const arena_status_t status = uma_set_host_view(arena, owner == ARENA_ON_HOST);
    return status ? status : uma_set_device_view(arena, owner == ARENA_ON_DEVICE);
}

arena_status_t uma_restore_views(uma_arena_t *arena, arena_status_t status)
{
    if (!status)
        return uma_set_views(arena, arena->owner);
    const uma_failure_t failure = uma_remember_failure(status);
    /* A lost arena that the host owned still holds the host's data. */
    if (status == ARENA_ERR_LOST)
        uma_set_host_view(arena, arena->owner == ARENA_ON_HOST);
    else
        uma_set_views(arena, arena->owner);
    return uma_recall_failure(&failure);
}

static const char *explain(const void *address)
{
    uma_segment_t *segment = uma_segment_of(address);
    const bool closed =
        segment && uma_page_in_sets(segment, uma_page_of(segment, address), UMA_CLOSED);
    if (!closed || !segment->arena->debug)
        return NULL;
    /* The kernels' room stays closed whoever is the owner. */
    return segment->arena->owner == ARENA_ON_DEVICE
               ? segment->arena->gpu->fault_text
               : "umarena: the host touched arena memory that holds no block: look for a use after "
                 "free or an overrun, with ASan or valgrind\n";
}

void uma_explain_closed_views(uma_arena_t *arena)
{
    snprintf(arena->gpu->fault_text, sizeof arena->gpu->fault_text,
             "umarena: the host touched memory of %s that the GPU owns: call arena_to_host() "
             "first, or use arena_read() and arena_write()\n",
             arena->title);
    uma_explain_faults(explain);
}
