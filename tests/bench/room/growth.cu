/* What a room that can grow costs: time in a launch, a thread's polling, and tables. */
#include <time.h>
#include <unistd.h>

#include "../kernels/adapters/umarena.h"
#include "../kernels/list_kernels.cuh"
#include "../list_census.cuh"
#include "works.h"

enum { CALMING_MICROSECONDS = 100000, IDLE_MICROSECONDS = 900000, LINE_BYTES = 256 };

static const double growth_allowance_ms = 15;
static const double idle_on_gpu_allowance_percent = 2;
static const double idle_noise_percent = 0.1;

static arena_stats_t stats_of(arena_t *arena)
{
    arena_stats_t stats;
    require_ok(arena_stats(arena, &stats));
    return stats;
}

/* Returns the launch's time. */
static double build_and_check(arena_t *arena, unsigned count, unsigned length, unsigned cell_bytes)
{
    const device_table<cell_t *> heads(count);
    const lists_t lists = {heads.items, count, length, cell_bytes, true};
    const double ms = time_on_gpu([&] { LAUNCH(build_lists, count)(arena, lists); });
    if (require_sound_lists(lists).short_lists != 0) {
        require_ok(arena_sync(arena, 0)); /* whose message gives the reason */
        contestant_fail("threads got NULL, and arena_sync did not say so");
    }
    return ms;
}

void grow_in_a_launch(const turn_t *turn, double *figures)
{
    const unsigned size = turn->task.size;
    const unsigned length = size == CELL_BYTES ? LIST_CELLS : 1;
    const unsigned count = GIB / (size == CELL_BYTES ? (unsigned)LIST_FOOTPRINT : size);
    arena_t *arena = adapter_open(0);
    figures[FIGURE_OURS] = build_and_check(arena, count, length, size);
    figures[FIGURE_THEIRS] = growth_allowance_ms;

    const arena_stats_t stats = stats_of(arena);
    figures[FIGURE_NOTED] = (double)stats.kernel_wait_microseconds / 1e3;
    if (stats.kernel_live_blocks != (size_t)count * length)
        contestant_fail("arena_stats counts %zu blocks of %zu", stats.kernel_live_blocks,
                        (size_t)count * length);
    if (turn->last)
        require_ok(arena_check(arena));
    adapter_close(arena);
}

/* ---- Idleness ---- */

static double cpu_microseconds(void)
{
    struct timespec used;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return (double)used.tv_sec * 1e6 + (double)used.tv_nsec / 1e3;
}

static double idle_percent_of_a_core(void)
{
    require_cuda(cudaDeviceSynchronize());
    usleep(CALMING_MICROSECONDS);
    const double before = cpu_microseconds();
    usleep(IDLE_MICROSECONDS);
    return 100 * (cpu_microseconds() - before) / IDLE_MICROSECONDS;
}

static double idle_percent_with_arena(arena_side_t side)
{
    arena_t *arena = adapter_open(0);
    build_and_check(arena, THREADS_PER_THREAD_BLOCK, LIST_CELLS, CELL_BYTES);
    if (side == ARENA_ON_HOST)
        require_ok(arena_to_host(arena, 0));
    const double percent = idle_percent_of_a_core();
    adapter_close(arena);
    return percent;
}

/* CUDA's own threads wake now and then, so no process that uses it is wholly idle. */
void idle_on_host(const turn_t *, double *figures)
{
    figures[FIGURE_NOTED] = idle_percent_of_a_core();
    figures[FIGURE_THEIRS] = figures[FIGURE_NOTED] + idle_noise_percent;
    figures[FIGURE_OURS] = idle_percent_with_arena(ARENA_ON_HOST);
}

void idle_on_gpu(const turn_t *, double *figures)
{
    figures[FIGURE_OURS] = idle_percent_with_arena(ARENA_ON_DEVICE);
    figures[FIGURE_THEIRS] = idle_on_gpu_allowance_percent;
}

/* ---- Tables ---- */

/* Reads the line "  tables     1,234 bytes of device memory" of the arena's report. */
static double table_bytes_of(arena_t *arena)
{
    FILE *report = tmpfile();
    if (!report)
        contestant_fail("no temporary file for the report: is /tmp writable?");
    require_ok(arena_report(arena, report));
    if (fseek(report, 0, SEEK_SET) != 0)
        contestant_fail("the report cannot be read back");

    char line[LINE_BYTES], figure[LINE_BYTES] = "";
    while (fgets(line, sizeof line, report) && sscanf(line, " tables %255[0-9,]", figure) != 1) {
    }
    fclose(report);
    double bytes = 0;
    for (const char *digit = figure; *digit; digit++)
        if (*digit != ',')
            bytes = bytes * 10 + (*digit - '0');
    if (bytes == 0)
        contestant_fail("arena_report does not give the size of the tables");
    return bytes;
}

void measure_tables(const turn_t *turn, double *figures)
{
    const size_t room_bytes = (size_t)turn->task.size * MIB;
    const unsigned lists = (unsigned)(room_bytes / LIST_FOOTPRINT / 16 * 15);
    arena_t *arena = adapter_open(room_bytes);
    build_and_check(arena, lists ? lists : 1, LIST_CELLS, CELL_BYTES);
    const arena_stats_t stats = stats_of(arena);
    figures[FIGURE_OURS] = table_bytes_of(arena) / MIB;
    figures[FIGURE_THEIRS] = (double)(stats.used_page_bytes + stats.kernel_room_bytes) / MIB;
    adapter_close(arena);
}
