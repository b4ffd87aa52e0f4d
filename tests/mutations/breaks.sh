# shellcheck shell=sh
# The lines to break, and the tests that must notice. test_mutations.sh reads this.

kernel=include/umarena/kernel

# ---- Fences and locks ----

caught_by test_kernel_ordering a_reused_block thread
breaking "no fence before a kernel's free" \
    $kernel/bins.h uma_k_give_small 'uma_k_release();' ''
breaking "no fence after a kernel's claim" \
    $kernel/search.h uma_k_claim_bits 'uma_k_acquire();' ''

caught_by test_kernel_ordering a_stolen_page thread
breaking "no fence after stealing a page" \
    $kernel/pool.h uma_k_finish_steal 'uma_k_acquire();' ''

caught_by test_kernel_ordering a_reused_run thread
breaking "no fence before freeing a run" \
    $kernel/pool.h uma_k_vacate 'uma_k_release();' ''
breaking "no fence after taking a vacant page" \
    $kernel/pool.h uma_k_retake_page 'uma_k_acquire();' ''

caught_by test_threads 'exit_may_race_reset_and_destroy [HOPPER HOST]' thread
breaking "an exiting thread returns its blocks without the lock" \
    src/host/threads.c retire 'uma_lock(arena);' 'uma_detach_cache(cache); uma_lock(arena); if (0)'

# ---- Stale pages and caches ----

caught_by test_kernel_reuse never_overlap
breaking "a claim trusts a page that has changed class" \
    $kernel/search.h uma_k_claim_bits '(uint32_t)*tag == shape' '1'
breaking "a page is stolen with a live block in it" \
    $kernel/pool.h uma_k_finish_steal 'live |= uma_k_or32(' 'uma_k_or32('

caught_by test_threads parked_threads
breaking "a thread's cache outlives reset" \
    src/api/lifecycle.c reset 'uma_gather_free_blocks(arena);' ''
breaking "a thread's cache outlives destroy" \
    src/host/thread_cache.c uma_abandon_caches 'cache->handle = NULL;' ''

caught_by test_threads 'while_the_gpu_owns_the_arena [HOPPER MIRROR]'
breaking "a thread's cache stays in use after hand-over" \
    src/host/thread_cache.c uma_drain_caches 'uma_stop_caches(arena);' ''

# ---- The kernels' search ----

caught_by test_kernel_reuse a_run_never_covers
breaking "a kernel's run takes the host's page between two of the pool's" \
    $kernel/pool.h uma_k_claim_run 'heap->pool.pages[place + taken].record' 'first.record + taken'

caught_by test_kernel_reuse a_run_is_found_beside
breaking "first fit skips a run after a failed claim" \
    $kernel/pool.h uma_k_first_fit 'place -= pages - 1;' ''

caught_by test_kernel_reuse every_class_in_turn
breaking "a search gives up on a locked page" \
    $kernel/search.h uma_k_search_page 'uma_k_finish_steal(' 'if (0) uma_k_finish_steal('

caught_by test_kernel_reuse one_free_ends_a_famine
breaking "a free does not end a famine" \
    $kernel/pool.h uma_k_trip_watch 'watch & 1' '0'

# ---- Lengths ----

caught_by test_kernel_calls realloc_keeps
breaking "a kernel's realloc copies a byte too few" \
    $kernel/blocks.h uma_k_realloc 'held < size ? held : size' 'held < size ? held : size - !!size'

caught_by test_model 'any_calls_keep_every_block [HOPPER MIRROR]'
breaking "the host's realloc copies a byte too few" \
    src/api/alloc.c uma_resize_block 'block, uma_min(held, size)' 'block, uma_min(held - 1, size)'
breaking "hand-over copies a byte too few" \
    src/gpu/transfer.c range_of 'uma_extent_bytes(pages)' 'uma_extent_bytes(pages) - 1'

# ---- The order of a hand-over ----

breaking "pages that kernels filled are not fetched after settling" \
    src/api/handover.c receive 'uma_fetch_used_pages(arena, stream)' 'ARENA_OK'
breaking "the arena comes back before other streams have finished" \
    src/api/handover.c receive 'uma_wait_for_other_streams(arena, &stream)' 'ARENA_OK'
breaking "a second stream overtakes the upload" \
    src/api/handover.c arena_to_device 'uma_order_after_transfers(state, stream)' 'ARENA_OK'
breaking "the owner changes before the data has moved" \
    src/api/handover.c arena_to_host 'status = receive(state, stream);' \
    'status = receive(state, stream); state->owner = ARENA_ON_HOST;'

caught_by test_settling 'after_any_failed_settling [HOPPER MIRROR]'
breaking "a failed upload of the kernels' state counts as done" \
    src/gpu/upload.c uma_upload_kernel_state 'if (!status) {' '{'

caught_by test_settling a_promise_ends
breaking "a promise outlives a kernel's reuse of its run" \
    src/settle/settle.c file_pages '!is_run || record->changed' '!is_run'

# ---- The host's heap ----

caught_by test_model 'any_calls_keep_every_block [HOPPER HOST]'
breaking "a freed run does not join the hole before it" \
    src/pages/holes.c uma_add_hole 'extent.first && ' '0 && '
breaking "calloc trusts a used page to be zero" \
    src/host/supply.c uma_use_pages ' && !uma_in_sets(pages, UMA_ONCE_USED)' ''

caught_by test_caches a_page_4_gib_away
breaking "a free trusts the label of a page in another leaf" \
    src/host/quick.h uma_quick_give '= uma_latest_label_of(' '= (uint32_t)uma_latest_label_of('

caught_by test_model 'a_debug_arena_blames_no_legal_call [HOPPER MIRROR]'
breaking "a redzone counts as usable while the GPU owns the block" \
    src/debug/asked_size.c uma_find_size '*size = trailer.size;' '(void)0;'
