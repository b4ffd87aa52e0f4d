/* A standby is managed memory that is allocated before a launch, for a kernel that may ask for more
 * room. cudaMallocManaged blocks while another thread is inside a cudaMemcpy or cudaFree that waits
 * for that very kernel, and may block while child kernels run. Until it is touched a standby is
 * only addresses, but some GPU quotas charge for all of it.
 *
 * The arena's lock guards them, and is released inside the CUDA calls. Sizes are those of the
 * segment that a standby can hold; each takes UMA_SEGMENT_ALIGNMENT more, which the budgets
 * include. */
#ifndef UMA_BACKEND_STANDBY_H
#define UMA_BACKEND_STANDBY_H

#include "backend/backend.h"

enum { UMA_MAX_STANDBYS = 8 };

typedef struct uma_standby {
    size_t bytes;
    void *allocation;
    bool prefers_device;
} uma_standby_t;

typedef struct uma_standbys {
    uma_standby_t sorted[UMA_MAX_STANDBYS]; /* the largest first */
    size_t count;
} uma_standbys_t;

/* These two need the arena's call lock too, so nothing else adds a standby meanwhile. */

/* Tops them up for kernels that hold `kernel_bytes` now, as far as `budget` and CUDA allow. It
 * makes none under a limit on addresses, and releases none. */
void uma_stock_standbys(uma_standbys_t *standbys, size_t kernel_bytes, size_t budget);

/* Advises the GPU as their preferred location. A kernel's first fault in each 2 MiB then fills all
 * of it, where it would otherwise fault again and again. */
void uma_advise_standbys(uma_standbys_t *standbys, int device);

/* Of them all, with their padding. */
size_t uma_standby_bytes(const uma_standbys_t *standbys);

/* The smallest that holds *bytes, which becomes its size; or NULL. It makes no CUDA call. */
void *uma_take_standby(uma_standbys_t *standbys, size_t *bytes);

/* Releases the smallest until the rest fit in `budget`. Each release waits for the whole GPU. */
void uma_release_standbys(uma_standbys_t *standbys, size_t budget, uma_context_t context);

#endif
