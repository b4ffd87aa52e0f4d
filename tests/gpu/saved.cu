/* Saved arenas with real kernels. */
#include "harness.cuh"

enum { PLACES = 4096, SCRATCH_WORDS = 3 * MIB / sizeof(unsigned) };

struct Root {
    arena_t *arena;
    unsigned *scratch;
    unsigned *places[PLACES];
};

static __host__ __device__ size_t words_at(size_t place)
{
    return place % 64 ? 1 + place % 300 : 5000 + 8 * place;
}

/* Checks what the last round left, and replaces or resizes each block. */
static __global__ void play_round(Root *root, unsigned round)
{
    const size_t place = thread_number(), words = words_at(place);
    unsigned *block = root->places[place];
    for (size_t word = place; word < SCRATCH_WORDS; word += PLACES)
        kernel_require(root->scratch[word]++ == round);
    for (size_t word = 0; block && word < words; word++)
        kernel_require(block[word] == place + round);
    if (place % 2) {
        arena_free(root->arena, block);
        block = NULL;
    }
    block = (unsigned *)arena_realloc(root->arena, block, (words + round) * sizeof *block);
    kernel_require(block);
    for (size_t word = 0; word < words; word++)
        block[word] = (unsigned)place + round + 1;
    root->places[place] = block;
}

static int write_to(void *file, const void *bytes, size_t size)
{
    return fwrite(bytes, 1, size, (FILE *)file) != size;
}

static int read_from(void *file, void *bytes, size_t size)
{
    return fread(bytes, 1, size, (FILE *)file) != size;
}

static void reload(arena_t *arena, Root *root, arena_backend_t backend, unsigned flags)
{
    FILE *file = tmpfile();
    require(file);
    const arena_side_t owner = arena_owner(arena);
    assert_ok(arena_save_to(arena, root, write_to, file));
    require(arena_owner(arena) == owner);
    arena_destroy(arena);
    require(fseek(file, 0, SEEK_SET) == 0);
    arena_options_t options = {};
    options.backend = backend;
    options.flags = flags;
    if (arena_load_from(read_from, file, &options, NULL) != arena)
        fail_at(__FILE__, __LINE__, arena_last_error());
    fclose(file);
    assert_ok(arena_check(arena));
    require(stats_of(arena).live_blocks == PLACES + 2);
}

GPU_TEST(kernels_carry_on_in_a_loaded_arena, ON_MIRROR | ON_PINNED)
{
    const arena_backend_t backend = backend_under_test();
    arena_options_t options = {};
    options.backend = backend;
    options.flags = ARENA_SAVABLE;
    arena_t *arena = arena_create(&options);
    if (!arena)
        fail_at(__FILE__, __LINE__, arena_last_error());
    Root *root = new_array<Root>(arena, 1);
    root->arena = arena;
    root->scratch = new_array<unsigned>(arena, SCRATCH_WORDS);
    assert_ok(arena_promise(arena, root->scratch, ARENA_DEVICE_SCRATCH));

    const unsigned flags[] = {0, ARENA_DEBUG, ARENA_DEBUG, ARENA_INCREMENTAL, 0, 0};
    for (unsigned round = 0; round < sizeof flags / sizeof *flags; round++) {
        assert_ok(arena_to_device(arena, 0));
        play_round<<<blocks_for(PLACES), BLOCK_THREADS>>>(root, round);
        if (round % 3)
            assert_ok(round % 3 == 1 ? arena_to_host(arena, 0) : arena_share(arena, 0));
        if (round % 2)
            reload(arena, root, ARENA_HOST, 0);
        reload(arena, root, backend, flags[round]);
        assert_kernels_passed();
        for (size_t place = 0; place < PLACES; place++)
            require(root->places[place][words_at(place) - 1] == place + round + 1);
    }
    arena_destroy(arena);
}

static __global__ void take_mebibytes(arena_t *arena, unsigned **blocks)
{
    unsigned *block = blocks[thread_number()] = (unsigned *)arena_alloc(arena, MIB);
    kernel_require(block);
    *block = (unsigned)thread_number();
}

GPU_TEST(a_savable_arena_grows_inside_a_launch, ON_MIRROR | ON_PINNED | GROWS)
{
    arena_t *arena = new_arena(0, ARENA_SAVABLE);
    unsigned **blocks = new_array<unsigned *>(arena, 256);
    round_trip(arena, take_mebibytes, 2, 128, arena, blocks);
    for (unsigned i = 0; i < 256; i++)
        require(*blocks[i] == i && (uintptr_t)blocks[i] - (uintptr_t)arena < 4096 * MIB);
}
