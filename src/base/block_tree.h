/* Records about blocks that do not overlap, in a tree of <search.h> that starts as NULL. Any byte
 * of a block finds its record. */
#ifndef UMA_BASE_BLOCK_TREE_H
#define UMA_BASE_BLOCK_TREE_H

#include <stdbool.h>
#include <stddef.h>

/* Every record starts with this. */
typedef struct uma_tree_key {
    const char *block;
    size_t bytes;
} uma_tree_key_t;

/* Enters a copy of the record in place of any that it overlaps. False for lack of memory. */
bool uma_tree_put(void **tree, const uma_tree_key_t *record, size_t record_bytes);

/* A record that overlaps the bytes, or NULL. */
void *uma_tree_find(void *const *tree, const void *address, size_t bytes);
void uma_tree_drop(void **tree, const void *address, size_t bytes);
void uma_tree_clear(void **tree);

#endif
