/* Memory that is mapped twice: over a view whose addresses the caller holds, and at an alias. No
 * descriptor stays open, and a forked child inherits neither mapping. Functions that return int
 * give an errno value, and after a failure the view may have been replaced. */
#ifndef UMA_PLATFORM_MEMFD_H
#define UMA_PLATFORM_MEMFD_H

#include <stddef.h>

enum { UMA_HUGE_PAGE_BYTES = 2 << 20 };

typedef struct uma_memfd {
    char *alias;     /* aligned to a huge page */
    size_t capacity; /* the most that can ever be mapped */
} uma_memfd_t;

/* Zeroed memory that costs nothing until it is touched. */
int uma_memfd_map(uma_memfd_t *memfd, void *view, size_t bytes);

/* Maps the same memory again, and zeroes after it up to `bytes`. The old mappings stay. */
int uma_memfd_map_more(const uma_memfd_t *old, uma_memfd_t *memfd, void *view, size_t bytes);

#endif
