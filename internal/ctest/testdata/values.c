/* What goes in comes out. */
#include <stdio.h>
#include <string.h>

#include "harness.h"

/* Ends a call that was started if `started` is not NULL. */
static gradmesh_status finish(gradmesh_status status, const gradmesh_call *started) {
    return status == GRADMESH_OK && started ? gradmesh_wait(*started, GRADMESH_FOREVER) : status;
}

/* The values are ones that no other of the six types holds. */
#define ROUND_TRIP(T, TYPE, big, increment)                                                                       \
    do {                                                                                                          \
        const uint64_t shape[] = {1, 3};                                                                          \
        const T first[] = {big, 0, 1}, more[] = {increment, 2, 3};                                                \
        T *in = lend(first, sizeof first), *grad = lend(more, sizeof more), *out = lend(NULL, sizeof first);      \
        gradmesh_param p, found;                                                                                  \
        gradmesh_param_info info;                                                                                 \
        OK(finish(gradmesh_init_tensor(c, #T, TYPE, shape, 2, in, 3, "optimizer: {rule: add}", &p, call), call)); \
        take_back(in, sizeof first);                                                                              \
        gradmesh_buffer b = {.param = p, .type = TYPE, .in = grad, .out = out, .count = 3};                       \
        OK(finish(gradmesh_push(c, &b, 1, call), call));                                                          \
        OK(finish(gradmesh_pull(c, &b, 1, call), call));                                                          \
        CHECK(out[0] == (T)((big) + (increment)) && out[1] == 2 && out[2] == 4);                                  \
        OK(finish(gradmesh_set(c, &b, 1, call), call));                                                           \
        OK(finish(gradmesh_push_pull(c, &b, 1, call), call));                                                     \
        CHECK(out[0] == (T)(2 * (increment)) && out[1] == 4 && out[2] == 6 && grad[2] == 3);                      \
        take_back(grad, sizeof more);                                                                             \
        take_back(out, sizeof first);                                                                             \
        OK(finish(gradmesh_find(c, #T, &found, call), call));                                                     \
        OK(gradmesh_describe(found, &info));                                                                      \
        CHECK(found == p && info.kind == GRADMESH_TENSOR && info.type == TYPE && info.step == 2);                 \
        CHECK(info.ndim == 2 && info.shape[0] == 1 && info.shape[1] == 3 && info.shape[2] == 0);                  \
    } while (0)

static void all_types(gradmesh_call *call) {
    gradmesh_client c;
    OK(finish(gradmesh_open(target, NULL, &c, call), call));
    ROUND_TRIP(float, GRADMESH_FLOAT32, 0.1f, 0.25f);
    ROUND_TRIP(double, GRADMESH_FLOAT64, 1e300, 1e290);
    ROUND_TRIP(int32_t, GRADMESH_INT32, INT32_MIN, 7);
    ROUND_TRIP(uint32_t, GRADMESH_UINT32, UINT32_MAX, 7u);
    ROUND_TRIP(int64_t, GRADMESH_INT64, INT64_MIN, 7);
    ROUND_TRIP(uint64_t, GRADMESH_UINT64, UINT64_MAX - 8, 7u);
    OK(gradmesh_release(c));
}

TEST(all_types_blocking) { all_types(NULL); }

TEST(all_types_started) {
    gradmesh_call call;
    all_types(&call);
}

TEST(tensors_and_tables_in_one_call) {
    gradmesh_client c = open_with("{\"seed\": 18446744073709551615, \"timeout\": \"2m\"}");
    gradmesh_param w = tensor_of(c, "w", 2, "{optimizer: {rule: sgd, lr: 1e-0}, reduce: mean}");
    gradmesh_param t = table_of(c, "t", 1, "optimizer: {rule: sgd, lr: 1}\ninit: {kind: constant, value: 10}");
    gradmesh_param bounded = table_of(c, "bounded", 2, "{optimizer: {formula: 'w += g'}, rows: 5}");
    const uint64_t ids[] = {UINT64_MAX, 0, UINT64_MAX}, read[] = {0, 5, UINT64_MAX};
    float dense[] = {8, 16}, sparse[] = {1, 2, 3};
    /* An empty array may have any address. */
    gradmesh_buffer b[] = {floats(w, dense, 2), rows(t, sparse, 3, ids, 3), rows(bounded, (float *)4, 0, (uint64_t *)8, 0)};
    b[0].flags = GRADMESH_WITH_WEIGHT | GRADMESH_WITH_RATE, b[0].weight = 4, b[0].rate = 0.5;
    OK(gradmesh_set_priority(t, 1));
    OK(gradmesh_push(c, b, 3, NULL));
    b[0].rate = 0, b[1].rate = 1e9; /* which has no flag */
    OK(gradmesh_push(c, b, 3, NULL));
    OK(gradmesh_push(c, (gradmesh_buffer *)8, 0, NULL));

    b[1].ids = read;
    OK(gradmesh_pull(c, b, 3, NULL));
    CHECK(dense[0] == -1 && dense[1] == -2 && sparse[0] == 6 && sparse[1] == 10 && sparse[2] == 2);
    OK(gradmesh_lookup(c, b, 3, NULL));
    CHECK(dense[0] == -1 && sparse[0] == 6 && sparse[1] == 0);
    sparse[1] = 1;
    OK(gradmesh_lookup(c, &b[1], 1, NULL));
    CHECK(sparse[1] == 0);

    gradmesh_param_info info;
    OK(gradmesh_describe(bounded, &info));
    CHECK(info.kind == GRADMESH_TABLE && info.ndim == 2 && info.shape[0] == 5 && info.shape[1] == 2 && info.step == 2);
    OK(gradmesh_release(c));
}

TEST(local_steps_wait_for_the_exchange) {
    gradmesh_client c = open_with("{exchange_every: on_request}");
    float grad = 3, value;
    const uint64_t id = 1;
    gradmesh_buffer push = rows(table_of(c, "t", 1, SGD), &grad, 1, &id, 1), pull = rows(push.param, &value, 1, &id, 1);
    OK(gradmesh_push(c, &push, 1, NULL));
    OK(gradmesh_pull(c, &pull, 1, NULL));
    CHECK(value == 0);
    OK(gradmesh_exchange(c, NULL));
    OK(gradmesh_pull(c, &pull, 1, NULL));
    CHECK(value == -3);
    OK(gradmesh_release(c));
}

TEST(a_saved_model_loads_and_tells_its_meta) {
    gradmesh_client c = open_with(NULL), again;
    char digest[GRADMESH_DIGEST_SIZE], loaded[GRADMESH_DIGEST_SIZE];
    tensor_of(c, "w", 100, "{optimizer: {rule: adam}, init: {kind: normal, std: 1}}");
    OK(gradmesh_save(c, "mod\xc3\xa8le", "{\"epoch\": 3}", NULL));
    OK(gradmesh_digest(c, digest, NULL));
    OK(gradmesh_open("", "", &again, NULL));
    OK(gradmesh_load(again, "mod\xc3\xa8le", NULL));
    OK(gradmesh_digest(again, loaded, NULL));
    CHECK(strlen(digest) == 64 && strcmp(digest, loaded) == 0);

    gradmesh_text json = {0};
    FAILS(gradmesh_inspect("mod\xc3\xa8le", &json, NULL), SHAPE, "capacity");
    json.capacity = json.length, json.data = lend(NULL, json.capacity);
    FAILS(gradmesh_inspect("mod\xc3\xa8le", &json, NULL), SHAPE, "capacity");
    json.capacity++, json.data = lend(NULL, json.capacity);
    OK(gradmesh_inspect("mod\xc3\xa8le", &json, NULL));
    CHECK(strlen(json.data) == json.length && strstr(json.data, digest) && strstr(json.data, "\"meta\":{\"epoch\":3}"));

    FAILS(gradmesh_save(c, "mod\xc3\xa8le/manifest.json/below", NULL, NULL), IO, "manifest.json");
    FAILS(gradmesh_save(c, "other", "{", NULL), INVALID, "meta");
    FAILS(gradmesh_load(again, "nothing", NULL), NOT_FOUND, "nothing");
    FAILS(gradmesh_load(again, "mod\xc3\xa8le", NULL), CONFLICT, "\"w\"");
    FILE *manifest = fopen("mod\xc3\xa8le/manifest.json", "r+");
    CHECK(manifest && fseek(manifest, 100, SEEK_SET) == 0 && fputc('#', manifest) != EOF && fclose(manifest) == 0);
    FAILS(gradmesh_inspect("mod\xc3\xa8le", &json, NULL), CORRUPT, "manifest.json");
    OK(gradmesh_release(again));
    OK(gradmesh_release(c));
}
