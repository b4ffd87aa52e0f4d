#include "platform/os.h"

#include <errno.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "platform/lines.h"

enum { READ_WRITE = PROT_READ | PROT_WRITE, LAZY = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE };

/* After mlockall, EAGAIN says that the limit on locked memory is reached. */
int uma_os_mapping_error(void)
{
    return errno == EAGAIN ? ENOMEM : errno;
}

static int map_aligned(void **memory, size_t bytes, size_t alignment, int protection)
{
    char *mapped = mmap(NULL, bytes + alignment, protection, LAZY, -1, 0);
    if (mapped == MAP_FAILED)
        return uma_os_mapping_error();
    const size_t lead = alignment ? -(uintptr_t)mapped % alignment : 0;
    if (lead)
        munmap(mapped, lead);
    if (alignment)
        munmap(mapped + lead + bytes, alignment - lead);
    *memory = mapped + lead;
    return 0;
}

int uma_os_map(void **memory, size_t bytes, size_t alignment)
{
    return map_aligned(memory, bytes, alignment, READ_WRITE);
}

int uma_os_reserve(void **addresses, size_t bytes, size_t alignment)
{
    return map_aligned(addresses, bytes, alignment, PROT_NONE);
}

int uma_os_map_shared(void **memory, size_t bytes)
{
    void *mapped = mmap(NULL, bytes, READ_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED)
        return uma_os_mapping_error();
    *memory = mapped;
    return 0;
}

void uma_os_unmap(void *memory, size_t bytes)
{
    if (memory)
        munmap(memory, bytes);
}

/* A move that fails may have unmapped its target, which another thread could then map. So what can
 * be refused is refused earlier: growing in place finds a range that is not one mapping, and the
 * target counts against every limit as the result will. */
int uma_os_remap(void **memory, size_t bytes, size_t new_bytes, size_t alignment)
{
    if (mremap(*memory, bytes, new_bytes, 0) != MAP_FAILED) {
        if ((uintptr_t)*memory % alignment == 0)
            return 0;
        munmap((char *)*memory + bytes, new_bytes - bytes);
    } else if (errno != ENOMEM) {
        return uma_os_mapping_error();
    }
    void *target = NULL;
    int error = uma_os_map(&target, new_bytes, alignment);
    if (error)
        return error;
    if (mremap(*memory, bytes, new_bytes, MREMAP_MAYMOVE | MREMAP_FIXED, target) == MAP_FAILED) {
        error = uma_os_mapping_error();
        munmap(target, new_bytes);
        return error;
    }
    *memory = target;
    return 0;
}

int uma_os_blank(void *address, size_t bytes)
{
    return mmap(address, bytes, PROT_NONE, LAZY | MAP_FIXED, -1, 0) == MAP_FAILED ? errno : 0;
}

int uma_os_protect(void *address, size_t bytes, bool open)
{
    return mprotect(address, bytes, open ? READ_WRITE : PROT_NONE) ? errno : 0;
}

int uma_os_discard(void *address, size_t bytes, bool mapped_twice)
{
    return madvise(address, bytes, mapped_twice ? MADV_REMOVE : MADV_DONTNEED) ? errno : 0;
}

void uma_os_prefer_huge_pages(void *address, size_t bytes, bool huge)
{
    const int saved_errno = errno;
    madvise(address, bytes, huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
    errno = saved_errno;
}

bool uma_os_is_resident(void *address, size_t bytes)
{
    enum { SAMPLED_PAGES = 512 };
    unsigned char states[SAMPLED_PAGES];
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), pages = bytes / page;
    const size_t count = pages < SAMPLED_PAGES ? pages : SAMPLED_PAGES;
    if (mincore((char *)address + (pages - count) / 2 * page, count * page, states) != 0)
        return true;
    size_t resident = 0;
    for (size_t i = 0; i < count; i++)
        resident += states[i] & 1;
    return 2 * resident > count;
}

static size_t memory_bytes;

static int apply_limit(char *line, void *unused)
{
    (void)unused;
    const size_t limit = strtoull(line, NULL, 10);
    if (limit && limit < memory_bytes)
        memory_bytes = limit;
    return 0;
}

/* A limit may stand on any ancestor, and a container shows its own group as the root. */
static void apply_group_limits(const char *root, char *group, const char *name)
{
    for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
        char path[UMA_LINE_BYTES + 64];
        *end = '\0';
        snprintf(path, sizeof path, "%s%s/%s", root, group, name);
        uma_for_each_line(path, apply_limit, NULL);
    }
}

static int apply_group(char *line, void *unused)
{
    (void)unused;
    static const char unified[] = "0::", separate[] = ":memory:";
    char *controller = strstr(line, separate);
    if (strncmp(line, unified, strlen(unified)) == 0)
        apply_group_limits("/sys/fs/cgroup", line + strlen(unified), "memory.max");
    else if (controller)
        apply_group_limits("/sys/fs/cgroup/memory", controller + strlen(separate),
                           "memory.limit_in_bytes");
    return 0;
}

static void measure_memory(void)
{
    memory_bytes = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
    uma_for_each_line("/proc/self/cgroup", apply_group, NULL);
}

size_t uma_os_memory_bytes(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, measure_memory);
    return memory_bytes;
}
