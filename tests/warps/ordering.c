/* Fences for ThreadSanitizer, which does not model them. Each warp has two extra sanitizer fibers
 * that run no code and only hold a clock:
 * - The publisher catches up with the warp at a release fence, and every write releases its clock.
 * - The observer acquires at every read, and the warp catches up with it at an acquire fence.
 * So a write publishes what came before the last fence, and nothing since. */
#include "state.h"
#include "support/sanitizers.h"

void warps_begin_ordering(worker_t *worker)
{
    if (!__tsan_create_fiber || !worker->launch->options.os_threads)
        return;
    worker->publisher = __tsan_create_fiber(0);
    worker->observer = __tsan_create_fiber(0);
}

void warps_end_ordering(worker_t *worker)
{
    if (!worker->publisher)
        return;
    __tsan_destroy_fiber(worker->publisher);
    __tsan_destroy_fiber(worker->observer);
}

static void visit(void *clock, unsigned going, void (*action)(void *), const void *word,
                  unsigned returning)
{
    if (!clock)
        return;
    void *lane = __tsan_get_current_fiber();
    __tsan_switch_to_fiber(clock, going);
    if (action)
        action((void *)word);
    __tsan_switch_to_fiber(lane, returning);
}

void warps_before_write(const void *word)
{
    visit(warps_worker->publisher, SWITCH_ORDERS_NOTHING, __tsan_release, word,
          SWITCH_ORDERS_NOTHING);
}

void warps_after_read(const void *word)
{
    visit(warps_worker->observer, SWITCH_ORDERS_NOTHING, __tsan_acquire, word,
          SWITCH_ORDERS_NOTHING);
}

/* The real fences serve CPUs that reorder more than x86 does. */
#if defined(__GNUC__) && __GNUC__ >= 11 && !defined(__clang__)
#pragma GCC diagnostic ignored "-Wtsan"
#endif

/* Orders accesses for the CPU, and not for the sanitizer. */
void warps_unseen_fence(void)
{
    atomic_thread_fence(memory_order_seq_cst);
}

void warps_note_store(void)
{
    for (uint32_t i = 0; i < WARP_LANES; i++) {
        lane_t *lane = &warps_worker->warp->lanes[i];
        lane->ordered_after &= ~(1u << warps_lane());
        lane->released &= ~(1u << warps_lane());
    }
    warps_worker->lane->ordered_after |= 1u << warps_lane();
}

uint32_t warps_released_lanes(void)
{
    return warps_worker->lane->released;
}

void warps_release(void)
{
    warps_worker->lane->released = warps_worker->lane->ordered_after;
    atomic_thread_fence(memory_order_release);
    visit(warps_worker->publisher, SWITCH_ORDERS, NULL, NULL, SWITCH_ORDERS_NOTHING);
}

void warps_acquire(void)
{
    warps_worker->warp->cache_in_use = 0;
    visit(warps_worker->observer, SWITCH_ORDERS_NOTHING, NULL, NULL, SWITCH_ORDERS);
    atomic_thread_fence(memory_order_acquire);
}
