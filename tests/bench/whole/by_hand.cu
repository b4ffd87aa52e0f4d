/* The same programs as one would write them for CUDA with no arena: flat arrays, indices for
 * pointers, pinned buffers that are used again, and results that are counted before they are
 * written. */
#include <algorithm>
#include <vector>

#include "../gpu_turn.cuh"
#include "agents.h"
#include "tree.h"

/* An array on each side. It grows with room to spare, and then loses its contents. */
template <typename T> struct twin_array {
    T *host = NULL, *device = NULL;
    size_t capacity = 0;

    explicit twin_array(size_t count)
    {
        allocate(count);
    }
    twin_array(const twin_array &) = delete;
    ~twin_array()
    {
        release();
    }

    void make_room(size_t count)
    {
        if (count <= capacity)
            return;
        release();
        allocate(count + count / 8);
    }

    void upload(size_t count) const
    {
        require_cuda(cudaMemcpyAsync(device, host, count * sizeof(T), cudaMemcpyHostToDevice));
    }

    /* Waits. */
    void download(size_t count) const
    {
        require_cuda(cudaMemcpy(host, device, count * sizeof(T), cudaMemcpyDeviceToHost));
    }

  private:
    void allocate(size_t count)
    {
        capacity = count;
        require_cuda(cudaMallocHost(&host, count * sizeof(T)));
        require_cuda(cudaMalloc(&device, count * sizeof(T)));
    }

    void release()
    {
        require_cuda(cudaFreeHost(host));
        require_cuda(cudaFree(device));
    }
};

/* ---- The tree ---- */

/* The root is node 0, so 0 also means no child. */
struct __align__(16) flat_node
{
    point_t point;
    int id, axis, children[2];
};

struct __align__(8) flat_hit
{
    int id;
    float distance;
};

struct hit_range {
    unsigned first, count;
};

/* Counts the hits, and writes them if there is a place. */
__device__ static unsigned search(const flat_node *nodes, point_t centre, float radius,
                                  flat_hit *hits)
{
    int pending[MAX_PENDING], waiting = 0, index = 0;
    unsigned count = 0;
    do {
        const flat_node node = nodes[index];
        const float distance = squared_distance(node.point, centre);
        if (distance <= radius * radius && hits)
            hits[count] = flat_hit{node.id, distance};
        count += distance <= radius * radius;
        const float gap = centre.at[node.axis] - node.point.at[node.axis];
        const int near = node.children[gap >= 0], far = node.children[gap < 0];
        if (far && gap * gap <= radius * radius && waiting < MAX_PENDING)
            pending[waiting++] = far;
        index = near || !waiting ? near : pending[--waiting];
    } while (index);
    return count;
}

__global__ static void count_hits(const flat_node *nodes, job_t job, const point_t *centres,
                                  hit_range *ranges, unsigned *total)
{
    const int query = (int)(blockIdx.x * blockDim.x + threadIdx.x);
    if (query >= job.queries)
        return;
    const unsigned count = search(nodes, centres[query], job.radius, NULL);
    ranges[query] = hit_range{atomicAdd(total, count), count};
}

__global__ static void write_hits(const flat_node *nodes, job_t job, const point_t *centres,
                                  const hit_range *ranges, flat_hit *hits)
{
    const int query = (int)(blockIdx.x * blockDim.x + threadIdx.x);
    if (query < job.queries)
        search(nodes, centres[query], job.radius, hits + ranges[query].first);
}

/* `prepare` brings the array of nodes up to date for a step, and returns their count. */
template <typename Prepare> static uint64_t query_flat_tree(const job_t *job, Prepare prepare)
{
    twin_array<flat_node> nodes(points_in(job, job->steps));
    twin_array<point_t> centres(job->queries);
    twin_array<hit_range> ranges(job->queries);
    twin_array<unsigned> total(1);
    twin_array<flat_hit> hits(1);
    uint32_t seed = 1;
    uint64_t checksum = 0;
    for (int step = 0; step < job->steps; step++) {
        nodes.upload(prepare(nodes.host, step, &seed));
        choose_centres(centres.host, job->queries, &seed);
        centres.upload(job->queries);
        require_cuda(cudaMemsetAsync(total.device, 0, sizeof(unsigned)));
        LAUNCH(count_hits, job->queries)
        (nodes.device, *job, centres.device, ranges.device, total.device);
        total.download(1);
        hits.make_room(*total.host);
        LAUNCH(write_hits, job->queries)
        (nodes.device, *job, centres.device, ranges.device, hits.device);
        ranges.download(job->queries);
        hits.download(*total.host);
        for (int query = 0; query < job->queries; query++) {
            const flat_hit *hit = hits.host + ranges.host[query].first;
            for (unsigned i = 0; i < ranges.host[query].count; i++)
                checksum += checksum_of_hit(query, hit[i].id, hit[i].distance);
        }
    }
    return checksum;
}

static int index_of(const node_t *node)
{
    return node ? node->id : 0;
}

/* The host keeps its tree of pointers, and flattens it for each launch. It goes by a table of the
 * nodes, which is several times as fast as following the pointers. */
uint64_t tree_flattened(const job_t *job)
{
    node_t *root = NULL;
    std::vector<const node_t *> table;
    const uint64_t checksum = query_flat_tree(job, [&](flat_node *nodes, int step, uint32_t *seed) {
        while ((int)table.size() < points_in(job, step))
            table.push_back(insert(&root, random_point(seed), (int)table.size()));
        for (const node_t *node : table)
            nodes[node->id] = flat_node{node->point,
                                        node->id,
                                        node->axis,
                                        {index_of(node->children[0]), index_of(node->children[1])}};
        return table.size();
    });
    free_tree(root);
    return checksum;
}

static void insert_by_index(flat_node *nodes, point_t point, int id)
{
    int axis = 0;
    for (int index = 0; index != id; axis = (axis + 1) % DIMENSIONS) {
        int &child = nodes[index].children[point.at[axis] >= nodes[index].point.at[axis]];
        index = child ? child : (child = id);
    }
    nodes[id] = flat_node{point, id, axis, {0, 0}};
}

/* The host's code is rewritten too, and never has a pointer. */
uint64_t tree_of_indices(const job_t *job)
{
    int size = 0;
    return query_flat_tree(job, [&](flat_node *nodes, int step, uint32_t *seed) {
        for (; size < points_in(job, step); size++)
            insert_by_index(nodes, random_point(seed), size);
        return size;
    });
}

/* ---- The agents ---- */

/* A cell has slots for the most agents that it can ever hold. Neighbouring cells' nth slots are
 * neighbours, so that a warp's loads coalesce. */
enum { SLOTS = 2 * MAX_BREEDING_CROWD };

__global__ static void step_slots(traits_t *slots, int *crowds, int cell_count, int fertility)
{
    const int cell = (int)(blockIdx.x * blockDim.x + threadIdx.x);
    if (cell >= cell_count)
        return;
    const auto slot = [&](int n) -> traits_t & { return slots[(size_t)n * cell_count + cell]; };
    const int crowd = crowds[cell];
    int2 places[SLOTS];
    for (int n = 0; n < crowd; n++)
        places[n] = make_int2(slot(n).x, slot(n).y);
    int kept = 0, end = crowd;
    for (int n = 0; n < crowd; n++) {
        traits_t self = slot(n);
        for (int other = 0; other < crowd; other++)
            feel(&self, places[other].x, places[other].y);
        const fate_t fate = move(&self, crowd, fertility);
        if (fate == BREEDS)
            slot(end++) = new_traits(&self.seed);
        if (fate != DIES)
            slot(kept++) = self;
    }
    for (int n = crowd; n < end; n++)
        slot(kept++) = slot(n);
    crowds[cell] = kept;
}

uint64_t agents_flattened(const job_t *job)
{
    const size_t cells = job->size;
    const device_table<traits_t> slots(cells * SLOTS);
    twin_array<int> crowds(cells);
    traits_t *host = (traits_t *)malloc(cells * SLOTS * sizeof(traits_t));
    if (!host)
        contestant_fail("out of memory");
    uint32_t seed = 1;
    for (size_t cell = 0; cell < cells; cell++)
        for (crowds.host[cell] = 0; crowds.host[cell] < FIRST_CROWD; crowds.host[cell]++)
            host[crowds.host[cell] * cells + cell] = new_traits(&seed);
    crowds.upload(cells);
    require_cuda(cudaMemcpy(slots.items, host, cells * FIRST_CROWD * sizeof(traits_t),
                            cudaMemcpyHostToDevice));
    for (int step = 0; step < job->steps; step++)
        LAUNCH(step_slots, cells)(slots.items, crowds.device, job->size, fertility_in(step));
    crowds.download(cells);

    const int largest = *std::max_element(crowds.host, crowds.host + cells);
    require_cuda(
        cudaMemcpy(host, slots.items, cells * largest * sizeof(traits_t), cudaMemcpyDeviceToHost));
    uint64_t checksum = 0;
    for (int n = 0; n < largest; n++)
        for (size_t cell = 0; cell < cells; cell++)
            if (n < crowds.host[cell])
                checksum += checksum_of_agent((int)cell, &host[n * cells + cell]);
    free(host);
    return checksum;
}
