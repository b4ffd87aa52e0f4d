#include "base/error.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/mutex.h"
#include "platform/cuda.h"

#define PREFIX "umarena: "

static _Thread_local char recorded[UMA_MESSAGE_BYTES], published[UMA_MESSAGE_BYTES];
static _Thread_local int recorded_errno; /* or 0 for the one that goes with the status */

/* Under the lock of UMA_HANDLER_RANK. */
static arena_error_handler_t handler;
static void *handler_context;

arena_status_t uma_fail(arena_status_t status, const char *format, ...)
{
    /* An argument may quote the previous message. */
    char text[UMA_MESSAGE_BYTES - sizeof PREFIX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    snprintf(recorded, sizeof recorded, PREFIX "%s", text);
    recorded_errno = 0;
    return status;
}

arena_status_t uma_with_errno(int error, arena_status_t status)
{
    recorded_errno = error;
    return status;
}

arena_status_t uma_publish_failure(arena_status_t status)
{
    if (status)
        memcpy(published, recorded, sizeof published);
    return status;
}

void uma_restore_last_error(const char *message)
{
    snprintf(published, sizeof published, "%s", message);
}

arena_status_t uma_cuda_status(int error, const char *doing)
{
    if (!error)
        return ARENA_OK;
    const arena_status_t status = uma_cuda.status_of(error);
    const char *cure = "no block was lost, so repeat the call before launching more kernels";
    if (status == ARENA_ERR_LOST)
        cure = "a kernel crashed and the arena is lost: destroy it";
    else if (status == ARENA_ERR_OUT_OF_MEMORY)
        cure = "free GPU memory (for pinned memory, host memory; see ulimit -l), call arena_trim() "
               "on other arenas, or lower kernel_bytes";
    return uma_fail(status, "CUDA error %d (%s) while %s: %s", error, uma_cuda.error_text(error),
                    doing, cure);
}

arena_status_t uma_system_status(int error, const char *doing)
{
    if (!error)
        return ARENA_OK;
    const char *cure = "no block was lost, so the call may be repeated";
    if (error == ENOMEM)
        cure = "free memory, or raise ulimit -v, ulimit -l or vm.max_map_count";
    else if (error == EFBIG)
        cure = "raise ulimit -f, which limits the mirror's memory, or set ARENA_BACKEND=pinned";
    else if (error == EMFILE || error == ENFILE)
        cure = "close a file or raise ulimit -n; one descriptor is needed for a moment";
    char text[64];
    return uma_fail(error == ENOMEM || error == EFBIG ? ARENA_ERR_OUT_OF_MEMORY : ARENA_ERR_SYSTEM,
                    "system error %d (%s) while %s: %s", error,
                    strerror_r(error, text, sizeof text), doing, cure);
}

uma_failure_t uma_remember_failure(arena_status_t status)
{
    uma_failure_t failure = {.status = status, .error = recorded_errno};
    memcpy(failure.message, recorded, sizeof recorded);
    return failure;
}

arena_status_t uma_recall_failure(const uma_failure_t *failure)
{
    memcpy(recorded, failure->message, sizeof recorded);
    recorded_errno = failure->error;
    return failure->status;
}

void uma_error_add(const char *text)
{
    const size_t length = strlen(recorded);
    snprintf(recorded + length, sizeof recorded - length, "%s", text);
}

void uma_error_mention(const char *title)
{
    const size_t length = strlen(recorded);
    if (!strstr(recorded, title))
        snprintf(recorded + length, sizeof recorded - length, " (in %s)", title);
}

const char *uma_error_cause(void)
{
    return recorded[0] ? recorded + strlen(PREFIX) : recorded;
}

void *uma_null_because(arena_status_t status)
{
    switch (uma_publish_failure(status)) {
    case ARENA_ERR_INVALID:
    case ARENA_ERR_BAD_FREE:
    case ARENA_ERR_OVERRUN:
        errno = EINVAL;
        break;
    case ARENA_ERR_OUT_OF_MEMORY:
        errno = ENOMEM;
        break;
    case ARENA_ERR_OWNER:
        errno = EBUSY;
        break;
    case ARENA_ERR_UNSUPPORTED:
        errno = ENOTSUP;
        break;
    default:
        errno = EIO;
    }
    if (recorded_errno)
        errno = recorded_errno;
    return NULL;
}

void uma_raise(arena_status_t status, const char *text)
{
    UMA_ASSERT_NO_LOCK();
    uma_lock_process(UMA_HANDLER_RANK);
    const arena_error_handler_t call = handler;
    void *const context = handler_context;
    uma_unlock_process(UMA_HANDLER_RANK);

    /* The handler's own calls may fail, so it gets a copy. */
    const uma_failure_t failure =
        uma_remember_failure(uma_publish_failure(uma_fail(status, "%s", text)));
    if (!call) {
        fprintf(stderr, "%s\n", failure.message);
        abort();
    }
    call(status, failure.message, context);
    uma_recall_failure(&failure);
}

arena_status_t arena_set_error_handler(arena_error_handler_t new_handler, void *context)
{
    uma_lock_process(UMA_HANDLER_RANK);
    handler = new_handler;
    handler_context = context;
    uma_unlock_process(UMA_HANDLER_RANK);
    return ARENA_OK;
}

const char *arena_last_error(void)
{
    return published;
}

const char *arena_status_name(arena_status_t status)
{
#define SPELLED(name) [name] = #name
    static const char *const names[] = {
        SPELLED(ARENA_OK),
        SPELLED(ARENA_ERR_INVALID),
        SPELLED(ARENA_ERR_OUT_OF_MEMORY),
        SPELLED(ARENA_ERR_KERNEL_OUT_OF_MEMORY),
        SPELLED(ARENA_ERR_OWNER),
        SPELLED(ARENA_ERR_CAPTURING),
        SPELLED(ARENA_ERR_UNSUPPORTED),
        SPELLED(ARENA_ERR_CUDA),
        SPELLED(ARENA_ERR_SYSTEM),
        SPELLED(ARENA_ERR_LOST),
        SPELLED(ARENA_ERR_BAD_FREE),
        SPELLED(ARENA_ERR_OVERRUN),
        SPELLED(ARENA_ERR_BROKEN_PROMISE),
        SPELLED(ARENA_ERR_CORRUPT),
    };
    return (size_t)status < sizeof names / sizeof *names ? names[status] : "not a status";
}
