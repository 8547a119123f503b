// Times a plain TCP transfer of BYTES each way at once, with nothing else to do.
//
//     plain_tcp listen|connect ADDRESS PORT CONNECTIONS one-way|two-way BYTES
//
// The bytes are split evenly over the connections; with one-way, each direction has that many of
// its own. Connections and pages are warm before timing starts, and each direction of each
// connection has a thread that makes one blocking call. The listener prints `result BYTES
// MICROSECONDS`, as the driver does: the median over samples of the slower end's time.

#define _POSIX_C_SOURCE 200809L

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

enum { CONNECTIONS_MAX = 16, SAMPLES = 5, CONNECT_ATTEMPTS = 1000 };

// One direction of one connection.
struct flow {
  int socket;
  bool sends;
  unsigned char *data;
  size_t bytes;
};

// Between the main thread and the flows, at the start and the end of each sample.
static pthread_barrier_t gate;

static void require(bool holds, const char *what) {
  if (holds) return;
  if (errno) fprintf(stderr, "plain_tcp: cannot %s: %s\n", what, strerror(errno));
  else fprintf(stderr, "plain_tcp: cannot %s\n", what);
  exit(EXIT_FAILURE);
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static void move(struct flow flow) {
  for (size_t done = 0; done < flow.bytes;) {
    errno = 0;
    size_t left = flow.bytes - done;
    ssize_t moved = flow.sends ? send(flow.socket, flow.data + done, left, MSG_NOSIGNAL)
                               : recv(flow.socket, flow.data + done, left, MSG_WAITALL);
    require(moved > 0, flow.sends ? "send" : "receive");
    done += (size_t)moved;
  }
}

static void *run_flow(void *flow) {
  for (int sample = 0; sample <= SAMPLES; sample++) {
    pthread_barrier_wait(&gate);
    move(*(struct flow *)flow);
    pthread_barrier_wait(&gate);
  }
  return NULL;
}

// The greater of the two ends' values. It also serves as their barrier.
static double greater(int socket, double ours) {
  double theirs;
  move((struct flow){socket, true, (unsigned char *)&ours, sizeof ours});
  move((struct flow){socket, false, (unsigned char *)&theirs, sizeof theirs});
  return ours > theirs ? ours : theirs;
}

static int dial(const struct sockaddr_in *address) {
  for (int attempt = 1;; attempt++) {
    int made = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(made, (const struct sockaddr *)address, sizeof *address) == 0) return made;
    require(errno == ECONNREFUSED && attempt < CONNECT_ATTEMPTS, "connect");
    close(made);
    nanosleep(&(struct timespec){.tv_nsec = 10000000}, NULL);
  }
}

static void open_sockets(bool listens, const struct sockaddr_in *address, int *sockets, int count) {
  int on = 1, listener = -1;
  if (listens) {
    listener = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    require(bind(listener, (const struct sockaddr *)address, sizeof *address) == 0, "bind");
    require(listen(listener, count) == 0, "listen");
  }
  for (int i = 0; i < count; i++) {
    sockets[i] = listens ? accept(listener, NULL, NULL) : dial(address);
    require(setsockopt(sockets[i], IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0, "connect");
  }
}

static unsigned char pattern(size_t index, bool listens) {
  return (unsigned char)(index % 251 + listens);
}

static int ascending(const void *left, const void *right) {
  double a = *(const double *)left, b = *(const double *)right;
  return (a > b) - (a < b);
}

int main(int argc, char **argv) {
  require(argc == 7, "run without ROLE ADDRESS PORT CONNECTIONS WAYS BYTES");
  bool listens = strcmp(argv[1], "listen") == 0, one_way = strcmp(argv[5], "one-way") == 0;
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons((uint16_t)atoi(argv[3]))};
  require(inet_pton(AF_INET, argv[2], &address.sin_addr) == 1, "read the address");
  int count = atoi(argv[4]);
  require(count >= 1 && count <= CONNECTIONS_MAX, "use that many connections");
  size_t bytes = strtoull(argv[6], NULL, 10);
  unsigned char *out = malloc(bytes), *in = malloc(bytes);
  require(out && in, "allocate the buffers");

  // The first is for `greater`.
  int sockets[1 + 2 * CONNECTIONS_MAX];
  open_sockets(listens, &address, sockets, 1 + (one_way ? 2 : 1) * count);
  static struct flow flows[2 * CONNECTIONS_MAX];
  pthread_barrier_init(&gate, NULL, 1 + 2 * (unsigned)count);
  for (int i = 0; i < 2 * count; i++) {
    size_t part = (size_t)(i % count), parts = (size_t)count;
    size_t start = bytes * part / parts, end = bytes * (part + 1) / parts;
    bool sends = (i < count) == listens;
    int socket = sockets[1 + (one_way ? i : i % count)];
    flows[i] = (struct flow){socket, sends, (sends ? out : in) + start, end - start};
    pthread_t thread;
    require((errno = pthread_create(&thread, NULL, run_flow, &flows[i])) == 0, "start a thread");
    pthread_detach(thread);
  }

  for (size_t i = 0; i < bytes; i++) out[i] = pattern(i, listens);
  // The first is the warm-up. Nothing is done between them, as an idle connection loses its window.
  double times[1 + SAMPLES];
  for (int sample = 0; sample <= SAMPLES; sample++) {
    greater(sockets[0], 0);
    double start = now();
    pthread_barrier_wait(&gate);
    pthread_barrier_wait(&gate);
    times[sample] = greater(sockets[0], now() - start);
  }
  errno = 0;
  for (size_t i = 0; i < bytes; i++) require(in[i] == pattern(i, !listens), "trust what arrived");
  qsort(times + 1, SAMPLES, sizeof *times, ascending);
  if (listens) printf("result %zu %.4f\n", bytes, times[1 + SAMPLES / 2] * 1e6);
  return EXIT_SUCCESS;
}
