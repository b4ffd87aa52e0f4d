#include "host/marks.h"

#include <string.h>

#include "core/mistakes.h"
#include "gpu/fetch.h"
#include "host/state.h"

typedef struct marks {
    _Atomic uint64_t *word;
    uint64_t bits;
    const char *block; /* one of them */
} marks_t;

static void set_marks(marks_t marks, uma_bad_free_t *bad)
{
    const uint64_t twice =
        atomic_fetch_or_explicit(marks.word, marks.bits, memory_order_relaxed) & marks.bits;
    if (twice)
        uma_note_bad_free(bad,
                          marks.block - (uintptr_t)marks.block % (64 * UMA_GRAIN) +
                              __builtin_ctzll(twice) * UMA_GRAIN,
                          UMA_NOT_LIVE);
}

void uma_add_marks(void *const *blocks, size_t count, uma_bad_free_t *bad)
{
    UMA_ASSERT(count <= UMA_MOST_MARKS_AT_ONCE);
    marks_t batch[UMA_MOST_MARKS_AT_ONCE];
    size_t length = 0;
    for (size_t i = 0; i < count;) {
        const char *block = blocks[i];
        const uma_segment_t *segment = uma_segment_of(block);
        const size_t grain = uma_offset_in_page(block) / UMA_GRAIN;
        marks_t marks = {&segment->marks[uma_page_of(segment, block)][grain / 64], 0, block};
        __builtin_prefetch((const void *)marks.word, 1);
        for (; i < count && ((uintptr_t)blocks[i] ^ (uintptr_t)block) < 64 * UMA_GRAIN; i++) {
            const uint64_t bit = (uint64_t)1 << (uintptr_t)blocks[i] / UMA_GRAIN % 64;
            if (marks.bits & bit)
                uma_note_bad_free(bad, blocks[i], UMA_NOT_LIVE);
            marks.bits |= bit;
        }
        batch[length++] = marks;
    }
    for (size_t i = 0; i < length; i++)
        set_marks(batch[i], bad);
}

/* A page keeps its state until the next settling, as a marked block still counts as live. If
 * kernels may have changed the state since the last, a block may start wherever the smallest could.
 */
void uma_mark_kernel_block(uma_arena_t *arena, uma_segment_t *segment, const void *address)
{
    const size_t page = uma_page_of(segment, address);
    const uint64_t state = uma_records_are_current(arena) ? segment->gpu->records[page].state
                                                          : uma_small_state(0, 0, 0);
    uma_bad_free_t bad = {0};
    void *const block = (void *)(uintptr_t)address;
    if (uma_block_bytes(state, uma_offset_in_page(address)))
        uma_add_marks(&block, 1, &bad);
    else
        uma_note_bad_free(&bad, address,
                          uma_kind(state) == UMA_VACANT ? UMA_NOT_LIVE : UMA_INTERIOR_POINTER);
    if (bad.address) {
        uma_block_mistake(arena, bad.misuse, ARENA_ON_HOST, address);
        return;
    }
    uma_add_to_sets(uma_pages_at(segment, page, 1), UMA_MARKED);
    arena->host->has_marks = true;
    if (!arena->inspected && uma_is_small(state))
        uma_set_label(address, uma_first_label(arena) + UMA_MARKED_LABELS + uma_state_class(state));
}

void uma_clear_marks(uma_arena_t *arena)
{
    UMA_EACH_EXTENT (marked, arena, .any = UMA_MARKED) {
        memset((void *)marked.segment->marks[marked.first], 0,
               uma_extent_pages(marked) * sizeof *marked.segment->marks);
        for (size_t page = marked.first; page < marked.end; page++)
            uma_set_label(uma_page_address(marked.segment, page), 0);
        uma_remove_from_sets(marked, UMA_MARKED);
    }
    arena->host->has_marks = false;
}
