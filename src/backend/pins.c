/* Pinning makes memory resident, so a page is pinned when it first travels, and stays so until a
 * trim: unpinning waits for the whole GPU.
 *
 * A pin costs 100 microseconds however small it is, and with thousands of them CUDA takes longer to
 * queue a page than to move it. So pins also take in idle pages, even trimmed ones, up to one for
 * each page that has travelled. They are chosen by tract, the range of one huge page. A tract is
 * pinned whole if half its pages have travelled, or if it carries on from one in which all have. In
 * any other the shortest gaps are bridged. What is then left of the allowance completes the tracts
 * that are a quarter full, as a huge page is much cheaper to pin and to unpin than small ones.
 */
#include "backend/pins.h"

#include <errno.h>
#include <stdlib.h>
#include <umarena/kernel/layout.h>

#include "base/assertions.h"
#include "base/tuning.h"
#include "platform/parallel.h"

typedef enum set {
    TRAVELLED, /* since its tract was last trimmed */
    PINNED,
    PIN_STARTS, /* the address that CUDA knows the pin by */
    HUGE,       /* all of a tract, or none */
    /* These two are empty between calls. */
    TO_PIN,
    NEWCOMER, /* about to travel for the first time */
    SETS
} set_t;

/* One bit for each page, in each set. */
typedef struct uma_tract {
    uint32_t in[SETS];
} tract_t;

static const uint32_t all_pages = UINT32_MAX;

static size_t page_count(const uma_mirror_t *mirror)
{
    return mirror->mapped_bytes >> UMA_PAGE_SHIFT;
}

static char *address_of(const uma_mirror_t *mirror, size_t page)
{
    return mirror->memfd.alias + (page << UMA_PAGE_SHIFT);
}

static size_t first_page(uma_range_t range)
{
    return range.offset >> UMA_PAGE_SHIFT;
}

static size_t end_page(uma_range_t range)
{
    return uma_pages_for(range.offset + range.bytes);
}

static size_t next_tract(size_t page)
{
    return (page / UMA_TRACT_PAGES + 1) * UMA_TRACT_PAGES;
}

/* The pages from `page` to `end` that lie in the tract of `page`. */
static uint32_t mask_of(size_t page, size_t end)
{
    const uint32_t from_page = all_pages << page % UMA_TRACT_PAGES;
    return end >= next_tract(page) ? from_page : from_page & ~(all_pages << end % UMA_TRACT_PAGES);
}

static void assign(tract_t *tracts, set_t set, size_t page, size_t end, bool member)
{
    for (; page < end; page = next_tract(page)) {
        uint32_t *word = &tracts[page / UMA_TRACT_PAGES].in[set];
        *word = member ? *word | mask_of(page, end) : *word & ~mask_of(page, end);
    }
}

/* The first page before `end` that is in the set or out of it, as asked; else `end`. */
static size_t find(const tract_t *tracts, set_t set, bool member, size_t page, size_t end)
{
    for (; page < end; page = next_tract(page)) {
        const uint32_t word = tracts[page / UMA_TRACT_PAGES].in[set];
        const uint32_t found = (member ? word : ~word) & mask_of(page, end);
        if (found)
            return page - page % UMA_TRACT_PAGES + (size_t)__builtin_ctz(found);
    }
    return end;
}

static bool is_in(const tract_t *tracts, set_t set, size_t page)
{
    return tracts[page / UMA_TRACT_PAGES].in[set] >> page % UMA_TRACT_PAGES & 1;
}

/* Where the pin or the gap that holds `page` ends, or `end` if that is sooner. */
static size_t border_after(const tract_t *tracts, size_t page, size_t end)
{
    const bool pinned = is_in(tracts, PINNED, page);
    for (page++; page < end; page = next_tract(page)) {
        const uint32_t *in = tracts[page / UMA_TRACT_PAGES].in;
        const uint32_t borders = (in[PIN_STARTS] | (pinned ? ~in[PINNED] : 0)) & mask_of(page, end);
        if (borders)
            return page - page % UMA_TRACT_PAGES + (size_t)__builtin_ctz(borders);
    }
    return end;
}

size_t uma_bytes_within_pin(const uma_mirror_t *mirror, uma_range_t range, bool *pinned)
{
    const size_t first = first_page(range), end = end_page(range);
    const size_t border = border_after(mirror->tracts, first, end);
    *pinned = is_in(mirror->tracts, PINNED, first);
    return border == end ? range.bytes : (border << UMA_PAGE_SHIFT) - range.offset;
}

uint32_t uma_pinned_pages(const uma_mirror_t *mirror, size_t tract)
{
    return mirror->tracts[tract].in[PINNED];
}

size_t uma_count_travelled_pages(const uma_mirror_t *mirror, bool even_in_huge_pages)
{
    size_t pages = 0;
    for (size_t tract = 0; tract < page_count(mirror) / UMA_TRACT_PAGES; tract++)
        if (even_in_huge_pages || !mirror->tracts[tract].in[HUGE])
            pages += (size_t)__builtin_popcount(mirror->tracts[tract].in[TRAVELLED]);
    return pages;
}

/* ---- Making pages resident ---- */

typedef struct stretch {
    const uma_mirror_t *mirror;
    size_t first, end; /* tracts */
} stretch_t;

/* A pinned page cannot move, so this is the last chance. */
static bool should_be_huge(const uma_mirror_t *mirror, size_t tract)
{
    const uint32_t *in = mirror->tracts[tract].in;
    if (mirror->shuns_huge_pages || !in[NEWCOMER] || in[PINNED])
        return false;
    return in[TO_PIN] == all_pages ||
           (__builtin_popcount(in[TRAVELLED]) >= UMA_PAGES_WORTH_A_HUGE_PAGE &&
            uma_memfd_is_resident(address_of(mirror, tract * UMA_TRACT_PAGES)));
}

static void fill_tract(const uma_mirror_t *mirror, size_t tract)
{
    size_t page = tract * UMA_TRACT_PAGES;
    const size_t end = page + UMA_TRACT_PAGES;
    if (should_be_huge(mirror, tract) && uma_memfd_make_huge(address_of(mirror, page))) {
        mirror->tracts[tract].in[HUGE] = all_pages;
        return;
    }
    while ((page = find(mirror->tracts, TO_PIN, true, page, end)) < end) {
        const size_t stop = find(mirror->tracts, TO_PIN, false, page, end);
        uma_memfd_fill(address_of(mirror, page), (stop - page) << UMA_PAGE_SHIFT);
        page = stop;
    }
}

static void fill_some_tracts(void *context, size_t task)
{
    const stretch_t *stretch = context;
    const size_t first = stretch->first + task * UMA_TRACTS_IN_A_TASK;
    for (size_t tract = first; tract < first + UMA_TRACTS_IN_A_TASK && tract < stretch->end;
         tract++)
        if (stretch->mirror->tracts[tract].in[NEWCOMER])
            fill_tract(stretch->mirror, tract);
}

/* CUDA would do this as it pins, but on one core and with small pages. */
static void fill_newcomers(const uma_mirror_t *mirror, size_t first, size_t end)
{
    size_t busy_tracts = 0;
    for (size_t tract = first; tract < end; tract++)
        busy_tracts += mirror->tracts[tract].in[NEWCOMER] != 0;
    stretch_t stretch = {mirror, first, end};
    const size_t tasks = (end - first + UMA_TRACTS_IN_A_TASK - 1) / UMA_TRACTS_IN_A_TASK;
    /* Eight make huge pages about as fast as CUDA pins and copies them. */
    const size_t threads = busy_tracts / UMA_TRACTS_IN_A_TASK;
    uma_run_in_parallel(tasks, threads < 8 ? threads : 8, fill_some_tracts, &stretch);
}

/* ---- Pinning ---- */

/* Returns whether any of the pages lacks a pin. */
static bool note_travel(tract_t *tracts, uma_range_t range)
{
    uint32_t lacking = 0;
    for (size_t page = first_page(range), end = end_page(range); page < end;
         page = next_tract(page)) {
        uint32_t *in = tracts[page / UMA_TRACT_PAGES].in;
        const uint32_t pages = mask_of(page, end), unpinned = pages & ~in[PINNED];
        in[TO_PIN] |= unpinned;
        in[NEWCOMER] |= unpinned & ~in[TRAVELLED];
        in[TRAVELLED] |= pages;
        lacking |= unpinned;
    }
    return lacking;
}

static bool is_dense(const tract_t *tracts, size_t tract)
{
    const uint32_t travelled = tracts[tract].in[TRAVELLED];
    return __builtin_popcount(travelled) >= UMA_TRACT_PAGES / 2 ||
           (tract && tracts[tract - 1].in[TRAVELLED] == all_pages && travelled & 1);
}

static int allowance_of(const tract_t *tract)
{
    const uint32_t *in = tract->in;
    return 2 * __builtin_popcount(in[TRAVELLED]) -
           __builtin_popcount(in[TRAVELLED] | in[PINNED] | in[TO_PIN]);
}

/* The idle pages to pin in a tract that is not dense. */
static uint32_t bridges(const tract_t *tract)
{
    const uint32_t taken = tract->in[PINNED] | tract->in[TO_PIN];
    int allowed = allowance_of(tract);
    uint32_t chosen = 0;
    for (int length = 1; length <= allowed; length++)
        for (int page = 1; page + length < UMA_TRACT_PAGES && length <= allowed; page++) {
            const uint32_t gap = ((1u << length) - 1) << page, banks = (gap << 1 | gap >> 1) & ~gap;
            if (gap & taken || banks & ~tract->in[TO_PIN])
                continue;
            chosen |= gap;
            allowed -= length;
        }
    return chosen;
}

static void choose_if_allowed(tract_t *tract, uint32_t pages, long *allowance)
{
    pages &= ~(tract->in[PINNED] | tract->in[TO_PIN]);
    const int cost = __builtin_popcount(pages & ~tract->in[TRAVELLED]);
    if (cost <= *allowance) {
        tract->in[TO_PIN] |= pages;
        *allowance -= cost;
    }
}

static void choose_idle_pages(const uma_mirror_t *mirror, size_t first, size_t end)
{
    tract_t *tracts = mirror->tracts;
    long allowance = 0;
    for (size_t i = 0; i < page_count(mirror) / UMA_TRACT_PAGES; i++)
        allowance += allowance_of(&tracts[i]);
    for (size_t i = first; i < end; i++)
        if (tracts[i].in[TO_PIN])
            choose_if_allowed(&tracts[i], is_dense(tracts, i) ? all_pages : bridges(&tracts[i]),
                              &allowance);
    for (size_t i = first; i < end; i++)
        if (tracts[i].in[TO_PIN] &&
            __builtin_popcount(tracts[i].in[TRAVELLED]) >= UMA_TRACT_PAGES / 4)
            choose_if_allowed(&tracts[i], all_pages, &allowance);
}

/* Returns whether it pinned any. After one refusal, as under a low memlock limit, more would only
 * cost time. */
static bool pin_chosen_pages(uma_mirror_t *mirror, size_t page, size_t end)
{
    tract_t *tracts = mirror->tracts;
    bool pinned = false;
    while ((page = find(tracts, TO_PIN, true, page, end)) < end) {
        const size_t stop = find(tracts, TO_PIN, false, page, end);
        UMA_ASSERT(find(tracts, PINNED, true, page, stop) == stop);
        if (uma_cuda.pin(address_of(mirror, page), (stop - page) << UMA_PAGE_SHIFT))
            break;
        assign(tracts, PINNED, page, stop, true);
        assign(tracts, PIN_STARTS, page, page + 1, true);
        pinned = true;
        page = stop;
    }
    return pinned;
}

bool uma_pin_ranges(uma_mirror_t *mirror, const uma_range_t *ranges, size_t count)
{
    tract_t *tracts = mirror->tracts;
    size_t first = SIZE_MAX, end = 0;
    for (size_t i = 0; i < count; i++) {
        UMA_ASSERT(!i || ranges[i].offset >= ranges[i - 1].offset + ranges[i - 1].bytes);
        if (!note_travel(tracts, ranges[i]))
            continue;
        if (!end)
            first = first_page(ranges[i]) / UMA_TRACT_PAGES;
        end = (end_page(ranges[i]) - 1) / UMA_TRACT_PAGES + 1;
    }
    if (!end)
        return false;

    choose_idle_pages(mirror, first, end);
    fill_newcomers(mirror, first, end);
    const bool pinned = pin_chosen_pages(mirror, first * UMA_TRACT_PAGES, end * UMA_TRACT_PAGES);
    for (size_t tract = first; tract < end; tract++)
        tracts[tract].in[TO_PIN] = tracts[tract].in[NEWCOMER] = 0;
    return pinned;
}

/* ---- Unpinning ---- */

/* Removes every pin that touches the pages. */
static int unpin(uma_mirror_t *mirror, size_t page, size_t end)
{
    tract_t *tracts = mirror->tracts;
    while ((page = find(tracts, PINNED, true, page, end)) < end) {
        while (!is_in(tracts, PIN_STARTS, page))
            page--;
        const size_t stop = border_after(tracts, page, page_count(mirror));
        UMA_TRY(uma_cuda.unpin(address_of(mirror, page)));
        assign(tracts, PINNED, page, stop, false);
        assign(tracts, PIN_STARTS, page, page + 1, false);
        page = stop;
    }
    return 0;
}

bool uma_is_near_a_pin(const uma_mirror_t *mirror, uma_range_t range)
{
    const size_t first = first_page(range), end = next_tract(end_page(range) - 1);
    return find(mirror->tracts, PINNED, true, first - first % UMA_TRACT_PAGES, end) < end;
}

/* A pin on the pages would keep the old ones, and later copies would use those. A pin beside them
 * would keep a huge page from being split. The other pages of their tracts become newcomers again,
 * so that the next trip makes the huge page anew. */
int uma_unpin_to_discard(uma_mirror_t *mirror, uma_range_t range)
{
    UMA_ASSERT(range.offset % UMA_PAGE_BYTES == 0 && range.bytes % UMA_PAGE_BYTES == 0);
    tract_t *tracts = mirror->tracts;
    const size_t first = first_page(range), end = end_page(range);
    const size_t from = first - first % UMA_TRACT_PAGES, to = next_tract(end - 1);
    UMA_TRY(unpin(mirror, from, to));
    assign(tracts, TRAVELLED, from, to, false);
    assign(tracts, HUGE, from, to, false);
    return 0;
}

int uma_start_pins(uma_memory_t *memory, const uma_memory_t *old)
{
    const size_t pages = page_count(&memory->mirror);
    tract_t *tracts = memory->mirror.tracts = calloc(pages / UMA_TRACT_PAGES, sizeof *tracts);
    if (!tracts)
        return ENOMEM;
    for (size_t tract = 0; old && tract < page_count(&old->mirror) / UMA_TRACT_PAGES; tract++) {
        tracts[tract].in[TRAVELLED] = old->mirror.tracts[tract].in[TRAVELLED];
        tracts[tract].in[HUGE] = old->mirror.tracts[tract].in[HUGE];
    }
    return 0;
}

void uma_end_pins(uma_memory_t *memory, uma_context_t context)
{
    uma_mirror_t *mirror = &memory->mirror;
    const size_t end = context == UMA_CONTEXT_ALIVE && mirror->tracts ? page_count(mirror) : 0;
    for (size_t page = 0; (page = find(mirror->tracts, PIN_STARTS, true, page, end)) < end; page++)
        UMA_TRY_TWICE(unpin(mirror, page, page + 1));
    free(mirror->tracts);
}
