#include "platform/cuda.h"

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <stdatomic.h>
#include <stdint.h>
#include <string.h>

#include "platform/blocking.h"

#define DRIVER_FUNCTIONS(X)                                                                        \
    X(cuCtxGetCurrent)                                                                             \
    X(cuDevicePrimaryCtxRetain)                                                                    \
    X(cuDevicePrimaryCtxRelease)                                                                   \
    X(cuDeviceGet)                                                                                 \
    X(cuDeviceGetAttribute)                                                                        \
    X(cuDeviceGetName)                                                                             \
    X(cuDeviceTotalMem)                                                                            \
    X(cuPointerGetAttribute)                                                                       \
    X(cuModuleLoadData)                                                                            \
    X(cuModuleGetFunction)                                                                         \
    X(cuModuleUnload)                                                                              \
    X(cuLaunchKernel)                                                                              \
    X(cuMemGetAllocationGranularity)                                                               \
    X(cuMemAddressReserve)                                                                         \
    X(cuMemAddressFree)                                                                            \
    X(cuMemCreate)                                                                                 \
    X(cuMemRelease)                                                                                \
    X(cuMemMap)                                                                                    \
    X(cuMemUnmap)                                                                                  \
    X(cuMemSetAccess)

/* The library works without these, which older headers and drivers lack. */
typedef CUresult (*stream_id_t)(CUstream stream, unsigned long long *identity);
typedef CUresult (*record_context_t)(const void *context, uma_event_t event);

#define NUMBER(function) NUMBER_OF_##function,
enum { DRIVER_FUNCTIONS(NUMBER) STREAM_ID, RECORD_CONTEXT, COPY_BATCH, FUNCTIONS };

/* Threads that race to load these all store the same values. So there is no lock, which a fork
 * could leave held. */
typedef void (*function_t)(void);
static _Atomic(function_t) functions[FUNCTIONS];
static atomic_bool loaded;

#define FUNCTION(type, number)                                                                     \
    ((type)atomic_load_explicit(&functions[number], memory_order_relaxed))
#define DRIVER(function) FUNCTION(__typeof__(function) *, NUMBER_OF_##function)

/* `version` is that of the function's interface. */
static int find(const char *name, unsigned version, _Atomic(function_t) *slot)
{
    void *function = NULL;
#if CUDART_VERSION >= 12050
    const int error =
        (int)cudaGetDriverEntryPointByVersion(name, &function, version, cudaEnableDefault, NULL);
#elif CUDART_VERSION >= 12000
    const int error = (int)cudaGetDriverEntryPoint(name, &function, cudaEnableDefault, NULL);
#else
    const int error = (int)cudaGetDriverEntryPoint(name, &function, cudaEnableDefault);
#endif
    (void)version;
    if (!error)
        *slot = (function_t)(uintptr_t)function;

    /* CUDA 11 reports a missing function as an error, and later versions as success. */
    const bool missing = error == cudaErrorSymbolNotFound || (!error && !function);
    return missing ? (int)cudaErrorInsufficientDriver : error;
}

static int load(void)
{
#define DESCRIBE(function) {#function, 12000},
    static const struct {
        const char *name;
        unsigned version;
    } wanted[FUNCTIONS] = {DRIVER_FUNCTIONS(DESCRIBE){"cuStreamGetId", 12000},
                           {"cuCtxRecordEvent", 12050},
                           {"cuMemcpyBatchAsync", CUDART_VERSION >= 13000 ? 13000 : 12080}};
    if (loaded)
        return 0;
    for (size_t i = 0; i < STREAM_ID; i++)
        UMA_TRY(find(wanted[i].name, wanted[i].version, &functions[i]));
    for (size_t i = STREAM_ID; i < FUNCTIONS && wanted[i].version <= CUDART_VERSION; i++) {
        const int error = find(wanted[i].name, wanted[i].version, &functions[i]);
        /* A driver older than the version that is asked for calls that an invalid value. */
        if (error && error != cudaErrorInsufficientDriver && error != cudaErrorInvalidValue)
            return error;
    }
    loaded = true;
    return 0;
}

#if CUDART_VERSION >= 12080
/* The flag asks for the copy engines: a kernel of the driver's would wait for a multiprocessor. */
static int copy_batch(void **to, void **from, size_t *bytes, size_t count, arena_stream_t stream)
{
    _Static_assert(sizeof(CUdeviceptr) == sizeof *to, "addresses are passed as they are");
    __typeof__(cuMemcpyBatchAsync) *function = FUNCTION(__typeof__(function), COPY_BATCH);
    CUmemcpyAttributes attributes = {.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM,
                                     .flags = CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE};
    CUdeviceptr *destinations = (CUdeviceptr *)to, *sources = (CUdeviceptr *)from;
    size_t from_copy = 0;
    if (!function)
        return CUDA_ERROR_NOT_SUPPORTED;
#if CUDART_VERSION >= 13000
    return UMA_BLOCKING(
        function(destinations, sources, bytes, count, &attributes, &from_copy, 1, stream));
#else
    size_t failed_copy = 0;
    return UMA_BLOCKING(function(destinations, sources, bytes, count, &attributes, &from_copy, 1,
                                 &failed_copy, stream));
#endif
}

#else

static int copy_batch(void **to, void **from, size_t *bytes, size_t count, arena_stream_t stream)
{
    (void)to, (void)from, (void)bytes, (void)count, (void)stream;
    return CUDA_ERROR_NOT_SUPPORTED;
}

#endif

static int describe(uma_gpu_t *gpu)
{
    CUdevice device = 0;
    int virtual_memory = 0;
    UMA_TRY(load());
    UMA_TRY((int)DRIVER(cuDeviceGet)(&device, gpu->device));
    UMA_TRY((int)DRIVER(cuDeviceGetName)(gpu->name, sizeof gpu->name - 1, device));
    UMA_TRY((int)DRIVER(cuDeviceTotalMem)(&gpu->bytes, device));
    UMA_TRY((int)DRIVER(cuDeviceGetAttribute)(
        &virtual_memory, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, device));
    gpu->virtual_memory = virtual_memory;

    /* By number, as headers before CUDA 12.9 lack them. Drivers before that refuse the questions.
     */
    const CUdevice_attribute on_host_numa_nodes = (CUdevice_attribute)141,
                             nearest_numa_node = (CUdevice_attribute)134;
    gpu->virtual_host_memory =
        virtual_memory &&
        !DRIVER(cuDeviceGetAttribute)(&virtual_memory, on_host_numa_nodes, device) &&
        virtual_memory;
    if (!gpu->virtual_host_memory ||
        DRIVER(cuDeviceGetAttribute)(&gpu->numa_node, nearest_numa_node, device) ||
        gpu->numa_node < 0)
        gpu->numa_node = 0;

    CUcontext primary = NULL;
    UMA_TRY((int)DRIVER(cuDevicePrimaryCtxRetain)(&primary, device));
    gpu->primary_context = primary;
    return (int)DRIVER(cuDevicePrimaryCtxRelease)(device);
}

static int current_context(const void **context)
{
    CUcontext current = NULL;
    const int error = (int)DRIVER(cuCtxGetCurrent)(&current);
    *context = current;
    return error;
}

static int record_context(const uma_gpu_t *gpu, uma_event_t event)
{
    const record_context_t function = FUNCTION(record_context_t, RECORD_CONTEXT);
    return function ? UMA_BLOCKING(function(gpu->primary_context, event)) : 0;
}

static int identify_stream(arena_stream_t stream, unsigned long long *identity)
{
    const stream_id_t function = FUNCTION(stream_id_t, STREAM_ID);
    return function ? (int)function(stream, identity) : 0;
}

static int identify(const void *memory, unsigned long long *identity)
{
    const CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_BUFFER_ID;
    int error = (int)DRIVER(cuPointerGetAttribute)(identity, attribute, (uintptr_t)memory);
    /* The runtime binds a thread to its context only when a call needs it. */
    if (error == CUDA_ERROR_INVALID_CONTEXT || error == CUDA_ERROR_CONTEXT_IS_DESTROYED) {
        UMA_TRY(UMA_BLOCKING(cudaFree(NULL)));
        error = (int)DRIVER(cuPointerGetAttribute)(identity, attribute, (uintptr_t)memory);
    }
    if (error != CUDA_ERROR_INVALID_VALUE)
        return error;
    *identity = 0;
    return 0;
}

/* Asking for the function loads it even where loading is lazy, so no launch has to. */
static int load_kernel(uma_cuda_kernel_t *kernel, const char *text, const char *name)
{
    CUmodule module = NULL;
    UMA_TRY((int)DRIVER(cuModuleLoadData)(&module, text));
    kernel->module = module;
    return (int)DRIVER(cuModuleGetFunction)(&kernel->function, module, name);
}

static int unload_kernel(const uma_cuda_kernel_t *kernel)
{
    return (int)DRIVER(cuModuleUnload)(kernel->module);
}

static int launch(const uma_cuda_kernel_t *kernel, unsigned blocks, unsigned threads,
                  void *parameter, arena_stream_t stream)
{
    return UMA_BLOCKING(DRIVER(cuLaunchKernel)(kernel->function, blocks, 1, 1, threads, 1, 1, 0,
                                               stream, &parameter, NULL));
}

static CUmemAllocationProp memory_at(uma_location_t where)
{
    const CUmemLocationType on_numa_node = (CUmemLocationType)3; /* from CUDA 12.2 */
    return (CUmemAllocationProp){
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .location = {where.is_on_host ? on_numa_node : CU_MEM_LOCATION_TYPE_DEVICE, where.number}};
}

static int granularity(int device, size_t *bytes)
{
    const CUmemAllocationProp properties = memory_at((uma_location_t){.number = device});
    return (int)DRIVER(cuMemGetAllocationGranularity)(bytes, &properties,
                                                      CU_MEM_ALLOC_GRANULARITY_MINIMUM);
}

static int reserve(char **address, size_t bytes, size_t alignment)
{
    CUdeviceptr reserved = 0;
    const int error =
        (int)DRIVER(cuMemAddressReserve)(&reserved, bytes, alignment, (uintptr_t)*address, 0);
    *address = error ? NULL : (char *)(uintptr_t)reserved;
    return error;
}

static int unreserve(char *address, size_t bytes)
{
    return (int)DRIVER(cuMemAddressFree)((uintptr_t)address, bytes);
}

/* It waits for nothing, but host memory takes a third of a second for each GiB. For device memory
 * the arena stays locked, so that two threads cannot back the same pages. */
static int create_backing(unsigned long long *backing, size_t bytes, uma_location_t where)
{
    const CUmemAllocationProp properties = memory_at(where);
    return where.is_on_host ? UMA_BLOCKING(DRIVER(cuMemCreate)(backing, bytes, &properties, 0))
                            : (int)DRIVER(cuMemCreate)(backing, bytes, &properties, 0);
}

static int release_backing(unsigned long long backing)
{
    return (int)DRIVER(cuMemRelease)(backing);
}

static int map(char *address, size_t bytes, unsigned long long backing)
{
    return (int)DRIVER(cuMemMap)((uintptr_t)address, bytes, 0, backing, 0);
}

static int unmap(char *address, size_t bytes)
{
    return (int)DRIVER(cuMemUnmap)((uintptr_t)address, bytes);
}

static int set_access(char *address, size_t bytes, uma_location_t who, uma_access_t access)
{
    static const CUmemAccess_flags flags[] = {[UMA_NO_ACCESS] = CU_MEM_ACCESS_FLAGS_PROT_NONE,
                                              [UMA_FULL_ACCESS] =
                                                  CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
                                              [UMA_READ_ACCESS] = CU_MEM_ACCESS_FLAGS_PROT_READ};
    const CUmemAccessDesc description = {.location = memory_at(who).location,
                                         .flags = flags[access]};
    return (int)DRIVER(cuMemSetAccess)((uintptr_t)address, bytes, &description, 1);
}

const uma_driver_calls_t uma_driver = {.describe = describe,
                                       .current_context = current_context,
                                       .record_context = record_context,
                                       .identify = identify,
                                       .identify_stream = identify_stream,
                                       .copy_batch = copy_batch,
                                       .load_kernel = load_kernel,
                                       .unload_kernel = unload_kernel,
                                       .launch = launch,
                                       .granularity = granularity,
                                       .reserve = reserve,
                                       .unreserve = unreserve,
                                       .create_backing = create_backing,
                                       .release_backing = release_backing,
                                       .map = map,
                                       .unmap = unmap,
                                       .set_access = set_access};
