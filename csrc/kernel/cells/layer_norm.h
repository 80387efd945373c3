// Layer normalisation of the input and recurrent maps' outputs, in front of another cell.
#pragma once

#include "kernel/cells/gru.h"
#include "kernel/cells/lstm.h"

namespace twogate {
namespace {

template <class Cell>
struct LayerNorm : Cell {
  static constexpr bool layer_norm = true, shares_gradient = false;

  template <class T>
  static void forward(const ForwardStep<T>& s) {
    const Index width = Cell::gates * s.hidden;
    const Rows<T> v = s.vectors;
    for (Index i = 0; i < s.rows; ++i) {
      T* const saved = s.training ? s.kept[i] - s.planes_offset : nullptr;
      normalise(s.from_x[i], s.from_x[i], width, v[gain_ih], v[bias_ih], saved);
      normalise(s.from_h[i], s.from_h[i], width, v[gain_hh], v[bias_hh],
                saved ? saved + saved_width(width) : nullptr);
    }
    Cell::forward(s);
  }

  template <class T>
  static void backward(const BackwardStep<T>& s) {
    Cell::backward(s);
    const Index width = Cell::gates * s.hidden;
    const Rows<T> v = s.vectors, dv = s.dvectors;
    const Rows<T> dfrom_h = Cell::shares_gradient ? s.dfrom_x : s.dfrom_h;
    for (Index i = 0; i < s.rows; ++i) {
      const T* saved = s.kept[i] - s.planes_offset;
      normalise_backward(s.dfrom_h[i], dfrom_h[i], width, v[gain_hh], saved + saved_width(width),
                         dv[gain_hh], dv[bias_hh]);
      normalise_backward(s.dfrom_x[i], s.dfrom_x[i], width, v[gain_ih], saved, dv[gain_ih],
                         dv[bias_ih]);
    }
  }
};

struct LayerNormGru : LayerNorm<GruResetAfter> {
  static constexpr const char* name = "gru_layer_norm";
};

struct LayerNormLstm : LayerNorm<Lstm<true>> {
  static constexpr const char* name = "lstm_layer_norm";
};

}  // namespace
}  // namespace twogate
