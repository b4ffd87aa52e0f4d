#include "backend/host_writes.h"

#include <string.h>

#include "base/tuning.h"

typedef struct tally {
    uma_tract_watch_t *tracts;
    uma_subpages_t *clean;
} tally_t;

static size_t tract_count(const uma_memory_t *memory)
{
    return memory->mirror.mapped_bytes / UMA_HUGE_PAGE_BYTES;
}

static char *address_of(const uma_memory_t *memory, size_t tract)
{
    return (memory->mirror.parked_view ? memory->mirror.parked_view : memory->base) +
           tract * UMA_HUGE_PAGE_BYTES;
}

/* Only a subpage that was clean counts: the first filling of a page says nothing of later trips. */
static void subtract(size_t offset, size_t bytes, void *context)
{
    const tally_t *tally = context;
    const size_t end = (offset + bytes) / UMA_SUBPAGE_BYTES;
    for (size_t subpage = offset / UMA_SUBPAGE_BYTES; subpage < end; subpage++) {
        const size_t page = subpage / UMA_PAGE_SUBPAGES;
        const uma_subpages_t bit = (uma_subpages_t)(1u << subpage % UMA_PAGE_SUBPAGES);
        if (tally->clean[page] & bit)
            tally->tracts[page / UMA_TRACT_PAGES].changed++;
        tally->clean[page] &= (uma_subpages_t)~bit;
    }
}

/* If the protection will not go, writes are only slower. */
static void start_backoff(const uma_tracker_t *tracker, const uma_memory_t *memory,
                          uma_tract_watch_t *tracts, size_t index)
{
    uma_tract_watch_t *tract = &tracts[index];
    uma_set_write_protection(&tracker->watch, address_of(memory, index), UMA_HUGE_PAGE_BYTES,
                             false);
    tract->is_protected = false;
    tract->backoff = (uint16_t)(tract->next_backoff + 2);
    tract->next_backoff =
        (uint16_t)(tract->backoff < UMA_LONGEST_BACKOFF / 4 ? 4 * tract->backoff
                                                            : UMA_LONGEST_BACKOFF);
}

/* Returns false if the writes are not known. */
static bool scan(const uma_tracker_t *tracker, const uma_memory_t *memory,
                 uma_tract_watch_t *tracts, uma_subpages_t *clean, size_t first, size_t end)
{
    for (size_t i = first; i < end; i++)
        tracts[i].changed = 0;
    uma_subpages_t *first_clean = clean + first * UMA_TRACT_PAGES;
    tally_t tally = {tracts + first, first_clean};
    if (uma_take_writes(&tracker->watch, address_of(memory, first),
                        (end - first) * UMA_HUGE_PAGE_BYTES, subtract, &tally))
        return false;
    for (size_t i = first; i < end; i++)
        if (tracts[i].changed > UMA_BUSY_SUBPAGES)
            start_backoff(tracker, memory, tracts, i);
        else if (tracts[i].next_backoff)
            tracts[i].next_backoff--;
    return true;
}

/* A pin that is made after a page was protected counts as a write, but one that is held across the
 * protecting does not. So no tract stays protected, or is protected, while the process has a pin.
 */
void uma_subtract_host_writes(const uma_tracker_t *tracker, const uma_memory_t *memory,
                              uma_host_writes_t *writes, uma_subpages_t *clean)
{
    uma_tract_watch_t *tracts = writes->tracts;
    for (size_t first = 0, end = 0; first < tract_count(memory); first = end) {
        const bool is_protected = tracts[first].is_protected;
        while (end < tract_count(memory) && tracts[end].is_protected == is_protected)
            end++;
        if (is_protected && !tracker->fears_pins &&
            scan(tracker, memory, tracts, clean, first, end))
            continue;
        memset(clean + first * UMA_TRACT_PAGES, 0, (end - first) * UMA_TRACT_PAGES * sizeof *clean);
        for (size_t i = first; i < end; i++) {
            tracts[i].is_protected = false;
            if (tracts[i].backoff)
                tracts[i].backoff--;
        }
    }
}

/* The digests that a new tract starts with are garbage, so `changed` counts only after a backoff. A
 * backoff ends on the way to the GPU, as only then is `changed` fresh. */
static bool should_protect(const uma_tract_watch_t *tract, arena_side_t to)
{
    const bool may_retry =
        to == ARENA_ON_DEVICE && !tract->backoff && tract->changed <= UMA_BUSY_SUBPAGES;
    return tract->travels && !tract->is_protected && (!tract->next_backoff || may_retry);
}

void uma_protect_tracts(const uma_tracker_t *tracker, const uma_memory_t *memory,
                        uma_host_writes_t *writes, arena_side_t to)
{
    if (!tracker->has_watch || tracker->fears_pins)
        return;
    if (!writes->is_watched)
        writes->is_watched =
            !uma_watch_memory(&tracker->watch, address_of(memory, 0), memory->mirror.mapped_bytes);
    uma_tract_watch_t *tracts = writes->tracts;
    for (size_t first = 0, end; writes->is_watched && first < tract_count(memory);
         first = end + 1) {
        for (end = first; end < tract_count(memory) && should_protect(&tracts[end], to);)
            end++;
        if (end > first && !uma_set_write_protection(&tracker->watch, address_of(memory, first),
                                                     (end - first) * UMA_HUGE_PAGE_BYTES, true))
            for (size_t i = first; i < end; i++)
                tracts[i].is_protected = true;
    }
    for (size_t i = 0; i < tract_count(memory); i++)
        tracts[i].travels = false;
}
