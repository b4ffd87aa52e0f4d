/* How an arena's pages get from one side to the other. Each backend has its own way behind this
 * table, so a hand-over need not know which backend it works on. */
#ifndef UMA_TRANSFER_TRANSFER_H
#define UMA_TRANSFER_TRANSFER_H

#include "core/page_sets.h"

/* Any entry may be NULL, and UMA_TRANSFER then does nothing. `owner` is who will own the arena,
 * and pages with no segment stand for all of it. */
typedef struct uma_transfer {
    /* When the arena is created, with no lock held, and when it is destroyed. */
    arena_status_t (*start)(uma_arena_t *arena, arena_stream_t stream);
    arena_status_t (*stop)(uma_arena_t *arena, uma_context_t context);

    /* Queues what kernels will need. Until now the owner is the host, or both sides. */
    arena_status_t (*send)(uma_arena_t *arena, arena_side_t owner, arena_stream_t stream);
    /* After a settling that renewed the room and left the owner as it was. Waits for the stream. */
    arena_status_t (*send_room)(uma_arena_t *arena, arena_stream_t stream);

    /* Queues the copies of the used pages that are not in UMA_ARRIVED. It is called again if
     * settling finds more. */
    arena_status_t (*fetch)(uma_arena_t *arena, arena_side_t owner, arena_stream_t stream);
    /* Once those have arrived. It is called even if there was nothing to fetch. */
    arena_status_t (*end_fetch)(uma_arena_t *arena, arena_side_t owner, arena_stream_t stream);

    /* The pages' two copies may differ in ways that the backend has not seen. */
    arena_status_t (*invalidate)(uma_arena_t *arena, uma_extent_t pages);
    /* Every block has been freed and no kernel runs. The owner has not changed yet. */
    arena_status_t (*drop_contents)(uma_arena_t *arena, arena_stream_t stream);
    /* Gives back what the GPU holds for free pages. Waits for the stream. */
    arena_status_t (*trim)(uma_arena_t *arena, arena_stream_t stream);

    /* arena_prefetch and arena_advise. */
    arena_status_t (*prefetch)(uma_arena_t *arena, uma_extent_t pages, arena_side_t to,
                               arena_stream_t stream);
    arena_status_t (*advise)(uma_arena_t *arena, uma_extent_t pages, arena_advice_t advice);

    const char *what_travels; /* under ARENA_INCREMENTAL, for a report */
} uma_transfer_t;

#define UMA_TRANSFER(arena, step, ...)                                                             \
    ((arena)->transfer->step ? (arena)->transfer->step(arena, __VA_ARGS__) : ARENA_OK)

extern const uma_transfer_t uma_mirror_transfer, uma_managed_transfer;

const uma_transfer_t *uma_transfer_of(const uma_choice_t *choice);

#endif
