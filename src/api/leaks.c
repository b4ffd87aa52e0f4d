#include "api/leaks.h"

#include <stdlib.h>

#include "api/stream_pool.h"
#include "core/mistakes.h"
#include "core/origins.h"
#include "core/registry.h"
#include "debug/redzones.h"
#include "host/gather.h"
#include "host/walk.h"

typedef struct row {
    arena_side_t side;
    uintptr_t key; /* the host's place, or the size of the kernels' blocks */
    size_t blocks, bytes;
} row_t;

typedef struct list {
    row_t *rows;
    size_t count;
} list_t;

static int by_key(const void *left, const void *right)
{
    const row_t *a = left, *b = right;
    return a->side != b->side ? (int)a->side - (int)b->side : (a->key > b->key) - (a->key < b->key);
}

static int largest_first(const void *left, const void *right)
{
    const row_t *a = left, *b = right;
    return a->bytes != b->bytes ? (a->bytes < b->bytes) - (a->bytes > b->bytes) : by_key(a, b);
}

static void add_row(uma_arena_t *arena, char *block, const uma_page_use_t *use, void *context)
{
    list_t *list = context;
    if (uma_is_in_stream_pool(arena->pool, block))
        return;
    const uma_origin_t *origin = use->side == ARENA_ON_HOST ? uma_find_origin(arena, block) : NULL;
    const size_t size = origin ? origin->size : uma_requested_size(arena, block, use->block_bytes);
    const uintptr_t place = origin ? (uintptr_t)origin->place : 0;
    list->rows[list->count++] =
        (row_t){use->side, use->side == ARENA_ON_HOST ? place : size, 1, size};
}

static void count_block(uma_arena_t *arena, char *block, const uma_page_use_t *use, void *count)
{
    (void)use;
    *(size_t *)count += !uma_is_in_stream_pool(arena->pool, block);
}

static void join_equal_rows(list_t *list)
{
    qsort(list->rows, list->count, sizeof *list->rows, by_key);
    row_t *last = list->rows;
    for (const row_t *row = last + 1; row < list->rows + list->count; row++) {
        if (by_key(last, row) != 0) {
            *++last = *row;
        } else {
            last->blocks += row->blocks;
            last->bytes += row->bytes;
        }
    }
    list->count = (size_t)(last - list->rows) + 1;
}

static void write_row(const row_t *row, FILE *file)
{
    fprintf(file, "  %14s bytes in %s block%s ", UMA_COUNT(row->bytes), UMA_COUNT(row->blocks),
            row->blocks == 1 ? "" : "s");
    if (row->side == ARENA_ON_HOST)
        fprintf(file, "from %s\n", uma_name_place((const void *)row->key).text);
    else
        fprintf(file, "of size %s from kernels\n", UMA_COUNT(row->key));
}

void uma_list_live_blocks(uma_arena_t *arena, const char *heading, FILE *file)
{
    size_t blocks = 0;
    uma_each_block(arena, count_block, &blocks);
    if (!blocks)
        return;
    list_t list = {calloc(blocks, sizeof *list.rows), 0};
    fprintf(file, "%s\n", heading);
    if (!list.rows) {
        fprintf(file, "  %s blocks, which there is no memory to list\n", UMA_COUNT(blocks));
        return;
    }
    uma_each_block(arena, add_row, &list);
    join_equal_rows(&list);
    qsort(list.rows, list.count, sizeof *list.rows, largest_first);
    for (size_t i = 0; i < list.count; i++)
        write_row(&list.rows[i], file);
    free(list.rows);
}

/* In memory, as nothing may be written to stderr while a lock is held. */
static FILE *exit_report;

/* An arena that another thread is handing over cannot be read. */
static void list_at_exit(uma_arena_t *arena)
{
    if (!arena->debug || !uma_mutex_try(&arena->call_lock))
        return;
    char heading[sizeof arena->title + 64];
    snprintf(heading, sizeof heading, "umarena: %s has live blocks at exit:", arena->title);
    uma_lock(arena);
    if (!arena->lost) {
        uma_gather_free_blocks(arena);
        uma_list_live_blocks(arena, heading, exit_report);
    }
    uma_unlock_silently(arena);
    uma_mutex_unlock(&arena->call_lock);
}

void uma_print_leaks_at_exit(void)
{
    char *text = NULL;
    size_t length = 0;
    exit_report = open_memstream(&text, &length);
    if (!exit_report)
        return;
    uma_lock_process(UMA_REGISTRY_RANK);
    uma_each_arena(list_at_exit);
    uma_unlock_process(UMA_REGISTRY_RANK);
    if (fclose(exit_report) == 0 && length)
        fwrite(text, 1, length, stderr);
    free(text);
}
