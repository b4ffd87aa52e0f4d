#include "host/huge_pages.h"

#include "host/state.h"
#include "platform/os.h"

/* In pages, of which 16 make a MiB. */
enum { SMALL_ARENA = 64, HUGE_BLOCK = 512, SMALLEST_SAMPLE = 16, LARGEST_SAMPLE = 128 };

/* The sample stops moving, or else one dense stretch among many sparse ones would sooner or later
 * win the trial. */
static bool is_dense(uma_segment_t *segment)
{
    const size_t most = uma_min(segment->page_count, LARGEST_SAMPLE);
    size_t sample = 0;
    while (sample < most && uma_page_in_sets(segment, sample, UMA_ONCE_USED))
        sample++;
    return sample >= SMALLEST_SAMPLE &&
           uma_os_is_resident(segment->memory.base, sample << UMA_PAGE_SHIFT);
}

/* A verdict costs a system call, so it waits for pages that enter an untouched tract. A small arena
 * would be mostly waste, and a huge block may be meant to stay untouched. */
static bool could_gain(const uma_arena_t *arena, uma_extent_t pages)
{
    return arena->backend->prefer_huge_pages && !pages.segment->memory.prefers_huge_pages &&
           arena->pages->committed > SMALL_ARENA && uma_extent_pages(pages) < HUGE_BLOCK &&
           uma_round_up(pages.first, UMA_TRACT_PAGES) < pages.end &&
           !uma_page_in_sets(pages.segment, pages.end - 1, UMA_ONCE_USED);
}

/* A segment that one block fills can only be judged afterwards, so a verdict also holds for the
 * next ones, until the arena has grown by half. */
void uma_consider_huge_pages(uma_arena_t *arena, uma_extent_t pages)
{
    if (!could_gain(arena, pages))
        return;
    uma_huge_page_trial_t *trial = &arena->host->huge_page_trial;
    uma_segment_t *segment = pages.segment,
                  *on_trial = trial->is_won ? NULL : arena->segments[trial->slot];
    if (trial->credit >= segment->page_count) {
        trial->credit -= segment->page_count;
    } else if (on_trial && !on_trial->memory.prefers_huge_pages && is_dense(on_trial)) {
        trial->is_won = true;
        trial->credit = arena->pages->committed / 2;
    } else {
        trial->slot = segment->slot;
        trial->is_won = false;
        return;
    }
    arena->backend->prefer_huge_pages(&segment->memory);
}
