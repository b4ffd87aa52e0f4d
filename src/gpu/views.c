#include "gpu/views.h"

#include "base/tuning.h"
#include "core/address_map.h"
#include "core/page_sets.h"
#include "platform/faults.h"
#include "platform/os.h"

enum { RESTRICTED = UMA_CLOSED | UMA_FROZEN };

/* A failure may have changed some of the pages, which must then be opened later. */
static int protect(uma_extent_t pages, uma_access_t access)
{
    const int error = uma_os_protect(uma_extent_address(pages), uma_extent_bytes(pages), access);
    if (error && access == UMA_FULL_ACCESS)
        return error;
    uma_remove_from_sets(pages, RESTRICTED);
    if (access != UMA_FULL_ACCESS)
        uma_add_to_sets(pages, error || access == UMA_NO_ACCESS ? UMA_CLOSED : UMA_FROZEN);
    return error;
}

/* A mirror's segment of small pages closes faster with its page tables moved aside. */
static arena_status_t park_or_unpark(uma_extent_t whole, uma_access_t access)
{
    uma_memory_t *memory = &whole.segment->memory;
    if (access != UMA_NO_ACCESS && memory->mirror.parked_view) {
        UMA_TRY(uma_unpark(memory));
        uma_remove_from_sets(whole, RESTRICTED);
    }
    if (access != UMA_NO_ACCESS || !uma_should_park(&memory->mirror) ||
        (uma_in_sets(whole, RESTRICTED) && protect(whole, UMA_FULL_ACCESS)))
        return ARENA_OK;
    uma_park(memory);
    return uma_system_status(protect(whole, UMA_NO_ACCESS), "closing the host view");
}

/* Protection costs time for each resident page, so holes are left open and the room closed. */
static arena_status_t set_host_view(uma_arena_t *arena, uma_access_t access)
{
    static const uma_filter_t to_change[] = {
        [UMA_NO_ACCESS] = {.any = UMA_TAKEN, .none = UMA_CLOSED},
        [UMA_FULL_ACCESS] = {.any = RESTRICTED, .none = UMA_ROOM},
        [UMA_READ_ACCESS] = {.any = UMA_USED, .none = UMA_FROZEN}};
    if (!arena->guarded)
        return ARENA_OK;
    if (arena->gpu->tracker.has_watch)
        uma_expect_moves(&arena->gpu->tracker.watch);

    if (arena->backend->has_two_copies)
        UMA_EACH_EXTENT (whole, arena, .none = UMA_IN_LATE_SEGMENT)
            UMA_TRY(park_or_unpark(whole, access));
    uma_filter_t filter = to_change[access];
    filter.none |= UMA_IN_LATE_SEGMENT;
    filter.gap = UMA_GAP_CLOSED_WITH_NEIGHBOURS;
    for (uma_extent_t pages = {0}; uma_next_extent(arena, filter, &pages);) {
        /* Protecting the whole segment splits no mapping, so it may work where a part did not. */
        const int error =
            protect(pages, access) ? protect(uma_whole_segment(pages.segment), access) : 0;
        if (error)
            return uma_system_status(error, access == UMA_NO_ACCESS ? "closing the host view"
                                                                    : "opening the host view");
    }
    return ARENA_OK;
}

arena_status_t uma_open_host_view(uma_arena_t *arena)
{
    return set_host_view(arena, UMA_FULL_ACCESS);
}

void uma_close_to_host(uma_extent_t pages)
{
    if (pages.segment->arena->guarded)
        protect(pages, UMA_NO_ACCESS);
}

arena_status_t uma_set_segment_view(uma_segment_t *segment, uma_access_t access)
{
    const uma_arena_t *arena = segment->arena;
    if (!arena->guarded)
        access = UMA_FULL_ACCESS;
    if (!arena->backend->set_device_view || uma_is_late_segment(segment) ||
        (segment->gpu->device_view == access && !segment->gpu->view_is_in_doubt))
        return ARENA_OK;
    const arena_status_t status = arena->backend->set_device_view(&segment->memory, access);
    segment->gpu->device_view = access;
    segment->gpu->view_is_in_doubt = status != ARENA_OK;
    return status;
}

arena_status_t uma_set_device_view(uma_arena_t *arena, uma_access_t access)
{
    /* Each change costs tens of microseconds, so an empty segment stays closed. A debug arena opens
     * it, as it can explain a write to a freed block and not a crash. */
    const unsigned open = UMA_TAKEN | (arena->seal_flags & UMA_POISONS ? UMA_ONCE_USED : 0);
    UMA_EACH_SEGMENT (whole, arena)
        if (access == UMA_NO_ACCESS || uma_in_sets(whole, open))
            UMA_TRY(uma_set_segment_view(whole.segment, access));
    return ARENA_OK;
}

arena_status_t uma_back_pages(uma_extent_t pages)
{
    const uma_backend_t *backend = pages.segment->arena->backend;
    return backend->back ? backend->back(&pages.segment->memory, uma_extent_range(pages))
                         : ARENA_OK;
}

arena_status_t uma_back_taken_pages(uma_segment_t *segment)
{
    UMA_EACH_EXTENT_IN (pages, segment, .any = UMA_TAKEN, .gap = UMA_TRACT_PAGES - 1)
        UMA_TRY(uma_back_pages(pages));
    return ARENA_OK;
}

static uma_access_t access_of(arena_side_t side, arena_side_t owner)
{
    if (owner == ARENA_ON_BOTH)
        return UMA_READ_ACCESS;
    return owner == side ? UMA_FULL_ACCESS : UMA_NO_ACCESS;
}

arena_status_t uma_set_views(uma_arena_t *arena, arena_side_t owner)
{
    arena->gpu->views_are_stale = false;
    UMA_TRY(set_host_view(arena, access_of(ARENA_ON_HOST, owner)));
    return uma_set_device_view(arena, access_of(ARENA_ON_DEVICE, owner));
}

arena_status_t uma_restore_views(uma_arena_t *arena, arena_status_t status)
{
    if (!status)
        return uma_set_views(arena, arena->owner);
    const uma_failure_t failure = uma_remember_failure(status);
    /* A lost arena that the host owned still holds the host's data. */
    if (status == ARENA_ERR_LOST)
        set_host_view(arena, access_of(ARENA_ON_HOST, arena->owner));
    else
        uma_set_views(arena, arena->owner);
    return uma_recall_failure(&failure);
}

static const char *explain(const void *address)
{
    uma_segment_t *segment = uma_segment_of(address);
    if (!segment || !segment->arena->debug ||
        !uma_page_in_sets(segment, uma_page_of(segment, address), RESTRICTED))
        return NULL;
    if (segment->arena->owner == ARENA_ON_BOTH &&
        uma_page_in_sets(segment, uma_page_of(segment, address), UMA_FROZEN))
        return "umarena: the host wrote to an arena that is shared with the GPU: call "
               "arena_to_host() first\n";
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
