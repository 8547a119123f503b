// The driver's calls on ringfold.

#include <ringfold.h>
#include <stdio.h>
#include <stdlib.h>

#include "library.h"

static ringfold_group *group;
static ringfold_gradients *set;
static size_t own_rank, size;

static void require(ringfold_status status) {
  if (status != RINGFOLD_OK) {
    fprintf(stderr, "%s\n", ringfold_last_error());
    exit(EXIT_FAILURE);
  }
}

void library_start(int *rank, int *ranks) {
  require(ringfold_init(&group));
  *rank = ringfold_rank(group);
  *ranks = ringfold_size(group);
  own_rank = (size_t)*rank;
  size = (size_t)*ranks;
}

void library_stop(void) {
  require(ringfold_gradients_free(set));
  require(ringfold_finalize(group));
}

void *library_alloc(size_t bytes) {
  void *memory;
  require(ringfold_alloc(group, bytes, &memory));
  return memory;
}

bool library_choose(collective operation, size_t bytes, int way) {
  (void)operation, (void)bytes;
  return way == 0;
}

void library_sum(void *data, size_t count, element type) {
  static const ringfold_dtype DTYPES[] = {
      [F32] = RINGFOLD_F32, [BF16] = RINGFOLD_BF16, [F16] = RINGFOLD_F16};
  require(ringfold_allreduce(group, data, data, count, DTYPES[type], RINGFOLD_SUM));
}

void library_max(double *data, size_t count) {
  require(ringfold_allreduce(group, data, data, count, RINGFOLD_F64, RINGFOLD_MAX));
}

void library_broadcast(float *data, size_t count, int root) {
  require(ringfold_broadcast(group, data, count, RINGFOLD_F32, root));
}

void library_barrier(void) { require(ringfold_barrier(group)); }

static void run(ringfold_operation operation, const float *input, size_t input_count, float *output,
                size_t output_count) {
  ringfold_call call = {
      .struct_size = sizeof call,
      .operation = operation,
      .dtype = RINGFOLD_F32,
      .input = input,
      .input_count = input_count,
      .output = output,
      .output_count = output_count,
  };
  require(ringfold_start(group, &call, NULL));
}

void library_reduce_scatter(const float *input, float *output, size_t part) {
  run(RINGFOLD_REDUCE_SCATTER, input, size * part, output, part);
}

void library_all_gather(float *data, size_t part) {
  run(RINGFOLD_ALL_GATHER, data + own_rank * part, part, data, size * part);
}

void library_all_to_all(const float *input, float *output, size_t part) {
  run(RINGFOLD_ALL_TO_ALL, input, size * part, output, size * part);
}

void library_register(tensor *tensors, size_t count) {
  ringfold_tensor *list = calloc(count, sizeof *list);
  char(*names)[24] = calloc(count, sizeof *names);
  if (!list || !names) abort();
  for (size_t t = 0; t < count; t++) {
    snprintf(names[t], sizeof *names, "%zu", t);
    list[t] = (ringfold_tensor){names[t], tensors[t].count, RINGFOLD_F32};
  }
  require(ringfold_gradients_create(group, list, count, NULL, &set));
  free(names);
  free(list);
  for (size_t t = 0; t < count; t++) {
    void *home;
    require(ringfold_gradients_data(set, t, &home));
    if (!tensors[t].data) tensors[t].data = home;
  }
}

void library_step(const tensor *tensors, size_t count) {
  for (size_t t = count; t-- > 0;) require(ringfold_gradients_ready(set, t, tensors[t].data));
  require(ringfold_gradients_wait_all(set));
}
