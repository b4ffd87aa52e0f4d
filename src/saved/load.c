/* Loading. The blocks' bytes go into host memory that costs nothing until they arrive. Only once
 * the last checksum has passed does that memory become segments, with the GPU's share of them. */
#include <errno.h>
#include <string.h>

#include "api/frame.h"
#include "api/lifecycle.h"
#include "core/address_map.h"
#include "core/registry.h"
#include "debug/sanitizers.h"
#include "gpu/views.h"
#include "pages/segments.h"
#include "pages/sizing.h"
#include "saved/heap.h"
#include "saved/new_file.h"
#include "saved/packets.h"
#include "settle/settle.h"
#include "transfer/copies.h"

typedef struct load {
    uma_reader_t *reader;
    const char *function;
    uma_file_map_t map;
    uma_arena_t *arena;
    /* For each range. */
    size_t pages[UMA_FILE_MAX_RANGES];
    uma_reservation_t memory[UMA_FILE_MAX_RANGES];
} load_t;

/* Runs a step inside the frame of a call on the new arena. */
static arena_status_t with_arena(load_t *load, arena_status_t (*step)(load_t *load))
{
    uma_call_t call;
    const arena_status_t status = uma_begin(&call, load->arena->handle, load->function);
    return uma_end(&call, status ? status : step(load));
}

static arena_status_t create_arena(load_t *load, const arena_options_t *given)
{
    const uma_file_header_t *header = &load->map.header;
    arena_options_t options = given ? *given : (arena_options_t){0};
    if (options.schema != header->schema)
        return uma_fail(ARENA_ERR_INVALID,
                        "the arena was saved with schema %llu, and options.schema is %zu: load it "
                        "with a program of that schema, or build the structure again",
                        (unsigned long long)header->schema, options.schema);
    void *const address = (void *)(uintptr_t)header->address;
    if (options.address && options.address != address)
        return uma_fail(ARENA_ERR_INVALID,
                        "the arena was saved at %p, and its pointers cannot move to %p: leave "
                        "options.address NULL",
                        address, options.address);
    options.address = address;
    options.flags |= ARENA_SAVABLE;
    arena_t *handle = NULL;
    UMA_TRY(uma_create_arena(&options, false, &handle));
    load->arena = uma_find_arena(handle, load->function);
    return ARENA_OK;
}

static arena_status_t check_claims(load_t *load)
{
    const uma_file_header_t *header = &load->map.header;
    return uma_require_growth_fits(load->arena,
                                   uma_max(uma_pages_for(header->data_bytes), header->rows));
}

/* Under a tight limit a range ends with its last block. */
static arena_status_t size_ranges(load_t *load)
{
    const uma_file_map_t *map = &load->map;
    size_t whole = 0, total = 0;
    for (size_t i = 0; i < map->header.ranges; i++)
        whole += load->pages[i] = uma_pages_for(map->ranges[i].bytes);
    const bool is_tight = whole > uma_pages_left(load->arena) / 2;
    for (const uma_row_entry_t *entry = map->entries; is_tight && entry->row; entry++)
        load->pages[entry->range] =
            uma_pages_for(uma_row_end(entry->row) - map->ranges[entry->range].address);
    for (size_t i = 0; i < map->header.ranges; i++)
        total += load->pages[i];
    return uma_require_growth_fits(load->arena, total);
}

static arena_status_t reserve_ranges(load_t *load)
{
    UMA_TRY(size_ranges(load));
    for (size_t i = 0; i < load->map.header.ranges; i++) {
        bool is_taken = false;
        UMA_TRY(uma_reserve_at(&load->memory[i], &load->arena->choice.gpu,
                               load->map.ranges[i].address, load->pages[i] << UMA_PAGE_SHIFT,
                               &is_taken));
        UMA_TRY(uma_map_host_memory(&load->memory[i]));
    }
    return ARENA_OK;
}

/* The mirror is filled through the mapping that it will pin, whose page tables are then ready. */
static char *mapping_of(const load_t *load, size_t range, char *address)
{
    const uma_reservation_t *memory = &load->memory[range];
    return load->arena->backend->has_two_copies ? memory->memfd.alias + (address - memory->base)
                                                : address;
}

/* Huge pages are three times as quick to fill and pin as small ones. They are used where a whole
 * packet lies so close together that it would touch most of the small ones anyway. */
static void make_huge_pages(const load_t *load, uma_data_cursor_t first, size_t offset)
{
    enum { WIDEST_SPREAD = 16 * UMA_PACKET_BYTES };
    uma_data_cursor_t last = uma_seek_data(&load->map, offset + UMA_PACKET_BYTES - 1);
    size_t one = 1;
    const char *end = uma_next_data(&last, &one) + 1;
    char *start = uma_next_data(&first, &one);
    if (first.entry->range != last.entry->range || end - start > WIDEST_SPREAD)
        return;
    for (start += -(uintptr_t)start % UMA_HUGE_PAGE_BYTES; start < end;
         start += UMA_HUGE_PAGE_BYTES)
        uma_memfd_make_huge(mapping_of(load, first.entry->range, start));
}

static void scatter_packet(void *context, const char *packet, size_t offset, size_t count)
{
    const load_t *load = context;
    uma_data_cursor_t cursor = uma_seek_data(&load->map, offset);
    if (count == UMA_PACKET_BYTES && !load->arena->incremental)
        make_huge_pages(load, cursor, offset);
    for (size_t done = 0, bytes; (bytes = count - done); done += bytes) {
        char *address = uma_next_data(&cursor, &bytes);
        memcpy(mapping_of(load, cursor.entry->range, address), packet + done, bytes);
    }
}

/* The settling tells kernels how the blocks are sealed. Their room may wait for a hand-over. */
static arena_status_t adopt_blocks(load_t *load)
{
    uma_arena_t *arena = load->arena;
    for (const uma_row_entry_t *entry = load->map.entries; entry->row;) {
        const size_t range = entry->range;
        const uma_run_spec_t spec = {uma_pages_for(entry->row->slot_bytes), 1, UMA_FOR_BLOCKS};
        uma_segment_t *segment = NULL;
        UMA_TRY(
            uma_add_segment(arena, spec, load->pages[range], 0, &load->memory[range], &segment));
        for (size_t hole = 0; entry->row && entry->range == range; entry++)
            hole = uma_adopt_row(arena, entry->row, segment, hole);
    }
    const arena_status_t status = uma_restore_views(arena, uma_settle(arena, UMA_FROM_HOLES));
    uma_describe_to_tools(arena);
    return status;
}

static arena_status_t renew_promises(const load_t *load, uma_file_row_t *row)
{
    UMA_EACH_FILE_BLOCKS (block, row) {
        const uint64_t promise = *block.note >> UMA_NOTE_SHIFT;
        if (promise != UMA_FILE_NO_PROMISE)
            UMA_TRY(arena_promise(load->arena->handle, block.address,
                                  promise == UMA_FILE_SCRATCH ? ARENA_DEVICE_SCRATCH
                                                              : ARENA_KERNELS_ONLY_READ));
    }
    return ARENA_OK;
}

static arena_status_t send_promised_pages(load_t *load)
{
    UMA_EACH_SEGMENT (whole, load->arena)
        UMA_TRY(uma_send_promised_pages(whole.segment));
    return ARENA_OK;
}

static arena_status_t fill_arena(load_t *load)
{
    UMA_TRY(with_arena(load, check_claims));
    UMA_TRY(uma_read_map(load->reader, &load->map));
    UMA_TRY(uma_require_known_rows(&load->map));
    UMA_TRY(with_arena(load, reserve_ranges));
    UMA_TRY(uma_read_data(load->reader, &load->map.header, scatter_packet, load));
    UMA_TRY(with_arena(load, adopt_blocks));
    for (const uma_row_entry_t *entry = load->map.entries; entry->row; entry++)
        UMA_TRY(entry->row->has_notes ? renew_promises(load, entry->row) : ARENA_OK);
    return with_arena(load, send_promised_pages);
}

static arena_status_t abandon(load_t *load, arena_status_t status)
{
    const uma_failure_t failure = uma_remember_failure(status);
    uma_gpu_scope_t scope;
    const uma_context_t context = uma_gpu_enter_to_release(load->arena, &scope);
    for (size_t i = 0; i < load->map.header.ranges; i++)
        uma_release_reservation(&load->memory[i], context == UMA_CONTEXT_FORKED);
    uma_gpu_leave(load->arena, &scope, ARENA_OK);
    arena_destroy(load->arena->handle);
    return uma_recall_failure(&failure);
}

static arena_status_t load_from(uma_reader_t *reader, const arena_options_t *options,
                                const char *function, arena_t **handle, void **root)
{
    load_t load = {.reader = reader, .function = function};
    UMA_TRY(uma_read_header(reader, &load.map.header));
    UMA_TRY(create_arena(&load, options));
    const arena_status_t status = fill_arena(&load);
    uma_free_map(&load.map);
    if (status)
        return abandon(&load, status);
    *handle = load.arena->handle;
    if (root)
        *root = (void *)(uintptr_t)load.map.header.root;
    return ARENA_OK;
}

arena_t *arena_load_from(int (*read)(void *context, void *bytes, size_t size), void *context,
                         const arena_options_t *options, void **root)
{
    if (!read)
        return uma_null_because(
            uma_fail(ARENA_ERR_INVALID, "arena_load_from() got a NULL callback: pass one"));
    uma_reader_t reader = {.read = read, .context = context};
    arena_t *handle = NULL;
    const arena_status_t status = load_from(&reader, options, __func__, &handle, root);
    return status ? uma_null_because(status) : handle;
}

arena_t *arena_load(const char *path, const arena_options_t *options, void **root)
{
    if (!path)
        return uma_null_because(
            uma_fail(ARENA_ERR_INVALID, "arena_load() got a NULL path: name a file"));
    uma_reader_t reader;
    arena_t *handle = NULL;
    arena_status_t status = uma_open_reader(&reader, path);
    if (!status)
        status = load_from(&reader, options, __func__, &handle, root);
    uma_close_reader(&reader);
    if (status)
        uma_mention_path(path);
    return status ? uma_null_because(status) : handle;
}
