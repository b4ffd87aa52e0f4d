#include "platform/os.h"

#include <errno.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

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

int uma_os_reserve_near(char **address, size_t bytes)
{
    char *mapped = mmap(*address, bytes, PROT_NONE, LAZY, -1, 0);
    *address = mapped == MAP_FAILED ? NULL : mapped;
    return *address ? 0 : uma_os_mapping_error();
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

int uma_os_protect(void *address, size_t bytes, uma_access_t access)
{
    static const int protections[] = {
        [UMA_NO_ACCESS] = PROT_NONE, [UMA_FULL_ACCESS] = READ_WRITE, [UMA_READ_ACCESS] = PROT_READ};
    return mprotect(address, bytes, protections[access]) ? errno : 0;
}

int uma_os_discard(void *address, size_t bytes, bool mapped_twice)
{
    return madvise(address, bytes, mapped_twice ? MADV_REMOVE : MADV_DONTNEED) ? errno : 0;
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
