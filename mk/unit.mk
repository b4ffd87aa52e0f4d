# The tests that need no GPU: the library's own sources on the fake CUDA runtime.
#
# Each tests/unit/test_*.c is a program, linked with the folder's other .c files. A test_kernel*.c
# is built a second time as for sm_50, without the newer warp instructions.

FAKE_CUDA_CPPFLAGS := $(if $(filter 1,$(CUDA)),$(CUDA_CPPFLAGS),-Itests/fake_cuda/include)
# -g1 keeps lines and backtraces, and compiles faster. For a debugger, give UNIT_DEBUG=-g.
UNIT_DEBUG ?= -g1
UNIT_FLAGS = $(UNIT_DEBUG) -Itests -Isrc $(FAKE_CUDA_CPPFLAGS) $(CMOCKA_CFLAGS)
WRAPPED_CALLS := malloc calloc realloc aligned_alloc mmap mremap munmap mprotect madvise memfd_create \
    ftruncate fallocate pthread_create ioctl open mincore \
    $(if $(findstring address,$(SANITIZE)),__asan_poison_memory_region __asan_unpoison_memory_region)

tests_in = $(sort $(wildcard $(1:%=tests/%/test_*.c)))
helpers_in = $(filter-out $(call tests_in,$(1)),$(sort $(wildcard $(1:%=tests/%/*.c))))

# The harness is the fake, the warps and the support files. Its own tests need no library.
HARNESS_SOURCES := $(filter-out tests/support/arenas.c,$(call helpers_in,fake_cuda warps support))
HARNESS_OBJECTS := $(call objects,$(HARNESS_SOURCES))
HARNESS_TESTS := $(patsubst %.c,$(BUILD)/%,$(call tests_in,fake_cuda warps))

UNIT_SOURCES := $(call tests_in,unit)
UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(UNIT_SOURCES)) \
    $(patsubst %.c,$(BUILD)/%_sm50,$(filter tests/unit/test_kernel%,$(UNIT_SOURCES)))
FAKE_LIBRARY := $(BUILD)/obj/fake/umarena.o
UNIT_OBJECTS := $(FAKE_LIBRARY) $(HARNESS_OBJECTS) \
    $(call objects,tests/support/arenas.c $(call helpers_in,unit))

TEST_PROGRAMS += $(HARNESS_TESTS) $(UNIT_TESTS)

$(foreach folder,fake_cuda warps support unit,$(BUILD)/obj/tests/$(folder)/%.o): EXTRA_FLAGS = $(UNIT_FLAGS)
$(call objects,tests/stand_in/managed_memory.c): EXTRA_FLAGS = -Isrc $(FAKE_CUDA_CPPFLAGS)
$(call objects,$(wildcard tests/support/*.c tests/unit/*.c) $(call tests_in,fake_cuda warps)): | $(CMOCKA_READY)

$(BUILD)/obj/tests/unit/%_sm50.o: tests/unit/%.c $(SETTINGS_FILE) | $(CMOCKA_READY)
	@mkdir -p $(@D)
	$(call say,CC) $(CC) $(ALL_CFLAGS) $(EXTRA_FLAGS) -DWARPS_ARCH=500 -MMD -MP -c $< -o $@

# Link-time optimisation and large-file names would take calls past --wrap.
$(BUILD)/obj/fake/%.o: %.c $(SETTINGS_FILE)
	@mkdir -p $(@D)
	$(call say,CC) $(CC) $(ALL_CFLAGS) $(LIBRARY_FLAGS) $(FAKE_CUDA_CPPFLAGS) -fno-lto \
	    -DUMARENA_ASSERTIONS -U_FILE_OFFSET_BITS -U_TIME_BITS -MMD -MP -c $< -o $@

# Wrapping in a partial link redirects the library's calls and nobody else's.
$(FAKE_LIBRARY): $(patsubst %.c,$(BUILD)/obj/fake/%.o,$(PORTABLE_SOURCES) $(CUDA_SOURCES))
	$(call say,LINK) $(CC) -r -nostdlib $(WRAPPED_CALLS:%=-Wl,--wrap=%) $^ -o $@

link_with_cmocka = $(call say,LINK) mkdir -p $(@D) && \
    $(CC) $(CFLAGS) $(ALL_LDFLAGS) $^ $(CMOCKA_LIBS) $(SYSTEM_LIBS) -o $@

$(HARNESS_TESTS): $(BUILD)/%: $(BUILD)/obj/%.o $(HARNESS_OBJECTS)
	$(link_with_cmocka)

$(UNIT_TESTS): $(BUILD)/%: $(BUILD)/obj/%.o $(UNIT_OBJECTS)
	$(link_with_cmocka)
