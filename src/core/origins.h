/* An inspected arena remembers where the program allocated each of the host's blocks, and its size.
 * The record outlives the block, for the message about a double free, until its memory is used
 * again. */
#ifndef UMA_CORE_ORIGINS_H
#define UMA_CORE_ORIGINS_H

#include "base/block_tree.h"
#include "core/arena.h"

/* In a public function: the place in the program that called it. */
#define UMA_CALLERS_PLACE __builtin_return_address(0)

typedef struct uma_origin {
    uma_tree_key_t key; /* the whole block */
    size_t size;        /* that the program asked for */
    const void *place;
} uma_origin_t;

/* Does nothing in other arenas. If libc is out of memory, the block has no origin. */
void uma_note_origin(uma_arena_t *arena, uma_origin_t origin);

/* Of the block that holds, or last held, the address. NULL if there is none. */
const uma_origin_t *uma_find_origin(const uma_arena_t *arena, const void *address);

/* "function (file+0xaddress)" */
typedef struct uma_place_name {
    char text[UMA_MESSAGE_BYTES];
} uma_place_name_t;

uma_place_name_t uma_name_place(const void *place);

#endif
