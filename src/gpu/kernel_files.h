/* The .cu files that include <umarena/kernel_malloc.h>, and the arena that their malloc uses on
 * each GPU: the one that the program named, or else the default arena once it has been handed over.
 *
 * Each file has its own copy of that handle on each GPU. A change marks all copies as out of date,
 * and whatever a failure leaves unwritten is written at the arena's next hand-over.
 *
 * An object from umarena-cc adds files of a second kind, whose variable is a copy of host memory:
 * its C globals, and the addresses of those and of its functions. Any arena's hand-over compares
 * that memory with a snapshot, and writes the variable if it has changed.
 *
 * Unless it says otherwise, a function here is called with no lock held. */
#ifndef UMA_GPU_KERNEL_FILES_H
#define UMA_GPU_KERNEL_FILES_H

#include <stdbool.h>
#include <umarena/kernel_file.h>

/* The first also tells the file of the arenas in use, for a shared object that is loaded late. The
 * second waits until no thread is in the file's code. */
void uma_add_kernel_file(uma_kernel_file_t *file);
void uma_remove_kernel_file(uma_kernel_file_t *file);

/* These wait for the GPU before they take an arena away from its kernels. */
arena_status_t uma_name_kernels_arena(arena_t *arena, int device);
arena_status_t uma_unname_kernels_arenas(void);
void uma_withdraw_from_kernel_files(const arena_t *arena, int device); /* before it is destroyed */

/* Before any arena's hand-over to its GPU. */
arena_status_t uma_update_kernel_files(arena_t *arena);

/* Whether some file's malloc gives NULL on that GPU for want of an arena. An arena's lock may be
 * held. */
bool uma_kernel_files_lack_an_arena(int device);

/* The child of a fork forgets the arenas, with the lock held. */
void uma_kernel_files_forget(void);

#endif
