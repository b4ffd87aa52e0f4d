/* The C programs over libc's malloc, with the loop that the ports launch spread over every core. A
 * thread reads and frees each list of hits at once, while it is in its cache. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "agents.h"
#include "tree.h"

enum { ITEMS_AT_ONCE = 32 };

typedef struct loop {
    uint64_t (*body)(const void *context, int item);
    const void *context;
    int count;
    atomic_int next;
    _Atomic uint64_t sum;
} loop_t;

static void *take_items(void *shared)
{
    loop_t *loop = shared;
    uint64_t sum = 0;
    for (int first; (first = atomic_fetch_add(&loop->next, ITEMS_AT_ONCE)) < loop->count;)
        for (int item = first; item < first + ITEMS_AT_ONCE && item < loop->count; item++)
            sum += loop->body(loop->context, item);
    loop->sum += sum;
    return NULL;
}

static uint64_t sum_on_all_cores(uint64_t (*body)(const void *, int), const void *context,
                                 int count)
{
    cpu_set_t cores;
    pthread_t threads[CPU_SETSIZE];
    loop_t loop = {.body = body, .context = context, .count = count};
    const int helpers = sched_getaffinity(0, sizeof cores, &cores) ? 0 : CPU_COUNT(&cores) - 1;
    for (int i = 0; i < helpers; i++)
        if (pthread_create(&threads[i], NULL, take_items, &loop))
            abort();
    take_items(&loop);
    for (int i = 0; i < helpers; i++)
        pthread_join(threads[i], NULL);
    return loop.sum;
}

typedef struct queries {
    node_t *root;
    point_t *centres;
    float radius;
} queries_t;

static uint64_t answer(const void *context, int query)
{
    const queries_t *queries = context;
    return read_and_free(find_within(queries->root, queries->centres[query], queries->radius),
                         query);
}

uint64_t tree_on_cpu(const job_t *job)
{
    queries_t queries = {NULL, malloc((size_t)job->queries * sizeof(point_t)), job->radius};
    if (!queries.centres)
        abort();
    uint32_t seed = 1;
    uint64_t checksum = 0;
    for (int step = 0, size = 0; step < job->steps; step++) {
        grow_tree(&queries.root, &size, job, step, &seed);
        choose_centres(queries.centres, job->queries, &seed);
        checksum += sum_on_all_cores(answer, &queries, job->queries);
    }
    free_tree(queries.root);
    free(queries.centres);
    return checksum;
}

static uint64_t advance(const void *world, int cell)
{
    step_cell(world, cell);
    return 0;
}

uint64_t agents_on_cpu(const job_t *job)
{
    world_t *world = new_world(job->size);
    for (int step = 0; step < job->steps; step++) {
        world->fertility = fertility_in(step);
        sum_on_all_cores(advance, world, job->size);
    }
    return read_and_free_world(world);
}
