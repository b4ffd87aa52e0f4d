#include "platform/memfd.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "platform/os.h"
#include "platform/try.h"

/* By number, as older headers lack the names. */
enum { ADVICE_POPULATE_WRITE = 23, ADVICE_COLLAPSE = 25, LEAVE_MAPPED = 4 };

enum { SMALLEST_SYSTEM_PAGE = 4096 };

/* Without a descriptor the file cannot be lengthened later, and its length costs nothing. */
static const size_t largest_capacity = (size_t)1 << 44;

/* Maps the file, or else what lies behind `source`: an old size of 0 asks mremap for a second
 * mapping. */
static int map_at(void *address, size_t bytes, int file, char *source)
{
    const void *mapped =
        source ? mremap(source, 0, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, address)
               : mmap(address, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0);
    return mapped == MAP_FAILED || madvise(address, bytes, MADV_DONTFORK) != 0
               ? uma_os_mapping_error()
               : 0;
}

static int map_twice(uma_memfd_t *memfd, void *view, size_t bytes, int file, char *source)
{
    if (bytes > memfd->capacity)
        return EFBIG;
    void *alias = NULL;
    int error = uma_os_reserve(&alias, bytes, UMA_HUGE_PAGE_BYTES);
    if (!error)
        error = map_at(alias, bytes, file, source);
    if (!error)
        error = map_at(view, bytes, file, source);
    if (error)
        uma_os_unmap(alias, bytes);
    else
        memfd->alias = alias;
    return error;
}

int uma_memfd_map(uma_memfd_t *memfd, void *view, size_t bytes)
{
    /* Past this limit ftruncate does not fail: it kills the process. */
    struct rlimit limit;
    const bool limited = getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < largest_capacity;
    memfd->capacity = limited ? limit.rlim_cur : largest_capacity;
    const int file = memfd_create("umarena", MFD_CLOEXEC);
    if (file < 0)
        return errno;
    const int error = ftruncate(file, (off_t)memfd->capacity) == 0
                          ? map_twice(memfd, view, bytes, file, NULL)
                          : errno;
    close(file);
    return error;
}

int uma_memfd_map_more(const uma_memfd_t *old, uma_memfd_t *memfd, void *view, size_t bytes)
{
    memfd->capacity = old->capacity;
    return map_twice(memfd, view, bytes, -1, old->alias);
}

int uma_memfd_park(char *view, size_t bytes, char **parked)
{
    void *target = NULL;
    UMA_TRY(uma_os_reserve(&target, bytes, UMA_HUGE_PAGE_BYTES));
    if (mremap(view, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED | LEAVE_MAPPED, target) !=
        MAP_FAILED) {
        *parked = target;
        return 0;
    }
    /* Linux may unmap the target before it finds fault with the view, and by now another thread may
     * have mapped those addresses. Leaking them is the lesser harm. */
    int error = errno;
    if (error != EFAULT && error != EINVAL)
        uma_os_unmap(target, bytes);
    return error;
}

int uma_memfd_unpark(char *view, size_t bytes, char *parked)
{
    return mremap(parked, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, view) == MAP_FAILED ? errno
                                                                                           : 0;
}

bool uma_memfd_is_resident(char *address)
{
    unsigned char pages[UMA_HUGE_PAGE_BYTES / SMALLEST_SYSTEM_PAGE];
    const size_t count = UMA_HUGE_PAGE_BYTES / (size_t)sysconf(_SC_PAGESIZE);
    bool resident = mincore(address, UMA_HUGE_PAGE_BYTES, pages) == 0;
    for (size_t i = 0; resident && i < count; i++)
        resident = pages[i] & 1;
    return resident;
}

/* Linux will not collapse a range that has no page at all. */
bool uma_memfd_make_huge(char *address)
{
    uma_memfd_fill(address, 1);
    return madvise(address, UMA_HUGE_PAGE_BYTES, ADVICE_COLLAPSE) == 0;
}

void uma_memfd_fill(char *address, size_t bytes)
{
    madvise(address, bytes, ADVICE_POPULATE_WRITE);
}

void uma_memfd_uncount(char *address, size_t bytes)
{
    madvise(address, bytes, MADV_DONTNEED);
}
