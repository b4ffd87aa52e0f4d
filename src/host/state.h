/* The host layer's part of an arena. */
#ifndef UMA_HOST_STATE_H
#define UMA_HOST_STATE_H

#include "pages/state.h"

enum { UMA_QUARANTINE_BLOCKS = 256 };

/* A ring of freed blocks that are not yet handed out again. */
typedef struct uma_quarantine {
    void *blocks[UMA_QUARANTINE_BLOCKS];
    size_t first, count, bytes;
} uma_quarantine_t;

typedef struct uma_host_state {
    uma_page_t *open_pages[UMA_CLASSES]; /* every small page with 0 < used < its blocks */
    bool has_marks;                      /* some page is in UMA_MARKED */
    uma_quarantine_t quarantine;
} uma_host_state_t;

#endif
