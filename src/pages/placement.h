/* Where the host's pages go: into a hole, or else into memory that is taken for them. */
#ifndef UMA_PAGES_PLACEMENT_H
#define UMA_PAGES_PLACEMENT_H

#include "core/page_sets.h"
#include "pages/state.h"

/* Chooses `count` pages, which the caller then takes from *hole. `alignment` is in pages. Empty
 * segments may be released on the way, and kernels may be granted other holes. */
arena_status_t uma_place_pages(uma_arena_t *arena, size_t count, size_t alignment,
                               uma_extent_t *hole, uma_extent_t *pages);

/* The same during a trip: it passes over pages that kernels may still use, and opens the rest. */
arena_status_t uma_place_late_pages(uma_arena_t *arena, size_t count, size_t alignment,
                                    uma_extent_t *hole, uma_extent_t *pages);

/* Whether the host's run can have `count` pages without a copy. If those are more, a hole with the
 * rest then follows *run, which may have moved with its segment. */
bool uma_prepare_resize(uma_extent_t *run, size_t count);

#endif
