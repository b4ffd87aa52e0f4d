/* The host's allocator beside glibc, mimalloc, jemalloc and snmalloc. BENCH_MIMALLOC,
 * BENCH_JEMALLOC and BENCH_SNMALLOC name shared libraries that the loader would not find;
 * ARENA_BACKEND replaces the host backend. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "../our_arena.h"
#include "../report.h"
#include "workloads.h"

enum { TURNS = 7, PATIENCE_S = 60, TENFOLD = 10, NOTE_BYTES = 128 };
enum figure { FIGURE_NS, FIGURE_PEAK_MIB };
enum allocator { OURS, GLIBC, MIMALLOC, JEMALLOC, SNMALLOC, ALLOCATORS };

static const double memory_target = 1.25;
static const double tenfold_target = 1.5;

static const struct {
    const char *name;
    const char *variable; /* overrides the library */
    const char *library;
    const char *symbol; /* that only this allocator's library has */
} allocators[ALLOCATORS] = {
    [OURS] = {OUR_NAME, NULL, NULL, NULL},
    [GLIBC] = {"glibc", NULL, NULL, "gnu_get_libc_version"},
    [MIMALLOC] = {"mimalloc", "BENCH_MIMALLOC", "libmimalloc.so.2", "mi_version"},
    [JEMALLOC] = {"jemalloc", "BENCH_JEMALLOC", "libjemalloc.so.2", "mallctl"},
    [SNMALLOC] = {"snmalloc", "BENCH_SNMALLOC", "libsnmallocshim.so", "__malloc_end_pointer"},
};

static const struct workload {
    const char *name;
    double (*run)(const job_t *);
    enum allocator peer;
    double target;
} workloads[] = {
    {"bulk", run_bulk, MIMALLOC, 1 / 1.5}, {"random", run_random, MIMALLOC, 1},
    {"threads", run_threads, MIMALLOC, 1}, {"cross", run_cross, MIMALLOC, 1},
    {"large", run_large, GLIBC, 1},        {"vectors", run_vectors, GLIBC, 1},
};

enum { WORKLOADS = sizeof workloads / sizeof *workloads, WORK_ROLL_CALL = WORKLOADS };

/* ---- A contestant's process ---- */

static heap_t heap;
static enum allocator playing_for;

/* A library that could not be preloaded would leave glibc playing under its name. */
static void require_own_malloc(void)
{
    const void *own_symbol = dlsym(RTLD_DEFAULT, allocators[playing_for].symbol);
    Dl_info own, in_use;
    if (!own_symbol || !dladdr(own_symbol, &own))
        contestant_fail("its library was not found");
    if (!dladdr(dlsym(RTLD_DEFAULT, "malloc"), &in_use) || in_use.dli_fbase != own.dli_fbase)
        contestant_fail("malloc comes from another library");
}

static double peak_mib(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return ((double)usage.ru_maxrss - (double)table_bytes() / 1024) / 1024;
}

static void play(const turn_t *turn, outcome_t *outcome)
{
    if (turn->first) {
        heap = (heap_t){NULL, arena_alloc, arena_realloc, arena_free, malloc, realloc, free};
        if (playing_for == OURS)
            heap.arena = create_our_arena(ARENA_HOST, 0);
        else
            require_own_malloc();
    }
    if (turn->task.work == WORK_ROLL_CALL)
        return;
    const job_t job = {heap, turn->task.count, turn->number + 1, turn->first || turn->last};
    outcome->figures[FIGURE_NS] = workloads[turn->task.work].run(&job);
    outcome->figures[FIGURE_PEAK_MIB] = peak_mib();
    if (turn->last && heap.arena)
        require_sound_and_empty(heap.arena);
}

/* ---- The process that gives the turns ---- */

/* One place for each allocator, then two for the work at ten times the size. */
enum { OURS_TENFOLD = ALLOCATORS, PEER_TENFOLD, PLACES };

typedef struct contest {
    contestant_t contestants[PLACES];
    entry_t entries[PLACES];
    entry_t *places[PLACES]; /* NULL where nobody played */
    size_t count;
} contest_t;

static bool absent[ALLOCATORS];

static void enter(contest_t *contest, size_t place, enum allocator who, size_t work, unsigned scale)
{
    if (absent[who])
        return;
    const char *override = allocators[who].variable ? getenv(allocators[who].variable) : NULL;
    contest->contestants[contest->count] = (contestant_t){
        .name = allocators[who].name,
        .preload = override && *override ? override : allocators[who].library,
        .patience_s = PATIENCE_S,
    };
    entry_t *entry = &contest->entries[contest->count];
    entry->contestant = &contest->contestants[contest->count++];
    entry->task = (task_t){.work = (unsigned)work, .count = scale};
    contest->places[place] = entry;
}

static void run_and_stop(contest_t *contest, unsigned turns)
{
    contest_run(contest->entries, contest->count, turns);
    for (size_t i = 0; i < contest->count; i++)
        contestant_stop(&contest->contestants[i]);
}

static void call_the_roll(void)
{
    for (enum allocator who = MIMALLOC; who < ALLOCATORS; who++) {
        contest_t contest = {0};
        enter(&contest, who, who, WORK_ROLL_CALL, 0);
        run_and_stop(&contest, 0);
        absent[who] = entry_failed(&contest.entries[0]);
        if (absent[who])
            printf("%s is skipped: install it, or set %s to its shared library\n",
                   allocators[who].name, allocators[who].variable);
    }
}

static bool finished(const entry_t *entry)
{
    return entry && !entry_failed(entry);
}

static double figure_of(entry_t *entry, enum figure figure)
{
    return figure == FIGURE_NS ? entry_median(entry, figure, TURNS) : entry->latest.figures[figure];
}

static void report_against(const contest_t *contest, const char *name, enum figure figure,
                           enum allocator peer, double target)
{
    entry_t *const *places = contest->places;
    if (!finished(places[OURS])) {
        bench_report_failed(name, places[OURS]->latest.failure);
        return;
    }
    char note[NOTE_BYTES] = "";
    bench_row_t row = {.name = name,
                       .unit = figure == FIGURE_NS ? "ns" : "MiB",
                       .ours = figure_of(places[OURS], figure),
                       .target = target,
                       .note = note};
    for (enum allocator who = GLIBC; who < ALLOCATORS; who++) {
        if (who == peer && finished(places[who])) {
            row.peer = allocators[who].name;
            row.theirs = figure_of(places[who], figure);
        } else if (places[who]) {
            entry_note(places[who], figure_of(places[who], figure), note, sizeof note);
        }
    }
    bench_report(&row);
}

/* The note has the peer's own ratio, which shows how much of ours is due to the CPU's caches. */
static void report_tenfold(const contest_t *contest, const char *name, enum allocator peer)
{
    entry_t *const *places = contest->places;
    if (!finished(places[OURS]) || !finished(places[OURS_TENFOLD])) {
        const entry_t *failed = places[finished(places[OURS]) ? OURS_TENFOLD : OURS];
        bench_report_failed(name, failed->latest.failure);
        return;
    }
    char note[NOTE_BYTES] = "";
    if (finished(places[peer]) && finished(places[PEER_TENFOLD]))
        snprintf(note, sizeof note, "%s's ratio %.3g", allocators[peer].name,
                 figure_of(places[PEER_TENFOLD], FIGURE_NS) / figure_of(places[peer], FIGURE_NS));
    bench_report(&(bench_row_t){name, "ns", figure_of(places[OURS_TENFOLD], FIGURE_NS),
                                "ours at 1x", figure_of(places[OURS], FIGURE_NS), tenfold_target,
                                note});
}

static void measure(size_t work)
{
    const struct workload *workload = &workloads[work];
    char time[BENCH_NAME_BYTES], memory[BENCH_NAME_BYTES], tenfold[BENCH_NAME_BYTES];
    snprintf(time, sizeof time, "%s-time", workload->name);
    snprintf(memory, sizeof memory, "%s-memory", workload->name);
    snprintf(tenfold, sizeof tenfold, "%s-10x", workload->name);
    if (!bench_wants(time) && !bench_wants(memory) && !bench_wants(tenfold))
        return;

    contest_t contest = {0};
    for (enum allocator who = OURS; who < ALLOCATORS; who++)
        enter(&contest, who, who, work, 1);
    if (bench_wants(tenfold)) {
        enter(&contest, OURS_TENFOLD, OURS, work, TENFOLD);
        enter(&contest, PEER_TENFOLD, workload->peer, work, TENFOLD);
    }
    run_and_stop(&contest, TURNS);

    report_against(&contest, time, FIGURE_NS, workload->peer, workload->target);
    report_against(&contest, memory, FIGURE_PEAK_MIB, MIMALLOC, memory_target);
    if (bench_wants(tenfold))
        report_tenfold(&contest, tenfold, workload->peer);
}

int main(int argc, char **argv)
{
    const char *name = contestant_name(argc, argv);
    if (name) {
        while (playing_for + 1 < ALLOCATORS && strcmp(name, allocators[playing_for].name) != 0)
            playing_for++;
        contestant_serve(play);
    }

    bench_begin("host", argc, argv);
    printf("host: %u cores, %s backend; time for a block, and the process's peak memory\n",
           core_count(), backend_override() ? backend_override() : "host");
    call_the_roll();
    for (size_t work = 0; work < WORKLOADS; work++)
        measure(work);
    return bench_end();
}
