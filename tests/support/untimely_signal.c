/* Preloaded into a server under test. Once the file named by SIGNAL_WHEN exists, the main thread gets SIGTERM just
 * before its next timed wait, which is while it holds the task queue's mutex. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

int pthread_cond_clockwait(pthread_cond_t *condition, pthread_mutex_t *mutex, clockid_t clock,
                           const struct timespec *deadline) {
    if (gettid() == getpid() && unlink(getenv("SIGNAL_WHEN")) == 0) {
        raise(SIGTERM);
    }
    __typeof__(pthread_cond_clockwait) *wait = dlsym(RTLD_NEXT, "pthread_cond_clockwait");
    return wait(condition, mutex, clock, deadline);
}
