/* Where each page of managed memory is, after the source of NVIDIA's driver:
 *
 * - A touch by a side that lacks the page is a fault. The page moves there, or is copied if it is
 *   read-mostly and only read. One that is nowhere yet is made there, and no byte moves.
 * - Once a fault leaves over half of a block on its side, the rest follows.
 * - A prefetch does the same to its range, without a fault.
 * - Undoing read-mostly keeps the copy at the preferred location, or else the host's.
 * - The host keeps its memory for a page that has left.
 *
 * Loads and stores are found afterwards, by the page table entries that they have made. A page that
 * both sides hold was written if its checksum has changed. */
#include "internal.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { PAGE = REGION_ALIGNMENT, BLOCK_PAGES = GRANULARITY / PAGE, HOST = 1, DEVICE = 2 };

typedef struct residency {
    unsigned sides, preferred; /* HOST, DEVICE, both or neither */
    bool is_read_mostly, has_host_memory;
    uint64_t checksum; /* while both sides hold it */
} page_t;

static fake_migration_t counts;

static unsigned side_of(int location)
{
    return location == FAKE_CPU ? HOST : DEVICE;
}

static size_t page_count(const region_t *region)
{
    return region->span_bytes / PAGE;
}

static char *storage_of(const region_t *region, size_t page)
{
    return region->storage - (region->address - region->span) + page * PAGE;
}

static uint64_t checksum_of(const region_t *region, size_t page)
{
    const uint64_t *words = (const void *)storage_of(region, page);
    uint64_t sum = 0;
    for (size_t i = 0; i < PAGE / sizeof *words; i++)
        sum = sum * 0x100000001B3 + words[i];
    return sum;
}

typedef struct {
    size_t first, end;
} pages_t;

/* Blocks are aligned in the address space, so the first and last may be short. */
static pages_t block_of(const region_t *region, size_t page)
{
    const size_t place = ((uintptr_t)region->span / PAGE + page) % BLOCK_PAGES;
    const size_t end = page + BLOCK_PAGES - place;
    return (pages_t){page > place ? page - place : 0,
                     end < page_count(region) ? end : page_count(region)};
}

void fake_follow_residency(region_t *region)
{
    region->residency = fake_zeroed(page_count(region) * sizeof(page_t));
}

static void bring(const region_t *region, size_t index, unsigned side, bool writes)
{
    page_t *page = &region->residency[index];
    if (page->sides && !(page->sides & side))
        *(side == HOST ? &counts.bytes_to_host : &counts.bytes_to_device) += PAGE;
    page->sides = page->is_read_mostly && !writes ? page->sides | side : side;
    page->has_host_memory |= side == HOST;
    if (page->is_read_mostly)
        page->checksum = checksum_of(region, index);
}

static void touch(const region_t *region, size_t index, unsigned side, bool writes)
{
    const page_t *page = &region->residency[index];
    if (page->sides == side || (page->sides & side && !writes))
        return;
    ++*(side == HOST ? &counts.host_faults : &counts.device_faults);
    bring(region, index, side, writes);

    const pages_t block = block_of(region, index);
    size_t present = 0;
    for (size_t i = block.first; i < block.end; i++)
        present += (region->residency[i].sides & side) != 0;
    for (size_t i = block.first; 2 * present > BLOCK_PAGES && i < block.end; i++)
        if (!(region->residency[i].sides & side))
            bring(region, i, side, false);
}

static bool is_mapped(const uint64_t *entries)
{
    uint64_t any = 0;
    for (size_t i = 0; i < PAGE / HOST_PAGE; i++)
        any |= entries[i];
    return any >> 63;
}

static uint64_t *read_page_map(int page_map, const region_t *region)
{
    const size_t bytes = page_count(region) * (PAGE / HOST_PAGE) * sizeof(uint64_t);
    uint64_t *entries = fake_zeroed(bytes);
    if (pread(page_map, entries, bytes,
              (off_t)((uintptr_t)region->span / HOST_PAGE * sizeof *entries)) != (ssize_t)bytes)
        fake_die("/proc/self/pagemap", "cannot be read");
    return entries;
}

void fake_note_touches(int location)
{
    if (!fake.machine.follows_residency)
        return;
    const int page_map = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    for (const region_t *region = fake_regions; region; region = region->next) {
        if (!region->residency)
            continue;
        uint64_t *entries = read_page_map(page_map, region);
        for (size_t i = 0; i < page_count(region); i++) {
            const page_t *page = &region->residency[i];
            if (is_mapped(entries + i * (PAGE / HOST_PAGE)))
                touch(region, i, side_of(location),
                      page->is_read_mostly && page->checksum != checksum_of(region, i));
        }
        free(entries);
        madvise(region->span, region->span_bytes, MADV_DONTNEED);
    }
    close(page_map);
}

/* No pages, unless the range is managed memory that is followed. */
static pages_t pages_under(const void *address, size_t bytes, const region_t **region)
{
    *region = fake.machine.follows_residency ? fake_find_region(address, bytes) : NULL;
    if (!*region || !(*region)->residency)
        return (pages_t){0, 0};
    fake_note_touches(FAKE_CPU);
    const size_t offset = (size_t)((const char *)address - (*region)->span);
    return (pages_t){offset / PAGE, (offset + bytes - 1) / PAGE + 1};
}

void fake_touch(const void *address, size_t bytes, int location, bool writes)
{
    const region_t *region;
    const pages_t pages = pages_under(address, bytes, &region);
    for (size_t i = pages.first; i < pages.end; i++)
        touch(region, i, side_of(location), writes);
}

void fake_prefetch(const void *address, size_t bytes, int location)
{
    const region_t *region;
    const pages_t pages = pages_under(address, bytes, &region);
    counts.prefetches++;
    for (size_t i = pages.first; i < pages.end; i++)
        bring(region, i, side_of(location), false);
}

void fake_advise(const void *address, size_t bytes, int advice, int location)
{
    const region_t *region;
    const pages_t pages = pages_under(address, bytes, &region);
    for (size_t i = pages.first; i < pages.end; i++) {
        page_t *page = &region->residency[i];
        if (advice == cudaMemAdviseSetReadMostly) {
            page->is_read_mostly = true;
            page->checksum = page->sides ? checksum_of(region, i) : 0;
        } else if (advice == cudaMemAdviseUnsetReadMostly) {
            page->is_read_mostly = false;
            if (page->sides == (HOST | DEVICE))
                page->sides = page->preferred ? page->preferred : HOST;
        } else if (advice == cudaMemAdviseSetPreferredLocation) {
            page->preferred = side_of(location);
        } else if (advice == cudaMemAdviseUnsetPreferredLocation) {
            page->preferred = 0;
        }
    }
}

/* Whether or not residency is followed, the start of each page turns to dirt. */
void fake_discard(const void *address, size_t bytes)
{
    const region_t *region;
    const pages_t pages = pages_under(address, bytes, &region);
    for (size_t i = pages.first; i < pages.end; i++)
        region->residency[i].sides = 0;
    region = fake_find_region(address, bytes);
    for (size_t done = 0; region && done < bytes; done += PAGE)
        memset(region->storage + ((const char *)address - region->address) + done, FAKE_DIRT,
               bytes - done < HOST_PAGE ? bytes - done : HOST_PAGE);
}

static void survey(const region_t *region)
{
    for (pages_t block = {0, 0}; block.end < page_count(region);) {
        unsigned lone_sides = 0;
        block = block_of(region, block.end);
        for (size_t i = block.first; i < block.end; i++) {
            const page_t *page = &region->residency[i];
            lone_sides |= page->sides == (HOST | DEVICE) ? 0 : page->sides;
            counts.host_bytes += page->has_host_memory ? PAGE : 0;
        }
        counts.split_blocks += lone_sides == (HOST | DEVICE);
    }
}

fake_migration_t fake_take_migration(void)
{
    fake_lock();
    fake_note_touches(FAKE_CPU);
    for (const region_t *region = fake_regions; region; region = region->next)
        if (region->residency)
            survey(region);
    const fake_migration_t taken = counts;
    counts = (fake_migration_t){0};
    fake_unlock();
    return taken;
}
