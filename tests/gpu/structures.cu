/* The structures that people bring to a GPU, and the transfers that they cost. */
#include <unistd.h>

#include "lists.cuh"

__global__ static void push_onto_each(arena_t *arena, Link **lists, uint64_t value)
{
    lists[threadIdx.x] = push(arena, lists[threadIdx.x], value);
}

void push_in_kernel(arena_t *arena, Link **lists, unsigned count, uint64_t value,
                    cudaStream_t stream)
{
    push_onto_each<<<1, count, 0, stream>>>(arena, lists, value);
}

__global__ static void sum_rows(double **rows, unsigned count, double *sum)
{
    double total = 0;
    for (unsigned row = 0; row < count; row++)
        for (unsigned column = 0; column <= row; column++)
            total += rows[row][column];
    *sum = total;
}

GPU_TEST(ragged_rows_sum_and_a_libc_row_is_named, EVERYWHERE)
{
    enum { ROWS = 300 };
    arena_t *arena = new_arena();
    double **rows = new_array<double *>(arena, ROWS), *sum = new_array<double>(arena, 1);
    for (int row = 0; row < ROWS; row++) {
        rows[row] = new_array<double>(arena, row + 1);
        for (int column = 0; column <= row; column++)
            rows[row][column] = 1;
    }
    round_trip(arena, sum_rows, 1, 1, rows, ROWS, sum);
    require(*sum == 45150);

    arena_escape_t escape;
    size_t found = 0;
    rows[7] = (double *)calloc(8, sizeof(double));
    const arena_status_t status = arena_find_escapes(arena, &escape, 1, &found);
    free(rows[7]);
    assert_ok(status);
    require(found == 1 && escape.holder == rows && escape.offset == 7 * sizeof *rows);
}

/* One thread would take seconds over the bus, so each sums the stretch up to the next one's start.
 */
__global__ static void sum_stretches(Link **starts, unsigned long long *sum)
{
    unsigned long long total = 0;
    const Link *end = starts[blockIdx.x];
    for (const Link *link = starts[blockIdx.x + 1]; link != end; link = link->next)
        total += link->value;
    atomicAdd(sum, total);
}

GPU_TEST(a_million_links_sum_from_few_segments, EVERYWHERE)
{
    enum { STRETCH = 1000 };
    const size_t stretches = scaled(1000), count = stretches * STRETCH;
    arena_t *arena = new_arena();
    Link **starts = new_array<Link *>(arena, stretches + 1), *list = NULL;
    for (size_t i = 0; i < count; i++) {
        list = push(arena, list, i);
        require(list);
        starts[i / STRETCH + 1] = list;
    }
    unsigned long long *sum = new_array<unsigned long long>(arena, 1);
    round_trip(arena, sum_stretches, (unsigned)stretches, 1, starts, sum);
    assert_int_equal(*sum, count * (count - 1) / 2);
    require(stats_of(arena).segments <= 3);
}

__global__ static void increment_bytes(unsigned char *bytes, size_t size)
{
    for (size_t i = thread_number(); i < size; i += (size_t)gridDim.x * blockDim.x)
        bytes[i]++;
}

static bool all_bytes_are(const unsigned char *bytes, size_t size, unsigned char value)
{
    return bytes[0] == value && memcmp(bytes, bytes + 1, size - 1) == 0;
}

GPU_TEST(system_calls_read_and_write_blocks, EVERYWHERE)
{
    static unsigned char plain[4 * MIB];
    arena_t *arena = new_arena();
    unsigned char *block = new_array<unsigned char>(arena, sizeof plain);
    FILE *file = tmpfile();
    require(file);
    memset(plain, 1, sizeof plain);
    assert_int_equal(pwrite(fileno(file), plain, sizeof plain, 0), sizeof plain);
    assert_int_equal(fread(block, 1, sizeof plain, file), sizeof plain);
    round_trip(arena, increment_bytes, 256, BLOCK_THREADS, block, sizeof plain);
    assert_int_equal(pwrite(fileno(file), block, sizeof plain, 0), sizeof plain);
    assert_int_equal(pread(fileno(file), plain, sizeof plain, 0), sizeof plain);
    fclose(file);
    require(all_bytes_are(plain, sizeof plain, 2));
}

GPU_TEST(hints_change_no_result_and_leave_no_error, EVERYWHERE)
{
    arena_t *arena = new_arena();
    unsigned char *block = new_array<unsigned char>(arena, MIB), rounds = 0;
    for (int advice = ARENA_NO_ADVICE; advice <= ARENA_ACCESSED_BY_HOST; advice++) {
        assert_ok(arena_advise(arena, advice % 2 ? block : NULL, MIB, (arena_advice_t)advice));
        assert_ok(arena_prefetch(arena, block + 100, MIB / 2, ARENA_ON_DEVICE, 0));
        round_trip(arena, increment_bytes, 256, BLOCK_THREADS, block, MIB);
        assert_ok(arena_prefetch(arena, NULL, 0, ARENA_ON_HOST, 0));
        require(all_bytes_are(block, MIB, ++rounds));
    }
}

/* The first block gets the sum of the others. */
__global__ static void add_blocks(unsigned **blocks, int count, size_t words)
{
    for (size_t i = thread_number(); i < words; i += (size_t)gridDim.x * blockDim.x) {
        unsigned sum = 0;
        for (int block = 1; block < count; block++)
            sum += blocks[block][i];
        blocks[0][i] = sum;
    }
}

GPU_TEST(read_only_promises_keep_nine_tenths_from_coming_back, EVERYWHERE)
{
    enum { BLOCKS = 10 };
    const size_t size = 2 * MIB;
    arena_t *arena = new_arena();
    unsigned **blocks = new_array<unsigned *>(arena, BLOCKS);
    for (int i = 0; i < BLOCKS; i++) {
        blocks[i] = new_array<unsigned>(arena, size / sizeof(unsigned));
        memset(blocks[i], i, size);
        if (i > 0)
            assert_ok(arena_promise(arena, blocks[i], ARENA_KERNELS_ONLY_READ));
    }
    round_trip(arena, add_blocks, 256, BLOCK_THREADS, blocks, BLOCKS, size / sizeof(unsigned));
    for (int i = 0; i < BLOCKS; i++)
        require(all_bytes_are((unsigned char *)blocks[i], size, i > 0 ? i : 45));
    if (arena_backend(arena) == ARENA_MIRROR) {
        require(stats_of(arena).bytes_to_device >= BLOCKS * size);
        require(stats_of(arena).bytes_to_host <= BLOCKS * size * 11 / 100);
    }
}

__global__ static void stamp_slices(char *block, size_t slice)
{
    stamp(block + thread_number() * slice, slice, thread_number());
}

__global__ static void check_slices(const char *block, size_t slice)
{
    kernel_require(has_stamp(block + thread_number() * slice, slice, thread_number()));
}

GPU_TEST(scratch_blocks_never_move_and_keep_their_contents, EVERYWHERE)
{
    const size_t size = 4 * MIB, slice = 256;
    arena_t *arena = new_arena(2 * MIB, ARENA_UNTRACKED); /* a trailer's page would travel */
    char *scratch = new_array<char>(arena, size);
    assert_ok(arena_promise(arena, scratch, ARENA_DEVICE_SCRATCH));
    round_trip(arena, stamp_slices, blocks_for(size / slice), BLOCK_THREADS, scratch, slice);
    round_trip(arena, check_slices, blocks_for(size / slice), BLOCK_THREADS, scratch, slice);
    if (arena_backend(arena) == ARENA_MIRROR)
        require(stats_of(arena).bytes_to_device == 0 && stats_of(arena).bytes_to_host == 0);
}

__global__ static void free_block(arena_t *arena, void *block)
{
    arena_free(arena, block);
}

__global__ static void take_stamped(arena_t *arena, void **blocks, size_t size)
{
    blocks[blockIdx.x] = arena_alloc(arena, size);
    kernel_require(blocks[blockIdx.x]);
    stamp(blocks[blockIdx.x], size, blockIdx.x);
}

GPU_TEST(a_promise_ends_when_a_kernel_frees_the_block, EVERYWHERE)
{
    enum { BLOCKS = 8 };
    const size_t size = 64 * KIB;
    arena_t *arena = new_arena(MIB);
    void **blocks = new_array<void *>(arena, BLOCKS);
    round_trip(arena, take_stamped, BLOCKS, 1, arena, blocks, size);
    void *promised[BLOCKS];
    for (int i = 0; i < BLOCKS; i++) {
        promised[i] = memset(blocks[i], 0, size);
        assert_ok(arena_promise(arena, promised[i],
                                i % 2 ? ARENA_KERNELS_ONLY_READ : ARENA_DEVICE_SCRATCH));
    }
    assert_ok(arena_to_device(arena, 0));
    for (void *block : promised)
        free_block<<<1, 1>>>(arena, block);
    round_trip(arena, take_stamped, BLOCKS, 1, arena, blocks, size);
    for (int i = 0; i < BLOCKS; i++)
        require(has_stamp(blocks[i], size, i));
}

__global__ static void resize_and_stamp(arena_t *arena, void **blocks, size_t size)
{
    void *block = blocks[blockIdx.x];
    kernel_require(arena_realloc(arena, block, size) == block);
    stamp(block, size, blockIdx.x + 1);
}

/* Most of these blocks share slabs, where the host clears one byte of a word that kernels set. */
GPU_TEST(a_promise_made_after_a_resize_holds_for_its_block_alone, EVERYWHERE)
{
    enum { BLOCKS = 16, PROMISED = 10 };
    const size_t size = 40 * KIB;
    arena_t *arena = new_arena(2 * MIB, ARENA_UNTRACKED);
    void **table = new_array<void *>(arena, BLOCKS), *blocks[BLOCKS];
    for (int i = 0; i < BLOCKS; i++) {
        table[i] = blocks[i] = new_array<char>(arena, size);
        assert_ok(arena_promise(arena, blocks[i], ARENA_KERNELS_ONLY_READ));
    }
    assert_ok(arena_to_device(arena, 0));
    resize_and_stamp<<<BLOCKS, 1>>>(arena, table, size - 1);
    require(cudaDeviceSynchronize() == cudaSuccess);
    for (int i = 0; i < PROMISED; i++)
        assert_ok(arena_promise(arena, blocks[i], ARENA_KERNELS_ONLY_READ));
    assert_ok(arena_to_host(arena, 0));
    for (int i = 0; i < BLOCKS; i++)
        require(has_stamp(blocks[i], size - 1, i + 1));

    const arena_stats_t before = stats_of(arena);
    assert_ok(arena_to_device(arena, 0));
    assert_ok(arena_to_host(arena, 0));
    const size_t sent = stats_of(arena).bytes_to_device - before.bytes_to_device,
                 fetched = stats_of(arena).bytes_to_host - before.bytes_to_host;
    if (arena_backend(arena) == ARENA_MIRROR)
        assert_in_range(sent - fetched, PROMISED * size, BLOCKS * size);
}

GPU_TEST(trim_and_refill_lose_nothing, EVERYWHERE)
{
    const size_t size = 4 * MIB;
    arena_t *arena = new_arena(MIB);
    unsigned char *kept = new_array<unsigned char>(arena, 100);
    for (unsigned char round = 1; round <= 3; round++) {
        unsigned char *block = new_array<unsigned char>(arena, size);
        void *ballast = new_array<char>(arena, 64 * MIB);
        memset(block, round, size);
        round_trip(arena, increment_bytes, 256, BLOCK_THREADS, block, size);
        require(all_bytes_are(block, size, round + 1));
        const size_t committed = stats_of(arena).committed_bytes;
        arena_free(arena, block);
        arena_free(arena, ballast);
        assert_ok(arena_trim(arena));
        require(stats_of(arena).committed_bytes < committed);
        round_trip(arena, increment_bytes, 1, BLOCK_THREADS, kept, 100);
        require(all_bytes_are(kept, 100, round));
    }
}

GPU_TEST(reset_frees_both_sides_blocks_and_takes_the_arena_back, EVERYWHERE)
{
    arena_t *arena = new_arena(MIB);
    size_t committed = 0;
    for (int round = 0; round < 20; round++) {
        void **blocks = new_array<void *>(arena, 256);
        assert_ok(arena_to_device(arena, 0));
        take_stamped<<<256, 1>>>(arena, blocks, 1000);
        assert_ok(arena_reset(arena));
        assert_kernels_passed();
        assert_int_equal(arena_owner(arena), ARENA_ON_HOST);
        assert_int_equal(stats_of(arena).live_blocks, 0);
        if (round == 1)
            committed = stats_of(arena).committed_bytes;
    }
    assert_int_equal(stats_of(arena).committed_bytes, committed);
}
