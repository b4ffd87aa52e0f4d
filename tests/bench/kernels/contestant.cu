/* One allocator's process: times its kernels and checks the blocks that they got. */
#include "contestant.h"

#include <math.h>

#include "../list_census.cuh"
#include "../our_arena.h"

enum {
    ONE_LANE_SHIFT = 5,
    STAMP_SPACING = 16, /* blocks are aligned to it, so two that overlap share a stamped word */
    SURVIVOR_ROUNDS = 100,
    SURVIVOR_ODDS = 100,
    ROUNDS_PER_SAMPLE = 10,
    HOLES_TIMED_SHARE = 16, /* the timed launch takes 1/16 of the heap, so 10% free is enough */
    SETTLING_ROUNDS = 3     /* of steady churn, after which few of the first blocks are left */
};

typedef struct counters {
    unsigned faults;
    unsigned nulls;
    unsigned survivors;
    unsigned long long survivor_bytes;
    unsigned long long round_bytes;
} counters_t;

typedef struct survivors {
    uint32_t **blocks;
    uint32_t *stamps;
    unsigned capacity;
} survivors_t;

static const allocator_t *allocator;
static void *heap;
static size_t heap_bytes;
static counters_t *counters;

/* ---- Kernels that are not timed ---- */

static __global__ void check_first_words(batch_t batch, counters_t *count)
{
    const unsigned index = thread_index();
    if (index >= batch.count)
        return;
    const uint32_t *block = batch.blocks[index];
    if (!block)
        atomicAdd(&count->nulls, 1);
    else if ((uintptr_t)block % STAMP_SPACING != 0 || *block != stamp_of(batch, index))
        atomicAdd(&count->faults, 1);
}

/* A warp for each block. */
static __global__ void visit_stamps(batch_t batch, bool write)
{
    const unsigned index = thread_index() / WARP_LANES;
    if (index >= batch.count || !batch.blocks[index])
        return;
    const uint32_t stamp = stamp_of(batch, index);
    const unsigned size =
        batch.size == STEADY_SIZES ? batch.blocks[index][1] : size_of(batch, index);
    for (unsigned offset = threadIdx.x % WARP_LANES * STAMP_SPACING; offset < size;
         offset += WARP_LANES * STAMP_SPACING) {
        uint32_t *word = &batch.blocks[index][offset / sizeof *word];
        if (write)
            *word = stamp;
        else if (*word != stamp)
            atomicAdd(batch.faults, 1);
    }
}

/* Takes the survivors out of the batch, so that the freeing kernel passes over them. */
static __global__ void pick_survivors(batch_t batch, survivors_t survivors, counters_t *count)
{
    const unsigned index = thread_index();
    if (index >= batch.count || stamp_of(batch, ~index) / 256 % SURVIVOR_ODDS != 0)
        return;
    const unsigned place = atomicAdd(&count->survivors, 1);
    if (place >= survivors.capacity)
        return;
    survivors.blocks[place] = batch.blocks[index];
    survivors.stamps[place] = stamp_of(batch, index);
    batch.blocks[index] = NULL;
    atomicAdd(&count->survivor_bytes, (unsigned long long)size_of(batch, index));
}

/* Moves that share of the blocks, picked at random, to the same places in another table. */
static __global__ void pick_blocks(batch_t batch, unsigned percent, uint32_t **picked)
{
    const unsigned index = thread_index();
    if (index >= batch.count || __umulhi(stamp_of(batch, stamp_of(batch, index)), 100) >= percent)
        return;
    picked[index] = batch.blocks[index];
    batch.blocks[index] = NULL;
}

static __global__ void add_up_sizes(batch_t batch, counters_t *count)
{
    if (thread_index() < batch.count)
        atomicAdd(&count->round_bytes, (unsigned long long)size_of(batch, thread_index()));
}

static __global__ void check_survivors(survivors_t survivors, counters_t *count)
{
    const unsigned index = thread_index();
    if (index < count->survivors && *survivors.blocks[index] != survivors.stamps[index])
        atomicAdd(&count->faults, 1);
}

/* ---- The host's side ---- */

static counters_t require_sound_blocks(void)
{
    counters_t count;
    require_cuda(cudaGetLastError());
    require_cuda(cudaMemcpy(&count, counters, sizeof count, cudaMemcpyDeviceToHost));
    if (count.faults)
        contestant_fail("%u blocks were overwritten, misaligned or not given", count.faults);
    return count;
}

static counters_t require_no_faults(void)
{
    const counters_t count = require_sound_blocks();
    if (count.nulls)
        contestant_fail("%u allocations returned NULL", count.nulls);
    return count;
}

/* Counts from zero again. */
static unsigned take_nulls(void)
{
    const unsigned nulls = require_sound_blocks().nulls;
    require_cuda(cudaMemset(&counters->nulls, 0, sizeof counters->nulls));
    return nulls;
}

static arena_t *our_arena(void)
{
    return strcmp(allocator->name, OUR_NAME) == 0 ? (arena_t *)heap : NULL;
}

static void freshen_heap(size_t bytes)
{
    if (our_arena() && bytes == heap_bytes) {
        require_ok(arena_reset(our_arena()));
        require_ok(arena_to_device(our_arena(), 0));
    } else {
        if (heap)
            allocator->close(heap);
        heap = allocator->open(bytes);
        heap_bytes = bytes;
        if (!heap)
            contestant_fail("it could not make a heap of %zu MiB", bytes >> 20);
    }
    require_cuda(cudaDeviceSynchronize());
    (void)cudaGetLastError(); /* a peer's set-up may ignore a harmless error */
}

/* Every batch starts at one table, which keeps its contents until a larger batch is asked for. */
static batch_t batch_of(const turn_t *turn, unsigned count)
{
    static uint32_t **blocks;
    static unsigned capacity;
    const task_t *task = &turn->task;
    if (count > capacity) {
        require_cuda(cudaFree(blocks));
        require_cuda(cudaMalloc(&blocks, count * sizeof *blocks));
        capacity = count;
    }
    const unsigned lane_shift = task->work == WORK_ONE_LANE ? ONE_LANE_SHIFT : 0;
    const bool thorough = turn->first || turn->last;
    return {blocks,     &counters->faults, &counters->nulls,
            count,      task->size,        turn->number,
            lane_shift, thorough,          (caller_t)(task->work / WORK_OF_NEXT_CALLER)};
}

static double time_kernel(void (*launch)(void *, batch_t), const batch_t &batch)
{
    return time_on_gpu([&] { launch(heap, batch); });
}

/* Returns how many of the batch's blocks are NULL. */
static unsigned check_blocks(const batch_t &batch)
{
    LAUNCH(check_first_words, batch.count)(batch, counters);
    const unsigned nulls = take_nulls();
    if (batch.thorough) {
        LAUNCH(visit_stamps, (size_t)batch.count * WARP_LANES)(batch, true);
        LAUNCH(visit_stamps, (size_t)batch.count * WARP_LANES)(batch, false);
    }
    return nulls;
}

static void allocate_and_free(const batch_t &batch, outcome_t *outcome)
{
    outcome->figures[FIGURE_ALLOCATE] = time_kernel(allocator->allocate, batch);
    if (const unsigned nulls = check_blocks(batch))
        contestant_fail("%u allocations returned NULL", nulls);
    outcome->figures[FIGURE_FREE] = time_kernel(allocator->free, batch);
}

/* Called between a round's two kernels, when the most is live. */
static void sample_peaks(const batch_t &batch, outcome_t *outcome)
{
    arena_stats_t stats;
    require_cuda(cudaMemset(&counters->round_bytes, 0, sizeof counters->round_bytes));
    LAUNCH(add_up_sizes, batch.count)(batch, counters);
    const counters_t count = require_no_faults();
    require_ok(arena_stats(our_arena(), &stats));

    const size_t live_bytes = count.survivor_bytes + count.round_bytes;
    if (stats.used_page_bytes < live_bytes)
        contestant_fail("arena_stats puts %zu live bytes in %zu bytes of pages", live_bytes,
                        stats.used_page_bytes);
    double *peaks = outcome->figures;
    peaks[FIGURE_USED_BYTES] = fmax(peaks[FIGURE_USED_BYTES], (double)stats.used_page_bytes);
    peaks[FIGURE_LIVE_BYTES] = fmax(peaks[FIGURE_LIVE_BYTES], (double)live_bytes);
}

static void leave_survivors(batch_t batch, outcome_t *outcome)
{
    const unsigned capacity = 2 * batch.count / SURVIVOR_ODDS * SURVIVOR_ROUNDS;
    const device_table<uint32_t *> blocks(capacity);
    const device_table<uint32_t> stamps(capacity);
    const survivors_t survivors = {blocks.items, stamps.items, capacity};
    for (unsigned round = 1; round <= SURVIVOR_ROUNDS; round++) {
        batch.seed = round;
        allocator->allocate(heap, batch);
        LAUNCH(check_first_words, batch.count)(batch, counters);
        if (round % ROUNDS_PER_SAMPLE == 0)
            sample_peaks(batch, outcome);
        LAUNCH(pick_survivors, batch.count)(batch, survivors, counters);
        allocator->free(heap, batch);
    }

    batch.blocks = survivors.blocks;
    batch.count = require_no_faults().survivors;
    if (batch.count == 0 || batch.count > capacity)
        contestant_fail("%u blocks survived, far from one in %d", batch.count, SURVIVOR_ODDS);
    LAUNCH(check_survivors, batch.count)(survivors, counters);
    allocator->free(heap, batch);
    require_no_faults();
}

/* The part of a batch from `first` on. Its seed differs, and so do its stamps. */
static batch_t part_of(batch_t batch, unsigned first, unsigned count)
{
    batch.blocks += first;
    batch.count = count;
    batch.seed = batch.seed * 31 + first;
    return batch;
}

static void allocate_in_holes(const turn_t *turn, outcome_t *outcome)
{
    const unsigned capacity = (unsigned)(heap_bytes / turn->task.size);
    const unsigned timed_count = capacity / HOLES_TIMED_SHARE;
    const unsigned fill_count = capacity + (allocator->survives_exhaustion ? timed_count : 0);
    const batch_t whole = batch_of(turn, fill_count + timed_count);
    const batch_t filling = part_of(whole, 0, fill_count);
    const batch_t timed = part_of(whole, fill_count, timed_count);

    outcome->figures[FIGURE_AT_EASE] = time_kernel(allocator->allocate, timed);
    if (check_blocks(timed) != 0)
        contestant_fail("a fresh heap returned NULL");
    freshen_heap(heap_bytes);
    allocator->allocate(heap, filling);
    if (check_blocks(filling) == 0 && our_arena())
        contestant_fail("the room held more than its size");

    const device_table<uint32_t *> picked(fill_count);
    batch_t holes = filling;
    holes.blocks = picked.items;
    LAUNCH(pick_blocks, fill_count)(filling, turn->task.count, picked.items);
    allocator->free(heap, holes);

    outcome->figures[FIGURE_CROWDED] = time_kernel(allocator->allocate, timed);
    outcome->figures[FIGURE_PERCENT] = 100.0 * check_blocks(timed) / timed_count;
    check_blocks(filling);
    if (turn->last)
        allocator->free(heap, whole);
}

static void churn_steadily(const turn_t *turn, outcome_t *outcome)
{
    const double mean_size = (2.0 * STEADY_LARGEST - MIXED_SMALLEST) / STEADY_CLASSES;
    const double live_bytes = (double)heap_bytes * turn->task.count / 100;
    batch_t batch = batch_of(turn, (unsigned)(live_bytes / mean_size));
    batch.seed = 1; /* blocks outlive the turn, and keep their stamps */
    if (turn->first) {
        allocator->fill(heap, batch);
        for (unsigned round = 0; round < SETTLING_ROUNDS; round++)
            allocator->replace(heap, batch, round);
        take_nulls();
    }
    outcome->figures[FIGURE_CROWDED] =
        time_on_gpu([&] { allocator->replace(heap, batch, SETTLING_ROUNDS + turn->number); });
    outcome->figures[FIGURE_PERCENT] = 100.0 * take_nulls() / (STEADY_THREADS * CHURN_PAIRS);
    check_blocks(batch);
    if (turn->last)
        allocator->free(heap, batch);
}

/* The launch that succeeds takes three quarters of the heap, which leaves a peer its tables. */
static void overfill(const turn_t *turn, outcome_t *outcome)
{
    const unsigned capacity = (unsigned)(heap_bytes / LIST_FOOTPRINT);
    const device_table<cell_t *> heads(turn->task.count);
    lists_t lists = {heads.items, capacity / 4 * 3, LIST_CELLS, CELL_BYTES,
                     turn->task.work == WORK_OVERFILL_FREEING};
    const auto build = [&] { allocator->build_lists(heap, lists); };
    outcome->figures[FIGURE_AT_EASE] = time_on_gpu(build);
    if (our_arena())
        require_whole_lists(lists);

    freshen_heap(heap_bytes);
    lists.count = turn->task.count;
    outcome->figures[FIGURE_CROWDED] = time_on_gpu(build);
    const list_census_t census = require_sound_lists(lists);
    if (census.short_lists == 0)
        contestant_fail("the heap held more than its size");
    outcome->figures[FIGURE_PERCENT] = 100.0 * (double)census.cells / LIST_CELLS / capacity;
    if (turn->last)
        allocator->free_lists(heap, lists);
}

static double registers_of(const void *kernel)
{
    cudaFuncAttributes attributes;
    require_cuda(cudaFuncGetAttributes(&attributes, kernel));
    return attributes.numRegs;
}

static void play(const turn_t *turn, outcome_t *outcome)
{
    const work_t work = (work_t)(turn->task.work % WORK_OF_NEXT_CALLER);
    const bool overfills = work == WORK_OVERFILL || work == WORK_OVERFILL_FREEING;
    if (turn->first || work == WORK_FRESH || work == WORK_HOLES || overfills)
        freshen_heap(turn->task.heap_bytes);
    require_cuda(cudaMemset(counters, 0, sizeof *counters));

    if (work == WORK_REGISTERS) {
        outcome->figures[FIGURE_ALLOCATE] = registers_of(allocator->allocate_kernel);
        outcome->figures[FIGURE_FREE] = registers_of(allocator->free_kernel);
    } else if (work == WORK_CHURN) {
        outcome->figures[FIGURE_CHURN] =
            time_kernel(allocator->churn, batch_of(turn, turn->task.count));
    } else if (work == WORK_SURVIVORS) {
        leave_survivors(batch_of(turn, turn->task.count), outcome);
    } else if (work == WORK_HOLES) {
        allocate_in_holes(turn, outcome);
    } else if (work == WORK_STEADY) {
        churn_steadily(turn, outcome);
    } else if (overfills) {
        overfill(turn, outcome);
    } else {
        allocate_and_free(batch_of(turn, turn->task.count), outcome);
    }
    require_no_faults();
    if (turn->last && our_arena())
        require_sound_and_empty(our_arena());
}

void play_for(const allocator_t *chosen)
{
    allocator = chosen;
    require_cuda(cudaMalloc(&counters, sizeof *counters));
    contestant_serve(play);
}
