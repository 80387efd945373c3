// The gate and candidate functions, and their derivatives in terms of their outputs.
// Each keeps a NaN, stays within its range, and reaches its limits exactly.
#pragma once

#include "kernel/run.h"

namespace twogate {
namespace {

// The run length for loops that evaluate an activation. Longer ones overflow the registers.
constexpr int activation_run = 4;

// x held between the bounds. A NaN fails both comparisons, and so passes through.
template <class T, int N>
INLINE Run<T, N> clamp(const Run<T, N>& run, T low, T high) {
  const auto clamp_vector = [&](Vector<T> x) -> Vector<T> {
#if VECTOR_BYTES == 32 && defined(__AVX2__)  // GCC would compare and blend, at thrice the latency
    if constexpr (sizeof(T) == 4)
      return _mm256_min_ps(splat(high), _mm256_max_ps(splat(low), x));
#elif VECTOR_BYTES == 64 && defined(__AVX512F__)
    if constexpr (sizeof(T) == 4)
      return _mm512_maskz_min_ps(0xffff, splat(high), _mm512_maskz_max_ps(0xffff, splat(low), x));
#endif
    x = low > x ? splat(low) : x;
    return high < x ? splat(high) : x;
  };
  return run.map(clamp_vector, run);
}

// exp(rate * x) = scale * (1 + f * series), with scale = 2^k for the nearest whole k and f the
// fraction left over. Kept apart, they also give exp - 1 without cancellation.
template <class T, int N>
struct Exponential {
  Run<T, N> scale, f, series;

  INLINE Exponential(const Run<T, N>& x, T rate) {
    constexpr bool single = sizeof(T) == 4;
    constexpr double log_two = 0.6931471805599453;
    // Adding this rounds to a whole number, and leaves the exponent field of 2^k in the low bits.
    constexpr T shifter = single ? 0x1.8p23 + 127 : 0x1.8p52 + 1023;
    const T to_base_two = rate / log_two;
    const auto shifted = x * to_base_two + shifter;
    const auto to_exponent = [](Vector<T> v) {
      return (Vector<T>)((Bits<T>)v << (single ? 23 : 52));
    };
    scale = x.map(to_exponent, shifted);
    f = x * to_base_two - (shifted - shifter);
    // (2^f - 1) / f for |f| <= 1/2: a minimax fit with relative error 5e-7, or Taylor's series.
    if constexpr (single) {
      series =
          (((0.00133335381f * f + 0.00966624543f) * f + 0.0555050038f) * f + 0.240223512f) * f +
          0.693147123f;
    } else {
      series = 1;
      UNROLLED for (int n = 13; n > 1; --n) series = 1 + series * (f * (log_two / n));
      series = series * log_two;
    }
  }
};

template <class T, int N>
INLINE Run<T, N> sigmoid(const Run<T, N>& x) {
  constexpr T low = sizeof(T) == 4 ? -88 : -709;  // where the result is subnormal, and so zero
  const Exponential<T, N> e(clamp<T>(x, low, 40), -1);
  return 1 / (e.scale * (e.f * e.series + 1) + 1);
}

template <class T, int N>
INLINE Run<T, N> hyperbolic_tangent(const Run<T, N>& x) {
  const Exponential<T, N> e(clamp<T>(x, -20, 20), 2);
  const auto less_one = (e.scale * e.f) * e.series + (e.scale - 1);
  return less_one / (less_one + 2);
}

template <class T>
struct Activations {
  Activation kind;  // of the candidate
  bool hard;        // whether the gates are hard sigmoids
  T slope;

  template <int N>
  INLINE Run<T, N> gate(const Run<T, N>& x) const {
    if (hard) [[unlikely]] return clamp<T>(slope * x + T(0.5), 0, 1);
    return sigmoid(x);
  }

  template <int N>
  INLINE Run<T, N> candidate(const Run<T, N>& x) const {
    if (kind == Activation::tanh) [[likely]] return hyperbolic_tangent(x);
    if (kind == Activation::linear) return x;
    return x.map([](Vector<T> v) { return v < 0 ? Vector<T>{} : v; }, x);
  }

  // The gradient at the input, from the output y and the gradient dy there.
  template <int N>
  INLINE Run<T, N> gate_gradient(const Run<T, N>& y, const Run<T, N>& dy) const {
    if (!hard) [[likely]] return dy * (y * (1 - y));
    const auto inside = [](Vector<T> v, Vector<T> d) {
      return ((v <= 0) | (v >= 1)) ? Vector<T>{} : d;
    };
    return y.map(inside, y, dy * slope);
  }

  template <int N>
  INLINE Run<T, N> candidate_gradient(const Run<T, N>& y, const Run<T, N>& dy) const {
    if (kind == Activation::tanh) [[likely]] return dy * (1 - y * y);
    if (kind == Activation::linear) return dy;
    return y.map([](Vector<T> v, Vector<T> d) { return v <= 0 ? Vector<T>{} : d; }, y, dy);
  }
};

}  // namespace
}  // namespace twogate
