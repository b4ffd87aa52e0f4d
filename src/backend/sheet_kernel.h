/* The library's one kernel. It keeps a digest of each *sheet*, 4 KiB of a mirror, and carries
 * single sheets between the two copies. It is PTX text, which the driver compiles, so that the
 * library needs no nvcc.
 *
 * The digest is NH, the hash of UMAC (RFC 4418), on 32-bit words. It is taken four times, each with
 * the key shifted further. For a random key, two different sheets have equal digests with a
 * probability of at most 2^-128, whatever they hold. */
#ifndef UMA_BACKEND_SHEET_KERNEL_H
#define UMA_BACKEND_SHEET_KERNEL_H

#include <stdint.h>
#include <umarena/kernel/sizes.h>

enum {
    UMA_SHEET_BYTES = 4096,
    UMA_PAGE_SHEETS = UMA_PAGE_BYTES / UMA_SHEET_BYTES,
    UMA_ALL_SHEETS = (1 << UMA_PAGE_SHEETS) - 1,
    UMA_DIGEST_BYTES = 32,
    /* A row is 16 bytes for each lane of a warp. A sheet has eight, and each shift needs one more.
     */
    UMA_SHEET_KEY_BYTES = (8 + 3) * 512,
    UMA_SHEET_KERNEL_THREADS = 128 /* in a block; each warp takes one page */
};

/* A bit for each sheet of a page. */
typedef uint16_t uma_sheets_t;

/* The kernel's work on one page, which it overwrites with the outcome. */
typedef struct uma_order {
    /* The sheets whose digests to renew; afterwards, those whose digests have changed. */
    _Alignas(4) uma_sheets_t digested;
    /* Those among them to carry; afterwards, those carried. Towards the GPU they are read from the
     * host's copy. Towards the host they go only if their digests have changed. */
    uma_sheets_t carried;
} uma_order_t;

/* The kernel's parameter. The first four point at what belongs to the first page. */
typedef struct uma_sheet_job {
    char *device_copy, *host_copy, *digests;
    uma_order_t *orders;
    const uint32_t *key;
    uint32_t pages, is_upload;
} uma_sheet_job_t;

_Static_assert(sizeof(uma_sheet_job_t) == 48 && sizeof(uma_order_t) == 4, "the kernel knows these");

#define UMA_SHEET_KERNEL_NAME "umarena_carry_sheets"

/* The caller frees it. NULL if there is no memory. */
char *uma_sheet_kernel_text(void);

#endif
