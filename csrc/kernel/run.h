// A run of N adjacent vectors that is computed as one value.
//
// An activation is a chain of some twenty dependent instructions, too long for a processor to
// overlap with the next one's. Each operation on a run interleaves N such chains.
#pragma once

#include "kernel/simd.h"

namespace twogate {
namespace {

template <class T, int N>
struct Run {
  Vector<T> at[N];

  Run() = default;
  INLINE Run(T value) { UNROLLED for (int n = 0; n < N; ++n) at[n] = splat(value); }
  // Vector by vector: GCC would copy the whole through memory, in pieces too small to forward.
  INLINE Run(const Run& other) { *this = other; }
  INLINE Run& operator=(const Run& other) {
    UNROLLED for (int n = 0; n < N; ++n) at[n] = other.at[n];
    return *this;
  }

  // function(a.at[n], ...) for each n.
  template <class Function, class... Runs>
  static INLINE Run map(Function function, const Runs&... runs) {
    Run result;
    UNROLLED for (int n = 0; n < N; ++n) result.at[n] = function(runs.at[n]...);
    return result;
  }

#define OPERATOR(op)                                                   \
  friend INLINE Run operator op(const Run& a, const Run& b) {          \
    return map([](Vector<T> x, Vector<T> y) { return x op y; }, a, b); \
  }
  OPERATOR(+) OPERATOR(-) OPERATOR(*) OPERATOR(/)
#undef OPERATOR
};

// (1 - z) n + z h, with the first product fused into the sum. Left to itself, Clang fuses either,
// by the run's length, so that a row's last bit would depend on its batch.
template <class T, int N>
INLINE Run<T, N> interpolate(const Run<T, N>& z, const Run<T, N>& n, const Run<T, N>& h) {
#if __has_builtin(__builtin_elementwise_fma) && (defined(__FMA__) || defined(__aarch64__))
  const auto fused = [](Vector<T> a, Vector<T> b, Vector<T> c) {
    return __builtin_elementwise_fma(a, b, c);
  };
  return z.map(fused, 1 - z, n, z * h);
#else
  const auto written = (1 - z) * n;  // GCC fuses the product that is computed first
  return written + z * h;
#endif
}

// Where a run begins within a row, so that load(row + j) and store(row + j, run) know its length.
template <int N>
struct Column {
  Index index;
};

template <class T, int N>
struct RunAt {
  T* data;

  INLINE RunAt operator+(Index offset) const { return {data + offset}; }
  INLINE RunAt operator-(Index offset) const { return {data - offset}; }
};

template <class T, int N>
INLINE RunAt<T, N> operator+(const T* row, Column<N> j) {
  return {const_cast<T*>(row) + j.index};
}

template <class T, int N>
INLINE Run<T, N> load(RunAt<T, N> from) {
  Run<T, N> run;
  UNROLLED for (int n = 0; n < N; ++n) run.at[n] = load(from.data + n * lanes<T>);
  return run;
}

template <class T, int N>
INLINE void store(RunAt<T, N> to, const std::type_identity_t<Run<T, N>>& run) {
  UNROLLED for (int n = 0; n < N; ++n) store(to.data + n * lanes<T>, run.at[n]);
}

// Calls body(i, j) for each row i and each run j of its `width` values, at most N vectors long.
// Gates lie side by side without padding, so a gate's last vector spills into the next gate. That
// vector comes first here, so a body that stores its gates from left to right overwrites the spill.
template <class T, int N = 1, class Body>
inline void each_run(Index rows, Index width, const Body& body) {
  constexpr Index length = N * lanes<T>;
  const Index end = (width + lanes<T> - 1) & -Index{lanes<T>};
  if (end >= length)
    for (Index i = 0; i < rows; ++i)
      for (Index j = end - length; j >= 0; j -= length) body(i, Column<N>{j});
  if constexpr (N > 1)
    if (const Index left = end & (length - 1)) each_run<T, N / 2>(rows, left, body);
}

}  // namespace
}  // namespace twogate
