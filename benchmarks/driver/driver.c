// Checks and times one collective of whichever library it is linked with.
//
//     driver OPERATION[:bf16|:f16] private|allocated RANKS BYTES...
//     driver step private|allocated RANKS BYTES...
//
// Sizes ascend, and are those of a whole buffer, with every rank's part if it has parts.
// For each, rank 0 prints `result BYTES MICROSECONDS`: the median over samples of the slowest
// rank's time for a call. For a step, the sizes are those of a model's tensors, and there is one
// result, for their total. docs/benchmarks.md gives the method.

#define _POSIX_C_SOURCE 200809L

#include <math.h>
#include <string.h>

#include "common.h"
#include "values.h"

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

static const char *const NAMES[] = {
    [ALLREDUCE] = "allreduce",           [BROADCAST] = "broadcast",   [BARRIER] = "barrier",
    [REDUCE_SCATTER] = "reduce-scatter", [ALL_GATHER] = "all-gather", [ALL_TO_ALL] = "all-to-all",
};

static collective operation;
static element type;
static int rank, ranks, root;
// `output` is null for a call that works in place.
static float *data, *output;
// Of the size in hand: the elements of `data`, of one rank's part of it, and of `output`.
static size_t count, part, output_count;
static bool singly;

static void call(void) {
  switch (operation) {
  case ALLREDUCE:
    library_sum(data, count, type);
    break;
  case BROADCAST:
    library_broadcast(data, count, root);
    // A fixed root could run ahead of the others, and show its throughput as latency.
    root = root + 1 == ranks ? 0 : root + 1;
    break;
  case BARRIER:
    library_barrier();
    break;
  case REDUCE_SCATTER:
    library_reduce_scatter(data, output, part);
    break;
  case ALL_GATHER:
    library_all_gather(data, part);
    break;
  case ALL_TO_ALL:
    library_all_to_all(data, output, part);
    break;
  }
}

// One rank comes late. The ranks may have different clocks, so each sees for itself that it waited.
static void check_barrier(void) {
  static const double LATE_SECONDS = 0.002;
  double start = now(), ignored = 0;
  library_max(&ignored, 1);
  if (rank == root) nanosleep(&(struct timespec){.tv_nsec = (long)(LATE_SECONDS * 1e9)}, NULL);
  call();
  if (now() - start < LATE_SECONDS) fail("a rank left the barrier before another had come");
  root = (root + 1) % ranks;
}

static void check(void) {
  if (operation == BARRIER) {
    check_barrier();
    return;
  }
  // Each check starts elsewhere in the pattern, so that a stale result is a wrong one.
  static size_t first;
  size_t own = ++first + (size_t)rank * part;
  holders everyone = {0, ranks}, sender = {root, 1};
  fill(data, count, type, (holders){rank, 1}, first);
  if (output) memset(output, 0, output_count * sizeof *output);
  call();
  if (operation == ALLREDUCE) expect(data, count, type, everyone, first);
  if (operation == BROADCAST) expect(data, count, type, sender, first);
  if (operation == REDUCE_SCATTER) expect(output, part, type, everyone, own);
  for (int from = 0; from < ranks; from++) {
    size_t at = (size_t)from * part;
    if (operation == ALL_GATHER) expect(data + at, part, type, (holders){from, 1}, first + at);
    if (operation == ALL_TO_ALL) expect(output + at, part, type, (holders){from, 1}, own);
  }
}

// This rank's seconds a call. Repeated sums reach infinity, which adds at full speed.
static double sample(size_t calls) {
  if (singly) touch(data, count * width(type) / sizeof(float));
  if (singly && output) touch(output, output_count);
  library_barrier();
  double start = now();
  for (size_t i = 0; i < calls; i++) call();
  double seconds = (now() - start) / (double)calls;
  // Touching would take memory bandwidth, or the core, from a rank that is still timing.
  if (singly) library_barrier();
  return seconds;
}

// Returns what one call costs with its preparation, the same figure on every rank.
static double warm_up(void) {
  for (size_t calls = 2;; calls *= 2) {
    double start = now();
    for (size_t i = 0; i < (singly ? calls : 1); i++) sample(singly ? 1 : calls);
    double elapsed = now() - start;
    library_max(&elapsed, 1);
    if (elapsed >= WARM_UP_SECONDS) return elapsed / (double)calls;
  }
}

static double median_seconds(void) {
  static double times[SAMPLES_MAX];
  // A first pass takes the costs that come once, which would spoil the estimate.
  if (!singly) warm_up();
  size_t affordable = (size_t)(TIMED_SECONDS / warm_up());
  size_t samples = singly ? affordable : BATCHES;
  size_t calls = singly ? 1 : affordable / BATCHES + (size_t)ranks;
  if (samples < SAMPLES_MIN) samples = SAMPLES_MIN;
  if (samples > SAMPLES_MAX) samples = SAMPLES_MAX;

  for (size_t i = 0; i < samples; i++) times[i] = sample(calls);
  return median(times, samples);
}

static double fastest_way(size_t bytes) {
  count = bytes / width(type);
  part = count / (size_t)ranks;
  output_count = operation == REDUCE_SCATTER ? part : count;
  singly = bytes >= SINGLY_FROM_BYTES;
  double best = INFINITY;
  for (int way = 0; library_choose(operation, bytes, way); way++) {
    check();
    double seconds = median_seconds();
    // A warm call may take another path than the first did.
    check();
    if (seconds < best) best = seconds;
  }
  return best;
}

static void race_sizes(char *job, int allocated, char **sizes, size_t sizes_count) {
  const char *name = strtok(job, ":"), *half = strtok(NULL, ":");
  while (!name || strcmp(name, NAMES[operation]) != 0)
    if (++operation > ALL_TO_ALL) fail("unknown operation");
  if (half) type = strcmp(half, "bf16") == 0 ? BF16 : F16;

  void *(*obtain)(size_t) = allocated ? library_alloc : private_pages;
  size_t capacity = strtoull(sizes[sizes_count - 1], NULL, 10) + sizeof(float);
  data = obtain(capacity);
  if (operation == REDUCE_SCATTER || operation == ALL_TO_ALL) output = obtain(capacity);
  for (size_t i = 0; i < sizes_count; i++) {
    size_t bytes = strtoull(sizes[i], NULL, 10);
    report(rank, bytes, fastest_way(bytes));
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
