/* Moves only the subpages of a mirror that have changed.
 *
 * A subpage is *clean* from a transfer that makes its two copies equal. While it is, three things
 * hold: its digest on the GPU is that of the host's copy as of the last transfer; any later write
 * by the host will be listed (host_writes.h); and kernels have had no chance to write it without
 * the digest being checked. A subpage that is not clean always travels, so forgetting is always
 * safe.
 *
 * The caller keeps the third promise. It forgets the pages that a transfer leaves out, and
 * everything after a transfer that failed or a trip that ended without one. */
#ifndef UMA_BACKEND_CHANGES_H
#define UMA_BACKEND_CHANGES_H

#include "backend/subpage_kernel.h"
#include "backend/tracker.h"

/* A transfer is these three steps. The last one in the same direction must have ended. If the
 * tables cannot be made, everything travels. */
void uma_begin_changes(const uma_tracker_t *tracker, uma_memory_t *memory, arena_side_t to);

/* The `wanted` subpages are to be equal afterwards, and the `unchanged` ones are known to be.
 * Returns those that the caller must copy before the last step. The kernel sees to the rest. */
uma_subpages_t uma_plan_page(uma_memory_t *memory, size_t page, uma_subpages_t wanted,
                             uma_subpages_t unchanged);

/* Adds to *moved what the kernel will carry to the GPU. */
arena_status_t uma_launch_changes(const uma_tracker_t *tracker, uma_memory_t *memory,
                                  arena_stream_t stream, size_t *moved);

/* Once a transfer to the host has ended: the bytes that the kernel carried. Each counts once. */
size_t uma_take_fetched_bytes(uma_memory_t *memory);

/* Forgets every page that the range touches. Both are harmless on a mirror that never tracked. */
void uma_forget_changes(const uma_memory_t *memory, uma_range_t range);
void uma_release_changes(uma_memory_t *memory, uma_context_t context);

#endif
