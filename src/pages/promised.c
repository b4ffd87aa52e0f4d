#include "pages/promised.h"

#include <errno.h>
#include <search.h>
#include <stdlib.h>

#include "core/mistakes.h"

typedef struct fingerprint {
    const unsigned char *block;
    size_t size;
    uint64_t hash;
    bool armed;
} fingerprint_t;

/* Ranges that overlap are equal, so any byte finds its block. */
static int compare(const void *left, const void *right)
{
    const fingerprint_t *a = left, *b = right;
    if ((uintptr_t)a->block + a->size <= (uintptr_t)b->block)
        return -1;
    return (uintptr_t)b->block + b->size <= (uintptr_t)a->block;
}

static fingerprint_t *find_fingerprint(uma_arena_t *arena, const void *address, size_t size)
{
    const fingerprint_t key = {.block = address, .size = size};
    fingerprint_t **node = (fingerprint_t **)tfind(&key, &arena->pages->fingerprints, compare);
    return node ? *node : NULL;
}

arena_status_t uma_add_fingerprint(uma_arena_t *arena, const void *block, size_t size)
{
    if (!size || find_fingerprint(arena, block, size))
        return ARENA_OK;
    fingerprint_t *fingerprint = malloc(sizeof *fingerprint);
    if (fingerprint)
        *fingerprint = (fingerprint_t){.block = block, .size = size};
    if (fingerprint && tsearch(fingerprint, &arena->pages->fingerprints, compare))
        return ARENA_OK;
    free(fingerprint);
    return uma_system_status(ENOMEM, "noting a promise");
}

void uma_drop_fingerprints(uma_arena_t *arena, const void *address, size_t size)
{
    for (fingerprint_t *fingerprint; (fingerprint = find_fingerprint(arena, address, size));) {
        tdelete(fingerprint, &arena->pages->fingerprints, compare);
        free(fingerprint);
    }
}

void uma_end_promise(uma_arena_t *arena, uma_extent_t run)
{
    if (!arena->pages->has_promises)
        return;
    uma_remove_from_sets(run, UMA_READ_ONLY | UMA_SCRATCH | UMA_STAYS);
    uma_drop_fingerprints(arena, uma_extent_address(run), uma_extent_bytes(run));
}

void uma_end_all_promises(uma_arena_t *arena)
{
    if (!arena->pages->has_promises)
        return;
    uma_empty_sets(arena, UMA_READ_ONLY | UMA_SCRATCH | UMA_STAYS);
    tdestroy(arena->pages->fingerprints, free);
    arena->pages->fingerprints = NULL;
    arena->pages->has_promises = false;
}

void uma_suspend_promises(uma_arena_t *arena, uma_segment_t *segment, const char *address,
                          size_t size)
{
    if (!arena->pages->has_promises)
        return;
    const uma_extent_t pages = uma_pages_under(segment, address, size);
    for (size_t page = pages.first; page < pages.end; page++)
        if (uma_page_in_sets(segment, page, UMA_READ_ONLY))
            uma_remove_from_sets(uma_pages_at(segment, page, 1), UMA_STAYS);
    fingerprint_t *fingerprint = find_fingerprint(arena, address, size);
    if (fingerprint)
        fingerprint->armed = false;
}

static uint64_t hash_of(const fingerprint_t *fingerprint)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < fingerprint->size; i++)
        hash = (hash ^ fingerprint->block[i]) * 0x100000001B3 + 1;
    return hash;
}

static void arm(const void *node, VISIT visit, int depth)
{
    fingerprint_t *fingerprint = *(fingerprint_t *const *)node;
    (void)depth;
    if (visit == postorder || visit == leaf) {
        fingerprint->hash = hash_of(fingerprint);
        fingerprint->armed = true;
    }
}

/* twalk passes no context, and twalk_r needs glibc 2.30. */
static _Thread_local uma_arena_t *arena_being_verified;

static void verify(const void *node, VISIT visit, int depth)
{
    fingerprint_t *fingerprint = *(fingerprint_t *const *)node;
    uma_arena_t *arena = arena_being_verified;
    (void)visit;
    (void)depth;
    if (fingerprint->armed && fingerprint->hash != hash_of(fingerprint))
        uma_mistake(arena, ARENA_ERR_BROKEN_PROMISE,
                    "broken promise: a kernel wrote to block %p in %s, which was promised "
                    "ARENA_KERNELS_ONLY_READ: stop the write, or drop the promise",
                    (const void *)fingerprint->block, arena->title);
    fingerprint->armed = false;
}

/* A debug arena brings read-only blocks back, to compare them. */
void uma_start_promises(uma_arena_t *arena)
{
    if (!arena->pages->has_promises)
        return;
    UMA_EACH_EXTENT (promised, arena, .any = UMA_SCRATCH | (arena->debug ? 0 : UMA_READ_ONLY))
        uma_add_to_sets(promised, UMA_STAYS);
    twalk(arena->pages->fingerprints, arm);
}

void uma_verify_promises(uma_arena_t *arena)
{
    arena_being_verified = arena;
    twalk(arena->pages->fingerprints, verify);
}
