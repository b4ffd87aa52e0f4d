#include "platform/thread_local.h"

#include <stdint.h>

#include "platform/loaded_files.h"

/* Fixed storage adjoins the thread pointer. */
enum { FARTHEST = 1 << 20 };

ptrdiff_t uma_fixed_thread_offset(const void *(*locate)(void))
{
    /* Storage that dlopen added is allocated on first use, and until then reported as NULL. */
    struct dl_phdr_info own;
    const bool is_allocated = uma_find_loaded_file((uintptr_t)locate, &own) && own.dlpi_tls_data;
    const ptrdiff_t offset = is_allocated ? (intptr_t)locate() - (intptr_t)uma_thread_pointer() : 0;
    return -FARTHEST < offset && offset < FARTHEST ? offset : 0;
}
