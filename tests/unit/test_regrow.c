/* The backends' own operations, with no arena: alignment, and growing without a copy. */
#include <sys/resource.h>

#include "backend/backend.h"
#include "batch.h"
#include "resources.h"

static uma_choice_t choice;

static uma_memory_t wanted(size_t bytes, size_t alignment)
{
    return (uma_memory_t){.gpu = &choice.gpu, .bytes = bytes, .alignment = alignment};
}

static fake_resources_t choose_backend(void)
{
    start_lean_machine();
    assert_ok(uma_choose_backend(test_backend(), &choice));
    return held_resources();
}

static uma_memory_t stamped_memory(size_t bytes)
{
    uma_memory_t memory = wanted(bytes, 0);
    assert_ok(choice.backend->acquire(&memory));
    stamp(memory.base, bytes, 1);
    return memory;
}

static void move_all(uma_memory_t *memory, arena_side_t to)
{
    size_t moved = 0;
    assert_ok(choice.backend->move(memory, &(uma_range_t){0, memory->bytes}, 1, to, 0, &moved));
    assert_cuda(cudaStreamSynchronize(0));
    assert_int_equal(moved, memory->bytes);
}

/* The stamp, zeroes after it, and on the mirror a device copy that can hold both. */
static void assert_whole(uma_memory_t *memory, size_t stamped)
{
    if (choice.backend->has_two_copies) {
        move_all(memory, ARENA_ON_DEVICE);
        memset(memory->base, 0xEE, memory->bytes);
        move_all(memory, ARENA_ON_HOST);
    }
    assert_true(is_stamped(memory->base, stamped, 1));
    const char *rest = memory->base + stamped;
    const size_t bytes = memory->bytes - stamped;
    assert_true(!bytes || (!*rest && memcmp(rest, rest + 1, bytes - 1) == 0));
}

static void memory_is_aligned_as_asked(void)
{
    const fake_resources_t before = choose_backend();
    static const size_t alignments[] = {0, 64 * KIB, 4 * MIB, 64 * MIB, GIB};
    for (size_t i = 0; i < LENGTH(alignments); i++) {
        uma_memory_t memory = wanted(MIB, alignments[i]);
        assert_ok(choice.backend->acquire(&memory));
        assert_int_equal((uintptr_t)memory.base % (2 * MIB), 0);
        assert_true(!alignments[i] || (uintptr_t)memory.base % alignments[i] == 0);
        assert_true(is_stamped(stamp(memory.base, MIB, i), MIB, i));
        choice.backend->release(&memory, UMA_CONTEXT_ALIVE);
    }
    assert_resources_are(&before);
}

static void memory_grows_again_and_again(void)
{
    const fake_resources_t before = choose_backend();
    uma_memory_t memory = stamped_memory(MIB);
    for (size_t step = 0; step < 24; step++) {
        const size_t alignment = step % 3 ? 2 * MIB : 32 * MIB;
        uma_memory_t larger = wanted(memory.bytes + 17 * UMA_PAGE_BYTES, alignment);
        assert_ok(choice.backend->regrow(&memory, &larger));
        assert_int_equal((uintptr_t)larger.base % alignment, 0);
        assert_whole(&larger, memory.bytes);
        memory = larger;
        stamp(memory.base, memory.bytes, 1);
    }
    choice.backend->release(&memory, UMA_CONTEXT_ALIVE);
    assert_resources_are(&before);
}

static void growing_touches_no_page(void)
{
    choose_backend();
    uma_memory_t memory = stamped_memory(32 * MIB), larger = wanted(40 * MIB, 512 * MIB);
    struct rusage before, after;
    getrusage(RUSAGE_SELF, &before);
    assert_ok(choice.backend->regrow(&memory, &larger));
    getrusage(RUSAGE_SELF, &after);
    /* A copy would take 8,192 faults. The fake and the sanitizers take some hundreds. */
    assert_true(after.ru_minflt - before.ru_minflt < 2048);
    assert_true(is_stamped(larger.base, 32 * MIB, 1));
    choice.backend->release(&larger, UMA_CONTEXT_ALIVE);
}

static void a_mirror_grows_to_most_of_the_gpu(void)
{
    fake_machine_t machine = lean_machine();
    machine.gpus[0].memory_bytes = 128 * MIB;
    fake_start(&machine);
    assert_ok(uma_choose_backend(ARENA_MIRROR, &choice));
    uma_memory_t memory = stamped_memory(2 * MIB);
    while (memory.bytes < 112 * MIB) {
        uma_memory_t larger = wanted(memory.bytes + 2 * MIB, 0);
        assert_ok(choice.backend->regrow(&memory, &larger));
        memory = larger;
        assert_int_equal(fake_resources().device_bytes[0], memory.bytes);
        assert_true(fake_resources().device_mappings <= 2 * UMA_MAX_BACKINGS);
    }
    uma_memory_t too_large = wanted(130 * MIB, 0);
    assert_status(choice.backend->regrow(&memory, &too_large), ARENA_ERR_OUT_OF_MEMORY);
    assert_ok(choice.backend->set_device_view(&memory, UMA_FULL_ACCESS));
    assert_whole(&memory, 2 * MIB);
    choice.backend->release(&memory, UMA_CONTEXT_ALIVE);
}

static void a_mirror_does_not_grow_past_the_file_size_limit(void)
{
    choose_backend();
    struct rlimit limit;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &limit), 0);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){4 * MIB, limit.rlim_max}), 0);
    uma_memory_t memory = stamped_memory(2 * MIB), larger = wanted(6 * MIB, 0);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &limit), 0);
    assert_status(choice.backend->regrow(&memory, &larger), ARENA_ERR_OUT_OF_MEMORY);
    larger.bytes = 4 * MIB;
    assert_ok(choice.backend->regrow(&memory, &larger));
    assert_whole(&larger, 2 * MIB);
    choice.backend->release(&larger, UMA_CONTEXT_ALIVE);
}

static void a_failed_call_leaves_the_old_memory_whole(void)
{
    const fake_resources_t before = choose_backend();
    size_t failures = 0;
    for (size_t nth = 1, reached = true; reached; nth++) {
        uma_memory_t memory = stamped_memory(MIB), larger = wanted(3 * MIB, GIB);
        assert_whole(&memory, MIB);
        fake_fail_nth(FAKE_CUDA_CALLS | FAKE_SYSTEM_CALLS, nth);
        const arena_status_t status = choice.backend->regrow(&memory, &larger);
        reached = fake_stop_failing() != NULL;
        if (status) {
            assert_true(reached);
            failures++;
            assert_whole(&memory, MIB);
            assert_ok(choice.backend->regrow(&memory, &larger));
        }
        assert_whole(&larger, MIB);
        choice.backend->release(&larger, UMA_CONTEXT_ALIVE);
        assert_resources_are(&before);
    }
    assert_true(failures >= 2);
}

#define WHERE_MEMORY_REGROWS(body) TEST_ON(body, HOPPER, HOST), TEST_ON(body, HOPPER, MIRROR)

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_EACH_BACKEND(memory_is_aligned_as_asked),
        WHERE_MEMORY_REGROWS(memory_grows_again_and_again),
        WHERE_MEMORY_REGROWS(growing_touches_no_page),
        TEST_ON(a_mirror_grows_to_most_of_the_gpu, HOPPER, MIRROR),
        TEST_ON(a_mirror_does_not_grow_past_the_file_size_limit, HOPPER, MIRROR),
        WHERE_MEMORY_REGROWS(a_failed_call_leaves_the_old_memory_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
