#include "backend/standby.h"

#include <stdatomic.h>
#include <string.h>

#include "base/assertions.h"
#include "base/tuning.h"
#include "platform/managed_memory.h"
#include "platform/os.h"

/* A fresh stock is three standbys, each twice the last, as the room grows in such steps. The first
 * is half of what kernels hold, and at least the room's smallest step. */
enum { SMALLEST_BYTES = 32 << 20, STOCK_IN_FIRSTS = 1 + 2 + 4, FRESH_COUNT = 3 };
enum { PADDING = UMA_SEGMENT_ALIGNMENT };

static atomic_size_t standbys_in_process;

static void put(uma_standbys_t *standbys, uma_standby_t standby)
{
    UMA_ASSERT(standbys->count < UMA_MAX_STANDBYS);
    size_t place = standbys->count++;
    for (; place && standbys->sorted[place - 1].bytes < standby.bytes; place--)
        standbys->sorted[place] = standbys->sorted[place - 1];
    standbys->sorted[place] = standby;
    standbys_in_process++;
}

static uma_standby_t take(uma_standbys_t *standbys, size_t place)
{
    uma_standby_t *slot = &standbys->sorted[place];
    const uma_standby_t standby = *slot;
    memmove(slot, slot + 1, (--standbys->count - place) * sizeof *slot);
    standbys_in_process--;
    return standby;
}

size_t uma_standby_bytes(const uma_standbys_t *standbys)
{
    size_t total = 0;
    for (size_t i = 0; i < standbys->count; i++)
        total += standbys->sorted[i].bytes + PADDING;
    return total;
}

static bool add_standby(uma_standbys_t *standbys, size_t bytes)
{
    void *allocation = NULL;
    if (standbys->count == UMA_MAX_STANDBYS ||
        standbys_in_process >= UMA_MOST_STANDBYS_IN_A_PROCESS || uma_os_limits_addresses() ||
        uma_managed.allocate(&allocation, bytes + PADDING))
        return false;
    put(standbys, (uma_standby_t){bytes, allocation, false});
    return true;
}

void uma_stock_standbys(uma_standbys_t *standbys, size_t kernel_bytes, size_t budget)
{
    const size_t largest = uma_managed.standby_bytes;
    const size_t first = uma_max(kernel_bytes / 2, SMALLEST_BYTES);
    const size_t stock = uma_min(STOCK_IN_FIRSTS * first, FRESH_COUNT * largest);
    const size_t goal = uma_min(stock + FRESH_COUNT * (size_t)PADDING, budget);
    /* A small shortfall is left, or the slots would fill up with scraps. */
    for (size_t held, step = first;
         (held = uma_standby_bytes(standbys)) + PADDING < goal - goal / 8; step *= 2) {
        const size_t bytes = uma_min(uma_min(step, largest), goal - held - PADDING);
        if (bytes < UMA_SEGMENT_ALIGNMENT ||
            !add_standby(standbys, bytes - bytes % UMA_SEGMENT_ALIGNMENT))
            break;
    }
}

/* A standby is out of the stock while CUDA works on it, as another thread could release it. One
 * that is passed over because the others have moved up only goes without the hint. */
void uma_advise_standbys(uma_standbys_t *standbys, int device)
{
    for (size_t i = 0; i < standbys->count; i++)
        while (i < standbys->count && !standbys->sorted[i].prefers_device) {
            const uma_standby_t standby = take(standbys, i);
            uma_managed.advise(standby.allocation, standby.bytes + PADDING, ARENA_PREFER_DEVICE,
                               device);
            put(standbys, (uma_standby_t){standby.bytes, standby.allocation, true});
        }
}

void *uma_take_standby(uma_standbys_t *standbys, size_t *bytes)
{
    size_t fitting = 0;
    while (fitting < standbys->count && standbys->sorted[fitting].bytes >= *bytes)
        fitting++;
    if (!fitting)
        return NULL;
    *bytes = standbys->sorted[fitting - 1].bytes;
    return take(standbys, fitting - 1).allocation;
}

void uma_release_standbys(uma_standbys_t *standbys, size_t budget, uma_context_t context)
{
    while (uma_standby_bytes(standbys) > budget) {
        void *allocation = take(standbys, standbys->count - 1).allocation;
        if (context == UMA_CONTEXT_ALIVE)
            uma_managed.release(allocation);
    }
}
