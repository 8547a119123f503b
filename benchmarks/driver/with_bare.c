// The bare loops: an f32 sum between two processes that trust each other. They compare no calls,
// notice no faults and only spin, so they show what the machine allows a library.
//
// There is no launcher. The process starts both ranks, on the two CPUs in BARE_CPUS.

#define _GNU_SOURCE

#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "common.h"

enum {
  NOTE_FLOATS = 14,
  SLOT_FLOATS = 8192,
  SLOTS = 4,
  // Between these sizes, either swapping all or splitting the work may be the faster.
  SPLIT_FROM_BYTES = 1 << 10,
  SWAP_UP_TO_BYTES = 16 << 10,
};

// A counter, with room for data in its cache line. Processors fetch lines in pairs.
typedef struct {
  _Alignas(128) _Atomic uint64_t number;
  float data[NOTE_FLOATS];
} note;

typedef struct {
  // Two notes in turn, since a rank can be one exchange ahead.
  note notes[2], filled, reduced;
  _Alignas(4096) float slots[SLOTS][SLOT_FLOATS];
} desk;

static desk *ours, *theirs;
static int rank, shared_file;
// The two ranks' shared buffers, if they have any.
static float *our_buffer, *their_buffer;
static void (*sum)(float *data, size_t count);
// Both ranks count alike.
static uint64_t exchanges, blocks;

static void publish(note *to, uint64_t number) {
  atomic_store_explicit(&to->number, number, memory_order_release);
}

static void spin_until(note *from, uint64_t number) {
  while (atomic_load_explicit(&from->number, memory_order_acquire) < number) continue;
}

static size_t least(size_t a, size_t b) { return a < b ? a : b; }

static void accumulate(float *restrict total, const float *restrict term, size_t count) {
  for (size_t i = 0; i < count; i++) total[i] += term[i];
}

static void equalize(float *restrict left, float *restrict right, size_t count) {
  for (size_t i = 0; i < count; i++) {
    float total = left[i] + right[i];
    left[i] = total;
    right[i] = total;
  }
}

// Returns the peer's note, which lasts until the next exchange.
static const float *exchange(const void *data, size_t bytes) {
  uint64_t number = ++exchanges;
  if (bytes) memcpy(ours->notes[number % 2].data, data, bytes);
  publish(&ours->notes[number % 2], number);
  spin_until(&theirs->notes[number % 2], number);
  return theirs->notes[number % 2].data;
}

static void by_note(float *data, size_t count) {
  accumulate(data, exchange(data, count * sizeof *data), count);
}

static void by_swap(float *data, size_t count) {
  size_t slot = ++blocks % SLOTS;
  memcpy(ours->slots[slot], data, count * sizeof *data);
  library_barrier();
  accumulate(data, theirs->slots[slot], count);
}

typedef struct {
  size_t start, count;
} span;

// The `index`th block of the half that `owner` reduces. It is empty past the end of that half.
static span block(int owner, size_t index, size_t count) {
  size_t middle = count / 2 / LINE_FLOATS * LINE_FLOATS, end = owner ? count : middle;
  size_t start = least((owner ? middle : 0) + index * SLOT_FLOATS, end);
  return (span){start, least(SLOT_FLOATS, end - start)};
}

// A rank lends the peer's half block by block, and the peer leaves the sums in the lent slots.
static void by_lending(float *data, size_t count) {
  size_t lent = 0, added = 0, fetched = 0, total = 0;
  while (block(1, total, count).count) total++;
  while (fetched < total) {
    for (; lent < least(total, added + 2); lent++) {
      span it = block(!rank, lent, count);
      memcpy(ours->slots[(blocks + lent + 1) % SLOTS], data + it.start, it.count * sizeof *data);
      publish(&ours->filled, blocks + lent + 1);
    }
    if (added < total) {
      span it = block(rank, added++, count);
      spin_until(&theirs->filled, blocks + added);
      equalize(data + it.start, theirs->slots[(blocks + added) % SLOTS], it.count);
      publish(&ours->reduced, blocks + added);
    }
    if (added == total || added > fetched + 1) {
      span it = block(!rank, fetched++, count);
      spin_until(&theirs->reduced, blocks + fetched);
      memcpy(data + it.start, ours->slots[(blocks + fetched) % SLOTS], it.count * sizeof *data);
    }
  }
  blocks += total;
}

// Each rank writes the sums of its half into both shared buffers.
static void by_writing(float *data, size_t count) {
  size_t middle = block(1, 0, count).start, start = rank ? middle : 0;
  library_barrier();
  equalize(data + start, their_buffer + start, rank ? count - middle : middle);
  library_barrier();
}

// Each rank writes only its own shared buffer, and copies the peer's sums a block behind.
static void by_reading(float *data, size_t count) {
  library_barrier();
  for (size_t index = 0, more = 1; more; index++) {
    span it = block(rank, index, count);
    more = block(1, index, count).count;
    accumulate(data + it.start, their_buffer + it.start, it.count);
    publish(&ours->reduced, ++blocks);
    if (index == 0) continue;
    it = block(!rank, index - 1, count);
    spin_until(&theirs->reduced, blocks - 1);
    memcpy(data + it.start, their_buffer + it.start, it.count * sizeof *data);
  }
  library_barrier();
}

bool library_choose(collective operation, size_t bytes, int way) {
  if (operation != ALLREDUCE) fail("the bare loops make only an allreduce");
  void (*ways[3])(float *, size_t);
  int count = 0;
  if (bytes <= SWAP_UP_TO_BYTES) ways[count++] = bytes <= sizeof ours->filled.data ? by_note : by_swap;
  if (bytes >= SPLIT_FROM_BYTES) ways[count++] = our_buffer ? by_writing : by_lending;
  if (bytes >= SPLIT_FROM_BYTES && our_buffer) ways[count++] = by_reading;
  if (way < count) sum = ways[way];
  return way < count;
}

static void *map(size_t bytes, int file) {
  int flags = MAP_SHARED | (file < 0 ? MAP_ANONYMOUS : 0);
  void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags, file, 0);
  if (memory == MAP_FAILED) fail("out of memory");
  return memory;
}

// The ranks die with this process, so one that fails cannot leave the other spinning.
static _Noreturn void supervise(void) {
  for (int status; wait(&status) > 0;)
    if (status != 0) fail("a rank failed");
  exit(EXIT_SUCCESS);
}

void library_start(int *own_rank, int *ranks) {
  int cpus[2];
  const char *list = getenv("BARE_CPUS");
  if (!list || sscanf(list, "%d,%d", &cpus[0], &cpus[1]) != 2) fail("expected BARE_CPUS=A,B");
  desk *desks = map(2 * sizeof *desks, -1);
  shared_file = memfd_create("bare", 0);
  for (pid_t child; (child = fork()) != 0;) {
    if (child < 0) fail("cannot fork");
    if (++rank == 2) supervise();
  }
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  cpu_set_t cpu;
  CPU_ZERO(&cpu);
  CPU_SET(cpus[rank], &cpu);
  if (sched_setaffinity(0, sizeof cpu, &cpu) != 0) fail("cannot bind to a CPU");
  ours = &desks[rank];
  theirs = &desks[!rank];
  *own_rank = rank;
  *ranks = 2;
}

void library_stop(void) {}

// Both ranks call it, once, with the same size.
void *library_alloc(size_t bytes) {
  size_t page = (size_t)sysconf(_SC_PAGESIZE), stride = (bytes + page - 1) / page * page;
  if (ftruncate(shared_file, (off_t)(2 * stride)) != 0) fail("out of memory");
  char *both = map(2 * stride, shared_file);
  their_buffer = (float *)(both + (rank ? 0 : stride));
  return our_buffer = (float *)(both + (rank ? stride : 0));
}

void library_sum(void *data, size_t count, element type) {
  (void)type;
  sum(data, count);
}

void library_max(double *data, size_t count) {
  for (size_t i = 0; i < count; i++) {
    double other;
    memcpy(&other, exchange(&data[i], sizeof other), sizeof other);
    if (other > data[i]) data[i] = other;
  }
}

void library_barrier(void) { exchange(NULL, 0); }

// The driver links to these, but `library_choose` lets it reach none of the collectives.
#pragma GCC diagnostic ignored "-Wunused-parameter"
void library_broadcast(float *data, size_t count, int root) { abort(); }
void library_reduce_scatter(const float *input, float *output, size_t part) { abort(); }
void library_all_gather(float *data, size_t part) { abort(); }
void library_all_to_all(const float *input, float *output, size_t part) { abort(); }
void library_register(tensor *tensors, size_t count) { fail("the bare loops make no step"); }
void library_step(const tensor *tensors, size_t count) { abort(); }
