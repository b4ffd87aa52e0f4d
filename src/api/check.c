/* arena_check: verifies both allocators' structures against each other. */
#include "api/frame.h"
#include "core/address_map.h"
#include "gpu/fetch.h"
#include "host/heap.h"
#include "host/supply.h"
#include "pages/holes.h"

typedef struct inspection {
    bool reads_records;
    size_t holes;
    size_t open_chunks;
} inspection_t;

/* Each returns what is wrong, or NULL, and says how many pages it has covered. */

static const char *check_hole(uma_segment_t *segment, size_t first, size_t *pages)
{
    const uma_extent_t hole = uma_hole_at(segment, first);
    if (!hole.segment || hole.end <= first || hole.end > segment->page_count)
        return "a free page lies in no hole";
    const uma_page_t *tail = &segment->pages[hole.end - 1];
    *pages = uma_extent_pages(hole);
    if (tail->holder != UMA_ARENA_ITSELF || tail->pages != *pages || uma_in_sets(hole, UMA_TAKEN))
        return "a hole overlaps pages in use";
    if (uma_in_sets(hole, UMA_PROMISED | UMA_MARKED))
        return "a hole still has a promise or a mark";
    return uma_hole_at(segment, hole.end).segment ? "two holes were not joined" : NULL;
}

static const char *check_pages_of(const uma_chunk_t *chunk, uma_segment_t *segment, size_t index)
{
    const bool is_slab = chunk->role == UMA_SLAB_PAGE;
    const uint32_t label = uma_label_of(uma_page_address(segment, index));
    if (chunk->role == UMA_NO_ROLE || chunk->size_class > UMA_NO_CLASS ||
        (chunk->role == UMA_SMALL_PAGE) != (chunk->size_class < UMA_CLASSES) ||
        is_slab != uma_is_slab_class(chunk->size_class) ||
        label != (chunk->size_class == UMA_NO_CLASS ? 0 : uma_label_for(chunk)))
        return "a page in use has no size class";
    if (!chunk->pages || chunk->pages > segment->page_count - index ||
        (chunk->size_class != UMA_NO_CLASS && chunk->pages != uma_classes[chunk->size_class].pages))
        return "a run's length is wrong";
    for (size_t i = 1; i < chunk->pages; i++)
        if (chunk[i].role != (is_slab ? UMA_SLAB_PAGE : UMA_NO_ROLE) ||
            chunk[i].place != (is_slab ? i : 0) ||
            !uma_page_in_sets(segment, index + i, UMA_HOST_USED))
            return "a run overlaps other pages";
    return NULL;
}

static const char *check_host_page(uma_segment_t *segment, size_t index, size_t *pages,
                                   inspection_t *inspection)
{
    uma_chunk_t *chunk = &segment->chunks[index];
    const char *problem = check_pages_of(chunk, segment, index);
    if (problem)
        return problem;
    *pages = chunk->pages;
    const size_t blocks = chunk->role == UMA_RUN_HEAD ? 1 : uma_classes[chunk->size_class].blocks;
    const uint64_t *taken = uma_taken_bits(chunk);
    size_t used = 0;
    for (size_t word = 0; word < (blocks > 64 ? UMA_BITMAP_WORDS : 1); word++) {
        const uint64_t bits = taken[word];
        used += (size_t)__builtin_popcountll(bits);
        if (bits && word * 64 + 63 - (size_t)__builtin_clzll(bits) >= blocks)
            return "a block lies past its page's end";
        if (word < chunk->first_open_word && ~bits)
            return "a free block is out of reach";
    }
    const char *first = uma_chunk_address(chunk);
    for (size_t slot = 0; slot < blocks; slot++)
        if (uma_bit_is_set(taken, slot) !=
            (*uma_liveness_of(chunk, first + slot * uma_chunk_block_bytes(chunk)) >= UMA_LIVE))
            return "a block is both live and free";
    inspection->open_chunks += used < blocks;
    return used && used == chunk->used ? NULL : "a page's count disagrees with its bitmap";
}

static const char *check_kernel_slab(uma_segment_t *segment, size_t index, size_t *pages)
{
    const uma_record_t *record = &segment->gpu->records[index];
    const uint32_t slab_class = uma_state_slab_class(record->state);
    *pages = uma_slab_pages(slab_class);
    if (uma_place_in_slab(record->state) || *pages > segment->page_count - index ||
        uma_claims(record->state) !=
            (uint32_t)__builtin_popcount(record->bits[0] &
                                         ((1u << uma_slab_blocks(slab_class)) - 1)))
        return "a kernel's slab has the wrong length";
    for (uint32_t i = 1; i < *pages; i++)
        if ((record[i].state & ~(uint64_t)(UMA_CHANGED | UMA_LISTED)) !=
                uma_slab_state(slab_class, i) ||
            !uma_page_in_sets(segment, index + i, UMA_KERNELS))
            return "a kernel's slab overlaps other pages";
    return NULL;
}

static const char *check_kernel_page(uma_segment_t *segment, size_t index, size_t *pages)
{
    if (!uma_page_in_sets(segment, index, UMA_KERNEL_USED | UMA_FETCHED))
        return NULL;
    const uma_record_t *record = &segment->gpu->records[index];
    const uint64_t state = record->state;
    const size_t live = uma_count_record_bits(record, UMA_PAGE_BYTES / UMA_GRAIN);
    if (uma_claims(state) != live)
        return "a kernel's page has a count that disagrees with its bitmap";
    if (uma_kind(state) == UMA_VACANT)
        return live ? "a kernel's empty page has blocks" : NULL;
    if (uma_is_small(state)) {
        if (uma_small_page_address(state) != (uintptr_t)uma_page_address(segment, index))
            return "a kernel's page has the wrong address";
        const uint32_t blocks = uma_class_blocks(uma_state_class(state));
        const uint32_t last = (blocks - 1) / 32;
        const bool within = live == uma_count_record_bits(record, blocks) &&
                            !(record->bits[last] & ~uma_word_mask(blocks, last));
        return within ? NULL : "a kernel's block lies past its page's end";
    }
    if (uma_is_slab(state))
        return check_kernel_slab(segment, index, pages);
    if (uma_kind(state) != UMA_RUN)
        return "a kernel's page has no size class";
    *pages = uma_run_pages(state);
    if (!*pages || *pages > segment->page_count - index || live)
        return "a kernel's run has the wrong length";
    for (size_t i = 1; i < *pages; i++)
        if (uma_kind(record[i].state) != UMA_TAIL ||
            !uma_page_in_sets(segment, index + i, UMA_KERNELS))
            return "a kernel's run overlaps other pages";
    return NULL;
}

static const char *check_page(uma_segment_t *segment, size_t index, size_t *pages,
                              inspection_t *inspection)
{
    const bool host = uma_page_in_sets(segment, index, UMA_HOST_USED);
    const bool kernels = uma_page_in_sets(segment, index, UMA_KERNEL_USED);
    const bool room = uma_page_in_sets(segment, index, UMA_ROOM);
    if (uma_segment_of(uma_page_address(segment, index)) != segment)
        return "the address map has lost a page";
    const bool is_held = uma_page_in_sets(segment, index, UMA_HELD_BACK);
    if (host + kernels + room + is_held > 1)
        return "a page belongs to both sides";
    if (is_held)
        return uma_is_on_trip(segment->arena) ? NULL : "a page is held back after its trip";
    if (kernels || room)
        return inspection->reads_records ? check_kernel_page(segment, index, pages) : NULL;
    if (inspection->reads_records && uma_page_in_sets(segment, index, UMA_FETCHED) &&
        uma_kind(segment->gpu->records[index].state) != UMA_VACANT)
        return "a kernel has taken a page of the host's";
    if (host)
        return check_host_page(segment, index, pages, inspection);
    inspection->holes++;
    return check_hole(segment, index, pages);
}

/* These two stop counting past `limit`, so that a circular list ends too. */
static size_t count_listed_holes(const uma_arena_t *arena, size_t limit)
{
    size_t count = 0;
    for (size_t i = 0; i < 2 * (size_t)UMA_EXTENT_LISTS; i++)
        for (const uma_page_t *page = arena->pages->holes[i % 2].by_length[i / 2]; page;
             page = page->next)
            if (++count > limit || page->holder != UMA_ARENA_ITSELF ||
                (page->next && page->next->previous != page))
                return SIZE_MAX;
    return count;
}

static size_t count_open_chunks(const uma_arena_t *arena, size_t limit)
{
    size_t count = 0;
    UMA_EACH_SHARD (shard, arena)
        for (size_t i = 0; i < UMA_HOST_CLASSES; i++)
            for (const uma_chunk_t *chunk = shard->lists[i].open; chunk; chunk = chunk->next)
                if (++count > limit || chunk->size_class != i || chunk->shard != shard->number ||
                    (chunk->next && chunk->next->previous != chunk))
                    return SIZE_MAX;
    return count;
}

static arena_status_t corrupt(const uma_arena_t *arena, const char *problem, const void *page)
{
    return uma_fail(ARENA_ERR_CORRUPT,
                    "%s is corrupt at %p: %s; look for a bad free with ARENA_DEBUG=1, or a wild "
                    "write with a sanitizer",
                    arena->title, page, problem);
}

static arena_status_t check(uma_arena_t *arena, bool reads_records)
{
    uma_drain_caches(arena);
    uma_return_idle_pages(arena);
    if (arena->mistake)
        return uma_fail(arena->mistake, "%s", arena->mistake_text);
    inspection_t inspection = {.reads_records = reads_records};
    UMA_EACH_SEGMENT (whole, arena) {
        for (size_t index = 0, pages = 1; index < whole.end; index += pages) {
            pages = 1;
            const char *problem = check_page(whole.segment, index, &pages, &inspection);
            if (problem)
                return corrupt(arena, problem, uma_page_address(whole.segment, index));
        }
    }
    if (count_listed_holes(arena, inspection.holes) != inspection.holes ||
        count_open_chunks(arena, inspection.open_chunks) != inspection.open_chunks)
        return corrupt(arena, "the lists of free memory disagree with the pages", arena->handle);
    return ARENA_OK;
}

/* Records that were fetched beside another thread's launch look like damage. So damage counts only
 * if a second look finds it too, and that look skips records which kernels were changing. */
static arena_status_t fetch_and_check(uma_arena_t *arena)
{
    UMA_TRY(uma_fetch_all(arena));
    const arena_status_t status = check(arena, true);
    if (status != ARENA_ERR_CORRUPT || !uma_kernels_may_run(arena))
        return status;
    bool is_snapshot = false;
    UMA_TRY(uma_fetch_again(arena, &is_snapshot));
    return check(arena, is_snapshot);
}

arena_status_t arena_check(arena_t *arena)
{
    uma_call_t call;
    const arena_status_t status = uma_begin(&call, arena, __func__);
    return uma_end(&call, status ? status : fetch_and_check(call.arena));
}
