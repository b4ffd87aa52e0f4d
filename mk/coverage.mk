# make coverage: line coverage of the library under the tests that need no GPU, with gcc and gcov.

GCOV ?= gcov
COVERAGE_MINIMUM := 95
COVERAGE_BUILD := $(BUILD)/coverage
COVERAGE_EXIT := $(COVERAGE_BUILD)/coverage_exit.o
COVERAGE_MAKE = $(MAKE) --no-print-directory test SANITIZE= \
    CFLAGS='-O0 -g --coverage -fprofile-update=atomic' \
    LDFLAGS='--coverage $(COVERAGE_EXIT) -Wl,--wrap=_exit,--wrap=abort,--wrap=raise'

$(COVERAGE_EXIT): tests/runner/coverage_exit.c
	@mkdir -p $(@D)
	$(call say,CC) $(CC) -fPIC -c $< -o $@

# The second build is for the platform file that only CUDA=0 compiles.
.PHONY: coverage
coverage: $(COVERAGE_EXIT)
	@find $(COVERAGE_BUILD) -name '*.gcda' -delete
	@$(COVERAGE_MAKE) BUILD=$(COVERAGE_BUILD)/full TESTS='tests/unit/ tests/redirect/ tests/sanitizers/'
	@$(COVERAGE_MAKE) BUILD=$(COVERAGE_BUILD)/bare TESTS=tests/redirect/ CUDA=0
	@find $(COVERAGE_BUILD) -name '*.gcno' -exec $(GCOV) --stdout {} + 2>$(COVERAGE_BUILD)/gcov.log | \
	    awk -v minimum=$(COVERAGE_MINIMUM) -v missed=$(COVERAGE_BUILD)/missed \
	    -f tests/runner/coverage.awk
