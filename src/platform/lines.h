/* Reads the system's text files without stdio. fopen takes the lock on the list of files, which
 * fflush(NULL) holds while a cookie file's code runs, and that code may wait for an arena. */
#ifndef UMA_PLATFORM_LINES_H
#define UMA_PLATFORM_LINES_H

enum { UMA_LINE_BYTES = 1024 };

/* Gives each line, without its newline, to `visit`, which may change it. A line is cut to
 * UMA_LINE_BYTES - 1. Returns an errno value: the first that is not 0 from `visit` ends the walk.
 */
int uma_for_each_line(const char *path, int (*visit)(char *line, void *context), void *context);

#endif
