#include "backend/standby.h"

#include <stdatomic.h>

#include "platform/managed_memory.h"
#include "platform/os.h"

/* Or a program with thousands of arenas would run out of mappings. */
enum { MOST_IN_A_PROCESS = 8 * UMA_MAX_STANDBYS };

static atomic_size_t standbys_in_process;

void uma_stock_standbys(uma_standbys_t *standbys, size_t largest)
{
    if (largest > uma_managed.standby_bytes)
        largest = uma_managed.standby_bytes;
    standbys->bytes = largest + UMA_SEGMENT_ALIGNMENT;
    while (standbys->count < UMA_MAX_STANDBYS && standbys->count < uma_managed.standby_count &&
           standbys_in_process < MOST_IN_A_PROCESS && !uma_os_limits_addresses() &&
           !uma_managed.allocate(&standbys->allocations[standbys->count], standbys->bytes)) {
        standbys->count++;
        standbys_in_process++;
    }
}

void *uma_take_standby(uma_standbys_t *standbys, size_t bytes)
{
    if (!standbys->count || bytes > standbys->bytes)
        return NULL;
    standbys_in_process--;
    return standbys->allocations[--standbys->count];
}

void uma_release_standbys(uma_standbys_t *standbys, uma_context_t context)
{
    for (void *standby; (standby = uma_take_standby(standbys, 0));)
        if (context == UMA_CONTEXT_ALIVE)
            uma_managed.release(standby);
}
