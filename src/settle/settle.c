#include "settle/settle.h"

#include <string.h>

#include "core/mistakes.h"
#include "debug/redzones.h"
#include "gpu/fetch.h"
#include "gpu/upload.h"
#include "host/heap.h"
#include "host/quarantine.h"
#include "host/thread_cache.h"
#include "pages/promised.h"

void uma_gather_free_blocks(uma_arena_t *arena)
{
    uma_drain_caches(arena);
    uma_drain_quarantine(arena);
}

/* From here until the upload succeeds, the host's copy of the state is the true one. */
static void take_over(uma_arena_t *arena)
{
    uma_kernels_t *kernels = &arena->gpu->kernels;
    if (uma_kernels_were_busy(arena)) {
        const uma_news_t *news = &kernels->image->news;
        size_t classes = 0;
        for (size_t i = 0; i < UMA_CLASSES; i++) {
            kernels->stale_rows[i] = (uint32_t)uma_max(kernels->stale_rows[i], news->rows_used[i]);
            classes += kernels->stale_rows[i] != 0;
        }
        arena->shortfall->failures += news->failures;
        arena->shortfall->failed_bytes += uma_min(news->failed_bytes, UMA_MAX_REQUEST);
        arena->shortfall->largest_failure =
            uma_max(arena->shortfall->largest_failure, news->largest_failure);
        arena->shortfall->classes_in_use = classes;
        if (news->largest_failure <= arena->max_bytes)
            arena->pages->widest_run =
                uma_max(arena->pages->widest_run, uma_pages_for(news->largest_failure));

        if (news->first_misuse)
            uma_block_mistake(arena, (uma_misuse_t)(news->first_misuse >> 56), ARENA_ON_DEVICE,
                              (void *)(uintptr_t)(news->first_misuse << 8 >> 8));
        if (arena->debug && !arena->bare_launches && arena->owner == ARENA_ON_HOST)
            uma_mistake(arena, ARENA_ERR_OWNER,
                        "a kernel allocated or freed in %s while the host owned it: call "
                        "arena_to_device() before the launch",
                        arena->title);
    }
    kernels->upload_pending = true;
}

/* Zeroing a record that is zero would still make it resident. */
static void clear_record(uma_record_t *record)
{
    static const uma_record_t blank;
    if (memcmp(record, &blank, sizeof blank) != 0)
        *record = blank;
}

/* A page that is not the kernels', where they may have freed or resized the host's blocks. */
static void apply_kernel_marks(uma_arena_t *arena, uma_segment_t *segment, size_t page)
{
    uma_record_t *record = &segment->gpu->records[page];
    if (record->changed && segment->pages[page].role == UMA_RUN_HEAD)
        uma_end_promise(arena, uma_pages_at(segment, page, segment->pages[page].pages));
    for (size_t word = 0; word < UMA_PAGE_WORDS; word++)
        for (uint32_t marks = record->bits[word]; marks; marks &= marks - 1)
            uma_give_block(arena,
                           uma_page_address(segment, page) +
                               (word * 32 + (size_t)__builtin_ctz(marks)) * UMA_GRAIN,
                           ARENA_ON_DEVICE);
    clear_record(record);
}

static void free_kernel_block(uma_arena_t *arena, uma_record_t *record, char *address)
{
    const uint32_t offset = uma_offset_in_page(address);
    const size_t bytes = uma_block_bytes(record->tag, offset);
    if (!bytes) {
        uma_block_mistake(arena,
                          uma_kind(record->tag) <= UMA_VACANT ? UMA_NOT_LIVE : UMA_INTERIOR_POINTER,
                          ARENA_ON_HOST, address);
        return;
    }
    if (uma_kind(record->tag) == UMA_RUN) {
        for (size_t i = 0; i < bytes >> UMA_PAGE_SHIFT; i++)
            record[i].tag = UMA_VACANT;
    } else if (uma_record_bit(record, offset / bytes)) {
        record->bits[offset / bytes / 32] &= ~(1u << offset / bytes % 32);
    } else {
        uma_block_mistake(arena, UMA_NOT_LIVE, ARENA_ON_HOST, address);
        return;
    }
    /* The free itself may not have known the block's size. */
    if (arena->seal_flags)
        uma_verify_freed_block(arena, address, bytes);
}

static void apply_host_marks(uma_arena_t *arena, uma_segment_t *segment, size_t page)
{
    uint64_t *words = segment->marks[page];
    for (size_t word = 0; word < UMA_BITMAP_WORDS; word++)
        for (; words[word]; words[word] &= words[word] - 1)
            free_kernel_block(arena, &segment->gpu->records[page],
                              uma_page_address(segment, page) +
                                  (word * 64 + (size_t)__builtin_ctzll(words[word])) * UMA_GRAIN);
}

/* Files a kernel's page, or run of pages, as used or as room. Returns how many pages. */
static size_t file_pages(uma_arena_t *arena, uma_segment_t *segment, size_t page)
{
    uma_record_t *record = &segment->gpu->records[page];
    const bool is_run = uma_kind(record->tag) == UMA_RUN;
    const bool is_small =
        uma_kind(record->tag) == UMA_SMALL &&
        uma_count_record_bits(record, uma_class_blocks(uma_tag_class(record->tag)));
    const uma_extent_t pages = uma_pages_at(segment, page, is_run ? uma_tag_pages(record->tag) : 1);
    if (!is_run || record->changed)
        uma_end_promise(arena, pages);
    if (is_run)
        arena->pages->widest_run = uma_max(arena->pages->widest_run, uma_extent_pages(pages));

    if (is_run || is_small) {
        record->changed = 0;
        uma_remove_from_sets(pages, UMA_ROOM);
        uma_add_to_sets(pages, UMA_KERNEL_USED | UMA_ONCE_USED);
    } else {
        if (record->tag == UMA_UNTOUCHED)
            apply_kernel_marks(arena, segment, page);
        clear_record(record);
        uma_remove_from_sets(pages, UMA_KERNEL_USED);
        uma_add_to_sets(pages, UMA_ROOM);
    }
    return uma_extent_pages(pages);
}

static void apply_frees(uma_arena_t *arena)
{
    UMA_EACH_EXTENT (pages, arena, .any = UMA_FETCHED, .none = UMA_KERNELS)
        for (size_t page = pages.first; page < pages.end; page++)
            apply_kernel_marks(arena, pages.segment, page);
    UMA_EACH_EXTENT (marked, arena, .any = UMA_MARKED) {
        for (size_t page = marked.first; page < marked.end; page++)
            apply_host_marks(arena, marked.segment, page);
        uma_remove_from_sets(marked, UMA_MARKED);
    }
    arena->host->has_marks = false;

    UMA_EACH_EXTENT (used, arena, .any = UMA_KERNEL_USED)
        uma_add_to_sets(used, UMA_FETCHED);
    UMA_EACH_EXTENT (pages, arena, .any = UMA_KERNELS, .all = UMA_FETCHED)
        for (size_t page = pages.first; page < pages.end;)
            page += file_pages(arena, pages.segment, page);
}

/* Kernels must get a state that they can use, even if the room fell short. */
static arena_status_t rebuild(uma_arena_t *arena, uma_refill_t refill)
{
    const arena_status_t arranged = uma_arrange_room(arena, refill);
    const arena_status_t uploaded = uma_upload_kernel_state(arena, arena->pages->wanted_room);
    return uploaded ? uploaded : arranged;
}

arena_status_t uma_start_kernels(uma_arena_t *arena)
{
    return rebuild(arena, UMA_IN_FULL);
}

static arena_status_t settle_fetched(uma_arena_t *arena, uma_refill_t refill)
{
    uma_gather_free_blocks(arena);
    if (!uma_has_gpu(arena))
        return ARENA_OK;
    take_over(arena);
    apply_frees(arena);
    return rebuild(arena, refill);
}

bool uma_host_needs_settling(const uma_arena_t *arena, uma_refill_t refill)
{
    const uma_kernels_t *kernels = &arena->gpu->kernels;
    return kernels->upload_pending || arena->host->has_marks ||
           (refill != UMA_FROM_HOLES && arena->pages->room < arena->pages->wanted_room);
}

arena_status_t uma_settle(uma_arena_t *arena, uma_refill_t refill)
{
    const arena_status_t status = uma_fetch_all(arena);
    return status ? status : settle_fetched(arena, refill);
}

arena_status_t uma_settle_if_needed(uma_arena_t *arena, uma_refill_t refill)
{
    uma_gather_free_blocks(arena);
    if (!uma_kernels_were_busy(arena) && !uma_host_needs_settling(arena, refill))
        return ARENA_OK;
    /* A bare launch on some other stream may still be running. */
    if (arena->bare_launches)
        return uma_settle(arena, refill);
    const arena_status_t status = uma_fetch_records(arena);
    return status ? status : settle_fetched(arena, refill);
}

static void forget_failures(const uma_arena_t *arena)
{
    arena->shortfall->failures = arena->shortfall->failed_bytes =
        arena->shortfall->largest_failure = 0;
}

arena_status_t uma_discard_kernel_blocks(uma_arena_t *arena)
{
    forget_failures(arena);
    if (!uma_kernels_were_busy(arena) && !uma_host_needs_settling(arena, UMA_AS_FAR_AS_POSSIBLE) &&
        !uma_count_pages(arena, (uma_filter_t){.any = UMA_KERNEL_USED}))
        return ARENA_OK;
    take_over(arena);
    forget_failures(arena);
    UMA_EACH_EXTENT (pages, arena, .any = UMA_FETCHED | UMA_KERNEL_USED) {
        for (size_t page = pages.first; page < pages.end; page++)
            clear_record(&pages.segment->gpu->records[page]);
        uma_add_to_sets(pages, UMA_FETCHED);
    }
    UMA_EACH_EXTENT (marked, arena, .any = UMA_MARKED)
        memset(marked.segment->marks[marked.first], 0,
               uma_extent_pages(marked) * sizeof *marked.segment->marks);
    apply_frees(arena);
    return rebuild(arena, UMA_FROM_HOLES);
}

arena_status_t uma_report_kernel_failures(uma_arena_t *arena)
{
    if (!arena->shortfall->failures)
        return ARENA_OK;
    /* Each class in use may leave a page unfinished on each stripe. */
    const size_t needed = uma_pages_for(arena->shortfall->failed_bytes);
    const size_t slack = arena->shortfall->classes_in_use *
                         uma_stripes_for(2 * (arena->pages->wanted_room + needed));
    const size_t more = (needed + slack) << UMA_PAGE_SHIFT;
    const size_t total = (arena->pages->wanted_room << UMA_PAGE_SHIFT) + more;
    const size_t used = uma_count_pages(arena, (uma_filter_t){.any = UMA_HOST_USED})
                        << UMA_PAGE_SHIFT;
    char cure[192];
    if (arena->shortfall->largest_failure > arena->max_bytes)
        snprintf(cure, sizeof cure,
                 "one asked for %s, past max_bytes of %s, which no arena_reserve() can give: check "
                 "that size",
                 UMA_BYTES(arena->shortfall->largest_failure), UMA_BYTES(arena->max_bytes));
    else
        snprintf(cure, sizeof cure, "reserve at least %s more with arena_reserve(arena, %zu)%s",
                 UMA_BYTES(more), total,
                 used + total > arena->max_bytes ? ", in an arena with a larger max_bytes" : "");
    const size_t failures = arena->shortfall->failures;
    forget_failures(arena);
    return uma_fail(ARENA_ERR_KERNEL_OUT_OF_MEMORY, "%s kernel allocation%s failed in %s: %s",
                    UMA_COUNT(failures), failures == 1 ? "" : "s", arena->title, cure);
}
