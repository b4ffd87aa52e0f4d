/* A tree that the host extends a little between launches. With ARENA_INCREMENTAL, each hand-over
 * moves only what changed. */
#include "example.h"

enum { FIRST_KEYS = 1 << 19, NEW_KEYS = 16, STEPS = 20 };

struct Node {
    unsigned key;
    unsigned depth; /* kernels find it out */
    Node *children[2];
};

/* Never the same for two numbers. */
static ARENA_BOTH_SIDES unsigned key_of(unsigned number)
{
    number *= 0x9E3779B1u;
    return number ^ number >> 15;
}

static Node *insert(arena_t *arena, Node **link, unsigned key, unsigned *depth)
{
    for (*depth = 0; *link; ++*depth)
        link = &(*link)->children[key > (*link)->key];
    *link = ARENA_NEW(arena, Node, 1);
    ALLOCATED(*link);
    (*link)->key = key;
    return *link;
}

__global__ void find_depths(Node *node, unsigned first_number)
{
    const unsigned key = key_of(first_number + threadIdx.x);
    unsigned depth = 0;
    for (; node->key != key; depth++)
        node = node->children[key > node->key];
    node->depth = depth;
}

static size_t bytes_moved(arena_t *arena)
{
    arena_stats_t stats;
    SUCCEED(arena_stats(arena, &stats));
    return stats.bytes_to_device + stats.bytes_to_host;
}

int main()
{
    arena_t *arena = require_gpu(create_arena_with(ARENA_INCREMENTAL));
    Node *root = NULL;
    unsigned count = 0, depths[NEW_KEYS];
    while (count < FIRST_KEYS)
        insert(arena, &root, key_of(count++), depths);
    SUCCEED(arena_to_device(arena, 0));
    SUCCEED(arena_to_host(arena, 0));
    const size_t first_trip = bytes_moved(arena);

    for (int step = 0; step < STEPS; step++, count += NEW_KEYS) {
        Node *added[NEW_KEYS];
        for (unsigned i = 0; i < NEW_KEYS; i++)
            added[i] = insert(arena, &root, key_of(count + i), &depths[i]);
        SUCCEED(arena_to_device(arena, 0));
        find_depths<<<1, NEW_KEYS>>>(root, count);
        SUCCEED(arena_to_host(arena, 0));
        for (unsigned i = 0; i < NEW_KEYS; i++)
            EXPECT(added[i]->depth == depths[i]);
    }
    printf("the first trip moved %zu KiB, and a step %zu KiB\n", first_trip >> 10,
           (bytes_moved(arena) - first_trip) / STEPS >> 10);
    arena_destroy(arena);
}
