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
//   layer_norm       optional: the maps have no biases, and the cell applies all vectors itself
//   forward(ForwardStep<T>) and backward(BackwardStep<T>)
// Both must store planes and gates from left to right: see each_run in run.h.
#pragma once

#include "kernel/activations.h"
#include "kernel/linear.h"
#include "kernel/norm.h"

namespace twogate {
namespace {

enum { input_map, recurrent_map, inner_map, map_count };
static_assert(int{recurrent_map} == int{weight_hh} && int{inner_map} == int{weight_hr});

template <class Cell>
constexpr bool layer_norm = requires { requires Cell::layer_norm; };

// One of the three maps within `weights`. A map that the cell lacks has no outputs.
template <class T, class Cell>
INLINE Linear<T> map_of(const Layer& layer, const Weights& weights, int which) {
  const auto from = [&](Parameter parameter, Index i) {
    const bool has = weights.at[parameter] && !(layer_norm<Cell> && parameter >= bias_ih);
    return has ? static_cast<T*>(weights.at[parameter]) + i : nullptr;
  };
  const Index all = Cell::gates * layer.hidden, split = Cell::recurrent_gates * layer.hidden;
  if (which == input_map) return {from(weight_ih, 0), from(bias_ih, 0), all, layer.input};
  if (!Cell::recurrent_gates) return {};
  if (which == recurrent_map) return {from(weight_hh, 0), from(bias_hh, 0), split, layer.output};
  if (layer.projected) return {from(weight_hr, 0), nullptr, layer.output, layer.hidden};
  if (split == all) return {};
  return {from(weight_hh, split * layer.output), from(bias_hh, split), all - split, layer.output};
}

// Likewise, within a layer's narrow matrices.
template <class Cell>
INLINE NarrowMap narrow_map_of(const Layer& layer, int direction, int which) {
  const NarrowMatrix* own = layer.narrow[direction];
  if (which != inner_map || layer.projected) return {own[which], 0, nullptr};
  return narrow_rows(own[weight_hh], Cell::recurrent_gates * layer.hidden, layer.output);
}

// A vector within `weights`, as the bias of a map without a matrix.
template <class T, class Cell>
INLINE Linear<T> vector_of(const Layer& layer, const Weights& weights, int parameter) {
  const Index size = (parameter >= gain_c ? 1 : Cell::gates) * layer.hidden;
  return {nullptr, static_cast<T*>(weights.at[parameter]), size, 0};
}

// Copies the vectors to the rows of their numbers, followed by zeros, as is an absent one.
template <class T, class Cell>
INLINE void read_vectors(Rows<T> to, const Layer& layer, int direction) {
  for (int parameter = bias_ih; layer_norm<Cell> && parameter < parameter_count; ++parameter) {
    const Linear<T> vector = vector_of<T, Cell>(layer, layer.weights[direction], parameter);
    clear(to[parameter], round_up(vector.outputs, lanes<T>));
    if (vector.bias) copy(to[parameter], vector.bias, vector.outputs);
  }
}

template <class T, class Cell>
INLINE Rows<T> place_vectors(const Layer& layer, Arena& arena) {
  return layer_norm<Cell> ? arena.rows<T>(parameter_count, Cell::gates * layer.hidden) : Rows<T>{};
}

// Of h (part 0) or c (part 1).
INLINE Index size_of(const Layer& layer, int part) { return part ? layer.hidden : layer.output; }

// A step on the tape has what normalisations saved, the state that it began with, and its planes.
template <class Cell>
INLINE Index state_offset(const Layer& layer) {
  if (!layer_norm<Cell>) return 0;
  const Index hidden = layer.hidden;
  return 2 * saved_width(Cell::gates * hidden) + (Cell::states - 1) * saved_width(hidden);
}

template <class Cell>
INLINE Index planes_offset(const Layer& layer) {
  return state_offset<Cell>(layer) + layer.output + (Cell::states - 1) * layer.hidden;
}

// The slack suits the widest vector, so that the layout is the same on every instruction set.
template <class Cell>
INLINE Index record_width(const Layer& layer, bool training) {
  const Index planes = training ? Cell::training_planes : Cell::planes;
  const Index first = training ? planes_offset<Cell>(layer) : 0;
  return first + planes * layer.hidden + (-layer.hidden & 15);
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
  Rows<T> vectors;  // with layer_norm: a row for each Parameter that is a vector
  Index planes_offset;
  void* rounded;  // scratch for narrow products
  bool across;    // see across.h

  // Applies the inner map to inner_input, and returns where in `y` its outputs are.
  INLINE Rows<T> apply_inner(Rows<T> y) const {
    if (across) inner->apply_across(y.data, inner_input.data);
    else inner->apply(y, inner_input, rows, backwards, rounded);
    return {y.data + inner->narrow.lead, y.pitch};
  }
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
  Rows<T> vectors, dvectors;  // as in ForwardStep; the gradients are added to
  Index planes_offset;
  void* rounded;

  // From dinner_output, the gradient of the inner map's input, into `spare`.
  INLINE void apply_inner() const {
    inner->apply(spare, dinner_output, rows, false, backwards, rounded);
  }
};

}  // namespace
}  // namespace twogate
