#include "core/origins.h"

#include "platform/symbols.h"

const uma_origin_t *uma_find_origin(const uma_arena_t *arena, const void *address)
{
    return uma_tree_find(&arena->origins, address, 1);
}

void uma_note_origin(uma_arena_t *arena, uma_origin_t origin)
{
    if (arena->inspected)
        uma_tree_put(&arena->origins, &origin.key, sizeof origin);
}

/* A place is a return address, which may lie on the next line. The byte before it is the call's. */
uma_place_name_t uma_name_place(const void *place)
{
    uma_place_name_t raw = {"an unknown place"}, name;
    if (place)
        uma_name_code((const char *)place - 1, raw.text, sizeof raw.text);
    uma_copy_printable(name.text, sizeof name.text, raw.text);
    return name;
}
