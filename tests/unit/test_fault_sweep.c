/* Takes an arena through its whole life again and again, and each time fails another one of the
 * CUDA and system calls that it makes. A debug or incremental mirror's life is the slowest, so it
 * has only every fifth call of each function failed, unless TEST_EVERY_FAULT is set. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "batch.h"
#include "resources.h"

/* These can run out of memory, which the library answers by asking for less. */
static const char acquiring[] =
    "mmap mremap mprotect cudaMalloc cudaMallocManaged cudaHostAlloc cudaHostRegister "
    "cudaStreamCreateWithFlags cuMemAddressReserve cuMemCreate cuMemMap cuMemSetAccess";

static const char every_call[] =
    "malloc aligned_alloc calloc realloc mmap mremap munmap mprotect madvise memfd_create "
    "ftruncate "
    "pthread_create cudaHostGetDevicePointer fallocate cudaGetDeviceCount cudaGetDevice "
    "cudaDeviceGetAttribute cudaDeviceGetLimit cudaDeviceSynchronize "
    "cudaStreamCreateWithFlags cudaStreamDestroy cudaStreamSynchronize cudaStreamWaitEvent "
    "cudaStreamIsCapturing cudaEventCreateWithFlags cudaEventRecord cudaEventSynchronize "
    "cudaEventDestroy cudaMalloc cudaMallocManaged cudaHostAlloc cudaHostRegister cudaFree "
    "cudaFreeHost cudaHostUnregister cudaMemcpy cudaMemcpyAsync cudaMemsetAsync "
    "cudaMemPrefetchAsync cudaMemAdvise cudaGetDriverEntryPoint cuDeviceGet cuDeviceGetAttribute "
    "cuDeviceGetName cuDeviceTotalMem cuPointerGetAttribute cuMemGetAllocationGranularity "
    "cuMemAddressReserve cuMemCreate cuMemMap cuMemSetAccess cuMemAddressFree cuMemRelease "
    "cuMemUnmap cuMemcpyBatchAsync ioctl cuModuleLoadData cuModuleGetFunction cuModuleUnload "
    "cuLaunchKernel cudaPointerGetAttributes cudaMemDiscardBatchAsync "
    "cuCtxGetCurrent cuDevicePrimaryCtxRetain cuCtxRecordEvent cuStreamGetId cudaStreamQuery "
    "cudaEventQuery";

enum { HOST_SMALL, HOST_RUN, KERNEL_SMALL, KERNEL_RUN, BATCHES };
enum { LARGE_BYTES = 34 << 16, STAMPED_BYTES = 70000, NOTE_BYTES = 100, FAULT_TEXT = 96 };

typedef struct {
    const char *call;
    size_t nth;
    bool out_of_memory;
} fault_t;

typedef struct {
    fault_t fault;
    unsigned flags;
    bool first_creation_only; /* in a new process, for what the library does only once */
    bool reached, reported;

    arena_t *arena;
    cudaStream_t stream;
    batch_t *batches[BATCHES];
    bool live[BATCHES];
    void *large;
    void *note; /* arena_write's target */
    size_t note_seed;
    void *late, *temporary;
    size_t temporary_bytes;
} life_t;

static char fault_text[FAULT_TEXT];

static void name_the_fault(int signal_number)
{
    (void)!write(STDOUT_FILENO, fault_text, strlen(fault_text));
    signal(signal_number, SIG_DFL);
}

static bool is_cuda(const fault_t *fault)
{
    return strncmp(fault->call, "cu", 2) == 0;
}

static int error_of(const fault_t *fault)
{
    if (is_cuda(fault))
        return fault->out_of_memory ? cudaErrorMemoryAllocation : cudaErrorNotSupported;
    return fault->out_of_memory || strstr(fault->call, "alloc") ? ENOMEM : EIO;
}

static arena_status_t status_of(const fault_t *fault)
{
    if (error_of(fault) == (is_cuda(fault) ? cudaErrorMemoryAllocation : ENOMEM))
        return ARENA_ERR_OUT_OF_MEMORY;
    return is_cuda(fault) ? ARENA_ERR_CUDA : ARENA_ERR_SYSTEM;
}

/* ---- What must hold after a failed call ---- */

static void assert_owner_has(const life_t *life, const void *block, size_t size, size_t seed)
{
    static uint8_t copy[STAMPED_BYTES];
    assert_ok(arena_read(life->arena, copy, block, size, life->stream));
    assert_true(is_stamped(copy, size, seed));
    if (arena_owner(life->arena) != ARENA_ON_DEVICE)
        assert_true(is_stamped(block, size, seed));
}

static size_t verify_blocks(const life_t *life)
{
    size_t blocks =
        (size_t)(life->large != NULL) + (life->note != NULL) + (life->temporary != NULL);
    for (size_t i = 0; i < BATCHES; i++) {
        const batch_t *batch = life->batches[i];
        for (size_t k = 0; life->live[i] && k < batch->count; k++, blocks++)
            assert_owner_has(life, batch->blocks[k], batch->size, batch->seed + k);
    }
    if (life->large)
        assert_owner_has(life, life->large, STAMPED_BYTES, 0);
    if (life->late)
        assert_owner_has(life, life->late, NOTE_BYTES, 1);
    return blocks + (life->late != NULL);
}

static void assert_cause_is_reported(life_t *life, arena_status_t status)
{
    char cause[32];
    life->reached = life->reported = fake_stop_failing() != NULL;
    if (!life->reached)
        fail_msg("a call failed with no fault: %s", arena_last_error());
    snprintf(cause, sizeof cause, "%s error %d ", is_cuda(&life->fault) ? "CUDA" : "system",
             error_of(&life->fault));
    assert_contains(arena_last_error(), cause);
    assert_status(status, status_of(&life->fault));
    assert_cuda(cudaPeekAtLastError());
}

typedef arena_status_t (*step_t)(life_t *life);

static arena_status_t reset(life_t *life)
{
    return arena_reset(life->arena);
}

/* Faults are live only in here. */
static void attempt(life_t *life, step_t step)
{
    const arena_side_t owner = life->arena ? arena_owner(life->arena) : ARENA_ON_HOST;
    fake_pause_faults(false);
    const arena_status_t status = step(life);
    fake_pause_faults(true);
    if (!status)
        return;
    assert_cause_is_reported(life, status);
    if (life->arena) {
        assert_ok(arena_check(life->arena));
        /* A reset may fail after it has freed the blocks. */
        if (step != reset || stats_of(life->arena).live_blocks) {
            const size_t blocks = verify_blocks(life);
            assert_int_equal(stats_of(life->arena).live_blocks, blocks);
            assert_int_equal(arena_owner(life->arena), owner);
        }
    }
    assert_ok(step(life));
}

/* ---- The steps ---- */

static arena_status_t status_from_errno(const life_t *life, const void *result)
{
    if (result)
        return ARENA_OK;
    if (errno == ENOMEM)
        return ARENA_ERR_OUT_OF_MEMORY;
    assert_int_equal(errno, EIO);
    return life->fault.call && is_cuda(&life->fault) ? ARENA_ERR_CUDA : ARENA_ERR_SYSTEM;
}

static arena_status_t create(life_t *life)
{
    life->arena = arena_create(&(arena_options_t){.backend = test_backend(),
                                                  .max_bytes = 14 * MIB,
                                                  .kernel_bytes = 512 * KIB,
                                                  .flags = life->flags});
    return status_from_errno(life, life->arena);
}

static arena_status_t allocate_note(life_t *life)
{
    life->note = stamp(arena_alloc(life->arena, NOTE_BYTES), NOTE_BYTES, life->note_seed);
    return status_from_errno(life, life->note);
}

static arena_status_t allocate_large(life_t *life)
{
    life->large = stamp(arena_alloc(life->arena, STAMPED_BYTES), STAMPED_BYTES, 0);
    return status_from_errno(life, life->large);
}

static arena_status_t allocate_late(life_t *life)
{
    arena_use(life->arena);
    life->late = stamp(umarena_malloc(NOTE_BYTES), NOTE_BYTES, 1);
    return status_from_errno(life, life->late);
}

static arena_status_t take_temporary(life_t *life)
{
    life->temporary = arena_alloc_async(life->arena, life->temporary_bytes, life->stream);
    return status_from_errno(life, life->temporary);
}

static arena_status_t give_temporary(life_t *life)
{
    const arena_status_t status = arena_free_async(life->arena, life->temporary, life->stream);
    if (!status)
        life->temporary = NULL;
    return status;
}

static arena_status_t grow(life_t *life)
{
    void *grown = arena_realloc(life->arena, life->large, LARGE_BYTES);
    life->large = grown ? grown : life->large;
    return status_from_errno(life, grown);
}

static arena_status_t promise(life_t *life)
{
    return arena_promise(life->arena, life->large, ARENA_KERNELS_ONLY_READ);
}

static arena_status_t advise(life_t *life)
{
    return arena_advise(life->arena, NULL, 0, ARENA_ACCESSED_BY_DEVICE);
}

static arena_status_t to_device(life_t *life)
{
    return arena_to_device(life->arena, life->stream);
}

static arena_status_t to_host(life_t *life)
{
    return arena_to_host(life->arena, life->stream);
}

static arena_status_t share(life_t *life)
{
    return arena_share(life->arena, life->stream);
}

static arena_status_t sync_arena(life_t *life)
{
    return arena_sync(life->arena, life->stream);
}

static arena_status_t reserve(life_t *life)
{
    return arena_reserve(life->arena, 2 * MIB);
}

static arena_status_t trim(life_t *life)
{
    return arena_trim(life->arena);
}

static arena_status_t write_note(life_t *life)
{
    uint8_t note[NOTE_BYTES];
    stamp(note, sizeof note, ++life->note_seed);
    return arena_write(life->arena, life->note, note, sizeof note, life->stream);
}

static arena_status_t read_note(life_t *life)
{
    uint8_t note[NOTE_BYTES] = {0};
    const arena_status_t status = arena_read(life->arena, note, life->note, NOTE_BYTES, 0);
    assert_true(status || is_stamped(note, sizeof note, life->note_seed));
    return status;
}

static arena_status_t copy_note(life_t *life)
{
    uint8_t note[NOTE_BYTES];
    stamp(note, sizeof note, ++life->note_seed);
    return arena_copy(life->note, note, sizeof note, life->stream);
}

/* ---- One life ---- */

static void act(life_t *life, size_t which, action_t action)
{
    batch_t *batch = life->batches[which];
    batch->arena = life->arena;
    if (arena_owner(life->arena) == ARENA_ON_HOST) {
        on_host(batch, action);
    } else if (arena_device(life->arena) >= 0) {
        launch_action(batch, action, life->stream);
        assert_cuda(cudaStreamSynchronize(life->stream));
        finish_action(batch);
    } else {
        return;
    }
    life->live[which] = action != FREE;
}

static void use_temporary(life_t *life, size_t bytes)
{
    life->temporary_bytes = bytes;
    attempt(life, take_temporary);
    attempt(life, give_temporary);
}

static void visit_the_gpu(life_t *life)
{
    attempt(life, to_device);
    act(life, HOST_RUN, RESTAMP);
    act(life, HOST_SMALL, FREE);
    act(life, KERNEL_SMALL, ALLOCATE);
    attempt(life, write_note);
    attempt(life, copy_note);
    attempt(life, read_note);
    attempt(life, allocate_late);
    use_temporary(life, 20000);
    use_temporary(life, 200000);
    attempt(life, share);
    attempt(life, to_device);
    attempt(life, sync_arena);
    attempt(life, reserve);
    act(life, KERNEL_RUN, ALLOCATE);
    attempt(life, to_host);
    assert_true(is_stamped(life->note, NOTE_BYTES, life->note_seed));
}

static void use_arena(life_t *life)
{
    attempt(life, advise);
    attempt(life, allocate_note);
    attempt(life, allocate_large);
    act(life, HOST_SMALL, ALLOCATE);
    act(life, HOST_RUN, ALLOCATE);
    attempt(life, grow);
    /* It stays in the new segment, and a life stays cheap. */
    life->large = arena_realloc(life->arena, life->large, STAMPED_BYTES);
    attempt(life, promise);
    use_temporary(life, 300);
    visit_the_gpu(life);
    attempt(life, share);
    attempt(life, to_host);
    verify_blocks(life);

    if (life->live[KERNEL_SMALL])
        act(life, KERNEL_SMALL, FREE);
    /* The trim goes round the large block, and the temporary needs what it gave back. */
    attempt(life, trim);
    attempt(life, to_device);
    use_temporary(life, 2 * MIB);
    act(life, HOST_RUN, RESTAMP);
    act(life, KERNEL_SMALL, ALLOCATE);
    assert_int_equal(stats_of(life->arena).live_blocks, verify_blocks(life));
    attempt(life, reset);

    memset(life->live, 0, sizeof life->live);
    life->note = life->late = life->large = NULL;
    assert_int_equal(stats_of(life->arena).live_blocks, 0);
    attempt(life, trim);
    attempt(life, to_device);
    act(life, KERNEL_RUN, ALLOCATE);
    assert_int_equal(stats_of(life->arena).live_blocks, verify_blocks(life));
    assert_ok(arena_check(life->arena));
}

static bool failed(const life_t *life, const char *call)
{
    return life->reached && strcmp(life->fault.call, call) == 0;
}

/* Adds to what is expected the one object that a failed release may have left. */
static void allow_for_failed_release(const life_t *life, fake_resources_t *expected)
{
    const fake_resources_t held = held_resources();
    if (failed(life, "munmap"))
        expected->mapped_bytes = held.mapped_bytes;
    if (failed(life, "cudaStreamDestroy"))
        expected->streams += held.streams > expected->streams;
    if (failed(life, "cudaEventDestroy"))
        expected->events += held.events > expected->events;
    if (failed(life, "cuModuleUnload"))
        expected->modules += held.modules > expected->modules;
    if (failed(life, "cuMemAddressFree"))
        expected->reservations += held.reservations > expected->reservations;
    if (failed(life, "cudaFreeHost") && held.host_allocations > expected->host_allocations) {
        expected->host_allocations++;
        expected->pinned_bytes = held.pinned_bytes;
    }
    if (failed(life, "cudaFree") && held.managed_allocations > expected->managed_allocations) {
        expected->managed_allocations++;
        expected->managed_bytes = held.managed_bytes;
    } else if (failed(life, "cudaFree") && held.device_allocations > expected->device_allocations) {
        expected->device_allocations++;
        expected->device_bytes[0] = held.device_bytes[0];
    }
}

static void live(void *context)
{
    life_t *life = context;
    start_lean_machine();
    fake_pause_faults(true);
    assert_cuda(cudaStreamCreateWithFlags(&life->stream, cudaStreamNonBlocking));
    for (size_t i = 0; i < BATCHES; i++)
        life->batches[i] = i % 2 ? new_batch(NULL, 1, STAMPED_BYTES) : new_batch(NULL, 5, 48);
    fake_resources_t expected = held_resources();

    const fault_t *fault = &life->fault;
    if (fault->call) {
        snprintf(fault_text, sizeof fault_text, "\nthe fault: call %zu of %s gave error %d\n",
                 fault->nth, fault->call, error_of(fault));
        fake_fail_call(fault->call, fault->nth, error_of(fault));
    }
    attempt(life, create);
    if (!life->first_creation_only)
        use_arena(life);
    fake_pause_faults(false);
    arena_destroy(life->arena);
    life->reached |= fake_stop_failing() != NULL;

    if (!fault->call && fake_call_missing_from(every_call))
        fail_msg("every_call lacks %s", fake_call_missing_from(every_call));
    assert_cuda(cudaPeekAtLastError());
    const char *hazard = fake_take_hazard();
    if (hazard)
        fail_msg("%s", hazard);
    if (fault->call)
        allow_for_failed_release(life, &expected);
    assert_resources_are(&expected);
    for (size_t i = 0; i < BATCHES; i++)
        free(life->batches[i]);
}

static void run_life(const life_t *model, life_t *life)
{
    *life = *model;
    if (!life->first_creation_only) {
        live(life);
        return;
    }
    const child_t child = run_in_child(live, life);
    if (child.exit_status != 0)
        fail_msg("%s", child.output);
}

/* Fails each call of each function named, and returns how many faults that makes. */
static size_t fail_each(const char *names, life_t model, life_t *life, size_t *reported)
{
    char name[64];
    size_t injected = 0;
    const bool is_slow =
        test_backend() == ARENA_MIRROR && model.flags & (ARENA_DEBUG | ARENA_INCREMENTAL);
    const size_t step = is_slow && !getenv("TEST_EVERY_FAULT") ? 5 : 1;
    for (int length; sscanf(names, "%63s%n", name, &length) == 1; names += length) {
        model.fault.call = name;
        for (model.fault.nth = 1;; model.fault.nth += step) {
            run_life(&model, life);
            if (!life->reached)
                break;
            injected++;
            *reported += life->reported;
        }
    }
    return injected;
}

static void sweep(life_t model)
{
    life_t *life =
        mmap(NULL, sizeof *life, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_true(life != MAP_FAILED);
    signal(SIGABRT, name_the_fault);
    run_life(&model, life);

    size_t reported = 0;
    const size_t calls = fail_each(every_call, model, life, &reported);
    model.fault.out_of_memory = true;
    const size_t injected = calls + fail_each(acquiring, model, life, &reported);
    printf("%zu faults injected into %zu calls: %zu reported, %zu absorbed\n", injected, calls,
           reported, injected - reported);
    assert_true(reported > 0);
}

static void no_failed_call_costs_a_block(void)
{
    sweep((life_t){.flags = ARENA_UNTRACKED});
}

static void no_failed_call_costs_a_block_of_a_debug_arena(void)
{
    sweep((life_t){.flags = ARENA_DEBUG});
}

static void no_failed_call_costs_a_block_of_an_incremental_arena(void)
{
    sweep((life_t){.flags = ARENA_UNTRACKED | ARENA_INCREMENTAL});
}

static void a_process_survives_any_fault_in_its_first_creation(void)
{
    sweep((life_t){.first_creation_only = true});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_EACH_BACKEND(no_failed_call_costs_a_block),
        TEST_ON(no_failed_call_costs_a_block, PASCAL, AUTO),
        TEST_ON(no_failed_call_costs_a_block_of_a_debug_arena, HOPPER, MIRROR),
        TEST_ON(no_failed_call_costs_a_block_of_a_debug_arena, HOPPER, HOST),
        TEST_ON(no_failed_call_costs_a_block_of_an_incremental_arena, HOPPER, MIRROR),
        TEST_ON(a_process_survives_any_fault_in_its_first_creation, HOPPER, MIRROR),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
