/* Checks a program's options, and fills those left at zero from the environment. */
#ifndef UMA_BASE_OPTIONS_H
#define UMA_BASE_OPTIONS_H

#include <umarena/arena.h>

/* Sizes that were given as percentages, here as fractions, or 0. Their fields in the settings stay
 * zero, as the whole is known only once the backend is chosen. */
typedef struct uma_shares {
    double max_bytes;    /* of its default */
    double kernel_bytes; /* of max_bytes */
} uma_shares_t;

arena_status_t uma_read_settings(const arena_options_t *given, arena_options_t *settings,
                                 uma_shares_t *shares);

/* In bytes. 0 only if the share is. */
size_t uma_share_of(double share, size_t whole);

#endif
