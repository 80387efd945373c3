// Vectors of 32-bit words, each of which holds one output's weights for two or four inputs.
#pragma once

#include "kernel/rows.h"

// The width of the processor's own vectors. Each is undefined, and so 0, where they are not used.
#if defined(__x86_64__) && !defined(EMULATED)
#include <immintrin.h>
#define X86_BYTES VECTOR_BYTES
#elif defined(__aarch64__) && !defined(EMULATED)
#include <arm_neon.h>
#define NEON_BYTES VECTOR_BYTES
#endif

namespace twogate {
namespace {

using Word = std::int32_t;
using Words = Vector<Word>;
using Floats = Vector<float>;

constexpr int line_vectors = line_outputs / lanes<Word>;

template <class Value>
INLINE Value load_as(const void* from) {
  Value value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

INLINE void store_as(void* to, const auto& value) { __builtin_memcpy(to, &value, sizeof value); }

INLINE Words words_of(const Line& line, int vector) {
  return load(line.words + vector * lanes<Word>);
}

template <class T>
struct Narrower {  // as many lanes as Words has
  typedef T Type __attribute__((vector_size(lanes<Word> * sizeof(T))));
};

// The low bits of each lane. GCC vectorises this only if it halves them.
template <class T>
INLINE auto truncated(const auto& vector) {
  return __builtin_convertvector(vector, typename Narrower<T>::Type);
}

// Lane i of the result is lane from(i) of the vector.
template <class V, class From>
INLINE V permuted(V vector, From) {
  return [&]<int... lane>(std::integer_sequence<int, lane...>) {
#ifdef __clang__
    return __builtin_shufflevector(vector, vector, From{}(lane)...);
#else
    return __builtin_shuffle(vector, V{From{}(lane)...});
#endif
  }(std::make_integer_sequence<int, sizeof(V) / sizeof(vector[0])>{});
}

// Calls body(k, the vector from row[k] on) along a row, whose end is padded with zeros.
template <class Body>
INLINE void each_vector(const float* row, Index count, Body body) {
  Index k = 0;
  for (; k + lanes<float> <= count; k += lanes<float>) body(k, load(row + k));
  if (k < count) body(k, load_first(row + k, count - k));
}

}  // namespace
}  // namespace twogate
