#include "backend/changes.h"

#include <stdlib.h>
#include <string.h>

#include "backend/host_writes.h"
#include "backend/pins.h"
#include "base/assertions.h"
#include "base/error.h"

enum { PAGE_DIGEST_BYTES = UMA_PAGE_SUBPAGES * UMA_DIGEST_BYTES };

/* Pinned. Each direction has its own, as a fetch is planned while the last upload may still run. */
typedef struct orders {
    uma_order_t *for_page;
    size_t first, end; /* all others are zero */
} orders_t;

typedef struct uma_changes {
    bool is_ready; /* has every table that it needs; until then no subpage is clean */
    arena_side_t to;
    size_t carried_up; /* subpages, in the transfer being planned */
    uma_host_writes_t writes;
    char *digests; /* on the device; NULL without the kernel */
    orders_t up, down;
    uma_subpages_t clean[];
} changes_t;

static size_t page_count(const uma_memory_t *memory)
{
    return memory->mirror.mapped_bytes >> UMA_PAGE_SHIFT;
}

/* Freeing would wait for the whole GPU, so what has been made is kept for the next try. */
static bool make_kernel_tables(changes_t *changes, size_t pages)
{
    void *table = NULL;
    if (!changes->digests && !uma_cuda.allocate(&table, pages * PAGE_DIGEST_BYTES))
        changes->digests = table;
    if (!changes->digests || uma_cuda.allocate_pinned(&table, 2 * pages * sizeof(uma_order_t)))
        return false;
    changes->up.for_page = memset(table, 0, 2 * pages * sizeof(uma_order_t));
    changes->down.for_page = changes->up.for_page + pages;
    return true;
}

static changes_t *ready_changes(const uma_memory_t *memory)
{
    changes_t *changes = memory->mirror.changes;
    return changes && changes->is_ready ? changes : NULL;
}

static void make_tables(const uma_tracker_t *tracker, uma_memory_t *memory)
{
    const size_t pages = page_count(memory);
    uma_mirror_t *mirror = &memory->mirror;
    if (!mirror->changes)
        mirror->changes = calloc(1, sizeof(changes_t) + pages * sizeof(uma_subpages_t));
    changes_t *changes = mirror->changes;
    if (changes && !changes->writes.tracts)
        changes->writes.tracts = calloc(pages / UMA_TRACT_PAGES, sizeof(uma_tract_watch_t));
    if (changes && changes->writes.tracts)
        changes->is_ready = !tracker->has_kernel || make_kernel_tables(changes, pages);
}

static void clear_orders(orders_t *orders)
{
    if (orders->end)
        memset(orders->for_page + orders->first, 0,
               (orders->end - orders->first) * sizeof(uma_order_t));
    orders->first = orders->end = 0;
}

/* The digests tell how busy a resting tract is, at no cost. */
static void count_changes_of_last_upload(changes_t *changes, size_t pages)
{
    uma_tract_watch_t *tracts = changes->writes.tracts;
    for (size_t i = 0; i < pages / UMA_TRACT_PAGES; i++)
        tracts[i].changed = 0;
    for (size_t page = changes->up.first; page < changes->up.end; page++)
        if (!tracts[page / UMA_TRACT_PAGES].is_protected)
            tracts[page / UMA_TRACT_PAGES].changed +=
                (uint16_t)__builtin_popcount(changes->up.for_page[page].digested);
}

void uma_begin_changes(const uma_tracker_t *tracker, uma_memory_t *memory, arena_side_t to)
{
    memory->mirror.shuns_huge_pages = tracker->has_watch;
    if (!ready_changes(memory))
        make_tables(tracker, memory);
    changes_t *changes = ready_changes(memory);
    if (!changes)
        return;
    changes->to = to;
    changes->carried_up = 0;
    if (to == ARENA_ON_DEVICE) {
        count_changes_of_last_upload(changes, page_count(memory));
        uma_subtract_host_writes(tracker, memory, &changes->writes, changes->clean);
    }
    clear_orders(to == ARENA_ON_DEVICE ? &changes->up : &changes->down);
}

static void add_order(orders_t *orders, size_t page, uma_order_t order)
{
    UMA_ASSERT(page >= orders->end);
    if (!orders->end)
        orders->first = page;
    orders->end = page + 1;
    orders->for_page[page] = order;
}

/* The copy engine does best with whole pages, and needs no pin. */
uma_subpages_t uma_plan_page(uma_memory_t *memory, size_t page, uma_subpages_t wanted,
                             uma_subpages_t unchanged)
{
    changes_t *changes = ready_changes(memory);
    if (!changes)
        return wanted;
    const bool is_upload = changes->to == ARENA_ON_DEVICE;
    const uma_subpages_t clean = changes->clean[page];
    const uma_subpages_t in_doubt = is_upload ? wanted & (uma_subpages_t)~clean : wanted;
    changes->clean[page] = wanted | (clean & unchanged);
    changes->writes.tracts[page / UMA_TRACT_PAGES].travels = true;
    if (!in_doubt || !changes->digests)
        return in_doubt;

    uma_subpages_t carried = 0;
    if (uma_pinned_pages(&memory->mirror, page / UMA_TRACT_PAGES) >> page % UMA_TRACT_PAGES & 1)
        carried = is_upload ? (in_doubt == UMA_ALL_SUBPAGES ? 0 : in_doubt) : in_doubt & clean;
    add_order(is_upload ? &changes->up : &changes->down, page, (uma_order_t){in_doubt, carried});
    if (is_upload && carried)
        changes->carried_up += (size_t)__builtin_popcount(carried);
    return in_doubt & (uma_subpages_t)~carried;
}

static int launch(const uma_tracker_t *tracker, const uma_mirror_t *mirror, arena_stream_t stream)
{
    enum { PAGES_IN_A_BLOCK = UMA_SUBPAGE_KERNEL_THREADS / 32 };
    const changes_t *changes = mirror->changes;
    const orders_t *orders = changes->to == ARENA_ON_DEVICE ? &changes->up : &changes->down;
    if (!orders->end)
        return 0;
    uma_subpage_job_t job = {.device_copy = mirror->device_copy + (orders->first << UMA_PAGE_SHIFT),
                             .host_copy = mirror->memfd.alias + (orders->first << UMA_PAGE_SHIFT),
                             .digests = changes->digests + orders->first * PAGE_DIGEST_BYTES,
                             .orders = orders->for_page + orders->first,
                             .key = tracker->key,
                             .pages = (uint32_t)(orders->end - orders->first),
                             .is_upload = changes->to == ARENA_ON_DEVICE};
    return uma_driver.launch(&tracker->kernel,
                             (job.pages + PAGES_IN_A_BLOCK - 1) / PAGES_IN_A_BLOCK,
                             UMA_SUBPAGE_KERNEL_THREADS, &job, stream);
}

arena_status_t uma_launch_changes(const uma_tracker_t *tracker, uma_memory_t *memory,
                                  arena_stream_t stream, size_t *moved)
{
    changes_t *changes = ready_changes(memory);
    if (!changes)
        return ARENA_OK;
    const int error = launch(tracker, &memory->mirror, stream);
    if (error) {
        clear_orders(&changes->down);
        return uma_cuda_status(error, "copying what changed");
    }
    *moved += changes->carried_up * UMA_SUBPAGE_BYTES;
    uma_protect_tracts(tracker, memory, &changes->writes, changes->to);
    return ARENA_OK;
}

size_t uma_take_fetched_bytes(uma_memory_t *memory)
{
    changes_t *changes = ready_changes(memory);
    if (!changes)
        return 0;
    size_t subpages = 0;
    for (size_t page = changes->down.first; page < changes->down.end; page++)
        if (changes->down.for_page[page].carried)
            subpages += (size_t)__builtin_popcount(changes->down.for_page[page].carried);
    clear_orders(&changes->down);
    return subpages * UMA_SUBPAGE_BYTES;
}

void uma_forget_changes(const uma_memory_t *memory, uma_range_t range)
{
    changes_t *changes = ready_changes(memory);
    const size_t first = range.offset >> UMA_PAGE_SHIFT;
    if (changes)
        memset(changes->clean + first, 0,
               (uma_pages_for(range.offset + range.bytes) - first) * sizeof(uma_subpages_t));
}

void uma_release_changes(uma_memory_t *memory, uma_context_t context)
{
    changes_t *changes = memory->mirror.changes;
    if (!changes)
        return;
    if (context == UMA_CONTEXT_ALIVE && changes->digests)
        uma_cuda.release(changes->digests);
    if (context == UMA_CONTEXT_ALIVE && changes->up.for_page)
        uma_cuda.release_pinned(changes->up.for_page);
    free(changes->writes.tracts);
    free(changes);
}
