/* Takes the place of the CUDA files in a build without the toolkit. No GPU is ever found, so only
 * the probe is called. */
#include "platform/cuda.h"
#include "platform/managed_memory.h"
#include "platform/nvtx.h"

static int probe(uma_gpu_t *gpu, const char **cure)
{
    (void)gpu;
    *cure = "rebuild it with the toolkit to use a GPU";
    return UMA_BUILT_WITHOUT_CUDA;
}

const uma_cuda_calls_t uma_cuda = {.probe = probe};
const uma_driver_calls_t uma_driver = {.describe = NULL};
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
