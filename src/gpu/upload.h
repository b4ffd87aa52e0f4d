/* Builds the kernels' tables afresh from settled records, and sends everything to the device. No
 * kernel of the arena may be running. */
#ifndef UMA_GPU_UPLOAD_H
#define UMA_GPU_UPLOAD_H

#include "gpu/state.h"

/* Makes the tables large enough for a pool of so many pages. An upload must follow. */
arena_status_t uma_reserve_tables(uma_arena_t *arena, size_t pages);

arena_status_t uma_upload_kernel_state(uma_arena_t *arena, size_t wanted_room);

/* Each size class can strand a page on each stripe, so a small room gets few. */
uint32_t uma_stripes_for(size_t room_pages);

#endif
