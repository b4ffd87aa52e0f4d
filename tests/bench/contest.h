/* Allocators take turns at the same work, each in a process of its own: its peak memory is then
 * its own, and one that crashes or hangs loses only its own figures. A contestant's process is
 * this program again, started with "--contestant NAME". */
#ifndef BENCH_CONTEST_H
#define BENCH_CONTEST_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { CONTEST_FIGURES = 3, CONTEST_MAX_TURNS = 31, CONTEST_FAILURE_BYTES = 256 };

typedef struct task {
    unsigned work; /* the program's own numbering */
    unsigned size;
    unsigned count;
    size_t heap_bytes;
} task_t;

/* The first and the last turn check every block thoroughly, and their times are dropped. */
typedef struct turn {
    task_t task;
    unsigned number;
    bool first, last;
} turn_t;

typedef struct outcome {
    double figures[CONTEST_FIGURES];
    char failure[CONTEST_FAILURE_BYTES]; /* empty if the results were right */
} outcome_t;

typedef struct contestant {
    const char *name;
    const char *preload; /* a shared library for its process, or NULL */
    int patience_s;      /* a longer turn counts as a hang */
    pid_t process;       /* 0 until it is first needed */
    int channel;
    unsigned hangs;
} contestant_t;

/* One contestant may have several entries in a contest, with different tasks. */
typedef struct entry {
    contestant_t *contestant;
    task_t task;
    double samples[CONTEST_FIGURES][CONTEST_MAX_TURNS];
    outcome_t latest;
} entry_t;

/* Gives every entry `turns` timed turns, or with 0 a single turn. One that fails drops out. */
void contest_run(entry_t *entries, size_t count, unsigned turns);

bool entry_failed(const entry_t *entry);
double entry_median(entry_t *entry, unsigned figure, unsigned turns);

/* Adds "name figure" to a row's note. */
void entry_note(const entry_t *entry, double figure, char *note, size_t note_bytes);

void contestant_stop(contestant_t *contestant);

/* The name that this process was started as a contestant with, or NULL. */
const char *contestant_name(int argc, char **argv);

/* A contestant's main loop, which never returns. */
__attribute__((noreturn)) void contestant_serve(void (*play)(const turn_t *, outcome_t *));

/* Sends the reason as the turn's outcome and ends the process, whose heap is now suspect. */
__attribute__((noreturn, format(printf, 1, 2))) void contestant_fail(const char *format, ...);

#ifdef __cplusplus
}
#endif

#endif
