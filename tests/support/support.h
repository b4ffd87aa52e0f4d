/* For cmocka suites on the fake runtime. It includes cmocka, the library and the fake's controls.
 *
 *     static void keeps_a_block(void)
 *     {
 *         arena_t *arena = create_arena(NULL);
 *         ...
 *         arena_destroy(arena);
 *     }
 *
 *     int main(void)
 *     {
 *         const struct CMUnitTest tests[] = {ON_EACH_BACKEND(keeps_a_block)};
 *         return cmocka_run_group_tests(tests, NULL, NULL);
 *     }
 *
 * Each test runs in a process of its own, so neither the library nor the fake remembers an earlier
 * one; keep `main` from calling them. A test also fails if it leaves a hazard in the fake.
 *
 * TEST_ONLY=text runs the tests whose names contain the text; with it, TEST_IN_PROCESS=1 keeps them
 * where a debugger can see them.
 */
#ifndef SUPPORT_H
#define SUPPORT_H

/* cmocka 1.1 needs these first. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <umarena/arena.h>

#include "fake_cuda/fake_cuda.h"
#include "warps/warps.h"

/* ---- Listing tests. A body is `void body(void)`. ---- */

typedef struct {
    void (*body)(void);
    const char *name;
    fake_profile_t profile;
    arena_backend_t backend;
} test_case_t;

void run_test_case(void **state);
int end_test_case(void **state);

#define TEST_NAMED(text, body, profile, backend)                                                   \
    {                                                                                              \
        .name = (text), .test_func = run_test_case, .teardown_func = end_test_case,                \
        .initial_state = &(test_case_t)                                                            \
        {                                                                                          \
            body, text, profile, backend                                                           \
        }                                                                                          \
    }

#define TEST(body) TEST_NAMED(#body, body, FAKE_HOPPER, ARENA_AUTO)

/* For example TEST_ON(body, MAXWELL, MANAGED). */
#define TEST_ON(body, profile, backend)                                                            \
    TEST_NAMED(#body " [" #profile " " #backend "]", body, FAKE_##profile, ARENA_##backend)

#define ON_GPU_BACKENDS(body)                                                                      \
    TEST_ON(body, HOPPER, MANAGED), TEST_ON(body, HOPPER, MIRROR), TEST_ON(body, HOPPER, PINNED)

#define ON_EACH_BACKEND(body) ON_GPU_BACKENDS(body), TEST_ON(body, HOPPER, HOST)

/* These two leave the choice of backend to the library. */
#define ON_GPU_PROFILES(body)                                                                      \
    TEST_ON(body, HOPPER, AUTO), TEST_ON(body, PASCAL, AUTO), TEST_ON(body, MAXWELL, AUTO),        \
        TEST_ON(body, KEPLER, AUTO), TEST_ON(body, WSL2, AUTO), TEST_ON(body, JETSON, AUTO),       \
        TEST_ON(body, NO_MANAGED, AUTO)

#define ON_EACH_PROFILE(body)                                                                      \
    ON_GPU_PROFILES(body), TEST_ON(body, NO_DRIVER, AUTO), TEST_ON(body, NO_DEVICE, AUTO),         \
        TEST_ON(body, STUB, AUTO)

/* ---- In a test ---- */

fake_profile_t test_profile(void);
arena_backend_t test_backend(void);

/* Use this in place of cmocka's skip(). A NO_MANAGED build skips ARENA_MANAGED tests by itself. */
_Noreturn void skip_because(const char *reason);

#define LENGTH(array) (sizeof(array) / sizeof(__typeof__(*(array))))

/* Makes an arena or fails the test. A backend left at zero is the test's. */
arena_t *create_arena(const arena_options_t *options);

/* What the last error says to pass to arena_reserve. */
size_t advised_reserve(void);

/* On failure these print the library's message, or the whole text. */
#define assert_status(call, expected) check_status(call, expected, #call, __FILE__, __LINE__)
#define assert_ok(call) check_status(call, ARENA_OK, #call, __FILE__, __LINE__)
#define assert_cuda(call) check_cuda(call, #call, __FILE__, __LINE__)
#define assert_contains(text, part) check_contains(text, part, __FILE__, __LINE__)

void check_status(arena_status_t status, arena_status_t expected, const char *call,
                  const char *file, int line);
void check_cuda(cudaError_t error, const char *call, const char *file, int line);
void check_contains(const char *text, const char *part, const char *file, int line);

/* ---- Children ---- */

typedef struct {
    int exit_status;    /* -1 if a signal ended it */
    int signal;         /* or 0 */
    char output[16384]; /* the start of its stdout and stderr */
} child_t;

/* Forks, runs the body and exits with 0; a failed assertion is SIGABRT. Faults have their default
 * action, under sanitizers too. As with real CUDA, the child of a process that has made a CUDA call
 * cannot make one, and inherits no device, managed or page-locked memory. */
child_t run_in_child(void (*body)(void *context), void *context);

/* Whether a load from the address works now. It needs no child, so it sees memory that fork drops.
 */
bool host_can_read(const void *address);

/* ---- Kernels on emulated warps; "warps/allocator.h" has the calls that they make ---- */

/* Queues a kernel. It runs when something waits for the stream, and `context` must live until then.
 * A GPU before Volta runs in lock step. A fault in any lane is sticky error 700. The default for
 * let_host_run is fake_pause_kernel. */
void launch_with(const warps_options_t *options, cudaStream_t stream, warps_kernel_t kernel,
                 void *context);

/* Each launch of a test gets the next seed, from TEST_SEED or 1. */
void launch(size_t threads, cudaStream_t stream, warps_kernel_t kernel, void *context);

#endif
