/* The host's allocator beside glibc, mimalloc, jemalloc and snmalloc. BENCH_MIMALLOC,
 * BENCH_JEMALLOC and BENCH_SNMALLOC name shared libraries that the loader would not find;
 * ARENA_BACKEND replaces the host backend. */
#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "../our_arena.h"
#include "../report.h"
#include "workloads.h"

enum { TURNS = 7, SHORT_TURNS = 21, PATIENCE_S = 60, TENFOLD = 10, NOTE_BYTES = 128 };
enum figure { FIGURE_NS, FIGURE_PEAK_MIB };
enum allocator { OURS, GLIBC, MIMALLOC, JEMALLOC, SNMALLOC, UNZEROED_HOOKS, HOOKS, ALLOCATORS };

static const double memory_target = 1.25;
static const double tenfold_target = 1.5;
static const double near_target = 1.1;
static const double many_arenas_target = 1.5;

static const struct {
    const char *name;
    const char *variable; /* overrides the library */
    const char *library;
    const char *symbol; /* that only this allocator's library has */
} allocators[ALLOCATORS] = {
    [OURS] = {OUR_NAME, NULL, NULL, NULL},
    [GLIBC] = {"glibc", NULL, NULL, "gnu_get_libc_version"},
    [MIMALLOC] = {"mimalloc", "BENCH_MIMALLOC", "libmimalloc.so.3", "mi_version"},
    [JEMALLOC] = {"jemalloc", "BENCH_JEMALLOC", "libjemalloc.so.2", "mallctl"},
    [SNMALLOC] = {"snmalloc", "BENCH_SNMALLOC", "libsnmallocshim.so", "__malloc_end_pointer"},
    [UNZEROED_HOOKS] = {"unzeroed-hooks", NULL, NULL, NULL},
    [HOOKS] = {"hooks", NULL, NULL, NULL},
};

static const struct workload {
    const char *name;
    double (*run)(const job_t *);
    enum allocator peer;
    double target;
} workloads[] = {
    {"bulk", run_bulk, MIMALLOC, 1 / 1.5},
    {"random", run_random, MIMALLOC, 1},
    {"large", run_large, GLIBC, 1},
    {"vectors", run_vectors, GLIBC, 1},
};

enum { WORKLOADS = sizeof workloads / sizeof *workloads };

/* From WORK_THREADS on, one work for each pattern and band. */
enum { WORK_ROLL_CALL = WORKLOADS, WORK_ARENAS, WORK_SWEEP, WORK_THREADS };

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

static void choose_heap(void)
{
    heap = (heap_t){NULL, NULL, arena_alloc, arena_realloc, arena_free, malloc, realloc, free};
    if (playing_for == OURS) {
        heap.arena = create_our_arena(ARENA_HOST, 0);
    } else if (playing_for == UNZEROED_HOOKS || playing_for == HOOKS) {
        setenv("ARENA_UNZEROED", playing_for == HOOKS ? "0" : "1", 1);
        heap = (heap_t){.hooked = create_our_arena(ARENA_HOST, 0),
                        .malloc = umarena_malloc,
                        .realloc = umarena_realloc,
                        .free = umarena_free};
    } else {
        require_own_malloc();
    }
}

static double run(task_t task, const job_t *job)
{
    if (task.work < WORKLOADS)
        return workloads[task.work].run(job);
    if (task.work == WORK_ARENAS)
        return run_arenas(job);
    if (task.work == WORK_SWEEP)
        return run_one_size(job, task.size, task.heap_bytes / task.size, task.count);
    const unsigned index = task.work - WORK_THREADS;
    return run_threads(job, (pattern_t)(index / BANDS), (band_t)(index % BANDS), task.count);
}

static void play(const turn_t *turn, outcome_t *outcome)
{
    if (!heap.malloc)
        choose_heap();
    if (turn->task.work == WORK_ROLL_CALL)
        return;
    /* The sweep checks first words only: filling its largest blocks would take most of its time. */
    const bool is_thorough = (turn->first || turn->last) && turn->task.work != WORK_SWEEP;
    const job_t job = {heap, turn->task.count, turn->number + 1, is_thorough};
    outcome->figures[FIGURE_NS] = run(turn->task, &job);
    outcome->figures[FIGURE_PEAK_MIB] = peak_mib();
    if (turn->last && (heap.arena || heap.hooked))
        require_sound_and_empty(heap.arena ? heap.arena : heap.hooked);
}

/* ---- The process that gives the turns ---- */

/* One place for each allocator, then two for the work at ten times the size. */
enum { OURS_TENFOLD = ALLOCATORS, PEER_TENFOLD, PLACES };

typedef struct contest {
    contestant_t contestants[PLACES];
    entry_t entries[PLACES];
    entry_t *places[PLACES]; /* NULL where nobody played */
    size_t count;
    unsigned turns;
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
    contest->turns = turns;
    contest_run(contest->entries, contest->count, turns);
    for (size_t i = 0; i < contest->count; i++)
        contestant_stop(&contest->contestants[i]);
}

static void call_the_roll(void)
{
    for (enum allocator who = MIMALLOC; who <= SNMALLOC; who++) {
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

static double figure_of(const contest_t *contest, size_t place, enum figure figure)
{
    entry_t *entry = contest->places[place];
    return figure == FIGURE_NS ? entry_median(entry, figure, contest->turns)
                               : entry->latest.figures[figure];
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
                       .ours = figure_of(contest, OURS, figure),
                       .target = target,
                       .note = note};
    for (enum allocator who = GLIBC; who <= SNMALLOC; who++) {
        if (who == peer && finished(places[who])) {
            row.peer = allocators[who].name;
            row.theirs = figure_of(contest, who, figure);
        } else if (places[who]) {
            entry_note(places[who], figure_of(contest, who, figure), note, sizeof note);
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
                 figure_of(contest, PEER_TENFOLD, FIGURE_NS) / figure_of(contest, peer, FIGURE_NS));
    bench_report(&(bench_row_t){name, "ns", figure_of(contest, OURS_TENFOLD, FIGURE_NS),
                                "ours at 1x", figure_of(contest, OURS, FIGURE_NS), tenfold_target,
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
    for (enum allocator who = OURS; who <= SNMALLOC; who++)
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

/* Sets one place's time beside another's. */
static void report_pair(const contest_t *contest, const char *name, size_t ours, size_t theirs,
                        const char *peer, double target)
{
    entry_t *const *places = contest->places;
    if (!finished(places[ours]) || !finished(places[theirs]))
        bench_report_failed(name, places[finished(places[ours]) ? theirs : ours]->latest.failure);
    else
        bench_report(&(bench_row_t){name, "ns", figure_of(contest, ours, FIGURE_NS), peer,
                                    figure_of(contest, theirs, FIGURE_NS), target, ""});
}

static void measure_many_arenas(void)
{
    static const char name[] = "arenas-64";
    if (!bench_wants(name))
        return;
    contest_t contest = {0};
    enter(&contest, OURS, OURS, WORK_ARENAS, 8);
    enter(&contest, OURS_TENFOLD, OURS, WORK_ARENAS, 64);
    run_and_stop(&contest, TURNS);
    report_pair(&contest, name, OURS_TENFOLD, OURS, "8 arenas", many_arenas_target);
}

static enum allocator fastest_peer(const contest_t *contest)
{
    enum allocator best = GLIBC;
    for (enum allocator who = GLIBC; who <= SNMALLOC; who++)
        if (finished(contest->places[who]) &&
            (!finished(contest->places[best]) ||
             figure_of(contest, who, FIGURE_NS) < figure_of(contest, best, FIGURE_NS)))
            best = who;
    return best;
}

static void measure_threads(pattern_t pattern, band_t band, unsigned threads)
{
    enum { TIME, MEMORY, UNZEROED, ZEROED, ROWS };
    static const char *const patterns[] = {"replace", "fill", "pass"};
    static const char *const bands[] = {"small", "medium", "large"};
    static const char *const endings[] = {"time", "memory", "unzeroed", "zeroed"};
    char names[ROWS][BENCH_NAME_BYTES];
    bool wanted[ROWS];
    for (size_t row = 0; row < ROWS; row++) {
        snprintf(names[row], sizeof names[row], "%s-%s-%u-%s", patterns[pattern], bands[band],
                 threads, endings[row]);
        wanted[row] = bench_wants(names[row]) && (row != ZEROED || band == SMALL);
    }
    const bool needs_peers = wanted[TIME] || wanted[MEMORY];
    const bool plays[ALLOCATORS] = {[OURS] = needs_peers || wanted[UNZEROED],
                                    [GLIBC] = needs_peers || wanted[ZEROED],
                                    [MIMALLOC] = needs_peers,
                                    [SNMALLOC] = needs_peers,
                                    [UNZEROED_HOOKS] = wanted[UNZEROED],
                                    [HOOKS] = wanted[ZEROED]};
    contest_t contest = {0};
    for (enum allocator who = OURS; who < ALLOCATORS; who++)
        if (plays[who])
            enter(&contest, who, who, WORK_THREADS + pattern * BANDS + band, threads);
    run_and_stop(&contest, SHORT_TURNS);

    if (needs_peers) {
        report_against(&contest, names[TIME], FIGURE_NS, fastest_peer(&contest), near_target);
        report_against(&contest, names[MEMORY], FIGURE_PEAK_MIB, MIMALLOC, 1);
    }
    if (wanted[UNZEROED])
        report_pair(&contest, names[UNZEROED], UNZEROED_HOOKS, OURS, "by name", near_target);
    if (wanted[ZEROED])
        report_pair(&contest, names[ZEROED], HOOKS, GLIBC, "glibc", 1);
}

/* ---- The sweep ---- */

enum { SWEEP_TURNS = 3, CAREFUL_TURNS = 21 };
enum { FEW_LIVE = 4, MANY_LIVE_BYTES = 64 << 20, LARGEST_IN_SWEEP = 16 << 20 };

/* After the last size of a class comes the first of the next, and after that its last. Every page
 * is a class from 1 MiB on, so there the sweep steps by a quarter. */
static size_t next_size(arena_t *ruler, size_t size)
{
    /* The first few blocks of some sizes get whole pages. */
    size_t usable = 0;
    for (int i = 0; i < 8; i++)
        usable = arena_usable_size(ruler, arena_alloc(ruler, size));
    arena_reset(ruler);
    if (usable > size)
        return usable;
    const size_t quarter = (size_t)1 << (61 - __builtin_clzl(size));
    return size < 1 << 20 || size % quarter == 0 ? size + 1 : size - size % quarter + quarter;
}

/* Our time over mimalloc's, or NaN if either has failed. */
static double run_point(contest_t *contest, unsigned turns)
{
    contest_run(contest->entries, contest->count, contest->turns = turns);
    if (!finished(contest->places[OURS]) || !finished(contest->places[MIMALLOC]))
        return NAN;
    return figure_of(contest, OURS, FIGURE_NS) / figure_of(contest, MIMALLOC, FIGURE_NS);
}

/* Both contestants keep their heaps from point to point. Among hundreds of short timings the worst
 * is often an accident of the machine, so a point that seems the worst so far is timed at length.
 */
static void sweep(arena_t *ruler, unsigned threads)
{
    char worst_name[BENCH_NAME_BYTES], mean_name[BENCH_NAME_BYTES], note[NOTE_BYTES] = "";
    snprintf(worst_name, sizeof worst_name, "sweep-%u-worst", threads);
    snprintf(mean_name, sizeof mean_name, "sweep-%u-mean", threads);
    if (!bench_wants(worst_name) && !bench_wants(mean_name))
        return;
    if (absent[MIMALLOC]) {
        bench_report_skipped(worst_name, "it needs mimalloc");
        return;
    }
    contest_t contest = {0};
    enter(&contest, OURS, OURS, WORK_SWEEP, threads);
    enter(&contest, MIMALLOC, MIMALLOC, WORK_SWEEP, threads);
    bench_row_t worst = {worst_name, "ns", 0, "mimalloc", 1, 1 / 0.6, note};
    double our_logs = 0, their_logs = 0, points = 0;
    for (size_t size = 16; size <= LARGEST_IN_SWEEP; size = next_size(ruler, size))
        for (int has_many = 0; has_many <= 1; has_many++) {
            const size_t many = MANY_LIVE_BYTES / size + FEW_LIVE;
            const size_t live = !has_many                   ? FEW_LIVE
                                : many < MOST_LIVE_IN_SWEEP ? many
                                                            : MOST_LIVE_IN_SWEEP;
            for (size_t i = 0; i < contest.count; i++)
                contest.entries[i].task =
                    (task_t){WORK_SWEEP, (unsigned)size, threads, live * size};
            double ratio = run_point(&contest, SWEEP_TURNS);
            if (ratio > worst.ours / worst.theirs)
                ratio = run_point(&contest, CAREFUL_TURNS);
            if (isnan(ratio)) {
                report_pair(&contest, worst_name, OURS, MIMALLOC, "mimalloc", 0);
                run_and_stop(&contest, 0);
                return;
            }
            const double ours = figure_of(&contest, OURS, FIGURE_NS),
                         theirs = figure_of(&contest, MIMALLOC, FIGURE_NS);
            if (getenv("BENCH_POINTS"))
                printf("%zu bytes, %zu live, %u threads: %.1f ns, mimalloc %.1f\n", size, live,
                       threads, ours, theirs);
            our_logs += log(ours);
            their_logs += log(theirs);
            points++;
            if (ratio > worst.ours / worst.theirs) {
                worst.ours = ours;
                worst.theirs = theirs;
                snprintf(note, sizeof note, "%zu bytes, %zu live", size, live);
            }
        }
    for (size_t i = 0; i < contest.count; i++)
        contestant_stop(&contest.contestants[i]);
    bench_report(&worst);
    bench_report(&(bench_row_t){mean_name, "ns", exp(our_logs / points), "mimalloc",
                                exp(their_logs / points), 1, "geometric"});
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
    measure_many_arenas();
    static const unsigned thread_counts[] = {1, 4, 16};
    for (pattern_t pattern = REPLACE; pattern < PATTERNS; pattern++)
        for (band_t band = SMALL; band < BANDS; band++)
            for (size_t i = 0; i < 3 && thread_counts[i] <= core_count(); i++)
                measure_threads(pattern, band, thread_counts[i]);
    arena_t *ruler = arena_create(&(arena_options_t){.backend = ARENA_HOST});
    for (size_t i = 0; ruler && i < 3 && thread_counts[i] <= core_count(); i++)
        sweep(ruler, thread_counts[i]);
    arena_destroy(ruler);
    return bench_end();
}
