/* Usage: soak OPERATIONS [growing | full]
 *
 * Divergent kernels allocate, resize and free stamped blocks, and host threads then do the same to
 * the same blocks. The operations are done in a default arena whose room must grow again and again,
 * and once more in a fixed room that is kept 90% full. A run is made of cycles, each of which ends
 * with everything freed and trimmed. ARENA_BACKEND picks the backend. SOAK_MAY_NOT_GROW=1 is for
 * tools that keep the host from answering a kernel: its NULLs are then printed and tolerated. */
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "../../examples/example.h"
#include "stamp.cuh"

enum {
    MAX_THREADS = 1 << 16,
    BLOCK_THREADS = 128,
    TURNS = 64, /* operations of one thread in one launch */
    LAUNCHES_PER_CYCLE = 8,
    MIN_CYCLES = 3,   /* a short run takes fewer threads, so that it still has these */
    HOST_THREADS = 4, /* each takes one slot in HOST_STRIDE a round */
    HOST_STRIDE = 64,
    HANG_SECONDS = 120,
    MIB = 1 << 20,
    SEGMENT_SLACK = 64 * MIB, /* chance decides which segments a trim can give back */

    GROWING_SLOTS_PER_THREAD = 2,
    BALLAST_HOLDERS = BLOCK_THREADS,
    BALLAST_PIECE = 8192,
    BALLAST_EXCESS = 8 * MIB,     /* over the room */
    MAX_TRIMMED_ROOM = 256 * MIB, /* a larger room was not given back by the last cycle's trim */

    FULL_SLOTS = 1 << 20, /* about twice as many as fill FULL_ROOM */
    FULL_PERCENT = 90,
    LEAST_FULL_PERCENT = 85,
    MOST_REFUSED_PERCENT = 5 /* rare sizes may find no page left for their class */
};

static const char FULL_ROOM[] = "32M";

struct Slot {
    void *block;
    uint32_t size, seed;
};

struct Counts {
    unsigned long long allocations, resizes, frees, refusals, bytes, spoiled;
};

struct HostJob {
    arena_t *arena;
    Slot *slots;
    size_t first, count;
    uint64_t round;
    Counts counts;
};

struct Soak {
    arena_t *arena;
    Slot *slots;
    size_t slot_count, threads;
    uint64_t launches;
    HostJob jobs[HOST_THREADS];
    size_t growths;               /* launches that got more than the room held at their start */
    double least_full, most_full; /* percentages of the fixed room, after a launch */
};

/* Memory that is taken in the middle of a launch only to use up the room. */
struct Ballast {
    Ballast *next;
    uint64_t holder;
};

static __device__ Counts kernel_counts;
static __device__ Ballast *ballast[BALLAST_HOLDERS];

static unsigned long long operations_in(const Counts &counts)
{
    return counts.allocations + counts.resizes + counts.frees;
}

static bool may_not_grow()
{
    const char *setting = getenv("SOAK_MAY_NOT_GROW");
    return setting && strcmp(setting, "1") == 0;
}

/* Mostly small; one in 256 is up to 4 KiB, and one in 65,536 takes a run of pages. */
__host__ __device__ static uint32_t pick_size(uint64_t random)
{
    const uint32_t rarity = (uint32_t)(random >> 16) & 0xffff, spread = (uint32_t)(random >> 32);
    if (rarity == 0)
        return 33000 + spread % 40000;
    return 1 + spread % (rarity < 256 ? 4096 : 160);
}

__host__ __device__ static void *allocate(arena_t *arena, uint32_t size, uint64_t random,
                                          Counts *counts)
{
    if (random % 8 > 1)
        return arena_alloc(arena, size);
    const size_t alignment = random % 8 ? 64 : 16;
    void *block = arena_aligned_calloc(arena, alignment, 1, size);
    counts->spoiled += block && (!is_zeroed(block, size) || (uintptr_t)block % alignment != 0);
    return block;
}

__host__ __device__ static void operate(arena_t *arena, Slot *slot, uint64_t random, Counts *counts)
{
    const uint32_t size = pick_size(random);
    counts->spoiled += slot->block && !has_stamp(slot->block, slot->size, slot->seed);
    if (slot->block && random % 4 != 0) {
        arena_free(arena, slot->block);
        slot->block = NULL;
        counts->frees++;
        return;
    }
    void *block = slot->block ? arena_realloc(arena, slot->block, size)
                              : allocate(arena, size, random, counts);
    if (!block) {
        counts->refusals++;
        return;
    }
    if (slot->block)
        counts->spoiled += !has_stamp(block, size < slot->size ? size : slot->size, slot->seed);
    (slot->block ? counts->resizes : counts->allocations)++;
    counts->bytes += size;
    *slot = Slot{block, size, (uint32_t)mix(random)};
    stamp(block, size, slot->seed);
}

__device__ static void add_to_kernel_counts(const Counts &counts)
{
    atomicAdd(&kernel_counts.allocations, counts.allocations);
    atomicAdd(&kernel_counts.resizes, counts.resizes);
    atomicAdd(&kernel_counts.frees, counts.frees);
    atomicAdd(&kernel_counts.refusals, counts.refusals);
    atomicAdd(&kernel_counts.bytes, counts.bytes);
    atomicAdd(&kernel_counts.spoiled, counts.spoiled);
}

/* Odd holders take their share as one run of pages, and even ones in pieces. */
__device__ static void take_ballast(arena_t *arena, size_t holder, size_t share, Counts *counts)
{
    const size_t size = holder % 2 ? share : (size_t)BALLAST_PIECE;
    for (size_t taken = 0; taken < share; taken += size) {
        Ballast *piece = (Ballast *)arena_alloc(arena, size);
        if (!piece) {
            counts->refusals++;
            return;
        }
        *piece = Ballast{ballast[holder], holder};
        ballast[holder] = piece;
    }
}

__global__ static void drop_ballast(arena_t *arena)
{
    Ballast *piece = ballast[threadIdx.x];
    for (Ballast *next; piece && piece->holder == threadIdx.x; piece = next) {
        next = piece->next;
        piece->holder = BALLAST_HOLDERS; /* so that a ring of pieces ends the walk */
        arena_free(arena, piece);
    }
    if (piece)
        atomicAdd(&kernel_counts.spoiled, 1ULL);
    ballast[threadIdx.x] = NULL;
}

/* A thread's slots change with the round, so blocks are freed far from where they were made. */
__global__ static void churn(arena_t *arena, Slot *slots, size_t slot_count, uint64_t round,
                             size_t ballast_share)
{
    const size_t threads = (size_t)gridDim.x * blockDim.x;
    const size_t thread = (blockIdx.x * blockDim.x + threadIdx.x + mix(round) % threads) % threads;
    const size_t owned = (slot_count - thread + threads - 1) / threads;
    const size_t holder_spacing = threads / BALLAST_HOLDERS, holder = thread / holder_spacing;
    Counts counts = {};
    for (uint64_t turn = 0; turn < TURNS; turn++) {
        const uint64_t random = mix((round * MAX_THREADS + thread) * TURNS + turn);
        if (thread % holder_spacing == 0 && turn == holder % (TURNS / 2))
            take_ballast(arena, holder, ballast_share, &counts);
        operate(arena, &slots[thread + mix(~random) % owned * threads], random, &counts);
    }
    add_to_kernel_counts(counts);
}

/* Fills four empty slots in seven, the share that churn tends to: an empty slot is always filled,
 * and a full one is emptied three times in four. These do not count as operations. */
__global__ static void populate(arena_t *arena, Slot *slots, uint64_t seed)
{
    const size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    const uint64_t random = mix(mix(seed) + i);
    Counts counts = {};
    if (mix(~random) % 7 < 4)
        operate(arena, &slots[i], random, &counts);
    if (counts.spoiled)
        atomicAdd(&kernel_counts.spoiled, counts.spoiled);
}

static void *churn_on_host(void *argument)
{
    HostJob *job = (HostJob *)argument;
    for (size_t i = (job->first + job->round * HOST_THREADS) % HOST_STRIDE; i < job->count;
         i += HOST_STRIDE)
        operate(job->arena, &job->slots[i], mix(~(job->round * job->count + i)), &job->counts);
    return NULL;
}

static void run_host_threads(Soak *soak, size_t slot_count)
{
    pthread_t threads[HOST_THREADS];
    for (int i = 0; i < HOST_THREADS; i++) {
        soak->jobs[i].round = soak->launches;
        soak->jobs[i].count = slot_count;
        EXPECT(pthread_create(&threads[i], NULL, churn_on_host, &soak->jobs[i]) == 0);
    }
    for (int i = 0; i < HOST_THREADS; i++) {
        EXPECT(pthread_join(threads[i], NULL) == 0);
        EXPECT(soak->jobs[i].counts.spoiled == 0 && soak->jobs[i].counts.refusals == 0);
    }
}

static arena_stats_t stats_of(arena_t *arena)
{
    arena_stats_t stats;
    SUCCEED(arena_stats(arena, &stats));
    return stats;
}

/* Waits for the kernels, and returns their counts since the run began. */
static Counts read_counts()
{
    Counts counts;
    EXPECT(cudaGetLastError() == cudaSuccess);
    EXPECT(cudaMemcpyFromSymbol(&counts, kernel_counts, sizeof counts) == cudaSuccess);
    EXPECT(counts.spoiled == 0);
    return counts;
}

static void launch_churn(Soak *soak, size_t slot_count, size_t ballast_bytes)
{
    alarm(HANG_SECONDS);
    churn<<<(unsigned)(soak->threads / BLOCK_THREADS), BLOCK_THREADS>>>(
        soak->arena, soak->slots, slot_count, soak->launches++, ballast_bytes / BALLAST_HOLDERS);
}

/* Takes the arena back and verifies it. Returns whether kernels' NULLs were reported. */
static bool take_back(const Soak *soak, bool prints_nulls)
{
    const arena_status_t status = arena_to_host(soak->arena, 0);
    if (status != ARENA_ERR_KERNEL_OUT_OF_MEMORY)
        SUCCEED(status);
    else if (prints_nulls)
        printf("%s: %s\n", may_not_grow() ? "tolerated" : "failed", arena_last_error());

    size_t held = 0;
    for (const Slot *slot = soak->slots; slot < soak->slots + soak->slot_count; slot++) {
        EXPECT(!slot->block || has_stamp(slot->block, slot->size, slot->seed));
        held += slot->block != NULL;
    }
    SUCCEED(arena_check(soak->arena));
    EXPECT(stats_of(soak->arena).live_blocks == held + 1);
    return status != ARENA_OK;
}

/* In one launch of the cycle, ballast that is larger than the room is taken amid the churn. */
static void run_growing_cycle(Soak *soak)
{
    for (int launch = 0; launch < LAUNCHES_PER_CYCLE; launch++) {
        const bool outgrows = launch == LAUNCHES_PER_CYCLE / 2;
        const unsigned long long refusals = read_counts().refusals;
        SUCCEED(arena_to_device(soak->arena, 0));
        const size_t room = outgrows ? stats_of(soak->arena).kernel_room_bytes : 0;
        EXPECT(room <= MAX_TRIMMED_ROOM);
        launch_churn(soak, soak->slot_count, outgrows ? room + BALLAST_EXCESS : 0);
        const bool refused = read_counts().refusals != refusals;
        drop_ballast<<<1, BALLAST_HOLDERS>>>(soak->arena);
        EXPECT(take_back(soak, true) == refused);
        EXPECT(!refused || may_not_grow());
        soak->growths += outgrows && !refused;
        run_host_threads(soak, soak->slot_count);
    }
}

static double percent_full(const Soak *soak, size_t room)
{
    return 100.0 * (double)stats_of(soak->arena).kernel_live_bytes / (double)room;
}

/* Returns how many slots it took. Each step covers about half of what is missing. */
static size_t fill_the_room(Soak *soak, size_t room)
{
    enum { OVER_A_SLOTS_MEAN_BYTES = 128 };
    size_t used = 0;
    double full = 0;
    while (full < FULL_PERCENT) {
        const size_t missing = (size_t)((FULL_PERCENT - full) / 100 * (double)room);
        const unsigned blocks = (unsigned)(missing / OVER_A_SLOTS_MEAN_BYTES / BLOCK_THREADS + 8);
        EXPECT(used + (size_t)blocks * BLOCK_THREADS <= soak->slot_count);
        populate<<<blocks, BLOCK_THREADS>>>(soak->arena, soak->slots + used,
                                            soak->launches * FULL_SLOTS + used);
        used += (size_t)blocks * BLOCK_THREADS;
        full = percent_full(soak, room);
    }
    return used;
}

/* A hand-over or sync would refill the room, so a cycle's launches have none between them. */
static void run_full_cycle(Soak *soak)
{
    SUCCEED(arena_to_device(soak->arena, 0));
    const size_t room = stats_of(soak->arena).kernel_room_bytes;
    const size_t slot_count = fill_the_room(soak, room);
    EXPECT(slot_count >= soak->threads);
    for (int launch = 0; launch < LAUNCHES_PER_CYCLE; launch++) {
        launch_churn(soak, slot_count, 0);
        const double full = percent_full(soak, room);
        soak->least_full = fmin(soak->least_full, full);
        soak->most_full = fmax(soak->most_full, full);
    }
    take_back(soak, false);
    run_host_threads(soak, slot_count);
}

/* Returns the bytes that the empty arena keeps. */
static size_t free_everything(Soak *soak)
{
    for (Slot *slot = soak->slots; slot < soak->slots + soak->slot_count; slot++) {
        EXPECT(!slot->block || has_stamp(slot->block, slot->size, slot->seed));
        arena_free(soak->arena, slot->block);
        slot->block = NULL;
    }
    SUCCEED(arena_sync(soak->arena, 0));
    SUCCEED(arena_trim(soak->arena));
    SUCCEED(arena_check(soak->arena));
    const arena_stats_t stats = stats_of(soak->arena);
    EXPECT(stats.live_blocks == 1);
    return stats.committed_bytes;
}

static Soak begin_soak(unsigned long long target, bool grows)
{
    Soak soak = {};
    soak.least_full = 100;
    soak.threads = MAX_THREADS;
    while (soak.threads > BLOCK_THREADS &&
           soak.threads * TURNS * LAUNCHES_PER_CYCLE * MIN_CYCLES > target)
        soak.threads /= 2;
    soak.slot_count = grows ? soak.threads * GROWING_SLOTS_PER_THREAD : (size_t)FULL_SLOTS;

    if (grows)
        unsetenv("ARENA_KERNEL_BYTES");
    else
        setenv("ARENA_KERNEL_BYTES", FULL_ROOM, 1);
    soak.arena = create_gpu_arena();
    soak.slots = ARENA_NEW(soak.arena, Slot, soak.slot_count);
    ALLOCATED(soak.slots);
    for (size_t i = 0; i < HOST_THREADS; i++)
        soak.jobs[i] = HostJob{soak.arena, soak.slots, i, 0, 0, {}};
    const Counts none = {};
    EXPECT(cudaMemcpyToSymbol(kernel_counts, &none, sizeof none) == cudaSuccess);
    return soak;
}

static void print_counts(const Soak &soak, const Counts &counts, const char *room)
{
    unsigned long long host_operations = 0;
    for (const HostJob &job : soak.jobs)
        host_operations += operations_in(job.counts);
    printf("%s, %s: %llu operations in %llu launches of %zu threads, and %llu on the host\n",
           arena_backend_name(arena_backend(soak.arena)), room, operations_in(counts),
           (unsigned long long)soak.launches, soak.threads, host_operations);
    printf("%llu allocations, %llu resizes, %llu frees, %llu refusals, %llu spoiled blocks; "
           "%llu KiB allocated\n",
           counts.allocations, counts.resizes, counts.frees, counts.refusals, counts.spoiled,
           counts.bytes / 1024);
}

static void run_soak(unsigned long long target, bool grows)
{
    Soak soak = begin_soak(target, grows);
    Counts counts = {};
    size_t first_committed = 0;
    for (int cycle = 0; operations_in(counts) < target || cycle < MIN_CYCLES; cycle++) {
        const unsigned long long before = operations_in(counts);
        alarm(HANG_SECONDS);
        (grows ? run_growing_cycle : run_full_cycle)(&soak);
        counts = read_counts();
        EXPECT(operations_in(counts) > before);
        const size_t committed = free_everything(&soak);
        if (cycle == 0)
            first_committed = committed;
        EXPECT(committed <= 2 * first_committed + SEGMENT_SLACK);
    }

    print_counts(soak, counts, grows ? "growing" : "full");
    if (grows) {
        const size_t waited = stats_of(soak.arena).kernel_wait_microseconds;
        printf("the room grew inside %zu launches, which waited %zu us\n", soak.growths, waited);
        EXPECT(may_not_grow() || waited > 0);
    } else {
        printf("the room was %.1f%% to %.1f%% full\n", soak.least_full, soak.most_full);
        EXPECT(soak.least_full >= LEAST_FULL_PERCENT);
        EXPECT(counts.refusals * 100 <= operations_in(counts) * MOST_REFUSED_PERCENT);
    }
    arena_destroy(soak.arena);
}

static void report_hang(int /* signal */)
{
    static const char MESSAGE[] = "soak: a round did not end\n";
    (void)!write(STDERR_FILENO, MESSAGE, sizeof MESSAGE - 1);
    _exit(EXIT_FAILURE);
}

int main(int argc, char **argv)
{
    char *end = NULL;
    const double target = argc == 2 || argc == 3 ? strtod(argv[1], &end) : 0;
    const bool growing = argc != 3 || strcmp(argv[2], "growing") == 0;
    const bool full = argc != 3 || strcmp(argv[2], "full") == 0;
    if (!(target >= 1 && target <= 1e18) || *end || (!growing && !full)) {
        fputs("usage: soak OPERATIONS [growing | full], with a positive number such as 1e9\n",
              stderr);
        return EXIT_FAILURE;
    }
    signal(SIGALRM, report_hang);
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (growing)
        run_soak((unsigned long long)target, true);
    if (full)
        run_soak((unsigned long long)target, false);
}
