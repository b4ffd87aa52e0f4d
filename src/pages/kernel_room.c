#include "pages/kernel_room.h"

#include "gpu/upload.h"
#include "pages/growth.h"
#include "pages/holes.h"
#include "platform/sanitizers.h"

/* From the far end, as the host fills a hole from the near one. */
static void take(uma_arena_t *arena, uma_extent_t hole, size_t wanted)
{
    const size_t count = uma_min(wanted - arena->pages->room, uma_extent_pages(hole));
    const uma_extent_t part = {hole.segment, hole.end - count, hole.end};
    uma_take_from_hole(arena, hole, part);
    uma_add_to_sets(part, UMA_ROOM);
    arena->pages->room += count;
}

static void give_back(uma_arena_t *arena)
{
    UMA_EACH_EXTENT (room, arena, .any = UMA_ROOM) {
        uma_remove_from_sets(room, UMA_ROOM);
        uma_add_hole(arena, room);
    }
    arena->pages->room = 0;
}

static size_t pages_in_holes(const uma_arena_t *arena)
{
    return uma_count_pages(arena, (uma_filter_t){.none = UMA_TAKEN});
}

/* Large blocks need one stretch. Growing for its sake is worth it while little is free; beyond
 * that it would let scattered survivors make the arena grow without end. */
static size_t wanted_stretch(const uma_arena_t *arena, uma_refill_t refill, size_t wanted)
{
    if (refill == UMA_IN_FULL)
        return wanted;
    const size_t half = pages_in_holes(arena) < 2 * wanted ? wanted / 2 : 0;
    return uma_min(wanted, uma_max(arena->pages->widest_run, half));
}

/* uma_largest_hole is exact only to within a step of size, so it may miss the one long stretch. */
static uma_extent_t next_hole(const uma_arena_t *arena, size_t missing, size_t stretch)
{
    const uma_extent_t enough = uma_fitting_hole(arena, missing, 1);
    if (enough.segment)
        return enough;
    const uma_extent_t large = uma_largest_hole(arena);
    if (arena->pages->room || uma_extent_pages(large) >= stretch)
        return large;
    const uma_extent_t longer = uma_fitting_hole(arena, stretch, 1);
    return longer.segment ? longer : large;
}

static arena_status_t fill(uma_arena_t *arena, uma_refill_t refill, size_t wanted)
{
    arena_status_t status = ARENA_OK;
    const size_t stretch = refill == UMA_FROM_HOLES ? 0 : wanted_stretch(arena, refill, wanted);
    if (stretch && !uma_fitting_hole(arena, stretch, 1).segment) {
        status = uma_grow(arena, wanted);
        if (status == ARENA_ERR_OUT_OF_MEMORY && stretch < wanted)
            status = uma_grow(arena, stretch);
        if (status == ARENA_ERR_OUT_OF_MEMORY)
            status = ARENA_OK;
    }

    size_t step = wanted;
    while (arena->pages->room < wanted) {
        const size_t missing = wanted - arena->pages->room;
        const uma_extent_t hole = next_hole(arena, missing, stretch);
        if (hole.segment) {
            take(arena, hole, wanted);
            continue;
        }
        if (refill == UMA_FROM_HOLES || status)
            break;
        /* Near a limit, memory may still come in pieces. */
        step = uma_min(step, missing);
        status = uma_grow(arena, step);
        if (status == ARENA_ERR_OUT_OF_MEMORY && (step /= 2))
            status = ARENA_OK;
    }
    return status;
}

/* The tables never shrink, so they come last: a refused request must not leave them large. */
static arena_status_t take_in_full(uma_arena_t *arena, size_t used)
{
    const size_t wanted = arena->pages->wanted_room;
    arena_status_t status =
        uma_require_growth_fits(arena, wanted - uma_min(wanted, pages_in_holes(arena)));
    if (!status)
        status = fill(arena, UMA_IN_FULL, wanted);
    if (!status)
        status = uma_reserve_tables(arena, used + wanted);
    if (status)
        give_back(arena);
    return status;
}

/* The tables come first, as pages that they cannot list are of no use. */
static arena_status_t take_what_there_is(uma_arena_t *arena, uma_refill_t refill, size_t used)
{
    const uma_kernels_t *kernels = &arena->gpu->kernels;
    const size_t wanted = uma_min(arena->pages->wanted_room,
                                  refill == UMA_FROM_HOLES ? pages_in_holes(arena) : SIZE_MAX);
    const arena_status_t listed = uma_reserve_tables(arena, used + wanted);
    const arena_status_t filled =
        fill(arena, listed ? UMA_FROM_HOLES : refill, uma_min(wanted, kernels->capacity - used));
    const arena_status_t status = listed ? listed : filled;
    return status == ARENA_ERR_OUT_OF_MEMORY ? ARENA_OK : status;
}

arena_status_t uma_arrange_room(uma_arena_t *arena, uma_refill_t refill)
{
    give_back(arena);
    const size_t used = uma_count_pages(arena, (uma_filter_t){.any = UMA_KERNEL_USED});
    const arena_status_t status =
        refill == UMA_IN_FULL ? take_in_full(arena, used) : take_what_there_is(arena, refill, used);
    if (arena->tracked)
        UMA_EACH_EXTENT (reused, arena, .all = UMA_ROOM | UMA_ONCE_USED)
            uma_reveal(uma_extent_address(reused), uma_extent_bytes(reused));
    return status;
}
