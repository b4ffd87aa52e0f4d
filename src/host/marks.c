#include "host/marks.h"

#include <string.h>

#include "core/mistakes.h"
#include "host/state.h"

void uma_mark_kernel_block(uma_arena_t *arena, uma_segment_t *segment, const void *address)
{
    if (!uma_add_mark(segment, address)) {
        uma_block_mistake(arena,
                          (uintptr_t)address % UMA_GRAIN ? UMA_INTERIOR_POINTER : UMA_NOT_LIVE,
                          ARENA_ON_HOST, address);
        return;
    }
    uma_add_to_sets(uma_pages_at(segment, uma_page_of(segment, address), 1), UMA_MARKED);
    arena->host->has_marks = true;
    if (!arena->inspected)
        uma_set_label(address, arena->id << UMA_LABEL_SHIFT | UMA_MARKED_LABEL);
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
