/* arena_copy between every two kinds of place. */
#include "errands.h"
#include "interface.h"

enum { BYTES = 150001 };

typedef enum { HEAP, DEVICE, IN_HOSTS_ARENA, IN_GPUS_ARENA, IN_SHARED_ARENA, KINDS } kind_t;

typedef struct {
    kind_t kind;
    arena_t *arena;
    char *bytes;
} place_t;

static place_t new_place(kind_t kind, arena_backend_t backend, size_t seed)
{
    place_t place = {kind, NULL, stamp(malloc(BYTES), BYTES, seed)};
    char *contents = place.bytes;
    if (kind == HEAP)
        return place;
    if (kind == DEVICE) {
        assert_cuda(cudaMalloc((void **)&place.bytes, BYTES));
        assert_cuda(cudaMemcpy(place.bytes, contents, BYTES, cudaMemcpyHostToDevice));
    } else {
        const unsigned flags = backend == ARENA_HOST ? ARENA_DEBUG : 0;
        place.arena = create_arena(
            &(arena_options_t){.backend = backend, .flags = flags, .kernel_bytes = PAGE_BYTES});
        place.bytes = arena_memdup(place.arena, contents, BYTES);
        if (kind != IN_HOSTS_ARENA)
            assert_ok((kind == IN_GPUS_ARENA ? arena_to_device : arena_share)(place.arena, 0));
    }
    free(contents);
    return place;
}

static void expect_and_destroy(place_t place, size_t seed, cudaStream_t stream)
{
    if (place.kind == DEVICE) {
        char *contents = malloc(BYTES);
        assert_cuda(cudaMemcpyAsync(contents, place.bytes, BYTES, cudaMemcpyDeviceToHost, stream));
        assert_cuda(cudaFree(place.bytes));
        place.bytes = contents;
    }
    if (place.kind > IN_HOSTS_ARENA)
        assert_ok(arena_to_host(place.arena, 0));
    assert_true(is_stamped(place.bytes, BYTES, seed));
    if (place.arena)
        check_and_destroy(place.arena);
    else
        free(place.bytes);
}

static void copy_between_all_kinds(arena_backend_t source_backend)
{
    cudaStream_t stream = new_stream();
    for (kind_t to_kind = 0; to_kind < IN_SHARED_ARENA; to_kind++)
        for (kind_t from_kind = 0; from_kind < KINDS; from_kind++) {
            const place_t to = new_place(to_kind, test_backend(), 1);
            const place_t from = new_place(from_kind, source_backend, 2);
            assert_ok(arena_copy(to.bytes, from.bytes, BYTES, stream));
            if (from_kind == IN_HOSTS_ARENA)
                stamp(from.bytes, BYTES, 3);
            expect_and_destroy(to, 2, stream);
            expect_and_destroy(from, from_kind == IN_HOSTS_ARENA ? 3 : 2, stream);
        }
}

static void any_two_places_will_do(void)
{
    fake_machine_t machine = fake_machine(test_profile());
    machine.dirty_bytes = PAGE_BYTES;
    fake_start(&machine);
    copy_between_all_kinds(test_backend());
    copy_between_all_kinds(test_backend() == ARENA_MIRROR ? ARENA_HOST : ARENA_MIRROR);
}

static void it_follows_the_stream_and_waits_only_for_the_host(void)
{
    arena_t *arena = plain_arena();
    batch_t *source = new_batch(arena, 1, BYTES);
    on_host(source, ALLOCATE);
    char *twin = arena_alloc(arena, BYTES), *seen = malloc(BYTES);
    cudaStream_t stream = new_stream();
    assert_ok(arena_to_device(arena, stream));
    launch_action(source, RESTAMP, stream);
    assert_ok(arena_copy(twin, source->blocks[0], BYTES, stream));
    assert_true(fake_pending(stream) >= 2);
    assert_ok(arena_copy(seen, twin, BYTES, stream));
    finish_action(source);
    assert_true(is_stamped(seen, BYTES, source->seed));
    assert_ok(arena_to_host(arena, 0));
    free(seen);
    end_batch(source);
}

/* Only the first block has travelled, so the range is partly pinned. */
static void a_copy_may_cross_the_border_of_a_pin(void)
{
    arena_t *arena = plain_arena();
    char *block = arena_alloc(arena, PAGE_BYTES);
    round_trip(arena);
    assert_ptr_equal(arena_realloc(arena, block, BYTES), block);
    const place_t from = new_place(DEVICE, ARENA_AUTO, 4);
    assert_ok(arena_copy(block + 1, from.bytes, BYTES, 0));
    assert_true(is_stamped(block + 1, BYTES, 4));
    expect_and_destroy(from, 4, 0);
    check_and_destroy(arena);
}

static void what_is_copied_into_a_read_only_block_comes_back(void)
{
    const place_t to = new_place(IN_HOSTS_ARENA, test_backend(), 1);
    const place_t from = new_place(DEVICE, ARENA_AUTO, 2);
    assert_ok(arena_promise(to.arena, to.bytes, ARENA_KERNELS_ONLY_READ));
    assert_ok(arena_to_device(to.arena, 0));
    assert_ok(arena_copy(to.bytes, from.bytes, BYTES, 0));
    assert_ok(arena_to_host(to.arena, 0));
    expect_and_destroy(to, 2, 0);
    expect_and_destroy(from, 2, 0);
}

static void the_arenas_may_be_on_two_gpus(void)
{
    start_with_gpus(2);
    const place_t from = new_place(IN_GPUS_ARENA, test_backend(), 2);
    assert_cuda(cudaSetDevice(1));
    const place_t to = new_place(IN_GPUS_ARENA, test_backend(), 1);
    assert_ok(arena_copy(to.bytes, from.bytes, BYTES, new_stream()));
    expect_and_destroy(to, 2, 0);
    expect_and_destroy(from, 2, 0);
}

static void it_needs_no_gpu(void)
{
    const place_t to = new_place(IN_GPUS_ARENA, ARENA_HOST, 1), from = new_place(HEAP, 0, 2);
    assert_ok(arena_copy(to.bytes, from.bytes, BYTES, 0));
    expect_and_destroy(to, 2, 0);
    expect_and_destroy(from, 2, 0);
}

static void bad_arguments_are_refused(void)
{
    arena_t *arena = create_arena(NULL);
    char *block = arena_calloc(arena, 1, 100), *huge = NULL;
    cudaStream_t stream = new_stream();
    cudaGraph_t graph = NULL;
    assert_ok(arena_copy(NULL, NULL, 0, 0));
    assert_refused(arena_copy(NULL, block, 1, 0), ARENA_ERR_INVALID, "NULL destination");
    assert_refused(arena_copy(block, NULL, 1, 0), ARENA_ERR_INVALID, "NULL source");
    assert_refused(arena_copy(block + 9, block, 10, 0), ARENA_ERR_INVALID, "overlap");
    huge = (char *)((uintptr_t)block - 2 * GIB);
    assert_refused(arena_copy(huge, block, GIB, 0), ARENA_ERR_INVALID, "reach outside");

    assert_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    assert_refused(arena_copy(block + 10, block, 10, stream), ARENA_ERR_CAPTURING, "captured");
    assert_cuda(cudaStreamEndCapture(stream, &graph));
    assert_cuda(cudaGraphDestroy(graph));
    check_and_destroy(arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_EACH_BACKEND(any_two_places_will_do),
        ON_GPU_BACKENDS(it_follows_the_stream_and_waits_only_for_the_host),
        TEST_ON(a_copy_may_cross_the_border_of_a_pin, HOPPER, MIRROR),
        ON_GPU_BACKENDS(what_is_copied_into_a_read_only_block_comes_back),
        ON_GPU_BACKENDS(the_arenas_may_be_on_two_gpus),
        TEST_ON(it_needs_no_gpu, NO_DRIVER, AUTO),
        ON_GPU_BACKENDS(bad_arguments_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
