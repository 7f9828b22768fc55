#include "host.h"

#include <pthread.h>
#include <signal.h>

int host_forked;

static void note_fork(void) { host_forked = 1; }

void host_default_floats(fenv_t *saved) {
    fegetenv(saved);
    fesetenv(FE_DFL_ENV);
}

void host_protect_handlers(void) {
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action;
        if (sigaction(number, NULL, &action) == 0 && !(action.sa_flags & SA_ONSTACK) &&
            action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN) {
            action.sa_flags |= SA_ONSTACK;
            sigaction(number, &action, NULL);
        }
    }
}

/* The runtime starts between these two constructors, and its threads inherit what
 * the loading thread has then. With signals blocked, they take none that the
 * program means to handle or wait for on its own threads. */
static fenv_t loader_floats;
static sigset_t loader_signals;

__attribute__((constructor(101))) static void before_runtime(void) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &loader_signals);
    host_default_floats(&loader_floats);
    pthread_atfork(NULL, NULL, note_fork);
}

__attribute__((constructor)) static void after_runtime(void) {
    fesetenv(&loader_floats);
    pthread_sigmask(SIG_SETMASK, &loader_signals, NULL);
}
