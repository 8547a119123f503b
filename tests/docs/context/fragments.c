// Compiled, and not run.

#include <ringfold.h>

void compute_something_else(void);

void calls(ringfold_group *group, const float *gradients, float *shard, size_t count) {
    // sample docs/api.md: ringfold_call call
    // sample docs/api.md: ringfold_request *request
}

void on_a_gpu(ringfold_group *group, size_t count) {
    // sample docs/cuda.md: float *gradients
}
