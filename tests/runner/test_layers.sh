#!/bin/sh
# Plants each kind of upward edge in a copy of the library, where make lint-layers must name it.
. tests/script.sh

tree=$scratch/tree
mkdir "$tree"
cp -R Makefile mk include src tests "$tree"

lint_layers() {
    make -s -C "$tree" BUILD=build CUDA=0 FILES=src/ lint-layers
}

# is_caught FILE CODE COMPLAINT
is_caught() {
    echo "$2" >>"$tree/$1"
    verdict=passed
    lint_layers 2>"$scratch/errors" || verdict=failed
    cp "$1" "$tree/$1"
    cat "$scratch/errors"
    [ $verdict = failed ]
    grep "^$1$3" "$scratch/errors"
    [ "$(grep -c 'later layer' "$scratch/errors")" = 1 ]
}

check "the library has no upward edge" lint_layers
check "a call that points up is caught" is_caught src/base/text.c \
    'void uma_registry_lock(void), planted(void); void planted(void) { uma_registry_lock(); }' \
    ': uses uma_registry_lock from src/core/registry.c'
check "a variable that points up is caught, in the platform without CUDA" is_caught \
    src/platform/cuda_absent.c 'extern const char uma_no_handle; const char *up = &uma_no_handle;' \
    ': uses uma_no_handle from src/core/cache_keys.c'
check "a header's #include that points up is caught" is_caught src/base/text.h \
    '#include "api/fork.h"' ':[0-9]*: includes api/fork.h'
check "a relative #include that points up is caught" is_caught src/base/text.c \
    '#include "../api/fork.h"' ':[0-9]*: includes ../api/fork.h'
