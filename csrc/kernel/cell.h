// What the sequence driver and a cell know of each other.
//
// A cell has up to three linear maps. The driver applies the input map and the recurrent map, and
// sums the gradients of all three. The cell supplies the pointwise arithmetic, and applies the
// inner map if it has one. It is a struct with:
//   name             by which Python asks for it
//   gates            blocks of rows in the weights
//   recurrent_gates  those in the recurrent map; the rest of W_hh is the inner map. 0: no W_hh
//   states           1 for h, 2 for h and c
//   planes           runs of `hidden` values that it keeps per step for a trace
//   training_planes  likewise, for its backward step
//   shares_gradient  whether the input and recurrent maps' outputs get the same gradient
//   forward(ForwardStep<T>) and backward(BackwardStep<T>)
// Both must store planes and gates from left to right: see each_run in run.h.
#pragma once

#include "kernel/activations.h"
#include "kernel/linear.h"

namespace twogate {
namespace {

enum { input_map, recurrent_map, inner_map, map_count };

// One of the three maps within `weights`. A map that the cell lacks has no outputs.
template <class T, class Cell>
INLINE Linear<T> map_of(const Layer& layer, const Weights& weights, int which) {
  const auto from = [&](Parameter parameter, Index i) {
    return weights.at[parameter] ? static_cast<T*>(weights.at[parameter]) + i : nullptr;
  };
  const Index all = Cell::gates * layer.hidden, split = Cell::recurrent_gates * layer.hidden;
  if (which == input_map) return {from(weight_ih, 0), from(bias_ih, 0), all, layer.input};
  if (!Cell::recurrent_gates) return {};
  if (which == recurrent_map) return {from(weight_hh, 0), from(bias_hh, 0), split, layer.output};
  if (layer.projected) return {from(weight_hr, 0), nullptr, layer.output, layer.hidden};
  if (split == all) return {};
  return {from(weight_hh, split * layer.output), from(bias_hh, split), all - split, layer.output};
}

// Of h (part 0) or c (part 1).
INLINE Index size_of(const Layer& layer, int part) { return part ? layer.hidden : layer.output; }

// On the tape, each step's planes follow the state that the step began with.
template <class Cell>
INLINE Index state_width(const Layer& layer) {
  return layer.output + (Cell::states - 1) * layer.hidden;
}

// The slack suits the widest vector, so that the layout is the same on every instruction set.
template <class Cell>
INLINE Index record_width(const Layer& layer, bool training) {
  const Index planes = training ? Cell::training_planes : Cell::planes;
  return (training ? state_width<Cell>(layer) : 0) + planes * layer.hidden + (-layer.hidden & 15);
}

// One step of `rows` sequences.
template <class T>
struct ForwardStep {
  Index rows, hidden;
  Activations<T> f;
  bool training, backwards;
  Rows<T> from_x, from_h;  // the outputs of the input and recurrent maps; from_h may be overwritten
  Rows<T> h, c;            // the state, to update in place
  Rows<T> fed;             // h as it entered the recurrent map, after dropout
  T* const* kept;          // per row: where the planes go
  const ForwardMap<T>* inner;  // null if there is none
  Rows<T> inner_input;
};

template <class T>
struct BackwardStep {
  Index rows, hidden, output;
  Activations<T> f;
  bool backwards;
  const T* const* kept;  // per row: the planes, with the previous h and c just before them
  Rows<T> fed;
  Rows<T> dropout;  // what h was multiplied by to give `fed`; null data if nothing
  Rows<T> dy;
  // In: the gradient that later steps send to the new state, which dy adds to. Out: that of the
  // previous state, except for what flows through the recurrent map.
  Rows<T> dh, dc;
  Rows<T> dfrom_x, dfrom_h;  // out; the same rows if the cell shares_gradient
  const BackwardMap<T>* inner;
  Rows<T> inner_input, dinner_output;  // out, for the inner map's gradient
  Rows<T> spare;
};

}  // namespace
}  // namespace twogate
