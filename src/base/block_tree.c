#include "base/block_tree.h"

#include <search.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* Ranges that overlap are equal. */
static int compare(const void *left, const void *right)
{
    const uma_tree_key_t *a = left, *b = right;
    if ((uintptr_t)a->block + a->bytes <= (uintptr_t)b->block)
        return -1;
    return (uintptr_t)b->block + b->bytes <= (uintptr_t)a->block;
}

void *uma_tree_find(void *const *tree, const void *address, size_t bytes)
{
    void **node = (void **)tfind(&(uma_tree_key_t){address, bytes}, tree, compare);
    return node ? *node : NULL;
}

void uma_tree_drop(void **tree, const void *address, size_t bytes)
{
    for (void *record; (record = uma_tree_find(tree, address, bytes));) {
        tdelete(record, tree, compare);
        free(record);
    }
}

bool uma_tree_put(void **tree, const uma_tree_key_t *record, size_t record_bytes)
{
    uma_tree_drop(tree, record->block, record->bytes);
    void *copy = malloc(record_bytes);
    if (copy && tsearch(memcpy(copy, record, record_bytes), tree, compare))
        return true;
    free(copy);
    return false;
}

void uma_tree_clear(void **tree)
{
    tdestroy(*tree, free);
    *tree = NULL;
}
