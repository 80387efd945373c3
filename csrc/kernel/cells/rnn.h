// The plain RNN: h' = candidate(W_ih x + W_hh h).
#pragma once

#include "kernel/cell.h"

namespace twogate {
namespace {

// Planes: h'.
struct Rnn {
  static constexpr const char* name = "rnn";
  static constexpr int gates = 1, recurrent_gates = 1, states = 1, planes = 1, training_planes = 1;
  static constexpr bool shares_gradient = true;

  template <class T>
  static void forward(const ForwardStep<T>& s) {
    each_run<T, activation_run>(s.rows, s.hidden, [&](Index i, auto j) {
      const auto h = s.f.candidate(load(s.from_x[i] + j) + load(s.from_h[i] + j));
      store(s.kept[i] + j, h);
      store(s.h[i] + j, h);
    });
  }

  template <class T>
  static void backward(const BackwardStep<T>& s) {
    each_run<T>(s.rows, s.hidden, [&](Index i, auto j) {
      const auto dh = load(s.dh[i] + j) + load(s.dy[i] + j);
      store(s.dfrom_x[i] + j, s.f.candidate_gradient(load(s.kept[i] + j), dh));
      store(s.dh[i] + j, 0);
    });
  }
};

}  // namespace
}  // namespace twogate
