/* Trains with a gradient set, whose exchange overlaps the backward pass.
 *
 *   cc -std=c99 api/examples/gradients.c -Iapi/include -Ltarget/release -lringfold \
 *      -Wl,-rpath,"$PWD/target/release" -o gradients
 *   target/release/ringfold run -n 4 -- ./gradients
 */
#include <ringfold.h>
#include <stdio.h>
#include <stdlib.h>

enum { LAYERS = 3 };

static const ringfold_tensor tensors[LAYERS] = {
    {"embedding", 1 << 20, RINGFOLD_F32},
    {"hidden", 4096, RINGFOLD_F32},
    {"bias", 64, RINGFOLD_F32},
};

static void check(ringfold_status status) {
    if (status != RINGFOLD_OK) {
        fprintf(stderr, "%s\n", ringfold_last_error());
        exit(1);
    }
}

int main(void) {
    ringfold_group *group;
    check(ringfold_init(&group));
    int rank = ringfold_rank(group);

    ringfold_gradients *set;
    ringfold_gradient_options options = {.struct_size = sizeof options, .average = true};
    check(ringfold_gradients_create(group, tensors, LAYERS, &options, &set));
    float *weights[LAYERS], *gradients[LAYERS];
    for (int layer = 0; layer < LAYERS; layer++) {
        void *data;
        check(ringfold_gradients_data(set, layer, &data));
        gradients[layer] = data;
        weights[layer] = calloc(tensors[layer].count, sizeof(float));
        if (!weights[layer]) return 1;
    }

    for (int step = 0; step < 10; step++) {
        /* Each gradient is computed in the fused buffer, and can travel while the next one is. */
        for (int layer = LAYERS - 1; layer >= 0; layer--) {
            for (size_t i = 0; i < tensors[layer].count; i++) gradients[layer][i] = (float)rank;
            check(ringfold_gradients_ready(set, layer, NULL));
        }
        /* Each layer is updated as soon as its result is there. */
        for (int layer = LAYERS - 1; layer >= 0; layer--) {
            check(ringfold_gradients_wait(set, layer));
            for (size_t i = 0; i < tensors[layer].count; i++)
                weights[layer][i] -= 0.5f * gradients[layer][i];
        }
    }
    printf("rank %d of %d: weight %g\n", rank, ringfold_size(group), weights[0][0]);

    for (int layer = 0; layer < LAYERS; layer++) free(weights[layer]);
    check(ringfold_gradients_free(set));
    check(ringfold_finalize(group));
    return 0;
}
