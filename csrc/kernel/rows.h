// Matrices in scratch memory, and moving single rows between them and the caller's arrays.
#pragma once

#include "kernel/simd.h"
#include "runtime/memory.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace twogate {
namespace {

// Each row has a vector's worth of slack at its end, so loops need no scalar tail. The slack holds
// rubbish, which no product and no output ever reads.
template <class T>
struct Rows {
  T* data;
  Index pitch;

  INLINE T* operator[](Index row) const { return data + row * pitch; }
  INLINE Rows from(Index row) const { return {data + row * pitch, pitch}; }
};

// Hands out consecutive parts of a buffer. Over a null buffer it only adds up their sizes.
struct Arena {
  void* base;
  std::size_t used = 0;

  template <class T>
  INLINE T* take(Index count) {
    const std::size_t start = used;
    used += (count * sizeof(T) + line_bytes - 1) & ~(line_bytes - 1);
#ifdef __SANITIZE_ADDRESS__  // a gap, or the sanitizer would not see one part overrun the next
    used += line_bytes;
    const std::size_t end = start + count * sizeof(T);
    if (base) ASAN_POISON_MEMORY_REGION(static_cast<char*>(base) + end, used - end);
#endif
    return reinterpret_cast<T*>(reinterpret_cast<std::uintptr_t>(base) + start);
  }

  // An odd number of cache lines apart, so that the rows spread over all of the cache's sets.
  template <class T>
  INLINE Rows<T> rows(Index count, Index width) {
    constexpr Index line = line_bytes / sizeof(T);
    const Index pitch = (divide_up(width + lanes<T> - 1, line) | 1) * line;
    return {take<T>(count * pitch), pitch};
  }
};

template <class T>
INLINE void prefetch(const T* from, Index count) {
  for (Index j = 0; j < count; j += line_bytes / sizeof(T)) __builtin_prefetch(from + j);
}

// These touch exactly `count` values on both sides.
template <class T, int piece = lanes<T> / 2>
INLINE void copy_short(T* to, const T* from, Index count) {  // under a vector, in two pieces
  if (count >= piece) {
    __builtin_memcpy(to, from, piece * sizeof(T));
    __builtin_memcpy(to + count - piece, from + count - piece, piece * sizeof(T));
  } else if constexpr (piece > 1) {
    copy_short<T, piece / 2>(to, from, count);
  }
}

template <class T>
INLINE void copy(T* to, const T* from, Index count, Index from_stride = 1) {
  if (count < lanes<T> && from_stride == 1) return copy_short(to, from, count);
  if (from_stride != 1) {
    for (Index j = 0; j < count; ++j) to[j] = from[j * from_stride];
    return;
  }
  for (Index j = 0; j < count - lanes<T>; j += lanes<T>) store(to + j, load(from + j));
  store(to + count - lanes<T>, load(from + count - lanes<T>));
}

// The first `count` values, of which there is at least one, and then zeros.
INLINE Vector<float> load_first(const float* from, Index count) {
#if VECTOR_BYTES == 64 && defined(__AVX512F__)
  return _mm512_maskz_loadu_ps((1u << least(count, 16)) - 1, from);
#elif VECTOR_BYTES == 32 && defined(__AVX2__)
  const Bits<float> wanted = Bits<float>{0, 1, 2, 3, 4, 5, 6, 7} < int(least(count, 8));
  return _mm256_maskload_ps(from, (__m256i)wanted);
#else
  if (count >= lanes<float>) return load(from);
  float values[lanes<float>] = {};
  copy_short(values, from, count);
  return load(values);
#endif
}

INLINE void store_first(float* to, Vector<float> vector, Index count) {
#if VECTOR_BYTES == 64 && defined(__AVX512F__)
  _mm512_mask_storeu_ps(to, (1u << least(count, 16)) - 1, vector);
#else  // AVX2's masked store is slow on AMD's processors
  if (count >= lanes<float>) return store(to, vector);
  float values[lanes<float>];
  store(values, vector);
  copy_short(to, values, count);
#endif
}

template <class T>
INLINE void clear(T* to, Index count) {
  Index j = 0;
  for (; j + lanes<T> <= count; j += lanes<T>) store(to + j, Vector<T>{});
  for (; j < count; ++j) to[j] = 0;
}

template <class T>
INLINE T* row_of(const Array& array, Index outer, Index row) {
  return static_cast<T*>(array.data) + outer * array.outer_stride + row * array.row_stride;
}

template <class T>
INLINE void read_row(T* to, const Array& array, Index outer, Index row, Index count) {
  if (!array.data) return clear(to, count);
  copy(to, row_of<T>(array, outer, row), count, array.feature_stride);
}

// The part of a sequence that begins at `feature`: one direction's half of the outputs.
template <class T>
INLINE Array features_from(Array array, Index feature) {
  if (array.data) array.data = static_cast<T*>(array.data) + feature * array.feature_stride;
  return array;
}

}  // namespace
}  // namespace twogate
