// The driver's race of one training step: the sum of every tensor of a model.

#define _POSIX_C_SOURCE 200809L

#include "common.h"

// The first steps pay for page faults, and for whatever a library learns or caches.
enum { WARM_UP_STEPS = 5, SAMPLES = 15 };

// Each tensor takes up the pattern where the last left it, so that no two are alike.
static void check(int rank, int ranks, const tensor *tensors, size_t count) {
  for (size_t t = 0, at = 0; t < count; t++)
    for (size_t i = 0; i < tensors[t].count; i++)
      tensors[t].data[i] = (float)(rank + 1 + pattern(at++));
  library_step(tensors, count);
  for (size_t t = 0, at = 0; t < count; t++) {
    for (size_t i = 0; i < tensors[t].count; i++) {
      float got = tensors[t].data[i];
      float expected = (float)(ranks * (ranks + 1) / 2 + ranks * pattern(at++));
      if (got != expected) {
        fprintf(stderr, "rank %d, tensor %zu, element %zu: %g, not %g\n", rank, t, i, got, expected);
        fail("wrong result");
      }
    }
  }
}

static double sample(const tensor *tensors, size_t count) {
  for (size_t t = count; t-- > 0;) touch(tensors[t].data, tensors[t].count);
  library_barrier();
  double start = now();
  library_step(tensors, count);
  double seconds = now() - start;
  // Touching would take memory bandwidth, or the core, from a rank that is still timing.
  library_barrier();
  return seconds;
}

void race_step(int rank, int ranks, int allocated, char **sizes, size_t count) {
  tensor *tensors = private_pages(count * sizeof *tensors);
  size_t total = 0;
  for (size_t t = 0; t < count; t++) {
    size_t bytes = strtoull(sizes[t], NULL, 10);
    tensors[t] = (tensor){allocated ? NULL : private_pages(bytes), bytes / sizeof(float)};
    total += bytes;
  }
  library_register(tensors, count);

  double times[SAMPLES];
  check(rank, ranks, tensors, count);
  for (size_t i = 0; i < WARM_UP_STEPS; i++) sample(tensors, count);
  for (size_t i = 0; i < SAMPLES; i++) times[i] = sample(tensors, count);
  // A warm step may take another path than the first did.
  check(rank, ranks, tensors, count);
  report(rank, total, median(times, SAMPLES));
}
