#include "api/refusal.h"

void uma_explain_refusal(uma_arena_t *arena, size_t bytes)
{
    char limit[UMA_MESSAGE_BYTES];
    snprintf(limit, sizeof limit, "%s", uma_error_cause());
    uma_fail(ARENA_ERR_OUT_OF_MEMORY, "no block of %s in %s: %s", UMA_BYTES(bytes), arena->title,
             limit);
}
