#include "platform/cuda.h"

#include <cuda_runtime_api.h>

#include "platform/blocking.h"

static arena_status_t status_of(int error)
{
    /* By number, as older headers lack some of the names. */
    static const int sticky[] = {214, 226, 700, 702, 710, 714, 715,
                                 716, 717, 718, 719, 721, 810, 911};
    for (size_t i = 0; i < sizeof sticky / sizeof *sticky; i++)
        if (error == sticky[i])
            return ARENA_ERR_LOST;
    switch (error) {
    case cudaErrorMemoryAllocation:
        return ARENA_ERR_OUT_OF_MEMORY;
    case cudaErrorInvalidResourceHandle:
        return ARENA_ERR_INVALID;
    case cudaErrorStreamCaptureUnsupported:
        return ARENA_ERR_CAPTURING;
    default:
        return ARENA_ERR_CUDA;
    }
}

static const char *error_text(int error)
{
    return cudaGetErrorString((cudaError_t)error);
}

static void enter_as_is(uma_cuda_scope_t *scope)
{
    *scope = (uma_cuda_scope_t){.previous_device = -1,
                                .error_was_pending = cudaPeekAtLastError() != cudaSuccess};
}

/* A negative device keeps the current one. Relaxed mode lets an arena grow while this thread or
 * another captures a graph. */
static int enter(uma_cuda_scope_t *scope, int device)
{
    enter_as_is(scope);
    int current = device;
    cudaError_t error = device < 0 ? cudaSuccess : cudaGetDevice(&current);
    if (!error && current != device) {
        error = cudaSetDevice(device);
        scope->previous_device = error ? -1 : current;
    }
    if (!error) {
        enum cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
        error = cudaThreadExchangeStreamCaptureMode(&mode);
        scope->relaxed = !error;
        scope->capture_mode = (int)mode;
    }
    return (int)error;
}

/* The work is done, so a failure here cannot be reported: each step gets a second try. */
static void leave(const uma_cuda_scope_t *scope)
{
    enum cudaStreamCaptureMode mode = (enum cudaStreamCaptureMode)scope->capture_mode;
    if (scope->relaxed)
        UMA_TRY_TWICE(cudaThreadExchangeStreamCaptureMode(&mode));
    if (scope->previous_device >= 0)
        UMA_TRY_TWICE(cudaSetDevice(scope->previous_device));
    if (!scope->error_was_pending)
        cudaGetLastError();
}

static bool is_out_of_reach(void)
{
    uma_cuda_scope_t scope;
    int device = 0;
    enter_as_is(&scope);
    const cudaError_t error = cudaGetDevice(&device);
    leave(&scope);
    return error == cudaErrorNotPermitted || error == cudaErrorCudartUnloading;
}

static int read_attributes(uma_gpu_t *gpu)
{
    bool unified = false;
    const struct {
        enum cudaDeviceAttr attribute;
        bool *value;
    } wanted[] = {{cudaDevAttrManagedMemory, &gpu->managed},
                  {cudaDevAttrConcurrentManagedAccess, &gpu->concurrent},
                  {cudaDevAttrIntegrated, &gpu->integrated},
                  {cudaDevAttrKernelExecTimeout, &gpu->has_time_limit},
                  {cudaDevAttrCanMapHostMemory, &gpu->maps_host_memory},
                  {cudaDevAttrCanUseHostPointerForRegisteredMem, &gpu->reaches_pins},
                  {cudaDevAttrUnifiedAddressing, &unified}};
    for (size_t i = 0; i < sizeof wanted / sizeof *wanted; i++) {
        int value = 0;
        const cudaError_t error = cudaDeviceGetAttribute(&value, wanted[i].attribute, gpu->device);
        if (error)
            return (int)error;
        *wanted[i].value = value;
    }
    gpu->maps_host_memory &= unified;
    gpu->reaches_pins &= gpu->maps_host_memory;
    return 0;
}

/* NULL for an error that a working GPU can give too, which must not end in the host backend. */
static const char *cure_for_absence(int error)
{
    switch (error) {
    case cudaErrorInsufficientDriver:
    case cudaErrorCallRequiresNewerDriver:
    case cudaErrorSystemDriverMismatch:
    case cudaErrorCompatNotSupportedOnDevice:
        return "install an NVIDIA driver as new as the toolkit";
    case cudaErrorStubLibrary:
        return "take the toolkit's stubs folder out of LD_LIBRARY_PATH";
    case cudaErrorInitializationError:
        return "a child cannot use CUDA if its parent started it before fork()";
    case cudaErrorNoDevice:
    case cudaErrorInvalidDevice:
    case cudaErrorDevicesUnavailable:
    case cudaErrorSystemNotReady:
    case cudaErrorOperatingSystem:
        return "check nvidia-smi and CUDA_VISIBLE_DEVICES";
    default:
        return NULL;
    }
}

static bool means_no_gpu(int error)
{
    return cure_for_absence(error) != NULL;
}

static int probe(uma_gpu_t *gpu, const char **cure)
{
    uma_cuda_scope_t scope;
    int count = 0;
    int error = enter(&scope, -1);
    if (!error)
        error = (int)cudaGetDeviceCount(&count);
    const bool started = !error;
    if (!error)
        error = count ? (int)cudaGetDevice(&gpu->device) : (int)cudaErrorNoDevice;
    /* Makes the context, which a GPU in exclusive use refuses. */
    if (!error)
        error = UMA_BLOCKING(cudaFree(NULL));
    if (!error)
        error = read_attributes(gpu);
    if (!error)
        error = uma_driver.describe(gpu);
    leave(&scope);

    *cure = cure_for_absence(error);
    if (error == cudaErrorUnknown && !started)
        *cure = "check that the nvidia_uvm module is loaded, or reload it after a suspend";
    return error;
}

static int allocate(void **memory, size_t bytes)
{
    return UMA_BLOCKING(cudaMalloc(memory, bytes));
}

static int release(void *memory)
{
    return UMA_BLOCKING(cudaFree(memory));
}

static int allocate_pinned(void **memory, size_t bytes)
{
    return UMA_BLOCKING(cudaHostAlloc(memory, bytes, cudaHostAllocMapped | cudaHostAllocPortable));
}

static int release_pinned(void *memory)
{
    return UMA_BLOCKING(cudaFreeHost(memory));
}

static int pin(void *memory, size_t bytes)
{
    return UMA_BLOCKING(cudaHostRegister(memory, bytes, cudaHostRegisterDefault));
}

static int pin_for_kernels(void *memory, size_t bytes, void **device_address)
{
    UMA_TRY(UMA_BLOCKING(
        cudaHostRegister(memory, bytes, cudaHostRegisterMapped | cudaHostRegisterPortable)));
    int error = UMA_BLOCKING(cudaHostGetDevicePointer(device_address, memory, 0));
    if (error)
        UMA_BLOCKING(cudaHostUnregister(memory));
    return error;
}

static int unpin(void *memory)
{
    return UMA_BLOCKING(cudaHostUnregister(memory));
}

static int place_of(const void *memory, uma_place_t *place)
{
    struct cudaPointerAttributes attributes = {.type = cudaMemoryTypeUnregistered};
    const cudaError_t error = cudaPointerGetAttributes(&attributes, memory);
    *place = attributes.type == cudaMemoryTypeManaged  ? UMA_IN_MANAGED_MEMORY
             : attributes.type == cudaMemoryTypeDevice ? UMA_IN_DEVICE_MEMORY
             : attributes.type == cudaMemoryTypeHost   ? UMA_IN_PINNED_MEMORY
                                                       : UMA_IN_HOST_MEMORY;
    return (int)error;
}

static int device_heap_bytes(size_t *bytes)
{
    return UMA_BLOCKING(cudaDeviceGetLimit(bytes, cudaLimitMallocHeapSize));
}

static int stack_bytes(size_t *bytes)
{
    return UMA_BLOCKING(cudaDeviceGetLimit(bytes, cudaLimitStackSize));
}

static int copy(void *to, const void *from, size_t bytes, uma_direction_t direction,
                arena_stream_t stream)
{
    static const enum cudaMemcpyKind kinds[] = {[UMA_UPLOAD] = cudaMemcpyHostToDevice,
                                                [UMA_DOWNLOAD] = cudaMemcpyDeviceToHost,
                                                [UMA_EITHER_WAY] = cudaMemcpyDefault};
    return UMA_BLOCKING(cudaMemcpyAsync(to, from, bytes, kinds[direction], stream));
}

static int zero(void *memory, size_t bytes, arena_stream_t stream)
{
    return UMA_BLOCKING(cudaMemsetAsync(memory, 0, bytes, stream));
}

static int create_stream(arena_stream_t *stream)
{
    return UMA_BLOCKING(cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking));
}

static int destroy_stream(arena_stream_t stream)
{
    return UMA_BLOCKING(cudaStreamDestroy(stream));
}

static int is_capturing(arena_stream_t stream, bool *capturing)
{
    enum cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    const cudaError_t error = cudaStreamIsCapturing(stream, &status);
    /* The legacy stream gives this error while a blocking stream is being captured. */
    const bool implicit = error == cudaErrorStreamCaptureImplicit;
    *capturing = implicit || status != cudaStreamCaptureStatusNone;
    return implicit ? 0 : (int)error;
}

static int wait_for_stream(arena_stream_t stream)
{
    return UMA_BLOCKING(cudaStreamSynchronize(stream));
}

static int wait_for_device(void)
{
    return UMA_BLOCKING(cudaDeviceSynchronize());
}

/* The legacy stream covers every blocking stream, and may not be asked while one of them is being
 * captured. */
static bool is_idle(const uma_gpu_t *gpu)
{
    bool capturing = true;
    uma_event_t event = NULL;
    if (is_capturing(UMA_LEGACY_STREAM, &capturing) || capturing ||
        UMA_BLOCKING(cudaStreamQuery(UMA_LEGACY_STREAM)) ||
        UMA_BLOCKING(cudaEventCreateWithFlags(&event, cudaEventDisableTiming)))
        return false;
    const bool has_work =
        uma_driver.record_context(gpu, event) || UMA_BLOCKING(cudaEventQuery(event));
    UMA_TRY_TWICE(UMA_BLOCKING(cudaEventDestroy(event)));
    return !has_work;
}

static int create_event(uma_event_t *event)
{
    return UMA_BLOCKING(cudaEventCreateWithFlags(event, cudaEventDisableTiming));
}

static int destroy_event(uma_event_t event)
{
    return UMA_BLOCKING(cudaEventDestroy(event));
}

static int record(uma_event_t event, arena_stream_t stream)
{
    return UMA_BLOCKING(cudaEventRecord(event, stream));
}

static int order_after(arena_stream_t stream, uma_event_t event)
{
    return UMA_BLOCKING(cudaStreamWaitEvent(stream, event, 0));
}

static int wait_for_event(uma_event_t event)
{
    return UMA_BLOCKING(cudaEventSynchronize(event));
}

static int has_happened(uma_event_t event, bool *happened)
{
    const int error = UMA_BLOCKING(cudaEventQuery(event));
    *happened = !error;
    return error == cudaErrorNotReady ? 0 : error;
}

const uma_cuda_calls_t uma_cuda = {
    .probe = probe,
    .status_of = status_of,
    .means_no_gpu = means_no_gpu,
    .error_text = error_text,
    .is_out_of_reach = is_out_of_reach,
    .enter = enter,
    .enter_as_is = enter_as_is,
    .leave = leave,
    .allocate = allocate,
    .release = release,
    .allocate_pinned = allocate_pinned,
    .release_pinned = release_pinned,
    .pin = pin,
    .pin_for_kernels = pin_for_kernels,
    .unpin = unpin,
    .place_of = place_of,
    .device_heap_bytes = device_heap_bytes,
    .stack_bytes = stack_bytes,
    .copy = copy,
    .zero = zero,
    .create_stream = create_stream,
    .destroy_stream = destroy_stream,
    .is_capturing = is_capturing,
    .wait_for_stream = wait_for_stream,
    .wait_for_device = wait_for_device,
    .is_idle = is_idle,
    .create_event = create_event,
    .destroy_event = destroy_event,
    .record = record,
    .order_after = order_after,
    .wait_for_event = wait_for_event,
    .has_happened = has_happened,
};
