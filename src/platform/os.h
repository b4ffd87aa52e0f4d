/* Memory from the operating system. Functions that return int give an errno value. */
#ifndef UMA_PLATFORM_OS_H
#define UMA_PLATFORM_OS_H

#include <stdbool.h>
#include <stddef.h>

typedef enum uma_access { UMA_NO_ACCESS, UMA_FULL_ACCESS, UMA_READ_ACCESS } uma_access_t;

/* Zeroed memory that costs nothing until it is touched. `alignment` may be 0. */
int uma_os_map(void **memory, size_t bytes, size_t alignment);
/* Memory that a device is to reach: a fork must not move it to a copy. */
int uma_os_map_shared(void **memory, size_t bytes);
void uma_os_unmap(void *memory, size_t bytes);

/* Addresses with no memory behind them, for a later mapping to replace. */
int uma_os_reserve(void **addresses, size_t bytes, size_t alignment);

/* The same at *address if that range is free, and otherwise elsewhere. NULL after a failure. */
int uma_os_reserve_near(char **address, size_t bytes);

/* Lengthens memory from uma_os_map with zeroes, and moves it if it must, without copying. It fails
 * if the pages differ in protection. */
int uma_os_remap(void **memory, size_t bytes, size_t new_bytes, size_t alignment);

/* errno, after a call that maps memory has failed. */
int uma_os_mapping_error(void);

/* Keeps a range from being handed out, with no memory behind it. */
int uma_os_blank(void *address, size_t bytes);

int uma_os_protect(void *address, size_t bytes, uma_access_t access);

/* Gives the memory back. It reads as zero afterwards, in every mapping. */
int uma_os_discard(void *address, size_t bytes, bool mapped_twice);

/* Whether most of a sample of the pages are in memory. */
bool uma_os_is_resident(void *address, size_t bytes);

/* The machine's memory, or the control group's limit if that is less. */
size_t uma_os_memory_bytes(void);

/* What the process could take now, in the machine and in its control groups. SIZE_MAX if unknown.
 */
size_t uma_os_available_bytes(void);

/* As under `ulimit -v`. */
bool uma_os_limits_addresses(void);

#endif
