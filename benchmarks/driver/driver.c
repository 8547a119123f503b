// Checks and times one collective of whichever library it is linked with.
//
//     driver allreduce|broadcast|barrier private|allocated RANKS BYTES...
//
// Sizes ascend. For each, rank 0 prints `result BYTES MICROSECONDS`: the median over samples of
// the slowest rank's time for a call. docs/benchmarks.md gives the method.

#define _POSIX_C_SOURCE 200809L

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "library.h"

enum {
  // Shorter calls run in batches: singly, they would measure the clock and the barrier's skew.
  SINGLY_FROM_BYTES = 4096,
  LINE_FLOATS = 64 / sizeof(float),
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

static _Noreturn void fail(const char *why) {
  fprintf(stderr, "driver: %s\n", why);
  exit(EXIT_FAILURE);
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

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

// Rank r holds (r + 1) + pattern(i). Up to 1024 ranks, sums are exact in any order. The period is
// prime, so that a block in the wrong place shows.
static int pattern(size_t index) { return (int)(index % 8191); }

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
  static unsigned stamp;
  if (count * sizeof(float) >= SINGLY_FROM_BYTES) {
    // As a training step would: take every line back from whichever core read it last.
    float fresh = (float)(++stamp % 1000);
    for (size_t i = 0; i < count; i += LINE_FLOATS) data[i] = fresh;
  }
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

static int ascending(const void *left, const void *right) {
  double a = *(const double *)left, b = *(const double *)right;
  return (a > b) - (a < b);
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
  library_max(times, samples);
  qsort(times, samples, sizeof *times, ascending);
  return times[samples / 2];
}

static void *private_pages(size_t bytes) {
  void *memory;
  if (posix_memalign(&memory, (size_t)sysconf(_SC_PAGESIZE), bytes) != 0) fail("out of memory");
  return memory;
}

int main(int argc, char **argv) {
  if (argc < 5) fail("expected OPERATION BUFFERS RANKS BYTES...");
  if (strcmp(argv[1], "allreduce") == 0) operation = ALLREDUCE;
  else if (strcmp(argv[1], "broadcast") == 0) operation = BROADCAST;
  else if (strcmp(argv[1], "barrier") == 0) operation = BARRIER;
  else fail("unknown operation");

  library_start(&rank, &ranks);
  // Under a launcher that does not suit the library, each process is a very fast job of one.
  if (ranks != atoi(argv[3])) fail("the ranks did not find each other");
  size_t capacity = strtoull(argv[argc - 1], NULL, 10) + sizeof(float);
  data = strcmp(argv[2], "allocated") == 0 ? library_alloc(capacity) : private_pages(capacity);

  for (int i = 4; i < argc; i++) {
    size_t bytes = strtoull(argv[i], NULL, 10);
    check(bytes / sizeof(float));
    double seconds = median_seconds(bytes / sizeof(float));
    if (rank == 0) {
      printf("result %zu %.4f\n", bytes, seconds * 1e6);
      fflush(stdout);
    }
  }
  library_stop();
  return EXIT_SUCCESS;
}
