#include "core/page_sets.h"

static uint64_t matching(const uma_segment_t *segment, size_t page, const uma_filter_t *filter)
{
    uint64_t pages = filter->any ? uma_set_word(segment, page, filter->any) : ~(uint64_t)0;
    for (unsigned sets = filter->all; sets; sets &= sets - 1)
        pages &= uma_set_word(segment, page, sets & -sets);
    return pages & ~uma_set_word(segment, page, filter->none);
}

/* The first page in [from, limit) that matches or fails to, as asked; else the limit. */
static size_t find(const uma_segment_t *segment, const uma_filter_t *filter, bool match,
                   size_t from, size_t limit)
{
    for (; from < limit; from = (from | 63) + 1) {
        const uint64_t pages = matching(segment, from, filter);
        const uint64_t found = (match ? pages : ~pages) >> from % 64;
        if (found)
            return uma_min(from + (size_t)__builtin_ctzll(found), limit);
    }
    return limit;
}

bool uma_next_extent(const uma_arena_t *arena, uma_filter_t filter, uma_extent_t *extent)
{
    size_t from = extent->end;
    for (size_t slot = extent->segment ? extent->segment->slot : 0; slot < arena->slot_count;
         slot++, from = 0) {
        uma_segment_t *segment = arena->segments[slot];
        const size_t count = segment ? segment->page_count : 0;
        size_t next = find(segment, &filter, true, from, count), limit = count;
        if (next == count)
            continue;
        *extent = (uma_extent_t){segment, next, next};
        while (next < limit) {
            extent->end = find(segment, &filter, false, next, count);
            limit = uma_min(count, extent->end + filter.gap + 1);
            next = find(segment, &filter, true, extent->end, limit);
        }
        return true;
    }
    return false;
}

size_t uma_count_pages(const uma_arena_t *arena, uma_filter_t filter)
{
    size_t pages = 0;
    for (uma_extent_t extent = {0}; uma_next_extent(arena, filter, &extent);)
        pages += uma_extent_pages(extent);
    return pages;
}

/* The extent's pages among the 64 that include `page`. */
static uint64_t covered(uma_extent_t extent, size_t page)
{
    const uint64_t from_page = ~(uint64_t)0 << page % 64;
    return extent.end > (page | 63) ? from_page : from_page & ~(~(uint64_t)0 << extent.end % 64);
}

void uma_add_to_sets(uma_extent_t extent, unsigned sets)
{
    for (size_t page = extent.first; page < extent.end; page = (page | 63) + 1)
        for (unsigned rest = sets; rest; rest &= rest - 1)
            extent.segment->sets[page / 64][__builtin_ctz(rest)] |= covered(extent, page);
}

void uma_remove_from_sets(uma_extent_t extent, unsigned sets)
{
    for (size_t page = extent.first; page < extent.end; page = (page | 63) + 1)
        for (unsigned rest = sets; rest; rest &= rest - 1)
            extent.segment->sets[page / 64][__builtin_ctz(rest)] &= ~covered(extent, page);
}

void uma_empty_sets(const uma_arena_t *arena, unsigned sets)
{
    UMA_EACH_SEGMENT (whole, arena)
        uma_remove_from_sets(whole, sets);
}

bool uma_in_sets(uma_extent_t extent, unsigned sets)
{
    for (size_t page = extent.first; page < extent.end; page = (page | 63) + 1)
        if (uma_set_word(extent.segment, page, sets) & covered(extent, page))
            return true;
    return false;
}
