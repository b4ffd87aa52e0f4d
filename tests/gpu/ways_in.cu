/* <umarena/kernel_malloc.h> and <umarena/arena.hpp> in real kernels. They change what malloc means
 * and what a crash is blamed on, so their tests are a program of their own. */
#include <dlfcn.h>

#include <umarena/arena.hpp>
#include <umarena/kernel_malloc.h>

#include "harness.cuh"

extern "C" cudaError_t launch_malloc(void **slot);

struct alignas(256) Wide {
    int value = 7;
};

struct Counted {
    int *ends = nullptr;
    __host__ __device__ ~Counted()
    {
        ++*ends;
    }
};

enum { MALLOC, CALLOC, REALLOC, ALIGNED, STRDUP, NEW, NEW_WIDE, NEW_ARRAY, WAYS };

__global__ static void allocate_every_way(void **blocks, int *ends)
{
    blocks[MALLOC] = std::malloc(24);
    blocks[CALLOC] = calloc(100, sizeof(int));
    blocks[REALLOC] = realloc(blocks[REALLOC], 100 * KIB);
    blocks[ALIGNED] = aligned_alloc(1024, 1024);
    blocks[STRDUP] = strdup("a kernel's");
    blocks[NEW] = new int(26);
    blocks[NEW_WIDE] = new Wide;
    Counted *counted = new Counted[2];
    counted[0].ends = counted[1].ends = ends;
    blocks[NEW_ARRAY] = counted;
}

__global__ static void release_every_way(void **blocks)
{
    for (int way = MALLOC; way <= STRDUP; way++)
        free(blocks[way]);
    delete (int *)blocks[NEW];
    delete (Wide *)blocks[NEW_WIDE];
    delete[](Counted *) blocks[NEW_ARRAY];
}

GPU_TEST(the_whole_family_uses_the_named_arena, EVERYWHERE)
{
    for (const unsigned flags : {0U, (unsigned)ARENA_DEBUG}) {
        arena_t *arena = new_arena(0, flags);
        void **blocks = new_array<void *>(arena, WAYS);
        int *ends = new_array<int>(arena, 1);
        blocks[REALLOC] = arena_strdup(arena, "the host's");
        assert_ok(arena_use_in_kernels(arena));
        round_trip(arena, allocate_every_way, 1, 1, blocks, ends);
        for (int way = 0; way < WAYS; way++)
            assert_ptr_equal(arena_of(blocks[way]), arena);
        assert_int_equal(((int *)blocks[CALLOC])[99], 0);
        assert_string_equal((char *)blocks[REALLOC], "the host's");
        assert_int_equal((uintptr_t)blocks[ALIGNED] % 1024, 0);
        assert_string_equal((char *)blocks[STRDUP], "a kernel's");
        assert_int_equal(*(int *)blocks[NEW], 26);
        assert_int_equal((uintptr_t)blocks[NEW_WIDE] % alignof(Wide), 0);

        round_trip(arena, release_every_way, 1, 1, blocks);
        assert_int_equal(*ends, 2);
        assert_int_equal(stats_of(arena).live_blocks, 2);
    }
}

/* Launches in an arena that the GPU owns, and takes it back. */
static arena_t *arena_behind(cudaError_t (*launch)(void **), arena_t *arena, void **slot)
{
    assert_cuda(launch(slot));
    assert_ok(arena_to_host(arena, 0));
    return arena_of(*slot);
}

static arena_t *arena_of_malloc(cudaError_t (*launch)(void **), arena_t *arena)
{
    void **slot = new_array<void *>(arena, 1);
    assert_ok(arena_to_device(arena, 0));
    return arena_behind(launch, arena, slot);
}

GPU_TEST(the_default_arena_serves_unless_another_is_named, ON_MIRROR | OWN_PROCESS)
{
    require(setenv("ARENA_BACKEND", "mirror", 1) == 0);
    arena_t *own = new_arena();
    assert_null(arena_of_malloc(launch_malloc, own));
    assert_ptr_equal(arena_of_malloc(launch_malloc, arena_default()), arena_default());
    assert_ok(arena_use_in_kernels(own));
    assert_ptr_equal(arena_of_malloc(launch_malloc, own), own);
    assert_ok(arena_use_in_kernels(NULL));
    assert_ptr_equal(arena_of_malloc(launch_malloc, arena_default()), arena_default());
    assert_ok(arena_use_in_kernels(own));
    destroy_early(own);
    assert_ptr_equal(arena_of_malloc(launch_malloc, arena_default()), arena_default());
}

GPU_TEST(a_shared_object_is_served_from_its_loading_to_its_unloading, EVERYWHERE)
{
    for (int round = 0; round < 2; round++) {
        arena_t *first = new_arena(), *second = new_arena();
        void **slot = new_array<void *>(first, 1);
        assert_ok(arena_use_in_kernels(first));
        assert_ok(arena_to_device(first, 0));
        void *plugin = dlopen("$ORIGIN/malloc_plugin.so", RTLD_NOW);
        if (!plugin)
            fail_at(__FILE__, __LINE__, dlerror());
        const auto launch = (cudaError_t(*)(void **))dlsym(plugin, "launch_malloc");
        require(launch && launch != launch_malloc);
        assert_ptr_equal(arena_behind(launch, first, slot), first);
        assert_ok(arena_use_in_kernels(second));
        assert_ptr_equal(arena_of_malloc(launch, second), second);
        assert_ptr_equal(arena_of_malloc(launch_malloc, second), second);
        require(dlclose(plugin) == 0);
    }
}

__global__ static void write_unchecked(int **block)
{
    *block = (int *)malloc(sizeof(int));
    **block = 1;
}

GPU_TEST(a_crash_for_want_of_an_arena_says_so, ON_MIRROR | FAULTY | OWN_PROCESS)
{
    arena_t *arena = new_arena();
    int **block = new_array<int *>(arena, 1);
    assert_ok(arena_to_device(arena, 0));
    write_unchecked<<<1, 1>>>(block);
    assert_status(arena_to_host(arena, 0), ARENA_ERR_LOST);
    require(strstr(arena_last_error(), "Suspect a missing arena_use_in_kernels()"));
    destroy_early(arena);
}

__global__ static void swap_objects(umarena::allocator<Wide> wides, Counted **counted, Wide **array)
{
    int *ends = (*counted)->ends;
    umarena::destroy(wides.arena(), *counted);
    *counted = umarena::make<Counted>(wides.arena(), ends);
    wides.deallocate(*array, 1);
    *array = wides.allocate(3);
}

__global__ static void ask_too_much(umarena::allocator<Wide> wides)
{
    kernel_require(!wides.allocate(SIZE_MAX / sizeof(Wide) + 2));
}

GPU_TEST(cpp_objects_cross_sides_and_a_kernels_null_is_thrown, EVERYWHERE)
{
    arena_t *arena = new_arena();
    const umarena::allocator<Wide> wides(arena);
    int *ends = umarena::make<int>(arena);
    Counted **counted = umarena::make<Counted *>(arena, umarena::make<Counted>(arena, ends));
    Wide **array = umarena::make<Wide *>(arena, wides.allocate(1));
    round_trip(arena, swap_objects, 1, 1, wides, counted, array);
    assert_int_equal(stats_of(arena).kernel_live_blocks, 2);
    assert_int_equal((uintptr_t)*array % alignof(Wide), 0);
    umarena::destroy(arena, *counted);
    assert_int_equal(*ends, 2);
    assert_int_equal(stats_of(arena).live_blocks, 4);

    arena_status_t thrown = ARENA_OK;
    try {
        const umarena::on_device trip(arena);
        ask_too_much<<<1, 1>>>(wides);
    } catch (const umarena::error &error) {
        thrown = error.status();
    }
    assert_status(thrown, ARENA_ERR_KERNEL_OUT_OF_MEMORY);
    assert_kernels_passed();
}
