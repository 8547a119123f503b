// Makes warm calls between two processes, such that rank 0 never waits: rank 1 enters each call
// first, and is held in its wait, with its message sent, until rank 0 has been through the call.
//
//     calls allreduce|barrier COUNT
//
// This process is rank 0. It marks the calls to be counted, for callgrind and for strace.

#define _GNU_SOURCE

#include <dlfcn.h>
#include <ringfold.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

enum {
  WARM_UP_CALLS = 64,
  // Only a call that is waiting reads the clock so often.
  READINGS_OF_A_WAIT = 16,
};

static ringfold_group *group;
static int rank, other = STDIN_FILENO;
static int (*real_clock)(clockid_t, struct timespec *);
// While this is above 0, the thread's time stands still, so that its call cannot go to sleep.
static _Thread_local int readings_left;
static struct timespec frozen;

static void require(bool holds, const char *why) {
  if (holds) return;
  fprintf(stderr, "rank %d: %s\n", rank, why);
  exit(EXIT_FAILURE);
}

static void succeed(ringfold_status status) {
  if (status != RINGFOLD_OK) require(false, ringfold_last_error());
}

static void give_turn(void) { require(write(other, "", 1) == 1, "the other rank has gone"); }
static void await_turn(void) { require(read(other, &(char){0}, 1) == 1, "the other rank has gone"); }

// Takes the place of the C library's, for ringfold too.
int clock_gettime(clockid_t clock, struct timespec *time) {
  if (readings_left == 0) return real_clock(clock, time);
  *time = frozen;
  if (--readings_left == 0) {
    give_turn();
    await_turn();
  }
  return 0;
}

// A system call that does nothing but show in a trace.
static void mark(const char *text) { (void)!write(-1, text, strlen(text)); }

static void call(bool barrier, int number) {
  float data[2] = {number + rank, 3 * number - 7 * rank};
  if (barrier) {
    succeed(ringfold_barrier(group));
    return;
  }
  succeed(ringfold_allreduce(group, data, data, 2, RINGFOLD_F32, RINGFOLD_SUM));
  require(data[0] == 2 * number + 1 && data[1] == 6 * number - 7, "wrong result");
}

static void call_second(bool barrier, int number, bool counted) {
  await_turn();
  if (counted) mark("enter");
  call(barrier, number);
  if (counted) mark("leave");
  give_turn();
}

static void call_first(bool barrier, int number) {
  real_clock(CLOCK_MONOTONIC, &frozen);
  readings_left = READINGS_OF_A_WAIT;
  call(barrier, number);
}

// Rank 1 is this program again. Neither tool follows it.
static void start_other(char **argv, char *coordinator) {
  int ends[2];
  require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0, "no socket pair");
  pid_t child = fork();
  require(child >= 0, "cannot fork");
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(ends[1], STDIN_FILENO);
    execl(argv[0], argv[0], argv[1], argv[2], coordinator, (char *)NULL);
    require(false, "cannot start rank 1");
  }
  close(ends[1]);
  other = ends[0];
}

int main(int argc, char **argv) {
  real_clock = dlsym(RTLD_NEXT, "clock_gettime");
  require(argc >= 3, "expected allreduce|barrier COUNT");
  bool barrier = strcmp(argv[1], "barrier") == 0;
  rank = argc > 3;
  char coordinator[64];
  snprintf(coordinator, sizeof coordinator, "unix:ringfold-counts-%d", getpid());
  if (rank == 0) start_other(argv, coordinator);

  const char *settings[] = {"transport=shm", "timeout=60s", "liveness=60s", NULL};
  const char *venue = rank == 0 ? coordinator : argv[3];
  ringfold_options options = {sizeof options, rank, 2, venue, "counts", settings};
  succeed(ringfold_init_with(&options, &group));
  // A first call may wait for more than its message.
  call(barrier, 0);

  CALLGRIND_START_INSTRUMENTATION;
  for (int number = -WARM_UP_CALLS; number < atoi(argv[2]); number++) {
    if (number == 0) CALLGRIND_ZERO_STATS;
    if (rank == 0) call_second(barrier, number, number >= 0);
    else call_first(barrier, number);
  }
  succeed(ringfold_finalize(group));
  int status = 0;
  require(rank == 1 || (wait(&status) > 0 && status == 0), "rank 1 failed");
  return EXIT_SUCCESS;
}
