/* The thread's last failure, and the handler for a program's mistakes.
 *
 * Any layer may record a failure, which a layer above may then get around. So arena_last_error()
 * changes only when the failure is published, as a public call gives up. Success costs nothing. */
#ifndef UMA_BASE_ERROR_H
#define UMA_BASE_ERROR_H

#include <stdarg.h>
#include <umarena/arena.h>

#include "base/text.h"
#include "platform/try.h"

enum { UMA_MESSAGE_BYTES = 512 };

#define UMA_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

/* Records the cause and cure, and returns `status`. */
arena_status_t uma_fail(arena_status_t status, const char *format, ...) UMA_PRINTF(2);

/* Gives the failure that was just recorded an errno of its own, and returns `status`. */
arena_status_t uma_with_errno(int error, arena_status_t status);

/* Unless `status` is ARENA_OK, makes the recorded failure arena_last_error(). Returns `status`.
 * uma_null_because, uma_raise and the frame's uma_end do it for their callers. */
arena_status_t uma_publish_failure(arena_status_t status);

/* For a public call that gets around the failure of another: puts back an earlier last error. */
void uma_restore_last_error(const char *message);

/* Each returns ARENA_OK if `error` is 0. `doing` completes "failed while ...". */
arena_status_t uma_cuda_status(int error, const char *doing);
arena_status_t uma_system_status(int error, const char *doing);

/* Keeps the first cause through a clean-up that may fail too. */
typedef struct uma_failure {
    arena_status_t status;
    int error;
    char message[UMA_MESSAGE_BYTES];
} uma_failure_t;

uma_failure_t uma_remember_failure(arena_status_t status);
arena_status_t uma_recall_failure(const uma_failure_t *failure);

/* Adds to the last failure. */
void uma_error_add(const char *text);

/* Adds an arena's title to the last failure, if a layer that knows no arenas wrote it. */
void uma_error_mention(const char *title);

/* The last failure without the library's name, for quoting in another message. */
const char *uma_error_cause(void);

/* Publishes the failure, sets errno to match, and returns NULL. */
void *uma_null_because(arena_status_t status);

/* Publishes a mistake and calls the handler. No lock may be held. */
void uma_raise(arena_status_t status, const char *text);

#endif
