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

typedef struct bin_plan {
    uint32_t pages, crowded_pages, next_crowded_row, next_open_row;
} bin_plan_t;

typedef struct plan {
    uma_heap_t *image;
    uint32_t shift, stripe_mask;
    bin_plan_t bins[UMA_CLASSES][UMA_STRIPES];
    size_t lengths[UMA_CLASSES];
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

/* A page keeps its stripe, as the next launch is likely to spread its demand like the last. */
static void count_page(plan_t *plan, uint64_t state, const uma_record_t *device_record)
{
    (void)device_record;
    const uint32_t size_class = uma_state_class(state);
    const uint32_t stripe = uma_state_stripe(state) & plan->stripe_mask;
    bin_plan_t *bin = &plan->bins[size_class][stripe];
    bin->pages++;
    if (is_crowded(state)) {
        bin->crowded_pages++;
        plan->image->bins[stripe][size_class].cursor += uma_class_blocks(size_class);
        plan->image->bins[stripe][size_class].freed += free_blocks(state);
    }
    const size_t places = (size_t)bin->pages * (plan->stripe_mask + 1);
    plan->lengths[size_class] =
        uma_min(uma_max(plan->lengths[size_class], places), (size_t)1 << plan->shift);
}

/* Where rows wrap round, the entry goes to the first that lies ahead of the cursor. */
static void place_page(plan_t *plan, uint64_t state, const uma_record_t *device_record)
{
    const uint32_t size_class = uma_state_class(state);
    const uint32_t stripe = uma_state_stripe(state) & plan->stripe_mask;
    bin_plan_t *bin = &plan->bins[size_class][stripe];
    const size_t stripes = plan->stripe_mask + 1, length = (size_t)1 << plan->shift;
    const size_t row =
        is_crowded(state) ? bin->next_crowded_row++ : bin->crowded_pages + bin->next_open_row++;
    const size_t place = row * stripes + stripe;
    uint64_t *entry = &plan->entries[size_class][place % length];
    if (is_crowded(state) ? !*entry : (row - bin->crowded_pages) * stripes < length)
        *entry = (uint64_t)(place / length) << UMA_GENERATION_SHIFT | (uintptr_t)device_record;
}

static void each_small_page(const uma_arena_t *arena, plan_t *plan,
                            void (*visit)(plan_t *, uint64_t, const uma_record_t *))
{
    UMA_EACH_EXTENT (used, arena, .any = UMA_KERNEL_USED) {
        const uma_span_copy_t *copy = used.segment->gpu;
        for (size_t page = used.first; page < used.end;) {
            const uint64_t state = copy->records[page].state;
            if (uma_is_small(state))
                visit(plan, state, &copy->span.records[page]);
            page += uma_pages_from(state);
        }
    }
}

arena_status_t uma_build_directory(uma_arena_t *arena, uint32_t stripe_mask)
{
    uma_directory_t *directory = &arena->gpu->kernels.directory;
    const arena_stream_t stream = arena->gpu->streams.own;
    plan_t plan = {
        .image = arena->gpu->kernels.image, .shift = directory->shift, .stripe_mask = stripe_mask};
    memset(plan.image->bins, 0, sizeof plan.image->bins);
    each_small_page(arena, &plan, count_page);
    size_t total = 0;
    for (size_t i = 0; i < UMA_CLASSES; i++)
        total += plan.lengths[i];
    uint64_t *memory = calloc(total + 1, sizeof *memory);
    if (!memory)
        return uma_system_status(ENOMEM, sending);
    for (size_t i = 0, start = 0; i < UMA_CLASSES; start += plan.lengths[i++])
        plan.entries[i] = memory + start;
    each_small_page(arena, &plan, place_page);

    int error = uma_cuda.zero(directory->entries, bytes_for(plan.shift), stream);
    for (size_t i = 0; !error && i < UMA_CLASSES; i++)
        if (plan.lengths[i])
            error = uma_cuda.copy(directory->entries + (i << plan.shift), plan.entries[i],
                                  plan.lengths[i] * sizeof *memory, UMA_UPLOAD, stream);
    const arena_status_t status = uma_finish_copies(arena, stream, uma_cuda_status(error, sending));
    free(memory);
    return status;
}
