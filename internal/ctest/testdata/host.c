/* The library and the rest of its process. */
#include <fenv.h>
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness.h"

TEST(a_forked_child_is_told_what_to_do) {
    gradmesh_client c = open_with(NULL), another;
    float one = 1;
    gradmesh_buffer b = floats(tensor_of(c, "w", 1, SGD), &one, 1);
    gradmesh_call call, none = 9;
    int status;
    OK(gradmesh_push(c, &b, 1, &call));
    pid_t child = fork();
    if (child == 0) {
        FAILS(gradmesh_wait(call, GRADMESH_FOREVER), FORKED, "exec");
        FAILS(gradmesh_pull(c, &b, 1, &none), FORKED, "exec");
        FAILS(gradmesh_open(NULL, NULL, &another, NULL), FORKED, "exec");
        FAILS(gradmesh_release(c), FORKED, "exec");
        _exit(none != 0);
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    OK(gradmesh_wait(call, GRADMESH_FOREVER));
    OK(gradmesh_pull(c, &b, 1, NULL));
    CHECK(one == -1);
    OK(gradmesh_release(c));
}

TEST(the_callers_rounding_changes_no_result) {
    gradmesh_client c = open_with(NULL);
    float grad = 1e-10f, value = 1;
    gradmesh_buffer b = floats(tensor_of(c, "w", 1, "{optimizer: {rule: sgd, lr: 1}, init: {kind: constant, value: 1}}"), &grad, 1);
    b.out = &value;
    CHECK(fesetround(FE_DOWNWARD) == 0);
    OK(gradmesh_push_pull(c, &b, 1, NULL));
    CHECK(value == 1 && fegetround() == FE_DOWNWARD);
    OK(gradmesh_release(c));
}

/* A thread of the library's that did not block the signal would take it, and the process would die. */
TEST(a_blocked_signal_waits_for_the_program) {
    gradmesh_client c = open_with(NULL);
    sigset_t term;
    int number;
    CHECK(sigemptyset(&term) == 0 && sigaddset(&term, SIGTERM) == 0);
    CHECK(pthread_sigmask(SIG_BLOCK, &term, NULL) == 0);
    for (int i = 0; i < 20; i++) {
        CHECK(kill(getpid(), SIGTERM) == 0);
        tensor_of(c, "w", 1, SGD);
        CHECK(sigwait(&term, &number) == 0 && number == SIGTERM);
    }
    OK(gradmesh_release(c));
}

static volatile sig_atomic_t signals;

static void handle_deeply(int number) {
    volatile char stack[12 << 10];
    for (size_t i = 0; i < sizeof stack; i++) {
        stack[i] = (char)number;
    }
    signals++;
}

static void *interrupt(void *thread) {
    for (int i = 0; i < 300; i++) {
        CHECK(pthread_kill(*(pthread_t *)thread, SIGINT) == 0);
        usleep(200);
    }
    CHECK(pthread_kill(*(pthread_t *)thread, SIGUSR1) == 0);
    return NULL;
}

static volatile sig_atomic_t stopped;

static void stop(int number) { stopped = number; }

TEST(plain_handlers_run_during_calls) {
    static float values[1 << 16];
    pthread_t self = pthread_self(), other;
    struct sigaction now;
    CHECK(signal(SIGINT, handle_deeply) != SIG_ERR && signal(SIGUSR1, stop) != SIG_ERR);
    gradmesh_client c = open_with(NULL);
    CHECK(sigaction(SIGINT, NULL, &now) == 0 && now.sa_handler == handle_deeply && now.sa_flags & SA_ONSTACK);
    gradmesh_buffer b = floats(tensor_of(c, "w", LENGTH(values), SGD), values, LENGTH(values));
    CHECK(pthread_create(&other, NULL, interrupt, &self) == 0);
    while (!stopped) {
        OK(gradmesh_push_pull(c, &b, 1, NULL));
    }
    CHECK(pthread_join(other, NULL) == 0 && signals > 0);
    OK(gradmesh_release(c));
}

/* The program's own broken pipe still ends it, as it would without the library. */
TEST(caught_writing_to_a_closed_pipe) {
    int ends[2];
    open_with(NULL);
    CHECK(pipe(ends) == 0 && close(ends[0]) == 0 && write(ends[1], "x", 1) == -1);
}

/* The server is closed once it holds a parameter named "ready". */
TEST(dying_servers_raise_no_sigpipe) {
    static float values[1 << 12];
    gradmesh_client c = open_with("{timeout: 1}");
    gradmesh_buffer b = floats(tensor_of(c, "ready", LENGTH(values), SGD), values, LENGTH(values));
    gradmesh_status status;
    while ((status = gradmesh_push(c, &b, 1, NULL)) == GRADMESH_OK) {
    }
    FAILS(status, UNAVAILABLE, target);
    gradmesh_release(c);
}
