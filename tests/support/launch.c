/* Emulated warps as kernels of the fake runtime. */
#include "support.h"

#include <stdatomic.h>
#include <stdlib.h>

typedef struct {
    warps_options_t options;
    warps_kernel_t kernel;
    void *context;
} grid_t;

static void run_grid(void *arguments)
{
    const grid_t *grid = arguments;
    if (!warps_run(&grid->options, grid->kernel, grid->context))
        fake_crash(cudaErrorIllegalAddress);
}

void launch_with(const warps_options_t *options, cudaStream_t stream, warps_kernel_t kernel,
                 void *context)
{
    enum { VOLTA = 7 };
    grid_t grid = {*options, kernel, context};
    grid.options.lock_step |= fake_current_gpu().major < VOLTA;
    if (!grid.options.let_host_run)
        grid.options.let_host_run = fake_pause_kernel;
    fake_set_fault_hook(warps_abandon);
    assert_cuda(fake_launch_copy(stream, run_grid, &grid, sizeof grid));
}

void launch(size_t threads, cudaStream_t stream, warps_kernel_t kernel, void *context)
{
    static atomic_uint launches;
    const char *first_seed = getenv("TEST_SEED");
    const uint64_t seed = (first_seed ? strtoull(first_seed, NULL, 0) : 1) + launches++;
    launch_with(&(warps_options_t){.threads = threads, .seed = seed}, stream, kernel, context);
}
