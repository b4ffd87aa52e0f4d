/* A loaded arena is a whole arena, whoever made its blocks and wherever it was saved. */
#include <sys/mman.h>

#include "resources.h"
#include "saved.h"
#include "warps/allocator.h"

enum { MIB = 1 << 20 };

static size_t wrong_places;

/* Checks a block, and then replaces it, resizes it or leaves it. */
static void rework(size_t place, void *context)
{
    shelf_t *shelf = context;
    char *block = shelf->places[place].block;
    const size_t size = shelf->places[place].size;
    wrong_places += !place_is_right(shelf, place) || uma_k_usable_size(shelf->arena, block) < size;
    if (place % 3 == 0) {
        uma_k_free(shelf->arena, block);
        fill_place(shelf, place, uma_k_alloc(shelf->arena, size), size);
    } else if (place % 3 == 1) {
        shelf->places[place].block = uma_k_realloc(shelf->arena, block, size + 40);
        wrong_places += !place_is_right(shelf, place);
    }
}

static void rework_on_device(arena_t *arena, shelf_t *shelf)
{
    assert_ok(arena_to_device(arena, 0));
    if (arena_backend(arena) != ARENA_HOST)
        launch(SHELF_PLACES, 0, rework, shelf);
}

static void rework_on_both_sides(arena_t *arena, shelf_t *shelf)
{
    assert_shelf_is_right(shelf);
    for (size_t place = 0; place < SHELF_PLACES; place += 5) {
        const size_t size = shelf->places[place].size + place % 2 * 3000;
        char *block = arena_realloc(arena, shelf->places[place].block, size);
        assert_non_null(block);
        shelf->places[place].block = block;
        assert_true(place_is_right(shelf, place));
        fill_place(shelf, place, block, size);
    }
    rework_on_device(arena, shelf);
    assert_ok(arena_to_host(arena, 0));
    assert_int_equal(wrong_places, 0);
    assert_shelf_is_right(shelf);
    assert_ok(arena_check(arena));
    assert_int_equal(live_blocks(arena), SHELF_PLACES + 1);
}

static void a_file_moves_between_backends_and_kinds_of_arena(void)
{
    static const arena_options_t stops[] = {{.backend = ARENA_HOST},
                                            {.backend = ARENA_MIRROR, .flags = ARENA_DEBUG},
                                            {.backend = ARENA_PINNED, .flags = ARENA_DEBUG},
                                            {.backend = ARENA_MIRROR, .flags = ARENA_INCREMENTAL},
                                            {.backend = ARENA_HOST, .flags = ARENA_DEBUG},
                                            {.backend = ARENA_PINNED}};
    start_lean_machine();
    arena_t *arena = create_savable(0);
    shelf_t *shelf = make_shelf(arena, 170000), *root = NULL;
    for (size_t i = 0; i < LENGTH(stops); i++) {
        const image_t image = save_image(arena, shelf);
        arena_destroy(arena);
        assert_ptr_equal(load_image(image, stops[i], (void *)&root), arena);
        assert_ptr_equal(root, shelf);
        assert_int_equal(arena_backend(arena), stops[i].backend);
        rework_on_both_sides(arena, shelf);
        free(image.bytes);
    }
    for (size_t place = 0; place < SHELF_PLACES; place++)
        arena_free(arena, shelf->places[place].block);
    assert_int_equal(live_blocks(arena), 1);
    arena_destroy(arena);
}

static void a_save_works_whoever_owns_the_arena(void)
{
    static const arena_side_t owners[] = {ARENA_ON_DEVICE, ARENA_ON_BOTH, ARENA_ON_HOST};
    start_lean_machine();
    for (size_t i = 0; i < 2 * LENGTH(owners); i++) {
        const arena_options_t options = {.flags = i % 2 ? ARENA_DEBUG : 0};
        arena_t *arena = create_savable(options.flags);
        shelf_t *shelf = make_shelf(arena, 70000);
        rework_on_device(arena, shelf);
        if (owners[i / 2] != ARENA_ON_DEVICE)
            assert_ok((owners[i / 2] == ARENA_ON_BOTH ? arena_share : arena_to_host)(arena, 0));
        const image_t image = save_image(arena, shelf);
        assert_int_equal(arena_owner(arena), owners[i / 2]);
        if (owners[i / 2] == ARENA_ON_DEVICE && options.flags && test_backend() != ARENA_PINNED)
            assert_false(host_can_read(shelf));
        assert_ok(arena_to_host(arena, 0));
        const shelf_t expected = *shelf;
        const size_t usable = arena_usable_size(arena, shelf->places[4].block);
        arena_destroy(arena);

        load_image(image, options, NULL);
        assert_int_equal(arena_owner(arena), ARENA_ON_HOST);
        assert_memory_equal(shelf, &expected, sizeof expected);
        assert_int_equal(arena_usable_size(arena, shelf->places[4].block), usable);
        rework_on_both_sides(arena, shelf);
        arena_destroy(arena);
        free(image.bytes);
    }
}

static void take_too_much(size_t thread, void *arena)
{
    (void)thread;
    wrong_places += uma_k_alloc(arena, (size_t)64 * MIB) != NULL;
}

static void a_save_leaves_the_kernels_news_for_the_hand_over(void)
{
    arena_t *arena = create_arena(&(arena_options_t){.flags = ARENA_SAVABLE, .kernel_bytes = MIB});
    assert_ok(arena_to_device(arena, 0));
    launch(1, 0, take_too_much, arena);
    free(save_image(arena, NULL).bytes);
    assert_status(arena_to_host(arena, 0), ARENA_ERR_KERNEL_OUT_OF_MEMORY);
    assert_int_equal(wrong_places, 0);
    arena_destroy(arena);
}

static void fill_scratch(size_t place, void *context)
{
    shelf_t *shelf = context;
    fill_place(shelf, place, shelf->places[place].block, shelf->places[place].size);
}

static void check_place(size_t place, void *shelf)
{
    wrong_places += !place_is_right(shelf, place);
}

static void promises_and_scratch_contents_are_kept(void)
{
    for (unsigned flags = 0; flags <= ARENA_DEBUG; flags += ARENA_DEBUG) {
        arena_t *arena = create_savable(flags);
        shelf_t *shelf = ARENA_NEW(arena, shelf_t, 1);
        for (size_t place = 0; place < 9; place++) {
            shelf->places[place].size = place ? 40000 : 2 * MIB;
            shelf->places[place].block = arena_calloc(arena, 1, shelf->places[place].size);
            if (place % 2 == 0)
                assert_ok(arena_promise(arena, shelf->places[place].block, ARENA_DEVICE_SCRATCH));
        }
        fill_place(shelf, 9, arena_alloc(arena, MIB), MIB);
        assert_ok(arena_promise(arena, shelf->places[9].block, ARENA_KERNELS_ONLY_READ));
        assert_ok(arena_to_device(arena, 0));
        launch(9, 0, fill_scratch, shelf);
        assert_ok(arena_to_host(arena, 0));

        for (int round = 0; round < 2; round++) {
            const image_t image = save_image(arena, shelf);
            arena_destroy(arena);
            load_image(image, (arena_options_t){.flags = flags}, NULL);
            free(image.bytes);
        }
        assert_ok(arena_to_device(arena, 0));
        launch(10, 0, check_place, shelf);
        assert_ok(arena_to_host(arena, 0));
        assert_int_equal(wrong_places, 0);
        arena_stats_t stats;
        assert_ok(arena_stats(arena, &stats));
        assert_true(stats.bytes_to_host < (flags ? 2 : 1) * (size_t)MIB);
        arena_destroy(arena);
    }
}

static void late_blocks_and_those_in_stream_order_are_saved(void)
{
    arena_t *arena = create_savable(0);
    assert_ok(arena_to_device(arena, 0));
    arena_use(arena);
    char *late = umarena_strdup("late"), *ordered = arena_alloc_async(arena, 6, 0);
    assert_ok(arena_write(arena, ordered, "async", 6, 0));
    assert_ok(arena_free_async(arena, arena_alloc_async(arena, 300, 0), 0));
    const image_t image = save_image(arena, late);
    assert_string_equal(late, "late");
    arena_destroy(arena);
    load_image(image, (arena_options_t){0}, NULL);
    assert_string_equal(late, "late");
    assert_string_equal(ordered, "async");
    assert_int_equal(live_blocks(arena), 2);
    arena_destroy(arena);
    free(image.bytes);
}

static void a_save_reads_no_gpu_memory_that_a_trim_gave_back(void)
{
    enum { BLOCKS = 400, SIZE = 65536 };
    char *blocks[BLOCKS], *survivor = NULL;
    arena_t *arena = create_arena(
        &(arena_options_t){.flags = ARENA_SAVABLE | ARENA_UNTRACKED, .kernel_bytes = SIZE});
    for (size_t i = 0; i < BLOCKS; i++)
        blocks[i] = memset(arena_alloc(arena, SIZE), 7, SIZE);
    /* The survivors end a piece of the GPU's memory, and no block lies in the next. */
    for (size_t i = 0; i < BLOCKS; i++) {
        if ((uintptr_t)(blocks[i] + SIZE) % ((size_t)8 * MIB) == (size_t)2 * MIB)
            survivor = blocks[i];
        else
            arena_free(arena, blocks[i]);
    }
    assert_ok(arena_trim(arena));
    assert_ok(arena_to_device(arena, 0));
    const image_t image = save_image(arena, NULL);
    arena_destroy(arena);
    load_image(image, (arena_options_t){0}, NULL);
    assert_true(survivor && survivor[SIZE - 1] == 7);
    arena_destroy(arena);
    free(image.bytes);
}

static void a_loaded_arena_grows_under_new_limits_and_needs_no_more_segments(void)
{
    start_lean_machine();
    arena_t *arena = create_arena(&(arena_options_t){.flags = ARENA_SAVABLE, .max_bytes = 8 << 20});
    char *first = arena_strdup(arena, "first");
    arena_stats_t stats;
    for (size_t round = 0; round < 40; round++) {
        const image_t image = save_image(arena, first);
        arena_destroy(arena);
        load_image(image, (arena_options_t){0}, NULL);
        free(image.bytes);
        assert_non_null(arena_calloc(arena, 1, 70000));
        void *large = arena_aligned_alloc(arena, (size_t)64 * MIB, (size_t)40 * MIB);
        assert_true(large && (uintptr_t)large % ((size_t)64 * MIB) == 0);
        arena_free(arena, large);
        assert_ok(arena_stats(arena, &stats));
    }
    assert_string_equal(first, "first");
    assert_in_range(stats.segments, 2, 5);
    arena_destroy(arena);
}

static void a_load_keeps_to_max_bytes(void)
{
    arena_t *arena = create_savable(0);
    assert_non_null(arena_calloc(arena, 1, MIB));
    const image_t image = save_image(arena, NULL);
    arena_destroy(arena);
    assert_refused(try_to_load(image, (arena_options_t){.max_bytes = MIB / 2}, NULL), ENOMEM,
                   "max_bytes");
    arena_destroy(load_image(image, (arena_options_t){.max_bytes = (size_t)2 * MIB}, NULL));
    free(image.bytes);
}

static void freed_blocks_are_not_in_the_file(void)
{
    enum { BLOCKS = 20000, SIZE = 64 };
    static char *blocks[BLOCKS];
    arena_t *arena = create_savable(ARENA_UNTRACKED);
    uint64_t random = 1;
    size_t kept = 0;
    for (size_t i = 0; i < BLOCKS; i++)
        blocks[i] = arena_calloc(arena, 1, SIZE);
    for (size_t i = 0; i < BLOCKS; i++) {
        const bool stays = random_below(&random, 10) == 0;
        kept += stays;
        snprintf(blocks[i], SIZE, stays ? "public" : "secret");
        arena_free(arena, stays ? NULL : blocks[i]);
    }
    const image_t image = save_image(arena, NULL);
    assert_null(memmem(image.bytes, image.length, "secret", 6));
    assert_in_range(image.length, kept * SIZE, kept * SIZE * 11 / 10);
    arena_destroy(arena);
    free(image.bytes);
}

static arena_status_t last_mistake;

static void note_mistake(arena_status_t status, const char *message, void *context)
{
    (void)message;
    (void)context;
    last_mistake = status;
}

static void a_loaded_debug_arena_catches_overruns(void)
{
    arena_set_error_handler(note_mistake, NULL);
    for (unsigned flags = 0; flags <= ARENA_DEBUG; flags += ARENA_DEBUG) {
        arena_t *arena = create_savable(flags | ARENA_UNTRACKED);
        char *old = arena_alloc(arena, 10);
        const image_t image = save_image(arena, old);
        arena_destroy(arena);
        load_image(image, (arena_options_t){.flags = ARENA_DEBUG | ARENA_UNTRACKED}, NULL);
        char *blocks[] = {old, arena_alloc(arena, 10)};
        for (size_t i = 0; i < 2; i++) {
            last_mistake = ARENA_OK;
            blocks[i][10] = 1;
            arena_free(arena, blocks[i]);
            assert_int_equal(last_mistake, flags || i ? ARENA_ERR_OVERRUN : ARENA_OK);
        }
        arena_destroy(arena);
        free(image.bytes);
    }
}

static void save_with_escapes(void *flags)
{
    arena_t *arena = create_savable(*(unsigned *)flags), *other = create_savable(0);
    const void **words = ARENA_NEW(arena, const void *, 20);
    for (size_t i = 0; i < 16; i++)
        words[i] = "a literal";
    words[16] = arena_alloc(other, 1);
    words[17] = arena;
    if (test_backend() != ARENA_HOST)
        assert_cuda(cudaMalloc((void **)&words[19], (size_t)16 * MIB));
    words[18] = (const void *)(words + 20);
    *(uint64_t *)arena_alloc(arena, 8) = 0x100000001; /* a number that could be an address */
    const size_t refusals = fake_activity().refusals;
    free(save_image(arena, (const void *)words).bytes);
    assert_int_equal(fake_activity().refusals, refusals);
}

static void a_debug_arena_names_each_escape_as_it_saves(void)
{
    child_t child = run_in_child(save_with_escapes, &(unsigned){ARENA_DEBUG});
    assert_int_equal(child.exit_status, 0);
    assert_contains(child.output, "offset 120 a pointer out of the arena (literal");
    assert_contains(child.output, "offset 128 a pointer out of the arena (another arena");
    if (test_backend() != ARENA_HOST)
        assert_contains(child.output, "offset 152 a pointer out of the arena (CUDA's memory");
    assert_null(strstr(child.output, "offset 136"));
    assert_null(strstr(child.output, "offset 144"));
    child = run_in_child(save_with_escapes, &(unsigned){0});
    assert_string_equal(child.output, "");
}

static void only_a_savable_arena_is_saved(void)
{
    image_t image = {0};
    arena_t *plain = create_arena(NULL);
    assert_status(arena_save_to(plain, NULL, write_image, &image), ARENA_ERR_INVALID);
    assert_contains(arena_last_error(), "ARENA_SAVABLE");
    assert_int_equal(image.length, 0);
    arena_destroy(plain);
}

static void bad_arguments_are_refused(void)
{
    image_t image = {0};
    arena_t *arena = create_arena(&(arena_options_t){.flags = ARENA_SAVABLE, .schema = 7});
    assert_int_equal(arena_backend(arena), ARENA_MIRROR);
    assert_status(arena_save_to(arena, &image, write_image, &image), ARENA_ERR_INVALID);
    assert_contains(arena_last_error(), "root");
    assert_status(arena_save_to(arena, NULL, NULL, NULL), ARENA_ERR_INVALID);
    assert_status(arena_save_to(NULL, NULL, write_image, &image), ARENA_ERR_INVALID);
    assert_status(arena_save(arena, NULL, NULL), ARENA_ERR_INVALID);
    assert_refused(arena_load(NULL, NULL, NULL), EINVAL, "NULL");
    assert_refused(arena_load_from(NULL, NULL, NULL, NULL), EINVAL, "NULL");

    image = save_image(arena, NULL);
    arena_options_t options = {.schema = 7};
    assert_refused(try_to_load(image, options, NULL), EEXIST, "taken");
    arena_destroy(arena);
    assert_refused(try_to_load(image, (arena_options_t){0}, NULL), EINVAL, "schema");
    options.backend = ARENA_MANAGED;
    assert_refused(try_to_load(image, options, NULL), ENOTSUP, "ARENA_SAVABLE");
    options = (arena_options_t){.schema = 7, .address = (void *)0x300000000000};
    assert_refused(try_to_load(image, options, NULL), EINVAL, "options.address");
    assert_refused(arena_create(&options), EINVAL, "ARENA_SAVABLE");
    options = (arena_options_t){.flags = ARENA_SAVABLE, .address = (void *)0x300000010000};
    assert_refused(arena_create(&options), EINVAL, "32 MiB");
    free(image.bytes);
}

static void an_arena_gets_its_addresses_from_a_driver_that_prefers_its_own(void)
{
    fake_machine_t machine = fake_machine(FAKE_HOPPER);
    machine.spare_reservations = 22;
    fake_start(&machine);
    arena_t *arena = create_savable(0);
    char *block = arena_strdup(arena, "kept");
    assert_non_null(arena_alloc(arena, (size_t)100 * MIB));
    const image_t image = save_image(arena, block);
    arena_destroy(arena);
    load_image(image, (arena_options_t){0}, NULL);
    assert_string_equal(block, "kept");
    assert_in_range(held_resources().reservations, 1, machine.spare_reservations - 1);
    arena_destroy(arena);
    free(image.bytes);
}

static void an_old_gpu_cannot_place_an_arena(void)
{
    assert_refused(arena_create(&(arena_options_t){.flags = ARENA_SAVABLE}), ENOTSUP, "ARENA_HOST");
}

static char *map_at(char *address)
{
    char *mapped =
        mmap(address, SYSTEM_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_ptr_equal(mapped, address);
    *mapped = 42;
    return mapped;
}

static void other_memory_is_never_replaced(void)
{
    char *const start = (char *)0x440000000000;
    char *obstacle = map_at(start + (size_t)33 * MIB);
    const arena_options_t options = {.flags = ARENA_SAVABLE, .address = start};
    arena_t *arena = create_arena(&options);
    char *block = arena_strdup(arena, "kept");
    assert_in_range((uintptr_t)block, (uintptr_t)obstacle, (uintptr_t)start + (size_t)512 * MIB);
    assert_refused(arena_create(&options), EEXIST, "taken");
    const image_t image = save_image(arena, block);
    arena_destroy(arena);

    const fake_resources_t before = held_resources();
    char *squatter = map_at(block - (uintptr_t)block % SYSTEM_PAGE);
    assert_refused(try_to_load(image, options, NULL), EEXIST, "taken");
    assert_resources_are(&before);
    assert_true(*squatter == 42 && *obstacle == 42);
    munmap(squatter, SYSTEM_PAGE);
    load_image(image, options, NULL);
    assert_string_equal(block, "kept");
    arena_destroy(arena);
    free(image.bytes);
}

static void a_device_reset_loses_a_savable_arena_and_frees_its_addresses(void)
{
    arena_t *arena = create_savable(0);
    char *block = arena_strdup(arena, "kept");
    image_t image = save_image(arena, block), unused = {0};
    assert_cuda(cudaDeviceReset());
    assert_status(arena_save_to(arena, NULL, write_image, &unused), ARENA_ERR_LOST);
    arena_destroy(arena);
    load_image(image, (arena_options_t){0}, NULL);
    assert_string_equal(block, "kept");
    arena_destroy(arena);
    free(image.bytes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_SAVABLE_BACKENDS(a_file_moves_between_backends_and_kinds_of_arena),
        ON_SAVABLE_BACKENDS(a_save_works_whoever_owns_the_arena),
        TEST_ON(a_save_leaves_the_kernels_news_for_the_hand_over, HOPPER, MIRROR),
        TEST_ON(promises_and_scratch_contents_are_kept, HOPPER, MIRROR),
        TEST_ON(promises_and_scratch_contents_are_kept, HOPPER, PINNED),
        ON_SAVABLE_BACKENDS(late_blocks_and_those_in_stream_order_are_saved),
        TEST_ON(a_save_reads_no_gpu_memory_that_a_trim_gave_back, HOPPER, MIRROR),
        ON_SAVABLE_BACKENDS(a_loaded_arena_grows_under_new_limits_and_needs_no_more_segments),
        ON_SAVABLE_BACKENDS(a_load_keeps_to_max_bytes),
        TEST_ON(freed_blocks_are_not_in_the_file, HOPPER, HOST),
        ON_SAVABLE_BACKENDS(a_loaded_debug_arena_catches_overruns),
        ON_SAVABLE_BACKENDS(a_debug_arena_names_each_escape_as_it_saves),
        ON_EACH_BACKEND(only_a_savable_arena_is_saved),
        TEST(bad_arguments_are_refused),
        TEST_ON(an_arena_gets_its_addresses_from_a_driver_that_prefers_its_own, HOPPER, MIRROR),
        TEST_ON(an_arena_gets_its_addresses_from_a_driver_that_prefers_its_own, HOPPER, PINNED),
        TEST_ON(an_old_gpu_cannot_place_an_arena, KEPLER, AUTO),
        ON_SAVABLE_BACKENDS(other_memory_is_never_replaced),
        TEST_ON(a_device_reset_loses_a_savable_arena_and_frees_its_addresses, HOPPER, MIRROR),
        TEST_ON(a_device_reset_loses_a_savable_arena_and_frees_its_addresses, HOPPER, PINNED),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
