// What the driver needs from a library under test. Each call succeeds or ends the process.

#ifndef LIBRARY_H
#define LIBRARY_H

#include <stdbool.h>
#include <stddef.h>

typedef enum { ALLREDUCE, BROADCAST, BARRIER, REDUCE_SCATTER, ALL_GATHER, ALL_TO_ALL } collective;
typedef enum { F32, BF16, F16 } element;

void library_start(int *rank, int *ranks);
void library_stop(void);

// Memory of the kind that the library recommends for collectives.
void *library_alloc(size_t bytes);

// A library may have several ways to do one job, numbered from 0, and the fastest counts. This
// selects one for later calls on so many bytes, or returns false if there is no such way.
bool library_choose(collective operation, size_t bytes, int way);

// Both reductions work in place. Only ringfold has other types than F32.
void library_sum(void *data, size_t count, element type);
void library_max(double *data, size_t count);
void library_broadcast(float *data, size_t count, int root);
void library_barrier(void);

// `part` is the count of each rank's part. In an all-gather, ours is already in its place.
void library_reduce_scatter(const float *input, float *output, size_t part);
void library_all_gather(float *data, size_t part);
void library_all_to_all(const float *input, float *output, size_t part);

typedef struct {
  float *data;
  size_t count;
} tensor;

// Once, before any step. A tensor with no `data` gets memory that the library recommends for it.
void library_register(tensor *tensors, size_t count);
// Sums each tensor in place. They are handed over last first, as by a backward pass.
void library_step(const tensor *tensors, size_t count);

#endif
