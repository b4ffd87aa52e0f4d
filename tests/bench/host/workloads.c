#include "workloads.h"

#include <sched.h>
#include <string.h>
#include <sys/mman.h>

#include "../report.h"
#include "blocks.h"

enum {
    BULK_BLOCKS = 1 << 20,
    BULK_LARGEST = 128,
    SMALLEST = 16,
    SMALL_LARGEST = 512,
    SMALL_LIVE = 4096,
    SMALL_STEPS = 1 << 20,
    LARGE_SMALLEST = 64 * 1024,
    LARGE_DOUBLINGS = 8,
    LARGE_LIVE = 32,
    LARGE_STEPS = 1 << 12,
    THOROUGH_STEPS_DIVISOR = 16,
    VECTOR_LENGTH = 1 << 18,
    MANY_ARENAS = 64
};

/* ---- Tables and chance ---- */

static size_t slot_table_bytes;

size_t table_bytes(void)
{
    return slot_table_bytes;
}

slot_t *slot_table(size_t count)
{
    static slot_t *table;
    if (!table) {
        slot_table_bytes = count * sizeof *table;
        table = mmap(NULL, slot_table_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
                     -1, 0);
        if (table == MAP_FAILED)
            contestant_fail("no memory for a table of %zu blocks", count);
        memset(table, 0, slot_table_bytes);
    }
    return table;
}

HOT uint32_t small_size(uint64_t *state)
{
    return SMALLEST + random_below(state, SMALL_LARGEST - SMALLEST + 1);
}

/* Each doubling is as likely as the next. */
HOT uint32_t large_size(uint64_t *state)
{
    const uint32_t floor = (uint32_t)LARGE_SMALLEST << random_below(state, LARGE_DOUBLINGS);
    return floor + random_below(state, floor + 1);
}

static double ns_each(double ms, size_t count)
{
    return ms * 1e6 / (double)count;
}

unsigned core_count(void)
{
    cpu_set_t cores;
    return sched_getaffinity(0, sizeof cores, &cores) == 0 ? (unsigned)CPU_COUNT(&cores) : 1;
}

/* ---- Many blocks, released together ---- */

double run_bulk(const job_t *job)
{
    const size_t count = BULK_BLOCKS * job->scale;
    slot_t *slots = slot_table(count);
    uint64_t state = job->seed;

    const double start = bench_now_ms();
    for (size_t i = 0; i < count; i++)
        fill_slot(job, &slots[i], SMALLEST + random_below(&state, BULK_LARGEST - SMALLEST + 1),
                  (uint32_t)i);
    const double allocating = bench_now_ms() - start;

    for (size_t i = 0; i < count; i++)
        check_slot(job, &slots[i]);

    const double checked = bench_now_ms();
    if (job->heap.arena)
        require_ok(arena_reset(job->heap.arena));
    else
        for (size_t i = 0; i < count; i++)
            job->heap.free(slots[i].block);
    return ns_each(allocating + bench_now_ms() - checked, count);
}

/* ---- Random replacement among live blocks ---- */

/* Returns the number of blocks that it allocated and freed. */
HOT size_t churn(const job_t *job, slot_t *slots, size_t live, size_t timed_steps,
                 uint32_t (*pick_size)(uint64_t *))
{
    const size_t steps = job->thorough ? timed_steps / THOROUGH_STEPS_DIVISOR : timed_steps;
    uint64_t state = job->seed;
    uint32_t stamp = random_below(&state, UINT32_MAX);
    for (size_t i = 0; i < live; i++)
        fill_slot(job, &slots[i], pick_size(&state), stamp++);
    for (size_t step = 0; step < steps; step++) {
        slot_t *slot = &slots[random_below(&state, live)];
        empty_slot(job, slot);
        fill_slot(job, slot, pick_size(&state), stamp++);
    }
    for (size_t i = 0; i < live; i++)
        empty_slot(job, &slots[i]);
    return live + steps;
}

double run_random(const job_t *job)
{
    const size_t live = SMALL_LIVE * job->scale;
    slot_t *slots = slot_table(live);
    const double start = bench_now_ms();
    const size_t blocks = churn(job, slots, live, SMALL_STEPS, small_size);
    return ns_each(bench_now_ms() - start, blocks);
}

double run_large(const job_t *job)
{
    const size_t live = LARGE_LIVE * job->scale;
    slot_t *slots = slot_table(live);
    const double start = bench_now_ms();
    const size_t blocks = churn(job, slots, live, LARGE_STEPS, large_size);
    return ns_each(bench_now_ms() - start, blocks);
}

/* ---- One thread takes turns over many arenas ---- */

double run_arenas(const job_t *job)
{
    static job_t jobs[MANY_ARENAS];
    slot_t *slots = slot_table(MANY_ARENAS);
    const size_t count = job->scale < MANY_ARENAS ? job->scale : MANY_ARENAS;
    for (size_t i = 0; i < count && !slots[i].block; i++) {
        jobs[i] = (job_t){.heap = job->heap};
        jobs[i].heap.arena = create_our_arena(ARENA_HOST, 0);
        fill_slot(&jobs[i], &slots[i], SMALLEST, 0);
    }
    const double start = bench_now_ms();
    for (size_t round = 0; (round + 1) * count <= SMALL_STEPS; round++) {
        for (size_t i = 0; i < count; i++) {
            empty_slot(&jobs[i], &slots[i]);
            fill_slot(&jobs[i], &slots[i], SMALLEST, (uint32_t)round);
        }
    }
    return ns_each(bench_now_ms() - start, SMALL_STEPS / count * count);
}

/* ---- Two vectors, each grown by one element at a time ---- */

double run_vectors(const job_t *job)
{
    const size_t length = VECTOR_LENGTH * job->scale;
    uint64_t *vectors[2] = {NULL, NULL};

    const double start = bench_now_ms();
    for (size_t i = 0; i < length; i++) {
        for (size_t v = 0; v < 2; v++) {
            vectors[v] = resize(&job->heap, vectors[v], (i + 1) * sizeof(uint64_t));
            vectors[v][i] = job->seed + 2 * i + v;
        }
    }
    const double elapsed = bench_now_ms() - start;

    for (size_t v = 0; v < 2; v++) {
        for (size_t i = 0; i < length; i++)
            require_stamp(vectors[v][i], job->seed + 2 * i + v);
        release(&job->heap, vectors[v]);
    }
    return ns_each(elapsed, 2 * length);
}
