/* Calls that are started, cancelled, cut short, and made from many threads. */
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "harness.h"

TEST(started_calls_keep_their_order) {
    gradmesh_client c = open_with(NULL);
    gradmesh_param w = tensor_of(c, "w", 1, SGD);
    gradmesh_call pushes[50], pulls[50];
    float one = 1, seen[50];
    for (size_t i = 0; i < LENGTH(seen); i++) {
        gradmesh_buffer both[] = {floats(w, &one, 1), floats(w, &seen[i], 1)}, *lent = lend(both, sizeof both);
        OK(gradmesh_push(c, &lent[0], 1, &pushes[i]));
        OK(gradmesh_pull(c, &lent[1], 1, &pulls[i]));
        take_back(lent, sizeof both);
    }
    OK(gradmesh_flush(c, NULL));
    for (size_t i = LENGTH(seen); i-- > 0;) {
        OK(gradmesh_wait(pulls[i], 0));
        OK(gradmesh_cancel(pushes[i]));
        CHECK(seen[i] == -1.0f - (float)i);
    }
    OK(gradmesh_release(c));
}

TEST(text_is_copied_before_a_started_call_returns) {
    gradmesh_client c = open_with(NULL);
    gradmesh_param p, found;
    gradmesh_call call;
    char *name = lend("w", 2), *settings = lend(SGD, sizeof SGD), *meta = lend("7", 2);
    uint64_t *shape = lend(&(uint64_t){3}, sizeof *shape);
    OK(gradmesh_init_tensor(c, name, GRADMESH_FLOAT32, shape, 1, NULL, 0, settings, &p, &call));
    take_back(name, 2), take_back(settings, sizeof SGD), take_back(shape, sizeof *shape);
    OK(gradmesh_wait(call, GRADMESH_FOREVER));
    OK(gradmesh_save(c, name = lend("m", 2), meta, &call));
    take_back(name, 2), take_back(meta, 2);
    OK(gradmesh_wait(call, GRADMESH_FOREVER));
    OK(gradmesh_find(c, "w", &found, NULL));
    CHECK(found == p);
    OK(gradmesh_release(c));
}

/* Large calls are waited for, cancelled or released at every stage of their way. */
TEST(buffers_are_left_alone_once_a_call_has_ended) {
    enum { VALUES = 1 << 20, IDS = 1 << 13, DIM = 16 };
    gradmesh_client c = open_with(NULL);
    for (int round = 0; round < 45; round++) {
        float *dense = lend(NULL, VALUES * sizeof(float)), *sparse = lend(NULL, 2 * IDS * DIM * sizeof(float));
        uint64_t *ids = lend(NULL, IDS * sizeof *ids);
        for (size_t i = 0; i < IDS; i++) {
            ids[i] = round % 2 ? i : i / 2;
        }
        gradmesh_param w = tensor_of(c, "w", VALUES, SGD), t = table_of(c, "t", DIM, SGD);
        gradmesh_buffer b[] = {floats(w, dense, VALUES), rows(t, sparse, IDS * DIM, ids, IDS)};
        gradmesh_buffer read = rows(t, sparse + IDS * DIM, IDS * DIM, ids, IDS);
        gradmesh_call calls[3];
        OK(gradmesh_pull(c, &read, 1, &calls[0]));
        OK(gradmesh_push_pull(c, &b[0], 1, &calls[1]));
        OK(gradmesh_push(c, &b[1], 1, &calls[2]));
        for (int i = 0; i < round / 3 * 5; i++) {
            sched_yield();
        }
        if (round % 3 == 2) {
            OK(gradmesh_release(c));
        }
        for (size_t i = 0; i < LENGTH(calls) && round % 3 < 2; i++) {
            gradmesh_status status = round % 3 ? gradmesh_cancel(calls[i]) : gradmesh_wait(calls[i], GRADMESH_FOREVER);
            CHECK(status == GRADMESH_OK || (round % 3 && status == GRADMESH_ERR_CANCELLED));
        }
        take_back(dense, VALUES * sizeof(float));
        take_back(sparse, 2 * IDS * DIM * sizeof(float));
        take_back(ids, IDS * sizeof *ids);
        if (round % 3 == 2) {
            for (size_t i = 0; i < LENGTH(calls); i++) {
                gradmesh_status status = gradmesh_wait(calls[i], 0);
                CHECK(status == GRADMESH_OK || status == GRADMESH_ERR_CLOSED);
            }
            c = open_with(NULL);
        }
    }
    OK(gradmesh_release(c));
}

/* The first worker's answer comes only when the second has pushed. */
static void take_back_before_the_answer(int cancel) {
    gradmesh_client first = open_worker(0), second = open_worker(1);
    float *mine = lend(&(float){1}, sizeof(float)), theirs = 2;
    gradmesh_buffer a = floats(tensor_of(first, "w", 1, SGD), mine, 1), b = floats(tensor_of(second, "w", 1, SGD), &theirs, 1);
    gradmesh_call call;
    OK(gradmesh_push_pull(first, &a, 1, &call));
    CHECK(gradmesh_wait(call, 0) == GRADMESH_PENDING && gradmesh_wait(call, 20) == GRADMESH_PENDING);
    if (cancel) {
        FAILS(gradmesh_cancel(call), CANCELLED, "\"w\"");
    }
    take_back(mine, sizeof(float));
    OK(gradmesh_push_pull(second, &b, 1, NULL));
    CHECK(theirs == -3);
    a.out = &theirs;
    OK(gradmesh_pull(first, &a, 1, NULL));
    OK(gradmesh_release(first));
    OK(gradmesh_release(second));
}

TEST(servers_a_cancelled_push_keeps_its_place) { take_back_before_the_answer(1); }

/* These three must be caught, or the other tests prove nothing. */
TEST(caught_using_a_buffer_that_was_taken_back) { take_back_before_the_answer(0); }

TEST(caught_leaking) {
    OK(gradmesh_release(open_with(NULL)));
    for (int i = 0; i < 10; i++) {
        CHECK(strdup(gradmesh_version()));
    }
}

TEST(caught_reading_an_old_error) {
    FAILS(gradmesh_release(0), HANDLE, "");
    const volatile char *old = gradmesh_last_error();
    FAILS(gradmesh_release(0), HANDLE, "");
    CHECK(old[0] != 1);
}

TEST(servers_choose_one_client_to_initialise) {
    gradmesh_client a = open_with(NULL), b = open_with(NULL), c = open_with(NULL);
    gradmesh_call waiting, cancelled;
    gradmesh_param w;
    int32_t chosen, second = 9, third = 9;
    OK(gradmesh_begin_init(a, &chosen, NULL));
    OK(gradmesh_begin_init(c, &third, &cancelled));
    OK(gradmesh_begin_init(b, &second, &waiting));
    CHECK(chosen == 1 && gradmesh_wait(waiting, 20) == GRADMESH_PENDING);
    FAILS(gradmesh_cancel(cancelled), CANCELLED, "begin init");
    OK(gradmesh_release(a));
    OK(gradmesh_wait(waiting, GRADMESH_FOREVER));
    CHECK(second == 1 && third == 0);
    OK(gradmesh_begin_init(c, &third, &waiting));
    tensor_of(b, "w", 1, SGD);
    OK(gradmesh_finish_init(b, NULL));
    OK(gradmesh_wait(waiting, GRADMESH_FOREVER));
    CHECK(third == 0);
    OK(gradmesh_find(c, "w", &w, NULL));
    OK(gradmesh_release(b));
    OK(gradmesh_release(c));
}

TEST(servers_a_refused_call_leaves_the_step_open) {
    gradmesh_client first = open_worker(0), second = open_worker(1);
    float x[] = {1, 2}, y[] = {10, 20};
    gradmesh_buffer a[] = {floats(tensor_of(first, "u", 1, SGD), &x[0], 1), floats(tensor_of(first, "v", 1, SGD), &x[1], 2)};
    /* In the other order, which would deadlock if a call waited for one buffer before it sent the next. */
    gradmesh_buffer b[] = {floats(tensor_of(second, "v", 1, SGD), &y[1], 1), floats(tensor_of(second, "u", 1, SGD), &y[0], 1)};
    gradmesh_call call;
    OK(gradmesh_push_pull(second, b, 2, &call));
    FAILS(gradmesh_push_pull(first, a, 2, NULL), SHAPE, "\"v\"");
    a[1].count = 1;
    OK(gradmesh_push_pull(first, a, 2, NULL));
    OK(gradmesh_wait(call, GRADMESH_FOREVER));
    CHECK(x[0] == -11 && x[1] == -22 && y[0] == -11 && y[1] == -22);

    OK(gradmesh_wait_for_all(first, &call));
    CHECK(gradmesh_wait(call, 20) == GRADMESH_PENDING);
    OK(gradmesh_leave(second, NULL));
    OK(gradmesh_wait(call, GRADMESH_FOREVER));
    OK(gradmesh_release(first));
    OK(gradmesh_release(second));
}

typedef struct {
    pthread_t thread;
    gradmesh_client client;
    gradmesh_param param;
    gradmesh_call call;
    int number;
} job;

static void start(job *j, void *(*run)(void *)) { CHECK(pthread_create(&j->thread, NULL, run, j) == 0); }

static void join(job *j) { CHECK(pthread_join(j->thread, NULL) == 0); }

static void *push_until_released(void *argument) {
    job *j = argument;
    float one = 1;
    gradmesh_buffer b = floats(j->param, &one, 1);
    FAILS(gradmesh_push(j->client, &b, 1, NULL), CLOSED, "released");
    return NULL;
}

static void *wait_until_released(void *argument) {
    FAILS(gradmesh_wait(((job *)argument)->call, GRADMESH_FOREVER), CLOSED, "released");
    return NULL;
}

/* Nothing else could end these calls before the test's own time is up. */
TEST(servers_a_release_ends_calls_that_wait_for_a_worker) {
    gradmesh_client c = open_with("{workers: 2, timeout: 1h}");
    job blocked = {.client = c, .param = tensor_of(c, "w", 1, SGD)}, waiting = {0};
    start(&blocked, push_until_released);
    while (step_of(blocked.param) == 0) {
        sched_yield();
    }
    OK(gradmesh_wait_for_all(c, &waiting.call));
    start(&waiting, wait_until_released);
    OK(gradmesh_release(c));
    join(&blocked);
    join(&waiting);
}

static void *work_until_released(void *argument) {
    job *j = argument;
    gradmesh_status status = GRADMESH_OK;
    for (int i = j->number; status == GRADMESH_OK; i++) {
        float values[64] = {0};
        char digest[GRADMESH_DIGEST_SIZE];
        gradmesh_buffer b = floats(j->param, values, 64);
        gradmesh_param found;
        switch (i % 4) {
        case 0: status = gradmesh_push_pull(j->client, &b, 1, NULL); break;
        case 1: status = gradmesh_digest(j->client, digest, NULL); break;
        case 2: status = gradmesh_find(j->client, "w", &found, NULL); break;
        default:
            if ((status = gradmesh_push(j->client, &b, 1, &j->call)) == GRADMESH_OK) {
                status = gradmesh_wait(j->call, GRADMESH_FOREVER);
            }
        }
    }
    expect(status, status == GRADMESH_ERR_CLOSED ? status : GRADMESH_ERR_HANDLE, "released", __FILE__, __LINE__);
    FAILS(gradmesh_release(j->client), HANDLE, "released");
    return NULL;
}

TEST(a_release_amid_other_threads_calls) {
    for (uint64_t round = 0; round < 30; round++) {
        gradmesh_client c = open_with(NULL);
        gradmesh_param w = tensor_of(c, "w", 64, SGD);
        uint64_t last = step_of(w) + round;
        job jobs[4];
        for (int i = 0; i < 4; i++) {
            jobs[i] = (job){.client = c, .param = w, .number = i};
            start(&jobs[i], work_until_released);
        }
        while (step_of(w) < last) {
            sched_yield();
        }
        OK(gradmesh_release(c));
        for (int i = 0; i < 4; i++) {
            join(&jobs[i]);
        }
    }
}

static void *count_and_fail(void *argument) {
    job *j = argument;
    char name[32];
    gradmesh_param none;
    CHECK(strcmp(gradmesh_last_error(), "") == 0);
    snprintf(name, sizeof name, "missing-%d", j->number);
    FAILS(gradmesh_find(j->client, name, &none, NULL), NOT_FOUND, name);
    for (int i = 0; i < 200; i++) {
        float one = 1;
        gradmesh_buffer b = floats(j->param, &one, 1);
        b.flags = GRADMESH_WITH_RATE, b.rate = 2;
        OK(gradmesh_push(j->client, &b, 1, NULL));
    }
    CHECK(strstr(gradmesh_last_error(), name));
    return NULL;
}

TEST(threads_share_a_client_but_not_their_errors) {
    gradmesh_client c = open_with(NULL);
    float total;
    gradmesh_buffer b = floats(tensor_of(c, "w", 1, SGD), &total, 1);
    job jobs[8];
    for (int i = 0; i < 8; i++) {
        jobs[i] = (job){.client = c, .param = b.param, .number = i};
        start(&jobs[i], count_and_fail);
    }
    for (int i = 0; i < 8; i++) {
        join(&jobs[i]);
    }
    OK(gradmesh_pull(c, &b, 1, NULL));
    CHECK(total == -8 * 200 * 2 && strcmp(gradmesh_last_error(), "") == 0);
    OK(gradmesh_release(c));
}

/* The target is an address where nothing listens. */
TEST(absent_servers_time_out_or_are_given_up) {
    gradmesh_client c;
    gradmesh_call call;
    FAILS(gradmesh_open(target, "{timeout: 5e-2}", &c, NULL), UNAVAILABLE, target);
    OK(gradmesh_open(target, "{timeout: 1h}", &c, &call));
    CHECK(gradmesh_wait(call, 20) == GRADMESH_PENDING);
    FAILS(gradmesh_cancel(call), CANCELLED, "open");
    CHECK(c == 0);
}

/* The server wants the token in the file "token", and mutual TLS. */
TEST(secure_servers_take_files_and_variables) {
#define TLS "tls_ca: ca.pem, tls_cert: cert.pem, tls_key: key.pem"
    gradmesh_client c;
    OK(gradmesh_release(open_with("{token_file: token, " TLS "}")));
    OK(gradmesh_release(open_with("{token: 0123456789012345678901234567890123, " TLS "}")));
    FAILS(gradmesh_open(target, "{token: another-token-of-enough-length, " TLS "}", &c, NULL), DENIED, "token");
    FAILS(gradmesh_open(target, "{token_file: token}", &c, NULL), DENIED, "TLS");
    CHECK(setenv("GRADMESH_TOKEN_FILE", "token", 1) == 0);
    OK(gradmesh_release(open_with("{" TLS "}")));
    CHECK(unsetenv("GRADMESH_TOKEN_FILE") == 0);
    FAILS(gradmesh_open(target, "{" TLS "}", &c, NULL), DENIED, "token");
}
