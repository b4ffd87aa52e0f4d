/* The driver's calls. They are static, so the only way to them is the runtime's entry point query.
 * The driver numbers its errors as the runtime does. */
#include "internal.h"

#include <cuda.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define DRIVER_CALL(name, work) ((CUresult)NAMED_CALL(name, work))

/* What cuMemCreate makes. It lives until it is both released and unmapped. */
typedef struct physical {
    struct physical *next;
    CUmemGenericAllocationHandle handle; /* 0 once released */
    int device;
    char *storage;
    size_t bytes, mappings;
} physical_t;

static physical_t *physicals;

static cudaError_t invalid(const char *why)
{
    return fake_refuse(cudaErrorInvalidValue, why);
}

static cudaError_t check_gpu(int device)
{
    return fake_is_gpu(device) ? cudaSuccess : fake_refuse(cudaErrorInvalidDevice, "no such GPU");
}

static cudaError_t check_location(CUmemLocation location)
{
    if (location.type != CU_MEM_LOCATION_TYPE_DEVICE)
        return invalid("the location is not a device");
    const cudaError_t error = check_gpu(location.id);
    if (!error && !fake.machine.gpus[location.id].virtual_memory)
        return fake_refuse(cudaErrorNotSupported, "this GPU has no virtual memory management");
    return error;
}

static cudaError_t check_properties(const CUmemAllocationProp *properties)
{
    if (!properties || properties->type != CU_MEM_ALLOCATION_TYPE_PINNED ||
        properties->win32HandleMetaData)
        return invalid("the properties do not describe pinned device memory");
    return check_location(properties->location);
}

static cudaError_t reserve(CUdeviceptr *result, size_t bytes, size_t alignment, CUdeviceptr hint,
                           unsigned long long flags)
{
    if (!fake.machine.gpus[fake_thread()->device].virtual_memory)
        return fake_refuse(cudaErrorNotSupported, "this GPU has no virtual memory management");
    if (!result || !bytes || bytes % HOST_PAGE || hint % HOST_PAGE || flags ||
        (alignment & (alignment - 1)))
        return invalid("the size, alignment, address or flags are not allowed");
    if (fake.held.reservations < fake.machine.spare_reservations)
        hint = 0;
    char *address = fake_reserve_addresses(bytes, alignment > GRANULARITY ? alignment : GRANULARITY,
                                           (void *)(uintptr_t)hint);
    if (!address)
        return cudaErrorMemoryAllocation;
    /* As if somebody else had mapped them since. */
    if (fake.machine.reserves_only_on_gpu)
        mprotect(address, bytes, PROT_READ | PROT_WRITE);
    fake_add_region(REGION_RESERVATION, address, bytes);
    fake.held.reservations++;
    *result = (uintptr_t)address;
    return cudaSuccess;
}

static void release_reservation(region_t *reservation)
{
    fake_unmap(reservation->address, reservation->bytes);
    fake_forget_mappings(reservation->address, reservation->bytes);
    fake_remove_region(reservation);
    fake.held.reservations--;
}

static cudaError_t free_addresses(const char *address, size_t bytes)
{
    region_t *reservation = fake_region_at(REGION_RESERVATION, address);
    if (!reservation || reservation->bytes != bytes)
        return invalid("not the exact base and size of a reservation");
    if (fake_find_region(address, bytes) != reservation)
        return invalid("part of the reservation is still mapped");
    release_reservation(reservation);
    return cudaSuccess;
}

static cudaError_t create(CUmemGenericAllocationHandle *result, size_t bytes,
                          const CUmemAllocationProp *properties, unsigned long long flags)
{
    static CUmemGenericAllocationHandle last_handle;
    const cudaError_t error = check_properties(properties);
    if (error)
        return error;
    if (!result || !bytes || bytes % GRANULARITY || flags)
        return invalid("the size is not a multiple of the granularity, or the flags are not 0");
    const int device = properties->location.id;
    char *storage = fake_device_has_room(device, bytes) ? fake_dirty_storage(bytes) : NULL;
    if (!storage)
        return cudaErrorMemoryAllocation;
    physical_t *physical = fake_zeroed(sizeof *physical);
    *physical = (physical_t){physicals, ++last_handle, device, storage, bytes, 0};
    physicals = physical;
    fake.held.device_allocations++;
    fake.held.device_bytes[device] += bytes;
    *result = physical->handle;
    return cudaSuccess;
}

static physical_t *find_physical(CUmemGenericAllocationHandle handle)
{
    physical_t *physical = handle ? physicals : NULL;
    while (physical && physical->handle != handle)
        physical = physical->next;
    return physical;
}

static void free_if_unused(physical_t *physical)
{
    if (physical->handle || physical->mappings)
        return;
    physical_t **link = &physicals;
    while (*link != physical)
        link = &(*link)->next;
    *link = physical->next;
    fake.held.device_allocations--;
    fake.held.device_bytes[physical->device] -= physical->bytes;
    fake_unmap(physical->storage, physical->bytes);
    free(physical);
}

static cudaError_t release(physical_t *physical)
{
    if (!physical)
        return invalid("not a live handle");
    physical->handle = 0;
    free_if_unused(physical);
    return cudaSuccess;
}

static cudaError_t map(char *address, size_t bytes, size_t offset, physical_t *physical,
                       unsigned long long flags)
{
    if (!physical || offset || flags)
        return invalid("the handle is not live, or the offset or flags are not 0");
    if (bytes != physical->bytes || (uintptr_t)address % GRANULARITY)
        return invalid("a mapping is aligned to the granularity and covers its whole allocation");
    const region_t *around = fake_find_region(address, bytes);
    if (!around || around->kind != REGION_RESERVATION || !fake_region_holds(around, address, bytes))
        return invalid("the range is not reserved, or is already mapped");
    region_t *mapping = fake_add_region(REGION_MAPPING, address, bytes);
    mapping->device = physical->device;
    mapping->storage = physical->storage;
    mapping->physical = physical;
    physical->mappings++;
    fake.held.device_mappings++;
    return cudaSuccess;
}

static bool is_whole_mappings(const char *address, size_t bytes)
{
    size_t covered = 0;
    for (const region_t *mapping;
         covered < bytes && (mapping = fake_region_at(REGION_MAPPING, address + covered));)
        covered += mapping->bytes;
    return bytes && covered == bytes;
}

static void release_mapping(region_t *mapping)
{
    mapping->physical->mappings--;
    free_if_unused(mapping->physical);
    fake_remove_region(mapping);
    fake.held.device_mappings--;
}

static cudaError_t unmap(const char *address, size_t bytes)
{
    if (!is_whole_mappings(address, bytes))
        return invalid("the range is not made of whole mappings");
    for (size_t done = 0; done < bytes;) {
        region_t *mapping = fake_region_at(REGION_MAPPING, address + done);
        done += mapping->bytes;
        release_mapping(mapping);
    }
    return cudaSuccess;
}

/* CUDA's flags have the values of PROT_NONE, PROT_READ and PROT_READ | PROT_WRITE. */
static cudaError_t set_access(const char *address, size_t bytes, const CUmemAccessDesc *access,
                              size_t count)
{
    if (!access || !count || !is_whole_mappings(address, bytes))
        return invalid("there is no descriptor, or the range is not made of whole mappings");
    for (size_t i = 0; i < count; i++) {
        const cudaError_t error = check_location(access[i].location);
        if (error)
            return error;
        if ((unsigned)access[i].flags > CU_MEM_ACCESS_FLAGS_PROT_READWRITE ||
            (unsigned)access[i].flags == PROT_WRITE)
            return invalid("unknown access flags");
    }
    for (size_t done = 0; done < bytes;) {
        region_t *mapping = fake_region_at(REGION_MAPPING, address + done);
        for (size_t i = 0; i < count; i++)
            mapping->access[access[i].location.id] = (int)access[i].flags;
        done += mapping->bytes;
    }
    return cudaSuccess;
}

void fake_release_virtual_memory(void)
{
    for (region_t *region = fake_regions, *next; region; region = next) {
        next = region->next;
        if (region->kind == REGION_MAPPING)
            release_mapping(region);
        else if (region->kind == REGION_RESERVATION)
            release_reservation(region);
    }
    for (physical_t *physical = physicals, *next; physical; physical = next) {
        next = physical->next;
        release(physical);
    }
}

/* Writes a result unless an earlier check has failed. */
static cudaError_t answer(cudaError_t error, void *result, const void *value, size_t bytes)
{
    if (!error && !result)
        return invalid("the result pointer is NULL");
    if (!error)
        memcpy(result, value, bytes);
    return error;
}

static cudaError_t get_name(char *name, int length, int device)
{
    const cudaError_t error =
        name && length > 0 ? check_gpu(device) : invalid("no room for a name");
    if (!error)
        snprintf(name, (size_t)length, "%s", fake.machine.gpus[device].name);
    return error;
}

static cudaError_t get_total_memory(size_t *bytes, int device)
{
    const cudaError_t error = check_gpu(device);
    return answer(error, bytes, &fake.machine.gpus[error ? 0 : device].memory_bytes, sizeof *bytes);
}

/* Asking about an unknown address is how a caller finds out, so it is no refusal. */
static cudaError_t get_buffer_id(void *id, CUpointer_attribute attribute, const char *address)
{
    if (attribute != CU_POINTER_ATTRIBUTE_BUFFER_ID)
        fake_die("cuPointerGetAttribute", "only the buffer's id is modelled");
    const region_t *region = fake_find_region(address, 1);
    if (!region || region->kind == REGION_RESERVATION)
        return fake_refuse(cudaErrorInvalidValue, "an address that CUDA does not know");
    return answer(cudaSuccess, id, &region->id, sizeof region->id);
}

/* ---- The entry points ---- */

static char *pointer(CUdeviceptr address)
{
    return (char *)(uintptr_t)address;
}

enum { PRIMARY_CONTEXTS = 0x30000000, OWN_CONTEXT = 0x40000000 };

static cudaError_t give_context(CUcontext *result, uintptr_t context)
{
    *result = (CUcontext)context;
    return cudaSuccess;
}

static CUresult ctx_get_current(CUcontext *context)
{
    return DRIVER_CALL(
        "cuCtxGetCurrent",
        give_context(context, fake_thread()->has_own_context
                                  ? OWN_CONTEXT
                                  : PRIMARY_CONTEXTS + (uintptr_t)fake_thread()->device));
}

static CUresult primary_ctx_retain(CUcontext *context, CUdevice device)
{
    return DRIVER_CALL("cuDevicePrimaryCtxRetain",
                       give_context(context, PRIMARY_CONTEXTS + (uintptr_t)device));
}

static CUresult primary_ctx_release(CUdevice device)
{
    return DRIVER_CALL("cuDevicePrimaryCtxRelease", check_gpu(device));
}

#if CUDART_VERSION >= 12050
static CUresult ctx_record_event(CUcontext context, CUevent event)
{
    return DRIVER_CALL("cuCtxRecordEvent",
                       fake_record_device((int)((uintptr_t)context - PRIMARY_CONTEXTS), event));
}

static CUresult stream_get_id(CUstream stream, unsigned long long *id)
{
    return DRIVER_CALL("cuStreamGetId", fake_identify_stream(stream, id));
}
#endif

static CUresult device_get(CUdevice *device, int ordinal)
{
    return DRIVER_CALL("cuDeviceGet", answer(check_gpu(ordinal), device, &ordinal, sizeof ordinal));
}

static CUresult device_get_attribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    return DRIVER_CALL("cuDeviceGetAttribute", fake_get_attribute(value, (int)attribute, device));
}

static CUresult device_get_name(char *name, int length, CUdevice device)
{
    return DRIVER_CALL("cuDeviceGetName", get_name(name, length, device));
}

static CUresult device_total_mem(size_t *bytes, CUdevice device)
{
    return DRIVER_CALL("cuDeviceTotalMem", get_total_memory(bytes, device));
}

static CUresult pointer_get_attribute(void *data, CUpointer_attribute attribute,
                                      CUdeviceptr address)
{
    return DRIVER_CALL("cuPointerGetAttribute", get_buffer_id(data, attribute, pointer(address)));
}

static CUresult module_load_data(CUmodule *module, const void *image)
{
    return DRIVER_CALL("cuModuleLoadData", fake_load_module((void **)module, image));
}

static CUresult module_get_function(CUfunction *function, CUmodule module, const char *name)
{
    return DRIVER_CALL("cuModuleGetFunction", fake_find_function((void **)function, module, name));
}

static CUresult module_unload(CUmodule module)
{
    return DRIVER_CALL("cuModuleUnload", fake_unload_module(module));
}

static CUresult launch_kernel(CUfunction function, unsigned grid_x, unsigned grid_y,
                              unsigned grid_z, unsigned block_x, unsigned block_y, unsigned block_z,
                              unsigned shared_bytes, CUstream stream, void **parameters,
                              void **extra)
{
    const bool is_plain = grid_y * grid_z * block_y * block_z == 1 && !shared_bytes && !extra;
    return DRIVER_CALL("cuLaunchKernel",
                       is_plain
                           ? fake_launch_function(function, grid_x, block_x, parameters[0], stream)
                           : invalid("only one dimension and plain parameters are modelled"));
}

static CUresult mem_get_granularity(size_t *bytes, const CUmemAllocationProp *properties,
                                    CUmemAllocationGranularity_flags option)
{
    const size_t granularity = GRANULARITY;
    return DRIVER_CALL(
        "cuMemGetAllocationGranularity",
        (unsigned)option > CU_MEM_ALLOC_GRANULARITY_RECOMMENDED
            ? invalid("unknown option")
            : answer(check_properties(properties), bytes, &granularity, sizeof *bytes));
}

static CUresult mem_address_reserve(CUdeviceptr *result, size_t bytes, size_t alignment,
                                    CUdeviceptr hint, unsigned long long flags)
{
    return DRIVER_CALL("cuMemAddressReserve", reserve(result, bytes, alignment, hint, flags));
}

static CUresult mem_address_free(CUdeviceptr address, size_t bytes)
{
    return DRIVER_CALL("cuMemAddressFree", free_addresses(pointer(address), bytes));
}

static CUresult mem_create(CUmemGenericAllocationHandle *handle, size_t bytes,
                           const CUmemAllocationProp *properties, unsigned long long flags)
{
    return DRIVER_CALL("cuMemCreate", create(handle, bytes, properties, flags));
}

static CUresult mem_release(CUmemGenericAllocationHandle handle)
{
    return DRIVER_CALL("cuMemRelease", release(find_physical(handle)));
}

static CUresult mem_map(CUdeviceptr address, size_t bytes, size_t offset,
                        CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    return DRIVER_CALL("cuMemMap",
                       map(pointer(address), bytes, offset, find_physical(handle), flags));
}

static CUresult mem_unmap(CUdeviceptr address, size_t bytes)
{
    return DRIVER_CALL("cuMemUnmap", unmap(pointer(address), bytes));
}

static CUresult mem_set_access(CUdeviceptr address, size_t bytes, const CUmemAccessDesc *access,
                               size_t count)
{
    return DRIVER_CALL("cuMemSetAccess", set_access(pointer(address), bytes, access, count));
}

#if CUDART_VERSION >= 12080
static CUresult
memcpy_batch(CUdeviceptr *to, CUdeviceptr *from, size_t *bytes, size_t count,
             CUmemcpyAttributes *attributes,
             size_t *starts, /* NOLINT(readability-non-const-parameter): CUDA's type */
             size_t attribute_count,
#if CUDART_VERSION < 13000
             size_t *failed __attribute__((unused)),
#endif
             CUstream stream)
{
    const bool in_stream_order = attribute_count == 1 && !starts[0] &&
                                 attributes->srcAccessOrder == CU_MEMCPY_SRC_ACCESS_ORDER_STREAM;
    return DRIVER_CALL("cuMemcpyBatchAsync",
                       in_stream_order
                           ? fake_copy_batch((void **)to, (void **)from, bytes, count, stream)
                           : invalid("only stream order is modelled"));
}
#endif

/* Does not compile unless our signature is the header's. */
#define ENTRY(name, function, since)                                                               \
    {                                                                                              \
#name, (void (*)(void)) _Generic(&(name), __typeof__(&(function)) : (function)), since     \
    }

static cudaError_t find_entry_point(const char *symbol, void **result, unsigned version,
                                    unsigned long long flags, int *status)
{
    enum { FOUND, NOT_FOUND, TOO_OLD };
    const struct {
        const char *name;
        void (*function)(void);
        unsigned since;
    } entries[] = {
        ENTRY(cuCtxGetCurrent, ctx_get_current, 4000),
        ENTRY(cuDevicePrimaryCtxRetain, primary_ctx_retain, 7000),
        ENTRY(cuDevicePrimaryCtxRelease, primary_ctx_release, 11000),
#if CUDART_VERSION >= 12050
        ENTRY(cuCtxRecordEvent, ctx_record_event, 12050),
        ENTRY(cuStreamGetId, stream_get_id, 12000),
#endif
        ENTRY(cuDeviceGet, device_get, 2000),
        ENTRY(cuDeviceGetAttribute, device_get_attribute, 2000),
        ENTRY(cuDeviceGetName, device_get_name, 2000),
        ENTRY(cuDeviceTotalMem, device_total_mem, 3020),
        ENTRY(cuPointerGetAttribute, pointer_get_attribute, 4000),
        ENTRY(cuModuleLoadData, module_load_data, 2000),
        ENTRY(cuModuleGetFunction, module_get_function, 2000),
        ENTRY(cuModuleUnload, module_unload, 2000),
        ENTRY(cuLaunchKernel, launch_kernel, 4000),
        ENTRY(cuMemGetAllocationGranularity, mem_get_granularity, 10020),
        ENTRY(cuMemAddressReserve, mem_address_reserve, 10020),
        ENTRY(cuMemAddressFree, mem_address_free, 10020),
        ENTRY(cuMemCreate, mem_create, 10020),
        ENTRY(cuMemRelease, mem_release, 10020),
        ENTRY(cuMemMap, mem_map, 10020),
        ENTRY(cuMemUnmap, mem_unmap, 10020),
        ENTRY(cuMemSetAccess, mem_set_access, 10020),
#if CUDART_VERSION >= 12080
        ENTRY(cuMemcpyBatchAsync, memcpy_batch, fake.machine.lacks_batches ? UINT_MAX : 12080),
#endif
    };
    if (!symbol || !result || flags > cudaEnablePerThreadDefaultStream || version > CUDART_VERSION)
        return invalid("a pointer is NULL, the flags are unknown or the version is too new");
    size_t i = 0;
    while (i < COUNT_OF(entries) && strcmp(entries[i].name, symbol) != 0)
        i++;
    const int outcome =
        i == COUNT_OF(entries) ? NOT_FOUND : (version < entries[i].since ? TOO_OLD : FOUND);
    *result = NULL;
    if (outcome == FOUND)
        memcpy(result, &entries[i].function, sizeof *result);
    if (status)
        *status = outcome;
    return outcome != FOUND && CUDART_VERSION < 12000 ? cudaErrorSymbolNotFound : cudaSuccess;
}

#if CUDART_VERSION >= 12050
cudaError_t cudaGetDriverEntryPointByVersion(const char *symbol, void **funcPtr,
                                             unsigned int cudaVersion, unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *driverStatus)
{
    return NAMED_CALL("cudaGetDriverEntryPoint",
                      find_entry_point(symbol, funcPtr, cudaVersion, flags, (int *)driverStatus));
}
#elif CUDART_VERSION >= 12000
cudaError_t cudaGetDriverEntryPoint(const char *symbol, void **funcPtr, unsigned long long flags,
                                    enum cudaDriverEntryPointQueryResult *driverStatus)
{
    return CUDA_CALL(find_entry_point(symbol, funcPtr, CUDART_VERSION, flags, (int *)driverStatus));
}
#else
cudaError_t cudaGetDriverEntryPoint(const char *symbol, void **funcPtr, unsigned long long flags)
{
    return CUDA_CALL(find_entry_point(symbol, funcPtr, CUDART_VERSION, flags, NULL));
}
#endif
