#include "platform/faults.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

static pthread_mutex_t install_lock = PTHREAD_MUTEX_INITIALIZER;
static uma_fault_explainer_t explain;
static struct sigaction earlier;

/* A handler that replaced this one, and was then replaced by it, may pass the signal back. */
static bool came_back(const siginfo_t *info, uintptr_t frame)
{
    static _Thread_local const siginfo_t *last_info;
    static _Thread_local uintptr_t last_frame;
    const bool nested = info == last_info && frame < last_frame;
    last_info = info;
    last_frame = frame;
    return nested;
}

static void on_fault(int number, siginfo_t *info, void *context)
{
    const int saved_errno = errno;
    const bool circled = came_back(info, (uintptr_t)__builtin_frame_address(0));
    const char *text = circled || info->si_code <= 0 ? NULL : explain(info->si_addr);
    while (text && write(STDERR_FILENO, text, strlen(text)) < 0 && errno == EINTR)
        continue;
    errno = saved_errno;

    if (earlier.sa_handler == SIG_IGN && info->si_code <= 0)
        return;
    if (circled || earlier.sa_handler == SIG_DFL || earlier.sa_handler == SIG_IGN) {
        signal(number, SIG_DFL);
        raise(number);
        return;
    }
    if ((unsigned)earlier.sa_flags & SA_RESETHAND)
        signal(number, SIG_DFL);
    if (earlier.sa_flags & SA_SIGINFO)
        earlier.sa_sigaction(number, info, context);
    else
        earlier.sa_handler(number);
    /* Rules out a tail call, so that a signal passed back arrives in a deeper frame. */
    __asm__ volatile("");
}

void uma_faults_lock(void)
{
    pthread_mutex_lock(&install_lock);
}

void uma_faults_unlock(void)
{
    pthread_mutex_unlock(&install_lock);
}

void uma_explain_faults(uma_fault_explainer_t explainer)
{
    struct sigaction current;
    uma_faults_lock();
    if (sigaction(SIGSEGV, NULL, &current) == 0 && current.sa_sigaction != on_fault) {
        /* The earlier handler runs inside this one, and must find blocked what it asked for. */
        const int inherited = current.sa_flags & (SA_NODEFER | SA_RESTART);
        const struct sigaction ours = {.sa_sigaction = on_fault,
                                       .sa_mask = current.sa_mask,
                                       .sa_flags = SA_SIGINFO | SA_ONSTACK | inherited};
        explain = explainer;
        earlier = current;
        sigaction(SIGSEGV, &ours, NULL);
    }
    uma_faults_unlock();
}
