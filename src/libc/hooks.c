#include "libc/hooks.h"

#include <errno.h>
#include <malloc.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "api/alloc.h"
#include "api/other_copies.h"
#include "core/origins.h"
#include "core/registry.h"
#include "host/quick.h"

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

arena_t *arena_use(arena_t *arena)
{
    arena_t *previous = uma_used_arena;
    uma_used_arena = arena;
    uma_set_cache_for_hooks(NULL);
    return previous;
}

int umarena_thread_has_arena(void)
{
    return uma_used_arena != NULL;
}

static __attribute__((noinline)) void *allocate_slowly(size_t alignment, size_t count, size_t size,
                                                       uma_contents_t contents, const void *place)
{
    arena_t *arena = uma_used_arena ? uma_used_arena : arena_default();
    if (arena)
        return uma_allocate_for_hook(arena, alignment, count, size, contents, place);
    size_t total;
    if (uma_cuda_is_out_of_reach() && !__builtin_mul_overflow(count, size, &total))
        return uma_allocate_from_libc(alignment, total);
    explain_failure_once();
    return NULL;
}

/* Zeroes keep the escape scan from finding stale pointers in bytes that the program never writes.
 */
UMA_FAST_PATH void *allocate(size_t alignment, size_t count, size_t size, uma_contents_t contents,
                             const void *place)
{
    void *block =
        uma_quick_take(UMA_BY_HOOK, NULL, uma_quick_bytes(alignment, count, size), contents);
    return UMA_LIKELY(block) ? block : allocate_slowly(alignment, count, size, contents, place);
}

void *umarena_malloc(size_t size)
{
    return allocate(UMA_GRAIN, 1, size, UMA_HOOKS_CONTENTS, UMA_CALLERS_PLACE);
}

void *umarena_calloc(size_t count, size_t size)
{
    return allocate(UMA_GRAIN, count, size, UMA_ZEROES, UMA_CALLERS_PLACE);
}

void *umarena_alloc_at(size_t alignment, size_t size, const void *place)
{
    return allocate(alignment, 1, size, UMA_HOOKS_CONTENTS, place);
}

/* Weak, as <umarena/malloc.h> also renames a program's own strdup to this. */
__attribute__((weak)) char *umarena_strdup(const char *text)
{
    if (!text)
        return arena_strdup(NULL, NULL); /* for its message */
    const size_t size = strlen(text) + 1;
    char *copy = allocate(UMA_GRAIN, 1, size, UMA_HOOKS_CONTENTS, UMA_CALLERS_PLACE);
    return copy ? memcpy(copy, text, size) : NULL;
}

static __attribute__((noinline)) void free_slowly(void *block)
{
    if (!block || uma_give_for_hook(block))
        return;
    const uma_holder_t holder = uma_holder_of(block);
    arena_t *arena = holder.arena;
    if (!arena) {
        free(block);
        return;
    }
    holder.library->release(arena, block);
    /* A thread that only frees gets its cache for hooks here. */
    if (arena == (uma_used_arena ? uma_used_arena : uma_default_arena))
        uma_set_cache_for_hooks(uma_find_cache(arena));
}

void umarena_free(void *block)
{
    if (!UMA_LIKELY(uma_quick_give(UMA_BY_HOOK, NULL, block)))
        free_slowly(block);
}

static void *adopt(void *libc_block, size_t size, const void *place)
{
    void *block = allocate(UMA_GRAIN, 1, size, UMA_HOOKS_CONTENTS, place);
    if (block && libc_block) {
        const size_t held = malloc_usable_size(libc_block);
        memcpy(block, libc_block, held < size ? held : size);
        free(libc_block);
    }
    return block;
}

void *uma_realloc_at(void *block, size_t size, const void *place)
{
    const uma_holder_t holder = uma_holder_of(block);
    return holder.arena
               ? holder.library->resize(holder.arena, block, size, UMA_HOOKS_CONTENTS, place)
               : adopt(block, size, place);
}

void *umarena_realloc(void *block, size_t size)
{
    return UMA_LIKELY(uma_quickly_suits(UMA_BY_HOOK, NULL, block, size))
               ? block
               : uma_realloc_at(block, size, UMA_CALLERS_PLACE);
}
