/* What the benchmarks share: their command line, the clock, and the table of rows. */
#ifndef BENCH_REPORT_H
#define BENCH_REPORT_H

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { BENCH_EXIT_USAGE = 2, BENCH_EXIT_SKIPPED = 77, BENCH_NAME_BYTES = 40 };

/* Every figure is a cost, so that a lower ratio is better in every row. */
typedef struct bench_row {
    const char *name;
    const char *unit;
    double ours;
    const char *peer; /* NULL if none could be measured */
    double theirs;
    double target; /* the highest ratio that meets it, or 0 for a row that only informs */
    const char *note;
} bench_row_t;

/* Reads [--rows=FILE] [WORD...]. The rows are appended to FILE, with tabs between the fields. */
void bench_begin(const char *program, int argc, char **argv);

/* Whether the name contains one of the words, or there are no words. */
bool bench_wants(const char *row);

/* These print nothing for a row that is not wanted. */
void bench_report(const bench_row_t *row);
void bench_report_skipped(const char *row, const char *reason);
void bench_report_failed(const char *row, const char *reason);

/* Prints the counts and returns the exit status: a wrong result fails, a missed target does not. */
int bench_end(void);

double bench_now_ms(void);

/* Sorts the samples. */
double bench_median(double *samples, size_t count);

#ifdef __cplusplus
}
#endif

#endif
