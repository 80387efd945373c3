// The minimal GRU: h' = z h + (1 - z) n, where z and n depend on the input alone.
#pragma once

#include "kernel/cell.h"

namespace twogate {
namespace {

// Planes: z, n. A `positive` n is its input + 1/2 from zero up, and the input's sigmoid below.
template <bool positive>
struct MinGru {
  static constexpr const char* name = positive ? "mingru_positive" : "mingru_linear";
  static constexpr int gates = 2, recurrent_gates = 0, states = 1, planes = 2, training_planes = 2;
  static constexpr bool shares_gradient = true;

  template <class T>
  static void forward(const ForwardStep<T>& s) {
    const Index H = s.hidden;
    each_run<T, activation_run>(s.rows, H, [&](Index i, auto j) {
      const auto z = sigmoid(load(s.from_x[i] + j));
      auto n = load(s.from_x[i] + H + j);
      const auto join = [](Vector<T> v, Vector<T> below) { return v < 0 ? below : v + T(0.5); };
      if constexpr (positive) n = n.map(join, n, sigmoid(n));
      store(s.kept[i] + j, z), store(s.kept[i] + H + j, n);
      store(s.h[i] + j, interpolate(z, n, load(s.h[i] + j)));
    });
  }

  template <class T>
  static void backward(const BackwardStep<T>& s) {
    const Index H = s.hidden;
    each_run<T>(s.rows, H, [&](Index i, auto j) {
      const auto kept = s.kept[i] + j;
      const auto h = load(kept - H), z = load(kept), n = load(kept + H);
      const auto dh = load(s.dh[i] + j) + load(s.dy[i] + j);
      auto dn = dh * (1 - z);
      const auto back = [](Vector<T> v, Vector<T> d) { return v < T(0.5) ? d * v * (1 - v) : d; };
      if constexpr (positive) dn = n.map(back, n, dn);
      store(s.dfrom_x[i] + j, dh * (h - n) * (z * (1 - z))), store(s.dfrom_x[i] + H + j, dn);
      store(s.dh[i] + j, dh * z);
    });
  }
};

}  // namespace
}  // namespace twogate
