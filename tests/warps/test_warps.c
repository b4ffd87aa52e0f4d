/* The emulator gives collectives their meaning, interleaves lanes, and fails on what a GPU may. */
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "machine.h"
#include "support/sanitizers.h"
#include "support/support.h"

static const uint32_t all_lanes = ~0u;

static void use_each_collective(size_t thread, void *context)
{
    const uint32_t lane = uma_k_lane();
    assert_int_equal(lane, thread % 32);
    assert_int_equal(uma_k_thread_block(), thread / 64);
    assert_int_equal(uma_k_ballot(all_lanes, lane < 4), 0xF);
    assert_int_equal(uma_k_shuffle(all_lanes, lane * 3, 31 - lane), (31 - lane) * 3);
    const uint32_t peers = uma_k_match(all_lanes, lane % 2);
    assert_int_equal(peers, 0x55555555u << lane % 2);
    assert_int_equal(uma_k_reduce_or(peers, 1u << lane), peers);
    uma_k_converge(all_lanes);
    uma_k_add64(context, thread);
}

static void collectives_work_in_every_mode(void)
{
    const warps_options_t modes[] = {{.threads = 1024},
                                     {.threads = 1024, .lock_step = true},
                                     {.threads = 1024, .os_threads = true, .resident_warps = 3}};
    for (size_t i = 0; i < sizeof modes / sizeof modes[0]; i++) {
        uint64_t sum = 0;
        assert_true(warps_run(&modes[i], use_each_collective, &sum));
        assert_int_equal(sum, 1023 * 1024 / 2);
    }
}

static void count_groupings(size_t thread, void *context)
{
    uint64_t *by_size = context;
    const uint32_t lanes = uma_k_active_lanes();
    assert_int_equal(uma_k_ballot(lanes, 1), lanes);
    assert_true(lanes >> thread % 32 & 1);
    uma_k_add64(&by_size[uma_k_count_bits(lanes)], 1);
}

static void active_lanes_are_often_all_and_sometimes_any(void)
{
    uint64_t by_size[33] = {0}, converged[33] = {0};
    warps_run(&(warps_options_t){.threads = 32000}, count_groupings, by_size);
    assert_in_range(by_size[32], 16000, 31000);
    assert_true(by_size[1] && by_size[7]);
    warps_run(&(warps_options_t){.threads = 325, .converged = true}, count_groupings, converged);
    assert_int_equal(converged[32], 320);
    assert_int_equal(converged[5], 5);
}

static void increment_racily(size_t thread, void *context)
{
    (void)thread;
    const uint64_t seen = uma_k_load64(context);
    uma_k_store64(context, seen + 1);
}

static uint64_t racy_count(uint64_t seed)
{
    uint64_t count = 0;
    warps_run(&(warps_options_t){.threads = 10000, .seed = seed}, increment_racily, &count);
    return count;
}

static void a_race_shows_and_its_seed_replays_it(void)
{
    const uint64_t count = racy_count(1);
    assert_true(count < 10000);
    assert_int_equal(racy_count(1), count);
    assert_true(racy_count(2) != count || racy_count(3) != count);
}

static void read_after_own_update(size_t thread, void *context)
{
    uint32_t *words = context;
    uma_k_max32(&words[0], (uint32_t)thread);
    if (uma_k_cached_load32(&words[0]) < thread)
        uma_k_store32(&words[1], 1);
}

static void a_cached_load_can_be_stale(void)
{
    uint32_t words[2] = {0};
    warps_run(&(warps_options_t){.threads = 1024}, read_after_own_update, words);
    assert_true(words[1]);
}

static void read_before_and_after_a_fence(size_t thread, void *context)
{
    static const uint64_t word;
    static const uint32_t short_word;
    size_t *stale_reads = context;
    (void)thread;
    for (uint32_t i = 0; i < 100; i++) {
        const uint64_t value = (uint64_t)i << 32 | i;
        uma_k_acquire();
        assert_int_equal(warps_maybe_stale(&short_word, i), i);
        assert_int_equal(warps_maybe_stale64(&word, value), value);
        *stale_reads += warps_maybe_stale64(&word, value + 1) == value;
    }
}

static void an_acquire_fence_empties_the_cache(void)
{
    size_t stale_reads = 0;
    warps_run(&(warps_options_t){.threads = 1}, read_before_and_after_a_fence, &stale_reads);
    assert_in_range(stale_reads, 50, 99);
}

/* ---- The clock ---- */

static uint64_t steps_of_all_lanes;
static unsigned pauses;

static void see_that_no_warp_moves(void)
{
    const uint64_t before = __atomic_load_n(&steps_of_all_lanes, __ATOMIC_RELAXED);
    usleep(1000);
    assert_int_equal(__atomic_load_n(&steps_of_all_lanes, __ATOMIC_RELAXED), before);
    pauses++;
}

/* The first warp waits ten times, while the others are busy. */
static void wait_or_keep_busy(size_t thread, void *context)
{
    for (int i = 0; thread < 32 && i < 10; i++) {
        const uint64_t before = warps_now();
        warps_wait_for_host(WARPS_SITE);
        assert_true(warps_now() > before);
    }
    if (thread < 32)
        uma_k_add64(context, 1);
    while (thread >= 32 && uma_k_load64(context) < 32)
        uma_k_add64(&steps_of_all_lanes, 1);
}

static void only_waiting_moves_the_clock_and_it_stops_every_warp(void)
{
    const warps_options_t modes[] = {{.threads = 96},
                                     {.threads = 96, .lock_step = true},
                                     {.threads = 96, .os_threads = true},
                                     {.threads = 96, .host_is_frozen = true}};
    uint64_t last = warps_now();
    for (size_t i = 0; i < LENGTH(modes); i++) {
        warps_options_t options = modes[i];
        options.let_host_run = see_that_no_warp_moves;
        uint64_t count = pauses = 0;
        warps_run(&options, increment_racily, &count);
        assert_int_equal(warps_now(), last);
        count = 0;
        warps_run(&options, wait_or_keep_busy, &count);
        const uint64_t step = options.host_is_frozen ? 10000000 : 100000;
        const uint64_t rounds = (warps_now() - last) / step;
        assert_in_range(rounds, 10, 100);
        assert_int_equal(pauses, options.host_is_frozen ? 0 : rounds);
        last = warps_now();
    }
}

/* ---- Mistakes ---- */

typedef struct {
    warps_options_t options;
    warps_kernel_t kernel;
    uint64_t flag, data;
    bool releases, acquires;
} trial_t;

static void run_trial(void *context)
{
    trial_t *trial = context;
    warps_run(&trial->options, trial->kernel, trial);
}

static void assert_aborts(warps_kernel_t kernel, bool lock_step, const char *message)
{
    trial_t trial = {.options = {.threads = 256, .lock_step = lock_step, .max_steps = 1000},
                     .kernel = kernel};
    const child_t child = run_in_child(run_trial, &trial);
    assert_int_equal(child.signal, SIGABRT);
    assert_contains(child.output, message);
    assert_contains(child.output, __FILE__);
}

static void omit_own_lane(size_t thread, void *context)
{
    (void)context;
    uma_k_converge(~(1u << thread % 32));
}

static void name_lanes_that_left(size_t thread, void *context)
{
    (void)context;
    if (thread % 2)
        uma_k_converge(all_lanes);
}

static void shuffle_from_outside(size_t thread, void *context)
{
    (void)context;
    uma_k_shuffle(1u << thread % 32, 0, 0);
}

static void meet_in_two_places(size_t thread, void *context)
{
    (void)context;
    if (thread % 2)
        uma_k_ballot(all_lanes, 1);
    else
        uma_k_ballot(all_lanes, 0);
}

static void wrong_masks_abort(void)
{
    assert_aborts(omit_own_lane, false, "omits the calling lane");
    assert_aborts(name_lanes_that_left, false, "deadlock");
    assert_aborts(shuffle_from_outside, false, "reads a lane outside");
    assert_aborts(meet_in_two_places, false, "different collectives");
}

static void take_a_lock(size_t thread, void *context)
{
    trial_t *trial = context;
    while (uma_k_cas64(&trial->flag, 0, thread + 1))
        continue;
    trial->data++;
    uma_k_store64(&trial->flag, 0);
}

static void spinning_on_a_lane_hangs_only_in_lock_step(void)
{
    trial_t trial = {.options = {.threads = 256}, .kernel = take_a_lock};
    run_trial(&trial);
    assert_int_equal(trial.data, 256);
    assert_aborts(take_a_lock, true, "hang");
}

/* Like growth.h: each half of a warp has a leader that wins a turn or waits for its end. The halves
 * are different branches, and each parts and meets again while its leader may hold the turn. */
static void take_turns_by_halves(size_t thread, void *context)
{
    trial_t *trial = context;
    const uint32_t half = thread < 16 ? 0xFFFFu : 0xFFFF0000u;
    if (thread < 16)
        uma_k_pause();
    else
        uma_k_pause_long();
    const bool has_turn = thread % 16 == 0 && !uma_k_cas64(&trial->flag, 0, 1);
    uma_k_converge(half);
    if (has_turn) {
        trial->data++;
        uma_k_store64(&trial->flag, 0);
    } else {
        uma_k_pause();
    }
    uma_k_converge(half);
    while (thread % 16 == 0 && uma_k_load64(&trial->flag))
        uma_k_pause();
}

static void in_lock_step_an_inner_branch_ends_before_an_outer_one_resumes(void)
{
    for (uint64_t seed = 0; seed < 200; seed++) {
        trial_t trial = {
            .options = {.threads = 32, .lock_step = true, .max_steps = 1000, .seed = seed},
            .kernel = take_turns_by_halves};
        run_trial(&trial);
        assert_int_equal(trial.data, 2);
    }
}

/* Like growth.h: one lane asks the host, and another warp polls for the end of that. */
static void poll_while_another_asks(size_t thread, void *context)
{
    trial_t *trial = context;
    for (size_t looks = 0; thread == 0 && looks < 2000; looks++) {
        uma_k_load64(&trial->flag);
        uma_k_load64(&trial->flag);
        warps_wait_for_host(WARPS_SITE);
    }
    if (thread == 0)
        uma_k_store64(&trial->flag, 1);
    while (thread == 32 && !uma_k_load64(&trial->flag))
        uma_k_pause();
}

static void poll_after_the_host_has_answered(size_t thread, void *context)
{
    trial_t *trial = context;
    if (thread % 32 == 0)
        warps_wait_for_host(WARPS_SITE);
    while (thread == 32 && !uma_k_load64(&trial->flag))
        uma_k_pause();
}

static void a_slow_host_is_no_hang_but_hides_none(void)
{
    trial_t trial = {.options = {.threads = 64, .max_steps = 50000},
                     .kernel = poll_while_another_asks};
    run_trial(&trial);
    assert_int_equal(trial.flag, 1);
    assert_aborts(poll_after_the_host_has_answered, false, "hang");
}

/* Neither the early fences nor the waits for the host may make up for the missing fences. */
static void pass_a_message(size_t thread, void *context)
{
    trial_t *trial = context;
    uma_k_acquire();
    uma_k_release();
    uma_k_converge(all_lanes); /* the sanitizer would credit one lane's late fence to its warp */
    if (thread == 0) {
        /* So the reader is another warp on another OS thread. */
        while (uma_k_load64(&trial->flag) != 1)
            uma_k_pause();
        trial->data = 7;
        if (trial->releases)
            uma_k_release();
        uma_k_store64(&trial->flag, 2);
        warps_wait_for_host(WARPS_SITE);
    } else if (thread == 32) {
        uma_k_store64(&trial->flag, 1);
        while (uma_k_load64(&trial->flag) != 2)
            uma_k_pause();
        warps_wait_for_host(WARPS_SITE);
        if (trial->acquires)
            uma_k_acquire();
        assert_int_equal(trial->data, 7);
    }
}

static void thread_sanitizer_reports_a_missing_fence(void)
{
    if (!__tsan_acquire)
        skip_because("needs SANITIZE=thread");
    for (unsigned fences = 0; fences < 4; fences++) {
        trial_t trial = {.options = {.threads = 64, .os_threads = true},
                         .kernel = pass_a_message,
                         .releases = fences & 1,
                         .acquires = fences & 2};
        const child_t child = run_in_child(run_trial, &trial);
        assert_int_equal(strstr(child.output, "data race") == NULL, fences == 3);
        assert_int_equal(child.exit_status == 0, fences == 3);
    }
}

/* ---- On the fake runtime ---- */

static void write_own_byte(size_t thread, void *context)
{
    ((char *)context)[thread] = 1;
}

static void a_fault_in_a_lane_is_error_700(void)
{
    for (int os_threads = 0; os_threads < 2; os_threads++) {
        const warps_options_t options = {.threads = 100, .os_threads = os_threads};
        void *memory;
        char copy[100];
        fake_reset(FAKE_MAXWELL);
        assert_cuda(cudaMalloc(&memory, sizeof copy));
        launch_with(&options, 0, write_own_byte, memory);
        assert_cuda(cudaMemcpy(copy, memory, sizeof copy, cudaMemcpyDeviceToHost));
        assert_null(memchr(copy, FAKE_DIRT, sizeof copy));
        launch_with(&options, 0, write_own_byte, (void *)4096);
        assert_int_equal(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
    }
}

typedef struct {
    uint64_t asked, answer;
} mailbox_t;

static void *answer_with_memory(void *context)
{
    mailbox_t *mailbox = context;
    void *memory;
    while (!__atomic_load_n(&mailbox->asked, __ATOMIC_ACQUIRE))
        usleep(50);
    assert_cuda(cudaMalloc(&memory, 100));
    __atomic_store_n(&mailbox->answer, (uintptr_t)memory, __ATOMIC_RELEASE);
    return memory;
}

static void ask_for_memory(size_t thread, void *context)
{
    mailbox_t *mailbox = context;
    uma_k_store64(&mailbox->asked, 1);
    while (!uma_k_load64(&mailbox->answer))
        warps_wait_for_host(WARPS_SITE);
    uma_k_acquire();
    write_own_byte(thread, (void *)(uintptr_t)uma_k_load64(&mailbox->answer));
}

static void a_waiting_lane_gets_memory_from_a_host_thread(void)
{
    for (int os_threads = 0; os_threads < 2; os_threads++) {
        mailbox_t mailbox = {0};
        pthread_t thread;
        void *memory;
        char copy[100];
        assert_false(pthread_create(&thread, NULL, answer_with_memory, &mailbox));
        launch_with(&(warps_options_t){.threads = 100, .os_threads = os_threads}, 0, ask_for_memory,
                    &mailbox);
        assert_cuda(cudaDeviceSynchronize());
        pthread_join(thread, &memory);
        assert_cuda(cudaMemcpy(copy, memory, sizeof copy, cudaMemcpyDeviceToHost));
        assert_null(memchr(copy, FAKE_DIRT, sizeof copy));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(collectives_work_in_every_mode),
        TEST(active_lanes_are_often_all_and_sometimes_any),
        TEST(a_race_shows_and_its_seed_replays_it),
        TEST(a_cached_load_can_be_stale),
        TEST(an_acquire_fence_empties_the_cache),
        TEST(only_waiting_moves_the_clock_and_it_stops_every_warp),
        TEST(wrong_masks_abort),
        TEST(spinning_on_a_lane_hangs_only_in_lock_step),
        TEST(in_lock_step_an_inner_branch_ends_before_an_outer_one_resumes),
        TEST(a_slow_host_is_no_hang_but_hides_none),
        TEST(thread_sanitizer_reports_a_missing_fence),
        TEST(a_fault_in_a_lane_is_error_700),
        TEST(a_waiting_lane_gets_memory_from_a_host_thread),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
