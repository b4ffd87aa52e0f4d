/* A host copy and a device copy at one address. Each is mapped a second time elsewhere, and the
 * copy engine uses only those aliases, so a view can close while a transfer runs:
 *
 *     base         the host's page tables: a memfd     the GPU's: device memory
 *     memfd.alias  the memfd again, pinned as needed
 *     device_copy                                      the device memory again
 *
 * A late segment leaves its device memory unused, and has `base` pinned for kernels in its place.
 */
#include <stdatomic.h>
#include <umarena/kernel/layout.h>
#include <unistd.h>

#include "backend/changes.h"
#include "backend/copy_queue.h"
#include "backend/device_copy.h"
#include "backend/pins.h"
#include "base/assertions.h"
#include "base/error.h"
#include "base/tuning.h"
#include "platform/os.h"
#include "platform/process_map.h"

static void release(uma_memory_t *memory, uma_context_t context)
{
    const uma_mirror_t *mirror = &memory->mirror;
    if (mirror->is_late && memory->gpu->reaches_pins && context == UMA_CONTEXT_ALIVE)
        UMA_TRY_TWICE(uma_cuda.unpin(memory->base));
    uma_end_pins(memory, context);
    uma_release_changes(memory, context);
    /* A child has none of the mappings, and may have other memory at the alias's address. */
    if (context != UMA_CONTEXT_FORKED) {
        uma_os_unmap(mirror->parked_view, mirror->mapped_bytes);
        if (!memory->reservation.base)
            uma_os_unmap(mirror->memfd.alias, mirror->mapped_bytes);
    }
    uma_release_device_copy(memory, context);
}

static int map_host_copy(uma_memory_t *memory, const uma_memory_t *old)
{
    uma_mirror_t *mirror = &memory->mirror;
    const int error = uma_start_pins(memory, old);
    mirror->memfd = memory->reservation.memfd;
    if (error || memory->reservation.base)
        return error;
    mirror->covers_base = true;
    return old ? uma_memfd_map_more(&old->mirror.memfd, &mirror->memfd, memory->base,
                                    mirror->mapped_bytes)
               : uma_memfd_map(&mirror->memfd, memory->base, mirror->mapped_bytes);
}

/* `old` may be NULL, and stays as it is. CUDA does not document that its reservation holds the
 * host's addresses too. If it did not, the host's copy could land on somebody else's memory. */
static arena_status_t map_copies(uma_memory_t *memory, const uma_memory_t *old, bool is_trial)
{
    arena_status_t status = uma_map_device_copy(memory, old);
    if (!status && is_trial &&
        !uma_addresses_are_reserved(memory->base, memory->mirror.mapped_bytes))
        status = uma_fail(ARENA_ERR_UNSUPPORTED,
                          "the mirror's self-test failed: this driver does not hold the host's "
                          "addresses when it reserves the GPU's; use ARENA_PINNED");
    if (!status)
        status = uma_system_status(map_host_copy(memory, old), "mapping a mirror segment");
    if (status) {
        release(memory, UMA_CONTEXT_ALIVE);
        *memory = (uma_memory_t){.gpu = memory->gpu,
                                 .bytes = memory->bytes,
                                 .alignment = memory->alignment,
                                 .base = memory->reservation.base,
                                 .reservation = memory->reservation};
    }
    return status;
}

static arena_status_t regrow(uma_memory_t *old, uma_memory_t *memory)
{
    UMA_ASSERT(memory->bytes > old->bytes);
    UMA_TRY(map_copies(memory, old, false));
    uma_bequeath_backings(old, memory);
    release(old, UMA_CONTEXT_ALIVE);
    return ARENA_OK;
}

static arena_status_t acquire(uma_memory_t *memory)
{
    return map_copies(memory, NULL, false);
}

static arena_status_t discard(uma_memory_t *memory, size_t offset, size_t bytes)
{
    static const char doing[] = "giving pages back";
    uma_mirror_t *mirror = &memory->mirror;
    /* A pin may have taken in what is mapped past the end. */
    if (offset + bytes == memory->bytes)
        bytes = mirror->mapped_bytes - offset;
    uma_forget_changes(memory, (uma_range_t){offset, bytes});
    UMA_TRY(uma_cuda_status(uma_unpin_to_discard(mirror, (uma_range_t){offset, bytes}), doing));
    return uma_system_status(uma_os_discard(mirror->memfd.alias + offset, bytes, true), doing);
}

static bool discard_at_once(uma_memory_t *memory, uma_range_t range)
{
    return !memory->mirror.is_late && !uma_is_near_a_pin(&memory->mirror, range) &&
           !discard(memory, range.offset, range.bytes);
}

/* A GPU that needs other addresses for pinned memory gets none, and its kernels fault there. */
static arena_status_t set_late(uma_memory_t *memory, bool is_late)
{
    void *on_device = NULL;
    const int error = !memory->gpu->reaches_pins ? 0
                      : is_late ? uma_cuda.pin_for_kernels(memory->base, memory->bytes, &on_device)
                                : uma_cuda.unpin(memory->base);
    if (!error)
        memory->mirror.is_late = is_late;
    return uma_cuda_status(error,
                           is_late ? "pinning a segment for late blocks" : "unpinning late blocks");
}

static size_t resident_pages(const uma_memory_t *memory)
{
    return uma_count_travelled_pages(&memory->mirror, true);
}

static int copy_range(const uma_mirror_t *mirror, uma_range_t range, uma_copy_queue_t *queue,
                      size_t *moved)
{
    while (range.bytes) {
        bool pinned = false;
        const size_t bytes = uma_bytes_within_pin(mirror, range, &pinned);
        char *host = mirror->memfd.alias + range.offset,
             *device = mirror->device_copy + range.offset;
        char *to = queue->direction == UMA_UPLOAD ? device : host;
        char *from = queue->direction == UMA_UPLOAD ? host : device;
        UMA_TRY(pinned ? uma_queue_copy(queue, to, from, bytes)
                       : uma_cuda.copy(to, from, bytes, queue->direction, queue->stream));
        *moved += bytes;
        range = (uma_range_t){range.offset + bytes, range.bytes - bytes};
    }
    return 0;
}

static arena_status_t move(uma_memory_t *memory, const uma_range_t *ranges, size_t count,
                           arena_side_t to, arena_stream_t stream, size_t *moved)
{
    uma_mirror_t *mirror = &memory->mirror;
    for (size_t i = 0; i < count; i++)
        UMA_TRY(uma_back_device_copy(memory, ranges[i]));
    const bool made_pins = uma_pin_ranges(mirror, ranges, count);
    uma_copy_queue_t queue;
    uma_open_copy_queue(&queue, to == ARENA_ON_DEVICE ? UMA_UPLOAD : UMA_DOWNLOAD, stream);
    int error = 0;
    for (size_t i = 0; !error && i < count; i++)
        error = copy_range(mirror, ranges[i], &queue, moved);
    if (!error)
        error = uma_close_copy_queue(&queue);
    /* Last, so that the copies run meanwhile. */
    if (made_pins)
        uma_memfd_uncount(mirror->memfd.alias, mirror->mapped_bytes);
    return uma_cuda_status(error, "copying pages");
}

static arena_status_t zero_device_copy(const uma_memory_t *memory, size_t offset, size_t bytes,
                                       arena_stream_t stream)
{
    uma_forget_changes(memory, (uma_range_t){offset, bytes});
    UMA_TRY(uma_back_device_copy(memory, (uma_range_t){offset, bytes}));
    return uma_cuda_status(uma_cuda.zero(memory->mirror.device_copy + offset, bytes, stream),
                           "clearing a scratch block");
}

static char *locate(const uma_memory_t *memory, size_t offset, size_t *bytes, arena_side_t side)
{
    const uma_mirror_t *mirror = &memory->mirror;
    if (mirror->is_late)
        return memory->base + offset;
    if (side == ARENA_ON_DEVICE)
        return mirror->device_copy + offset;
    bool pinned = false;
    *bytes = uma_bytes_within_pin(mirror, (uma_range_t){offset, *bytes}, &pinned);
    return mirror->memfd.alias + offset;
}

const uma_backend_t uma_mirror_backend = {.id = ARENA_MIRROR,
                                          .starts_zeroed = true,
                                          .host_view_closes = true,
                                          .has_two_copies = true,
                                          .acquire = acquire,
                                          .release = release,
                                          .regrow = regrow,
                                          .zero_device_copy = zero_device_copy,
                                          .discard = discard,
                                          .discard_at_once = discard_at_once,
                                          .back = uma_back_device_copy,
                                          .set_late = set_late,
                                          .resident_pages = resident_pages,
                                          .move = move,
                                          .locate = locate,
                                          .set_device_view = uma_set_device_access};

bool uma_should_park(const uma_mirror_t *mirror)
{
    const size_t entries = mirror->mapped_bytes / UMA_HUGE_PAGE_BYTES;
    return !mirror->parked_view && !mirror->cannot_park &&
           uma_count_travelled_pages(mirror, false) > UMA_PAGES_WORTH_PARKING + entries;
}

void uma_park(uma_memory_t *memory)
{
    uma_mirror_t *mirror = &memory->mirror;
    mirror->cannot_park =
        uma_memfd_park(memory->base, mirror->mapped_bytes, &mirror->parked_view) != 0;
}

arena_status_t uma_unpark(uma_memory_t *memory)
{
    uma_mirror_t *mirror = &memory->mirror;
    UMA_TRY(
        uma_system_status(uma_memfd_unpark(memory->base, mirror->mapped_bytes, mirror->parked_view),
                          "opening the host view"));
    mirror->parked_view = NULL;
    return ARENA_OK;
}

/* Sends a word up through the aliases, changes the host's copy, and reads the word back through
 * the shared address. The host's copy must outlast the closing of the device view. */
static arena_status_t try_views(uma_memory_t *memory, arena_stream_t stream)
{
    static const char doing[] = "testing the mirror";
    const uint64_t sent = 0x756D6172656E6121, later = ~sent;
    uint64_t *word = (uint64_t *)(void *)memory->base, on_device = 0;
    *word = sent;
    UMA_TRY(uma_set_device_access(memory, UMA_FULL_ACCESS));
    int error = uma_cuda.copy(memory->mirror.device_copy, memory->mirror.memfd.alias, sizeof sent,
                              UMA_UPLOAD, stream);
    if (!error)
        error = uma_cuda.wait_for_stream(stream);
    *word = later;
    if (!error)
        error = uma_cuda.copy(&on_device, word, sizeof on_device, UMA_DOWNLOAD, stream);
    arena_status_t status = uma_cuda_status(error, doing);
    error = uma_cuda.wait_for_stream(stream);
    if (error) {
        /* The copy must not outlive its destination. */
        uma_cuda.wait_for_stream(stream);
        return uma_cuda_status(error, doing);
    }
    if (!status)
        status = uma_set_device_access(memory, UMA_NO_ACCESS);
    if (!status &&
        (!uma_os_is_resident(word, (size_t)getpagesize()) || on_device != sent || *word != later))
        status = uma_fail(ARENA_ERR_UNSUPPORTED,
                          "the mirror's self-test failed: this driver does not keep a host and a "
                          "device copy at one address; use ARENA_PINNED");
    return status;
}

arena_status_t uma_mirror_self_test(const uma_gpu_t *gpu)
{
    static atomic_ullong passed;
    const unsigned long long device_bit = gpu->device < 64 ? 1ull << gpu->device : 0;
    if (passed & device_bit)
        return ARENA_OK;

    uma_memory_t memory = {.gpu = gpu, .bytes = UMA_PAGE_BYTES};
    arena_stream_t stream = NULL;
    UMA_TRY(uma_cuda_status(uma_cuda.create_stream(&stream), "testing the mirror"));
    arena_status_t status = map_copies(&memory, NULL, true);
    if (!status) {
        status = try_views(&memory, stream);
        release(&memory, UMA_CONTEXT_ALIVE);
    }
    uma_cuda.destroy_stream(stream);
    if (!status)
        passed |= device_bit;
    return status;
}
