# shellcheck shell=sh
# The lines to break, and the tests that must notice. test_mutations.sh reads this.

kernel=include/umarena/kernel

# ---- Fences and locks ----

caught_by test_kernel_ordering a_reused_block thread
breaking "no fence before a kernel's free" \
    $kernel/blocks.h uma_k_free 'uma_k_release();' ''
breaking "no fence after a kernel's claim" \
    $kernel/bins.h uma_k_claim 'uma_k_acquire();' ''

caught_by test_kernel_ordering a_free_publishes
breaking "a freeing warp does not converge before its fence" \
    $kernel/blocks.h uma_k_free 'uma_k_converge(lanes);' ''

# Either the free's fence or the transit's is enough for a run, so this takes out both.
caught_by test_kernel_ordering a_reused_run thread
breaking "no fence before freeing a run" \
    $kernel/sets.h uma_k_begin_set_update 'uma_k_release();' '
#undef uma_k_release
#define uma_k_release()
'

caught_by test_threads 'exit_may_race_reset_and_destroy [HOPPER HOST]' thread
breaking "an exiting thread returns its blocks without the lock" \
    src/host/threads.c retire 'uma_lock(arena);' 'uma_detach_cache(cache); uma_lock(arena); if (0)'

# ---- Stale pages and caches ----

caught_by test_kernel_reuse never_overlap
breaking "a claim trusts a page that has changed class" \
    $kernel/page_state.h uma_page_is_open 'uma_state_class(state) == size_class' 'uma_is_small(state)'
breaking "a page is taken with a live block in it" \
    $kernel/pages.h uma_k_take_page 'uma_page_is_free(seen)' 'uma_kind(seen) < UMA_SLAB'

caught_by test_threads parked_thread
breaking "a thread's cache outlives reset" \
    src/host/gather.c uma_give_all_host_blocks 'uma_gather_free_blocks(arena);' ''

# This break locks a freed arena, which may hang unless a sanitizer stops the first touch.
caught_by test_threads 'parked_threads_survive_every_exclusive_call [HOPPER HOST]' address
breaking "a thread's cache outlives destroy" \
    src/host/thread_cache.c uma_abandon_caches 'cache->handle = NULL;' ''

caught_by test_threads 'while_the_gpu_owns_the_arena [HOPPER MIRROR]'
breaking "a thread's cache stays in use after hand-over" \
    src/host/thread_cache.c uma_drain_caches 'uma_stop_caches(arena);' ''

# ---- The kernels' search ----

caught_by test_kernel_reuse a_run_never_covers
breaking "a kernel's run takes the host's page between two of the room's" \
    $kernel/runs.h uma_k_draw_run 'uma_k_all_are_listed_free(' '1 | uma_k_all_are_listed_free('

caught_by test_kernel_reuse temporary_runs
breaking "lanes that lose a run all go for the same next one" \
    $kernel/runs.h uma_k_probe_for_run 'window = 2;' 'window = ~0u;'

caught_by test_kernel_reuse every_class_in_turn
breaking "an emptied page is not listed as free" \
    $kernel/pages.h uma_k_wanted_listings 'uma_page_is_free(state) ?' '0 ?'

caught_by test_kernel_reuse serves_again
breaking "a failed search is still believed after a free" \
    $kernel/sets.h uma_k_begin_set_update '((uint64_t)1 << 32) + 1' '1'
breaking "a free does not list its page again" \
    $kernel/bins.h uma_k_give_small 'if (page_and_flags)' 'if (0)'

caught_by test_kernel_reuse borrows_from_any
breaking "a search passes over some larger classes" \
    $kernel/sets.h uma_k_next_class_with_pages 'size_class++' 'size_class += 2'

caught_by test_kernel_rows lie_together
breaking "a warp draws no tickets ahead" \
    $kernel/batches.h uma_k_batch_size 'share = used /' 'share = 0 * used /'

caught_by test_kernel_rows a_batch_outlives
breaking "a batch forgets its row's page" \
    $kernel/batches.h uma_k_batch_record 'record = is_from_batch ?' 'record = 0 ?'

caught_by test_kernel_rows takes_anothers_batch
breaking "a warp takes another's batch though the room could grow" \
    $kernel/bins.h uma_k_keep_trying 'progress += UMA_K_SPARES_BATCHES;' ';'

caught_by test_kernel_slabs churning_slabs
breaking "a slab ends with a live block in it" \
    $kernel/slabs.h uma_k_give_to_slab 'if (!uma_claims(state))' 'if (uma_claims(state) < 2)'

# ---- Growth ----

caught_by test_growth 'small_blocks_outgrow_the_room [HOPPER MIRROR]'
breaking "a new segment's tables are not cleared" \
    $kernel/growth.h uma_k_grow 'lanes, result == UMA_K_GOT_A_SEGMENT' 'lanes, 0'

caught_by test_growth_limits a_frozen_host_costs
breaking "every thread waits for a host that does not answer" \
    $kernel/growth.h uma_k_ask_host 'uma_k_store32(&heap->growth.limit, 0);' ''

# ---- Lengths ----

caught_by test_kernel_calls realloc_keeps
breaking "a kernel's realloc copies a byte too few" \
    $kernel/resize.h uma_k_copy_for_move ': move->size;' ': move->size - !!move->size;'

caught_by test_model 'any_calls_keep_every_block [HOPPER MIRROR]'
breaking "the host's realloc copies a byte too few" \
    src/api/alloc.c uma_resize_block 'block, uma_min(held, size)' 'block, uma_min(held - 1, size)'
breaking "hand-over copies a byte too few" \
    src/transfer/mirror.c list_page '{offset, 0}' '{offset, (size_t)-1}'

# ---- The order of a hand-over ----

breaking "pages that kernels filled are not fetched after settling" \
    src/api/handover.c receive 'fetch_used_pages(arena, owner, stream)' 'ARENA_OK'
breaking "the arena comes back before other streams have finished" \
    src/api/handover.c receive 'uma_wait_for_streams(arena, stream)' 'ARENA_OK'
breaking "a second stream overtakes the upload" \
    src/api/handover.c join 'uma_order_after_transfers(arena, stream)' 'ARENA_OK'
breaking "the owner changes before the data has moved" \
    src/api/handover.c arena_to_host 'status = receive(state, ARENA_ON_HOST, stream);' \
    'status = receive(state, ARENA_ON_HOST, stream); state->owner = ARENA_ON_HOST;'

caught_by test_settling 'after_any_failed_settling [HOPPER MIRROR]'
breaking "a failed upload of the kernels' state counts as done" \
    src/gpu/upload.c uma_upload_kernel_state 'UMA_TRY(uma_finish_copies(' \
    'kernels->upload_pending = false; UMA_TRY(uma_finish_copies('

caught_by test_settling a_promise_ends
breaking "a promise outlives a kernel's reuse of its run" \
    src/settle/frees.c file_pages 'is_run ? record->renewed' 'is_run ? 0'

caught_by test_incremental only_the_changed_subpages
breaking "a write of the host's is taken for none" \
    src/backend/host_writes.c subtract 'tally->clean[page] &= (uma_subpages_t)~bit;' ''

caught_by test_neighbours 'a_late_block_has_one_copy_for_the_host_kernels_and_cuda [HOPPER MIRROR]'
breaking "the end of a trip overwrites a late block" \
    src/transfer/mirror.c fetch 'UMA_IN_LATE_SEGMENT | ' ''

caught_by test_stream_order 'its_stream_reuses_a_block_at_once_and_others_when_it_has_passed [HOPPER MIRROR]'
breaking "another stream gets a block before its free has passed" \
    src/api/stream_pool.c uma_retire_pending 'error || !has_passed' 'error'

caught_by test_neighbours a_segment_is_not_released_under
breaking "a segment goes while a copy to its tables is queued" \
    src/pages/segments.c uma_release_segment 'uma_wait_for_transfers(arena)' 'ARENA_OK'

# ---- The host's heap ----

caught_by test_bad_frees 'a_double_free_is_reported_at_once [HOPPER HOST]'
breaking "a cached block still counts as live" \
    src/host/quick.h uma_quick_push '*liveness = UMA_FREED;' ''

caught_by test_caches busy_threads_with_few_blocks
breaking "a busy thread goes on reusing the common shard's blocks" \
    src/host/thread_cache.c uma_enable_cache '|| cache->is_first' '|| 1'

caught_by test_model 'any_calls_keep_every_block [HOPPER HOST]'
breaking "a freed run does not join the hole before it" \
    src/pages/extent_lists.c uma_list_extent  'extent.first && ' '0 && '

caught_by test_blocks calloc_zeroes_fresh
breaking "calloc trusts a used page to be zero" \
    src/host/supply.c uma_use_pages ' && !uma_in_sets(pages, UMA_ONCE_USED)' ''

caught_by test_model 'a_debug_arena_blames_no_legal_call [HOPPER MIRROR]'
breaking "a redzone counts as usable while the GPU owns the block" \
    src/debug/asked_size.c uma_find_size '*size = trailer.size;' '(void)0;'
