// Checks and times one collective of whichever library it is linked with.
//
//     driver allreduce|broadcast|barrier private|allocated RANKS BYTES...
//     driver step private|allocated RANKS BYTES...
//
// Sizes ascend. For each, rank 0 prints `result BYTES MICROSECONDS`: the median over samples of
// the slowest rank's time for a call. For a step, the sizes are those of a model's tensors, and
// there is one result, for their total. docs/benchmarks.md gives the method.

#define _POSIX_C_SOURCE 200809L

#include <string.h>

#include "common.h"

enum {
  // Shorter calls run in batches: singly, they would measure the clock and the barrier's skew.
  SINGLY_FROM_BYTES = 4096,
  BATCHES = 25,
  SAMPLES_MIN = 5,
  SAMPLES_MAX = 2000,
};

// Each size gets a time, not a number of calls, so that a slow library cannot stall the race.
static const double WARM_UP_SECONDS = 0.005;
static const double TIMED_SECONDS = 0.025;

static enum { ALLREDUCE, BROADCAST, BARRIER } operation;
static int rank, ranks, root;
static float *data;

static void call(size_t count) {
  switch (operation) {
  case ALLREDUCE:
    library_sum(data, count);
    break;
  case BROADCAST:
    library_broadcast(data, count, root);
    // A fixed root could run ahead of the others, and show its throughput as latency.
    root = root + 1 == ranks ? 0 : root + 1;
    break;
  case BARRIER:
    library_barrier();
    break;
  }
}

static void check(size_t count) {
  int holders = operation == ALLREDUCE ? ranks : 1;
  int offset = operation == ALLREDUCE ? ranks * (ranks + 1) / 2 : root + 1;
  for (size_t i = 0; i < count; i++) data[i] = (float)(rank + 1 + pattern(i));
  call(count);
  for (size_t i = 0; i < count; i++) {
    float expected = (float)(offset + holders * pattern(i));
    if (data[i] != expected) {
      fprintf(stderr, "rank %d, element %zu of %zu: %g, not %g\n", rank, i, count, data[i], expected);
      fail("wrong result");
    }
  }
}

// This rank's seconds a call. Repeated sums reach infinity, which adds at full speed.
static double sample(size_t count, size_t calls) {
  if (count * sizeof(float) >= SINGLY_FROM_BYTES) touch(data, count);
  library_barrier();
  double start = now();
  for (size_t i = 0; i < calls; i++) call(count);
  return (now() - start) / (double)calls;
}

// Returns what one call costs with its preparation, the same figure on every rank.
static double warm_up(size_t count, int singly) {
  for (size_t calls = 2;; calls *= 2) {
    double start = now();
    for (size_t i = 0; i < (singly ? calls : 1); i++) sample(count, singly ? 1 : calls);
    double elapsed = now() - start;
    library_max(&elapsed, 1);
    if (elapsed >= WARM_UP_SECONDS) return elapsed / (double)calls;
  }
}

static double median_seconds(size_t count) {
  static double times[SAMPLES_MAX];
  int singly = count * sizeof(float) >= SINGLY_FROM_BYTES;
  // A first pass takes the costs that come once, which would spoil the estimate.
  if (!singly) warm_up(count, singly);
  size_t affordable = (size_t)(TIMED_SECONDS / warm_up(count, singly));
  size_t samples = singly ? affordable : BATCHES;
  size_t calls = singly ? 1 : affordable / BATCHES + (size_t)ranks;
  if (samples < SAMPLES_MIN) samples = SAMPLES_MIN;
  if (samples > SAMPLES_MAX) samples = SAMPLES_MAX;

  for (size_t i = 0; i < samples; i++) times[i] = sample(count, calls);
  return median(times, samples);
}

static void race_sizes(const char *name, int allocated, char **sizes, size_t count) {
  if (strcmp(name, "allreduce") == 0) operation = ALLREDUCE;
  else if (strcmp(name, "broadcast") == 0) operation = BROADCAST;
  else if (strcmp(name, "barrier") == 0) operation = BARRIER;
  else fail("unknown operation");

  size_t capacity = strtoull(sizes[count - 1], NULL, 10) + sizeof(float);
  data = allocated ? library_alloc(capacity) : private_pages(capacity);
  for (size_t i = 0; i < count; i++) {
    size_t bytes = strtoull(sizes[i], NULL, 10);
    check(bytes / sizeof(float));
    report(rank, bytes, median_seconds(bytes / sizeof(float)));
  }
}

int main(int argc, char **argv) {
  if (argc < 5) fail("expected OPERATION BUFFERS RANKS BYTES...");
  int allocated = strcmp(argv[2], "allocated") == 0;
  library_start(&rank, &ranks);
  // Under a launcher that does not suit the library, each process is a very fast job of one.
  if (ranks != atoi(argv[3])) fail("the ranks did not find each other");
  if (strcmp(argv[1], "step") == 0) race_step(rank, ranks, allocated, argv + 4, (size_t)argc - 4);
  else race_sizes(argv[1], allocated, argv + 4, (size_t)argc - 4);
  library_stop();
  return EXIT_SUCCESS;
}
