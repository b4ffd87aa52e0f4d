/* Copies and fills. They are checked when queued, and find their memory again when they run. */
#include "internal.h"

#include <string.h>
#include <sys/mman.h>

static bool is_device_only(const region_t *region)
{
    return region && (region->kind == REGION_DEVICE || region->kind == REGION_MAPPING);
}

static bool is_closed(const region_t *region, int needed)
{
    return region->kind == REGION_RESERVATION ||
           (region->kind == REGION_MAPPING && !(region->access[region->device] & needed));
}

/* Neighbouring mappings act as one, if each is open. */
static bool is_run_of_mappings(const char *address, size_t bytes, int needed)
{
    for (const char *end = address + bytes; address < end;) {
        const region_t *region = fake_find_region(address, 1);
        if (!region || region->kind != REGION_MAPPING || is_closed(region, needed))
            return false;
        address = region->address + region->bytes;
    }
    return true;
}

/* Finds the region at one end of a transfer, which is NULL for pageable memory. */
static cudaError_t find_end(const void *address, size_t bytes, int needed, const region_t **region)
{
    if (is_run_of_mappings(address, bytes, needed))
        bytes = 1;
    *region = fake_find_region(address, bytes);
    if (!address)
        return fake_refuse(cudaErrorInvalidValue, "an address is NULL");
    /* Addresses that are only reserved are the host's, as far as CUDA knows. */
    if (*region && (*region)->kind == REGION_RESERVATION)
        *region = NULL;
    if (*region && !fake_region_holds(*region, address, bytes))
        return fake_refuse(cudaErrorInvalidValue,
                           "the range crosses the border of an allocation or registration");
    if (*region && is_closed(*region, needed))
        return fake_refuse(cudaErrorInvalidValue, "the range is unmapped or closed on the device");
    return cudaSuccess;
}

/* Pinned and managed memory can stand on either side. */
static bool fits_side(const region_t *region, bool device_side)
{
    return device_side ? region != NULL : !is_device_only(region);
}

static cudaError_t check_direction(enum cudaMemcpyKind kind, const region_t *to,
                                   const region_t *from, size_t bytes)
{
    if ((unsigned)kind > cudaMemcpyDefault)
        return fake_refuse(cudaErrorInvalidMemcpyDirection, "unknown direction");
    const bool inferred = kind == cudaMemcpyDefault, within = kind == cudaMemcpyDeviceToDevice;
    const bool to_device = inferred ? is_device_only(to) : within || kind == cudaMemcpyHostToDevice;
    const bool from_device =
        inferred ? is_device_only(from) : within || kind == cudaMemcpyDeviceToHost;
    if (!fits_side(to, to_device) || !fits_side(from, from_device))
        return fake_refuse(cudaErrorInvalidValue, "the addresses do not match the direction");
    if (to_device != from_device)
        *(to_device ? &fake.activity.bytes_to_device : &fake.activity.bytes_to_host) += bytes;
    return cudaSuccess;
}

static cudaError_t copy(void *destination, const void *source, size_t bytes,
                        enum cudaMemcpyKind kind, cudaStream_t handle, bool wait)
{
    stream_t *stream;
    const region_t *to = NULL, *from = NULL;
    cudaError_t error = fake_use_stream(handle, &stream);
    if (error || bytes == 0)
        return error;
    error = find_end(destination, bytes, PROT_WRITE, &to);
    if (!error)
        error = find_end(source, bytes, PROT_READ, &from);
    if (!error)
        error = check_direction(kind, to, from, bytes);
    if (error)
        return error;
    if (stream->capture && (!to || !from))
        return fake_break_capture(stream, cudaErrorStreamCaptureUnsupported,
                                  "a copy of pageable memory cannot be captured");

    /* A pageable source is staged at once; a pageable destination makes the call wait. */
    fake_enqueue(stream, &(work_t){.kind = WORK_COPY,
                                   .destination = destination,
                                   .destination_id = to ? to->id : 0,
                                   .source = source,
                                   .source_id = from ? from->id : 0,
                                   .bytes = bytes,
                                   .location = stream->device,
                                   .direction = kind,
                                   .payload = source,
                                   .payload_bytes = from ? 0 : bytes});
    if (!wait)
        return to ? cudaSuccess : fake_wait_for_stream(stream);
    fake.waiting_in_copy = fake_thread();
    error = fake_wait_for_stream(stream);
    fake_end_waiting_copy();
    return error;
}

static void (*_Atomic before_each_copy)(void);

void fake_before_each_copy(void (*action)(void))
{
    before_each_copy = action;
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind,
                            cudaStream_t stream)
{
    void (*const action)(void) = before_each_copy;
    if (action)
        action();
    return CUDA_CALL(copy(dst, src, count, kind, stream, false));
}

cudaError_t cudaMemcpy(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind)
{
    return CUDA_CALL(copy(dst, src, count, kind, cudaStreamLegacy, true));
}

/* Last first, as a batch promises no order. */
cudaError_t fake_copy_batch(void *const *to, void *const *from, const size_t *bytes, size_t count,
                            cudaStream_t handle)
{
    if (!handle || handle == cudaStreamLegacy || !count)
        return fake_refuse(cudaErrorInvalidValue, "a batch is empty, or on the legacy stream");
    cudaError_t error = cudaSuccess;
    while (!error && count--)
        error = copy(to[count], from[count], bytes[count], cudaMemcpyDefault, handle, false);
    return error;
}

static cudaError_t fill(void *destination, int value, size_t bytes, cudaStream_t handle)
{
    stream_t *stream;
    const region_t *to;
    cudaError_t error = fake_use_stream(handle, &stream);
    if (error || bytes == 0)
        return error;
    error = find_end(destination, bytes, PROT_WRITE, &to);
    if (error)
        return error;
    if (!to || (is_device_only(to) && to->device != stream->device))
        return fake_refuse(cudaErrorInvalidValue, "the stream's GPU cannot reach the range");
    fake_enqueue(stream, &(work_t){.kind = WORK_FILL,
                                   .destination = destination,
                                   .destination_id = to->id,
                                   .bytes = bytes,
                                   .fill = value});
    return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream)
{
    return CUDA_CALL(fill(devPtr, value, count, stream));
}

/* One end of a transfer, `done` bytes into it. Shortens *bytes to what lies in one region. */
static char *storage_of(const char *start, uint64_t id, size_t done, size_t *bytes, int needed)
{
    const char *address = start + done;
    const region_t *region = fake_find_region(address, 1);
    if (!region || (!done && region->id != id) || is_closed(region, needed))
        return NULL;
    const size_t offset = (size_t)(address - region->address);
    if (*bytes > region->bytes - offset)
        *bytes = region->bytes - offset;
    if (fake.machine.confuses_views && is_device_only(region) && fake_file_behind(address, 1).inode)
        return (char *)address;
    return region->storage + offset;
}

/* A copy reaches managed memory from the GPU, unless its direction calls that end the host's. */
static void touch_ends(const work_t *work)
{
    const bool is_copy = work->kind == WORK_COPY;
    if (is_copy)
        fake_touch(work->source, work->bytes,
                   work->direction == cudaMemcpyHostToDevice ? FAKE_CPU : work->location, false);
    fake_touch(work->destination, work->bytes,
               is_copy && work->direction == cudaMemcpyDeviceToHost ? FAKE_CPU : work->location,
               true);
}

cudaError_t fake_run_transfer(const work_t *work)
{
    touch_ends(work);
    for (size_t done = 0, part; done < work->bytes; done += part) {
        part = work->bytes - done;
        char *to = work->destination_id ? storage_of(work->destination, work->destination_id, done,
                                                     &part, PROT_WRITE)
                                        : (char *)work->destination + done;
        const char *from = NULL;
        if (work->kind == WORK_COPY)
            from = work->source_id
                       ? storage_of(work->source, work->source_id, done, &part, PROT_READ)
                       : (const char *)work->payload + done;
        if (!to || (work->kind == WORK_COPY && !from)) {
            fake_hazard("memory was freed, unpinned or closed under a queued copy: wait first");
            return cudaErrorIllegalAddress;
        }
        if (from)
            memmove(to, from, part);
        else
            memset(to, work->fill, part);
    }
    return cudaSuccess;
}
