/* One thread answers the kernels of all arenas. It has to poll: a wait that it left pending on the
 * GPU would block the program's cudaDeviceSynchronize for ever. A second thread, the watchdog,
 * makes no CUDA call, and tells kernels to give up if an answer is stuck inside one. Both exist
 * only while there is an arena to watch, and for a moment after, so that a program with none is
 * single-threaded again. */
#ifndef UMA_SETTLE_SERVICE_H
#define UMA_SETTLE_SERVICE_H

#include "settle/state.h"

/* Watches the arena for as long as its kernels may run and its room can grow. Call when the owner
 * has changed. If the threads cannot start, kernels get NULL past their room, and the report says
 * why. */
void uma_update_service(uma_arena_t *arena);

/* Afterwards the service thread has done with the arena. */
void uma_stop_watching(uma_arena_t *arena);

/* Whether any arena is being watched. */
bool uma_kernels_may_be_waiting(void);

/* The child of a fork has no thread, and no arena that needs one. */
void uma_service_forget(void);

#endif
