#include "platform/parallel.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>

/* Eight make huge pages about as fast as CUDA pins and copies them. */
enum { MAX_THREADS = 8, STACK_BYTES = 256 << 10 };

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

static size_t threads_for(size_t wanted)
{
    cpu_set_t allowed;
    size_t threads = wanted < MAX_THREADS ? wanted : MAX_THREADS;
    if (threads > 1 && sched_getaffinity(0, sizeof allowed, &allowed) == 0 &&
        (size_t)CPU_COUNT(&allowed) < threads)
        threads = (size_t)CPU_COUNT(&allowed);
    return threads;
}

/* They inherit a full mask, so the program's signal handlers never run on them. */
static size_t start_threads(pthread_t *threads, size_t wanted, job_t *job)
{
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes) != 0)
        return 0;
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    size_t started = 0;
    while (started < wanted && pthread_create(&threads[started], &attributes, work, job) == 0)
        started++;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return started;
}

void uma_run_in_parallel(size_t count, size_t max_threads,
                         void (*task)(void *context, size_t index), void *context)
{
    job_t job = {.count = count, .task = task, .context = context};
    pthread_t others[MAX_THREADS - 1];
    const size_t threads = threads_for(max_threads);
    const size_t started = threads > 1 ? start_threads(others, threads - 1, &job) : 0;
    work(&job);
    /* A cancellation in the join would take the job from under the others. */
    int cancellable;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellable);
    for (size_t i = 0; i < started; i++)
        pthread_join(others[i], NULL);
    pthread_setcancelstate(cancellable, NULL);
}
