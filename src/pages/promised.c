#include "pages/promised.h"

#include <errno.h>
#include <search.h>

#include "core/address_map.h"
#include "core/mistakes.h"
#include "platform/crc32c.h"

typedef struct fingerprint {
    uma_tree_key_t key;
    uint32_t checksum;
    bool armed;
} fingerprint_t;

arena_status_t uma_add_fingerprint(uma_arena_t *arena, const void *block, size_t size)
{
    const fingerprint_t fingerprint = {.key = {block, size}};
    return !size || uma_tree_put(&arena->pages->fingerprints, &fingerprint.key, sizeof fingerprint)
               ? ARENA_OK
               : uma_system_status(ENOMEM, "noting a promise");
}

/* A bit for each slice of the page that the bytes touch. */
static uint8_t slices_under(uma_extent_t pages, size_t page, const void *address, size_t bytes)
{
    const uint32_t first = page == pages.first ? uma_offset_in_page(address) : 0;
    const uint32_t last = page + 1 == pages.end
                              ? uma_offset_in_page((const char *)address + bytes - 1)
                              : UMA_PAGE_BYTES - 1;
    return (uint8_t)((2u << last / UMA_SLAB_ALIGNMENT) - (1u << first / UMA_SLAB_ALIGNMENT));
}

static uma_extent_t pages_under(const void *address, size_t bytes)
{
    return uma_pages_under(uma_segment_of(address), address, bytes);
}

void uma_add_promise(const void *block, size_t bytes, arena_promise_t promise)
{
    UMA_ASSERT((uintptr_t)block % UMA_SLAB_ALIGNMENT == 0 && bytes % UMA_SLAB_ALIGNMENT == 0);
    if (!bytes || promise == ARENA_NO_PROMISE)
        return;
    const uma_extent_t pages = pages_under(block, bytes);
    for (size_t page = pages.first; page < pages.end; page++) {
        uma_promises_t *promises = &pages.segment->promises[page];
        *(promise == ARENA_DEVICE_SCRATCH ? &promises->scratch : &promises->read_only) |=
            slices_under(pages, page, block, bytes);
    }
    uma_add_to_sets(pages, UMA_PROMISED);
}

arena_promise_t uma_promise_of(const void *block)
{
    const uma_extent_t page = pages_under(block, 1);
    const uma_promises_t promises = page.segment->promises[page.first];
    const uint8_t slice = slices_under(page, page.first, block, 1);
    if (promises.scratch & slice)
        return ARENA_DEVICE_SCRATCH;
    return promises.read_only & slice ? ARENA_KERNELS_ONLY_READ : ARENA_NO_PROMISE;
}

static void release_slices(uma_segment_t *segment, size_t page, uint8_t slices)
{
    uma_promises_t *promises = &segment->promises[page];
    if (!((promises->read_only | promises->scratch) & slices))
        return;
    promises->read_only &= (uint8_t)~slices;
    promises->scratch &= (uint8_t)~slices;
    promises->stays &= (uint8_t)~slices;
    uma_remove_from_sets(uma_pages_at(segment, page, 1),
                         UMA_ARRIVED |
                             (promises->read_only | promises->scratch ? 0 : UMA_PROMISED));
}

void uma_end_promise(uma_arena_t *arena, const void *block, size_t bytes)
{
    if (!arena->pages->has_promises)
        return;
    const uma_extent_t pages = pages_under(block, bytes);
    for (size_t page = pages.first; page < pages.end; page++)
        release_slices(pages.segment, page, slices_under(pages, page, block, bytes));
    uma_tree_drop(&arena->pages->fingerprints, block, bytes);
}

void uma_end_all_promises(uma_arena_t *arena)
{
    if (!arena->pages->has_promises)
        return;
    UMA_EACH_EXTENT (pages, arena, .any = UMA_PROMISED)
        for (size_t page = pages.first; page < pages.end; page++)
            release_slices(pages.segment, page, UINT8_MAX);
    uma_tree_clear(&arena->pages->fingerprints);
    arena->pages->has_promises = false;
}

void uma_suspend_promises(uma_arena_t *arena, const void *address, size_t size)
{
    if (!arena->pages->has_promises)
        return;
    const uma_extent_t pages = pages_under(address, size);
    for (size_t page = pages.first; page < pages.end; page++) {
        uma_promises_t *promises = &pages.segment->promises[page];
        promises->stays &=
            (uint8_t) ~(promises->read_only & slices_under(pages, page, address, size));
    }
    fingerprint_t *fingerprint = uma_tree_find(&arena->pages->fingerprints, address, size);
    if (fingerprint)
        fingerprint->armed = false;
}

static void arm(const void *node, VISIT visit, int depth)
{
    fingerprint_t *fingerprint = *(fingerprint_t *const *)node;
    (void)depth;
    if (visit == postorder || visit == leaf) {
        fingerprint->checksum = uma_crc32c(fingerprint->key.block, fingerprint->key.bytes);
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
    if (fingerprint->armed &&
        fingerprint->checksum != uma_crc32c(fingerprint->key.block, fingerprint->key.bytes))
        uma_mistake(arena, ARENA_ERR_BROKEN_PROMISE,
                    "broken promise: a kernel wrote to block %p in %s, which was promised "
                    "ARENA_KERNELS_ONLY_READ: stop the write, or drop the promise",
                    (const void *)fingerprint->key.block, arena->title);
    fingerprint->armed = false;
}

/* A debug arena brings read-only blocks back, to compare them. */
void uma_start_promises(uma_arena_t *arena)
{
    if (!arena->pages->has_promises)
        return;
    UMA_EACH_EXTENT (pages, arena, .any = UMA_PROMISED)
        for (size_t page = pages.first; page < pages.end; page++) {
            uma_promises_t *promises = &pages.segment->promises[page];
            promises->stays = promises->scratch | (arena->debug ? 0 : promises->read_only);
        }
    twalk(arena->pages->fingerprints, arm);
}

void uma_verify_promises(uma_arena_t *arena)
{
    arena_being_verified = arena;
    twalk(arena->pages->fingerprints, verify);
}
