// The kernels of the product, as the rest of the double sees them.
#pragma once

#include <cstdint>
#include <functional>

struct Dim3 {
    unsigned x, y, z;
};

// Checks bytes that a kernel will read or write, and says where they are on the host.
using Translate = std::function<uint64_t(uint64_t address, uint64_t bytes, bool written)>;

// Copies a kernel's argument, and returns what runs the whole grid.
using Kernel = std::function<void()> (*)(const void *argument, Dim3 grid, Dim3 block, Translate);

// Null for an unknown name.
Kernel find_kernel(const char *name);

[[noreturn]] void misuse(const char *format, ...) __attribute__((format(printf, 1, 2)));
