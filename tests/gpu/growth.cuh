/* Lists that outgrow a default arena's room. Each file that includes this gets its own kernels. */
#ifndef TESTS_GPU_GROWTH_CUH
#define TESTS_GPU_GROWTH_CUH

#include "harness.cuh"

struct Cell {
    Cell *next;
    uint64_t list, position; /* positions count from the tail, which is 1 */
};

constexpr unsigned LIST_CELLS = 32, LONGEST_LIST = 2 * LIST_CELLS;
constexpr size_t DEFAULT_ROOM = 32 * MIB;
constexpr size_t LIST_BYTES = LIST_CELLS * 32; /* with each cell rounded up to the alignment */
constexpr size_t OUTGROWING_LISTS = 2 * DEFAULT_ROOM / LIST_BYTES;

struct Lists {
    arena_t *arena;
    Cell **heads;
    size_t count;
};

inline Lists new_lists(arena_t *arena, size_t count = OUTGROWING_LISTS)
{
    return Lists{arena, new_array<Cell *>(arena, count), count};
}

/* Counted, so that a list which a broken allocator bent into a ring cannot hang the GPU. */
__device__ inline void free_list(const Lists &lists, size_t list)
{
    Cell *cell = lists.heads[list], *next;
    for (unsigned freed = 0; cell && freed < LONGEST_LIST; freed++, cell = next) {
        next = cell->next;
        arena_free(lists.arena, cell);
    }
    lists.heads[list] = NULL;
}

/* Returns whether every cell was given. Those that were stay on the list. */
__device__ inline bool extend_list(const Lists &lists, size_t list, unsigned cells)
{
    Cell *head = lists.heads[list];
    uint64_t position = head ? head->position : 0;
    for (; cells > 0; cells--) {
        Cell *cell = (Cell *)arena_alloc(lists.arena, sizeof *cell);
        if (!cell)
            break;
        *cell = Cell{head, list, ++position};
        head = cell;
    }
    lists.heads[list] = head;
    return cells == 0;
}

/* A cell that two threads were given names only one list, and so breaks the other. */
__host__ __device__ inline bool has_cells(const Cell *cell, size_t list, uint64_t length)
{
    for (; cell && cell->list == list && cell->position == length; length--)
        cell = cell->next;
    return !cell && length == 0;
}

__global__ static void check_lists(Lists lists, uint64_t length)
{
    if (thread_number() < lists.count)
        kernel_require(has_cells(lists.heads[thread_number()], thread_number(), length));
}

/* Takes the arena back. A kernel walks every list, and the host enough to visit every page. */
static inline void expect_lists(const Lists &lists, uint64_t length = LIST_CELLS,
                                cudaStream_t stream = 0)
{
    enum { HOST_STRIDE = 13 };
    assert_cuda(cudaGetLastError());
    assert_ok(arena_to_host(lists.arena, stream));
    for (size_t list = 0; list < lists.count; list += HOST_STRIDE)
        require(has_cells(lists.heads[list], list, length));
    round_trip(lists.arena, check_lists, blocks_for(lists.count), BLOCK_THREADS, lists, length);
    assert_int_equal(stats_of(lists.arena).kernel_live_blocks, lists.count * length);
}

#endif
