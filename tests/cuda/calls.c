/* Device memory through the C ABI. The program loads the driver only after it has joined. */
#include <dlfcn.h>

#include "../c/check.h"

enum { COUNT = 70001, BYTES = COUNT * sizeof(float) };

static ringfold_group *group;
static int rank;
static void *driver, *stream;
static float host[COUNT];

#define CU(function, ...) REQUIRE(((int (*)())dlsym(driver, #function))(__VA_ARGS__) == 0)

static void start_cuda(void) {
    int count;
    void *context;
    REQUIRE(driver = dlopen("libcuda.so.1", RTLD_NOW));
    CU(cuInit, 0);
    CU(cuDeviceGetCount, &count);
    CU(cuDevicePrimaryCtxRetain, &context, rank % count);
    CU(cuCtxSetCurrent, context);
    CU(cuStreamCreate, &stream, 1 /* non-blocking */);
}

/* Inputs and results are small multiples of one pattern. Both of these work in the stream's order.
 */
static float *fill(float *data, float times) {
    for (size_t i = 0; i < COUNT; i++) host[i] = times * (float)(i + 1);
    CU(cuMemcpyHtoDAsync_v2, data, host, (size_t)BYTES, stream);
    return data;
}

static bool holds(const float *data, float times) {
    CU(cuMemcpyDtoHAsync_v2, host, data, (size_t)BYTES, stream);
    CU(cuStreamSynchronize, stream);
    for (size_t i = 0; i < COUNT; i++)
        if (host[i] != times * (float)(i + 1)) return false;
    return true;
}

static void the_plain_calls_recognise_device_pointers(float *input, float *output) {
    REQUIRE(holds(fill(input, (float)rank + 1), (float)rank + 1));
    REQUIRE_OK(ringfold_allreduce(group, input, output, COUNT, RINGFOLD_F32, RINGFOLD_SUM));
    REQUIRE(holds(output, 6) && holds(input, (float)rank + 1));
    REQUIRE_OK(ringfold_broadcast(group, input, COUNT, RINGFOLD_F32, 2));
    REQUIRE(holds(input, 3));
}

static void a_started_call_keeps_its_place_in_its_stream(float *data) {
    ringfold_request *request;
    ringfold_call call = {
        .struct_size = sizeof call,
        .operation = RINGFOLD_ALLREDUCE,
        .dtype = RINGFOLD_F32,
        .input = data,
        .input_count = COUNT,
        .output = data,
        .output_count = COUNT,
        .op = RINGFOLD_AVG,
        .scale = 4,
        .stream = stream,
    };
    fill(data, (float)rank + 1);
    REQUIRE_OK(ringfold_start(group, &call, &request));
    REQUIRE(holds(data, 8));
    REQUIRE_OK(ringfold_wait(request));
}

static void a_gradient_set_lives_on_the_gpu(float *elsewhere) {
    const ringfold_tensor tensors[] = {{"home", COUNT, RINGFOLD_F32},
                                       {"away", COUNT, RINGFOLD_F32}};
    ringfold_gradients *set;
    void *home;
    REQUIRE_OK(ringfold_gradients_create_device(group, tensors, 2, NULL, &set));
    REQUIRE_OK(ringfold_gradients_data(set, 0, &home));
    REQUIRE_ERROR(ringfold_gradients_ready(set, 1, host), RINGFOLD_INVALID_ARGUMENT, "host memory");
    REQUIRE_ERROR(ringfold_gradients_set_stream(set, 2, stream), RINGFOLD_INVALID_ARGUMENT, "2");
    for (size_t i = 0; i < 2; i++) REQUIRE_OK(ringfold_gradients_set_stream(set, i, stream));
    REQUIRE_OK(ringfold_gradients_ready(set, 1, fill(elsewhere, (float)rank)));
    fill(home, 2 * (float)rank);
    REQUIRE_OK(ringfold_gradients_ready(set, 0, NULL));
    REQUIRE_OK(ringfold_gradients_wait_all(set));
    REQUIRE(holds(elsewhere, 3) && holds(home, 6));
    REQUIRE_OK(ringfold_barrier(group));
    REQUIRE_OK(ringfold_gradients_free(set));
}

static void state_and_published_buffers_can_be_on_the_gpu(float *data) {
    ringfold_state_part part = {.data = data, .count = COUNT, .dtype = RINGFOLD_F32};
    ringfold_change change;
    uint64_t progress = rank == 1, version;
    REQUIRE(holds(fill(data, (float)rank + 1), (float)rank + 1));
    REQUIRE_OK(ringfold_publish(group, "weights", data, COUNT, RINGFOLD_F32, &version));
    REQUIRE_OK(ringfold_sync_state(group, &progress, &part, 1, &change));
    REQUIRE(progress == 1 && holds(data, 2));
    REQUIRE_OK(ringfold_fetch(group, 2, "weights", data, COUNT, RINGFOLD_F32, &version));
    REQUIRE(version == 1 && holds(data, 3));
    REQUIRE_OK(ringfold_barrier(group));
}

int main(void) {
    void *ours, *theirs;
    ringfold_change change;
    group = join();
    rank = ringfold_rank(group);
    REQUIRE_OK(ringfold_allreduce(group, host, host, COUNT, RINGFOLD_F32, RINGFOLD_SUM));
    REQUIRE(!dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD));

    start_cuda();
    CU(cuMemAlloc_v2, &theirs, (size_t)BYTES);
    REQUIRE_ERROR(ringfold_alloc_device(group, (size_t)1 << 44, &ours), RINGFOLD_SYSTEM,
                  "out of memory");
    REQUIRE_OK(ringfold_alloc_device(group, BYTES, &ours));
    REQUIRE(holds(ours, 0));
    the_plain_calls_recognise_device_pointers(theirs, ours);
    a_started_call_keeps_its_place_in_its_stream(theirs);
    a_gradient_set_lives_on_the_gpu(theirs);
    state_and_published_buffers_can_be_on_the_gpu(ours);

    /* A rank may hear of another's mistake before it makes its own. */
    REQUIRE(ringfold_allreduce(group, host, ours, COUNT, RINGFOLD_F32, RINGFOLD_SUM) !=
            RINGFOLD_OK);
    REQUIRE(strstr(ringfold_last_error(), "the input is in host memory, but the output is on GPU"));
    REQUIRE_OK(ringfold_recover(group, &change));
    the_plain_calls_recognise_device_pointers(ours, theirs);

    REQUIRE_OK(ringfold_finalize(group));
    REQUIRE_ERROR(ringfold_free(theirs), RINGFOLD_INVALID_ARGUMENT, "ringfold_alloc");
    REQUIRE_OK(ringfold_free(ours));
    puts("all cases passed");
    return 0;
}
