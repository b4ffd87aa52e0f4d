#!/bin/sh
# The examples and the interface record of release 0.1 build, unchanged, against today's install.
# shellcheck disable=SC2046,SC2086 # lists of flags
. tests/script.sh

release=cb763dc
prefix=$scratch/prefix
export PKG_CONFIG_PATH="$prefix/lib/pkgconfig" LD_LIBRARY_PATH="$prefix/lib"

if [ ! -e .git ] || ! git cat-file -e "$release^{commit}" 2>/dev/null; then
    skip "release 0.1's programs build" "needs a git checkout whose history has commit $release"
    exit
fi

install_and_unpack() {
    make -s BUILD="$scratch/build" install PREFIX="$prefix"
    git archive $release examples tests/interface/recorded.c | tar -xC "$scratch"
}

record_compiles() {
    $CC -std=c11 $(pkg-config --cflags umarena) -fsyntax-only "$scratch/tests/interface/recorded.c"
}

# builds COMPILER SOURCES-AND-FLAGS...
builds() {
    cd "$scratch/examples"
    "$@" $(pkg-config --cflags --libs umarena) -o "$scratch/program"
}

spelling_runs() {
    builds "$@" "$scratch"/examples/spelling/*.c
    printf 'arena\narea\nkernel\n' >words
    echo 'kernel arema' >text
    [ "$("$scratch/program" words text)" = "arema: area arena" ]
}

# uthash's file is the one that is redirected.
uthash_builds() {
    $CC $(pkg-config --cflags umarena-malloc) $UTHASH_CFLAGS -c \
        "$scratch/examples/uthash_table/table.c" -o "$scratch/table.o"
    builds "$NVCC" $UTHASH_CFLAGS uthash_table/main.cu "$scratch/table.o"
}

# example NAME COMMAND...: skipped unless make finds nvcc and the packages that the example needs.
example() {
    title="release 0.1's $1 builds"
    case ${NVCC:+ $EXAMPLES }" " in
    *" $1 "*) shift && check "$title" "$@" ;;
    *) skip "$title" "needs nvcc, and any package that docs/examples.md lists for it" ;;
    esac
}

check "today's library installs beside release 0.1's programs" install_and_unpack
check "release 0.1's interface record compiles" record_compiles
check "release 0.1's spelling builds and runs without nvcc" spelling_runs $CC
example spelling spelling_runs "$NVCC" -DSPELLING_GPU spelling/gpu.cu
for name in kernel_allocates void_pointers array_of_structs pipeline solver; do
    example $name builds "$NVCC" $name.cu
done
example c_constructor builds "$NVCC" c_constructor/main.cu c_constructor/map.c
example child_kernels builds "$NVCC" -rdc=true child_kernels.cu -lcudadevrt
example thrust_cublas builds "$NVCC" thrust_cublas.cu $CUBLAS_LIBS
example cjson_tree builds "$NVCC" $CJSON_CFLAGS cjson_tree.cu $CJSON_LIBS
example uthash_table uthash_builds
example mpi_graph builds "$NVCC" $MPI_CFLAGS mpi_graph.cu $MPI_LIBS
