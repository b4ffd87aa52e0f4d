/* Hand-over on managed memory, where the driver moves any page on demand and all of this is only a
 * hint. Each function does nothing on another backend, or without concurrent managed access.
 *
 * A fault costs far more than a prefetch, and the driver works in *tracts* of 2 MiB: one that is
 * split between the sides loses its large page, and a fault may fetch the rest of it. So idle pages
 * travel with their tract, the room goes ahead of the kernels, and what both sides only read is
 * duplicated. None of this has run on real managed memory. */
#ifndef UMA_GPU_MIGRATION_H
#define UMA_GPU_MIGRATION_H

#include "core/page_sets.h"
#include "gpu/state.h"

/* `owner` is who will own the arena. The second skips the pages in UMA_ARRIVED. */
arena_status_t uma_migrate_to_device(uma_arena_t *arena, arena_side_t owner, arena_stream_t stream);
arena_status_t uma_migrate_to_host(uma_arena_t *arena, arena_side_t owner, arena_stream_t stream);

/* Duplicates the pages that both sides only read under that owner, and leaves the owner with the
 * only copy of the rest. */
arena_status_t uma_arrange_duplicates(uma_arena_t *arena, arena_side_t owner);

/* Prefetches the room's pages that are not yet on the GPU. */
arena_status_t uma_send_room(uma_arena_t *arena, arena_stream_t stream);

/* Once every block is freed, and before the owner changes, with no kernel running: tells the driver
 * which data need not move.
 */
void uma_abandon_contents(uma_arena_t *arena);

/* Gives the program's advice, and notes it so that hand-over respects it. */
arena_status_t uma_advise_pages(uma_extent_t pages, arena_advice_t advice);

#endif
