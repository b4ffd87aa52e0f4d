/* Device, managed and page-locked allocations. */
#include "internal.h"

#include <stdlib.h>
#include <sys/mman.h>

enum { PROMISED_ALIGNMENT = 256 };

static bool managed_closed;

/* Real CUDA hands out the same addresses after a reset, which is what makes a stale pointer
 * dangerous. They stay reserved meanwhile, or any other mmap could take them. Oldest first. */
typedef struct kept_span {
    struct kept_span *next;
    char *address;
    size_t bytes;
} kept_span_t;

static kept_span_t *kept_spans;

bool fake_device_has_room(int device, size_t bytes)
{
    return bytes <= fake.machine.gpus[device].memory_bytes - fake.held.device_bytes[device];
}

static void account(const region_t *region, int sign)
{
    const size_t one = (size_t)sign, bytes = one * region->bytes;
    if (region->kind == REGION_DEVICE) {
        fake.held.device_allocations += one;
        fake.held.device_bytes[region->device] += bytes;
    } else if (region->kind == REGION_MANAGED) {
        fake.held.managed_allocations += one;
        fake.held.managed_bytes += bytes;
    } else {
        fake.held.host_allocations += one;
        fake.held.pinned_bytes += bytes;
    }
}

/* Unmaps what lies past the first `bytes` of the oldest span, or all of it if it is too short. */
static char *take_kept_span(size_t bytes)
{
    const kept_span_t span = *kept_spans;
    free(kept_spans);
    kept_spans = span.next;
    const size_t taken = bytes <= span.bytes ? bytes : 0;
    if (taken < span.bytes)
        fake_unmap(span.address + taken, span.bytes - taken);
    return taken ? span.address : NULL;
}

static void keep_span(const region_t *region)
{
    if (mmap(region->span, region->span_bytes, PROT_NONE,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) == MAP_FAILED)
        fake_die("cudaDeviceReset", "cannot keep an allocation's addresses");
    kept_span_t *span = fake_zeroed(sizeof *span);
    *span = (kept_span_t){kept_spans, region->span, region->span_bytes};
    kept_spans = span;
}

static cudaError_t allocate(region_kind_t kind, void **result, size_t bytes)
{
    if (!result)
        return fake_refuse(cudaErrorInvalidValue, "the result pointer is NULL");
    if (bytes == 0) {
        *result = NULL;
        return cudaSuccess;
    }
    if (bytes > SIZE_MAX / 2)
        return cudaErrorMemoryAllocation;
    /* Only 256 bytes of alignment are promised; page-locked memory comes in whole pages. */
    const size_t skew = kind == REGION_HOST ? HOST_PAGE : PROMISED_ALIGNMENT;
    const size_t span_bytes = round_up(skew + bytes, REGION_ALIGNMENT);
    char *span = kind == REGION_DEVICE && kept_spans ? take_kept_span(span_bytes) : NULL;
    if (!span)
        span = fake_reserve_addresses(span_bytes, REGION_ALIGNMENT, NULL);
    char *storage = span ? fake_dirty_storage(span_bytes) : NULL;
    if (!storage || !fake_alias(storage, span_bytes, span)) {
        fake_unmap(span, span_bytes);
        fake_unmap(storage, span_bytes);
        return cudaErrorMemoryAllocation;
    }
    if (kind == REGION_DEVICE || (kind == REGION_MANAGED && managed_closed))
        mprotect(span, span_bytes, PROT_NONE);

    region_t *region = fake_add_region(kind, span + skew, bytes);
    region->storage = storage + skew;
    region->span = span;
    region->span_bytes = span_bytes;
    account(region, +1);
    if (kind == REGION_MANAGED && fake.machine.follows_residency)
        fake_follow_residency(region);
    *result = region->address;
    return cudaSuccess;
}

static void release(region_t *region, bool keeps_addresses)
{
    account(region, -1);
    free(region->residency);
    fake_unmap(region->storage - (region->address - region->span), region->span_bytes);
    if (keeps_addresses)
        keep_span(region);
    else
        fake_unmap(region->span, region->span_bytes);
    fake_remove_region(region);
}

void fake_release_memory(int device)
{
    while (kept_spans)
        take_kept_span(0);
    for (region_t *region = fake_regions, *next; region; region = next) {
        next = region->next;
        if (region->kind == REGION_RESERVATION || region->kind == REGION_MAPPING ||
            (device != EVERY_DEVICE && region->device != device))
            continue;
        if (region->kind == REGION_PIN)
            fake_release_pin(region);
        else
            release(region, region->kind == REGION_DEVICE && device != EVERY_DEVICE);
    }
}

bool fake_managed_is_closed(void)
{
    return managed_closed;
}

void fake_close_managed(bool closed)
{
    if (closed == managed_closed)
        return;
    managed_closed = closed;
    for (const region_t *region = fake_regions; region && !fake.forked; region = region->next)
        if (region->kind == REGION_MANAGED)
            mprotect(region->span, region->span_bytes, closed ? PROT_NONE : PROT_READ | PROT_WRITE);
}

cudaError_t cudaMalloc(void **devPtr, size_t size)
{
    return CUDA_CALL(fake_device_has_room(fake_thread()->device, size)
                         ? allocate(REGION_DEVICE, devPtr, size)
                         : cudaErrorMemoryAllocation);
}

#ifndef UMARENA_NO_MANAGED
static cudaError_t allocate_managed(void **result, size_t bytes, unsigned flags)
{
    const int device = fake_thread()->device;
    const fake_gpu_t *gpu = &fake.machine.gpus[device];
    if (!gpu->managed)
        return fake_refuse(cudaErrorNotSupported, "this GPU has no managed memory");
    if (flags == cudaMemAttachHost)
        fake_die("cudaMemAttachHost", "not modelled");
    if (bytes == 0 || flags != cudaMemAttachGlobal)
        return fake_refuse(cudaErrorInvalidValue, "the size is 0 or the flags are unknown");
    const bool fits = fake_device_has_room(device, bytes) &&
                      fake_device_has_room(device, bytes + fake.held.managed_bytes);
    if (!fits && !gpu->concurrent)
        return cudaErrorMemoryAllocation;
    return allocate(REGION_MANAGED, result, bytes);
}

cudaError_t cudaMallocManaged(void **devPtr, size_t size, unsigned int flags)
{
    return CUDA_CALL(allocate_managed(devPtr, size, flags));
}
#endif

static cudaError_t allocate_host(void **result, size_t bytes, unsigned flags)
{
    if (flags & ~(cudaHostAllocPortable | cudaHostAllocMapped | cudaHostAllocWriteCombined))
        return fake_refuse(cudaErrorInvalidValue, "unknown flags");
    if (bytes > fake.machine.pinnable_bytes - fake.held.pinned_bytes)
        return cudaErrorMemoryAllocation;
    const cudaError_t error = allocate(REGION_HOST, result, bytes);
    region_t *region = error ? NULL : fake_region_at(REGION_HOST, *result);
    if (region) {
        region->mapped = flags & cudaHostAllocMapped;
        region->portable = flags & cudaHostAllocPortable;
    }
    return error;
}

cudaError_t cudaHostAlloc(void **pHost, size_t size, unsigned int flags)
{
    return CUDA_CALL(allocate_host(pHost, size, flags));
}

static cudaError_t free_either(region_kind_t kind, region_kind_t other_kind, const void *address)
{
    if (!address)
        return cudaSuccess;
    region_t *region = fake_find_region(address, 1);
    if (!region || region->address != address ||
        (region->kind != kind && region->kind != other_kind))
        return fake_refuse(cudaErrorInvalidValue,
                           "not the start of a live allocation of this kind");
    release(region, false);
    return cudaSuccess;
}

static cudaError_t describe(struct cudaPointerAttributes *attributes, const void *address)
{
    static const enum cudaMemoryType types[] = {[REGION_DEVICE] = cudaMemoryTypeDevice,
                                                [REGION_MANAGED] = cudaMemoryTypeManaged,
                                                [REGION_HOST] = cudaMemoryTypeHost,
                                                [REGION_PIN] = cudaMemoryTypeHost,
                                                [REGION_RESERVATION] = cudaMemoryTypeUnregistered,
                                                [REGION_MAPPING] = cudaMemoryTypeDevice};
    const region_t *region = fake_find_region(address, 1);
    attributes->type = region ? types[region->kind] : cudaMemoryTypeUnregistered;
    return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *attributes, const void *ptr)
{
    return CUDA_CALL(describe(attributes, ptr));
}

cudaError_t cudaFree(void *devPtr)
{
    return CUDA_CALL(free_either(REGION_DEVICE, REGION_MANAGED, devPtr));
}

cudaError_t cudaFreeHost(void *ptr)
{
    return CUDA_CALL(free_either(REGION_HOST, REGION_HOST, ptr));
}
