#include "base/assertions.h"

#include <stdio.h>
#include <stdlib.h>

void uma_assertion_failed(const char *condition, const char *file, int line)
{
    fprintf(stderr, "umarena: %s:%d: broken invariant, which is a bug in the library: %s\n", file,
            line, condition);
    abort();
}
