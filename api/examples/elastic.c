/* Averages ResNet-50's gradients at each step, while the job grows, shrinks and loses workers.
 *
 *   cc -std=c99 -O2 api/examples/elastic.c -Iapi/include -Ltarget/release -lringfold \
 *      -Wl,-rpath,"$PWD/target/release" -o elastic
 *   target/release/ringfold run -n 1 --min 1 -- ./elastic
 */
#include <ringfold.h>
#include <stdio.h>
#include <stdlib.h>

enum { STEPS = 15, TENSORS = 161, WEIGHTS = 25557032 };

/* The size that the job takes before each of these steps. */
static const int schedule[STEPS] = {[3] = 2, [6] = 3, [9] = 4, [12] = 1};

/* Tensor i has the values from starts[i] up to starts[i + 1]. */
static size_t starts[TENSORS + 1], tensors;
static float weights[WEIGHTS], gradients[WEIGHTS];
static uint64_t step;

static void tensor(size_t count) {
    starts[tensors + 1] = starts[tensors] + count;
    tensors++;
}

/* A convolution, and the scale and shift of its batch norm. */
static void conv(size_t from, size_t to, size_t side) {
    tensor(to * from * side * side);
    tensor(to);
    tensor(to);
}

static void resnet50(void) {
    const int blocks[] = {3, 4, 6, 3};
    conv(3, 64, 7);
    for (size_t stage = 0, from = 64, width = 64; stage < 4; stage++, width *= 2) {
        for (int block = 0; block < blocks[stage]; block++, from = 4 * width) {
            conv(from, width, 1);
            conv(width, width, 3);
            conv(width, 4 * width, 1);
            if (block == 0) conv(from, 4 * width, 1);
        }
    }
    tensor(1000 * 2048);
    tensor(1000);
}

static void check(ringfold_status status) {
    if (status != RINGFOLD_OK) {
        fprintf(stderr, "%s\n", ringfold_last_error());
        exit(1);
    }
}

/* Makes a change of membership if one is due. Otherwise it takes a step. */
static ringfold_status advance(ringfold_group *group, ringfold_change *change) {
    ringfold_status status = schedule[step] ? ringfold_resize(group, schedule[step], change)
                                            : ringfold_update(group, change);
    if (status != RINGFOLD_OK || change->changed) return status;

    int rank = ringfold_rank(group);
    for (size_t i = 0; i < WEIGHTS; i++) gradients[i] = (float)rank + 1;
    for (size_t i = 0; i < tensors; i++) {
        float *data = gradients + starts[i];
        size_t count = starts[i + 1] - starts[i];
        status = ringfold_allreduce(group, data, data, count, RINGFOLD_F32, RINGFOLD_AVG);
        if (status != RINGFOLD_OK) return status;
    }
    /* Only now does the state change, so a step that fails can be taken again. */
    for (size_t i = 0; i < WEIGHTS; i++) weights[i] -= gradients[i];
    if (rank == 0) printf("step %d: size %d\n", (int)step, ringfold_size(group));
    step++;
    return RINGFOLD_OK;
}

int main(void) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    /* A newcomer builds its model first, so that the others need not wait for that. */
    resnet50();
    ringfold_group *group;
    check(ringfold_init(&group));

    const ringfold_state_part state = {weights, WEIGHTS, RINGFOLD_F32};
    ringfold_change change = {.changed = true};
    while (!ringfold_detached(group) && (change.changed || step < STEPS)) {
        if (change.changed) {
            check(ringfold_sync_state(group, &step, &state, 1, &change));
            change.changed = false;
        } else {
            ringfold_status status = advance(group, &change);
            check(status == RINGFOLD_PEER_LOST ? ringfold_recover(group, &change) : status);
        }
    }
    if (ringfold_rank(group) == 0 && !ringfold_detached(group)) {
        printf("%zu tensors, %zu weights, the last of them %g\n", tensors, starts[tensors],
               weights[WEIGHTS - 1]);
    }
    check(ringfold_finalize(group));
    return 0;
}
