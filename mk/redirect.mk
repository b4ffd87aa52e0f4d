# The flags that send a file's allocations to the arena, and the tests of that.

REDIRECTED_BUILTINS := malloc calloc realloc free strdup strndup aligned_alloc posix_memalign memalign
NO_BUILTIN_FLAGS := $(REDIRECTED_BUILTINS:%=-fno-builtin-%)
NO_BUILTIN_NVCCFLAGS := $(NO_BUILTIN_FLAGS:%=-Xcompiler=%)
REDIRECT_HEADER_FLAGS := -DUMARENA_BUILTINS_OFF -include include/umarena/malloc.h
REDIRECT_CFLAGS := $(NO_BUILTIN_FLAGS) $(REDIRECT_HEADER_FLAGS)
REDIRECT_NVCCFLAGS := $(NO_BUILTIN_NVCCFLAGS) $(REDIRECT_HEADER_FLAGS)
KERNEL_MALLOC_FLAGS = $(if $(TIDY),$(REDIRECT_CFLAGS),$(REDIRECT_NVCCFLAGS)) \
    -include include/umarena/kernel_malloc.h

REDIRECT_TEST := $(BUILD)/tests/redirect/test_redirect
REDIRECT_TEST_OBJECT := $(call objects,tests/redirect/test_redirect.c)

$(REDIRECT_TEST_OBJECT): EXTRA_FLAGS = $(CMOCKA_CFLAGS) $(REDIRECT_CFLAGS)
$(REDIRECT_TEST_OBJECT): | $(CMOCKA_READY)
$(call objects,tests/redirect/family.c): EXTRA_FLAGS = $(REDIRECT_CFLAGS)

$(REDIRECT_TEST) $(BUILD)/tests/redirect/family: $(BUILD)/%: $(BUILD)/obj/%.o $(STATIC_LIBRARY) \
    | $(CMOCKA_READY)
	@mkdir -p $(@D)
	$(call say,LINK) $(CC) $(CFLAGS) $(ALL_LDFLAGS) $^ $(CMOCKA_LIBS) $(LIBRARY_LIBS) -o $@

TEST_PROGRAMS += $(REDIRECT_TEST) $(BUILD)/tests/redirect/family
