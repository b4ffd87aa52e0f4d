/* The program and the shared objects that the loader has mapped. */
#ifndef UMA_PLATFORM_LOADED_FILES_H
#define UMA_PLATFORM_LOADED_FILES_H

#include <link.h>
#include <stdbool.h>

/* Finds the file that has a readable part at the address. What *file points at lasts as long as
 * that file stays loaded. */
bool uma_find_loaded_file(uintptr_t address, struct dl_phdr_info *file);

#endif
