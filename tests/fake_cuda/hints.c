/* Prefetch, advice and discard: checked and logged. Only the last changes what memory holds. */
#include "internal.h"

enum { NOWHERE = -2 };

static fake_hint_t *logged;
static size_t logged_count;

size_t fake_take_hints(fake_hint_t *hints, size_t max)
{
    fake_lock();
    const size_t count = logged_count;
    for (size_t i = 0; i < count && i < max; i++)
        hints[i] = logged[i];
    logged_count = 0;
    fake_unlock();
    return count;
}

static cudaError_t check_location(int location)
{
    if (location == NOWHERE)
        return fake_refuse(cudaErrorInvalidValue, "the location's type or the flags are unknown");
    if (location != FAKE_CPU && !(fake_is_gpu(location) && fake.machine.gpus[location].concurrent))
        return fake_refuse(cudaErrorInvalidDevice, "not a GPU with concurrent managed access");
    return cudaSuccess;
}

static cudaError_t check_range(const void *address, size_t bytes)
{
    const region_t *region = fake_find_region(address, bytes);
    if (!bytes || !region || region->kind != REGION_MANAGED ||
        !fake_region_holds(region, address, bytes))
        return fake_refuse(cudaErrorInvalidValue, "the range is not inside one managed allocation");
    return cudaSuccess;
}

static cudaError_t log_hint(fake_hint_t hint)
{
    const cudaError_t error = check_range(hint.address, hint.bytes);
    if (error)
        return error;
    if (hint.advice != FAKE_PREFETCH)
        fake_advise(hint.address, hint.bytes, hint.advice, hint.location);
    logged = fake_grown(logged, logged_count, sizeof *logged);
    logged[logged_count++] = hint;
    return cudaSuccess;
}

static cudaError_t prefetch(const void *address, size_t bytes, int location, cudaStream_t handle)
{
    stream_t *stream;
    cudaError_t error = fake_use_stream(handle, &stream);
    if (error)
        return error;
    if (stream->capture)
        return fake_break_capture(stream, cudaErrorStreamCaptureUnsupported,
                                  "a prefetch cannot be captured");
    error = check_location(location);
    if (!error)
        error = check_location(stream->device);
    if (!error)
        error = log_hint((fake_hint_t){FAKE_PREFETCH, address, bytes, location, handle});
    if (!error)
        fake_enqueue(stream, &(work_t){.kind = WORK_PREFETCH,
                                       .source = address,
                                       .bytes = bytes,
                                       .location = location});
    return error;
}

static cudaError_t advise(const void *address, size_t bytes, enum cudaMemoryAdvise advice,
                          int location)
{
    if (advice < cudaMemAdviseSetReadMostly || advice > cudaMemAdviseUnsetAccessedBy)
        return fake_refuse(cudaErrorInvalidValue, "unknown advice");
    const bool uses_location =
        advice == cudaMemAdviseSetPreferredLocation || advice >= cudaMemAdviseSetAccessedBy;
    const cudaError_t error = uses_location ? check_location(location) : cudaSuccess;
    return error ? error : log_hint((fake_hint_t){(int)advice, address, bytes, location, NULL});
}

#if CUDART_VERSION >= 13000
static int number_of(struct cudaMemLocation location)
{
    if (location.type == cudaMemLocationTypeHost)
        return FAKE_CPU;
    return location.type == cudaMemLocationTypeDevice && location.id >= 0 ? location.id : NOWHERE;
}

cudaError_t cudaMemPrefetchAsync(const void *devPtr, size_t count, struct cudaMemLocation location,
                                 unsigned int flags, cudaStream_t stream)
{
    return CUDA_CALL(prefetch(devPtr, count, flags ? NOWHERE : number_of(location), stream));
}

static cudaError_t discard(void *const *addresses, const size_t *sizes, size_t count,
                           unsigned long long flags, cudaStream_t handle)
{
    if (!handle || handle == cudaStreamLegacy || !count || flags)
        return fake_refuse(cudaErrorInvalidValue, "the legacy stream, no range, or flags");
    stream_t *stream;
    cudaError_t error = fake_use_stream(handle, &stream);
    for (int device = 0; !error && device < fake.machine.gpu_count; device++)
        error = check_location(device);
    for (size_t i = 0; !error && i < count; i++) {
        error = check_range(addresses[i], sizes[i]);
        if (!error)
            fake_enqueue(
                stream, &(work_t){.kind = WORK_DISCARD, .source = addresses[i], .bytes = sizes[i]});
    }
    return error;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): CUDA's type */
cudaError_t cudaMemDiscardBatchAsync(void **dptrs, size_t *sizes, size_t count,
                                     unsigned long long flags, cudaStream_t stream)
{
    return CUDA_CALL(discard(dptrs, sizes, count, flags, stream));
}

cudaError_t cudaMemAdvise(const void *devPtr, size_t count, enum cudaMemoryAdvise advice,
                          struct cudaMemLocation location)
{
    return CUDA_CALL(advise(devPtr, count, advice, number_of(location)));
}
#else
cudaError_t cudaMemPrefetchAsync(const void *devPtr, size_t count, int dstDevice,
                                 cudaStream_t stream)
{
    return CUDA_CALL(prefetch(devPtr, count, dstDevice, stream));
}

cudaError_t cudaMemAdvise(const void *devPtr, size_t count, enum cudaMemoryAdvise advice,
                          int device)
{
    return CUDA_CALL(advise(devPtr, count, advice, device));
}
#endif
