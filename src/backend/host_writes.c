#include "backend/host_writes.h"

#include <string.h>

/* Of a tract's 512 sheets: tracking this many writes costs about as much as sending all. */
enum { BUSY_SHEETS = 48, LONGEST_REST = 1024 };

typedef struct tally {
    uma_tract_watch_t *tracts;
    uma_sheets_t *agreed;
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

/* Only a sheet that was agreed counts: the first filling of a page says nothing of later trips. */
static void subtract(size_t offset, size_t bytes, void *context)
{
    const tally_t *tally = context;
    const size_t end = (offset + bytes) / UMA_SHEET_BYTES;
    for (size_t sheet = offset / UMA_SHEET_BYTES; sheet < end; sheet++) {
        const size_t page = sheet / UMA_PAGE_SHEETS;
        const uma_sheets_t bit = (uma_sheets_t)(1u << sheet % UMA_PAGE_SHEETS);
        if (tally->agreed[page] & bit)
            tally->tracts[page / UMA_TRACT_PAGES].changed++;
        tally->agreed[page] &= (uma_sheets_t)~bit;
    }
}

/* If the protection will not go, writes are only slower. */
static void start_rest(const uma_tracker_t *tracker, const uma_memory_t *memory,
                       uma_tract_watch_t *tracts, size_t index)
{
    uma_tract_watch_t *tract = &tracts[index];
    uma_set_write_protection(&tracker->watch, address_of(memory, index), UMA_HUGE_PAGE_BYTES,
                             false);
    tract->is_armed = false;
    tract->rest = (uint16_t)(tract->next_rest + 2);
    tract->next_rest = (uint16_t)(tract->rest < LONGEST_REST / 4 ? 4 * tract->rest : LONGEST_REST);
}

/* Returns false if the writes are not known. */
static bool scan(const uma_tracker_t *tracker, const uma_memory_t *memory,
                 uma_tract_watch_t *tracts, uma_sheets_t *agreed, size_t first, size_t end)
{
    for (size_t i = first; i < end; i++)
        tracts[i].changed = 0;
    uma_sheets_t *first_agreed = agreed + first * UMA_TRACT_PAGES;
    tally_t tally = {tracts + first, first_agreed};
    if (uma_take_writes(&tracker->watch, address_of(memory, first),
                        (end - first) * UMA_HUGE_PAGE_BYTES, subtract, &tally))
        return false;
    for (size_t i = first; i < end; i++)
        if (tracts[i].changed > BUSY_SHEETS)
            start_rest(tracker, memory, tracts, i);
        else if (tracts[i].next_rest)
            tracts[i].next_rest--;
    return true;
}

/* A pin that is made after a page was protected counts as a write, but one that is held across the
 * protecting does not. So no tract stays armed, or is armed, while the process has a pin. */
void uma_subtract_host_writes(const uma_tracker_t *tracker, const uma_memory_t *memory,
                              uma_host_writes_t *writes, uma_sheets_t *agreed)
{
    uma_tract_watch_t *tracts = writes->tracts;
    for (size_t first = 0, end = 0; first < tract_count(memory); first = end) {
        const bool is_armed = tracts[first].is_armed;
        while (end < tract_count(memory) && tracts[end].is_armed == is_armed)
            end++;
        if (is_armed && !tracker->fears_pins && scan(tracker, memory, tracts, agreed, first, end))
            continue;
        memset(agreed + first * UMA_TRACT_PAGES, 0,
               (end - first) * UMA_TRACT_PAGES * sizeof *agreed);
        for (size_t i = first; i < end; i++) {
            tracts[i].is_armed = false;
            if (tracts[i].rest)
                tracts[i].rest--;
        }
    }
}

/* The digests that a new tract starts with are garbage, so `changed` counts only after a rest. A
 * rest ends on the way to the GPU, as only then is `changed` fresh. */
static bool should_arm(const uma_tract_watch_t *tract, arena_side_t to)
{
    const bool is_rested = to == ARENA_ON_DEVICE && !tract->rest && tract->changed <= BUSY_SHEETS;
    return tract->travels && !tract->is_armed && (!tract->next_rest || is_rested);
}

void uma_arm_tracts(const uma_tracker_t *tracker, const uma_memory_t *memory,
                    uma_host_writes_t *writes, arena_side_t to)
{
    if (uma_tracking_obstacle(tracker, ARENA_ON_DEVICE))
        return;
    if (!writes->is_watched)
        writes->is_watched =
            !uma_watch_memory(&tracker->watch, address_of(memory, 0), memory->mirror.view_bytes);
    uma_tract_watch_t *tracts = writes->tracts;
    for (size_t first = 0, end; writes->is_watched && first < tract_count(memory);
         first = end + 1) {
        for (end = first; end < tract_count(memory) && should_arm(&tracts[end], to);)
            end++;
        if (end > first && !uma_set_write_protection(&tracker->watch, address_of(memory, first),
                                                     (end - first) * UMA_HUGE_PAGE_BYTES, true))
            for (size_t i = first; i < end; i++)
                tracts[i].is_armed = true;
    }
    for (size_t i = 0; i < tract_count(memory); i++)
        tracts[i].travels = false;
}
