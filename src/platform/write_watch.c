#include "platform/write_watch.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "platform/lines.h"
#include "platform/os.h"
#include "platform/parallel.h"
#include "platform/try.h"

/* Linux's interface, spelt out as older headers lack most of it. */
enum {
    USER_MODE_ONLY = 1,
    API_VERSION = 0xAA,
    REPORT_MOVES = 1 << 2,
    PROTECT_SHARED = 1 << 12,
    PROTECT_UNPOPULATED = 1 << 13,
    LIFT_WITHOUT_ASKING = 1 << 15,
    WATCH_WRITES = 2,
    PROTECT_MATCHES = 1,
    FAIL_IF_UNWATCHED = 2,
    WRITTEN = 2,
    EVENT_BYTES = 32
};

typedef struct handshake {
    uint64_t version, features, requests;
} handshake_t;

typedef struct registration {
    uint64_t start, bytes, mode, requests;
} registration_t;

typedef struct protection {
    uint64_t start, bytes, is_protected;
} protection_t;

typedef struct match {
    uint64_t start, end, kinds;
} match_t;

typedef struct scan {
    uint64_t size, flags, start, end, reached, matches, max_matches, max_pages;
    uint64_t inverted_kinds, required_kinds, any_of_kinds, reported_kinds;
} scan_t;

#define SHAKE_HANDS _IOWR(0xAA, 0x3F, handshake_t)
#define REGISTER _IOWR(0xAA, 0x00, registration_t)
#define PROTECT _IOWR(0xAA, 0x06, protection_t)
#define SCAN _IOWR('f', 16, scan_t)

enum { MATCHES_IN_A_CALL = 256 };

/* Watched memory keeps its watch through mremap only if the move is reported, and mremap then waits
 * until somebody has read the report. */
static void *read_reports(void *argument)
{
    const uma_write_watch_t *watch = argument;
    struct pollfd files[] = {{.fd = watch->events, .events = POLLIN},
                             {.fd = watch->stop, .events = POLLIN}};
    pthread_setname_np(pthread_self(), "umarena-watch");
    while (poll(files, 2, -1) < 0 || !(files[1].revents || files[0].revents & POLLNVAL)) {
        char event[EVENT_BYTES];
        (void)!read(watch->events, event, sizeof event);
    }
    return NULL;
}

static int open_files(uma_write_watch_t *watch)
{
    handshake_t handshake = {.version = API_VERSION,
                             .features = REPORT_MOVES | PROTECT_SHARED | PROTECT_UNPOPULATED |
                                         LIFT_WITHOUT_ASKING};
    watch->events = (int)syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | USER_MODE_ONLY);
    if (watch->events < 0 || ioctl(watch->events, SHAKE_HANDS, &handshake) != 0)
        return errno;
    watch->page_map = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    if (watch->page_map < 0)
        return errno;
    watch->stop = eventfd(0, EFD_CLOEXEC);
    return watch->stop < 0 ? errno : 0;
}

static void close_files(const uma_write_watch_t *watch)
{
    const int files[] = {watch->events, watch->page_map, watch->stop};
    for (size_t i = 0; i < sizeof files / sizeof *files; i++)
        if (files[i] >= 0)
            close(files[i]);
}

static void add_up(size_t offset, size_t bytes, void *total)
{
    (void)offset;
    *(size_t *)total += bytes;
}

/* Of three pages, one is left alone, one written, and one written and then unmapped, as swapping
 * would. */
static int try_out(const uma_write_watch_t *watch)
{
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), bytes = 3 * page;
    void *memory = NULL;
    size_t written = 0;
    UMA_TRY(uma_os_map_shared(&memory, bytes));
    char *pages = memset(memory, 1, bytes);
    int error = uma_watch_memory(watch, pages, bytes);
    if (!error)
        error = uma_set_write_protection(watch, pages, bytes, true);
    if (!error) {
        pages[page] = pages[2 * page] = 2;
        /* This fails after mlockall, and then nothing is swapped either. */
        uma_os_discard(pages + 2 * page, page, false);
        error = uma_take_writes(watch, pages, bytes, add_up, &written);
    }
    uma_os_unmap(memory, bytes);
    return error || written == 2 * page ? error : ENOTSUP;
}

int uma_open_write_watch(uma_write_watch_t *watch)
{
    *watch = (uma_write_watch_t){.events = -1, .page_map = -1, .stop = -1, .listeners_core = -1};
    int error = open_files(watch);
    if (!error)
        error = try_out(watch);
    if (!error)
        error = uma_start_thread(&watch->listener, 0, read_reports, watch);
    if (error)
        close_files(watch);
    return error;
}

void uma_close_write_watch(const uma_write_watch_t *watch, bool forked)
{
    int cancellable;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellable);
    if (!forked) {
        eventfd_write(watch->stop, 1);
        pthread_join(watch->listener, NULL);
    }
    close_files(watch);
    pthread_setcancelstate(cancellable, NULL);
}

void uma_expect_moves(uma_write_watch_t *watch)
{
    const int core = sched_getcpu();
    if (core < 0 || core >= CPU_SETSIZE || core == watch->listeners_core)
        return;
    cpu_set_t cores;
    CPU_ZERO(&cores);
    CPU_SET((size_t)core, &cores);
    pthread_setaffinity_np(watch->listener, sizeof cores, &cores);
    watch->listeners_core = core;
}

/* A write to a huge page would count for all of it. Systems without them refuse the advice. */
int uma_watch_memory(const uma_write_watch_t *watch, char *address, size_t bytes)
{
    registration_t registration = {(uintptr_t)address, bytes, WATCH_WRITES, 0};
    madvise(address, bytes, MADV_NOHUGEPAGE);
    return ioctl(watch->events, REGISTER, &registration) ? errno : 0;
}

int uma_set_write_protection(const uma_write_watch_t *watch, const char *address, size_t bytes,
                             bool is_protected)
{
    protection_t protection = {(uintptr_t)address, bytes, is_protected};
    return ioctl(watch->events, PROTECT, &protection) ? errno : 0;
}

int uma_take_writes(const uma_write_watch_t *watch, const char *address, size_t bytes,
                    void (*visit)(size_t offset, size_t bytes, void *context), void *context)
{
    match_t matches[MATCHES_IN_A_CALL] = {0};
    scan_t scan = {.size = sizeof scan,
                   .flags = PROTECT_MATCHES | FAIL_IF_UNWATCHED,
                   .start = (uintptr_t)address,
                   .end = (uintptr_t)address + bytes,
                   .matches = (uintptr_t)matches,
                   .max_matches = MATCHES_IN_A_CALL,
                   .required_kinds = WRITTEN,
                   .reported_kinds = WRITTEN};
    for (; scan.start < scan.end; scan.start = scan.reached) {
        const int count = ioctl(watch->page_map, SCAN, &scan);
        if (count < 0)
            return errno;
        for (int i = 0; i < count; i++)
            visit(matches[i].start - (uintptr_t)address, matches[i].end - matches[i].start,
                  context);
    }
    return 0;
}

static int refuse_pins(char *line, void *unused)
{
    static const char field[] = "VmPin:";
    (void)unused;
    const bool is_field = strncmp(line, field, strlen(field)) == 0;
    return is_field && strtoull(line + strlen(field), NULL, 10) ? EBUSY : 0;
}

/* A file that cannot be read rules nothing out. */
bool uma_process_has_pins(void)
{
    return uma_for_each_line("/proc/self/status", refuse_pins, NULL) != 0;
}
