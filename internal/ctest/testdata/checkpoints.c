/* Checkpoints, and servers that come and go. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "harness.h"

static gradmesh_status descend(gradmesh_client c, gradmesh_param w, gradmesh_call *call) {
    static float grad = -1;
    gradmesh_buffer b = floats(w, &grad, 1);
    return gradmesh_push(c, &b, 1, call);
}

static float value_of(gradmesh_client c, gradmesh_param w) {
    float value;
    gradmesh_buffer b = floats(w, &value, 1);
    OK(gradmesh_pull(c, &b, 1, NULL));
    return value;
}

TEST(alone_a_store_starts_from_its_checkpoint) {
    char data[32];
    gradmesh_text meta = {data, sizeof data, 0}, none = {NULL, 0, 0};
    uint64_t step;
    gradmesh_call call;
    gradmesh_client c = open_with("{checkpoint_dir: checkpoints, keep_checkpoints: 1}");
    gradmesh_param w = tensor_of(c, "w", 1, SGD);
    FAILS(gradmesh_restored(c, &step, &meta), NOT_FOUND, "did not start from a checkpoint");
    FAILS(gradmesh_rolled_back(c, &step, &meta), NOT_FOUND, "GRADMESH_ERR_ROLLED_BACK");
    FAILS(gradmesh_checkpoint(c, "{", NULL), INVALID, "meta");
    OK(descend(c, w, NULL));
    OK(gradmesh_checkpoint(c, "{\"epoch\": 1}", &call));
    OK(descend(c, w, NULL));
    OK(gradmesh_wait(call, GRADMESH_FOREVER));
    OK(gradmesh_release(c));

    FAILS(gradmesh_open(target, "{checkpoint_dir: checkpoints, resume_from: nothing}", &c, NULL), NOT_FOUND, "nothing");
    c = open_with("{checkpoint_dir: checkpoints}");
    FAILS(gradmesh_restored(c, NULL, &meta), INVALID, "step is NULL");
    FAILS(gradmesh_restored(c, &step, &none), SHAPE, "capacity of 12");
    OK(gradmesh_restored(c, &step, NULL));
    OK(gradmesh_restored(c, &step, &meta));
    CHECK(step == 1 && strcmp(data, "{\"epoch\":1}") == 0 && value_of(c, tensor_of(c, "w", 1, SGD)) == 1);
    OK(gradmesh_release(c));
}

/* cluster_test.go acts on the file, and then removes it. */
static void ask_for(const char *event) {
    CHECK(fclose(fopen(event, "w")) == 0);
    while (access(event, F_OK) == 0) usleep(10000);
}

TEST(cluster_is_followed_through_a_drain_and_a_loss) {
    char data[32];
    gradmesh_text meta = {data, sizeof data, 0};
    uint64_t step;
    gradmesh_call call;
    gradmesh_client c = open_with("");
    gradmesh_param w = tensor_of(c, "w", 1, SGD);
    OK(descend(c, w, NULL));
    ask_for("drain");
    OK(descend(c, w, NULL));
    CHECK(value_of(c, w) == 2);
    OK(gradmesh_checkpoint(c, "[\"two\"]", NULL));
    OK(descend(c, w, NULL));

    ask_for("kill");
    OK(descend(c, w, &call));
    FAILS(gradmesh_wait(call, GRADMESH_FOREVER), ROLLED_BACK, "after step 2");
    OK(gradmesh_rolled_back(c, &step, &meta));
    CHECK(step == 2 && strcmp(data, "[\"two\"]") == 0 && step_of(w) == 2);
    OK(descend(c, w, NULL));
    CHECK(value_of(c, w) == 3);
    OK(gradmesh_release(c));
}
