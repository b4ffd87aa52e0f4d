#include "platform/lines.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include "platform/try.h"

static int visit_lines(int file, int (*visit)(char *line, void *context), void *context)
{
    char chunk[UMA_LINE_BYTES], line[UMA_LINE_BYTES];
    size_t length = 0;
    for (ssize_t count; (count = read(file, chunk, sizeof chunk)) != 0;) {
        if (count < 0 && errno != EINTR)
            return errno;
        for (ssize_t i = 0; i < count; i++) {
            if (chunk[i] != '\n') {
                line[length] = chunk[i];
                length += length < sizeof line - 1;
                continue;
            }
            line[length] = '\0';
            length = 0;
            UMA_TRY(visit(line, context));
        }
    }
    line[length] = '\0';
    return length ? visit(line, context) : 0;
}

/* The caller may hold a lock, which a cancellation would leave held. */
int uma_for_each_line(const char *path, int (*visit)(char *line, void *context), void *context)
{
    int cancellable;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellable);
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    const int error = file < 0 ? errno : visit_lines(file, visit, context);
    if (file >= 0)
        close(file);
    pthread_setcancelstate(cancellable, NULL);
    return error;
}
