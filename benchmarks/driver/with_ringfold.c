// The driver's calls on ringfold.

#include <ringfold.h>
#include <stdio.h>
#include <stdlib.h>

#include "library.h"

static ringfold_group *group;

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
}

void library_stop(void) { require(ringfold_finalize(group)); }

void *library_alloc(size_t bytes) {
  void *memory;
  require(ringfold_alloc(group, bytes, &memory));
  return memory;
}

void library_sum(float *data, size_t count) {
  require(ringfold_allreduce(group, data, data, count, RINGFOLD_F32, RINGFOLD_SUM));
}

void library_max(double *data, size_t count) {
  require(ringfold_allreduce(group, data, data, count, RINGFOLD_F64, RINGFOLD_MAX));
}

void library_broadcast(float *data, size_t count, int root) {
  require(ringfold_broadcast(group, data, count, RINGFOLD_F32, root));
}

void library_barrier(void) { require(ringfold_barrier(group)); }
