/* Figures and users' text, as messages and reports show them. */
#ifndef UMA_BASE_TEXT_H
#define UMA_BASE_TEXT_H

#include <stddef.h>

/* Figures for people: "1.5 MiB", rounded up, and "3,096". */
typedef struct uma_figure {
    char text[32];
} uma_figure_t;

uma_figure_t uma_bytes_figure(size_t bytes);
uma_figure_t uma_count_figure(size_t count);

#define UMA_BYTES(bytes) (uma_bytes_figure(bytes).text)
#define UMA_COUNT(count) (uma_count_figure(count).text)

/* Copies users' text for a message: controls and bad UTF-8 become '?', a cut spares characters. */
void uma_copy_printable(char *copy, size_t capacity, const char *text);

#endif
