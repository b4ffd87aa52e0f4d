/* Memory that is mapped twice: over a view whose addresses the caller holds, and at an alias. No
 * descriptor stays open, and a forked child inherits neither mapping. Functions that return int
 * give an errno value, and after a failure the view may have been replaced. */
#ifndef UMA_PLATFORM_MEMFD_H
#define UMA_PLATFORM_MEMFD_H

#include <stdbool.h>
#include <stddef.h>

/* What one entry covers in the second level of page tables. */
enum { UMA_HUGE_PAGE_BYTES = 2 << 20 };

typedef struct uma_memfd {
    char *alias;     /* aligned to a huge page */
    size_t capacity; /* the most that can ever be mapped */
} uma_memfd_t;

/* Zeroed memory that costs nothing until it is touched. */
int uma_memfd_map(uma_memfd_t *memfd, void *view, size_t bytes);

/* Maps the same memory again, and zeroes after it up to `bytes`. The old mappings stay. */
int uma_memfd_map_more(const uma_memfd_t *old, uma_memfd_t *memfd, void *view, size_t bytes);

/* Moves a view's page tables aside, tracking and all, and leaves a mapping with none. That is cheap
 * to protect, where small pages cost mprotect 11 ms for each GiB. It needs Linux 5.13 and a view
 * with one protection. It costs an entry for each huge page. Unparking puts back the view as it
 * was, in place of whatever it has become.
 */
int uma_memfd_park(char *view, size_t bytes, char **parked);
int uma_memfd_unpark(char *view, size_t bytes, char *parked);

/* The rest take addresses in an alias, and change no byte. */

/* Whether all that one huge page would cover is in memory. */
bool uma_memfd_is_resident(char *address);

/* Puts one huge page there, if Linux can and may (from 6.1 on). None of it may be pinned. */
bool uma_memfd_make_huge(char *address);

/* Makes the range resident, if Linux can (from 5.14 on). */
void uma_memfd_fill(char *address, size_t bytes);

/* Drops the alias's page tables, so that the process's resident size counts no page twice. The
 * pages stay, and so do pins. */
void uma_memfd_uncount(char *address, size_t bytes);

#endif
