#include "contest.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "report.h"

/* A turn that includes the start of a process may have to wait for CUDA. */
enum { START_PATIENCE_S = 10, MAX_HANGS = 2 };

static const char contestant_option[] = "--contestant";

/* ---- The side that gives the turns ---- */

/* The channel becomes the contestant's stdin. What it prints on stdout would break up the table. */
static bool start(contestant_t *contestant)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return false;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    char *const arguments[] = {"bench", (char *)contestant_option, (char *)contestant->name, NULL};

    if (contestant->preload)
        setenv("LD_PRELOAD", contestant->preload, 1);
    const int error =
        posix_spawn(&contestant->process, "/proc/self/exe", &actions, NULL, arguments, environ);
    if (contestant->preload)
        unsetenv("LD_PRELOAD");

    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    contestant->channel = ends[0];
    if (error != 0) {
        close(ends[0]);
        contestant->process = 0;
    }
    return error == 0;
}

void contestant_stop(contestant_t *contestant)
{
    if (contestant->process == 0)
        return;
    kill(contestant->process, SIGKILL);
    waitpid(contestant->process, NULL, 0);
    close(contestant->channel);
    contestant->process = 0;
}

bool entry_failed(const entry_t *entry)
{
    return entry->latest.failure[0] != '\0';
}

static void drop_out(entry_t *entry, const char *reason)
{
    snprintf(entry->latest.failure, sizeof entry->latest.failure, "%s", reason);
}

static void give_turn(entry_t *entry, const turn_t *turn, int extra_patience_s)
{
    contestant_t *contestant = entry->contestant;
    struct pollfd answer = {.fd = contestant->channel, .events = POLLIN};
    if (contestant->process == 0) {
        drop_out(entry, "its process had failed");
        return;
    }
    /* If this fails the process has ended, and may have left its reason in the channel. */
    (void)send(contestant->channel, turn, sizeof *turn, MSG_NOSIGNAL);
    if (poll(&answer, 1, (contestant->patience_s + extra_patience_s) * 1000) == 0) {
        contestant->hangs++;
        drop_out(entry, "it hung");
    } else if (recv(contestant->channel, &entry->latest, sizeof entry->latest, MSG_WAITALL) !=
               (ssize_t)sizeof entry->latest) {
        drop_out(entry, "it crashed");
    }
    if (entry_failed(entry)) {
        fprintf(stderr, "%s dropped out: %s\n", contestant->name, entry->latest.failure);
        contestant_stop(contestant);
    }
}

/* Returns whether any process is new. They start side by side, since CUDA's start is slow. */
static bool start_all(entry_t *entries, size_t count)
{
    bool started = false;
    for (entry_t *entry = entries; entry < entries + count; entry++) {
        if (entry->contestant->process != 0)
            continue;
        if (entry->contestant->hangs >= MAX_HANGS)
            drop_out(entry, "it hung in earlier rows");
        else if (start(entry->contestant))
            started = true;
        else
            drop_out(entry, "its process could not be started");
    }
    return started;
}

void contest_run(entry_t *entries, size_t count, unsigned turns)
{
    const bool started = start_all(entries, count);
    const unsigned last = turns ? turns + 1 : 0;
    for (unsigned number = 0; number <= last; number++) {
        for (size_t i = 0; i < count; i++) {
            entry_t *entry = &entries[(i + number) % count]; /* each gets to go first */
            if (entry_failed(entry))
                continue;
            const turn_t turn = {entry->task, number, number == 0, number == last};
            give_turn(entry, &turn, started && turn.first ? START_PATIENCE_S : 0);
            for (unsigned f = 0; f < CONTEST_FIGURES && !turn.first && !turn.last; f++)
                entry->samples[f][number - 1] = entry->latest.figures[f];
        }
    }
}

double entry_median(entry_t *entry, unsigned figure, unsigned turns)
{
    return turns ? bench_median(entry->samples[figure], turns) : entry->latest.figures[figure];
}

void entry_note(const entry_t *entry, double figure, char *note, size_t note_bytes)
{
    const size_t used = strlen(note);
    const char *separator = used ? ", " : "";
    const char *name = entry->contestant->name;
    if (entry_failed(entry))
        snprintf(note + used, note_bytes - used, "%s%s failed", separator, name);
    else
        snprintf(note + used, note_bytes - used, "%s%s %.4g", separator, name, figure);
}

/* ---- The contestant's side ---- */

const char *contestant_name(int argc, char **argv)
{
    return argc == 3 && strcmp(argv[1], contestant_option) == 0 ? argv[2] : NULL;
}

void contestant_serve(void (*play)(const turn_t *, outcome_t *))
{
    prctl(PR_SET_PDEATHSIG, SIGKILL); /* a hung turn must not outlive an interrupted benchmark */
    turn_t turn;
    while (recv(STDIN_FILENO, &turn, sizeof turn, MSG_WAITALL) == (ssize_t)sizeof turn) {
        outcome_t outcome = {0};
        play(&turn, &outcome);
        (void)send(STDIN_FILENO, &outcome, sizeof outcome, MSG_NOSIGNAL);
    }
    _exit(EXIT_SUCCESS);
}

void contestant_fail(const char *format, ...)
{
    outcome_t outcome = {0};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(outcome.failure, sizeof outcome.failure, format, arguments);
    va_end(arguments);
    (void)send(STDIN_FILENO, &outcome, sizeof outcome, MSG_NOSIGNAL);
    _exit(EXIT_FAILURE);
}
