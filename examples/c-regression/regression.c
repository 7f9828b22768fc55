/* Linear regression by one or more processes, with the weights on Gradmesh servers. */
#include <gradmesh.h>
#include <stdio.h>
#include <stdlib.h>

enum { FEATURES = 3, BATCH = 32, STEPS = 300 };

static void check(gradmesh_status status) {
    if (status != GRADMESH_OK) {
        fprintf(stderr, "regression: %s\n", gradmesh_last_error());
        exit(1);
    }
}

static float uniform(void) { return 2 * (float)rand() / (float)RAND_MAX - 1; }

/* Stands in for reading an example. */
static float draw(float x[FEATURES]) {
    for (int i = 0; i < FEATURES; i++) {
        x[i] = uniform();
    }
    return 2 * x[0] - 3 * x[1] + 0.5f * x[2] + 4 + 0.01f * uniform();
}

/* One worker is chosen to create the parameters, each with its own optimizer. The others wait. */
static void initialise(gradmesh_client client) {
    const uint64_t features = FEATURES, one = 1;
    gradmesh_param created;
    int32_t chosen;
    check(gradmesh_begin_init(client, &chosen, NULL));
    if (chosen) {
        puts("chosen to initialise");
        check(gradmesh_init_tensor(client, "weights", GRADMESH_FLOAT32, &features, 1, NULL, 0,
                                   "{optimizer: {rule: sgd, lr: 0.1, momentum: 0.9}, reduce: mean}", &created, NULL));
        check(gradmesh_init_tensor(client, "bias", GRADMESH_FLOAT32, &one, 1, NULL, 0,
                                   "{optimizer: {rule: sgd, lr: 0.1}, reduce: mean}", &created, NULL));
        check(gradmesh_finish_init(client, NULL));
    }
}

int main(int argc, char **argv) {
    int rank = 0, workers = 1;
    if (argc != 3 && !(argc == 5 && sscanf(argv[3], "%d", &rank) == 1 && sscanf(argv[4], "%d", &workers) == 1)) {
        fputs("usage: regression HOST:PORT OUT [RANK WORKERS]\n", stderr);
        return 2;
    }
    char options[64];
    snprintf(options, sizeof options, "{rank: %d, workers: %d}", rank, workers);
    gradmesh_client client;
    check(gradmesh_open(argv[1], options, &client, NULL));
    initialise(client);

    float w[FEATURES], w_grad[FEATURES], bias, bias_grad;
    gradmesh_buffer model[] = {
        {.type = GRADMESH_FLOAT32, .in = w_grad, .out = w, .count = FEATURES, .flags = GRADMESH_WITH_WEIGHT, .weight = BATCH},
        {.type = GRADMESH_FLOAT32, .in = &bias_grad, .out = &bias, .count = 1, .flags = GRADMESH_WITH_WEIGHT, .weight = BATCH},
    };
    check(gradmesh_find(client, "weights", &model[0].param, NULL));
    check(gradmesh_find(client, "bias", &model[1].param, NULL));
    check(gradmesh_pull(client, model, 2, NULL));

    srand((unsigned)rank + 1);
    for (int step = 0; step < STEPS; step++) {
        bias_grad = w_grad[0] = w_grad[1] = w_grad[2] = 0;
        for (int n = 0; n < BATCH; n++) {
            float x[FEATURES], error = bias - draw(x);
            for (int i = 0; i < FEATURES; i++) {
                error += w[i] * x[i];
            }
            for (int i = 0; i < FEATURES; i++) {
                w_grad[i] += error * x[i];
            }
            bias_grad += error;
        }
        /* The servers add all workers' gradients, take one step, and answer with the new values. */
        check(gradmesh_push_pull(client, model, 2, NULL));
    }
    printf("weights %.2f %.2f %.2f, bias %.2f\n", w[0], w[1], w[2], bias);

    /* Every worker asks, and the model is written once. */
    char digest[GRADMESH_DIGEST_SIZE];
    check(gradmesh_wait_for_all(client, NULL));
    check(gradmesh_save(client, argv[2], NULL, NULL));
    check(gradmesh_digest(client, digest, NULL));
    printf("saved %s\n", digest);
    check(gradmesh_release(client));
    return 0;
}
