#include "platform/process_map.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "platform/lines.h"
#include "platform/loaded_files.h"

enum { LARGEST_STACK_GUARD = 64 << 10, GROWTH = 256 };
enum { DEFAULT_DEVICE_HEAP = 8 << 20, DEVICE_HEAP_LEAD = 24 << 20 };

typedef struct mapping {
    uintptr_t start, end;
    char permissions[5];
    const char *path;
} mapping_t;

static mapping_t parse_mapping(char *line)
{
    mapping_t mapping = {0};
    mapping.start = strtoull(line, &line, 16);
    mapping.end = strtoull(line + 1, &line, 16);
    memcpy(mapping.permissions, line + 1, 4);
    for (int field = 0; field < 4; field++) {
        line += strspn(line, " ");
        line += strcspn(line, " ");
    }
    mapping.path = line + strspn(line, " ");
    return mapping;
}

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

/* CUDA's pinned memory is shared /dev/zero. A sanitizer's shadow is so large, or so low, that
 * ordinary numbers would point into it. */
static bool is_of_interest(const mapping_t *mapping)
{
    const size_t bytes = mapping->end - mapping->start;
    const bool shadow = !*mapping->path && (bytes >> 40 || (bytes >> 27 && !(mapping->end >> 32)));
    return !shadow && !(mapping->start >> 56) && !starts_with(mapping->path, "/dev/nvidia") &&
           !starts_with(mapping->path, "/dev/zero");
}

/* CUDA keeps the addresses of device memory from the host with inaccessible mappings. The heap
 * starts just above 2^33, in a vast one into which any pair of small integers would point, so only
 * the start of a low mapping counts. Empty if the heap cannot be here. */
static uma_region_t where_the_device_heap_could_be(const mapping_t *mapping, size_t heap_bytes)
{
    uma_region_t region = {mapping->start, mapping->end, ARENA_ESCAPE_DEVICE_HEAP};
    const size_t bytes = region.end - region.start;
    if (*mapping->path || bytes < DEFAULT_DEVICE_HEAP || !(region.start >> 33))
        region.end = region.start;
    else if (!(region.start >> 40) && bytes > DEVICE_HEAP_LEAD + heap_bytes)
        region.end = region.start + DEVICE_HEAP_LEAD + heap_bytes;
    return region;
}

static arena_escape_kind_t kind_of(const mapping_t *mapping, const mapping_t *below)
{
    const uintptr_t frame = (uintptr_t)__builtin_frame_address(0);
    const bool guarded = !*mapping->path && below->end == mapping->start &&
                         starts_with(below->permissions, "---") &&
                         below->end - below->start <= LARGEST_STACK_GUARD;
    if (starts_with(mapping->path, "[stack") || guarded ||
        (frame >= mapping->start && frame < mapping->end))
        return ARENA_ESCAPE_STACK;
    if (mapping->permissions[1] == 'w')
        return ARENA_ESCAPE_HEAP;
    return mapping->permissions[2] == 'x' ? ARENA_ESCAPE_CODE : ARENA_ESCAPE_LITERAL;
}

static bool insert(uma_process_map_t *map, size_t at, uma_region_t region)
{
    if (map->count % GROWTH == 0) {
        uma_region_t *larger = realloc(map->regions, (map->count + GROWTH) * sizeof region);
        if (!larger)
            return false;
        map->regions = larger;
    }
    memmove(map->regions + at + 1, map->regions + at, (map->count - at) * sizeof region);
    map->regions[at] = region;
    map->count++;
    return true;
}

/* Variables share their mappings with other memory, so only the loader knows where they end. */
static bool classify_static(uma_process_map_t *map, uintptr_t start, uintptr_t end)
{
    for (size_t i = 0; i < map->count && map->regions[i].start < end; i++) {
        const uma_region_t region = map->regions[i];
        if (region.end <= start || region.kind != ARENA_ESCAPE_HEAP)
            continue;
        const uintptr_t cut = region.start < start ? start : end;
        if (cut < region.end) {
            map->regions[i].end = cut;
            if (!insert(map, i + 1, (uma_region_t){cut, region.end, region.kind}))
                return false;
        }
        if (region.start >= start)
            map->regions[i].kind = ARENA_ESCAPE_STATIC;
    }
    return true;
}

static int classify_variables(struct dl_phdr_info *object, size_t size, void *map)
{
    (void)size;
    for (size_t i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *header = &object->dlpi_phdr[i];
        const uintptr_t start = object->dlpi_addr + header->p_vaddr;
        if (header->p_type == PT_LOAD && header->p_flags & PF_W &&
            !classify_static(map, start, start + header->p_memsz))
            return ENOMEM;
    }
    return 0;
}

typedef struct reading {
    uma_process_map_t *map;
    size_t device_heap_bytes;
    mapping_t below; /* its path is gone */
} reading_t;

static int add_mapping(char *line, void *context)
{
    reading_t *reading = context;
    const mapping_t mapping = parse_mapping(line), below = reading->below;
    reading->below = mapping;
    if (!is_of_interest(&mapping))
        return 0;
    const uma_region_t region =
        starts_with(mapping.permissions, "---")
            ? where_the_device_heap_could_be(&mapping, reading->device_heap_bytes)
            : (uma_region_t){mapping.start, mapping.end, kind_of(&mapping, &below)};
    return region.start == region.end || insert(reading->map, reading->map->count, region) ? 0
                                                                                           : ENOMEM;
}

int uma_process_map_read(uma_process_map_t *map, size_t device_heap_bytes)
{
    *map = (uma_process_map_t){0};
    reading_t reading = {.map = map, .device_heap_bytes = device_heap_bytes};
    const int error = uma_for_each_line("/proc/self/maps", add_mapping, &reading);
    return error ? error : dl_iterate_phdr(classify_variables, map);
}

void uma_process_map_free(uma_process_map_t *map)
{
    free(map->regions);
}

bool uma_process_map_find(const uma_process_map_t *map, uintptr_t address,
                          arena_escape_kind_t *kind)
{
    size_t low = 0, high = map->count;
    if (!high || address < map->regions[0].start || address >= map->regions[high - 1].end)
        return false;
    while (high - low > 1) {
        const size_t middle = (low + high) / 2;
        if (address < map->regions[middle].start)
            high = middle;
        else
            low = middle;
    }
    *kind = map->regions[low].kind;
    return address < map->regions[low].end;
}

/* The word may reach into the redzone of a short constant. */
__attribute__((no_sanitize_address)) bool uma_is_table_of_functions(const uma_process_map_t *map,
                                                                    uintptr_t address)
{
    arena_escape_kind_t kind;
    return address % sizeof(uintptr_t) == 0 &&
           uma_find_loaded_file(address, &(struct dl_phdr_info){0}) &&
           uma_process_map_find(map, *(const uintptr_t *)address, &kind) &&
           kind == ARENA_ESCAPE_CODE;
}

/* Moves *covered past a line's mapping, if that is inaccessible and starts no later. */
static int extend_cover(char *line, void *context)
{
    uintptr_t *covered = context;
    const mapping_t mapping = parse_mapping(line);
    if (mapping.start <= *covered && *covered < mapping.end &&
        starts_with(mapping.permissions, "---"))
        *covered = mapping.end;
    return 0;
}

/* Without /proc, msync can still tell whether anything is mapped. */
bool uma_addresses_are_reserved(const void *address, size_t bytes)
{
    uintptr_t covered = (uintptr_t)address;
    if (uma_for_each_line("/proc/self/maps", extend_cover, &covered))
        return msync((void *)(uintptr_t)address, bytes, MS_ASYNC) == 0;
    return covered >= (uintptr_t)address + bytes;
}
