#include "gpu/directory.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/tuning.h"
#include "core/page_sets.h"
#include "gpu/streams.h"

static const char sending[] = "sending the kernels' rows";

static size_t bytes_for(uint32_t shift)
{
    return ((size_t)UMA_CLASSES << shift) * sizeof(uint64_t) +
           uma_batch_count(shift) * sizeof(uma_batch_t);
}

/* A class with more rows than entries wraps round, and is then slow to find its pages again. So
 * each class gets an entry for every page, as far as that is allowed beside `kept_bytes`. */
static uint32_t fitting_shift(const uma_arena_t *arena, size_t kept_bytes)
{
    const size_t pages = uma_count_pages(arena, (uma_filter_t){.any = UMA_KERNELS});
    const size_t other_bytes = kept_bytes + arena->gpu->kernels.heap_bytes;
    uint32_t shift = UMA_SMALLEST_DIRECTORY_SHIFT;
    while ((size_t)1 << shift < pages &&
           ((size_t)1 << shift < UMA_PAGES_ALWAYS_LISTED ||
            other_bytes + bytes_for(shift + 1) <= pages * UMA_DIRECTORY_BYTES_PER_PAGE))
        shift++;
    return shift;
}

static int replace(uma_directory_t *directory, uint32_t shift)
{
    void *entries = NULL;
    if (directory->retired_count == sizeof directory->retired / sizeof *directory->retired)
        return 0;
    UMA_TRY(uma_cuda.allocate(&entries, bytes_for(shift)));
    if (directory->entries) {
        directory->retired[directory->retired_count++] = directory->entries;
        directory->retired_bytes += bytes_for(directory->shift);
    }
    directory->entries = entries;
    directory->shift = shift;
    directory->stale_pages = UMA_ALL_STALE;
    return 0;
}

arena_status_t uma_size_directory(uma_arena_t *arena)
{
    uma_directory_t *directory = &arena->gpu->kernels.directory;
    const uint32_t shift = fitting_shift(arena, uma_directory_bytes(arena));
    const int error = shift > directory->shift ? replace(directory, shift) : 0;
    return directory->entries ? ARENA_OK : uma_cuda_status(error, "allocating the kernels' tables");
}

void uma_shrink_directory(uma_arena_t *arena)
{
    uma_directory_t *directory = &arena->gpu->kernels.directory;
    const uint32_t shift = fitting_shift(arena, 0);
    if (shift < directory->shift)
        replace(directory, shift);
}

void uma_release_retired_directories(uma_arena_t *arena)
{
    uma_directory_t *directory = &arena->gpu->kernels.directory;
    while (directory->retired_count)
        uma_cuda.release(directory->retired[--directory->retired_count]);
    directory->retired_bytes = 0;
}

void uma_destroy_directory(uma_arena_t *arena)
{
    uma_release_retired_directories(arena);
    if (arena->gpu->kernels.directory.entries)
        uma_cuda.release(arena->gpu->kernels.directory.entries);
}

size_t uma_directory_bytes(const uma_arena_t *arena)
{
    const uma_directory_t *directory = &arena->gpu->kernels.directory;
    return bytes_for(directory->shift) + directory->retired_bytes;
}

/* ---- Building ---- */

/* A bin's pages are listed by whether they are crowded. Those that get no row are still found
 * through the sets. */
typedef struct plan {
    uint32_t stripes;
    uint32_t pages[UMA_CLASSES][UMA_STRIPES][2]; /* counted, and then those that still get a row */
    uint32_t next_row[UMA_CLASSES][UMA_STRIPES][2];
    uint64_t *entries[UMA_CLASSES];
} plan_t;

static uint32_t free_blocks(uint64_t state)
{
    return uma_class_blocks(uma_state_class(state)) - uma_claims(state);
}

/* A ticket for a page with under an eighth free would nearly always miss, so such pages get the
 * rows before the cursor. */
static bool is_crowded(uint64_t state)
{
    return free_blocks(state) * 8 < uma_class_blocks(uma_state_class(state));
}

/* Counts the kernels' small pages, or once there are entries, gives them their rows. A page keeps
 * its stripe, as the next launch is likely to spread its demand like the last. */
static void visit_pages(const uma_arena_t *arena, plan_t *plan)
{
    UMA_EACH_EXTENT (used, arena, .any = UMA_KERNEL_USED)
        for (size_t page = used.first; page < used.end;
             page += uma_pages_from(used.segment->gpu->records[page].state)) {
            const uint64_t state = used.segment->gpu->records[page].state;
            if (!uma_is_small(state))
                continue;
            const uint32_t size_class = uma_state_class(state),
                           stripe = uma_state_stripe(state) % plan->stripes;
            uint32_t *pages = &plan->pages[size_class][stripe][is_crowded(state)];
            if (!plan->entries[size_class]) {
                ++*pages;
            } else if (*pages) {
                --*pages;
                const size_t row = plan->next_row[size_class][stripe][is_crowded(state)]++;
                plan->entries[size_class][row * plan->stripes + stripe] =
                    (uintptr_t)&used.segment->gpu->span.records[page];
                arena->gpu->kernels.image->bins[stripe][size_class].freed +=
                    is_crowded(state) ? free_blocks(state) : 0;
            }
        }
}

/* Fits the counted pages into a class's entries, the open ones first. Returns how many entries that
 * takes. */
static size_t fit_rows(const uma_kernels_t *kernels, plan_t *plan, uint32_t size_class)
{
    const uint32_t most = (1u << kernels->directory.shift) / plan->stripes;
    size_t rows = 0;
    for (uint32_t stripe = 0; stripe < plan->stripes; stripe++) {
        uint32_t *pages = plan->pages[size_class][stripe];
        pages[false] = (uint32_t)uma_min(pages[false], most);
        pages[true] = plan->next_row[size_class][stripe][false] =
            (uint32_t)uma_min(pages[true], most - pages[false]);
        kernels->image->bins[stripe][size_class].cursor =
            (uint64_t)pages[true] * uma_class_blocks(size_class);
        rows = uma_max(rows, pages[false] + pages[true]);
    }
    return rows * plan->stripes;
}

arena_status_t uma_build_directory(uma_arena_t *arena, uint32_t stripe_mask)
{
    const uma_kernels_t *kernels = &arena->gpu->kernels;
    const uma_directory_t *directory = &kernels->directory;
    const arena_stream_t stream = arena->gpu->streams.own;
    plan_t plan = {.stripes = stripe_mask + 1};
    memset(kernels->image->bins, 0, sizeof kernels->image->bins);
    visit_pages(arena, &plan);

    size_t lengths[UMA_CLASSES], total = 0;
    for (uint32_t i = 0; i < UMA_CLASSES; i++)
        total += lengths[i] = fit_rows(kernels, &plan, i);
    uint64_t *memory = calloc(total + 1, sizeof *memory);
    if (!memory)
        return uma_system_status(ENOMEM, sending);
    for (size_t i = 0, start = 0; i < UMA_CLASSES; start += lengths[i++])
        plan.entries[i] = memory + start;
    visit_pages(arena, &plan);

    int error = uma_cuda.zero(directory->entries, bytes_for(directory->shift), stream);
    for (size_t i = 0; !error && i < UMA_CLASSES; i++)
        if (lengths[i])
            error = uma_cuda.copy(directory->entries + (i << directory->shift), plan.entries[i],
                                  lengths[i] * sizeof *memory, UMA_UPLOAD, stream);
    const arena_status_t status = uma_finish_copies(arena, stream, uma_cuda_status(error, sending));
    free(memory);
    return status;
}
