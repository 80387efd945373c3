// The pieces of a matrix product whose sums stay in registers.
#pragma once

#include "kernel/rows.h"

namespace twogate {
namespace {

// B is read in panels of three vectors. Four rows of a panel then fill 12 of 16 registers, and
// eight rows 24 of 32, leaving room for the operands; and both divide the usual batch sizes.
constexpr int panel_vectors = 3;
constexpr int accumulators = vector_registers * 3 / 4;
constexpr int tile_rows = accumulators / panel_vectors;
template <class T>
constexpr Index panel_width = panel_vectors * lanes<T>;

struct Span {
  std::uintptr_t address, bytes;
};

template <class T>
struct Product {
  Index rows, columns, depth;  // columns are computed in whole vectors, so B, C and bias need slack
  const T* a;                  // A(i, k) = a[i * a_row + k * a_step]
  Index a_row, a_step;
  const T* b;  // B(k, j) = b[j / panel_width * b_panel + k * b_step + j % panel_width]
  Index b_panel, b_step;
  Rows<T> c;
  const T* bias = nullptr;
  bool add = false;
  // Take the panels last to first. Alternating this finds the end of a B that is too large for a
  // cache still in it.
  bool backwards = false;
  bool any_order = false;  // whether a single row may be summed in another order; needs a_step 1
  Span upcoming = {};  // memory that the caller will soon need, to fetch meanwhile
};

// Vector n of the row of B that begins at b.
template <class T>
INLINE Vector<T> vector_of(const T* b, Index b_panel, int n) {
  return load(b + n / panel_vectors * b_panel + n % panel_vectors * lanes<T>);
}

// While the tiles of one panel run, they fetch the next panel a little at a time. Otherwise the
// first tile would wait for all of it, if B is beyond the L2 cache. For two tiles this is no gain.
// With a smaller B, they fetch Product::upcoming in the same way.
struct Lookahead {
  std::uintptr_t address, step;  // a step of 0 fetches nothing new
};

// R rows by N vectors of C, from row i and vector v, which is vector `first` of the panel at b.
// Every value is summed in the order of k, whatever the tile, so that results depend on neither the
// threads nor how a stream is cut up.
template <class T, int R, int N, int first = 0>
INLINE void multiply_tile(const Product<T>& p, Index i, Index v, const T* b, Lookahead& ahead) {
  const Index a_row = p.a_row, a_step = p.a_step, b_panel = p.b_panel, b_step = p.b_step;
  const T* a = p.a + i * a_row;
  const Rows<T> c{p.c[i] + v * lanes<T>, p.c.pitch};
  if (p.add) {  // a weight gradient is often far out of cache
    UNROLLED for (int r = 0; r < R; ++r) prefetch(c[r], N * lanes<T>);
  }
  Vector<T> sums[R][N];
  UNROLLED for (int n = 0; n < N; ++n) {
    const Vector<T> start = p.bias ? load(p.bias + (v + n) * lanes<T>) : Vector<T>{};
    UNROLLED for (int r = 0; r < R; ++r) sums[r][n] = start;
  }
  const Index depth = p.depth;
  if (depth < 1) __builtin_unreachable();
  _Pragma("GCC unroll 2") for (Index k = 0; k < depth; ++k) {
    // Hold the shorter side in registers, and stream the longer one past it.
    if constexpr (N <= R) {
      Vector<T> held[N];
      UNROLLED for (int n = 0; n < N; ++n) held[n] = vector_of(b, b_panel, first + n);
      UNROLLED for (int r = 0; r < R; ++r) {
        const Vector<T> value = splat(a[r * a_row]);
        UNROLLED for (int n = 0; n < N; ++n) sums[r][n] += value * held[n];
      }
    } else {
      Vector<T> held[R];
      UNROLLED for (int r = 0; r < R; ++r) held[r] = splat(a[r * a_row]);
      UNROLLED for (int n = 0; n < N; ++n) {
        const Vector<T> value = vector_of(b, b_panel, first + n);
        UNROLLED for (int r = 0; r < R; ++r) sums[r][n] += held[r] * value;
      }
    }
    if constexpr (N == panel_vectors) {
      __builtin_prefetch(reinterpret_cast<const void*>(ahead.address), 0, 2);
      ahead.address += ahead.step;
    }
    a += a_step;
    b += b_step;
  }
  if (p.add) {
    UNROLLED for (int r = 0; r < R; ++r)
      UNROLLED for (int n = 0; n < N; ++n) sums[r][n] += load(c[r] + n * lanes<T>);
  }
  UNROLLED for (int r = 0; r < R; ++r)
    UNROLLED for (int n = 0; n < N; ++n) store(c[r] + n * lanes<T>, sums[r][n]);
}

// Rows [i, end) of N vectors, in the tallest tiles that fit. A tile of one row has too few sums to
// hide their latency, so the tile before it gives up a row.
template <class T, int N, int R = least(accumulators / N, 8)>
void multiply_strip(const Product<T>& p, Index i, Index end, Index v, const T* b, Lookahead ahead) {
  if constexpr (N == 2 * panel_vectors && tile_rows == 4) {
    if (end - i == 5) {  // no split of five rows fills the registers, but pairs of vectors do
      multiply_tile<T, 5, 2, 0>(p, i, v, b, ahead);
      multiply_tile<T, 5, 2, 2>(p, i, v + 2, b, ahead);
      return multiply_tile<T, 5, 2, 4>(p, i, v + 4, b, ahead);
    }
  }
  for (; i + R <= end && (R < 4 || i + R + 1 != end); i += R)
    multiply_tile<T, R, N>(p, i, v, b, ahead);
  if constexpr (R > 1)
    if (i < end) multiply_strip<T, N, R - 1>(p, i, end, v, b, ahead);
}

// One row of N vectors. Its time is the latency of its chain of sums, so it splits that chain.
template <class T, int N>
void multiply_row(const Product<T>& p) {
  constexpr int parts = least(accumulators / N, 4);
  const Index depth = p.depth, b_panel = p.b_panel, b_step = p.b_step;
  const T *a = p.a, *b = p.b, *start = p.add ? p.c.data : p.bias;
  Vector<T> sums[parts][N] = {};
  const auto add_term = [&](int part, Index k) {
    UNROLLED for (int n = 0; n < N; ++n) sums[part][n] += splat(a[k]) * vector_of(b, b_panel, n);
    b += b_step;
  };
  if (start) UNROLLED for (int n = 0; n < N; ++n) sums[0][n] = load(start + n * lanes<T>);
  Index k = 0;
  for (; k + parts <= depth; k += parts)
    UNROLLED for (int part = 0; part < parts; ++part) add_term(part, k + part);
  for (; k < depth; ++k) add_term(0, k);
  UNROLLED for (int n = 0; n < N; ++n) {
    if constexpr (parts == 4) sums[1][n] += sums[3][n];
    if constexpr (parts >= 3) sums[0][n] += sums[2][n];
    if constexpr (parts >= 2) sums[0][n] += sums[1][n];
    store(p.c.data + n * lanes<T>, sums[0][n]);
  }
}

}  // namespace
}  // namespace twogate
