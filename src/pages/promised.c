#include "pages/promised.h"

#include <errno.h>
#include <search.h>
#include <stdlib.h>

#include "core/mistakes.h"

typedef struct watch {
    const unsigned char *block;
    size_t size;
    uint64_t hash;
    bool armed;
} watch_t;

/* Ranges that overlap are equal, so any byte finds its block. */
static int compare(const void *left, const void *right)
{
    const watch_t *a = left, *b = right;
    if ((uintptr_t)a->block + a->size <= (uintptr_t)b->block)
        return -1;
    return (uintptr_t)b->block + b->size <= (uintptr_t)a->block;
}

static watch_t *find_watch(uma_arena_t *arena, const void *address, size_t size)
{
    const watch_t key = {.block = address, .size = size};
    watch_t **node = (watch_t **)tfind(&key, &arena->watched_blocks, compare);
    return node ? *node : NULL;
}

arena_status_t uma_watch(uma_arena_t *arena, const void *block, size_t size)
{
    if (!size || find_watch(arena, block, size))
        return ARENA_OK;
    watch_t *watch = malloc(sizeof *watch);
    if (watch)
        *watch = (watch_t){.block = block, .size = size};
    if (watch && tsearch(watch, &arena->watched_blocks, compare))
        return ARENA_OK;
    free(watch);
    return uma_check_system(ENOMEM, "noting a promise");
}

void uma_unwatch(uma_arena_t *arena, const void *address, size_t size)
{
    for (watch_t *watch; (watch = find_watch(arena, address, size));) {
        tdelete(watch, &arena->watched_blocks, compare);
        free(watch);
    }
}

void uma_end_promise(uma_arena_t *arena, uma_extent_t run)
{
    if (!arena->has_promises)
        return;
    uma_remove_from_sets(run, UMA_READ_ONLY | UMA_SCRATCH | UMA_STAYS);
    uma_unwatch(arena, uma_extent_address(run), uma_extent_bytes(run));
}

void uma_end_all_promises(uma_arena_t *arena)
{
    if (!arena->has_promises)
        return;
    uma_empty_sets(arena, UMA_READ_ONLY | UMA_SCRATCH | UMA_STAYS);
    tdestroy(arena->watched_blocks, free);
    arena->watched_blocks = NULL;
    arena->has_promises = false;
}

void uma_suspend_promises(uma_arena_t *arena, uma_segment_t *segment, const char *address,
                          size_t size)
{
    if (!arena->has_promises)
        return;
    const uma_extent_t pages = uma_pages_under(segment, address, size);
    for (size_t page = pages.first; page < pages.end; page++)
        if (uma_page_in_sets(segment, page, UMA_READ_ONLY))
            uma_remove_from_sets(uma_pages_at(segment, page, 1), UMA_STAYS);
    watch_t *watch = find_watch(arena, address, size);
    if (watch)
        watch->armed = false;
}

static uint64_t hash_of(const watch_t *watch)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < watch->size; i++)
        hash = (hash ^ watch->block[i]) * 0x100000001B3 + 1;
    return hash;
}

static void arm(const void *node, VISIT visit, void *arena)
{
    watch_t *watch = *(watch_t *const *)node;
    (void)arena;
    if (visit == postorder || visit == leaf) {
        watch->hash = hash_of(watch);
        watch->armed = true;
    }
}

static void verify(const void *node, VISIT visit, void *context)
{
    watch_t *watch = *(watch_t *const *)node;
    uma_arena_t *arena = context;
    (void)visit;
    if (watch->armed && watch->hash != hash_of(watch))
        uma_mistake(arena, ARENA_ERR_BROKEN_PROMISE,
                    "broken promise: a kernel wrote to block %p in %s, which was promised "
                    "ARENA_KERNELS_ONLY_READ: stop the write, or drop the promise",
                    (const void *)watch->block, arena->label);
    watch->armed = false;
}

/* A debug arena brings read-only blocks back, to compare them. */
void uma_start_promises(uma_arena_t *arena)
{
    if (!arena->has_promises)
        return;
    UMA_EACH_EXTENT (promised, arena, .any = UMA_SCRATCH | (arena->debug ? 0 : UMA_READ_ONLY))
        uma_add_to_sets(promised, UMA_STAYS);
    twalk_r(arena->watched_blocks, arm, arena);
}

void uma_verify_promises(uma_arena_t *arena)
{
    twalk_r(arena->watched_blocks, verify, arena);
}
