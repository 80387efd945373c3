// The forward pass with vectors across the batch, for layers too small to fill them with units.
//
// A chunk of rows is held transposed, as (feature, row). The cell takes that for a single row with
// `across_rows` times as many units. Every sum keeps its order, so the results are the usual ones.
#pragma once

#include "kernel/pass.h"

namespace twogate {
namespace {

// Beyond these sizes, transposing costs as much as it saves. The rows must fill most of their
// chunks, and move in step.
template <class T>
INLINE bool suits_across(const Layer& layer, const Forward& call) {
  const Steps& steps = call.steps;
  const auto adjacent = [](const Array& array) { return !array.data || array.feature_stride == 1; };
  return 3 * round_up(steps.batch, across_rows<T>) <= 4 * steps.batch &&
         greatest(layer.hidden, layer.output) <= 24 && layer.input <= 64 &&
         !layer.narrow[0][weight_ih].kernels && !layer.bfloat16_products &&
         !steps.lengths && !steps.mask.data && !steps.starts.data && !steps.offsets &&
         !call.record[0].data && !call.dropout.data &&
         adjacent(call.x) && adjacent(call.initial[0]) && adjacent(call.initial[1]);
}

// From `rows` rows of `width` values to (feature, row). Rows beyond the last repeat it.
template <class T>
OUT_OF_LINE void read_across(T* to, const T* from, Index pitch, Index rows, Index width) {
  for (Index first = 0; first < across_rows<T>; first += lanes<T>) {
    for (Index k = 0; k < width; k += lanes<T>) {
      Vector<T> block[lanes<T>];
      UNROLLED for (int n = 0; n < lanes<T>; ++n)
        block[n] = load_first(from + least(first + n, rows - 1) * pitch + k, width - k);
      transpose<T>(block);
      UNROLLED for (int n = 0; n < lanes<T>; ++n)
        if (k + n < width) store(to + (k + n) * across_rows<T> + first, block[n]);
    }
  }
}

// The reverse. `from` must have room for a whole vector of features.
template <class T>
OUT_OF_LINE void write_across(T* to, Index pitch, const T* from, Index rows, Index width) {
  for (Index first = 0; first < rows; first += lanes<T>) {
    for (Index k = 0; k < width; k += lanes<T>) {
      Vector<T> block[lanes<T>];
      UNROLLED for (int n = 0; n < lanes<T>; ++n)
        block[n] = load(from + (k + n) * across_rows<T> + first);
      transpose<T>(block);
      UNROLLED for (int n = 0; n < lanes<T>; ++n)
        if (first + n < rows) store_first(to + (first + n) * pitch + k, block[n], width - k);
    }
  }
}

// One thread's buffers, and its way through a chunk of rows.
template <class T, class Cell>
struct AcrossWorker {
  const Layer& layer;
  const Forward& call;
  Rows<T> x, from_x, from_h, state[2], inner_input, planes;

  INLINE AcrossWorker(const Layer& layer, const Forward& call, Arena& arena)
      : layer(layer), call(call) {
    const auto take = [&](Index features) -> Rows<T> {
      return {arena.take<T>((features + greatest(lanes<T>, across_outputs)) * across_rows<T>), 0};
    };
    const Index H = layer.hidden;
    x = take(layer.input), from_x = take(Cell::gates * H), from_h = take(Cell::gates * H);
    state[0] = take(layer.output), state[1] = take(H), inner_input = take(H);
    planes = take(Cell::planes * H);
  }

  OUT_OF_LINE FLATTEN void run(int direction, Index first, const ForwardMap<T>* maps,
                               Poller&& poller) {
    const Index rows = least(across_rows<T>, call.steps.batch - first), time = call.steps.time;
    const Array y = features_from<T>(call.y, direction * layer.output);
    const auto read = [&](Rows<T> to, const Array& from, Index outer, Index width) {
      if (!from.data) return clear(to.data, width * across_rows<T>);
      read_across(to.data, row_of<T>(from, outer, first), from.row_stride, rows, width);
    };
    const auto write = [&](const Array& to, Index outer, int part) {
      write_across(row_of<T>(to, outer, first), to.row_stride, state[part].data, rows,
                   size_of(layer, part));
    };
    for (int part = 0; part < Cell::states; ++part)
      read(state[part], call.initial[part], direction, size_of(layer, part));
    const ForwardStep<T> step{.rows = 1, .hidden = layer.hidden * across_rows<T>,
                              .f = activations_of<T>(layer), .training = false, .backwards = false,
                              .from_x = from_x, .from_h = from_h, .h = state[0], .c = state[1],
                              .fed = state[0], .kept = &planes.data,
                              .inner = maps[inner_map].map.outputs ? maps + inner_map : nullptr,
                              .inner_input = inner_input, .vectors = {}, .planes_offset = 0,
                              .rounded = nullptr, .across = true};
    for (Index tick = 0; tick < time; ++tick) {
      if (poller.stops_before(rows)) return;
      const Index t = runs_in_reverse(layer, direction) ? time - 1 - tick : tick;
      read(x, call.x, t, layer.input);
      maps[input_map].apply_across(from_x.data, x.data);
      if (Cell::recurrent_gates) maps[recurrent_map].apply_across(from_h.data, state[0].data);
      Cell::forward(step);
      write(y, t, 0);
    }
    for (int part = 0; part < Cell::states; ++part) write(call.final[part], direction, part);
  }
};

}  // namespace
}  // namespace twogate
