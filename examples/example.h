/* What the examples share: checks that stop the program, and an arena that kernels can use. */
#ifndef EXAMPLE_H
#define EXAMPLE_H

#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <umarena/arena.h>

enum { EXIT_SKIPPED = 77 };

#define EXPECT(condition) ((condition) ? (void)0 : stop(__FILE__, __LINE__, "expected " #condition))
/* For the library's calls, which return ARENA_OK or a pointer, and explain a failure. */
#define SUCCEED(call) ((call) == ARENA_OK ? (void)0 : stop(__FILE__, __LINE__, arena_last_error()))
#define ALLOCATED(block) ((block) ? (void)0 : stop(__FILE__, __LINE__, arena_last_error()))

__attribute__((noreturn)) static inline void stop(const char *file, int line, const char *why)
{
    fprintf(stderr, "%s:%d: %s\n", file, line, why);
    exit(EXIT_FAILURE);
}

__attribute__((noreturn)) static inline void skip(const char *why)
{
    printf("skipped: %s\n", why);
    exit(EXIT_SKIPPED);
}

static inline FILE *open_input(const char *path)
{
    FILE *file = fopen(path, "rb");
    if (!file) {
        fprintf(stderr, "cannot read %s: %s; name another file as the argument\n", path,
                strerror(errno));
        exit(EXIT_FAILURE);
    }
    return file;
}

static inline bool has_gpu(arena_t *arena)
{
    return arena_backend(arena) != ARENA_HOST;
}

/* On the backend that ARENA_BACKEND names, or else the best one. */
static inline arena_t *create_arena_with(unsigned flags)
{
    arena_options_t options;
    memset(&options, 0, sizeof options);
    options.flags = flags;
    arena_t *arena = arena_create(&options);
    if (!arena && errno == ENOTSUP)
        skip(arena_last_error());
    ALLOCATED(arena);
    return arena;
}

static inline arena_t *create_arena(void)
{
    return create_arena_with(0);
}

static inline arena_t *require_gpu(arena_t *arena)
{
    if (!has_gpu(arena))
        skip(arena_backend_reason(arena));
    return arena;
}

static inline arena_t *create_gpu_arena(void)
{
    return require_gpu(create_arena());
}

#endif
