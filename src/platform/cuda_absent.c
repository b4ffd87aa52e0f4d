/* Takes the place of the CUDA files in a build without the toolkit. No GPU is ever found, so only
 * the probe is called. */
#include "base/error.h"
#include "platform/cuda.h"
#include "platform/managed_memory.h"
#include "platform/nvtx.h"

static arena_status_t probe(uma_gpu_t *gpu)
{
    (void)gpu;
    return uma_fail(ARENA_ERR_UNSUPPORTED, "%s; rebuild it with the toolkit to use a GPU",
                    uma_managed_veto());
}

const uma_cuda_calls_t uma_cuda = {.probe = probe};
const uma_managed_calls_t uma_managed = {.allocate = NULL};
const uma_nvtx_calls_t uma_nvtx = {.push_range = NULL};

const char *uma_managed_veto(void)
{
    return "this library was built without CUDA";
}

const char *uma_managed_stand_in(void)
{
    return NULL;
}
