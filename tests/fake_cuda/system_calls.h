/* The library's system calls. mk/unit.mk joins its objects with the linker's --wrap, which sends
 * those calls here and leaves everyone else's alone. */
#ifndef FAKE_CUDA_SYSTEM_CALLS_H
#define FAKE_CUDA_SYSTEM_CALLS_H

#include <pthread.h>
#include <stddef.h>
#include <sys/types.h>

void *__wrap_malloc(size_t bytes);
void *__wrap_calloc(size_t count, size_t bytes);
void *__wrap_realloc(void *memory, size_t bytes);
void *__wrap_aligned_alloc(size_t alignment, size_t bytes);
void *__wrap_mmap(void *address, size_t bytes, int protection, int flags, int file, off_t offset);
void *__wrap_mremap(void *address, size_t bytes, size_t new_bytes, int flags, ...);
int __wrap_munmap(void *address, size_t bytes);
int __wrap_mprotect(void *address, size_t bytes, int protection);
int __wrap_madvise(void *address, size_t bytes, int advice);
int __wrap_memfd_create(const char *name, unsigned flags);
int __wrap_ftruncate(int file, off_t bytes);
int __wrap_fallocate(int file, int mode, off_t offset, off_t bytes);
int __wrap_ioctl(int file, unsigned long request, void *argument);
/* Never fails by plan. The library creates no file, so it passes no mode. */
int __wrap_open(const char *path, int flags);
int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                          void *(*body)(void *), void *argument);

/* These two are wrapped only under AddressSanitizer, and never fail. */
void __wrap___asan_poison_memory_region(const volatile void *address, size_t bytes);
void __wrap___asan_unpoison_memory_region(const volatile void *address, size_t bytes);

#endif
