/* Which pages has the host written? Linux 6.7 can say, to a process without privilege: userfaultfd
 * protects the pages, the system itself lifts the protection at the first write, and PAGEMAP_SCAN
 * lists the pages that have lost it. Writes by system calls count. Writes through another mapping,
 * or by a device, do not. Functions that return int give an errno value. */
#ifndef UMA_PLATFORM_WRITE_WATCH_H
#define UMA_PLATFORM_WRITE_WATCH_H

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>

typedef struct uma_write_watch {
    int events, page_map, stop; /* descriptors */
    pthread_t listener;
    int listeners_core; /* or -1 */
} uma_write_watch_t;

/* Succeeds only if a trial shows that it works. The watch must not move until it is closed. */
int uma_open_write_watch(uma_write_watch_t *watch);
void uma_close_write_watch(const uma_write_watch_t *watch, bool forked);

/* Before watched memory is moved. Each move waits for the watch's thread, and handing it this core
 * is several times as fast as waking another. */
void uma_expect_moves(uma_write_watch_t *watch);

/* Takes shared memory, and protects none of it yet. It stays watched if mremap moves it. */
int uma_watch_memory(const uma_write_watch_t *watch, char *address, size_t bytes);
int uma_set_write_protection(const uma_write_watch_t *watch, const char *address, size_t bytes,
                             bool is_protected);

/* For a range that has been protected: visits each stretch that may have been written since, by its
 * offset from `address`, and protects it again. After a failure any page may have been written. */
int uma_take_writes(const uma_write_watch_t *watch, const char *address, size_t bytes,
                    void (*visit)(size_t offset, size_t bytes, void *context), void *context);

/* Whether RDMA, io_uring or the like holds pages of the process, which it could write unseen. */
bool uma_process_has_pins(void);

#endif
