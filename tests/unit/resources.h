/* What the library holds of CUDA's and the system's. */
#ifndef UNIT_RESOURCES_H
#define UNIT_RESOURCES_H

#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

#include "core/address_map.h"
#include "support/support.h"

enum { SYSTEM_PAGE = 4096 };

/* Less the address map's leaves, which the process keeps by design. */
static inline fake_resources_t held_resources(void)
{
    fake_resources_t held = fake_resources();
    for (size_t i = 0; i < UMA_LEAVES; i++)
        if (uma_leaves[i])
            held.mapped_bytes -= uma_round_up(sizeof(uma_leaf_t), SYSTEM_PAGE);
    return held;
}

static inline void assert_resources_are(const fake_resources_t *expected)
{
    const fake_resources_t held = held_resources();
    assert_int_equal(held.device_allocations, expected->device_allocations);
    assert_int_equal(held.managed_allocations, expected->managed_allocations);
    assert_int_equal(held.host_allocations, expected->host_allocations);
    assert_int_equal(held.pins, expected->pins);
    assert_int_equal(held.mapped_bytes, expected->mapped_bytes);
    assert_int_equal(held.descriptors, expected->descriptors);
    assert_memory_equal(&held, expected, sizeof held);
}

/* The test's machine with less dirty memory, for a test that makes many arenas or segments. */
static inline fake_machine_t lean_machine(void)
{
    fake_machine_t machine = fake_machine(test_profile());
    machine.dirty_bytes = UMA_PAGE_BYTES;
    return machine;
}

static inline void start_lean_machine(void)
{
    const fake_machine_t machine = lean_machine();
    fake_start(&machine);
}

static inline void forbid_huge_pages(void)
{
    if (prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0) != 0)
        skip_because("huge pages cannot be turned off here");
}

/* A figure of /proc/self/status, such as "VmRSS". */
static inline size_t process_bytes(const char *field)
{
    char line[256];
    size_t kibibytes = 0;
    FILE *status = fopen("/proc/self/status", "r");
    assert_non_null(status);
    while (status && fgets(line, sizeof line, status))
        if (strncmp(line, field, strlen(field)) == 0)
            kibibytes = strtoull(line + strlen(field) + 1, NULL, 10);
    if (status)
        fclose(status);
    assert_true(kibibytes > 0);
    return kibibytes << 10;
}

#endif
