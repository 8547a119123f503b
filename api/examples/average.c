/* Averages a gradient over the ranks.
 *
 *   cc -std=c99 api/examples/average.c -Iapi/include -Ltarget/release -lringfold \
 *      -Wl,-rpath,"$PWD/target/release" -o average
 *   target/release/ringfold run -n 4 -- ./average
 */
#include <ringfold.h>
#include <stdio.h>
#include <stdlib.h>

enum { COUNT = 1000 };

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

    /* Every rank starts from the weights of rank 0. */
    float weights[COUNT];
    for (int i = 0; i < COUNT; i++) weights[i] = (float)rank + 1;
    check(ringfold_broadcast(group, weights, COUNT, RINGFOLD_F32, 0));

    /* Any memory will do. Memory from ringfold_alloc is reduced with no copy. */
    void *memory;
    check(ringfold_alloc(group, sizeof weights, &memory));
    float *gradients = (float *)memory;
    for (int i = 0; i < COUNT; i++) gradients[i] = (float)rank;
    check(ringfold_allreduce(group, gradients, gradients, COUNT, RINGFOLD_F32, RINGFOLD_AVG));

    check(ringfold_barrier(group));
    printf("rank %d of %d: weight %g, mean gradient %g\n", rank, ringfold_size(group), weights[0],
           gradients[0]);
    check(ringfold_free(gradients));
    check(ringfold_finalize(group));
    return 0;
}
