#include "pages.h"

#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include <algorithm>
#include <random>
#include <vector>

#include "pairs.h"
#include "turns.h"

namespace
{

constexpr size_t PAGE = 64 << 10, PAGE_WORDS = PAGE / sizeof(size_t), GIB = 1 << 30;
constexpr unsigned THREADS = 256, FETCH_TURNS = 3, TRIP_TURNS = 7;

/* ---- The first fetch of what kernels have made ---- */

constexpr size_t OUTPUT_BLOCKS = 1024, OUTPUT_WORDS = GIB / OUTPUT_BLOCKS / sizeof(size_t);

__global__ void make_output(arena_t *arena, size_t **outputs)
{
    size_t *&output = outputs[blockIdx.x];
    if (threadIdx.x == 0)
        output = (size_t *)arena_alloc(arena, OUTPUT_WORDS * sizeof *output);
    __syncthreads();
    for (size_t word = threadIdx.x; output && word < OUTPUT_WORDS; word += blockDim.x)
        output[word] = blockIdx.x * OUTPUT_WORDS + word;
}

double first_fetch()
{
    arena_t *arena = create_arena(ARENA_MIRROR, 0);
    require_arena(arena && arena_reserve(arena, GIB + GIB / 8) == ARENA_OK);
    size_t **outputs = ARENA_NEW(arena, size_t *, OUTPUT_BLOCKS);
    require_arena(outputs && arena_to_device(arena, 0) == ARENA_OK);
    make_output<<<OUTPUT_BLOCKS, THREADS>>>(arena, outputs);
    require_cuda(cudaDeviceSynchronize());
    const double start = bench_now_ms();
    require_arena(arena_to_host(arena, 0) == ARENA_OK);
    const double elapsed = bench_now_ms() - start;
    for (size_t word = 0; word < OUTPUT_BLOCKS * OUTPUT_WORDS; word++)
        if (outputs[word / OUTPUT_WORDS][word % OUTPUT_WORDS] != word)
            fail("a wrong value came back from the GPU");
    arena_destroy(arena);
    return elapsed;
}

double pinned_allocation()
{
    void *memory = NULL;
    const double start = bench_now_ms();
    require_cuda(cudaMallocHost(&memory, GIB));
    const double elapsed = bench_now_ms() - start;
    require_cuda(cudaFreeHost(memory));
    return elapsed;
}

/* ---- Scattered pages ---- */

struct Scatter {
    const char *name;
    unsigned percent; /* of the pages, at random; 0 for every other one */
    bool trimmed;
};

const Scatter scatters[] = {{"scatter-1in2", 0, false},        {"scatter-30%", 30, false},
                            {"scatter-70%", 70, false},        {"scatter-1in2-trimmed", 0, true},
                            {"scatter-30%-trimmed", 30, true}, {"scatter-70%-trimmed", 70, true}};

struct Field {
    arena_t *arena;
    std::vector<size_t *> pages;
    size_t **table; /* the same, where kernels can read it */
    size_t trips;
};

/* The last word of each page counts the trips. */
Field plant(size_t count)
{
    Field field = {create_arena(ARENA_MIRROR, 0), {}, NULL, 0};
    require_arena(field.arena != NULL);
    for (size_t i = 0; i < count; i++) {
        size_t *page = (size_t *)arena_alloc(field.arena, PAGE);
        if (!page)
            fail(arena_last_error());
        memset(page, 1, PAGE);
        page[PAGE_WORDS - 1] = 0;
        field.pages.push_back(page);
    }
    require_cuda(cudaMalloc(&field.table, count * sizeof *field.table));
    return field;
}

void thin_out(Field &field, const Scatter &scatter)
{
    std::sort(field.pages.begin(), field.pages.end());
    std::minstd_rand random(scatter.percent + 1);
    std::vector<size_t *> kept;
    for (size_t i = 0; i < field.pages.size(); i++)
        if (scatter.percent ? random() % 100 < scatter.percent : i % 2 == 0)
            kept.push_back(field.pages[i]);
        else
            arena_free(field.arena, field.pages[i]);
    field.pages = kept;
    require_arena(!scatter.trimmed || arena_trim(field.arena) == ARENA_OK);
}

__global__ void count_trip(size_t **pages, size_t count)
{
    const size_t page = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (page < count)
        pages[page][PAGE_WORDS - 1]++;
}

double round_trip(Field &field)
{
    const size_t count = field.pages.size();
    require_cuda(cudaMemcpy(field.table, field.pages.data(), count * sizeof *field.table,
                            cudaMemcpyHostToDevice));
    for (size_t *page : field.pages)
        page[PAGE_WORDS - 1]++;
    const double start = bench_now_ms();
    require_arena(arena_to_device(field.arena, 0) == ARENA_OK);
    count_trip<<<(unsigned)(count / THREADS + 1), THREADS>>>(field.table, count);
    require_arena(arena_to_host(field.arena, 0) == ARENA_OK);
    const double elapsed = bench_now_ms() - start;
    field.trips++;
    for (const size_t *page : field.pages)
        if (page[PAGE_WORDS - 1] != 2 * field.trips)
            fail("a page missed a trip");
    return elapsed;
}

void destroy(const Field &field)
{
    arena_destroy(field.arena);
    require_cuda(cudaFree(field.table));
}

void measure_scattered_trip(const Scatter &scatter)
{
    if (!bench_wants(scatter.name))
        return;
    Field sparse = plant(GIB / PAGE);
    thin_out(sparse, scatter);
    Field packed = plant(sparse.pages.size());
    char note[48];
    bench_row_t row = {scatter.name, "ms", 0, "ours packed", 0, 1 / 0.8, note};
    take_turns(
        &row, TRIP_TURNS, [&](unsigned) { return round_trip(sparse); },
        [&](unsigned) { return round_trip(packed); });
    const double megabytes = 2e-6 * (double)(sparse.pages.size() * PAGE);
    snprintf(note, sizeof note, "%.1f GB/s; packed %.1f", megabytes / row.ours,
             megabytes / row.theirs);
    destroy(sparse);
    destroy(packed);
    bench_report(&row);
}

} // namespace

void measure_first_fetch(void)
{
    bench_row_t row = {"first-fetch-1GiB", "ms", 0, "cudaMallocHost", 0, 0.7, NULL};
    if (!bench_wants(row.name))
        return;
    take_turns(
        &row, FETCH_TURNS, [](unsigned) { return first_fetch(); },
        [](unsigned) { return pinned_allocation(); });
    bench_report(&row);
}

void measure_scattered_trips(void)
{
    for (const Scatter &scatter : scatters)
        measure_scattered_trip(scatter);
}
