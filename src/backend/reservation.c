#include "backend/reservation.h"

#include <errno.h>
#include <sys/random.h>

#include "backend/backend.h"
#include "base/error.h"

#define GIB ((uintptr_t)1 << 30)

static const char doing[] = "reserving a savable arena's addresses";

/* The driver ignores the address that it is given while its own ranges have space, as they often do
 * in a program that has run for a while. So what it offers instead is held until that space is used
 * up. The limit ends the search when the addresses really are taken. */
static int reserve_with_cuda(char **address, size_t bytes)
{
    enum { MOST_STEPS_HELD = 1024 };
    char *const wanted = *address, *held[MOST_STEPS_HELD];
    const size_t most = MOST_STEPS_HELD / (bytes / UMA_ADDRESS_STEP);
    size_t count = 0;
    int error;
    while (!(error = uma_driver.reserve(address, bytes, UMA_ADDRESS_STEP)) && *address != wanted &&
           count < most) {
        held[count++] = *address;
        *address = wanted;
    }
    while (count--)
        UMA_TRY_TWICE(uma_driver.unreserve(held[count], bytes));
    return error;
}

arena_status_t uma_reserve_at(uma_reservation_t *reservation, const uma_gpu_t *gpu,
                              uintptr_t address, size_t bytes, bool *is_taken)
{
    *reservation = (uma_reservation_t){.base = (char *)address,
                                       .bytes = uma_round_up(bytes, UMA_ADDRESS_STEP),
                                       .is_cudas = gpu->device >= 0};
    const arena_status_t status =
        reservation->is_cudas
            ? uma_cuda_status(reserve_with_cuda(&reservation->base, reservation->bytes), doing)
            : uma_system_status(uma_os_reserve_near(&reservation->base, reservation->bytes), doing);
    *is_taken = !status && (uintptr_t)reservation->base != address;
    if (!*is_taken)
        return status;
    uma_release_reservation(reservation, false);
    return uma_with_errno(
        EEXIST, uma_fail(ARENA_ERR_SYSTEM,
                         "the %s of addresses at %p are taken, or past what this machine has: "
                         "destroy the arena that lies there, or give each its own options.address",
                         UMA_BYTES(bytes), (void *)address));
}

/* The first window is free in plain programs, and under ASan and valgrind. ThreadSanitizer admits
 * only the second. The third is for processors with 39 or 40 bits of address. */
arena_status_t uma_reserve_at_random(uma_reservation_t *reservation, const uma_gpu_t *gpu)
{
    static const struct {
        uintptr_t start, bytes;
    } windows[] = {
        {0x400000000000, 15360 * GIB}, {0x550000000000, 256 * GIB}, {64 * GIB, 128 * GIB}};
    enum { TRIES_IN_EACH = 8, TRIES = TRIES_IN_EACH * sizeof windows / sizeof *windows };
    uintptr_t numbers[TRIES];
    if (getrandom(numbers, sizeof numbers, 0) < 0)
        return uma_system_status(errno, doing);
    arena_status_t status = ARENA_OK;
    bool is_taken = true;
    for (size_t i = 0; is_taken && i < TRIES; i++) {
        const uintptr_t offset = numbers[i] % windows[i / TRIES_IN_EACH].bytes;
        status = uma_reserve_at(
            reservation, gpu, windows[i / TRIES_IN_EACH].start + offset - offset % UMA_ADDRESS_STEP,
            UMA_ADDRESS_STEP, &is_taken);
    }
    return status;
}

arena_status_t uma_map_host_memory(uma_reservation_t *reservation)
{
    const size_t bytes = reservation->bytes;
    return uma_system_status(reservation->is_cudas
                                 ? uma_memfd_map(&reservation->memfd, reservation->base, bytes)
                                 : uma_os_protect(reservation->base, bytes, UMA_FULL_ACCESS),
                             "mapping a segment");
}

arena_status_t uma_map_device_memory(uma_reservation_t *reservation, const uma_gpu_t *gpu,
                                     size_t bytes)
{
    size_t granularity = 0;
    int error = uma_mapping_granularity(gpu->device, &granularity);
    const uma_virtual_memory_t memory = {reservation->base, uma_round_up(bytes, granularity)};
    if (!error)
        error = uma_back_virtual_memory(&memory, gpu, ARENA_ON_DEVICE);
    if (!error)
        reservation->device_bytes = memory.bytes;
    return uma_cuda_status(error, "placing the kernels' state");
}

void uma_release_reservation(uma_reservation_t *reservation, bool is_forked)
{
    char *const base = reservation->base;
    if (base && !reservation->is_cudas) {
        uma_os_unmap(base, reservation->bytes);
    } else if (base && !is_forked) {
        if (reservation->device_bytes)
            UMA_TRY_TWICE(uma_driver.unmap(base, reservation->device_bytes));
        uma_os_unmap(reservation->memfd.alias, reservation->bytes);
        /* The driver keeps its reservations blank, and may hand this one out again. */
        if (reservation->memfd.capacity)
            UMA_TRY_TWICE(uma_os_blank(base, reservation->bytes));
        uma_driver.unreserve(base, reservation->bytes);
    }
    *reservation = (uma_reservation_t){0};
}
