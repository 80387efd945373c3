// A number with its derivatives along a few directions, which gives the reference exact gradients.
#pragma once

#include <array>

constexpr int along_x = 0, along_state = 1, along_weights = 2, slope_count = 3;

struct Dual {
  double value = 0;
  std::array<double, slope_count> slopes{};

  Dual(double constant = 0) : value(constant) {}

  // f(*this), given f and its derivative at `value`.
  Dual through(double result, double derivative) const {
    Dual y(result);
    for (int k = 0; k < slope_count; ++k) y.slopes[k] = derivative * slopes[k];
    return y;
  }

  friend Dual operator+(Dual a, const Dual& b) {
    a.value += b.value;
    for (int k = 0; k < slope_count; ++k) a.slopes[k] += b.slopes[k];
    return a;
  }
  friend Dual operator*(const Dual& a, const Dual& b) {
    return a.through(a.value * b.value, b.value) + b.through(0, a.value);
  }
  friend Dual operator-(const Dual& a, const Dual& b) { return a + b.through(-b.value, -1); }
};
