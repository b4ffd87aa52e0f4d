#include "base/assertions.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

void uma_assertion_failed(const char *condition, const char *file, int line)
{
    /* Not through stderr, which is the program's FILE: a lock may be held. */
    dprintf(STDERR_FILENO, "umarena: %s:%d: broken invariant, which is a bug in the library: %s\n",
            file, line, condition);
    abort();
}
