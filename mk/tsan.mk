# make tsan: the host's paths and the emulated kernel allocator under ThreadSanitizer.

# Older sanitizer runtimes cannot start where Linux randomises addresses widely.
FIXED_ADDRESSES = $(shell setarch -R true 2>/dev/null && echo setarch -R)

# test_warps shows that the sanitizer does see a missing fence in an emulated kernel.
TSAN_TESTS := test_threads test_caches test_late_blocks test_neighbours test_stream_order \
    test_trip_threads test_managed_driver test_share test_kernel_ordering test_growth_ordering \
    test_incremental test_warps

.PHONY: tsan
tsan:
	@$(FIXED_ADDRESSES) $(MAKE) --no-print-directory test BUILD=$(BUILD)/tsan SANITIZE=thread \
	    TESTS='$(TSAN_TESTS)'
