// Vectors of VECTOR_BYTES bytes, through the GCC and Clang extensions.
//
// Everything under kernel/ has internal linkage and uses no code from the standard library, or the
// linker could merge functions compiled for different instruction sets.
#pragma once

#include <type_traits>  // from these two, only types without code
#include <utility>

#include "problem.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

#define INLINE inline __attribute__((always_inline))
#define FLATTEN __attribute__((flatten))
#define OUT_OF_LINE __attribute__((noinline))
#define UNROLLED _Pragma("GCC unroll 32")

namespace twogate {
namespace {

#if VECTOR_BYTES == 64 || defined(__aarch64__)
constexpr int vector_registers = 32;
#else
constexpr int vector_registers = 16;
#endif

template <class T>
struct VectorTypes {
  typedef T Aligned __attribute__((vector_size(VECTOR_BYTES)));
  typedef T Unaligned __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(T))));
};

template <class T>
using Vector = typename VectorTypes<T>::Aligned;
template <class T>
using Bits = decltype(Vector<T>{} < Vector<T>{});  // integers of T's width
template <class T>
constexpr int lanes = VECTOR_BYTES / sizeof(T);

template <class T>
INLINE Vector<T> load(const T* from) {
  return *reinterpret_cast<const typename VectorTypes<T>::Unaligned*>(from);
}

template <class T>
INLINE void store(T* to, Vector<T> value) {
  *reinterpret_cast<typename VectorTypes<T>::Unaligned*>(to) = value;
}

template <class T>
INLINE Vector<T> splat(T value) {
  return value - Vector<T>{};  // free, whereas adding zero would change -0
}

constexpr Index least(Index a, Index b) { return a < b ? a : b; }
constexpr Index greatest(Index a, Index b) { return a > b ? a : b; }
constexpr Index divide_up(Index n, Index by) { return (n + by - 1) / by; }
constexpr Index round_up(Index n, Index to) { return divide_up(n, to) * to; }

// Exchanges the upper half of each run of 2 * distance lanes in a with the lower half in b.
template <class T, int distance, int... lane>
INLINE void exchange(Vector<T>& a, Vector<T>& b, std::integer_sequence<int, lane...>) {
#ifdef __clang__
#define SHUFFLE(index) __builtin_shufflevector(a, b, (index)...)
#else
#define SHUFFLE(index) __builtin_shuffle(a, b, Bits<T>{(index)...})
#endif
  const Vector<T> low = SHUFFLE(lane & distance ? lanes<T> + lane - distance : lane);
  b = SHUFFLE(lane & distance ? lanes<T> + lane : lane + distance);
  a = low;
#undef SHUFFLE
}

template <class T, int distance = lanes<T> / 2>
INLINE void transpose(Vector<T> (&rows)[lanes<T>]) {
  UNROLLED for (int i = 0; i < lanes<T>; ++i) {
    if (i & distance) continue;
    exchange<T, distance>(rows[i], rows[i | distance], std::make_integer_sequence<int, lanes<T>>{});
  }
  if constexpr (distance > 1) transpose<T, distance / 2>(rows);
}

// Lane i of the result is the sum of the lanes of rows[i]. Overwrites `rows`.
template <class T, int distance = lanes<T> / 2>
INLINE Vector<T> sum_each(Vector<T> (&rows)[lanes<T>]) {
  UNROLLED for (int i = 0; i < distance; ++i) {
    exchange<T, distance>(rows[i], rows[i + distance], std::make_integer_sequence<int, lanes<T>>{});
    rows[i] += rows[i + distance];
  }
  if constexpr (distance > 1) return sum_each<T, distance / 2>(rows);
  return rows[0];
}

}  // namespace
}  // namespace twogate
