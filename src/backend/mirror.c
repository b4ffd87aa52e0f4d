/* A host copy and a device copy at one address. Each is mapped a second time elsewhere, and the
 * copy engine uses only those aliases, so a view can close while a transfer runs:
 *
 *     base         the host's page tables: a memfd     the GPU's: device memory
 *     allocation   the memfd again, pinned as needed
 *     device_copy                                      the device memory again
 */
#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <umarena/kernel/layout.h>

#include "backend/backend.h"
#include "base/error.h"
#include "platform/os.h"

/* Pinning makes memory resident, so it is done late and in pieces: one entry of `pins` each. */
enum { PIN_BYTES = 2 << 20 };
enum { UNPINNED, PIN_STARTS, PIN_CONTINUES };

static int unpin(uma_memory_t *memory, size_t first, size_t end)
{
    while (memory->pins[first] == PIN_CONTINUES)
        first--;
    for (size_t piece = first; piece < end; piece++) {
        if (memory->pins[piece] != PIN_STARTS)
            continue;
        const int error = uma_cuda.unpin((char *)memory->allocation + piece * PIN_BYTES);
        if (error)
            return error;
        memory->pins[piece] = UNPINNED;
        while (memory->pins[piece + 1] == PIN_CONTINUES)
            memory->pins[++piece] = UNPINNED;
    }
    return 0;
}

/* Nobody can repeat this, so the steps that would leave addresses in use get a second try. */
static void release(uma_memory_t *memory, uma_context_t context)
{
    const size_t bytes = memory->mapped_bytes;
    char *const views[] = {memory->base, memory->device_copy};
    if (context == UMA_CONTEXT_ALIVE && memory->allocation)
        for (size_t piece = 0; piece < bytes / PIN_BYTES; piece++)
            if (memory->pins[piece] == PIN_STARTS && unpin(memory, piece, piece + 1))
                unpin(memory, piece, piece + 1);
    free(memory->pins);
    /* A child has none of the mappings, and may have other memory at the alias's address. */
    if (context == UMA_CONTEXT_FORKED)
        return;
    uma_os_unmap(memory->allocation, bytes);
    /* Virtual memory belongs to the process, and outlives a device reset. */
    for (size_t i = 0; i < 2; i++)
        if (memory->backed[i] && uma_cuda.unmap(views[i], bytes))
            uma_cuda.unmap(views[i], bytes);
    /* The driver keeps its reservations blank, and may hand this one out again. */
    if (memory->base && uma_os_blank(memory->base, bytes))
        uma_os_blank(memory->base, bytes);
    for (size_t i = 0; i < 2; i++)
        if (views[i])
            uma_cuda.unreserve(views[i], bytes);
}

static int map_device_side(uma_memory_t *memory, size_t alignment)
{
    const size_t bytes = memory->mapped_bytes;
    char **const views[] = {&memory->base, &memory->device_copy};
    unsigned long long backing = 0;
    int error = uma_cuda.create_backing(&backing, bytes, memory->gpu->device);
    if (error)
        return error;
    for (size_t i = 0; !error && i < 2; i++) {
        error = uma_cuda.reserve(views[i], bytes, alignment);
        if (!error)
            error = uma_cuda.map(*views[i], bytes, backing);
        memory->backed[i] = !error;
    }
    /* The mappings keep it alive. */
    if (uma_cuda.release_backing(backing))
        uma_cuda.release_backing(backing);
    return error ? error
                 : uma_cuda.set_access(memory->device_copy, bytes, memory->gpu->device, true);
}

static arena_status_t acquire(uma_memory_t *memory)
{
    static const char doing[] = "mapping a mirror segment";
    size_t granularity = 0;
    arena_status_t status =
        uma_cuda_status(uma_cuda.granularity(memory->gpu->device, &granularity), doing);
    if (status)
        return status;
    if (granularity < UMA_SEGMENT_ALIGNMENT)
        granularity = UMA_SEGMENT_ALIGNMENT;
    memory->mapped_bytes = uma_round_up(memory->bytes, granularity);
    memory->pins = calloc(memory->mapped_bytes / PIN_BYTES + 1, 1);
    if (!memory->pins) {
        uma_system_status(ENOMEM, doing);
        return ARENA_ERR_OUT_OF_MEMORY;
    }

    status = uma_cuda_status(map_device_side(memory, granularity), doing);
    if (!status)
        status = uma_system_status(
            uma_os_map_twice(memory->base, memory->mapped_bytes, &memory->allocation), doing);
    if (status)
        release(memory, UMA_CONTEXT_ALIVE);
    return status;
}

/* A pin would keep the old pages, and later copies would use them. */
static arena_status_t discard(uma_memory_t *memory, size_t offset, size_t bytes)
{
    static const char doing[] = "giving pages back";
    const size_t first = offset / PIN_BYTES, end = (offset + bytes - 1) / PIN_BYTES + 1;
    const arena_status_t status = uma_cuda_status(unpin(memory, first, end), doing);
    return status ? status
                  : uma_system_status(
                        uma_os_discard((char *)memory->allocation + offset, bytes, true), doing);
}

/* Returns where the stretch that starts at `piece` ends: one copy cannot span two pins. If pinning
 * fails, as under a low memlock limit, the copy is only slower. */
static size_t pin_stretch(uma_memory_t *memory, size_t piece, size_t limit)
{
    const bool pinned = memory->pins[piece] != UNPINNED;
    size_t end = piece + 1;
    while (end < limit && memory->pins[end] == (pinned ? PIN_CONTINUES : UNPINNED))
        end++;
    if (!pinned &&
        !uma_cuda.pin((char *)memory->allocation + piece * PIN_BYTES, (end - piece) * PIN_BYTES)) {
        memset(memory->pins + piece, PIN_CONTINUES, end - piece);
        memory->pins[piece] = PIN_STARTS;
    }
    return end;
}

static arena_status_t move(uma_memory_t *memory, size_t offset, size_t bytes, arena_side_t to,
                           arena_stream_t stream, size_t *moved)
{
    const size_t end = offset + bytes;
    while (offset < end) {
        const size_t stop =
            pin_stretch(memory, offset / PIN_BYTES, (end - 1) / PIN_BYTES + 1) * PIN_BYTES;
        const size_t part = (stop < end ? stop : end) - offset;
        char *host = (char *)memory->allocation + offset, *device = memory->device_copy + offset;
        const int error = to == ARENA_ON_DEVICE
                              ? uma_cuda.copy(device, host, part, UMA_UPLOAD, stream)
                              : uma_cuda.copy(host, device, part, UMA_DOWNLOAD, stream);
        if (error)
            return uma_cuda_status(error, "copying pages");
        *moved += part;
        offset += part;
    }
    return ARENA_OK;
}

static arena_status_t read_device_copy(const uma_memory_t *memory, size_t offset, void *to,
                                       size_t bytes, arena_stream_t stream)
{
    return uma_cuda_status(
        uma_cuda.copy(to, memory->device_copy + offset, bytes, UMA_DOWNLOAD, stream),
        "copying bytes");
}

static arena_status_t write_device_copy(const uma_memory_t *memory, size_t offset, const void *from,
                                        size_t bytes, arena_stream_t stream)
{
    return uma_cuda_status(
        uma_cuda.copy(memory->device_copy + offset, from, bytes, UMA_UPLOAD, stream),
        "copying bytes");
}

static arena_status_t zero_device_copy(const uma_memory_t *memory, size_t offset, size_t bytes,
                                       arena_stream_t stream)
{
    return uma_cuda_status(uma_cuda.zero(memory->device_copy + offset, bytes, stream),
                           "clearing a scratch block");
}

static arena_status_t set_device_view(uma_memory_t *memory, bool open)
{
    return uma_cuda_status(
        uma_cuda.set_access(memory->base, memory->mapped_bytes, memory->gpu->device, open),
        open ? "opening the device view" : "closing the device view");
}

const uma_backend_t uma_mirror_backend = {.id = ARENA_MIRROR,
                                          .starts_zeroed = true,
                                          .host_view_closes = true,
                                          .has_two_copies = true,
                                          .acquire = acquire,
                                          .release = release,
                                          .read = read_device_copy,
                                          .write = write_device_copy,
                                          .zero_device_copy = zero_device_copy,
                                          .discard = discard,
                                          .move = move,
                                          .set_device_view = set_device_view};

/* Sends a word up through the aliases, changes the host's copy, and reads the word back through
 * the shared address. */
static arena_status_t try_views(uma_memory_t *memory, arena_stream_t stream)
{
    static const char doing[] = "testing the mirror";
    const uint64_t sent = 0x756D6172656E6121, later = ~sent;
    uint64_t *word = (uint64_t *)(void *)memory->base, on_device = 0;
    *word = sent;
    arena_status_t status = set_device_view(memory, true);
    if (status)
        return status;
    int error =
        uma_cuda.copy(memory->device_copy, memory->allocation, sizeof sent, UMA_UPLOAD, stream);
    if (!error)
        error = uma_cuda.wait_for_stream(stream);
    *word = later;
    if (!error)
        error = uma_cuda.copy(&on_device, word, sizeof on_device, UMA_DOWNLOAD, stream);
    status = uma_cuda_status(error, doing);
    error = uma_cuda.wait_for_stream(stream);
    if (error) {
        /* The copy must not outlive its destination. */
        uma_cuda.wait_for_stream(stream);
        return uma_cuda_status(error, doing);
    }
    if (!status && (on_device != sent || *word != later))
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
    arena_status_t status = uma_cuda_status(uma_cuda.create_stream(&stream), "testing the mirror");
    if (status)
        return status;
    status = acquire(&memory);
    if (!status) {
        status = try_views(&memory, stream);
        release(&memory, UMA_CONTEXT_ALIVE);
    }
    uma_cuda.destroy_stream(stream);
    if (!status)
        passed |= device_bit;
    return status;
}
