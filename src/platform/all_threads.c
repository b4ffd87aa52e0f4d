#include "platform/all_threads.h"

#include <errno.h>
#include <linux/membarrier.h>
#include <sched.h>
#include <stdbool.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static bool ask_system(int command)
{
    return syscall(SYS_membarrier, command, 0, 0) == 0;
}

/* Registering takes milliseconds once a process has a second thread. */
__attribute__((constructor(101))) static void register_early(void)
{
    const int saved_errno = errno;
    ask_system(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
    errno = saved_errno;
}

/* Linux before 4.14 lacks the call, and a filter may refuse it. Time then does its work: a store
 * leaves a processor's buffer within microseconds, and a switch of threads is a fence. */
void uma_fence_all_threads(void)
{
    const int saved_errno = errno;
    if (!ask_system(MEMBARRIER_CMD_PRIVATE_EXPEDITED)) {
        struct timespec left = {.tv_nsec = 5 * 1000 * 1000};
        while (nanosleep(&left, &left) != 0 && errno == EINTR)
            continue;
    }
    errno = saved_errno;
}

size_t uma_core_count(void)
{
    const int saved_errno = errno;
    cpu_set_t cores;
    const int count =
        sched_getaffinity(getpid(), sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : CPU_SETSIZE;
    errno = saved_errno;
    return (size_t)count;
}
