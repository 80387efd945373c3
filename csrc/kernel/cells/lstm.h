// The LSTM: c' = f c + i g, h' = o candidate(c'). A projection of h' is the inner map.
#pragma once

#include "kernel/cell.h"

namespace twogate {
namespace {

// Planes: i, f, g, o, c'. With `normalises_c`, h' = o candidate(LN(c')): see layer_norm.h.
template <bool normalises_c>
struct Lstm {
  static constexpr const char* name = "lstm";
  static constexpr int gates = 4, recurrent_gates = 4, states = 2, planes = 5, training_planes = 5;
  static constexpr bool shares_gradient = true;

  // On the tape, it follows what the two maps' normalisations saved.
  static INLINE auto saved_c(const auto& s, Index i) {
    return s.kept[i] - s.planes_offset + 2 * saved_width(gates * s.hidden);
  }

  template <class T>
  static void forward(const ForwardStep<T>& s) {
    const Index H = s.hidden;
    const auto sum = [&](Index i, auto j, Index gate) {
      return load(s.from_x[i] + gate * H + j) + load(s.from_h[i] + gate * H + j);
    };
    each_run<T, activation_run>(s.rows, 2 * H, [&](Index i, auto j) {
      store(s.kept[i] + j, s.f.gate(sum(i, j, 0)));
    });
    each_run<T, activation_run>(s.rows, H, [&](Index i, auto j) {
      const auto kept = s.kept[i] + j;
      const auto g = s.f.candidate(sum(i, j, 2));
      store(kept + 2 * H, g);
      store(s.c[i] + j, load(kept) * g + load(kept + H) * load(s.c[i] + j));
      store(kept + 3 * H, s.f.gate(sum(i, j, 3)));
      store(kept + 4 * H, load(s.c[i] + j));
    });
    const Rows<T> c = normalises_c ? s.from_h : s.c;
    for (Index i = 0; normalises_c && i < s.rows; ++i)
      normalise(c[i], s.c[i], H, s.vectors[gain_c], s.vectors[bias_c],
                s.training ? saved_c(s, i) : nullptr);
    const Rows<T> out = s.inner ? s.inner_input : s.h;
    each_run<T, activation_run>(s.rows, H, [&](Index i, auto j) {
      store(out[i] + j, load(s.kept[i] + 3 * H + j) * s.f.candidate(load(c[i] + j)));
    });
    if (s.inner) s.apply_inner(s.h);
  }

  template <class T>
  static void backward(const BackwardStep<T>& s) {
    const Index H = s.hidden;
    const Rows<T> dh = s.inner ? s.dinner_output : s.spare;
    each_run<T>(s.rows, s.output, [&](Index i, auto j) {
      store(dh[i] + j, load(s.dh[i] + j) + load(s.dy[i] + j));
      store(s.dh[i] + j, 0);
    });
    if (s.inner) s.apply_inner();
    // With normalises_c, two rows are free for now: dfrom_h takes h's gradient at c', and
    // inner_input the candidate function's output.
    if constexpr (normalises_c) {
      each_run<T, 2>(s.rows, H, [&](Index i, auto j) {
        const auto gain = load(s.vectors[gain_c] + j), bias = load(s.vectors[bias_c] + j);
        const auto squashed = s.f.candidate(load(saved_c(s, i) + j) * gain + bias);
        const auto dout = load(s.spare[i] + j), o = load(s.kept[i] + 3 * H + j);
        store(s.dfrom_h[i] + j, s.f.candidate_gradient(squashed, dout * o));
        store(s.inner_input[i] + j, squashed);
      });
      for (Index i = 0; i < s.rows; ++i)
        normalise_backward(s.dfrom_h[i], s.dfrom_h[i], H, s.vectors[gain_c], saved_c(s, i),
                           s.dvectors[gain_c], s.dvectors[bias_c]);
    }
    each_run<T, 2>(s.rows, H, [&](Index row, auto j) {
      const auto kept = s.kept[row] + j;
      const auto c = load(kept - H), i = load(kept), f = load(kept + H);
      const auto g = load(kept + 2 * H), o = load(kept + 3 * H);
      const auto squashed =
          normalises_c ? load(s.inner_input[row] + j) : s.f.candidate(load(kept + 4 * H));
      const auto dout = load(s.spare[row] + j);
      const auto through_h =
          normalises_c ? load(s.dfrom_h[row] + j) : s.f.candidate_gradient(squashed, dout * o);
      const auto dc = load(s.dc[row] + j) + through_h;
      const auto dx = s.dfrom_x[row] + j;
      store(dx, s.f.gate_gradient(i, dc * g));
      store(dx + H, s.f.gate_gradient(f, dc * c));
      store(dx + 2 * H, s.f.candidate_gradient(g, dc * i));
      store(dx + 3 * H, s.f.gate_gradient(o, dout * squashed));
      store(s.dc[row] + j, dc * f);
      if (s.inner) store(s.inner_input[row] + j, o * squashed);
    });
  }
};

}  // namespace
}  // namespace twogate
