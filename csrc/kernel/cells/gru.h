// The GRU: h' = z h + (1 - z) n, which holds the state exactly when z is 1.
#pragma once

#include "kernel/cell.h"

namespace twogate {
namespace {

template <class T>
void reset_and_update_gates(const ForwardStep<T>& s) {
  each_run<T, activation_run>(s.rows, 2 * s.hidden, [&](Index i, auto j) {
    store(s.kept[i] + j, s.f.gate(load(s.from_x[i] + j) + load(s.from_h[i] + j)));
  });
}

template <class T, int N>
void blend(const ForwardStep<T>& s, Index i, Column<N> j, const Run<T, N>& n) {
  const auto z = load(s.kept[i] + s.hidden + j);
  store(s.kept[i] + 2 * s.hidden + j, n);
  store(s.h[i] + j, interpolate(z, n, load(s.h[i] + j)));
}

// n = candidate(W_in x + r (W_hn h)). Planes: r, z, n; for training also W_hn h.
struct GruResetAfter {
  static constexpr const char* name = "gru";
  static constexpr int gates = 3, recurrent_gates = 3, states = 1, planes = 3, training_planes = 4;
  static constexpr bool shares_gradient = false;

  template <class T>
  static void forward(const ForwardStep<T>& s) {
    const Index H = s.hidden;
    reset_and_update_gates(s);
    each_run<T, activation_run>(s.rows, H, [&](Index i, auto j) {
      const auto r = load(s.kept[i] + j), hn = load(s.from_h[i] + 2 * H + j);
      blend(s, i, j, s.f.candidate(load(s.from_x[i] + 2 * H + j) + r * hn));
      if (s.training) store(s.kept[i] + 3 * H + j, hn);
    });
  }

  template <class T>
  static void backward(const BackwardStep<T>& s) {
    const Index H = s.hidden;
    each_run<T>(s.rows, H, [&](Index i, auto j) {
      const auto kept = s.kept[i] + j;
      const auto h = load(kept - H), r = load(kept), z = load(kept + H);
      const auto n = load(kept + 2 * H), hn = load(kept + 3 * H);
      const auto dh = load(s.dh[i] + j) + load(s.dy[i] + j);
      const auto dn = s.f.candidate_gradient(n, dh * (1 - z));
      const auto dz = s.f.gate_gradient(z, dh * (h - n)), dr = s.f.gate_gradient(r, dn * hn);
      const auto dx = s.dfrom_x[i] + j, dfrom_h = s.dfrom_h[i] + j;
      store(dx, dr), store(dx + H, dz), store(dx + 2 * H, dn);
      store(dfrom_h, dr), store(dfrom_h + H, dz), store(dfrom_h + 2 * H, dn * r);
      store(s.dh[i] + j, dh * z);
    });
  }
};

// n = candidate(W_in x + W_hn (r h)), so W_hn is the inner map. Planes: r, z, n.
struct GruResetBefore {
  static constexpr const char* name = "gru_reset_before";
  static constexpr int gates = 3, recurrent_gates = 2, states = 1, planes = 3, training_planes = 3;
  static constexpr bool shares_gradient = true;

  template <class T>
  static void forward(const ForwardStep<T>& s) {
    const Index H = s.hidden;
    reset_and_update_gates(s);
    each_run<T>(s.rows, H, [&](Index i, auto j) {
      store(s.inner_input[i] + j, load(s.kept[i] + j) * load(s.fed[i] + j));
    });
    const Rows<T> hn = s.apply_inner(s.from_h);
    each_run<T, activation_run>(s.rows, H, [&](Index i, auto j) {
      blend(s, i, j, s.f.candidate(load(s.from_x[i] + 2 * H + j) + load(hn[i] + j)));
    });
  }

  template <class T>
  static void backward(const BackwardStep<T>& s) {
    const Index H = s.hidden;
    each_run<T>(s.rows, H, [&](Index i, auto j) {
      const auto z = load(s.kept[i] + H + j), n = load(s.kept[i] + 2 * H + j);
      const auto dh = load(s.dh[i] + j) + load(s.dy[i] + j);
      store(s.dinner_output[i] + j, s.f.candidate_gradient(n, dh * (1 - z)));
    });
    s.apply_inner();
    each_run<T>(s.rows, H, [&](Index i, auto j) {
      const auto kept = s.kept[i] + j;
      const auto h = load(kept - H), r = load(kept), z = load(kept + H), n = load(kept + 2 * H);
      const auto fed = load(s.fed[i] + j), drh = load(s.spare[i] + j);
      const auto dh = load(s.dh[i] + j) + load(s.dy[i] + j);
      const auto dx = s.dfrom_x[i] + j;
      store(dx, s.f.gate_gradient(r, drh * fed));
      store(dx + H, s.f.gate_gradient(z, dh * (h - n)));
      store(dx + 2 * H, load(s.dinner_output[i] + j));
      store(s.inner_input[i] + j, r * fed);
      store(s.dh[i] + j, dh * z + drh * (s.dropout.data ? r * load(s.dropout[i] + j) : r));
    });
  }
};

}  // namespace
}  // namespace twogate
