#include "platform/loaded_files.h"

typedef struct search {
    uintptr_t address;
    struct dl_phdr_info *found;
} search_t;

static int look_in(struct dl_phdr_info *file, size_t size, void *context)
{
    const search_t *search = context;
    (void)size;
    for (const ElfW(Phdr) *part = file->dlpi_phdr; part < file->dlpi_phdr + file->dlpi_phnum;
         part++)
        if (part->p_type == PT_LOAD && part->p_flags & PF_R &&
            search->address - file->dlpi_addr - part->p_vaddr < part->p_filesz) {
            *search->found = *file;
            return 1;
        }
    return 0;
}

bool uma_find_loaded_file(uintptr_t address, struct dl_phdr_info *file)
{
    return dl_iterate_phdr(look_in, &(search_t){address, file});
}
