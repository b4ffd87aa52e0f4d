/* Agents in ordinary C. Each cell has a list of them; in every step they all move towards their
 * neighbours, and about one in sixteen dies or is born. Each version compiles its own copy. No rule
 * depends on the order of a list. */
#ifndef BENCH_AGENTS_H
#define BENCH_AGENTS_H

#include "programs.h"

enum { FIRST_CROWD = 16, MAX_BREEDING_CROWD = 32, CELL_EXTENT = 1024, SIGHT = 400 };

typedef struct traits {
    uint32_t seed;
    int x, y, pull_x, pull_y, age;
} traits_t;

typedef struct agent {
    traits_t traits;
    struct agent *next;
} agent_t;

typedef struct world {
    int fertility; /* in 256ths: the parameter that the host changes */
    int cell_count;
    agent_t **cells;
} world_t;

static inline int fertility_in(int step)
{
    return FIRST_CROWD - 2 + step % 5;
}

static inline BOTH_SIDES traits_t new_traits(uint32_t *parents_seed)
{
    const uint32_t seed = next_random(parents_seed);
    const traits_t traits = {seed, (int)(seed % CELL_EXTENT), (int)(seed >> 22), 0, 0, 0};
    return traits;
}

static inline BOTH_SIDES void feel(traits_t *self, int x, int y)
{
    const int dx = x - self->x, dy = y - self->y;
    if (dx * dx + dy * dy < SIGHT * SIGHT) {
        self->pull_x += dx;
        self->pull_y += dy;
    }
}

typedef enum fate { LIVES, BREEDS, DIES } fate_t;

static inline BOTH_SIDES fate_t move(traits_t *self, int crowd, int fertility)
{
    const uint32_t chance = next_random(&self->seed);
    self->x = (self->x + self->pull_x / 64 + (int)(chance >> 28) - 8) & (CELL_EXTENT - 1);
    self->y = (self->y + self->pull_y / 64 + (int)(chance >> 24 & 15) - 8) & (CELL_EXTENT - 1);
    self->pull_x = self->pull_y = 0;
    self->age++;
    if ((int)(chance & 255) < crowd - 1)
        return DIES;
    return (int)(chance >> 8 & 255) < fertility && crowd < MAX_BREEDING_CROWD ? BREEDS : LIVES;
}

/* A failure loses an agent, which the checksum shows. */
static inline BOTH_SIDES void add_agent(agent_t **link, uint32_t *parents_seed)
{
    agent_t *agent = (agent_t *)malloc(sizeof *agent);
    if (agent) {
        agent->traits = new_traits(parents_seed);
        agent->next = *link;
        *link = agent;
    }
}

static inline BOTH_SIDES void step_cell(const world_t *world, int cell)
{
    agent_t **link = &world->cells[cell];
    int crowd = 0;
    for (agent_t *agent = *link; agent; agent = agent->next, crowd++) {
        traits_t self = agent->traits;
        for (const agent_t *other = *link; other; other = other->next)
            feel(&self, other->traits.x, other->traits.y);
        agent->traits = self;
    }
    while (*link) {
        agent_t *agent = *link;
        const fate_t fate = move(&agent->traits, crowd, world->fertility);
        if (fate == DIES) {
            *link = agent->next;
            free(agent);
            continue;
        }
        if (fate == BREEDS)
            add_agent(link, &agent->traits.seed);
        link = &agent->next;
    }
}

static inline world_t *new_world(int cell_count)
{
    uint32_t seed = 1;
    world_t *world = (world_t *)malloc(sizeof *world);
    agent_t **cells = (agent_t **)calloc((size_t)cell_count, sizeof(agent_t *));
    if (!world || !cells)
        abort();
    world->cell_count = cell_count;
    world->cells = cells;
    for (int i = 0; i < cell_count * FIRST_CROWD; i++)
        add_agent(&cells[i / FIRST_CROWD], &seed);
    return world;
}

static inline uint64_t checksum_of_agent(int cell, const traits_t *traits)
{
    return (uint64_t)(cell + 1) * (traits->seed + (uint32_t)(traits->x * traits->y + traits->age));
}

static inline uint64_t read_and_free_world(world_t *world)
{
    uint64_t checksum = 0;
    for (int cell = 0; cell < world->cell_count; cell++) {
        for (agent_t *agent = world->cells[cell], *next = NULL; agent; agent = next) {
            next = agent->next;
            checksum += checksum_of_agent(cell, &agent->traits);
            free(agent);
        }
    }
    free(world->cells);
    free(world);
    return checksum;
}

#endif
