/* Checks a program's options, and fills those left at zero from the environment. */
#ifndef UMA_BASE_OPTIONS_H
#define UMA_BASE_OPTIONS_H

#include <stdbool.h>
#include <umarena/arena.h>

arena_status_t uma_read_settings(const arena_options_t *given, arena_options_t *settings);

/* Each reads a value as people type it, and returns false if it cannot. */
bool uma_parse_bytes(const char *text, size_t *bytes);
bool uma_parse_backend(const char *text, arena_backend_t *backend);
bool uma_parse_switch(const char *text, bool *on);

#endif
