/* The numbers that trade time against memory on the host, each with its reason. None of them
 * affects a result. Those of the kernels' allocator are with its headers. */
#ifndef UMA_BASE_TUNING_H
#define UMA_BASE_TUNING_H

#include <umarena/kernel/sizes.h>

#define UMA_PAGES_IN_MIB(count) ((count) * ((1 << 20) / UMA_PAGE_BYTES))

/* ---- Growth (pages/sizing.c) ---- */
enum {
    /* A segment costs CUDA a millisecond or more whatever its size, and the system far less. */
    UMA_SMALLEST_GPU_STEP = UMA_PAGES_IN_MIB(32),
    UMA_SMALLEST_HOST_STEP = UMA_PAGES_IN_MIB(4),
    /* A late segment is pinned, so all of it is resident at once. */
    UMA_SMALLEST_LATE_STEP = UMA_PAGES_IN_MIB(2),
    /* Doubling further would break the bound on memory in docs/guarantees.md. */
    UMA_LARGEST_DOUBLING = UMA_PAGES_IN_MIB(32),
    /* A launch then gets 1 GiB in seven waits. */
    UMA_KERNELS_LARGEST_DOUBLING = UMA_PAGES_IN_MIB(128),
    /* Steps stay at this size until it is an eighth of what is held. */
    UMA_LARGEST_SHARE = UMA_PAGES_IN_MIB(1024),
    /* Empty segments may add up to this much, so that a program can alternate between two shapes of
       work without each evicting the other's memory. */
    UMA_SMALLEST_ALLOWANCE = UMA_PAGES_IN_MIB(48),
    /* Each adds a quarter or more, so these alone can grow an arena a thousandfold. */
    UMA_SLOTS_FOR_LARGE_STEPS = 32,
    /* A late segment under half full joins the mirror only while fewer than this many others are as
       empty. Without a limit, one survivor from each trip would use up the slots. */
    UMA_MOST_SPARSE_SEGMENTS = 8
};

/* ---- Threads' caches (host/thread_cache.c) ---- */
enum {
    /* A stack starts this small and doubles with use, so a thread that allocates little holds
       little. */
    UMA_FIRST_STACK_BYTES = 2 << 10,
    /* It grows to the first figure, or to eight blocks within the second, and always holds two. A
       refill takes a lock, so it should serve several allocations. */
    UMA_USUAL_STACK_BYTES = 64 << 10,
    UMA_MOST_STACK_BYTES = 256 << 10,
    UMA_STACK_BLOCKS = 256,
    /* Two of each larger class would hold too much, and its shard serves it fast enough. */
    UMA_LARGEST_STACKED_BLOCK = 512 << 10,
    /* A run too long for a shard takes the arena's lock, so a thread keeps the last one that it
       freed. */
    UMA_LONGEST_KEPT_RUN = UMA_PAGES_IN_MIB(16),
    /* A block that one thread has filled lies in that core's cache. From this size on, reusing it
       on another core costs more than returning it to its shard. */
    UMA_SMALLEST_REMOTE_FREE = 1 << 10,
    /* Remote frees take another thread's lock, so they go in batches, up to either limit. */
    UMA_REMOTE_BATCH_BLOCKS = 32,
    UMA_REMOTE_BATCH_BYTES = 8 << 20,
    /* A thread gets a shard of its own once it has taken so many bytes. A refill counts for at
       least the second figure. Until then threads share pages. */
    UMA_DEMAND_FOR_A_SHARD = 128 << 10,
    UMA_REFILL_DEMAND = 4 << 10
};

/* ---- Shards (host/supply.c) ---- */
enum {
    /* Beyond this, threads share shards: they cannot all run at once anyway. */
    UMA_SHARDS_PER_CORE = 4,
    /* A shard that needs pages takes one more for each 32 that it has, up to the limit. That saves
       taking the arena's lock again, and wastes about 3%. */
    UMA_PAGES_FOR_EACH_EXTRA = 32,
    UMA_MOST_EXTRA_PAGES = UMA_PAGES_IN_MIB(16),
    /* Stealing from another shard slows its thread, so less than this is left alone unless a
       request would fail. */
    UMA_IDLE_PAGES_WORTH_STEALING = UMA_PAGES_IN_MIB(1),
    UMA_OPEN_CHUNKS_WORTH_STEALING = 16,
    /* Threads that fill and empty their heaps out of step would steal from each other for ever. So
       a busy shard is left alone for a while after each theft, unless it hoards the second figure.
     */
    UMA_NANOSECONDS_BETWEEN_STEALS = 10 * 1000 * 1000,
    UMA_IDLE_PAGES_ALWAYS_STOLEN = UMA_PAGES_IN_MIB(256)
};

/* ---- Pages on the host (pages/holes.c, host/zeroing.c) ---- */
enum {
    /* A search for the best hole looks at so many in each list, unless the arena would have to
       grow. */
    UMA_QUICK_PROBES = 16,
    /* Less than the first is zeroed faster than the system can replace its pages. Resident pages up
       to the second are cleared too, as their next user would fault them in again. */
    UMA_FEWEST_DISCARDED_BYTES = 1 << 20,
    UMA_MOST_CLEARED_BYTES = 32 << 20
};

/* ---- The kernels' state (gpu/directory.c, gpu/upload.c, gpu/fetch.c, settle/settle.c) ---- */
enum {
    /* A class has an entry for each stripe at least, and for each page up to the second figure. */
    UMA_SMALLEST_DIRECTORY_SHIFT = 3,
    UMA_PAGES_ALWAYS_LISTED = 256,
    /* With the segments' tables, this keeps the GPU's bookkeeping under 2%. */
    UMA_DIRECTORY_BYTES_PER_PAGE = UMA_PAGE_BYTES / 100,
    /* Rebuilding the directory visits every page, so it waits until one in so many is stale. */
    UMA_PAGES_PER_STALE_PAGE = 8,
    /* Each size class can leave a page unfinished on each stripe, so a stripe needs about three for
       each. */
    UMA_ROOM_PAGES_PER_STRIPE = 128,
    /* So many records cost about as much to copy as one more call, so shorter gaps are copied too.
     */
    UMA_RECORDS_WORTH_A_CALL = 128,
    /* A trim leaves the room in a segment of up to twice its size and this much, as replacing that
       would save little. */
    UMA_ROOM_SEGMENT_SLACK = UMA_PAGES_IN_MIB(64)
};

/* ---- Transfers (transfer/managed.c, backend/host_writes.c, api/copy.c) ---- */
enum {
    /* At most so many idle pages of a managed tract travel for each used one, after a first
       allowance. Below a quarter full, a call for each stretch costs less than moving the whole
       tract. */
    UMA_IDLE_PAGES_FOR_EACH = 3,
    UMA_FIRST_IDLE_ALLOWANCE = UMA_PAGES_IN_MIB(4),
    /* Asking how much memory the host has available reads several files, so this much comes back
       without asking. */
    UMA_UNCHECKED_HOST_PAGES = UMA_PAGES_IN_MIB(16),
    /* Tracking so many writes to a tract's 512 subpages costs about as much as sending all. Such a
       tract goes untracked for more trips each time, up to the second figure. */
    UMA_BUSY_SUBPAGES = 48,
    UMA_LONGEST_BACKOFF = 1024,
    /* Small writes to the GPU wait in a pinned buffer of this size, so that the host need not. */
    UMA_STAGING_BYTES = 256 << 10,
    /* A copy by way of the host goes in pieces that are long enough to hide the cost of their
       calls. */
    UMA_BOUNCE_BYTES = 8 << 20
};

/* ---- The backends' memory (backend/pins.c, backend/mirror.c, backend/standby.c, gpu/views.c) ----
 */
enum {
    /* A resident tract with so many travelling pages is copied into a huge page. Otherwise closing
       the host's view would take longer than moving them. */
    UMA_PAGES_WORTH_A_HUGE_PAGE = 4,
    /* Making so many tracts resident takes two milliseconds or more, which pays for starting a
       thread. */
    UMA_TRACTS_IN_A_TASK = 4,
    /* Parking and unparking a view cost as much as protecting so many small pages, plus one for
       each entry that is moved. */
    UMA_PAGES_WORTH_PARKING = 64,
    /* A gap of up to so many pages is closed with its neighbours. Each protected stretch splits a
       mapping, and a process may have only about 65,000. */
    UMA_GAP_CLOSED_WITH_NEIGHBOURS = 16,
    /* Without a limit, a program with thousands of managed arenas would run out of mappings. */
    UMA_MOST_STANDBYS_IN_A_PROCESS = 64
};

/* ---- The service thread (settle/service.c), in microseconds ---- */
enum {
    /* Requests come in bursts, so the pause between looks starts short after each. */
    UMA_SHORTEST_PAUSE = 20,
    /* A wake-up costs 7 to 20 microseconds, so looking takes 1 to 2% of a core. */
    UMA_USUAL_PAUSE = 1000,
    /* While the host owns every watched arena, only a bare launch can ask. */
    UMA_IDLE_PAUSE = 20 * 1000,
    /* The thread outlasts the last trip by this, so that a series of trips does not start one for
       each. */
    UMA_LINGERING = 50 * 1000,
    /* An answer is stuck once it has used no processor time for so long, or has taken the second
       figure in all. Pinning 64 GiB takes about 25 seconds. */
    UMA_MOST_IDLE_TIME = 5 * 1000 * 1000,
    UMA_MOST_ANSWER_TIME = 120 * 1000 * 1000,
    /* Under the two seconds after which a driver resets a GPU that drives a display. */
    UMA_PATIENCE_WITH_A_DISPLAY = 1500 * 1000
};

#endif
