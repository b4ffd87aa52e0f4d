/* C++ containers live in an arena, and a kernel makes objects that the host destroys. */
#include <numeric>
#include <vector>

#include <umarena/arena.hpp>

#include "example.h"

struct Summary {
    long sum;
    int largest;
};

/* Kernels cannot call a vector's members, so they get its data. */
struct Series {
    const int *values;
    size_t length;
    Summary *summary;
};

__global__ void summarise(arena_t *arena, Series *all)
{
    Series &series = all[threadIdx.x];
    Summary summary = {0, 0};
    for (size_t i = 0; i < series.length; i++)
        summary = {summary.sum + series.values[i], max(summary.largest, series.values[i])};
    series.summary = umarena::make<Summary>(arena, summary);
}

int main()
try {
    const int count = 100;
    const umarena::unique_arena arena;
    if (!has_gpu(arena))
        skip(arena_backend_reason(arena));

    umarena::memory_resource resource(arena);
    std::pmr::vector<std::pmr::vector<int>> rows(&resource);
    std::vector<Series, umarena::allocator<Series>> series(arena.get());
    for (int length = 1; length <= count; length++) {
        std::pmr::vector<int> &row = rows.emplace_back(length);
        std::iota(row.begin(), row.end(), 1);
        series.push_back({row.data(), row.size(), nullptr});
    }

    Series *all = series.data();
    {
        const umarena::on_device trip(arena);
        summarise<<<1, count>>>(arena, all);
    }

    printf("1 + 2 + ... + %d = %ld\n", count, series.back().summary->sum);
    for (int n = 1; n <= count; n++) {
        Summary *summary = series[n - 1].summary;
        EXPECT(summary->largest == n && summary->sum == n * (n + 1) / 2);
        umarena::destroy(arena, summary);
    }
} catch (const umarena::error &error) {
    if (error.status() == ARENA_ERR_UNSUPPORTED)
        skip(error.what());
    stop(__FILE__, __LINE__, error.what());
} catch (const std::exception &error) {
    stop(__FILE__, __LINE__, error.what());
}
