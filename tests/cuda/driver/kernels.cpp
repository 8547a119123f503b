// kernels.cu for the CPU. One thread runs every kernel, and the GPU's threads one after another.

#include "kernels.h"

#include <algorithm>
#include <cstring>

#define __device__
#define __forceinline__ inline __attribute__((always_inline))
#define __global__
#define __launch_bounds__(...)

static Dim3 gridDim, blockDim, blockIdx, threadIdx;

static float widen_f16(unsigned short half);
static unsigned short narrow_f16(float value);

#include "../../../transport/src/cuda/kernels.cu"

// In place of two instructions of the GPU. The exponents' biases differ by 112.
static float widen_f16(u16 half) {
    const u32 magnitude = u32(half & 0x7fff) << 13, sign = u32(half & 0x8000) << 16;
    if ((half & 0x7c00) == 0x7c00) return bit_cast<float>(sign | 0x7f800000 | magnitude);
    if ((half & 0x7c00) == 0) return (sign ? -0x1p-24f : 0x1p-24f) * (half & 0x3ff);
    return bit_cast<float>(sign | (magnitude + (112 << 23)));
}

static u16 narrow_f16(float value) {
    const u32 bits = bit_cast<u32>(value) & 0x7fffffff, sign = bit_cast<u32>(value) >> 16 & 0x8000;
    const float magnitude = bit_cast<float>(bits);
    if (value != value) return 0x7fff;
    if (magnitude >= 65520) return sign | 0x7c00;
    // The last bit of a float near 0.5 is that of a subnormal half, so the addition rounds.
    if (magnitude < 0x1p-14f) return sign | (bit_cast<u32>(magnitude + 0.5f) & 0x7ff);
    return sign | (bits - (112 << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
}

static bool overlap(u64 a, u64 a_bytes, u64 b, u64 b_bytes) {
    return a_bytes && b_bytes && a < b + b_bytes && b < a + a_bytes;
}

// The kernels stride over any grid, and a CPU's cache suits a small one: a few threads for what
// fits in it, and otherwise one. They run backwards, since nothing may depend on their order.
template <class Thread> static void run_grid(Dim3 grid, Dim3 block, u64 bytes, Thread thread) {
    const bool fits = bytes <= 256 << 10;
    gridDim = {fits ? std::min(grid.x, 3u) : 1, grid.y, 1};
    blockDim = {fits ? std::min(block.x, 4u) : 1, 1, 1};
    for (blockIdx.y = gridDim.y; blockIdx.y--;)
        for (blockIdx.x = gridDim.x; blockIdx.x--;)
            for (threadIdx.x = blockDim.x; threadIdx.x--;) thread();
}

static std::function<void()> bind_copy(const void *argument, Dim3 grid, Dim3 block, Translate at) {
    Copies copies;
    memcpy(&copies, argument, sizeof copies);
    if (grid.y > 128) misuse("a copy kernel has %u segments", grid.y);
    Segment *const begin = copies.segments, *const end = begin + grid.y;
    for (const Segment *a = begin; a < end; a++) {
        for (const Segment *b = begin; b < end; b++) {
            const bool is_same = a == b && a->to == a->from;
            if ((!is_same && overlap(a->to, a->bytes, b->from, b->bytes)) ||
                (a != b && overlap(a->to, a->bytes, b->to, b->bytes)))
                misuse("segment %td of a copy kernel writes over segment %td", a - begin,
                       b - begin);
        }
    }
    for (Segment *a = begin; a < end; a++)
        *a = {at(a->to, a->bytes, true), at(a->from, a->bytes, false), a->bytes};
    return [=] { run_grid(grid, block, copies.segments[0].bytes, [&] { copy(copies); }); };
}

template <void KERNEL_FUNCTION(Reduction), u64 ELEMENT_BYTES, u64 PARTIAL_BYTES = ELEMENT_BYTES>
static std::function<void()> bind_reduce(const void *argument, Dim3 grid, Dim3 block,
                                         Translate at) {
    Reduction call;
    memcpy(&call, argument, sizeof call);
    if (call.source_count - 1 >= 64 || call.op - SUM > XOR - SUM || grid.y != 1)
        misuse("a reduction has %u sources, op %u and %u rows", call.source_count, call.op, grid.y);
    const u64 read = call.count * (call.reads_partials ? PARTIAL_BYTES : ELEMENT_BYTES);
    const u64 written = call.count * (call.writes_partials ? PARTIAL_BYTES : ELEMENT_BYTES);
    for (u32 i = 0; i < call.source_count; i++) {
        const bool is_same = call.sources[i] == call.target && read == written;
        if (!is_same && overlap(call.target, written, call.sources[i], read))
            misuse("a reduction writes over part of source %u", i);
        call.sources[i] = at(call.sources[i], read, false);
    }
    call.target = at(call.target, written, true);
    return [=] { run_grid(grid, block, read, [&] { KERNEL_FUNCTION(call); }); };
}

Kernel find_kernel(const char *name) {
#define REDUCE(type, ...) \
    { \
        "reduce_" #type, bind_reduce<reduce_##type, __VA_ARGS__> \
    }
    static const std::pair<const char *, Kernel> kernels[] = {
        {"copy", bind_copy}, REDUCE(f16, 2, 4), REDUCE(bf16, 2, 4), REDUCE(f32, 4),  REDUCE(f64, 8),
        REDUCE(i8, 1),       REDUCE(i16, 2),    REDUCE(i32, 4),     REDUCE(i64, 8),  REDUCE(u8, 1),
        REDUCE(u16, 2),      REDUCE(u32, 4),    REDUCE(u64, 8),     REDUCE(bool, 1),
    };
    for (const auto &[known, kernel] : kernels)
        if (strcmp(name, known) == 0) return kernel;
    return nullptr;
}
