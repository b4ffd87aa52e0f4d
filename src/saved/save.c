/* Saving. The map is made under the arena's lock. The blocks are then read without it, as the
 * program's callback runs in between, and nothing changes them during an exclusive call. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <umarena/kernel/trailer.h>

#include "api/frame.h"
#include "api/stream_pool.h"
#include "core/address_map.h"
#include "debug/redzones.h"
#include "debug/sanitizers.h"
#include "gpu/streams.h"
#include "gpu/views.h"
#include "pages/promised.h"
#include "platform/process_map.h"
#include "platform/sanitizers.h"
#include "saved/heap.h"
#include "saved/new_file.h"
#include "saved/packets.h"
#include "settle/service.h"
#include "settle/settle.h"
#include "transfer/copies.h"

enum { WINDOW_BYTES = 1 << 20 };

typedef struct save {
    uma_arena_t *arena;
    const char *function;
    uma_file_map_t map;
    uma_writer_t writer;
    /* A part of the GPU's copy, fetched so that the host's stays as it is. */
    const char *window_start;
    size_t window_bytes;
    char window[WINDOW_BYTES];
    char packet[UMA_PACKET_BUFFER_BYTES];
} save_t;

/* ---- Reading blocks, whoever owns them ---- */

/* The window stays within one tract, as a trim may have taken the next one's GPU memory. */
static arena_status_t move_window(save_t *save, const char *address)
{
    const uma_piece_t piece =
        uma_first_piece(address, WINDOW_BYTES - (uintptr_t)address % WINDOW_BYTES);
    uma_call_t call;
    arena_status_t status = uma_begin(&call, save->arena->handle, save->function);
    if (!status)
        status = uma_read_device_copy(piece.segment, address, save->window, piece.size);
    save->window_start = address;
    save->window_bytes = status ? 0 : piece.size;
    return uma_end(&call, status);
}

/* Whether only the GPU's copy of a byte is current. Shortens *bytes to those that are alike. */
static bool is_on_gpu(const uma_arena_t *arena, const char *address, size_t *bytes)
{
    if (!arena->backend->has_two_copies ||
        (arena->owner != ARENA_ON_DEVICE && !arena->pages->has_promises) ||
        uma_is_late_segment(uma_segment_of(address)))
        return false;
    if (arena->owner == ARENA_ON_DEVICE)
        return true;
    *bytes = uma_min(*bytes, UMA_SLAB_ALIGNMENT - (uintptr_t)address % UMA_SLAB_ALIGNMENT);
    return uma_promise_of(address) == ARENA_DEVICE_SCRATCH;
}

static arena_status_t read_bytes(save_t *save, void *destination, const char *address, size_t count)
{
    for (char *to = destination; count;) {
        const char *from = address;
        size_t bytes = count;
        if (is_on_gpu(save->arena, address, &bytes)) {
            const bool is_near =
                (uintptr_t)address - (uintptr_t)save->window_start < save->window_bytes;
            UMA_TRY(is_near ? ARENA_OK : move_window(save, address));
            const size_t offset = (size_t)(address - save->window_start);
            from = save->window + offset;
            bytes = uma_min(bytes, save->window_bytes - offset);
        }
        memcpy(to, from, bytes);
        /* Or valgrind would report each byte that the program never wrote. */
        if (save->arena->tracked)
            uma_reveal(to, bytes);
        to += bytes;
        address += bytes;
        count -= bytes;
    }
    return ARENA_OK;
}

/* ---- What a debug arena knows ---- */

/* A sanitizer hides the trailers while the host owns the arena, and the debug layer can see them.
 */
static arena_status_t note_size(save_t *save, const uma_file_blocks_t *block)
{
    size_t size = block->bytes;
    uma_trailer_t trailer = {0};
    arena_status_t status = ARENA_OK;
    if (save->arena->owner == ARENA_ON_HOST)
        size = uma_requested_size(save->arena, block->address, size);
    else
        status = read_bytes(save, &trailer, block->address + size - sizeof trailer, sizeof trailer);
    if (trailer.size < size &&
        trailer.seal ==
            uma_seal_of((uintptr_t)block->address + size - sizeof trailer, trailer.size))
        size = trailer.size;
    *block->note -= block->bytes - size;
    return status;
}

static arena_status_t note_sizes(save_t *save)
{
    for (size_t i = 0; i < save->map.header.rows; i++)
        UMA_EACH_FILE_BLOCKS (block, save->map.entries[i].row)
            UMA_TRY(note_size(save, &block));
    return uma_index_map(&save->map);
}

/* The process's map shows only where device memory could be, so CUDA is asked. The question must
 * be one that any address may get: compute-sanitizer reports each call that fails. */
static bool is_cudas(const save_t *save, uintptr_t word)
{
    if (!uma_has_gpu(save->arena) || word <= UINT32_MAX || word >= UMA_ADDRESS_LIMIT)
        return false;
    uma_place_t place = UMA_IN_HOST_MEMORY;
    uma_call_t call;
    const arena_status_t status = uma_begin(&call, save->arena->handle, save->function);
    if (!status)
        uma_cuda.place_of((void *)word, &place);
    uma_end(&call, status);
    return place != UMA_IN_HOST_MEMORY;
}

/* What a word points at, if that is memory outside the arena; else NULL. */
static const char *escape_kind(const save_t *save, const uma_process_map_t *process, uintptr_t word)
{
    const uma_arena_t *arena = save->arena;
    arena_escape_kind_t kind;
    if (!word || word == (uintptr_t)arena->handle || uma_own_segment_of(arena, (void *)word) ||
        uma_own_segment_of(arena, (void *)(word - 1)))
        return NULL;
    if (uma_segment_of((void *)word))
        return "another arena";
    if (uma_process_map_find(process, word, &kind) && kind != ARENA_ESCAPE_DEVICE_HEAP)
        return arena_escape_kind_name(kind);
    return is_cudas(save, word) ? "CUDA's memory" : NULL;
}

static arena_status_t name_escapes_in(save_t *save, const uma_process_map_t *process,
                                      const uma_file_blocks_t *block)
{
    const char *kind = NULL;
    for (uintptr_t offset = 0, word = 0, before = 0; offset + sizeof word <= block->bytes;
         offset += sizeof word, before = word) {
        UMA_TRY(read_bytes(save, &word, block->address + offset, sizeof word));
        /* A question to CUDA is slow, and arrays often repeat a value. */
        if (word != before)
            kind = escape_kind(save, process, word);
        if (kind)
            fprintf(
                stderr,
                "umarena: escape: block %p of %s holds at offset %zu a pointer out of the arena "
                "(%s, %p), which is not saved: copy that into the arena, or set the pointer "
                "again after a load\n",
                (void *)block->address, save->arena->title, offset, kind, (void *)word);
    }
    return ARENA_OK;
}

static arena_status_t name_escapes(save_t *save)
{
    uma_process_map_t process;
    arena_status_t status =
        uma_system_status(uma_process_map_read(&process, 0), "reading /proc/self/maps");
    for (size_t i = 0; !status && i < save->map.header.rows; i++)
        UMA_EACH_FILE_BLOCKS (block, save->map.entries[i].row)
            status = status ? status : name_escapes_in(save, &process, &block);
    uma_process_map_free(&process);
    return status;
}

/* ---- Writing ---- */

static arena_status_t write_section(save_t *save, const char *bytes, size_t count)
{
    for (size_t done = 0; done < count; done += UMA_PACKET_BYTES) {
        const size_t length = uma_min(count - done, UMA_PACKET_BYTES);
        UMA_TRY(
            uma_write_packet(&save->writer, memcpy(save->packet, bytes + done, length), length));
    }
    return ARENA_OK;
}

static arena_status_t write_data(save_t *save)
{
    uma_data_cursor_t cursor = {.entry = save->map.entries};
    for (size_t done = 0; done < save->map.data_bytes; done += UMA_PACKET_BYTES) {
        const size_t length = uma_min(save->map.data_bytes - done, UMA_PACKET_BYTES);
        for (size_t filled = 0, bytes; (bytes = length - filled); filled += bytes) {
            const char *address = uma_next_data(&cursor, &bytes);
            UMA_TRY(read_bytes(save, save->packet + filled, address, bytes));
        }
        UMA_TRY(uma_write_packet(&save->writer, save->packet, length));
    }
    return ARENA_OK;
}

static arena_status_t write_arena(save_t *save, const void *root)
{
    uma_file_map_t *map = &save->map;
    UMA_TRY(uma_index_map(map));
    if (root && !uma_map_covers(map, (uintptr_t)root))
        return uma_fail(ARENA_ERR_INVALID,
                        "%s() got the root %p, which is in no block of %s: pass a pointer into "
                        "one, or NULL",
                        save->function, root, save->arena->title);
    UMA_TRY(save->arena->seal_flags ? note_sizes(save) : ARENA_OK);
    UMA_TRY(save->arena->debug ? name_escapes(save) : ARENA_OK);

    memcpy(map->header.magic, UMA_FILE_MAGIC, sizeof map->header.magic);
    map->header.version = UMA_FILE_VERSION;
    map->header.schema = save->arena->schema;
    map->header.address = (uintptr_t)save->arena->start.base;
    map->header.root = (uintptr_t)root;
    map->header.map_bytes = map->length;
    map->header.data_bytes = map->data_bytes;
    UMA_TRY(write_section(save, (const char *)&map->header, sizeof map->header));
    UMA_TRY(write_section(save, map->bytes, map->length));
    UMA_TRY(write_data(save));
    return uma_write_end(&save->writer);
}

/* ---- The calls ---- */

static arena_status_t settle(uma_arena_t *arena)
{
    const uma_refill_t refill = arena->owner == ARENA_ON_DEVICE ? UMA_FOR_A_LAUNCH : UMA_FROM_HOLES;
    UMA_TRY(uma_wait_for_kernels(arena));
    UMA_TRY(uma_drain_stream_pool(arena));
    UMA_TRY(uma_restore_views(arena, uma_settle(arena, refill)));
    uma_describe_to_tools(arena);
    uma_update_service(arena);
    return ARENA_OK;
}

static arena_status_t make_map(save_t *save, const arena_t *handle)
{
    uma_call_t call;
    arena_status_t status = uma_begin_exclusive(&call, handle, UMA_ALONE, save->function);
    save->arena = call.arena;
    if (!status && !uma_is_savable(call.arena))
        status = uma_fail(ARENA_ERR_INVALID,
                          "%s cannot be saved, as other processes may not have its addresses: "
                          "create it with the flag ARENA_SAVABLE",
                          call.arena->title);
    if (!status)
        status = settle(call.arena);
    if (!status)
        status = uma_describe_heap(call.arena, &save->map);
    return uma_end(&call, status);
}

/* A debug arena without a GPU has one copy, which is closed while the GPU is said to own it. */
static arena_status_t set_host_view(const save_t *save, bool is_open)
{
    uma_call_t call;
    arena_status_t status = uma_begin(&call, save->arena->handle, save->function);
    if (!status)
        status = is_open ? uma_open_host_view(call.arena) : uma_restore_views(call.arena, ARENA_OK);
    return uma_end(&call, status);
}

static arena_status_t save_arena(save_t *save, const arena_t *handle, const void *root)
{
    UMA_TRY(make_map(save, handle));
    if (uma_has_gpu(save->arena) || save->arena->owner != ARENA_ON_DEVICE)
        return write_arena(save, root);
    arena_status_t status = set_host_view(save, true);
    const uma_failure_t failure = uma_remember_failure(status ? status : write_arena(save, root));
    status = set_host_view(save, false);
    return failure.status ? uma_recall_failure(&failure) : status;
}

static arena_status_t save_to(const arena_t *handle, const void *root, uma_writer_t writer,
                              const char *function)
{
    save_t *save = calloc(1, sizeof *save);
    if (!save)
        return uma_system_status(ENOMEM, "saving an arena");
    save->function = function;
    save->writer = writer;
    const arena_status_t status = save_arena(save, handle, root);
    uma_free_map(&save->map);
    free(save);
    return status;
}

/* Sets errno too, which tells a full disk from other failures of the system's. */
static arena_status_t finish(arena_status_t status)
{
    if (status)
        uma_null_because(status);
    return status;
}

arena_status_t arena_save_to(arena_t *arena, const void *root,
                             int (*write)(void *context, const void *bytes, size_t size),
                             void *context)
{
    if (!write)
        return finish(uma_fail(ARENA_ERR_INVALID, "arena_save_to() got a NULL callback: pass one"));
    return finish(
        save_to(arena, root, (uma_writer_t){.write = write, .context = context}, __func__));
}

arena_status_t arena_save(arena_t *arena, const void *root, const char *path)
{
    if (!path)
        return finish(uma_fail(ARENA_ERR_INVALID, "arena_save() got a NULL path: name a file"));
    uma_new_file_t file;
    arena_status_t status = uma_open_new_file(&file, path);
    if (!status)
        status = save_to(arena, root, (uma_writer_t){.write = uma_write_new_file, .context = &file},
                         __func__);
    if (!status)
        status = uma_commit_new_file(&file);
    uma_close_new_file(&file);
    if (status)
        uma_mention_path(path);
    return finish(status);
}
