#include "report.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static const char rows_option[] = "--rows=";

static struct {
    const char *program;
    char **words;
    int word_count;
    FILE *rows_file;
    unsigned printed, met, missed, failed;
    char unwanted[2048]; /* the names to offer when the words match nothing */
} report;

void bench_begin(const char *program, int argc, char **argv)
{
    report.program = program;
    report.words = argv + 1;
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (int i = 1; i < argc; i++) {
        if (!report.rows_file && strncmp(argv[i], rows_option, strlen(rows_option)) == 0) {
            const char *path = argv[i] + strlen(rows_option);
            report.rows_file = fopen(path, "ae");
            if (!report.rows_file) {
                fprintf(stderr, "%s: cannot write %s: %s\n", program, path, strerror(errno));
                exit(BENCH_EXIT_USAGE);
            }
        } else if (argv[i][0] == '-') {
            fprintf(stderr,
                    "usage: %s [--rows=FILE] [WORD...]\n"
                    "Runs the rows whose names contain a WORD, and appends them to FILE.\n",
                    argv[0]);
            exit(BENCH_EXIT_USAGE);
        } else {
            report.words[report.word_count++] = argv[i];
        }
    }
}

bool bench_wants(const char *row)
{
    for (int i = 0; i < report.word_count; i++)
        if (strstr(row, report.words[i]))
            return true;
    if (report.word_count == 0)
        return true;
    const size_t used = strlen(report.unwanted);
    snprintf(report.unwanted + used, sizeof report.unwanted - used, " %s", row);
    return false;
}

static bool start_row(const char *name)
{
    if (!bench_wants(name))
        return false;
    if (report.printed++ == 0)
        printf("%-22s %8s %-4s %-11s %8s %7s %7s\n", "row", "ours", "", "peer", "its", "ratio",
               "at most");
    printf("%-22s ", name);
    return true;
}

static const char *judge(const bench_row_t *row, double ratio)
{
    if (!row->peer || row->target == 0)
        return "-";
    if (ratio <= row->target) {
        report.met++;
        return "met";
    }
    report.missed++;
    return "missed";
}

void bench_report(const bench_row_t *row)
{
    if (!start_row(row->name))
        return;
    const double ratio = row->peer ? row->ours / row->theirs : 0;
    const char *verdict = judge(row, ratio);
    char target[16] = "-";
    if (row->target != 0)
        snprintf(target, sizeof target, "%.3g", row->target);

    printf("%8.4g %-4s ", row->ours, row->unit);
    if (row->peer)
        printf("%-11s %8.4g %7.3g %7s %s", row->peer, row->theirs, ratio, target, verdict);
    else
        printf("no peer to compare with");
    printf("%s%s\n", row->note && *row->note ? "  " : "", row->note ? row->note : "");

    if (report.rows_file && row->peer) {
        fprintf(report.rows_file, "%s\t%s\t%g\t%s\t%s\t%g\t%g\t%s\t%s\n", report.program, row->name,
                row->ours, row->unit, row->peer, row->theirs, ratio, target, verdict);
        fflush(report.rows_file);
    }
}

void bench_report_skipped(const char *row, const char *reason)
{
    if (start_row(row))
        printf("left out: %s\n", reason);
}

void bench_report_failed(const char *row, const char *reason)
{
    report.failed++;
    if (start_row(row))
        printf("FAILED: %s\n", reason);
}

int bench_end(void)
{
    if (report.rows_file && (ferror(report.rows_file) | fclose(report.rows_file))) {
        fprintf(stderr, "%s: the rows could not be written: is the disk full?\n", report.program);
        return EXIT_FAILURE;
    }
    if (report.printed == 0) {
        fprintf(stderr, "%s: no row's name contains those words. The rows are:%s\n", report.program,
                report.unwanted);
        return BENCH_EXIT_USAGE;
    }
    printf("%s: %u met, %u missed, %u failed\n", report.program, report.met, report.missed,
           report.failed);
    return report.failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

double bench_now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static int compare_samples(const void *left, const void *right)
{
    const double a = *(const double *)left;
    const double b = *(const double *)right;
    return (a > b) - (a < b);
}

double bench_median(double *samples, size_t count)
{
    qsort(samples, count, sizeof *samples, compare_samples);
    return (samples[(count - 1) / 2] + samples[count / 2]) / 2;
}
