#include "gpu/upload.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "core/page_sets.h"
#include "gpu/fetch.h"
#include "gpu/streams.h"

enum { ROOM_PAGES_PER_STRIPE = 128 };

static const char sending[] = "sending the kernels' state";

uint32_t uma_stripes_for(size_t room_pages)
{
    uint32_t stripes = UMA_STRIPES;
    while (stripes > 1 && room_pages < stripes * ROOM_PAGES_PER_STRIPE)
        stripes /= 2;
    return stripes;
}

static uint32_t rows_for(size_t capacity)
{
    return (uint32_t)uma_min(capacity, UMA_MAX_ROWS);
}

static uint64_t *directory_of(const uma_kernels_t *kernels)
{
    return kernels->tables ? (void *)((uma_pool_page_t *)kernels->tables + kernels->capacity)
                           : NULL;
}

arena_status_t uma_reserve_tables(uma_arena_t *arena, size_t pages)
{
    uma_kernels_t *kernels = &arena->gpu->kernels;
    if (pages <= kernels->capacity)
        return ARENA_OK;
    const size_t capacity = uma_round_up(pages + pages / 4, 16);
    const size_t entries = uma_directory_index(rows_for(capacity), UMA_CLASSES, 0, 0);
    const size_t bytes = capacity * sizeof(uma_pool_page_t) + entries * sizeof(uint64_t);
    void *tables = NULL;
    arena_status_t status =
        uma_cuda_status(uma_cuda.allocate(&tables, bytes), "allocating the kernels' tables");
    if (status)
        return status;
    status = uma_cuda_status(uma_cuda.zero(tables, bytes, arena->gpu->streams.own), sending);
    void *spare = status ? tables : kernels->tables;
    if (!status) {
        kernels->tables = tables;
        kernels->capacity = capacity;
        memset(kernels->stale_rows, 0, sizeof kernels->stale_rows);
    }
    if (spare && uma_cuda.release(spare))
        uma_cuda.release(spare);
    return status;
}

typedef struct bin_plan {
    uint32_t pages, crowded_pages, next_crowded_row, next_open_row;
} bin_plan_t;

typedef struct plan {
    bin_plan_t bins[UMA_CLASSES][UMA_STRIPES];
    uint32_t stripe_mask;
    uint32_t rows[UMA_CLASSES], sent_rows[UMA_CLASSES];
    uint64_t *entries[UMA_CLASSES]; /* sent_rows of them, a stripe wide */
    uma_pool_page_t *pool;
} plan_t;

/* Crowded pages go before the cursor: a ticket there would nearly always miss. */
static bool is_crowded(const uma_record_t *record, size_t *free_blocks)
{
    const size_t blocks = uma_class_blocks(uma_tag_class(record->tag));
    *free_blocks = blocks - uma_count_record_bits(record, blocks);
    return *free_blocks * 8 < blocks;
}

static void count_page(uma_heap_t *image, plan_t *plan, const uma_record_t *record)
{
    const uint32_t size_class = uma_tag_class(record->tag);
    const uint32_t stripe = uma_tag_stripe(record->tag) & plan->stripe_mask;
    bin_plan_t *bin = &plan->bins[size_class][stripe];
    size_t free_blocks = 0;
    bin->pages++;
    if (is_crowded(record, &free_blocks)) {
        bin->crowded_pages++;
        uma_bin(image, size_class, stripe)->cursor += uma_class_blocks(size_class);
        uma_bin(image, size_class, stripe)->freed += free_blocks;
    }
    plan->rows[size_class] = (uint32_t)uma_max(plan->rows[size_class], bin->pages);
}

/* A page keeps its stripe, as the next launch is likely to spread its demand like the last. */
static void place_page(plan_t *plan, uma_segment_t *segment, size_t page)
{
    uma_record_t *record = &segment->gpu->records[page];
    const uint32_t size_class = uma_tag_class(record->tag);
    const uint32_t stripe = uma_tag_stripe(record->tag) & plan->stripe_mask;
    bin_plan_t *bin = &plan->bins[size_class][stripe];
    size_t free_blocks = 0;
    uint32_t row = is_crowded(record, &free_blocks) ? bin->next_crowded_row++
                                                    : bin->crowded_pages + bin->next_open_row++;
    if (row < plan->sent_rows[size_class])
        plan->entries[size_class][row * UMA_STRIPES + stripe] =
            (uintptr_t)&segment->gpu->device_records[page];
    else
        row = UMA_NO_ROW;
    record->tag = uma_tag((uintptr_t)uma_page_address(segment, page),
                          uma_small_shape(size_class, stripe, row));
}

static uint32_t list_pages(const uma_arena_t *arena, uma_pool_page_t *pool, uma_set_t set)
{
    uint32_t count = 0;
    UMA_EACH_EXTENT (pages, arena, .any = set)
        for (size_t page = pages.first; page < pages.end; page++)
            pool[count++] = (uma_pool_page_t){&pages.segment->gpu->device_records[page],
                                              (uintptr_t)uma_page_address(pages.segment, page)};
    return count;
}

/* Returns the memory behind the plan's tables, or NULL. */
static void *make_plan(uma_arena_t *arena, plan_t *plan)
{
    uma_kernels_t *kernels = &arena->gpu->kernels;
    UMA_EACH_EXTENT (used, arena, .any = UMA_KERNEL_USED)
        for (size_t page = used.first; page < used.end; page++)
            if (uma_kind(used.segment->gpu->records[page].tag) == UMA_SMALL)
                count_page(kernels->image, plan, &used.segment->gpu->records[page]);

    size_t entries = 0;
    for (size_t i = 0; i < UMA_CLASSES; i++) {
        kernels->stale_rows[i] = (uint32_t)uma_max(kernels->stale_rows[i], plan->rows[i]);
        plan->sent_rows[i] = (uint32_t)uma_min(kernels->stale_rows[i], rows_for(kernels->capacity));
        entries += plan->sent_rows[i] * (size_t)UMA_STRIPES;
    }
    const size_t pages = uma_count_pages(arena, (uma_filter_t){.any = UMA_KERNELS});
    uint64_t *memory = calloc(entries + 2 * pages + 1, sizeof *memory);
    if (!memory)
        return NULL;
    uint64_t *next = memory;
    for (size_t i = 0; i < UMA_CLASSES; i++) {
        plan->entries[i] = next;
        next += plan->sent_rows[i] * (size_t)UMA_STRIPES;
    }
    plan->pool = (void *)next;

    UMA_EACH_EXTENT (used, arena, .any = UMA_KERNEL_USED)
        for (size_t page = used.first; page < used.end; page++)
            if (uma_kind(used.segment->gpu->records[page].tag) == UMA_SMALL)
                place_page(plan, used.segment, page);
    const uint32_t room = list_pages(arena, plan->pool, UMA_ROOM);
    kernels->image->pool.count = room + list_pages(arena, plan->pool + room, UMA_KERNEL_USED);
    kernels->image->pool.pages = kernels->tables;
    return memory;
}

static uma_span_t home_span(const uma_arena_t *arena)
{
    size_t pages[UMA_MAX_SEGMENTS] = {0}, best = 0;
    UMA_EACH_EXTENT (extent, arena, .any = UMA_KERNELS) {
        pages[extent.segment->slot] += uma_extent_pages(extent);
        if (pages[extent.segment->slot] > pages[best])
            best = extent.segment->slot;
    }
    return pages[best] ? arena->gpu->kernels.image->spans[best] : (uma_span_t){0};
}

static arena_status_t send_plan(uma_arena_t *arena, const plan_t *plan)
{
    const uma_kernels_t *kernels = &arena->gpu->kernels;
    const arena_stream_t stream = arena->gpu->streams.own;
    const arena_status_t status =
        uma_copy_records(arena, UMA_FETCHED | UMA_KERNEL_USED, UMA_UPLOAD);
    if (status)
        return status;
    int error = 0;
    if (kernels->image->pool.count)
        error = uma_cuda.copy(kernels->tables, plan->pool,
                              kernels->image->pool.count * sizeof *plan->pool, UMA_UPLOAD, stream);
    for (uint32_t i = 0; !error && i < UMA_CLASSES; i++)
        if (plan->sent_rows[i])
            error = uma_cuda.copy(
                directory_of(kernels) + uma_directory_index(rows_for(kernels->capacity), i, 0, 0),
                plan->entries[i], plan->sent_rows[i] * sizeof(uint64_t[UMA_STRIPES]), UMA_UPLOAD,
                stream);
    if (!error)
        error = uma_cuda.copy(kernels->device, kernels->image, offsetof(uma_heap_t, spans),
                              UMA_UPLOAD, stream);
    return uma_cuda_status(error, sending);
}

arena_status_t uma_upload_kernel_state(uma_arena_t *arena, size_t wanted_room)
{
    uma_kernels_t *kernels = &arena->gpu->kernels;
    plan_t plan = {.stripe_mask = uma_stripes_for(wanted_room) - 1};
    const uma_stripe_t stripe = {.directory = directory_of(kernels),
                                 .rows = rows_for(kernels->capacity),
                                 .stripe_mask = plan.stripe_mask,
                                 .seal_flags = arena->seal_flags,
                                 .home = home_span(arena)};
    memset(kernels->image, 0, offsetof(uma_heap_t, spans));
    for (size_t i = 0; i < UMA_STRIPES; i++)
        kernels->image->stripes[i] = stripe;

    void *memory = make_plan(arena, &plan);
    arena_status_t status = memory ? send_plan(arena, &plan) : uma_system_status(ENOMEM, sending);
    status = uma_finish_copies(arena, arena->gpu->streams.own, status);
    free(memory);
    if (!status) {
        memcpy(kernels->stale_rows, plan.rows, sizeof plan.rows);
        uma_empty_sets(arena, UMA_FETCHED);
        kernels->upload_pending = false;
    }
    return status;
}
