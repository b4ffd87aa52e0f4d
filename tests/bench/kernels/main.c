/* The kernels' allocator beside the limit, CUDA's malloc, and the peers whose adapters were linked
 * in (see adapter.cu). ARENA_BACKEND replaces the mirror. BENCH_PLAYERS="limit ..." names the only
 * ones that play beside umarena. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../gpu.h"
#include "../our_arena.h"
#include "contestant.h"

enum {
    BLOCKS = 1 << 20,
    CHURN_THREADS = BLOCKS / CHURN_PAIRS,
    ONE_LANE_WARPS = 1 << 16,
    MIB = 1 << 20,
    MIB_BLOCKS = 2048,
    SLAB_BLOCK_BYTES = 40 << 10,
    SLAB_BLOCKS = 1 << 15,
    DEFAULT_KERNEL_ROOM = 32 * MIB,
    TENFOLD = 10,
    TURNS = 15,
    FEW_TURNS = 5,
    CROWDED_TURNS = 3,
    PATIENCE_S = 20,
    PEER_PATIENCE_S = 4,
    MAX_PLAYERS = 16,
    NOTE_BYTES = 240
};

static const size_t heap_bytes = (size_t)8 << 30;
static const size_t tenfold_heap_bytes = (size_t)12 << 30;
static const double free_target = 1;
static const double churn_target = 0.5;
static const double tenfold_target = 1.5;
static const size_t crowded_heap_bytes = (size_t)1 << 30;
static const double crowded_target = 5;
static const double overfill_allowance_ms = 2;

/* The bits of a set of roles. */
typedef enum role { OURS = 1, LIMIT = 2, CUDA_MALLOC = 4, PEER = 8 } role_t;

typedef struct player {
    const allocator_t *allocator;
    role_t role;
    contestant_t contestant;
} player_t;

typedef struct contest {
    entry_t entries[MAX_PLAYERS];
    role_t roles[MAX_PLAYERS];
    size_t count;
    unsigned turns;
} contest_t;

typedef struct block_size {
    const char *name;
    unsigned bytes;
    double allocate_target;
} block_size_t;

typedef struct row_name {
    char text[BENCH_NAME_BYTES];
} row_name_t;

static const block_size_t sizes[] = {
    {"32", 32, 1.5}, {"256", 256, 1.5}, {"1024", 1024, 1.5}, {"mixed", MIXED_SIZES, 2.5}};
enum { SIZES = sizeof sizes / sizeof *sizes };
static const block_size_t *const smallest_size = &sizes[0];
static const block_size_t *const mixed_sizes = &sizes[SIZES - 1];

static player_t players[MAX_PLAYERS];
static size_t player_count;

void add_allocator(const allocator_t *allocator)
{
    if (player_count == MAX_PLAYERS) {
        fprintf(stderr, "kernels: more than %d adapters: name fewer\n", MAX_PLAYERS);
        exit(BENCH_EXIT_USAGE);
    }
    const char *name = allocator->name;
    const role_t role = strcmp(name, OUR_NAME) == 0        ? OURS
                        : strcmp(name, "limit") == 0       ? LIMIT
                        : strcmp(name, "cuda-malloc") == 0 ? CUDA_MALLOC
                                                           : PEER;
    const char *chosen = getenv("BENCH_PLAYERS");
    if (role != OURS && chosen && *chosen && !strstr(chosen, name))
        return;
    players[player_count++] = (player_t){
        allocator, role, {.name = name, .patience_s = role == PEER ? PEER_PATIENCE_S : PATIENCE_S}};
}

/* ---- Contests and their rows ---- */

static row_name_t row_name(const char *what, const char *which)
{
    row_name_t name;
    snprintf(name.text, sizeof name.text, "%s-%s", what, which);
    return name;
}

static bool wants(const char *what, const char *which)
{
    const row_name_t name = row_name(what, which);
    return bench_wants(name.text);
}

static void enter(contest_t *contest, unsigned roles, task_t task)
{
    const size_t largest = task.size == MIXED_SIZES ? MIXED_LARGEST : task.size;
    const bool overfills = task.work == WORK_OVERFILL || task.work == WORK_OVERFILL_FREEING;
    for (player_t *player = players; player < players + player_count; player++) {
        if (!(player->role & roles) || largest > player->allocator->largest_block ||
            (overfills && !player->allocator->survives_exhaustion))
            continue;
        contest->roles[contest->count] = player->role;
        contest->entries[contest->count++] =
            (entry_t){.contestant = &player->contestant, .task = task};
    }
}

/* Ours is the first entry. */
static void hold(contest_t *contest, unsigned others, task_t task, unsigned turns)
{
    contest->count = 0;
    contest->turns = turns;
    enter(contest, OURS, task);
    enter(contest, others, task);
    contest_run(contest->entries, contest->count, turns);
}

static double median(contest_t *contest, size_t entry, unsigned figure)
{
    return entry_median(&contest->entries[entry], figure, contest->turns);
}

static bool reported_failure(const entry_t *entry, const char *name)
{
    if (entry_failed(entry))
        bench_report_failed(name, entry->latest.failure);
    return entry_failed(entry);
}

/* Against the best entry with that role. The other entries go in the note. */
static void report(contest_t *contest, row_name_t name, unsigned figure, role_t against,
                   double target)
{
    if (reported_failure(&contest->entries[0], name.text))
        return;
    char note[NOTE_BYTES] = "";
    bench_row_t row = {name.text, "ms", median(contest, 0, figure), NULL, 0, target, note};
    size_t best = 0;
    for (size_t i = 1; i < contest->count; i++) {
        if (contest->roles[i] != against)
            continue;
        if (entry_failed(&contest->entries[i])) {
            row.target = 0; /* the one that failed may have been the best */
        } else if (!row.peer || median(contest, i, figure) < row.theirs) {
            best = i;
            row.peer = contest->entries[i].contestant->name;
            row.theirs = median(contest, i, figure);
        }
    }
    for (size_t i = 1; i < contest->count; i++)
        if (i != best && contest->roles[i] != LIMIT)
            entry_note(&contest->entries[i], median(contest, i, figure), note, sizeof note);
    bench_report(&row);
}

/* ---- The rows ---- */

static void measure_size(const block_size_t *size)
{
    contest_t contest;
    task_t task = {WORK_FRESH, size->bytes, BLOCKS, heap_bytes};
    if (wants("alloc-fresh", size->name)) {
        hold(&contest, LIMIT, task, FEW_TURNS); /* a peer may be slow to make a heap */
        report(&contest, row_name("alloc-fresh", size->name), FIGURE_ALLOCATE, LIMIT,
               size->allocate_target);
    }
    if (wants("alloc-used", size->name) || wants("free-used", size->name)) {
        task.work = WORK_USED;
        hold(&contest, LIMIT | PEER, task, TURNS);
        report(&contest, row_name("alloc-used", size->name), FIGURE_ALLOCATE, LIMIT,
               size->allocate_target);
        report(&contest, row_name("free-used", size->name), FIGURE_FREE, PEER, free_target);
    }
    if (wants("churn", size->name)) {
        hold(&contest, PEER, (task_t){WORK_CHURN, size->bytes, CHURN_THREADS, heap_bytes}, TURNS);
        report(&contest, row_name("churn", size->name), FIGURE_CHURN, PEER, churn_target);
    }
}

/* Rows with no target. */
static void measure_pair(const char *which, task_t task, unsigned others, unsigned turns)
{
    if (!wants("alloc", which) && !wants("free", which))
        return;
    contest_t contest;
    hold(&contest, others, task, turns);
    report(&contest, row_name("alloc", which), FIGURE_ALLOCATE, others & LIMIT ? LIMIT : others, 0);
    report(&contest, row_name("free", which), FIGURE_FREE, others & PEER ? PEER : others, 0);
}

/* CUDA's malloc takes a large part of a second for what the others do in a millisecond. */
static void measure_cuda_malloc(void)
{
    measure_pair("vs-cuda", (task_t){WORK_USED, smallest_size->bytes, BLOCKS, heap_bytes},
                 CUDA_MALLOC, 1);
    if (wants("churn", "vs-cuda")) {
        contest_t contest;
        hold(&contest, CUDA_MALLOC,
             (task_t){WORK_CHURN, smallest_size->bytes, CHURN_THREADS, heap_bytes}, 1);
        report(&contest, row_name("churn", "vs-cuda"), FIGURE_CHURN, CUDA_MALLOC, 0);
    }
}

static void report_registers(contest_t *contest, const char *call, unsigned figure)
{
    const row_name_t name = row_name("registers", call);
    if (reported_failure(&contest->entries[0], name.text))
        return;
    char note[NOTE_BYTES] = "";
    bench_row_t row = {name.text, "regs", median(contest, 0, figure), NULL, 0, 0, note};
    for (size_t i = 1; i < contest->count; i++) {
        if (contest->roles[i] == LIMIT && !entry_failed(&contest->entries[i])) {
            row.peer = contest->entries[i].contestant->name;
            row.theirs = median(contest, i, figure);
            snprintf(note, sizeof note, "the call adds %g", row.ours - row.theirs);
        }
    }
    for (size_t i = 1; i < contest->count; i++)
        if (contest->roles[i] == PEER)
            entry_note(&contest->entries[i], median(contest, i, figure), note, sizeof note);
    bench_report(&row);
}

static void measure_registers(void)
{
    if (!wants("registers", "alloc") && !wants("registers", "free"))
        return;
    contest_t contest;
    hold(&contest, LIMIT | PEER, (task_t){WORK_REGISTERS, smallest_size->bytes, 0, heap_bytes}, 0);
    report_registers(&contest, "alloc", FIGURE_ALLOCATE);
    report_registers(&contest, "free", FIGURE_FREE);
}

static void measure_survivors(const block_size_t *size)
{
    const row_name_t name = row_name("survivors", size->name);
    if (!bench_wants(name.text))
        return;
    contest_t contest;
    hold(&contest, 0, (task_t){WORK_SURVIVORS, size->bytes, BLOCKS, heap_bytes}, 0);
    if (reported_failure(&contest.entries[0], name.text))
        return;
    const double allowed = 2 * median(&contest, 0, FIGURE_LIVE_BYTES) + DEFAULT_KERNEL_ROOM;
    bench_report(&(bench_row_t){name.text, "MiB", median(&contest, 0, FIGURE_USED_BYTES) / MIB,
                                "2 live+room", allowed / MIB, 1, NULL});
}

/* Ten times the blocks in one heap, beside the usual number in another. */
static void hold_tenfold(contest_t *contest, contestant_t *tenfold, task_t task)
{
    contest->count = 0;
    contest->turns = FEW_TURNS;
    enter(contest, OURS, task);
    task.count *= TENFOLD;
    task.heap_bytes = tenfold_heap_bytes;
    contest->entries[contest->count++] = (entry_t){.contestant = tenfold, .task = task};
    contest_run(contest->entries, contest->count, contest->turns);
}

static void report_tenfold(contest_t *contest, row_name_t name, unsigned figure)
{
    if (reported_failure(&contest->entries[0], name.text) ||
        reported_failure(&contest->entries[1], name.text))
        return;
    const double ps_per_ms_block = 1e9 / BLOCKS;
    bench_report(&(bench_row_t){
        name.text, "ps", median(contest, 1, figure) * ps_per_ms_block / TENFOLD, "ours at 1x",
        median(contest, 0, figure) * ps_per_ms_block, tenfold_target, NULL});
}

static void measure_tenfold(void)
{
    contestant_t tenfold = {.name = OUR_NAME, .patience_s = PATIENCE_S};
    contest_t contest;
    for (const block_size_t *size = sizes; size < sizes + SIZES; size++) {
        if (wants("alloc-10x", size->name) || wants("free-10x", size->name)) {
            hold_tenfold(&contest, &tenfold, (task_t){WORK_USED, size->bytes, BLOCKS, heap_bytes});
            report_tenfold(&contest, row_name("alloc-10x", size->name), FIGURE_ALLOCATE);
            report_tenfold(&contest, row_name("free-10x", size->name), FIGURE_FREE);
        }
        if (wants("churn-10x", size->name)) {
            hold_tenfold(&contest, &tenfold,
                         (task_t){WORK_CHURN, size->bytes, CHURN_THREADS, heap_bytes});
            report_tenfold(&contest, row_name("churn-10x", size->name), FIGURE_CHURN);
        }
    }
    contestant_stop(&tenfold);
}

/* ---- The sweep ---- */

enum { SWEEP_TURNS = 3, MOST_IN_SWEEP = 1 << 18, LARGEST_IN_SWEEP = 16 * MIB };

/* The classes step by 16 bytes up to 128, and then by a quarter of a power of two. After the last
 * size of one comes the first of the next. */
static unsigned next_in_sweep(unsigned size)
{
    const unsigned step = size < 128 ? 16 : 1U << (29 - __builtin_clz(size));
    return size % step ? size - size % step + step : size + 16;
}

/* With many live blocks it times the allocating kernel, and with few the churning one. */
static void sweep(const char *which, caller_t caller, work_t work)
{
    const row_name_t name = row_name(work == WORK_USED ? "sweep-many" : "sweep-few", which);
    if (!bench_wants(name.text))
        return;
    char note[NOTE_BYTES] = "";
    double our_logs = 0, their_logs = 0, points = 0, worst = 0;
    for (unsigned size = 16; size <= LARGEST_IN_SWEEP; size = next_in_sweep(size)) {
        const unsigned fitting = 1024 * MIB / size,
                       count = fitting < MOST_IN_SWEEP ? fitting : MOST_IN_SWEEP;
        contest_t contest;
        hold(&contest, LIMIT,
             (task_t){work + caller * WORK_OF_NEXT_CALLER, size,
                      work == WORK_USED ? count : count / 4, heap_bytes},
             SWEEP_TURNS);
        if (reported_failure(&contest.entries[0], name.text))
            return;
        if (contest.count < 2 || entry_failed(&contest.entries[1])) {
            bench_report_skipped(name.text, "it needs the limit");
            return;
        }
        const double ours = median(&contest, 0, FIGURE_ALLOCATE),
                     theirs = median(&contest, 1, FIGURE_ALLOCATE);
        if (getenv("BENCH_POINTS"))
            printf("%s, %u bytes: %.4f ms, limit %.4f\n", name.text, size, ours, theirs);
        our_logs += log(ours);
        their_logs += log(theirs);
        points++;
        if (ours / theirs > worst) {
            worst = ours / theirs;
            snprintf(note, sizeof note, "geometric mean; the worst point is %.1f, at %u bytes",
                     worst, size);
        }
    }
    bench_report(&(bench_row_t){name.text, "ms", exp(our_logs / points), "limit",
                                exp(their_logs / points), 0, note});
}

static void measure_sweeps(void)
{
    static const char *const callers[CALLERS] = {"converged", "divergent", "recursive"};
    for (caller_t caller = CONVERGED; caller < CALLERS; caller++) {
        sweep(callers[caller], caller, WORK_USED);
        sweep(callers[caller], caller, WORK_CHURN);
    }
}

/* ---- The rows of a crowded heap ---- */

/* `row` lacks our figure and the note. `percent_of` says what FIGURE_PERCENT counts. */
static void report_crowded(contest_t *contest, bench_row_t row, const char *percent_of)
{
    char note[NOTE_BYTES] = "";
    for (size_t i = 0; i < contest->count; i++) {
        entry_note(&contest->entries[i], median(contest, i, FIGURE_CROWDED), note, sizeof note);
        const double percent = median(contest, i, FIGURE_PERCENT);
        const size_t used = strlen(note);
        if (!entry_failed(&contest->entries[i]) && percent != 0)
            snprintf(note + used, sizeof note - used, " (%.3g%% %s)", percent, percent_of);
    }
    row.ours = median(contest, 0, FIGURE_CROWDED);
    row.note = note;
    bench_report(&row);
}

/* A NULL is quick, so a time that was had with one meets no target. */
static void report_without_nulls(contest_t *contest, bench_row_t row)
{
    const bool refused = median(contest, 0, FIGURE_PERCENT) != 0;
    if (refused)
        row.target = 0;
    report_crowded(contest, row, "NULL");
    if (refused)
        bench_report_failed(row.name, "allocations returned NULL in a room that had space");
}

static void measure_holes(unsigned size, unsigned percent_free)
{
    row_name_t name;
    snprintf(name.text, sizeof name.text, "holes-%u-%u", size, percent_free);
    if (!bench_wants(name.text))
        return;
    contest_t contest;
    hold(&contest, PEER, (task_t){WORK_HOLES, size, percent_free, crowded_heap_bytes},
         CROWDED_TURNS);
    if (reported_failure(&contest.entries[0], name.text))
        return;
    const double fresh = median(&contest, 0, FIGURE_AT_EASE);
    report_without_nulls(
        &contest, (bench_row_t){name.text, "ms", 0, "ours, fresh", fresh, crowded_target, NULL});
}

/* Every row is held against the first. */
static void measure_steady_churn(void)
{
    static const struct {
        const char *name;
        unsigned percent_live;
    } rows[] = {{"steady-50", 50}, {"steady-76", 76}, {"steady-87", 87}, {"steady-90", 90}};
    enum { ROWS = sizeof rows / sizeof *rows };
    bool any_wanted = false;
    for (size_t i = 0; i < ROWS; i++)
        any_wanted |= bench_wants(rows[i].name);

    double half_full = 0;
    for (size_t i = 0; i < ROWS && any_wanted; i++) {
        if (i != 0 && !bench_wants(rows[i].name))
            continue;
        contest_t contest;
        hold(&contest, PEER,
             (task_t){WORK_STEADY, STEADY_SIZES, rows[i].percent_live, crowded_heap_bytes},
             FEW_TURNS);
        if (reported_failure(&contest.entries[0], rows[i].name))
            continue;
        if (i == 0)
            half_full = median(&contest, 0, FIGURE_CROWDED);
        report_without_nulls(&contest, (bench_row_t){rows[i].name, "ms", 0,
                                                     half_full != 0 ? "ours at 50%" : NULL,
                                                     half_full, i == 0 ? 0 : crowded_target, NULL});
    }
}

/* Asks for twice the room, and with 2^20 threads at least. */
static void measure_overfill(const char *which, size_t room_bytes, work_t work)
{
    const row_name_t name = row_name(work == WORK_OVERFILL ? "overfill" : "overfill-frees", which);
    if (!bench_wants(name.text))
        return;
    const unsigned twice = (unsigned)(2 * room_bytes / LIST_FOOTPRINT);
    contest_t contest;
    hold(&contest, PEER, (task_t){work, CELL_BYTES, twice > BLOCKS ? twice : BLOCKS, room_bytes},
         CROWDED_TURNS);
    if (reported_failure(&contest.entries[0], name.text))
        return;
    const double allowed =
        crowded_target * median(&contest, 0, FIGURE_AT_EASE) + overfill_allowance_ms;
    report_crowded(&contest, (bench_row_t){name.text, "ms", 0, "5 fits+2ms", allowed, 1, NULL},
                   "full");
}

/* These come last: an allocator that hangs twice plays no more. */
static void measure_crowded_heaps(void)
{
    static const unsigned hole_sizes[] = {64, 256, 1024, 16384};
    static const unsigned percents_free[] = {50, 20, 10};
    measure_steady_churn();
    for (size_t s = 0; s < sizeof hole_sizes / sizeof *hole_sizes; s++)
        for (size_t p = 0; p < sizeof percents_free / sizeof *percents_free; p++)
            measure_holes(hole_sizes[s], percents_free[p]);
    for (work_t work = WORK_OVERFILL; work <= WORK_OVERFILL_FREEING; work++) {
        measure_overfill("32MiB", DEFAULT_KERNEL_ROOM, work);
        measure_overfill("1GiB", crowded_heap_bytes, work);
        measure_overfill("8GiB", heap_bytes, work);
    }
}

static void stop_players(unsigned roles)
{
    for (player_t *player = players; player < players + player_count; player++)
        if (player->role & roles)
            contestant_stop(&player->contestant);
}

int main(int argc, char **argv)
{
    const char *name = contestant_name(argc, argv);
    for (size_t i = 0; name && i < player_count; i++)
        if (strcmp(name, players[i].allocator->name) == 0)
            play_for(players[i].allocator);

    bench_begin("kernels", argc, argv);
    announce_gpu("kernels", backend_override() ? backend_override() : "mirror");
    for (const block_size_t *size = sizes; size < sizes + SIZES; size++)
        measure_size(size);
    measure_registers();
    measure_pair("one-lane",
                 (task_t){WORK_ONE_LANE, smallest_size->bytes, ONE_LANE_WARPS, heap_bytes},
                 LIMIT | PEER, FEW_TURNS);
    measure_pair("1MiB", (task_t){WORK_USED, MIB, MIB_BLOCKS, heap_bytes}, LIMIT | PEER, FEW_TURNS);
    measure_pair("40KiB", (task_t){WORK_USED, SLAB_BLOCK_BYTES, SLAB_BLOCKS, heap_bytes},
                 LIMIT | PEER, FEW_TURNS);
    measure_sweeps();
    stop_players(LIMIT | PEER); /* the rows below need their memory */

    measure_survivors(smallest_size);
    measure_survivors(mixed_sizes);
    measure_tenfold();
    measure_cuda_malloc();
    stop_players(CUDA_MALLOC);
    measure_crowded_heaps();
    stop_players(OURS | PEER);
    return bench_end();
}
