// What the driver's two kinds of race share.

#ifndef COMMON_H
#define COMMON_H

#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "library.h"

enum { LINE_FLOATS = 64 / sizeof(float), PERIOD = 8191 };

// Checks and times the exchange of tensors with these sizes in bytes, and prints the result.
void race_step(int rank, int ranks, int allocated, char **sizes, size_t count);

static inline _Noreturn void fail(const char *why) {
  fprintf(stderr, "driver: %s\n", why);
  exit(EXIT_FAILURE);
}

static inline double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

// Rank r holds (r + 1) + pattern(i). Up to 1024 ranks, sums are exact in any order. The period is
// prime, so that a block in the wrong place shows.
static inline int pattern(size_t index) { return (int)(index % PERIOD); }

// As a training step would: takes every line back from whichever core read it last.
static inline void touch(float *data, size_t count) {
  static unsigned stamp;
  float fresh = (float)(++stamp % 1000);
  for (size_t i = 0; i < count; i += LINE_FLOATS) data[i] = fresh;
}

static inline int ascending(const void *left, const void *right) {
  double a = *(const double *)left, b = *(const double *)right;
  return (a > b) - (a < b);
}

// Over the samples, of the slowest rank in each.
static inline double median(double *times, size_t samples) {
  library_max(times, samples);
  qsort(times, samples, sizeof *times, ascending);
  return times[samples / 2];
}

static inline void *private_pages(size_t bytes) {
  void *memory;
  if (posix_memalign(&memory, (size_t)sysconf(_SC_PAGESIZE), bytes) != 0) fail("out of memory");
  return memory;
}

static inline void report(int rank, size_t bytes, double seconds) {
  if (rank == 0) {
    printf("result %zu %.4f\n", bytes, seconds * 1e6);
    fflush(stdout);
  }
}

#endif
