/* A snapshot of the process's host memory, by kind. */
#ifndef UMA_PLATFORM_PROCESS_MAP_H
#define UMA_PLATFORM_PROCESS_MAP_H

#include <stdbool.h>
#include <stdint.h>
#include <umarena/arena.h>

typedef struct uma_region {
    uintptr_t start, end;
    arena_escape_kind_t kind;
} uma_region_t;

typedef struct uma_process_map {
    uma_region_t *regions; /* in address order */
    size_t count;
} uma_process_map_t;

/* Takes the size of CUDA's own heap for kernels. Returns an errno value. Free the map either way.
 */
int uma_process_map_read(uma_process_map_t *map, size_t device_heap_bytes);
void uma_process_map_free(uma_process_map_t *map);

/* False for an address that is unmapped, or that CUDA mapped for kernels to use. All device memory
 * looks alike here, so ARENA_ESCAPE_DEVICE_HEAP says only that the heap could lie there. */
bool uma_process_map_find(const uma_process_map_t *map, uintptr_t address,
                          arena_escape_kind_t *kind);

/* Whether the address is in a loaded file, at a word that points at code, as a vtable's do. */
bool uma_is_table_of_functions(const uma_process_map_t *map, uintptr_t address);

/* Whether mappings that nobody can touch cover the range, as they do a reservation. */
bool uma_addresses_are_reserved(const void *address, size_t bytes);

#endif
