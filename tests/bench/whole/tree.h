/* A k-d tree in ordinary C, whose range queries return linked lists. Each version compiles its own
 * copy. Coordinates are small whole numbers, so that CPUs and GPUs round alike. */
#ifndef BENCH_TREE_H
#define BENCH_TREE_H

#include "programs.h"

enum { DIMENSIONS = 3, EXTENT = 2048, MAX_PENDING = 64 };

typedef struct point {
    float at[DIMENSIONS];
} point_t;

typedef struct node {
    point_t point;
    int id, axis;
    struct node *children[2];
} node_t;

typedef struct hit {
    int id;
    float distance; /* squared */
    struct hit *next;
} hit_t;

static inline point_t random_point(uint32_t *seed)
{
    point_t point;
    for (int axis = 0; axis < DIMENSIONS; axis++)
        point.at[axis] = (float)(next_random(seed) % EXTENT);
    return point;
}

static inline void choose_centres(point_t *centres, int count, uint32_t *seed)
{
    for (int i = 0; i < count; i++)
        centres[i] = random_point(seed);
}

static inline BOTH_SIDES float squared_distance(point_t a, point_t b)
{
    float sum = 0;
    for (int axis = 0; axis < DIMENSIONS; axis++)
        sum += (a.at[axis] - b.at[axis]) * (a.at[axis] - b.at[axis]);
    return sum;
}

static inline node_t *insert(node_t **link, point_t point, int id)
{
    int axis = 0;
    for (; *link; axis = (axis + 1) % DIMENSIONS)
        link = &(*link)->children[point.at[axis] >= (*link)->point.at[axis]];
    node_t *node = (node_t *)malloc(sizeof *node);
    if (!node)
        abort();
    const node_t leaf = {point, id, axis, {NULL, NULL}};
    *node = leaf;
    return *link = node;
}

static inline int points_in(const job_t *job, int step)
{
    return job->size + step * job->new_points;
}

/* Adds the points that the tree lacks before a step. */
static inline void grow_tree(node_t **root, int *size, const job_t *job, int step, uint32_t *seed)
{
    for (; *size < points_in(job, step); ++*size)
        insert(root, random_point(seed), *size);
}

/* A failure loses hits, which the checksum shows. */
static inline BOTH_SIDES hit_t *find_within(const node_t *node, point_t centre, float radius)
{
    const node_t *pending[MAX_PENDING];
    int waiting = 0;
    hit_t *hits = NULL;
    while (node) {
        const float distance = squared_distance(node->point, centre);
        hit_t *hit = distance <= radius * radius ? (hit_t *)malloc(sizeof *hit) : NULL;
        if (hit) {
            hit->id = node->id;
            hit->distance = distance;
            hit->next = hits;
            hits = hit;
        }
        const float gap = centre.at[node->axis] - node->point.at[node->axis];
        const node_t *near = node->children[gap >= 0], *far = node->children[gap < 0];
        if (far && gap * gap <= radius * radius && waiting < MAX_PENDING)
            pending[waiting++] = far;
        node = near || !waiting ? near : pending[--waiting];
    }
    return hits;
}

static inline uint64_t checksum_of_hit(int query, int id, float distance)
{
    return (uint64_t)(query + 1) * ((uint64_t)id + (uint64_t)distance);
}

static inline uint64_t read_and_free(hit_t *hits, int query)
{
    uint64_t checksum = 0;
    while (hits) {
        hit_t *next = hits->next;
        checksum += checksum_of_hit(query, hits->id, hits->distance);
        free(hits);
        hits = next;
    }
    return checksum;
}

static inline void free_tree(node_t *node)
{
    if (!node)
        return;
    free_tree(node->children[0]);
    free_tree(node->children[1]);
    free(node);
}

#endif
