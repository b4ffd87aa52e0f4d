#include "api/stats.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "api/stream_pool.h"
#include "gpu/fetch.h"
#include "host/walk.h"
#include "settle/settle.h"

/* Goes by the kernels' own records: they know nothing of the host's frees until those are settled.
 */
static size_t count_room(const uma_arena_t *arena)
{
    size_t room = uma_count_pages(arena, (uma_filter_t){.any = UMA_ROOM, .none = UMA_FETCHED});
    UMA_EACH_EXTENT (pages, arena, .any = UMA_KERNELS, .all = UMA_FETCHED) {
        for (size_t page = pages.first; page < pages.end; page++)
            room += uma_page_is_free(pages.segment->gpu->records[page].state) != 0;
    }
    return room;
}

arena_status_t uma_take_census(uma_arena_t *arena, uma_census_t *census)
{
    UMA_TRY(uma_retire_pending(arena, true));
    UMA_TRY(uma_fetch_all(arena));
    uma_gather_free_blocks(arena);
    *census = (uma_census_t){.stats = {.committed_bytes = arena->pages->committed << UMA_PAGE_SHIFT,
                                       .bytes_to_device = arena->gpu->bytes_to_device,
                                       .bytes_to_host = arena->gpu->bytes_to_host,
                                       .kernel_bytes = uma_wanted_room(arena) << UMA_PAGE_SHIFT,
                                       .max_bytes = arena->max_bytes}};
    arena_stats_t *stats = &census->stats;
    UMA_EACH_PAGE_USE (use, arena) {
        uma_tally_t *tally =
            (use.side == ARENA_ON_HOST ? census->host : census->kernels) + use.size_class;
        tally->pages += uma_extent_pages(use.pages);
        tally->blocks += use.blocks;
        tally->bytes += use.blocks * use.block_bytes;
    }
    for (uint32_t i = 0; i <= UMA_CLASSES; i++) {
        const uma_tally_t *host = &census->host[i], *kernels = &census->kernels[i];
        stats->live_blocks += host->blocks + kernels->blocks;
        stats->live_bytes += host->bytes + kernels->bytes;
        stats->kernel_live_blocks += kernels->blocks;
        stats->kernel_live_bytes += kernels->bytes;
        stats->used_page_bytes += (host->pages + kernels->pages) << UMA_PAGE_SHIFT;
    }
    uma_discount_stream_pool(arena, stats);
    stats->kernel_room_bytes = count_room(arena) << UMA_PAGE_SHIFT;
    const uma_kernel_use_t use = uma_kernel_use(arena);
    stats->kernel_peak_bytes = use.peak_pages << UMA_PAGE_SHIFT;
    stats->kernel_wait_microseconds = (use.waited_nanoseconds + 999) / 1000;
    UMA_EACH_SEGMENT (whole, arena)
        stats->segments++;
    return ARENA_OK;
}

arena_status_t arena_stats(arena_t *arena, arena_stats_t *stats)
{
    uma_call_t call;
    uma_census_t census;
    arena_status_t status = uma_begin(&call, arena, __func__);
    if (!status && !stats)
        return uma_end(&call, uma_fail(ARENA_ERR_INVALID, "arena_stats() got NULL for its result: "
                                                          "pass the address of an arena_stats_t"));
    if (!status)
        status = uma_take_census(call.arena, &census);
    if (!status)
        *stats = census.stats;
    return uma_end(&call, status);
}

typedef struct text {
    char *bytes;
    size_t length, capacity;
} text_t;

/* open_memstream would do, but it drops text without a word when memory runs out. */
static ssize_t append(void *cookie, const char *bytes, size_t count)
{
    text_t *text = cookie;
    if (count > text->capacity - text->length) {
        const size_t capacity = 2 * (text->length + count);
        char *grown = realloc(text->bytes, capacity);
        if (!grown)
            return 0;
        text->bytes = grown;
        text->capacity = capacity;
    }
    memcpy(text->bytes + text->length, bytes, count);
    text->length += count;
    return (ssize_t)count;
}

static arena_status_t render(uma_arena_t *arena, uma_census_writer_t write, FILE *memory)
{
    uma_census_t census;
    UMA_TRY(uma_take_census(arena, &census));
    if (memory)
        write(arena, &census, memory);
    const bool is_whole = memory && fflush(memory) == 0 && !ferror(memory);
    return uma_system_status(is_whole ? 0 : ENOMEM, "composing a report");
}

static arena_status_t deliver(const text_t *text, FILE *file, const char *function)
{
    UMA_ASSERT_NO_LOCK();
    if (fwrite(text->bytes, 1, text->length, file) == text->length && fflush(file) == 0 &&
        !ferror(file))
        return ARENA_OK;
    char cause[64];
    return uma_fail(ARENA_ERR_SYSTEM,
                    "%s() could not write (%s): pass a file that is open for writing, on a disk "
                    "with space",
                    function, strerror_r(errno, cause, sizeof cause));
}

arena_status_t uma_write_census(arena_t *handle, FILE *file, uma_census_writer_t write,
                                const char *function)
{
    /* Opened and closed outside the arena's lock: both wait for libc's list of files, which
     * fflush(NULL) holds while it runs the program's callbacks. */
    text_t text = {0};
    FILE *memory = fopencookie(&text, "w", (cookie_io_functions_t){.write = append});
    uma_call_t call;
    arena_status_t status = uma_begin(&call, handle, function);
    if (!status && !file)
        status = uma_fail(ARENA_ERR_INVALID, "%s() got a NULL file: check what fopen() returned",
                          function);
    status = uma_end(&call, status ? status : render(call.arena, write, memory));
    if (memory)
        fclose(memory);
    if (!status)
        status = uma_publish_failure(deliver(&text, file, function));
    free(text.bytes);
    return status;
}
