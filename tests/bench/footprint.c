/* How much memory an arena holds for work whose sizes keep changing, on the host backend and on the
 * mirror. Each run has a process of its own, so that its peak of resident memory is its own. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <umarena/arena.h>
#include <unistd.h>

#include "report.h"

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

enum { SYSTEM_PAGE = 4096, NODE_BYTES = 64, TEXT_BYTES = 512 };

typedef struct run {
    arena_t *arena; /* NULL for glibc */
    size_t live, peak_live, peak_committed, room, resident;
    double milliseconds;
    char failure[TEXT_BYTES];
} run_t;

static _Noreturn void give_up(run_t *run, int status)
{
    snprintf(run->failure, sizeof run->failure, "%s",
             run->arena || status == BENCH_EXIT_SKIPPED ? arena_last_error() : "malloc failed");
    _exit(status);
}

/* Touches the pages that the block gains, up to `used`. */
static void *resize(run_t *run, void *block, size_t old_size, size_t size, size_t used)
{
    char *resized = run->arena ? arena_realloc(run->arena, block, size) : realloc(block, size);
    if (!resized)
        give_up(run, EXIT_FAILURE);
    for (size_t offset = old_size; offset < used; offset += SYSTEM_PAGE)
        ((volatile char *)resized)[offset] = 1;
    run->live += size - old_size;
    return resized;
}

static void *take(run_t *run, size_t size)
{
    return resize(run, NULL, 0, size, size);
}

static void give(run_t *run, void *block, size_t size)
{
    if (run->arena)
        arena_free(run->arena, block);
    else
        free(block);
    run->live -= size;
}

/* At each peak of the work. The trip makes a mirror pin what it holds. */
static void observe(run_t *run)
{
    if (run->live > run->peak_live)
        run->peak_live = run->live;
    arena_stats_t stats;
    if (!run->arena)
        return;
    if (arena_to_device(run->arena, 0) || arena_to_host(run->arena, 0) ||
        arena_stats(run->arena, &stats))
        give_up(run, EXIT_FAILURE);
    run->room = stats.kernel_bytes;
    if (stats.committed_bytes > run->peak_committed)
        run->peak_committed = stats.committed_bytes;
}

static void growing_temporary(run_t *run)
{
    for (size_t size = 64 * MIB; size < 512 * MIB; size += size / 10) {
        void *temporary = take(run, size);
        for (size_t i = 0; i < 20000; i++)
            take(run, NODE_BYTES);
        observe(run);
        give(run, temporary, size);
    }
}

static void creeping_buffer(run_t *run)
{
    for (size_t step = 0, size = 525 * MIB; step < 6; step++, size += size / 100) {
        void *buffer = take(run, size);
        observe(run);
        give(run, buffer, size);
    }
}

static void growing_vector(run_t *run)
{
    void *vector = NULL;
    for (size_t held = 0, size = MIB; size < 512 * MIB; held = size, size += size / 4) {
        vector = resize(run, vector, held, size, size);
        observe(run);
    }
}

/* The blocks of a phase are chained through their first words. */
static void phases(run_t *run)
{
    const size_t total = 512 * MIB, sizes[] = {256, total, 16 * KIB, 64 * MIB, MIB};
    for (size_t phase = 0; phase < sizeof sizes / sizeof *sizes; phase++) {
        void **chain = NULL;
        for (size_t i = 0; i < total / sizes[phase]; i++) {
            void **block = take(run, sizes[phase]);
            *block = (void *)chain;
            chain = block;
        }
        observe(run);
        for (void **next; chain; chain = next) {
            next = *chain;
            give(run, (void *)chain, sizes[phase]);
        }
    }
}

/* Buffers sized for the worst case, as stacks are, each beside a node. */
static void sparse_buffers(run_t *run)
{
    for (size_t size = 64 * KIB; size <= 16 * MIB; size *= 4)
        for (size_t i = 0; i < 128 * MIB / size; i++) {
            take(run, NODE_BYTES);
            resize(run, NULL, 0, size, size / 16);
        }
    observe(run);
}

static size_t status_bytes(const char *field)
{
    char line[TEXT_BYTES];
    size_t kibibytes = 0;
    FILE *status = fopen("/proc/self/status", "r");
    while (status && fgets(line, sizeof line, status))
        if (strncmp(line, field, strlen(field)) == 0)
            kibibytes = strtoull(line + strlen(field), NULL, 10);
    if (status)
        fclose(status);
    return kibibytes * KIB;
}

/* Gives the child's exit status. ARENA_AUTO stands for glibc. */
static int play(void (*work)(run_t *), arena_backend_t backend, run_t *run)
{
    *run = (run_t){.failure = "the process died"};
    fflush(NULL);
    const pid_t child = fork();
    if (child == 0) {
        if (backend != ARENA_AUTO) {
            run->arena = arena_create(&(arena_options_t){.backend = backend});
            if (!run->arena)
                give_up(run, BENCH_EXIT_SKIPPED);
        }
        const size_t before = status_bytes("VmRSS:");
        const double start = bench_now_ms();
        work(run);
        run->milliseconds = bench_now_ms() - start;
        run->resident = status_bytes("VmHWM:") - before;
        _exit(EXIT_SUCCESS);
    }
    int status = 0;
    const bool ended = child > 0 && waitpid(child, &status, 0) == child && WIFEXITED(status);
    return ended ? WEXITSTATUS(status) : EXIT_FAILURE;
}

static double mebibytes(size_t bytes)
{
    return (double)bytes / MIB;
}

static void measure(const char *work_name, void (*work)(run_t *), const char *backend_name,
                    arena_backend_t backend, run_t runs[2])
{
    char held[BENCH_NAME_BYTES], resident[BENCH_NAME_BYTES], note[TEXT_BYTES];
    snprintf(held, sizeof held, "%s-%s-held", work_name, backend_name);
    snprintf(resident, sizeof resident, "%s-%s-rss", work_name, backend_name);
    if (!bench_wants(held) && !bench_wants(resident))
        return;
    run_t *ours = &runs[0], *glibc = &runs[1];
    const int status = play(work, backend, ours);
    if (status || play(work, ARENA_AUTO, glibc)) {
        void (*report)(const char *, const char *) =
            status == BENCH_EXIT_SKIPPED ? bench_report_skipped : bench_report_failed;
        report(held, status ? ours->failure : glibc->failure);
        report(resident, status ? ours->failure : glibc->failure);
        return;
    }
    snprintf(note, sizeof note, "%.0f MiB live at most", mebibytes(ours->peak_live));
    bench_report(&(bench_row_t){held, "MiB", mebibytes(ours->peak_committed), "allowed",
                                mebibytes(ours->peak_live / 2 * 3 + 64 * MIB + ours->room), 1,
                                note});
    snprintf(note, sizeof note, "in %.0f ms, glibc in %.0f", ours->milliseconds,
             glibc->milliseconds);
    bench_report(&(bench_row_t){resident, "MiB", mebibytes(ours->resident), "glibc",
                                mebibytes(glibc->resident), 1.25, note});
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*work)(run_t *);
    } works[] = {{"temporary", growing_temporary},
                 {"creeping", creeping_buffer},
                 {"vector", growing_vector},
                 {"phases", phases}};
    bench_begin("footprint", argc, argv);
    run_t *runs =
        mmap(NULL, 2 * sizeof *runs, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (runs == MAP_FAILED) {
        perror("footprint: mmap");
        return EXIT_FAILURE;
    }
    for (size_t i = 0; i < sizeof works / sizeof *works; i++) {
        measure(works[i].name, works[i].work, "host", ARENA_HOST, runs);
        measure(works[i].name, works[i].work, "mirror", ARENA_MIRROR, runs);
    }
    /* A mirror's trip makes every page of a block resident. */
    measure("sparse", sparse_buffers, "host", ARENA_HOST, runs);
    return bench_end();
}
