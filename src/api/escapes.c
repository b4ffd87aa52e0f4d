#include "api/escapes.h"

#include <string.h>

#include "api/frame.h"
#include "core/address_map.h"
#include "core/mistakes.h"
#include "debug/redzones.h"
#include "gpu/views.h"
#include "host/walk.h"
#include "pages/promised.h"
#include "platform/process_map.h"
#include "platform/sanitizers.h"
#include "settle/settle.h"

enum { PRINTED_ESCAPES = 10 };

typedef struct scan {
    uma_process_map_t map;
    arena_escape_t *escapes;
    size_t max, found;
} scan_t;

/* A pointer may stand one past a block's end, and a block may hold its arena's handle. */
static bool is_at_home(const uma_arena_t *arena, uintptr_t target)
{
    return uma_segment_of((void *)target) || uma_segment_of((void *)(target - 1)) ||
           target == (uintptr_t)arena->handle;
}

static void scan_block(uma_arena_t *arena, char *block, const uma_page_use_t *use, void *context)
{
    scan_t *scan = context;
    if (uma_promise_of(block) == ARENA_DEVICE_SCRATCH)
        return;
    const size_t size = uma_requested_size(arena, block, use->block_bytes);
    for (size_t offset = 0; offset + sizeof(void *) <= size; offset += sizeof(void *)) {
        uintptr_t target;
        arena_escape_kind_t kind;
        memcpy(&target, block + offset, sizeof target);
        /* Keeps valgrind from reporting that an unwritten word was compared. */
        if (arena->tracked)
            uma_reveal(&target, sizeof target);
        if (!uma_process_map_find(&scan->map, target, &kind) || is_at_home(arena, target))
            continue;
        if (scan->found < scan->max)
            scan->escapes[scan->found] = (arena_escape_t){
                .holder = block, .offset = offset, .target = (void *)target, .kind = kind};
        scan->found++;
    }
}

static arena_status_t find(uma_arena_t *arena, arena_escape_t *escapes, size_t max, size_t *found)
{
    scan_t scan = {.escapes = escapes, .max = max};
    const int error = uma_process_map_read(&scan.map);
    if (!error)
        uma_each_block(arena, scan_block, &scan);
    uma_process_map_free(&scan.map);
    *found = scan.found;
    return uma_system_status(error, "reading /proc/self/maps");
}

void uma_print_escapes(uma_arena_t *arena)
{
    arena_escape_t escapes[PRINTED_ESCAPES];
    size_t found = 0;
    if (find(arena, escapes, PRINTED_ESCAPES, &found))
        uma_warn(arena, "%s", uma_error_cause());
    for (size_t i = 0; i < uma_min(found, PRINTED_ESCAPES); i++)
        uma_warn(arena,
                 "escape: block %p of %s holds at offset %zu a pointer to host memory (%s, "
                 "%p): copy that into the arena before a kernel follows it",
                 escapes[i].holder, arena->title, escapes[i].offset,
                 arena_escape_kind_name(escapes[i].kind), escapes[i].target);
    if (found > PRINTED_ESCAPES)
        uma_warn(arena, "and %s more escapes: list them with arena_find_escapes()",
                 UMA_COUNT(found - PRINTED_ESCAPES));
}

arena_status_t arena_find_escapes(arena_t *arena, arena_escape_t *escapes, size_t max,
                                  size_t *found)
{
    uma_call_t call;
    arena_status_t status = uma_begin(&call, arena, __func__);
    if (!status && (!found || (max && !escapes)))
        return uma_end(&call, uma_fail(ARENA_ERR_INVALID,
                                       "arena_find_escapes() got NULL for a result: pass a place "
                                       "for the count, and an array unless max is 0"));
    if (!status)
        status = uma_require_host(call.arena, __func__);
    if (!status)
        status = uma_restore_views(call.arena, uma_settle(call.arena, UMA_FROM_HOLES));
    return uma_end(&call, status ? status : find(call.arena, escapes, max, found));
}

const char *arena_escape_kind_name(arena_escape_kind_t kind)
{
    static const char *const names[] = {"heap", "stack", "static", "literal", "code"};
    const size_t index = (size_t)kind - ARENA_ESCAPE_HEAP;
    return index < sizeof names / sizeof *names ? names[index] : "not a kind";
}
