// What the ranks' buffers hold before a call, and must hold after it.

#ifndef VALUES_H
#define VALUES_H

#include <stdint.h>
#include <string.h>

#include "common.h"

// A run of ranks, which stands for the sum of their inputs.
typedef struct {
  int first, count;
} holders;

static inline size_t width(element type) { return type == F32 ? 4 : 2; }

// Small enough to be exact in 16 bits, and for the sum of 1024 to be finite in f16.
static inline int input(element type, int rank, size_t index) {
  return 1 + (type == F32 ? rank + pattern(index) : (rank + pattern(index)) % 61);
}

// To nearest, ties to even. It is for positive normal numbers only.
static inline uint16_t narrow(element type, float value) {
  uint32_t bits, dropped = type == BF16 ? 16 : 13;
  memcpy(&bits, &value, sizeof bits);
  if (type == F16) bits -= (127u - 15u) << 23;
  return (uint16_t)((bits + (1u << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped);
}

// One period of the values from index `first` on, or only `count` if that is fewer.
static inline const void *period(size_t count, element type, holders from, size_t first) {
  static float wide[PERIOD];
  static uint16_t half[PERIOD];
  for (size_t i = 0; i < PERIOD && i < count; i++) {
    int sum = 0;
    for (int r = 0; r < from.count; r++) sum += input(type, from.first + r, first + i);
    if (type == F32) wide[i] = (float)sum;
    else half[i] = narrow(type, (float)sum);
  }
  return type == F32 ? (void *)wide : (void *)half;
}

static inline size_t run_bytes(size_t left, element type) {
  return (left < PERIOD ? left : PERIOD) * width(type);
}

static inline void fill(void *data, size_t count, element type, holders from, size_t first) {
  const void *values = period(count, type, from, first);
  for (size_t at = 0; at < count; at += PERIOD)
    memcpy((char *)data + at * width(type), values, run_bytes(count - at, type));
}

static inline void expect(const void *data, size_t count, element type, holders from, size_t first) {
  const char *values = period(count, type, from, first);
  for (size_t at = 0; at < count; at += PERIOD) {
    const char *run = (const char *)data + at * width(type);
    if (memcmp(run, values, run_bytes(count - at, type)) == 0) continue;
    size_t byte = 0;
    while (run[byte] == values[byte]) byte++;
    fprintf(stderr, "element %zu of %zu differs\n", at + byte / width(type), count);
    fail("wrong result");
  }
}

#endif
