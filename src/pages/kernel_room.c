#include "pages/kernel_room.h"

#include "gpu/views.h"
#include "pages/growth.h"
#include "pages/holes.h"
#include "pages/sizing.h"
#include "platform/sanitizers.h"

void uma_add_to_room(uma_arena_t *arena, uma_extent_t hole, uma_extent_t part)
{
    uma_take_from_hole(hole, part);
    uma_add_to_sets(part, UMA_ROOM);
    arena->pages->room += uma_extent_pages(part);
    if (arena->tracked && uma_in_sets(part, UMA_ONCE_USED))
        for (size_t page = part.first; page < part.end; page++)
            if (uma_page_in_sets(part.segment, page, UMA_ONCE_USED))
                uma_reveal(uma_page_address(part.segment, page), UMA_PAGE_BYTES);
}

/* From the far end, as the host fills a hole from the near one. */
static arena_status_t take(uma_arena_t *arena, uma_extent_t hole, size_t wanted)
{
    const size_t count = uma_min(wanted - arena->pages->room, uma_extent_pages(hole));
    const uma_extent_t part = {hole.segment, hole.end - count, hole.end};
    UMA_TRY(uma_back_pages(part));
    uma_add_to_room(arena, hole, part);
    return ARENA_OK;
}

static void give_back(uma_arena_t *arena)
{
    UMA_EACH_EXTENT (room, arena, .any = UMA_ROOM) {
        uma_remove_from_sets(room, UMA_ROOM);
        uma_add_hole(room);
    }
    arena->pages->room = 0;
}

static const uma_filter_t usable_holes = {.none = UMA_TAKEN | UMA_IN_LATE_SEGMENT};

static arena_status_t grow(uma_arena_t *arena, size_t pages)
{
    const uma_run_spec_t spec = {pages, 1, UMA_FOR_ROOM};
    uma_segment_t *added = NULL;
    return uma_grow_for_room(arena, spec, uma_growth_step(arena, spec), 0, &added);
}

/* Large blocks need one stretch. Growing for its sake is worth it while little is free; beyond
 * that it would let scattered survivors make the arena grow without end. */
static size_t wanted_stretch(const uma_arena_t *arena, uma_refill_t refill, size_t wanted)
{
    if (refill == UMA_IN_FULL)
        return wanted;
    const size_t ordinary = uma_count_pages_by_segment(arena, usable_holes, false);
    const size_t half = ordinary < 2 * wanted ? wanted / 2 : 0;
    return uma_min(wanted, uma_max(arena->pages->longest_run, half));
}

static arena_status_t fill(uma_arena_t *arena, uma_refill_t refill, size_t wanted)
{
    arena_status_t status = ARENA_OK;
    const size_t stretch = refill == UMA_FROM_HOLES ? 0 : wanted_stretch(arena, refill, wanted);
    if (stretch && !uma_fitting_ordinary_hole(arena, stretch).segment) {
        status = grow(arena, wanted);
        if (status == ARENA_ERR_OUT_OF_MEMORY && stretch < wanted)
            status = grow(arena, stretch);
        if (status == ARENA_ERR_OUT_OF_MEMORY)
            status = ARENA_OK;
    }

    size_t step = wanted;
    while (arena->pages->room < wanted) {
        const size_t missing = wanted - arena->pages->room;
        uma_extent_t hole = uma_fitting_ordinary_hole(arena, missing);
        if (!hole.segment)
            hole = uma_largest_ordinary_hole(arena);
        if (hole.segment) {
            UMA_TRY(take(arena, hole, wanted));
            continue;
        }
        if (refill == UMA_FROM_HOLES || status)
            break;
        /* Near a limit, memory may still come in pieces. */
        step = uma_min(step, missing);
        status = grow(arena, step);
        if (status == ARENA_ERR_OUT_OF_MEMORY && (step /= 2))
            status = ARENA_OK;
    }
    return status;
}

/* Near a limit any free page will do. They are tried a tract at a time, as a full GPU cannot back
 * those that a trim gave up. */
static void take_remnants(uma_arena_t *arena, size_t wanted)
{
    for (uma_extent_t hole = {0}; uma_next_extent(arena, usable_holes, &hole);)
        for (uma_extent_t part = hole; arena->pages->room < wanted && part.end > hole.first;
             part.end = part.first) {
            const size_t most =
                uma_min(wanted - arena->pages->room, (part.end - 1) % UMA_TRACT_PAGES + 1);
            part.first = uma_max(hole.first, part.end - most);
            if (!uma_back_pages(part))
                uma_add_to_room(arena, uma_hole_at(hole.segment, hole.first), part);
        }
}

/* Dedicated segments are the last resort, and stay dedicated: the next arrangement may do without
 * them. */
static arena_status_t fill_from_anywhere(uma_arena_t *arena, uma_refill_t refill, size_t wanted)
{
    const arena_status_t status = fill(arena, refill, wanted);
    if (status != ARENA_ERR_OUT_OF_MEMORY)
        return status;
    const uma_run_spec_t missing = {wanted - arena->pages->room, 1, UMA_FOR_ROOM};
    const uma_extent_t hole = uma_any_fitting_hole(arena, missing);
    if (!hole.segment || take(arena, hole, wanted))
        take_remnants(arena, wanted);
    return arena->pages->room < wanted ? status : ARENA_OK;
}

static arena_status_t take_in_full(uma_arena_t *arena)
{
    const size_t wanted = uma_wanted_room(arena);
    arena_status_t status = uma_require_growth_fits(
        arena, wanted - uma_min(wanted, uma_count_pages(arena, usable_holes)));
    if (!status)
        status = fill_from_anywhere(arena, UMA_IN_FULL, wanted);
    if (status)
        give_back(arena);
    return status;
}

arena_status_t uma_arrange_room(uma_arena_t *arena, uma_refill_t refill)
{
    uma_release_held_pages(arena);
    give_back(arena);
    if (refill == UMA_IN_FULL)
        return take_in_full(arena);
    const arena_status_t status = refill == UMA_NO_ROOM
                                      ? ARENA_OK
                                      : fill_from_anywhere(arena, refill, uma_wanted_room(arena));
    if (refill == UMA_FOR_A_LAUNCH)
        fill(arena, UMA_FROM_HOLES, arena->pages->demand);
    return status == ARENA_ERR_OUT_OF_MEMORY ? ARENA_OK : status;
}

bool uma_room_needs_arranging(const uma_arena_t *arena, uma_refill_t refill)
{
    const size_t room = arena->pages->room, wanted = uma_wanted_room(arena);
    if (room < wanted)
        return refill != UMA_FROM_HOLES;
    if (refill != UMA_FOR_A_LAUNCH)
        return room > wanted;
    return room < arena->pages->demand && uma_largest_ordinary_hole(arena).segment;
}
