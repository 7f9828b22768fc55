/* Mistakes are errors, and change nothing. */
#include <math.h>
#include <string.h>

#include "harness.h"

typedef gradmesh_status transfer(gradmesh_client, const gradmesh_buffer *, size_t, gradmesh_call *);
static transfer *const transfers[] = {gradmesh_pull, gradmesh_lookup, gradmesh_push, gradmesh_push_pull, gradmesh_set};

TEST(null_pointers) {
    gradmesh_client c = open_with(NULL);
    gradmesh_param w = tensor_of(c, "w", 2, SGD), t = table_of(c, "t", 2, SGD), p = 9;
    gradmesh_call call = 9;
    const uint64_t two = 2;
    float values[2];
    CHECK(strcmp(gradmesh_last_error(), "") == 0 && strcmp(gradmesh_version(), GRADMESH_VERSION) == 0);
    FAILS(gradmesh_open(target, NULL, NULL, &call), INVALID, "client is NULL");
    CHECK(call == 0);
    FAILS(gradmesh_begin_init(c, NULL, NULL), INVALID, "chosen is NULL");
    FAILS(gradmesh_init_tensor(c, NULL, GRADMESH_FLOAT32, &two, 1, NULL, 0, SGD, &p, NULL), INVALID, "name is NULL");
    CHECK(p == 0);
    FAILS(gradmesh_init_tensor(c, "x", GRADMESH_FLOAT32, NULL, 1, NULL, 0, SGD, &p, NULL), INVALID, "shape is NULL");
    FAILS(gradmesh_init_tensor(c, "x", GRADMESH_FLOAT32, &two, 1, NULL, 2, SGD, &p, NULL), INVALID, "values is NULL");
    FAILS(gradmesh_init_tensor(c, "x", GRADMESH_FLOAT32, &two, 1, NULL, 0, SGD, NULL, NULL), INVALID, "param is NULL");
    FAILS(gradmesh_init_tensor(c, "x", GRADMESH_FLOAT32, &two, 1, NULL, 0, NULL, &p, NULL), INVALID, "rule");
    FAILS(gradmesh_init_table(c, NULL, 2, SGD, &p, NULL), INVALID, "name is NULL");
    FAILS(gradmesh_init_table(c, "x", 2, SGD, NULL, NULL), INVALID, "param is NULL");
    FAILS(gradmesh_find(c, NULL, &p, NULL), INVALID, "name is NULL");
    FAILS(gradmesh_find(c, "w", NULL, NULL), INVALID, "param is NULL");
    FAILS(gradmesh_find(c, "x", &p, NULL), NOT_FOUND, "\"x\"");
    FAILS(gradmesh_describe(w, NULL), INVALID, "info is NULL");
    FAILS(gradmesh_save(c, NULL, NULL, NULL), INVALID, "dir is NULL");
    FAILS(gradmesh_load(c, "", NULL), INVALID, "empty");
    FAILS(gradmesh_digest(c, NULL, NULL), INVALID, "digest is NULL");
    FAILS(gradmesh_inspect("x", NULL, NULL), INVALID, "json is NULL");
    FAILS(gradmesh_inspect("x", &(gradmesh_text){.capacity = 1}, NULL), INVALID, "data is NULL");
    for (size_t i = 0; i < LENGTH(transfers); i++) {
        gradmesh_buffer b = floats(w, NULL, 2);
        FAILS(transfers[i](c, NULL, 1, NULL), INVALID, "buffers is NULL");
        call = 9;
        FAILS(transfers[i](c, &b, 1, &call), INVALID, "is NULL");
        CHECK(call == 0);
    }
    gradmesh_buffer b = rows(t, values, 2, NULL, 1);
    FAILS(gradmesh_pull(c, &b, 1, NULL), INVALID, "ids is NULL");
    b = floats(w, values, 2), b.out = NULL;
    FAILS(gradmesh_push_pull(c, &b, 1, NULL), INVALID, "out is NULL");
    OK(gradmesh_release(c));
}

TEST(impossible_parameters) {
    gradmesh_client c = open_with(NULL);
    gradmesh_param p;
    const uint64_t nine[9] = {1, 1, 1, 1, 1, 1, 1, 1, 1}, wraps[] = {1ull << 32, 1ull << 32}, huge = UINT64_MAX;
    const float *one = lend(NULL, sizeof(float));
    FAILS(gradmesh_init_tensor(c, "x", GRADMESH_FLOAT32, nine, 9, NULL, 0, SGD, &p, NULL), SHAPE, "9 dimensions");
    FAILS(gradmesh_init_tensor(c, "x", GRADMESH_FLOAT32, nine, SIZE_MAX, NULL, 0, SGD, &p, NULL), SHAPE, "dimensions");
    FAILS(gradmesh_init_tensor(c, "x", GRADMESH_FLOAT32, nine, 0, NULL, 0, SGD, &p, NULL), SHAPE, "");
    FAILS(gradmesh_init_tensor(c, "x", GRADMESH_FLOAT32, &huge, 1, NULL, 0, SGD, &p, NULL), SHAPE, "18446744073709551615");
    FAILS(gradmesh_init_tensor(c, "x", GRADMESH_FLOAT32, wraps, 2, NULL, 0, SGD, &p, NULL), LIMIT, "");
    FAILS(gradmesh_init_tensor(c, "x", GRADMESH_FLOAT32, nine, 1, one, 2, SGD, &p, NULL), SHAPE, "got 2 values, want 1");
    FAILS(gradmesh_init_tensor(c, "x", GRADMESH_FLOAT32, nine, 1, one, 0, SGD, &p, NULL), SHAPE, "count of 0");
    FAILS(gradmesh_init_tensor(c, "x", GRADMESH_FLOAT32, nine, 1, one, SIZE_MAX / 4 + 2, SGD, &p, NULL), SHAPE, "count");
    FAILS(gradmesh_init_tensor(c, "x", 0, nine, 1, NULL, 0, SGD, &p, NULL), TYPE, "unknown type 0");
    FAILS(gradmesh_init_tensor(c, "x", GRADMESH_INT32, nine, 1, NULL, 0, SGD, &p, NULL), INVALID, "int32");
    FAILS(gradmesh_init_tensor(c, "\xff", GRADMESH_FLOAT32, nine, 1, NULL, 0, SGD, &p, NULL), INVALID, "UTF-8");
    FAILS(gradmesh_init_table(c, "x", 0, SGD, &p, NULL), SHAPE, "");
    FAILS(gradmesh_init_table(c, "x", SIZE_MAX, SGD, &p, NULL), SHAPE, "");
    FAILS(gradmesh_find(c, "x", &p, NULL), NOT_FOUND, "");
    tensor_of(c, "x", 1, SGD);
    FAILS(gradmesh_init_tensor(c, "x", GRADMESH_FLOAT64, nine, 1, NULL, 0, SGD, &p, NULL), TYPE, "float32, not float64");
    FAILS(gradmesh_init_table(c, "x", 1, SGD, &p, NULL), CONFLICT, "it is a tensor");
    OK(gradmesh_release(c));
}

TEST(bad_settings_are_named) {
    const char *options[][2] = {
        {"{sed: 1}", "sed"},
        {"{seed: -1}", "seed: want"},
        {"{seed: 18446744073709551616}", "18446744073709551616"},
        {"{seed: 1, seed: 2}", "seed"},
        {"{lanes: 1.5}", "1.5"},
        {"{lanes: 3}", "lanes is 3"},
        {"{seed: 1", "line 1"},
        {"[1]", "options"},
        {"seed", "options"},
        {"seed: 1\n---\nseed: 2", "one YAML document"},
        {"{timeout: soon}", "timeout is \"soon\""},
        {"{timeout: 0}", "timeout is \"0\""},
        {"{timeout: .inf}", "timeout"},
        {"{exchange_every: -1}", "on_request"},
        {"{max_memory: lots}", "max_memory"},
        {"{consistency: eventual}", "eventual"},
        {"{token: ''}", "token is empty"},
        {"{tls_ca: ''}", "tls_ca is empty"},
        {"tls_ca:", "tls_ca is empty"},
        {"{\"token\": null}", "token is empty"},
        {"{seed: ", "options"},
        {"{token: a, token_file: b}", "both"},
        {"{tls_cert: a}", "together"},
    };
    gradmesh_client c;
    for (size_t i = 0; i < LENGTH(options); i++) {
        FAILS(gradmesh_open(target, options[i][0], &c, NULL), INVALID, options[i][1]);
    }
    FAILS(gradmesh_open(target, "{token_file: missing}", &c, NULL), IO, "missing");
    FAILS(gradmesh_open("127.0.0.1", NULL, &c, NULL), INVALID, "host:port");

    gradmesh_param p;
    const uint64_t one = 1;
    OK(gradmesh_open(NULL, "{max_memory: 1KiB}", &c, NULL));
    FAILS(gradmesh_init_tensor(c, "x", GRADMESH_FLOAT32, &one, 1, NULL, 0, "{rows: 1}", &p, NULL), INVALID, "rows");
    FAILS(gradmesh_init_table(c, "x", 1, "{optimizer: {rule: sgd, rate: 1}}", &p, NULL), INVALID, "rate");
    FAILS(gradmesh_init_table(c, "x", 1, "{optimizer: {rule: sgd, lr: fast}}", &p, NULL), INVALID, "fast");
    FAILS(gradmesh_init_tensor(c, "x", GRADMESH_FLOAT32, &(uint64_t){1000000}, 1, NULL, 0, SGD, &p, NULL), LIMIT, "");
    OK(gradmesh_release(c));
}

/* A bad buffer is refused alone, and behind a good one that then has no effect. */
#define REFUSED(function, change, kind, words)                  \
    do {                                                        \
        gradmesh_buffer both[] = {good, fine}, *b = &both[1];   \
        change;                                                 \
        FAILS(function(c, b, 1, NULL), kind, words);            \
        FAILS(function(c, both, 2, NULL), kind, words);         \
        FAILS(function(c, both, 2, &call), kind, "buffer 1");   \
        CHECK(call == 0 && step_of(good.param) == 0 && step_of(fine.param) == 0 && first == 1); \
    } while (0)

TEST(one_bad_buffer_stops_the_whole_call) {
    gradmesh_client c = open_with(NULL), other = open_with(NULL);
    gradmesh_call call;
    float first = 1, *two = lend(NULL, 2 * sizeof(float)), nan[] = {0, NAN};
    const uint64_t *id = lend(NULL, sizeof *id), beyond = 4;
    gradmesh_buffer good = floats(tensor_of(c, "good", 1, SGD), &first, 1), fine = floats(tensor_of(c, "w", 2, SGD), two, 2);
    gradmesh_param foreign = tensor_of(other, "w", 2, SGD);
    for (size_t i = 0; i < LENGTH(transfers); i++) {
        REFUSED(transfers[i], b->count = 0, SHAPE, "got 0 values, want 2");
        REFUSED(transfers[i], b->count = 1, SHAPE, "got 1 values, want 2");
        REFUSED(transfers[i], b->count = 3, SHAPE, "got 3 values, want 2");
        REFUSED(transfers[i], b->count = SIZE_MAX / 4 + 3, SHAPE, "count"); /* 8 bytes, if it wraps */
        REFUSED(transfers[i], b->type = GRADMESH_INT32, TYPE, "float32, not int32");
        REFUSED(transfers[i], b->type = -1, TYPE, "unknown type -1");
        REFUSED(transfers[i], b->in = b->out = (char *)two - 1, INVALID, "aligned");
        REFUSED(transfers[i], (b->ids = id, b->id_count = 1), INVALID, "a tensor has none");
        REFUSED(transfers[i], b->flags = 4, UNSUPPORTED, "flags 0x4");
        REFUSED(transfers[i], b->reserved[2] = 1, UNSUPPORTED, "reserved");
        REFUSED(transfers[i], b->param = 0, HANDLE, "never a handle");
        REFUSED(transfers[i], b->param = c, HANDLE, "is a client, not a parameter");
        REFUSED(transfers[i], b->param = foreign, HANDLE, "another client's");
        FAILS(transfers[i](c, &good, SIZE_MAX, NULL), SHAPE, "count of buffers");
    }
    REFUSED(gradmesh_push, b->in = nan, NON_FINITE, "NaN");
    REFUSED(gradmesh_set, b->in = nan, NON_FINITE, "NaN");
    REFUSED(gradmesh_push, (b->flags = GRADMESH_WITH_WEIGHT, b->weight = -1), INVALID, "weight is -1");
    REFUSED(gradmesh_push, (b->flags = GRADMESH_WITH_WEIGHT, b->weight = 1e300), NON_FINITE, "weight");
    REFUSED(gradmesh_push_pull, (b->flags = GRADMESH_WITH_RATE, b->rate = -1e-300), INVALID, "rate");
    REFUSED(gradmesh_push, (b->flags = GRADMESH_WITH_RATE, b->rate = NAN), INVALID, "rate");
    REFUSED(gradmesh_push, (b->flags = GRADMESH_WITH_RATE, b->rate = 3.4028235e38), INVALID, "rate"); /* rounds to a float */

    fine = rows(table_of(c, "t", 2, "{optimizer: {rule: sgd}, rows: 4}"), two, 2, id, 1);
    for (size_t i = 0; i < 3; i++) {
        REFUSED(transfers[i], b->ids = &beyond, RANGE, "id 4 in a table of 4 rows");
        REFUSED(transfers[i], b->id_count = 2, SHAPE, "got 2 values, want 4");
        REFUSED(transfers[i], b->id_count = SIZE_MAX / 2 + 2, SHAPE, "count of ids"); /* 2 values, if it wraps */
    }
    REFUSED(gradmesh_push, b->in = nan, NON_FINITE, "NaN");
    REFUSED(gradmesh_push_pull, (void)b, INVALID, "for tensors");
    REFUSED(gradmesh_set, (void)b, INVALID, "for tensors");
    OK(gradmesh_pull(c, &good, 1, NULL));
    CHECK(first == 0);
    OK(gradmesh_release(other));
    OK(gradmesh_release(c));
}

static void is_no_client(gradmesh_handle h) {
    gradmesh_status (*const plain[])(gradmesh_client, gradmesh_call *) = {
        gradmesh_finish_init, gradmesh_flush, gradmesh_exchange, gradmesh_leave, gradmesh_wait_for_all,
    };
    const uint64_t one = 1;
    char digest[GRADMESH_DIGEST_SIZE];
    gradmesh_param p = 9;
    int32_t chosen;
    for (size_t i = 0; i < LENGTH(plain); i++) {
        FAILS(plain[i](h, NULL), HANDLE, "client");
    }
    for (size_t i = 0; i < LENGTH(transfers); i++) {
        FAILS(transfers[i](h, NULL, 0, NULL), HANDLE, "client");
    }
    FAILS(gradmesh_begin_init(h, &chosen, NULL), HANDLE, "client");
    FAILS(gradmesh_init_tensor(h, "w", GRADMESH_FLOAT32, &one, 1, NULL, 0, SGD, &p, NULL), HANDLE, "client");
    FAILS(gradmesh_init_table(h, "t", 1, SGD, &p, NULL), HANDLE, "client");
    FAILS(gradmesh_find(h, "w", &p, NULL), HANDLE, "client");
    FAILS(gradmesh_save(h, "model", NULL, NULL), HANDLE, "client");
    FAILS(gradmesh_load(h, "model", NULL), HANDLE, "client");
    FAILS(gradmesh_digest(h, digest, NULL), HANDLE, "client");
    FAILS(gradmesh_release(h), HANDLE, "client");
}

TEST(stale_and_wrong_handles) {
    gradmesh_client c = open_with(NULL);
    gradmesh_param w = tensor_of(c, "w", 1, SGD);
    gradmesh_param_info info;
    gradmesh_call call;
    OK(gradmesh_flush(c, &call));
    is_no_client(0);
    is_no_client(UINT64_MAX);
    is_no_client(w);
    is_no_client(call);
    FAILS(gradmesh_wait(c, 0), HANDLE, "is a client, not a call");
    FAILS(gradmesh_cancel(w), HANDLE, "is a parameter, not a call");
    FAILS(gradmesh_describe(c, &info), HANDLE, "is a client, not a parameter");
    FAILS(gradmesh_model_describe(c, &(gradmesh_model_info){0}), HANDLE, "is a client, not a model");
    OK(gradmesh_wait(call, INT64_MAX));
    FAILS(gradmesh_wait(call, GRADMESH_FOREVER), HANDLE, "waited for");
    FAILS(gradmesh_cancel(call), HANDLE, "waited for");

    OK(gradmesh_release(c));
    gradmesh_client next = open_with(NULL);
    tensor_of(next, "w", 1, SGD);
    is_no_client(c);
    FAILS(gradmesh_describe(w, &info), HANDLE, "released");
    FAILS(gradmesh_set_priority(w, 1), HANDLE, "released");
    FAILS(gradmesh_finish_init(next, NULL), INVALID, "chosen");
    OK(gradmesh_release(next));
}
