#include "platform/parallel.h"

#include <signal.h>
#include <stdatomic.h>

#include "platform/all_threads.h"
#include "platform/try.h"

enum { MAX_THREADS = 16, STACK_BYTES = 256 << 10 };

typedef struct job {
    size_t count;
    void (*task)(void *context, size_t index);
    void *context;
    atomic_size_t next;
} job_t;

static void *work(void *argument)
{
    job_t *job = argument;
    for (size_t index; (index = job->next++) < job->count;)
        job->task(job->context, index);
    return NULL;
}

int uma_start_thread(pthread_t *thread, size_t stack_bytes, void *(*body)(void *), void *argument)
{
    pthread_attr_t attributes;
    UMA_TRY(pthread_attr_init(&attributes));
    if (stack_bytes)
        pthread_attr_setstacksize(&attributes, stack_bytes);
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(thread, &attributes, body, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return error;
}

void uma_join_thread(pthread_t thread)
{
    int cancellable;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellable);
    pthread_join(thread, NULL);
    pthread_setcancelstate(cancellable, NULL);
}

void uma_run_in_parallel(size_t count, size_t max_threads,
                         void (*task)(void *context, size_t index), void *context)
{
    job_t job = {.count = count, .task = task, .context = context};
    pthread_t others[MAX_THREADS - 1];
    const size_t cores = max_threads > 1 ? uma_core_count() : 1;
    size_t started = 0;
    while (started + 1 < max_threads && started + 1 < cores && started + 1 < MAX_THREADS &&
           !uma_start_thread(&others[started], STACK_BYTES, work, &job))
        started++;
    work(&job);
    while (started)
        uma_join_thread(others[--started]);
}
