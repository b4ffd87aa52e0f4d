#include "api/escapes.h"

#include <string.h>

#include "api/frame.h"
#include "api/stream_pool.h"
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
    bool wants_host_memory, wants_device_heap;
    arena_escape_t *escapes;
    size_t max, found;
    /* Pointers into other arenas that the host owns: no escapes, but kernels cannot follow them. */
    arena_escape_t first_foreign;
    size_t foreign_count;
    uma_process_map_t map;
    int cuda_error;
} scan_t;

/* CUDA disclaims the blocks of its device heap, and knows every other allocation of its own. */
static bool is_in_device_heap(scan_t *scan, uintptr_t target)
{
    unsigned long long identity = 0, identity_before = 0;
    if (!scan->wants_device_heap || scan->cuda_error || target % UMA_GRAIN)
        return false;
    scan->cuda_error = uma_driver.identify((void *)target, &identity);
    if (!scan->cuda_error && !identity)
        scan->cuda_error = uma_driver.identify((void *)(target - 1), &identity_before);
    return !scan->cuda_error && !identity && !identity_before;
}

/* A pointer may stand one past a block's end, and a block may hold its arena's handle. */
static void scan_word(const uma_arena_t *arena, scan_t *scan, arena_escape_t word)
{
    const uintptr_t target = (uintptr_t)word.target;
    const uma_segment_t *segment = uma_segment_of(word.target);
    if (segment && segment->arena != arena && !uma_kernels_may_run(segment->arena) &&
        !uma_own_segment_of(arena, (void *)(target - 1)) && !scan->foreign_count++)
        scan->first_foreign = word;
    if (segment || !uma_process_map_find(&scan->map, target, &word.kind) ||
        uma_segment_of((void *)(target - 1)) || word.target == arena->handle)
        return;
    if (!(word.kind == ARENA_ESCAPE_DEVICE_HEAP ? is_in_device_heap(scan, target)
                                                : scan->wants_host_memory))
        return;
    if (scan->found < scan->max)
        scan->escapes[scan->found] = word;
    scan->found++;
}

static void scan_block(uma_arena_t *arena, char *block, const uma_page_use_t *use, void *scan)
{
    if (uma_promise_of(block) == ARENA_DEVICE_SCRATCH)
        return;
    const size_t size = uma_requested_size(arena, block, use->block_bytes);
    for (size_t offset = 0; offset + sizeof(void *) <= size; offset += sizeof(void *)) {
        const void *target;
        memcpy((void *)&target, block + offset, sizeof target);
        /* Keeps valgrind from reporting that an unwritten word was compared. */
        if (arena->tracked)
            uma_reveal((void *)&target, sizeof target);
        if (target)
            scan_word(arena, scan,
                      (arena_escape_t){.holder = block, .offset = offset, .target = target});
    }
}

/* Free the scan's map either way. */
static arena_status_t run_scan(uma_arena_t *arena, scan_t *scan)
{
    size_t device_heap_bytes = 0;
    if (scan->wants_device_heap)
        scan->cuda_error = uma_cuda.device_heap_bytes(&device_heap_bytes);
    const int error = uma_process_map_read(&scan->map, device_heap_bytes);
    if (error)
        return uma_system_status(error, "reading /proc/self/maps");
    uma_each_block(arena, scan_block, scan);
    return uma_cuda_status(scan->cuda_error, "asking whose an address is");
}

static bool kernels_may_have_run(const uma_arena_t *arena)
{
    return uma_has_gpu(arena) && (arena->turn || arena->bare_launches);
}

static void print_escape(uma_arena_t *arena, const scan_t *scan, const arena_escape_t *escape)
{
    const char *memory = "host memory", *kind = arena_escape_kind_name(escape->kind);
    const char *cure = "copy that into the arena before a kernel follows it";
    if (escape->kind == ARENA_ESCAPE_DEVICE_HEAP) {
        memory = "CUDA's device heap";
        kind = "or freed device memory";
        cure = "the host cannot follow it; <umarena/kernel_malloc.h> sends kernels' malloc to an "
               "arena";
    } else if (escape->kind == ARENA_ESCAPE_CODE) {
        cure =
            "kernels cannot call it; store an enum to switch on, or take the address in a kernel";
    } else if (uma_is_table_of_functions(&scan->map, (uintptr_t)escape->target)) {
        kind = "vtable or other table of functions";
        cure = "kernels cannot call them; store an enum to switch on, or construct it in a kernel";
    }
    uma_warn(arena, "escape: block %p of %s holds at offset %zu a pointer to %s (%s, %p): %s",
             escape->holder, arena->title, escape->offset, memory, kind, escape->target, cure);
}

static void print_foreign(uma_arena_t *arena, const scan_t *scan)
{
    const arena_escape_t *first = &scan->first_foreign;
    const uma_segment_t *segment = uma_segment_of(first->target);
    if (segment)
        uma_warn(
            arena,
            "block %p of %s holds at offset %zu a pointer into %s, which the host owns (%s such "
            "in all): hand that over too, or call arena_use() on each thread that allocates",
            first->holder, arena->title, first->offset, segment->arena->title,
            UMA_COUNT(scan->foreign_count));
}

void uma_print_escapes(uma_arena_t *arena, arena_side_t next_owner)
{
    arena_escape_t escapes[PRINTED_ESCAPES];
    const bool for_kernels = next_owner != ARENA_ON_HOST;
    scan_t scan = {.wants_host_memory = for_kernels,
                   .wants_device_heap = !for_kernels && kernels_may_have_run(arena),
                   .escapes = escapes,
                   .max = PRINTED_ESCAPES};
    if ((scan.wants_host_memory || scan.wants_device_heap) && run_scan(arena, &scan))
        uma_warn(arena, "%s", uma_error_cause());
    if (for_kernels && scan.foreign_count)
        print_foreign(arena, &scan);
    for (size_t i = 0; i < uma_min(scan.found, PRINTED_ESCAPES); i++)
        print_escape(arena, &scan, &escapes[i]);
    if (scan.found > PRINTED_ESCAPES)
        uma_warn(arena, "and %s more escapes: list them with arena_find_escapes()",
                 UMA_COUNT(scan.found - PRINTED_ESCAPES));
    uma_process_map_free(&scan.map);
}

arena_status_t arena_find_escapes(arena_t *arena, arena_escape_t *escapes, size_t max,
                                  size_t *found)
{
    uma_call_t call;
    arena_status_t status = uma_begin_exclusive(&call, arena, UMA_ALONE, __func__);
    if (!status && (!found || (max && !escapes)))
        return uma_end(&call, uma_fail(ARENA_ERR_INVALID,
                                       "arena_find_escapes() got NULL for a result: pass a place "
                                       "for the count, and an array unless max is 0"));
    if (!status)
        status = uma_require_host(call.arena, __func__);
    if (!status)
        status = uma_drain_stream_pool(call.arena);
    if (!status)
        status = uma_restore_views(call.arena, uma_settle(call.arena, UMA_FROM_HOLES));
    if (status)
        return uma_end(&call, status);
    scan_t scan = {.wants_host_memory = true,
                   .wants_device_heap = kernels_may_have_run(call.arena),
                   .escapes = escapes,
                   .max = max};
    status = run_scan(call.arena, &scan);
    uma_process_map_free(&scan.map);
    *found = scan.found;
    return uma_end(&call, status);
}

const char *arena_escape_kind_name(arena_escape_kind_t kind)
{
    static const char *const names[] = {"heap",    "stack", "static",
                                        "literal", "code",  "device heap"};
    const size_t index = (size_t)kind - ARENA_ESCAPE_HEAP;
    return index < sizeof names / sizeof *names ? names[index] : "not a kind";
}
