/* arena_report: use by size class and side, as text. */
#include "api/leaks.h"
#include "api/stats.h"
#include "gpu/image.h"
#include "transfer/transfer.h"

static void write_rows(FILE *file, const char *side, const uma_tally_t *tallies)
{
    for (uint32_t i = 0; i <= UMA_CLASSES; i++) {
        const uma_tally_t *tally = &tallies[i];
        const size_t page_bytes = tally->pages << UMA_PAGE_SHIFT;
        if (tally->pages)
            fprintf(file, "  %-8s %10s %14s %12s %9s %12s\n", side,
                    i < UMA_CLASSES ? UMA_COUNT(uma_class_bytes(i)) : "runs",
                    UMA_COUNT(tally->blocks), UMA_BYTES(tally->bytes), UMA_COUNT(tally->pages),
                    UMA_BYTES(page_bytes - tally->bytes));
    }
}

static void write_direction(const uma_arena_t *arena, arena_side_t to, FILE *file)
{
    const char *obstacle = uma_tracking_obstacle(&arena->gpu->tracker, to);
    fprintf(file, "  %-10s %s%s\n", to == ARENA_ON_HOST ? "to host" : "to device",
            *obstacle ? "everything, as " : arena->transfer->what_travels, obstacle);
}

static void write_report(uma_arena_t *arena, const uma_census_t *census, FILE *file)
{
    static const char *const owners[] = {"host", "GPU", "host and the GPU"};
    const arena_stats_t *stats = &census->stats;
    const size_t waste = stats->used_page_bytes - stats->live_bytes;
    fprintf(file, "%s: %s backend, owned by the %s\n", arena->title,
            arena_backend_name(arena->backend->id), owners[arena->owner - ARENA_ON_HOST]);
    fprintf(file, "  %-8s %10s %14s %12s %9s %12s\n", "side", "size class", "blocks", "live",
            "pages", "waste");
    write_rows(file, "host", census->host);
    write_rows(file, "kernels", census->kernels);
    fprintf(file, "  live       %s in %s blocks\n", UMA_BYTES(stats->live_bytes),
            UMA_COUNT(stats->live_blocks));
    fprintf(file, "  waste      %s, %zu%% of the %s of pages in use\n", UMA_BYTES(waste),
            waste * 100 / uma_max(stats->used_page_bytes, 1), UMA_BYTES(stats->used_page_bytes));
    fprintf(file, "  room       %s free for kernels; hand-over restores %s\n",
            UMA_BYTES(stats->kernel_room_bytes), UMA_BYTES(stats->kernel_bytes));
    fprintf(file, "  peak       %s for kernels, which waited %s microseconds for room\n",
            UMA_BYTES(stats->kernel_peak_bytes), UMA_COUNT(stats->kernel_wait_microseconds));
    fprintf(file, "  tables     %s bytes of device memory\n", UMA_COUNT(uma_table_bytes(arena)));
    fprintf(file, "  committed  %s in %zu segment%s; max_bytes is %s\n",
            UMA_BYTES(stats->committed_bytes), stats->segments, stats->segments == 1 ? "" : "s",
            UMA_BYTES(stats->max_bytes));
    fprintf(file, "  transfers  %s to the device, %s to the host\n",
            UMA_BYTES(stats->bytes_to_device), UMA_BYTES(stats->bytes_to_host));
    if (arena->incremental) {
        write_direction(arena, ARENA_ON_DEVICE, file);
        write_direction(arena, ARENA_ON_HOST, file);
    }
    if (arena->debug)
        uma_list_live_blocks(arena, "  live blocks, by where they were allocated:", file);
}

arena_status_t arena_report(arena_t *arena, FILE *file)
{
    return uma_write_census(arena, file, write_report, __func__);
}
