/* The fake orders, refuses and fails calls as its header says. */
#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "support/support.h"
#include "system_calls.h"

static void increment(void *count)
{
    ++*(int *)count;
}

static cudaStream_t make_stream(unsigned flags)
{
    cudaStream_t stream;
    assert_cuda(cudaStreamCreateWithFlags(&stream, flags));
    return stream;
}

static void a_wait_runs_only_what_it_depends_on(void)
{
    cudaStream_t first = make_stream(cudaStreamNonBlocking),
                 second = make_stream(cudaStreamNonBlocking);
    cudaEvent_t event;
    int runs = 0;
    assert_cuda(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    assert_cuda(fake_launch(first, increment, &runs));
    assert_cuda(cudaEventRecord(event, first));
    assert_cuda(fake_launch(first, increment, &runs));
    assert_cuda(cudaStreamSynchronize(second));
    assert_cuda(cudaStreamSynchronize(0));
    assert_int_equal(runs, 0);
    assert_cuda(cudaStreamWaitEvent(second, event, 0));
    assert_cuda(cudaStreamSynchronize(second));
    assert_int_equal(runs, 1);

    assert_cuda(cudaStreamDestroy(first));
    assert_int_equal(cudaStreamSynchronize(first), cudaErrorInvalidResourceHandle);
    assert_non_null(fake_take_hazard());
    assert_cuda(cudaDeviceSynchronize());
    assert_int_equal(runs, 2);
}

static void the_legacy_stream_and_blocking_streams_wait_for_each_other(void)
{
    cudaStream_t blocking = make_stream(0);
    int runs = 0;
    assert_cuda(fake_launch(cudaStreamPerThread, increment, &runs));
    assert_cuda(fake_launch(blocking, increment, &runs));
    assert_cuda(cudaStreamSynchronize(blocking));
    assert_int_equal(runs, 1);
    assert_cuda(fake_launch(0, increment, &runs));
    assert_cuda(fake_launch(blocking, increment, &runs));
    assert_cuda(cudaStreamSynchronize(blocking));
    assert_int_equal(runs, 4);
}

static void a_stall_holds_up_an_eager_machine(void)
{
    fake_machine_t machine = fake_machine(FAKE_HOPPER);
    machine.eager = true;
    fake_start(&machine);
    cudaStream_t stream = make_stream(0);
    int runs = 0;
    assert_cuda(fake_launch(stream, increment, &runs));
    fake_stall(stream, true);
    assert_cuda(fake_launch(stream, increment, &runs));
    assert_cuda(fake_launch(0, increment, &runs));
    assert_int_equal(runs, 1);
    assert_int_equal(fake_pending(0), 1);
    assert_cuda(cudaStreamSynchronize(0));
    assert_int_equal(runs, 3);
    assert_int_equal(fake_activity().stalled_waits, 1);
}

static void only_a_pageable_source_is_read_at_once(void)
{
    char pageable = 1, result[2], *device, *pinned;
    assert_cuda(cudaMalloc((void **)&device, 2));
    assert_cuda(cudaHostAlloc((void **)&pinned, 1, cudaHostAllocMapped));
    *pinned = 1;
    assert_cuda(cudaMemcpyAsync(device, &pageable, 1, cudaMemcpyHostToDevice, 0));
    assert_cuda(cudaMemcpyAsync(device + 1, pinned, 1, cudaMemcpyHostToDevice, 0));
    pageable = *pinned = 2;
    assert_cuda(cudaMemcpyAsync(result, device, 2, cudaMemcpyDeviceToHost, 0));
    assert_memory_equal(result, "\1\2", 2);
}

static void capture_forbids_unsafe_calls_unless_relaxed(void)
{
    cudaStream_t stream = make_stream(0);
    enum cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    enum cudaStreamCaptureStatus status;
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    void *memory;
    int runs = 0;
    assert_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    assert_cuda(fake_launch(stream, increment, &runs));
    assert_int_equal(cudaStreamIsCapturing(0, &status), cudaErrorStreamCaptureImplicit);
    assert_cuda(cudaThreadExchangeStreamCaptureMode(&mode));
    assert_cuda(cudaMalloc(&memory, 1));
    assert_cuda(cudaThreadExchangeStreamCaptureMode(&mode));
    assert_cuda(cudaStreamEndCapture(stream, &graph));
    assert_cuda(cudaGraphInstantiateWithFlags(&executable, graph, 0));
    assert_cuda(cudaGraphDestroy(graph));
    for (int i = 0; i < 3; i++)
        assert_cuda(cudaGraphLaunch(executable, stream));
    assert_cuda(cudaGraphExecDestroy(executable));
    assert_cuda(cudaDeviceSynchronize());
    assert_int_equal(runs, 3);

    assert_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    assert_int_equal(cudaFree(memory), cudaErrorStreamCaptureUnsupported);
    assert_int_equal(cudaStreamEndCapture(stream, &graph), cudaErrorStreamCaptureInvalidated);
}

static void streams_and_events_belong_to_one_gpu(void)
{
    fake_machine_t machine = fake_machine(FAKE_PASCAL);
    machine.gpu_count = 2;
    fake_start(&machine);
    cudaStream_t stream = make_stream(0);
    cudaEvent_t event;
    assert_int_equal(cudaSetDevice(2), cudaErrorInvalidDevice);
    assert_cuda(cudaSetDevice(1));
    assert_cuda(cudaEventCreateWithFlags(&event, 0));
    assert_int_equal(cudaEventRecord(event, stream), cudaErrorInvalidResourceHandle);
    assert_int_equal(fake_launch(stream, increment, NULL), cudaErrorInvalidResourceHandle);
}

static void a_machine_without_a_gpu_says_why(void)
{
    const cudaError_t expected = fake_machine(test_profile()).start_error;
    int count = -1;
    assert_int_not_equal(expected, cudaSuccess);
    assert_int_equal(cudaGetDeviceCount(&count), expected);
    assert_int_equal(count, -1);
    assert_int_equal(cudaGetLastError(), expected);
    assert_int_equal(cudaGetLastError(), expected == cudaErrorNoDevice ? cudaSuccess : expected);
}

static void exit_with_cudas_answer(void *context)
{
    (void)context;
    exit((int)cudaFree(NULL));
}

static void a_child_forked_after_the_first_call_gets_error_3(void)
{
    assert_int_equal(run_in_child(exit_with_cudas_answer, NULL).exit_status, 0);
    assert_cuda(cudaFree(NULL));
    assert_int_equal(run_in_child(exit_with_cudas_answer, NULL).exit_status, 3);
}

static void the_nth_call_fails_once(void)
{
    void *memory = NULL;
    fake_fail_nth(FAKE_CUDA_CALLS | FAKE_SYSTEM_CALLS, 2);
    assert_cuda(cudaMalloc(&memory, 1));
    assert_cuda(cudaFree(memory));
    fake_pause_faults(true);
    assert_cuda(cudaDeviceSynchronize());
    fake_pause_faults(false);
    assert_null(__wrap_malloc(1));
    assert_int_equal(errno, ENOMEM);
    assert_cuda(cudaMalloc(&memory, 1));
    assert_string_equal(fake_stop_failing(), "malloc");

    fake_fail_call("cudaMalloc", 0, cudaErrorUnknown);
    assert_int_equal(cudaMalloc(&memory, 1), cudaErrorUnknown);
    assert_int_equal(cudaMalloc(&memory, 1), cudaErrorUnknown);
    assert_int_equal(cudaPeekAtLastError(), cudaErrorUnknown);
    assert_int_equal(cudaGetLastError(), cudaErrorUnknown);
    assert_cuda(cudaGetLastError());
    assert_int_equal(fake_calls("cudaMalloc"), 4);
}

/* ---- A paused kernel, and the library's threads ---- */

typedef struct {
    cudaStream_t stream;
    atomic_int started, ended;
    atomic_bool may_end;
} slow_kernel_t;

static void pause_until_told(void *context)
{
    slow_kernel_t *slow = context;
    slow->started++;
    while (!slow->may_end)
        fake_pause_kernel();
    for (int i = 0; i < 50; i++)
        fake_pause_kernel();
    slow->ended++;
}

static void *launch_and_wait(void *context)
{
    slow_kernel_t *slow = context;
    assert_cuda(fake_launch(slow->stream, pause_until_told, slow));
    return (void *)(uintptr_t)cudaStreamSynchronize(slow->stream);
}

static void only_what_needs_the_gpu_waits_for_a_paused_kernel(void)
{
    enum { ITS_STREAM, AN_EVENT, ANOTHER_KERNEL, THE_DEVICE, A_RESET, A_CRASH, WAYS };
    for (int way = 0; way < WAYS; way++) {
        slow_kernel_t slow = {.stream = make_stream(cudaStreamNonBlocking)};
        cudaStream_t other = make_stream(cudaStreamNonBlocking);
        cudaEvent_t event;
        pthread_t thread;
        void *memory, *result;
        int runs = 0;
        assert_false(pthread_create(&thread, NULL, launch_and_wait, &slow));
        while (!slow.started)
            usleep(50);
        assert_cuda(cudaMalloc(&memory, 1));
        assert_cuda(cudaMemsetAsync(memory, 0, 1, other));
        assert_cuda(cudaStreamSynchronize(other));
        assert_cuda(cudaEventCreateWithFlags(&event, 0));
        assert_cuda(cudaEventRecord(event, slow.stream));
        assert_cuda(way == AN_EVENT ? cudaStreamWaitEvent(other, event, 0)
                                    : fake_launch(other, increment, &runs));
        fake_run_ready();
        assert_int_equal(runs, 0);

        slow.may_end = true;
        if (way == A_CRASH)
            fake_crash(cudaErrorAssert);
        else if (way >= THE_DEVICE)
            assert_cuda(way == A_RESET ? cudaDeviceReset() : cudaDeviceSynchronize());
        else
            assert_cuda(cudaStreamSynchronize(way == ITS_STREAM ? slow.stream : other));
        assert_int_equal(slow.ended, 1);
        assert_int_equal(runs, way == ANOTHER_KERNEL || way == THE_DEVICE);
        pthread_join(thread, &result);
        assert_int_equal((uintptr_t)result, way == A_CRASH ? cudaErrorAssert : cudaSuccess);
        assert_int_equal(slow.started, 1);
        fake_reset(FAKE_HOPPER);
    }
}

static void *allocate_as_the_library(void *error)
{
    void *memory;
    assert_int_equal(fake_library_threads(NULL), 1);
    *(cudaError_t *)error = cudaMalloc(&memory, 1);
    return NULL;
}

static void plans_reach_the_librarys_threads(void)
{
    pthread_t thread;
    cudaError_t error = cudaSuccess;
    fake_fail_nth(FAKE_SYSTEM_CALLS, 1);
    assert_int_equal(__wrap_pthread_create(&thread, NULL, allocate_as_the_library, &error), EAGAIN);
    assert_string_equal(fake_stop_failing(), "pthread_create");
    assert_int_equal(fake_library_threads(NULL), 0);

    fake_fail_nth(FAKE_CUDA_CALLS, 1);
    fake_pause_faults(true);
    assert_false(__wrap_pthread_create(&thread, NULL, allocate_as_the_library, &error));
    pthread_join(thread, NULL);
    assert_int_equal(error, cudaErrorMemoryAllocation);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_wait_runs_only_what_it_depends_on),
        TEST(the_legacy_stream_and_blocking_streams_wait_for_each_other),
        TEST(a_stall_holds_up_an_eager_machine),
        TEST(only_a_pageable_source_is_read_at_once),
        TEST(capture_forbids_unsafe_calls_unless_relaxed),
        TEST(streams_and_events_belong_to_one_gpu),
        TEST_ON(a_machine_without_a_gpu_says_why, NO_DRIVER, AUTO),
        TEST_ON(a_machine_without_a_gpu_says_why, NO_DEVICE, AUTO),
        TEST_ON(a_machine_without_a_gpu_says_why, STUB, AUTO),
        TEST(a_child_forked_after_the_first_call_gets_error_3),
        TEST(the_nth_call_fails_once),
        TEST(only_what_needs_the_gpu_waits_for_a_paused_kernel),
        TEST(plans_reach_the_librarys_threads),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
