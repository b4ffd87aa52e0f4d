/* Managed memory that is made before a launch, for a kernel that may come to wait for some.
 * cudaMallocManaged blocks while another thread is inside a cudaMemcpy or cudaFree that waits for
 * that very kernel, and may while child kernels run. Until it is touched, a standby is only
 * addresses, and so is whatever a smaller segment leaves of it. */
#ifndef UMA_BACKEND_STANDBY_H
#define UMA_BACKEND_STANDBY_H

#include "backend/backend.h"

/* Enough for the steps that take a default room to about 2 GiB. */
enum { UMA_MAX_STANDBYS = 8 };

typedef struct uma_standbys {
    void *allocations[UMA_MAX_STANDBYS];
    size_t count;
    size_t bytes; /* of each */
} uma_standbys_t;

/* Makes up the number, as far as it can, for segments of at most `largest` bytes. It makes
 * none where addresses are scarce. */
void uma_stock_standbys(uma_standbys_t *standbys, size_t largest);

/* An allocation of at least `bytes`, now the caller's, or NULL. */
void *uma_take_standby(uma_standbys_t *standbys, size_t bytes);

void uma_release_standbys(uma_standbys_t *standbys, uma_context_t context);

#endif
