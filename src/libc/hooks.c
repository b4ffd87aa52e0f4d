#include "libc/hooks.h"

#include <errno.h>
#include <malloc.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "core/registry.h"

/* Redirected code knows nothing of arena_last_error(), and would see only NULL. */
static void explain_failure_once(void)
{
    static atomic_flag explained = ATOMIC_FLAG_INIT;
    const int error = errno;
    if (!atomic_flag_test_and_set(&explained))
        fprintf(stderr, "%s\n", arena_last_error());
    errno = error;
}

/* Threads that race each make one and all but the first destroy theirs. A lock would be simpler,
 * but a fork could leave it held. */
static __attribute__((noinline)) arena_t *make_default(void)
{
    char earlier_error[UMA_MESSAGE_BYTES];
    snprintf(earlier_error, sizeof earlier_error, "%s", arena_last_error());
    arena_t *first = NULL, *made = arena_create(&(arena_options_t){.name = "default"});
    if (atomic_compare_exchange_strong(&uma_default_arena, &first, made))
        return made;
    arena_destroy(made);
    uma_restore_last_error(earlier_error);
    return first;
}

arena_t *arena_default(void)
{
    arena_t *arena = atomic_load_explicit(&uma_default_arena, memory_order_acquire);
    return arena ? arena : make_default();
}

arena_t *uma_current_arena(void)
{
    arena_t *arena = uma_used_arena ? uma_used_arena : arena_default();
    if (!arena)
        explain_failure_once();
    return arena;
}

arena_t *arena_use(arena_t *arena)
{
    arena_t *previous = uma_used_arena;
    uma_used_arena = arena;
    return previous;
}

/* Zeroed, so that the escape scan finds no stale pointer in bytes the program never writes. */
void *umarena_malloc(size_t size)
{
    return umarena_calloc(1, size);
}

void *umarena_calloc(size_t count, size_t size)
{
    arena_t *arena = uma_current_arena();
    return arena ? arena_calloc(arena, count, size) : NULL;
}

/* Weak, as <umarena/malloc.h> also renames a program's own strdup to this. */
__attribute__((weak)) char *umarena_strdup(const char *text)
{
    arena_t *arena = uma_current_arena();
    return arena ? arena_strdup(arena, text) : NULL;
}

void umarena_free(void *block)
{
    arena_t *arena = arena_of(block);
    if (arena)
        arena_free(arena, block);
    else
        free(block);
}

static void *adopt(void *libc_block, size_t size)
{
    void *block = umarena_malloc(size);
    if (block && libc_block) {
        const size_t held = malloc_usable_size(libc_block);
        memcpy(block, libc_block, held < size ? held : size);
        free(libc_block);
    }
    return block;
}

void *umarena_realloc(void *block, size_t size)
{
    arena_t *arena = arena_of(block);
    if (!arena)
        return adopt(block, size);
    const size_t held = arena_usable_size(arena, block);
    char *resized = arena_realloc(arena, block, size);
    if (resized && (resized != block || size > held)) {
        const size_t kept = held < size ? held : size, usable = arena_usable_size(arena, resized);
        memset(resized + kept, 0, usable > kept ? usable - kept : 0);
    }
    return resized;
}
