/* The host layer's part of an arena. */
#ifndef UMA_HOST_STATE_H
#define UMA_HOST_STATE_H

#include "host/shard.h"
#include "pages/state.h"

enum { UMA_QUARANTINE_BLOCKS = 256 };

enum { UMA_MAX_SHARDS = 256 };

/* A ring of freed blocks that are not yet handed out again. */
typedef struct uma_quarantine {
    void *blocks[UMA_QUARANTINE_BLOCKS];
    size_t first, count, bytes;
} uma_quarantine_t;

typedef struct uma_host_state {
    /* By number, from UMA_COMMON_SHARD up to shard_end. An entry never changes once it is set. */
    uma_shard_t *shards[UMA_MAX_SHARDS];
    size_t shard_end;
    uint8_t blocks_before_slabs[UMA_SLAB_CLASSES];
    bool has_marks; /* some page is in UMA_MARKED */
    uma_quarantine_t quarantine;
    uma_mutex_t marks_lock;       /* for writers; taken where a shard's may be */
    uma_shard_t common_shards[2]; /* and its twin */
} uma_host_state_t;

/* Which of a shard and its twin the host allocates from now. */
static inline uma_shard_t *uma_shard_in_use(const uma_arena_t *arena, uint8_t number)
{
    return arena->host->shards[(number & ~1) | uma_is_on_trip(arena)];
}

#define UMA_EACH_SHARD(shard, arena)                                                               \
    for (uma_shard_t *const *link = (arena)->host->shards + UMA_COMMON_SHARD, *(shard);            \
         link < (arena)->host->shards + (arena)->host->shard_end && ((shard) = *link); link++)

#endif
