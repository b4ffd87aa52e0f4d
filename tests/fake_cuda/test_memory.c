/* The fake's memory is as unforgiving as its header says. */
#include <cuda.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/sanitizers.h"
#include "support/support.h"
#include "system_calls.h"

enum { PAGE = 4096, SEGMENT = 2 << 20, OPEN = PROT_READ | PROT_WRITE };

typedef void (*function_t)(void);

static function_t find_entry_point(const char *name)
{
    void *found = NULL;
#if CUDART_VERSION >= 12050
    assert_cuda(cudaGetDriverEntryPointByVersion(name, &found, 11000, cudaEnableDefault, NULL));
#elif CUDART_VERSION >= 12000
    assert_cuda(cudaGetDriverEntryPoint(name, &found, cudaEnableDefault, NULL));
#else
    assert_cuda(cudaGetDriverEntryPoint(name, &found, cudaEnableDefault));
#endif
    assert_non_null(found);
    function_t function;
    memcpy(&function, &found, sizeof found);
    return function;
}

#define DRIVER(name) ((__typeof__(&(name)))find_entry_point(#name))

static void increment(void *byte)
{
    ++*(unsigned char *)byte;
}

static unsigned char device_byte(const void *address)
{
    unsigned char byte = 0;
    assert_cuda(cudaMemcpy(&byte, address, 1, cudaMemcpyDeviceToHost));
    return byte;
}

static void device_memory_is_dirty_and_only_for_its_gpu(void)
{
    fake_machine_t machine = fake_machine(FAKE_HOPPER);
    machine.gpu_count = 2;
    fake_start(&machine);
    void *memory;
    assert_int_equal(cudaMalloc(&memory, SIZE_MAX), cudaErrorMemoryAllocation);
    assert_cuda(cudaMalloc(&memory, 100));
    assert_cuda(fake_launch(0, increment, memory));
    assert_int_equal(device_byte(memory), FAKE_DIRT + 1);
    assert_false(host_can_read(memory));
    assert_int_equal(cudaMemsetAsync(memory, 0, 101, 0), cudaErrorInvalidValue);
    assert_int_equal(cudaMemcpy(&machine, memory, 1, cudaMemcpyHostToDevice),
                     cudaErrorInvalidValue);

    assert_cuda(cudaSetDevice(1));
    assert_cuda(fake_launch(0, increment, memory));
    assert_int_equal(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
    assert_int_equal(cudaGetLastError(), cudaErrorIllegalAddress);
    assert_int_equal(cudaFree(memory), cudaErrorIllegalAddress);
}

static void a_reset_reuses_addresses_under_new_ids(void)
{
    void *memory[2];
    unsigned long long ids[2];
    for (size_t i = 0; i < 2; i++) {
        assert_cuda(cudaMalloc(&memory[i], 100));
        assert_false(DRIVER(cuPointerGetAttribute)(&ids[i], CU_POINTER_ATTRIBUTE_BUFFER_ID,
                                                   (uintptr_t)memory[i]));
        assert_cuda(cudaDeviceReset());
        /* Nothing else in the process can take them first. */
        void *page = (char *)memory[i] - (uintptr_t)memory[i] % PAGE;
        assert_ptr_equal(
            mmap(page, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0),
            MAP_FAILED);
    }
    assert_ptr_equal(memory[0], memory[1]);
    assert_true(ids[0] != ids[1]);
    assert_int_equal(cudaFree(memory[0]), cudaErrorInvalidValue);
}

#ifndef UMARENA_NO_MANAGED
static cudaError_t prefetch_to_gpu(const void *address, size_t bytes)
{
#if CUDART_VERSION >= 13000
    const struct cudaMemLocation gpu = {.type = cudaMemLocationTypeDevice};
    return cudaMemPrefetchAsync(address, bytes, gpu, 0, 0);
#else
    return cudaMemPrefetchAsync(address, bytes, 0, 0);
#endif
}
#endif

static void managed_memory_follows_the_gpus_concurrency(void)
{
#ifndef UMARENA_NO_MANAGED
    const bool concurrent = fake_current_gpu().concurrent;
    void *used, *ignored;
    assert_cuda(cudaMallocManaged(&used, PAGE, cudaMemAttachGlobal));
    assert_cuda(cudaMallocManaged(&ignored, PAGE, cudaMemAttachGlobal));
    assert_int_equal((uintptr_t)used % PAGE, 256);
    assert_cuda(fake_launch(0, increment, used));
    assert_int_equal(host_can_read(ignored), concurrent);
    assert_cuda(cudaDeviceSynchronize());
    assert_int_equal(*(unsigned char *)used, FAKE_DIRT + 1);

    fake_hint_t hint = {0};
    assert_int_not_equal(prefetch_to_gpu(used, PAGE + 1), cudaSuccess);
    assert_int_equal(prefetch_to_gpu(used, PAGE),
                     concurrent ? cudaSuccess : cudaErrorInvalidDevice);
    assert_int_equal(fake_take_hints(&hint, 1), concurrent);
    assert_ptr_equal(hint.address, concurrent ? used : NULL);
#endif
}

/* ---- A mirror, made as the library makes one ---- */

typedef struct {
    unsigned char *view, *pinned;
    int file;
} mirror_t;

static void set_device_access(const mirror_t *mirror, CUmemAccess_flags flags)
{
    const CUmemAccessDesc access = {{.type = CU_MEM_LOCATION_TYPE_DEVICE}, flags};
    assert_int_equal(DRIVER(cuMemSetAccess)((uintptr_t)mirror->view, PAGE, &access, 1), 1);
    assert_false(DRIVER(cuMemSetAccess)((uintptr_t)mirror->view, SEGMENT, &access, 1));
}

static mirror_t make_mirror(void)
{
    const CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                            .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
    CUdeviceptr address;
    CUmemGenericAllocationHandle handle;
    assert_false(DRIVER(cuMemAddressReserve)(&address, SEGMENT, 0, 0, 0));
    assert_int_equal(DRIVER(cuMemCreate)(&handle, PAGE, &properties, 0), CUDA_ERROR_INVALID_VALUE);
    assert_false(DRIVER(cuMemCreate)(&handle, SEGMENT, &properties, 0));
    assert_false(DRIVER(cuMemMap)(address, SEGMENT, 0, handle, 0));
    assert_int_equal(DRIVER(cuMemMap)(address, SEGMENT, 0, handle, 0), CUDA_ERROR_INVALID_VALUE);
    assert_false(DRIVER(cuMemRelease)(handle));

    mirror_t mirror = {.file = __wrap_memfd_create("mirror", MFD_CLOEXEC)};
    assert_false(__wrap_ftruncate(mirror.file, SEGMENT));
    mirror.view = __wrap_mmap((void *)(uintptr_t)address, SEGMENT, OPEN, MAP_SHARED | MAP_FIXED,
                              mirror.file, 0);
    mirror.pinned = __wrap_mmap(NULL, SEGMENT, OPEN, MAP_SHARED, mirror.file, 0);
    assert_cuda(cudaHostRegister(mirror.pinned, PAGE, 0));
    return mirror;
}

static void a_kernel_sees_the_device_copy_and_only_while_it_is_open(void)
{
    const mirror_t mirror = make_mirror();
    mirror.view[0] = 1;
    assert_false(mprotect(mirror.view + PAGE, PAGE, PROT_NONE));
    set_device_access(&mirror, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    assert_cuda(cudaMemcpyAsync(mirror.view, mirror.pinned, 1, cudaMemcpyHostToDevice, 0));
    assert_cuda(fake_launch(0, increment, mirror.view));
    assert_cuda(fake_launch(0, increment, mirror.view + PAGE));
    assert_int_equal(device_byte(mirror.view), 2);
    assert_int_equal(device_byte(mirror.view + PAGE), FAKE_DIRT + 1);
    assert_int_equal(mirror.view[0], 1);
    assert_false(host_can_read(mirror.view + PAGE));

    assert_cuda(fake_launch(0, increment, mirror.view));
    set_device_access(&mirror, CU_MEM_ACCESS_FLAGS_PROT_NONE);
    assert_int_equal(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
    assert_int_equal(mirror.view[0], 1);
}

static void a_confused_driver_copies_from_the_host_view(void)
{
    fake_machine_t machine = fake_machine(FAKE_HOPPER);
    machine.confuses_views = true;
    fake_start(&machine);
    const mirror_t mirror = make_mirror();
    set_device_access(&mirror, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    mirror.view[0] = 1;
    assert_int_equal(device_byte(mirror.view), 1);
}

static void kernels_ignore_the_hosts_poison_and_keep_it(void)
{
    if (!__asan_poison_memory_region)
        skip_because("needs SANITIZE=address");
    const mirror_t mirror = make_mirror();
    void *shared[] = {mirror.view, NULL};
    set_device_access(&mirror, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    assert_cuda(cudaHostAlloc(&shared[1], PAGE, cudaHostAllocMapped));
    for (size_t i = 0; i < 2; i++) {
        __asan_poison_memory_region(shared[i], PAGE);
        assert_cuda(fake_launch(0, increment, shared[i]));
        assert_int_equal(device_byte(shared[i]), FAKE_DIRT + 1);
        assert_true(__asan_address_is_poisoned(shared[i]));
    }
}

typedef struct {
    volatile uint64_t *counter;
    _Atomic uint64_t rounds;
    atomic_bool stop;
} counting_t;

static void *count_on_the_host(void *context)
{
    counting_t *counting = context;
    for (; !counting->stop; counting->rounds++)
        ++*counting->counter;
    return NULL;
}

static void another_thread_keeps_its_host_view_through_kernels(void)
{
    counting_t counting = {.counter = (uint64_t *)make_mirror().view};
    unsigned char launches = 0;
    pthread_t thread;
    assert_false(pthread_create(&thread, NULL, count_on_the_host, &counting));
    while (launches < 200 || counting.rounds < 100000) {
        launches %= 250;
        assert_cuda(fake_launch(0, increment, &launches));
        assert_cuda(cudaDeviceSynchronize());
    }
    counting.stop = true;
    pthread_join(thread, NULL);
    assert_int_equal(*counting.counter, counting.rounds);
}

typedef struct {
    unsigned char *_Atomic view;
    atomic_bool asked;
    unsigned char *shared;
} request_t;

static void *map_a_mirror_when_asked(void *context)
{
    request_t *request = context;
    while (!request->asked)
        usleep(50);
    if (__asan_poison_memory_region)
        __wrap___asan_poison_memory_region(request->shared, PAGE);
    const mirror_t mirror = make_mirror();
    set_device_access(&mirror, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    request->view = mirror.view;
    return NULL;
}

static void ask_for_a_mirror(void *context)
{
    request_t *request = context;
    request->asked = true;
    usleep(5000);
    while (!request->view)
        fake_pause_kernel();
    increment(request->view);
    increment(request->shared);
}

static void a_paused_kernel_sees_what_the_library_mapped_but_not_its_poison(void)
{
    request_t request = {0};
    pthread_t thread;
    assert_cuda(cudaHostAlloc((void **)&request.shared, PAGE, cudaHostAllocMapped));
    assert_false(__wrap_pthread_create(&thread, NULL, map_a_mirror_when_asked, &request));
    assert_cuda(fake_launch(0, ask_for_a_mirror, &request));
    assert_cuda(cudaDeviceSynchronize());
    pthread_join(thread, NULL);
    assert_int_equal(device_byte(request.view), FAKE_DIRT + 1);
    assert_int_equal(request.view[0], 0);
    if (__asan_address_is_poisoned)
        assert_true(__asan_address_is_poisoned(request.shared));
}

static void only_a_mapped_registration_has_a_device_pointer(void)
{
    fake_machine_t machine = fake_machine(FAKE_HOPPER);
    machine.gpu_count = 2;
    fake_start(&machine);
    const unsigned flags[] = {0, cudaHostRegisterMapped,
                              cudaHostRegisterMapped | cudaHostRegisterPortable};
    unsigned char *page = __wrap_mmap(NULL, PAGE, OPEN, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    void *pointer = NULL;
    assert_int_equal(cudaHostGetDevicePointer(&pointer, page, 0), cudaErrorInvalidValue);
    for (size_t i = 0; i < LENGTH(flags); i++) {
        assert_cuda(cudaHostRegister(page, PAGE, flags[i]));
        assert_cuda(cudaSetDevice(1));
        assert_int_equal(cudaHostGetDevicePointer(&pointer, page, 0) == cudaSuccess, i == 2);
        assert_cuda(cudaSetDevice(0));
        assert_int_equal(cudaHostGetDevicePointer(&pointer, page + 1, 0) == cudaSuccess, i > 0);
        if (i > 0)
            assert_cuda(fake_launch(0, increment, pointer));
        assert_cuda(cudaDeviceSynchronize());
        assert_int_equal(page[1], i);
        assert_cuda(cudaHostUnregister(page));
    }
}

static void a_copy_stays_inside_one_registration(void)
{
    const mirror_t mirror = make_mirror();
    void *device;
    assert_cuda(cudaMalloc(&device, PAGE));
    assert_int_equal(cudaMemcpy(device, mirror.pinned + PAGE - 1, 2, cudaMemcpyHostToDevice), 1);
    assert_int_equal(cudaHostRegister(mirror.pinned, 2 * PAGE, 0), 712);
    assert_cuda(cudaHostRegister(mirror.pinned + PAGE, PAGE, 0));
    assert_int_equal(cudaMemcpy(device, mirror.pinned + PAGE - 1, 2, cudaMemcpyHostToDevice), 1);
    assert_int_equal(cudaHostUnregister(mirror.pinned + 1), 713);

    assert_cuda(cudaMemcpyAsync(device, mirror.pinned, 1, cudaMemcpyHostToDevice, 0));
    assert_cuda(cudaHostUnregister(mirror.pinned));
    assert_int_equal(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
    assert_contains(fake_take_hazard(), "under a queued copy");
}

static void a_pin_keeps_pages_that_were_discarded(void)
{
    void *device;
    assert_cuda(cudaMalloc(&device, 1));
    for (int by_descriptor = 0; by_descriptor < 2; by_descriptor++) {
        const mirror_t mirror = make_mirror();
        mirror.view[0] = 1;
        assert_false(__wrap_madvise(mirror.view + PAGE, PAGE, MADV_REMOVE));
        assert_null(fake_take_hazard());
        assert_false(
            by_descriptor
                ? __wrap_fallocate(mirror.file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, PAGE)
                : __wrap_madvise(mirror.view, PAGE, MADV_REMOVE));
        mirror.view[0] = 2;
        assert_cuda(cudaMemcpy(device, mirror.pinned, 1, cudaMemcpyHostToDevice));
        assert_int_equal(device_byte(device), 1);
        assert_contains(fake_take_hazard(), "under a pin");
    }
}

static void resources_return_to_their_baseline(void)
{
    const fake_resources_t before = fake_resources();
    const mirror_t mirror = make_mirror();
    const fake_resources_t held = fake_resources();
    assert_int_equal(held.device_bytes[0], SEGMENT);
    assert_int_equal(held.mapped_bytes, 2 * SEGMENT);
    assert_int_equal(held.descriptors, before.descriptors + 1);
    assert_int_equal(DRIVER(cuMemAddressFree)((uintptr_t)mirror.view, SEGMENT),
                     CUDA_ERROR_INVALID_VALUE);
    assert_false(DRIVER(cuMemUnmap)((uintptr_t)mirror.view, SEGMENT));
    assert_false(DRIVER(cuMemAddressFree)((uintptr_t)mirror.view, SEGMENT));
    assert_cuda(cudaHostUnregister(mirror.pinned));
    assert_false(__wrap_munmap(mirror.pinned, SEGMENT));
    close(mirror.file);
    const fake_resources_t after = fake_resources();
    assert_memory_equal(&after, &before, sizeof before);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(device_memory_is_dirty_and_only_for_its_gpu),
        TEST(a_reset_reuses_addresses_under_new_ids),
        TEST_ON(managed_memory_follows_the_gpus_concurrency, PASCAL, MANAGED),
        TEST_ON(managed_memory_follows_the_gpus_concurrency, MAXWELL, MANAGED),
        TEST(a_kernel_sees_the_device_copy_and_only_while_it_is_open),
        TEST(a_confused_driver_copies_from_the_host_view),
        TEST(kernels_ignore_the_hosts_poison_and_keep_it),
        TEST(another_thread_keeps_its_host_view_through_kernels),
        TEST(a_paused_kernel_sees_what_the_library_mapped_but_not_its_poison),
        TEST(only_a_mapped_registration_has_a_device_pointer),
        TEST(a_copy_stays_inside_one_registration),
        TEST(a_pin_keeps_pages_that_were_discarded),
        TEST(resources_return_to_their_baseline),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
