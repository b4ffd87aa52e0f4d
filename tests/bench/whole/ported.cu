/* The C programs in an arena. This file is compiled with the flags of umarena-kernel-malloc, so a
 * port is a kernel around one function, an arena, and two hand-overs around the launch. */
#include "../gpu_turn.cuh"
#include "../our_arena.h"
#include "agents.h"
#include "tree.h"

static arena_t *use_new_arena(unsigned flags)
{
    arena_options_t options = {};
    options.backend = backend_override() ? ARENA_AUTO : ARENA_MIRROR;
    options.flags = flags;
    arena_t *arena = arena_create(&options);
    if (!arena)
        contestant_fail("%s", arena_last_error());
    arena_use(arena);
    require_ok(arena_use_in_kernels(arena));
    return arena;
}

__global__ static void find_all(const node_t *root, job_t job, const point_t *centres, hit_t **hits)
{
    const int query = (int)(blockIdx.x * blockDim.x + threadIdx.x);
    if (query < job.queries)
        hits[query] = find_within(root, centres[query], job.radius);
}

uint64_t tree_ported(const job_t *job)
{
    arena_t *arena = use_new_arena(job->steps > 1 ? ARENA_INCREMENTAL : 0);
    point_t *centres = (point_t *)malloc(job->queries * sizeof(point_t));
    hit_t **hits = (hit_t **)malloc(job->queries * sizeof(hit_t *));
    if (!centres || !hits)
        contestant_fail("%s", arena_last_error());
    node_t *root = NULL;
    uint32_t seed = 1;
    uint64_t checksum = 0;
    for (int step = 0, size = 0; step < job->steps; step++) {
        grow_tree(&root, &size, job, step, &seed);
        choose_centres(centres, job->queries, &seed);
        require_ok(arena_to_device(arena, 0));
        LAUNCH(find_all, job->queries)(root, *job, centres, hits);
        require_ok(arena_to_host(arena, 0));
        for (int query = 0; query < job->queries; query++)
            /* NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): the kernel wrote it */
            checksum += read_and_free(hits[query], query);
    }
    free_tree(root);
    free(hits);
    free(centres);
    arena_destroy(arena);
    return checksum;
}

__global__ static void step_all(const world_t *world)
{
    const int cell = (int)(blockIdx.x * blockDim.x + threadIdx.x);
    if (cell < world->cell_count)
        step_cell(world, cell);
}

uint64_t agents_ported(const job_t *job)
{
    arena_t *arena = use_new_arena(ARENA_INCREMENTAL);
    world_t *world = new_world(job->size);
    for (int step = 0; step < job->steps; step++) {
        world->fertility = fertility_in(step);
        require_ok(arena_to_device(arena, 0));
        LAUNCH(step_all, job->size)(world);
        require_ok(arena_to_host(arena, 0));
    }
    const uint64_t checksum = read_and_free_world(world);
    arena_destroy(arena);
    return checksum;
}

/* The GPU keeps the arena from the first step to the last. */
uint64_t agents_without_hand_overs(const job_t *job)
{
    arena_t *arena = use_new_arena(0);
    world_t *world = new_world(job->size);
    require_ok(arena_to_device(arena, 0));
    for (int step = 0; step < job->steps; step++) {
        const int fertility = fertility_in(step);
        require_ok(arena_write(arena, &world->fertility, &fertility, sizeof fertility, 0));
        LAUNCH(step_all, job->size)(world);
    }
    require_ok(arena_to_host(arena, 0));
    const uint64_t checksum = read_and_free_world(world);
    arena_destroy(arena);
    return checksum;
}
