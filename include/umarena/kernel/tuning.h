/* The constants that tune the kernels' allocator. They trade speed against memory, or bound a loop.
 * That a block has one holder depends on none of them. */
#ifndef UMARENA_KERNEL_TUNING_H
#define UMARENA_KERNEL_TUNING_H

enum {
    /* ---- Bounds that make every loop end. Each is far above what an ordinary launch reaches. */

    /* Polls for another lane's result, such as a row's page or the host's answer. */
    UMA_K_POLLS = 4096,
    /* Polls for a moment at which no set is being updated. An update is a few atomics long. */
    UMA_K_SET_UPDATE_POLLS = 256,
    /* Scans of the sets that may be repeated because they overlapped an update. */
    UMA_K_PASSES = 16,
    /* Races that a lane may lose before it gets NULL. Each is another lane's success. */
    UMA_K_ROUNDS = 1 << 15,
    /* Looks that find no open slab, before a lane takes pages for its block alone. */
    UMA_K_SLAB_LOOKS = 256,

    /* ---- Rows and laps (rows.h) */

    /* Blocks of up to 512 bytes are drawn faster than one lane can give their row a page, so their
     * rows get pages ahead of need: six rows for each 16 bytes of the size, which covers the
     * tickets that a whole GPU has in flight. */
    UMA_K_CLASSES_ASSIGNED_AHEAD = 16,
    UMA_K_ROWS_AHEAD = 6,
    /* That stops with 8 MiB of fresh pages left, which other classes may need more. */
    UMA_K_PAGES_TO_SPARE = 128,
    /* A lap starts once a third of the blocks are free. A smaller share would save memory, but most
     * tickets would name live blocks. */
    UMA_K_LAP_FREE_SIXTHS = 2,
    /* The blocks of a lap this short are mostly temporaries that are about to be freed. While there
     * are fresh pages, it is quicker to wait until five in six are. */
    UMA_K_SHORT_LAP_MICROSECONDS = 100,
    UMA_K_SHORT_LAP_FREE_SIXTHS = 5,
    /* The parts of the directory that one class may use in a room that can grow. A power of two. */
    UMA_PARTS_IN_REACH = 8,
    /* A lane whose tickets have failed this often takes a new page even if a lap is due. */
    UMA_K_ROW_FAILURES_BEFORE_URGENT = 3,

    /* ---- Batches (batches.h) */

    /* A batch is a quarter of the tickets that its warp has used, which bounds the gap that it can
       leave. A warp draws none until that makes the second figure. */
    UMA_K_USED_FOR_EACH_AHEAD = 4,
    UMA_K_SMALLEST_BATCH = 8,
    /* A batch's last tickets are dropped if they are too few for a draw. It must hold this many
       draws, so that the loss stays under a quarter. */
    UMA_K_DRAWS_IN_A_BATCH = 4,
    /* A processor prefetches only within 4 KiB, so the host walks longer stretches no faster. One
       of twice that always covers such a page. A default room's directory spans 128 MiB, which is
       more than such a batch for each warp of a whole GPU. */
    UMA_K_LARGEST_BATCH_BYTES = 8192,
    /* Blocks of up to 1 KiB, of which that holds a smallest batch. */
    UMA_K_BATCHED_CLASSES = 20,
    /* A room grows rather than break up batches, until one block in this many has been freed. */
    UMA_K_BLOCKS_FOR_EACH_FREED = 8,

    /* ---- Searches (pages.h, search.h, runs.h) */

    /* Tries for a fresh page, and then for a listed one. More would keep a row's lanes waiting. */
    UMA_K_PAGE_TICKETS = 2,
    UMA_K_PAGE_PICKS = 3,
    /* Picks among a class's open pages, before a lane stops to remove a stale one from the set. */
    UMA_K_PICKS = 12,
    /* A pick takes five loads, one after another, so it then looks at several pages at once. In a
     * crowded heap most are full, and the unluckiest lane sets the kernel's time. */
    UMA_K_PAGES_IN_A_PICK = 4,
    /* After this many tries a room grows if it can, which is quicker than a race for its last
     * blocks. */
    UMA_K_TRIES_BEFORE_GROWTH = 32,

    /* ---- Slabs (slabs.h, and the host's) */

    /* The first blocks of each size take pages of their own, so a lone one costs no whole slab. */
    UMA_BLOCKS_BEFORE_SLABS = 4,

    /* ---- Clearing and copying (bytes.h) */

    /* A lane moves this much in four instructions, which is quicker than sharing it. */
    UMA_K_UNSHARED_BYTES = 64,
    /* Blocks up to these sizes cannot keep 32 lanes busy, and get teams of four and eight. */
    UMA_K_BYTES_FOR_FOUR_LANES = 256,
    UMA_K_BYTES_FOR_EIGHT_LANES = 1024,
    /* Larger blocks are copied by so few warps that each must prefetch, and it does so this far. */
    UMA_K_PREFETCHED_BYTES = 16384
};

#endif
