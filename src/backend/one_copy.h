/* What the managed and pinned backends share: CUDA allocates one copy that both sides reach. */
#ifndef UMA_BACKEND_ONE_COPY_H
#define UMA_BACKEND_ONE_COPY_H

#include "backend/backend.h"

arena_status_t uma_acquire_one_copy(uma_memory_t *memory, int (*allocate)(void **, size_t),
                                    const char *doing);
arena_status_t uma_read_one_copy(const uma_memory_t *memory, size_t offset, void *to, size_t bytes,
                                 arena_stream_t stream);
arena_status_t uma_write_one_copy(const uma_memory_t *memory, size_t offset, const void *from,
                                  size_t bytes, arena_stream_t stream);

#endif
