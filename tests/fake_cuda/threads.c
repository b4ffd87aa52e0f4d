/* The threads that the library starts, as distinct from the test's own. */
#include "system_calls.h"

#include <dirent.h>
#include <errno.h>
#include <semaphore.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "internal.h"
#include "support/sanitizers.h"

typedef struct {
    void *(*body)(void *);
    void *argument;
    pid_t id;
    sem_t started;
} birth_t;

/* Under the lock. Those that have ended stay in the list. */
static pid_t *library_threads;
static size_t library_thread_count;
static _Thread_local bool is_library_thread;

static void *start_library_thread(void *context)
{
    birth_t *birth = context;
    void *(*body)(void *) = birth->body;
    void *argument = birth->argument;
    is_library_thread = true;
    birth->id = (pid_t)syscall(SYS_gettid);
    sem_post(&birth->started);
    return body(argument);
}

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                          void *(*body)(void *), void *argument)
{
    if (fake_system_call_fails("pthread_create"))
        return errno;
    birth_t birth = {.body = body, .argument = argument};
    sem_init(&birth.started, 0, 0);
    fake_lock();
    const int error = pthread_create(thread, attributes, start_library_thread, &birth);
    if (!error) {
        while (sem_wait(&birth.started) != 0)
            continue;
        library_threads = fake_grown(library_threads, library_thread_count, sizeof(pid_t));
        library_threads[library_thread_count++] = birth.id;
    }
    fake_unlock();
    sem_destroy(&birth.started);
    return error;
}

static bool library_started(pid_t id)
{
    for (size_t i = 0; i < library_thread_count; i++)
        if (library_threads[i] == id)
            return true;
    return false;
}

/* Counts the live threads that are the library's, or those that are not, and names one. */
static size_t count_threads(bool of_the_library, pid_t *one)
{
    DIR *folder = opendir("/proc/self/task");
    if (!folder)
        fake_die("/proc/self/task", "cannot be read");
    size_t count = 0;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        const pid_t id = (pid_t)strtol(entry->d_name, NULL, 10);
        if (id == 0 || library_started(id) != of_the_library)
            continue;
        count++;
        if (one)
            *one = id;
    }
    closedir(folder);
    return count;
}

size_t fake_library_threads(pid_t *one)
{
    fake_lock();
    const size_t count = count_threads(true, one);
    fake_unlock();
    return count;
}

bool fake_test_has_other_threads(void)
{
    return count_threads(false, NULL) > 1;
}

/* A kernel has the poison parked, and a change made meanwhile would be lost. So the library's
 * threads wait for the host's view. */
static void change_poison(void (*change)(const volatile void *, size_t),
                          const volatile void *address, size_t bytes)
{
    if (is_library_thread)
        fake_lock();
    change(address, bytes);
    if (is_library_thread)
        fake_unlock();
}

void __wrap___asan_poison_memory_region(const volatile void *address, size_t bytes)
{
    change_poison(__asan_poison_memory_region, address, bytes);
}

void __wrap___asan_unpoison_memory_region(const volatile void *address, size_t bytes)
{
    change_poison(__asan_unpoison_memory_region, address, bytes);
}
