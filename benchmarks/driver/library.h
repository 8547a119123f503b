// What the driver needs from a library under test. Each call succeeds or ends the process.

#ifndef LIBRARY_H
#define LIBRARY_H

#include <stddef.h>

void library_start(int *rank, int *ranks);
void library_stop(void);

// Memory of the kind that the library recommends for collectives.
void *library_alloc(size_t bytes);

// Both reductions work in place.
void library_sum(float *data, size_t count);
void library_max(double *data, size_t count);
void library_broadcast(float *data, size_t count, int root);
void library_barrier(void);

typedef struct {
  float *data;
  size_t count;
} tensor;

// Once, before any step. A tensor with no `data` gets memory that the library recommends for it.
void library_register(tensor *tensors, size_t count);
// Sums each tensor in place. They are handed over last first, as by a backward pass.
void library_step(const tensor *tensors, size_t count);

#endif
