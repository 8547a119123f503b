// The kernels that copy and reduce on a GPU. After a change, run tests/tiers/ptx --write.
//
// Reductions give the bits of engine/src/reduce. No thread waits for another, or for a peer. With
// no includes, shared memory or barriers, the file also compiles for the CPU, where tests run it.

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

struct Segment {
    u64 to, from, bytes;
};

struct Copies {
    Segment segments[128];
};

// Addresses are aligned to their values. The target may be a source with values of its size.
struct Reduction {
    u64 sources[64];
    u64 target;
    u64 count;
    double factor;
    u32 source_count;
    u32 op;
    u32 ranks;           // What an average divides by.
    u32 reads_partials;  // Partials of f16 and bf16 are f32.
    u32 writes_partials; // Otherwise the result is divided, scaled and rounded.
    u32 unused;
};

enum Op : u32 { SUM = 1, AVG, PROD, MIN, MAX, AND, OR, XOR };

#define INLINE __device__ __forceinline__
#define KERNEL extern "C" __global__ void __launch_bounds__(512, 1)

// The widest access that a thread can make.
struct alignas(16) Vector {
    u32 x, y, z, w;
};

// A load from a peer takes microseconds, so each thread starts this many before it uses one.
constexpr u32 IN_FLIGHT = 4;

INLINE u64 thread() { return u64(blockIdx.x) * blockDim.x + threadIdx.x; }
INLINE u64 threads() { return u64(gridDim.x) * blockDim.x; }

template <class To, class From> INLINE To bit_cast(From from) {
    union {
        From from;
        To to;
    } bits = {from};
    return bits.to;
}

// Copies in words. The two addresses are equally far from a word's boundary.
template <class Word> INLINE void copy_words(Segment segment) {
    const u64 gap = -segment.to % sizeof(Word);
    const u64 head = gap < segment.bytes ? gap : segment.bytes;
    const u64 words = (segment.bytes - head) / sizeof(Word);
    const auto to = (Word *)(segment.to + head);
    const auto from = (const Word *)(segment.from + head);

    for (u64 first = thread(); first < words; first += IN_FLIGHT * threads()) {
        Word held[IN_FLIGHT] = {};
#pragma unroll
        for (u32 i = 0; i < IN_FLIGHT; i++)
            if (first + i * threads() < words) held[i] = from[first + i * threads()];
#pragma unroll
        for (u32 i = 0; i < IN_FLIGHT; i++)
            if (first + i * threads() < words) to[first + i * threads()] = held[i];
    }

    const u64 body = words * sizeof(Word);
#pragma unroll 1
    for (u64 i = thread(); i < segment.bytes - body; i += threads()) {
        const u64 at = i < head ? i : i + body;
        ((u8 *)segment.to)[at] = ((const u8 *)segment.from)[at];
    }
}

// Each row of the grid copies one segment.
KERNEL copy(Copies copies) {
    const Segment segment = copies.segments[blockIdx.y];
    const u64 skew = segment.to ^ segment.from;
    if (skew % 16 == 0) copy_words<Vector>(segment);
    else if (skew % 8 == 0) copy_words<u64>(segment);
    else if (skew % 4 == 0) copy_words<u32>(segment);
    else if (skew % 2 == 0) copy_words<u16>(segment);
    else copy_words<u8>(segment);
}

// A format says how values are stored, and in which type they are combined.

template <class T> struct Int {
    using Stored = T;
    using Value = decltype(+T());
    static INLINE Value decode(T stored) { return stored; }
    static INLINE T encode(Value value) { return T(value); }
};

// A comparison would give the same, but takes more predicate registers than a thread has.
struct Bool : Int<u8> {
    static INLINE Value decode(u8 stored) { return (stored + 255) >> 8; }
};

// Every NaN that is stored is the quiet positive one with no payload.
template <class V, class Bits, Bits NAN_BITS> struct Float {
    using Stored = Bits;
    using Value = V;
    static INLINE V decode(Bits stored) { return bit_cast<V>(stored); }
    static INLINE Bits encode(V value) { return value != value ? NAN_BITS : bit_cast<Bits>(value); }
};

using F32 = Float<float, u32, 0x7fc00000>;
using F64 = Float<double, u64, 0x7ff8000000000000>;

struct Bf16 {
    using Stored = u16;
    static INLINE float decode(u16 stored) { return F32::decode(u32(stored) << 16); }
    static INLINE u16 encode(float value) {
        const u32 bits = F32::encode(value);
        return u16((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
    }
};

#ifdef __CUDA_ARCH__
INLINE float widen_f16(u16 half) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
    return value;
}

INLINE u16 narrow_f16(float value) {
    u16 half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
    return half;
}
#endif

struct F16 {
    using Stored = u16;
    static INLINE float decode(u16 stored) { return widen_f16(stored); }
    static INLINE u16 encode(float value) { return value != value ? 0x7e00 : narrow_f16(value); }
};

template <class V> constexpr bool IS_FLOAT = V(0.5) != 0;

template <class T, u32 N> struct Pack {
    T lanes[N];
};

#define EACH_LANE _Pragma("unroll") for (u32 lane = 0; lane < N; lane++)

// Pack `index` of an array. A pack is one value, or whole vectors.
template <class T, u32 N> INLINE Pack<T, N> load(u64 array, u64 index) {
    if constexpr (N == 1) return ((const Pack<T, 1> *)array)[index];
    else return bit_cast<Pack<T, N>>(((const Pack<Vector, N * sizeof(T) / 16> *)array)[index]);
}

template <class Format, class V, u32 N> INLINE void store(u64 array, u64 index, Pack<V, N> values) {
    using T = typename Format::Stored;
    Pack<T, N> stored;
    EACH_LANE stored.lanes[lane] = Format::encode(values.lanes[lane]);
    if constexpr (N == 1) {
        ((Pack<T, 1> *)array)[index] = stored;
    } else {
        using Vectors = Pack<Vector, N * sizeof(T) / 16>;
        ((Vectors *)array)[index] = bit_cast<Vectors>(stored);
    }
}

INLINE bool has_sign(float value) { return bit_cast<int>(value) < 0; }
INLINE bool has_sign(double value) { return bit_cast<long long>(value) < 0; }

// Whether `a` is the minimum, or else the maximum. NaN wins, and -0 is less than +0.
template <class V> INLINE bool wins(bool minimum, V a, V b) {
    if constexpr (IS_FLOAT<V>)
        return (a != a) | ((b == b) & (((a < b) | ((a == b) & has_sign(a))) == minimum));
    else return (a < b) == minimum;
}

template <class V, u32 N> INLINE Pack<V, N> combine(u32 op, Pack<V, N> left, Pack<V, N> right) {
    V(&a)[N] = left.lanes, (&b)[N] = right.lanes;
    if (op == MIN || op == MAX) {
        EACH_LANE a[lane] = wins(op == MIN, a[lane], b[lane]) ? a[lane] : b[lane];
    } else if constexpr (IS_FLOAT<V>) {
        if (op == PROD) EACH_LANE a[lane] *= b[lane];
        else EACH_LANE a[lane] += b[lane];
    } else {
        // Only unsigned arithmetic may wrap.
        if (op == SUM) EACH_LANE a[lane] = V(u64(a[lane]) + u64(b[lane]));
        else if (op == PROD) EACH_LANE a[lane] = V(u64(a[lane]) * u64(b[lane]));
        else if (op == AND) EACH_LANE a[lane] &= b[lane];
        else if (op == OR) EACH_LANE a[lane] |= b[lane];
        else EACH_LANE a[lane] ^= b[lane];
    }
    return left;
}

// Reads pack `index` of `count` sources from `first` on. All loads start before any is decoded.
template <class Format, class V, u32 N>
INLINE void read(const Reduction &call, u32 first, u32 count, u64 index, Pack<V, N> *values) {
    using T = typename Format::Stored;
    Pack<T, N> stored[IN_FLIGHT];
#pragma unroll
    for (u32 i = 0; i < IN_FLIGHT; i++)
        stored[i] = i < count ? load<T, N>(call.sources[first + i], index) : Pack<T, N>{};
#pragma unroll
    for (u32 i = 0; i < IN_FLIGHT; i++)
        EACH_LANE values[i].lanes[lane] = Format::decode(stored[i].lanes[lane]);
}

// Reduces pack `index`, with elements in format E and partials in format P.
//
// The order is one fixed tree: pair sources 2i and 2i+1, carry an odd one up, repeat. Each four
// sources are a subtree. Subtrees then merge as the bits of a counter carry, and the last one
// takes in all that are left.
template <class E, class P, u32 N> INLINE void reduce_pack(const Reduction &call, u64 index) {
    using V = typename P::Value;
    constexpr bool WIDENS = sizeof(typename E::Stored) != sizeof(typename P::Stored);
    static_assert(IN_FLIGHT == 4);
    Pack<V, N> result, subtrees[4];
    u32 depth = 0;
#pragma unroll 1
    for (u32 first = 0;; first += 4) {
        const u32 left = call.source_count - first;
        Pack<V, N> four[4];
        if (WIDENS && call.reads_partials) read<P>(call, first, left, index, four);
        else read<E>(call, first, left, index, four);
        result = four[0];
        if (left > 1) result = combine(call.op, result, four[1]);
        if (left > 3) four[2] = combine(call.op, four[2], four[3]);
        if (left > 2) result = combine(call.op, result, four[2]);
#pragma unroll 1
        for (u32 carry = first / 4; depth > 0 && (left <= 4 || carry & 1); carry >>= 1)
            result = combine(call.op, subtrees[--depth], result);
        if (left <= 4) break;
        subtrees[depth++] = result;
    }

    if constexpr (IS_FLOAT<V>) {
        if (!call.writes_partials) {
            if (call.op == AVG) EACH_LANE result.lanes[lane] /= V(call.ranks);
            EACH_LANE result.lanes[lane] *= V(call.factor);
        }
    }
    if (WIDENS && call.writes_partials) store<P>(call.target, index, result);
    else store<E>(call.target, index, result);
}

// Works in vectors if every address allows it, and takes what is left value by value.
template <class E, class P = E> INLINE void reduce(const Reduction &call) {
    constexpr u32 N = 16 / sizeof(typename E::Stored);
    u64 addresses = call.target;
#pragma unroll 1
    for (u32 i = 0; i < call.source_count; i++) addresses |= call.sources[i];
    const u64 packs = addresses % 16 == 0 ? call.count / N : 0;
#pragma unroll 1
    for (u64 i = thread(); i < packs; i += threads()) reduce_pack<E, P, N>(call, i);
#pragma unroll 1
    for (u64 i = packs * N + thread(); i < call.count; i += threads())
        reduce_pack<E, P, 1>(call, i);
}

KERNEL reduce_f16(Reduction call) { reduce<F16, F32>(call); }
KERNEL reduce_bf16(Reduction call) { reduce<Bf16, F32>(call); }
KERNEL reduce_f32(Reduction call) { reduce<F32>(call); }
KERNEL reduce_f64(Reduction call) { reduce<F64>(call); }
KERNEL reduce_i8(Reduction call) { reduce<Int<signed char>>(call); }
KERNEL reduce_i16(Reduction call) { reduce<Int<short>>(call); }
KERNEL reduce_i32(Reduction call) { reduce<Int<int>>(call); }
KERNEL reduce_i64(Reduction call) { reduce<Int<long long>>(call); }
KERNEL reduce_u8(Reduction call) { reduce<Int<u8>>(call); }
KERNEL reduce_u16(Reduction call) { reduce<Int<u16>>(call); }
KERNEL reduce_u32(Reduction call) { reduce<Int<u32>>(call); }
KERNEL reduce_u64(Reduction call) { reduce<Int<u64>>(call); }
KERNEL reduce_bool(Reduction call) { reduce<Bool>(call); }
