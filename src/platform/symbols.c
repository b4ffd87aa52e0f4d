/* dladdr would be shorter, but it knows no static function, and none of a program that was linked
 * without -rdynamic. It also waits for any dlopen, whose constructors may wait for an arena. */
#include "platform/symbols.h"

#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "platform/loaded_files.h"

/* Present if the program uses C++. */
__attribute__((weak)) char *__cxa_demangle(const char *name, char *buffer, size_t *size,
                                           int *status);

typedef struct code {
    uintptr_t address; /* in the process, and in the file once that is found */
    char path[PATH_MAX];
    char function[120];
} code_t;

static void set_function(code_t *code, const char *name)
{
    int status = 0;
    char *readable = __cxa_demangle && strncmp(name, "_Z", 2) == 0
                         ? __cxa_demangle(name, NULL, NULL, &status)
                         : NULL;
    snprintf(code->function, sizeof code->function, "%s", readable ? readable : name);
    free(readable);
}

static bool lies_within(size_t offset, size_t bytes, size_t total)
{
    return offset <= total && bytes <= total - offset;
}

/* The file may have been replaced since it was loaded, so no offset in it is trusted. */
static void find_function(code_t *code, const char *image, size_t bytes)
{
    const Elf64_Ehdr *header = (const void *)image;
    if (bytes < sizeof *header ||
        !lies_within(header->e_shoff, header->e_shnum * sizeof(Elf64_Shdr), bytes))
        return;
    const Elf64_Shdr *sections = (const void *)(image + header->e_shoff);
    for (const Elf64_Shdr *table = sections; table < sections + header->e_shnum; table++) {
        if ((table->sh_type != SHT_SYMTAB && table->sh_type != SHT_DYNSYM) ||
            table->sh_link >= header->e_shnum ||
            !lies_within(table->sh_offset, table->sh_size, bytes))
            continue;
        const Elf64_Sym *symbols = (const void *)(image + table->sh_offset);
        for (size_t i = 0; i < table->sh_size / sizeof *symbols; i++) {
            const size_t name = sections[table->sh_link].sh_offset + symbols[i].st_name;
            if (ELF64_ST_TYPE(symbols[i].st_info) == STT_FUNC &&
                code->address - symbols[i].st_value < symbols[i].st_size && name < bytes &&
                memchr(image + name, '\0', bytes - name))
                set_function(code, image + name);
        }
    }
}

void uma_name_code(const void *address, char *text, size_t size)
{
    code_t code = {(uintptr_t)address, "?", "?"};
    struct dl_phdr_info loaded = {0};
    const bool has_path =
        uma_find_loaded_file(code.address, &loaded) &&
        realpath(*loaded.dlpi_name ? loaded.dlpi_name : "/proc/self/exe", code.path);
    code.address -= loaded.dlpi_addr;
    const int file = has_path ? open(code.path, O_RDONLY | O_CLOEXEC) : -1;
    if (file >= 0) {
        const size_t bytes = (size_t)lseek(file, 0, SEEK_END);
        void *image = mmap(NULL, bytes, PROT_READ, MAP_PRIVATE, file, 0);
        close(file);
        if (image != MAP_FAILED) {
            find_function(&code, image, bytes);
            munmap(image, bytes);
        }
    }
    snprintf(text, size, "%s (%s+%#zx)", code.function, code.path, (size_t)code.address);
}
