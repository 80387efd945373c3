// The linear maps y = W x + b inside a cell: applying them, and packing them to be applied fast.
#pragma once

#include "kernel/narrow_map.h"
#include "kernel/product.h"
#include "kernel/run.h"

namespace twogate {
namespace {

template <class T>
struct Linear {
  T* weight;  // (outputs, inputs), as PyTorch has it
  T* bias;    // (outputs), or null
  Index outputs, inputs;
};

// The tile of a product whose vectors lie across the batch: see across.h.
constexpr int across_vectors = 2, across_outputs = 6;
template <class T>
constexpr Index across_rows = across_vectors * lanes<T>;

// A map ready for the forward pass: packed, or else read where it lies.
template <class T>
struct ForwardMap {
  Linear<T> map;
  T* panels;  // (panel, input, panel_width); null if not packed, or narrow
  T* bias;    // padded with zeros to whole panels
  NarrowMap narrow;
  bool any_order;

  INLINE Index padded_outputs() const {
    return narrow ? round_up(narrow.lead + map.outputs, line_outputs)
                  : round_up(map.outputs, panel_width<T>);
  }

  INLINE void place(Arena& arena) {
    bias = arena.take<T>(padded_outputs());
    if (narrow) return narrow.place(arena, map.outputs, map.inputs);
    panels = arena.take<T>(padded_outputs() * map.inputs);
  }

  void pack() const {
    const auto [weight, given_bias, outputs, inputs] = map;
    clear(bias, padded_outputs());
    if (given_bias) copy(bias + narrow.lead, given_bias, outputs);
    if constexpr (sizeof(T) == 4) {
      if (narrow.rounded) narrow.training().pack(narrow.rounded, weight, outputs, inputs);
      if (narrow) return;
    }
    for (Index j = 0; j < outputs; j += lanes<T>) {
      T* to = panels + j / panel_width<T> * inputs * panel_width<T> + j % panel_width<T>;
      const Index count = least(lanes<T>, outputs - j);
      Index k = 0;
      for (; k + lanes<T> <= inputs; k += lanes<T>) {
        Vector<T> block[lanes<T>];
        UNROLLED for (int n = 0; n < lanes<T>; ++n)
          block[n] = n < count ? load(weight + (j + n) * inputs + k) : Vector<T>{};
        transpose<T>(block);
        UNROLLED for (int n = 0; n < lanes<T>; ++n) store(to + (k + n) * panel_width<T>, block[n]);
      }
      for (; k < inputs; ++k) {
        store(to + k * panel_width<T>, Vector<T>{});
        copy(to + k * panel_width<T>, weight + j * inputs + k, count, inputs);
      }
    }
  }

  // y[i] = W x[i] + b for the first `rows` rows, from column narrow.lead on.
  INLINE void apply(Rows<T> y, Rows<T> x, Index rows, bool backwards, void* rounded,
                    Span upcoming = {}) const {
    if constexpr (sizeof(T) == 4)
      if (narrow)
        return narrow.apply({{}, rows, map.outputs, map.inputs, x.data, x.pitch, y.data, y.pitch,
                             bias, false, backwards, rounded});
    if (!panels) return apply_unpacked(y, x, rows);
    multiply<T>({.rows = rows, .columns = map.outputs, .depth = map.inputs,
                 .a = x.data, .a_row = x.pitch, .a_step = 1,
                 .b = panels, .b_panel = map.inputs * panel_width<T>, .b_step = panel_width<T>,
                 .c = y, .bias = bias, .backwards = backwards, .any_order = any_order,
                 .upcoming = upcoming});
  }

  // y (outputs, across_rows) from x (inputs, across_rows), in whole tiles. The map must be packed.
  OUT_OF_LINE void apply_across(T* y, const T* x) const {
    static_assert(panel_width<T> % across_outputs == 0);
    const Index outputs = map.outputs, inputs = map.inputs;
    if (inputs < 1) __builtin_unreachable();
    for (Index j = 0; j < outputs; j += across_outputs) {
      const T* w = panels + j / panel_width<T> * inputs * panel_width<T> + j % panel_width<T>;
      Run<T, across_vectors> sums[across_outputs];
      UNROLLED for (int n = 0; n < across_outputs; ++n) sums[n] = bias[j + n];
      for (Index k = 0; k < inputs; ++k, w += panel_width<T>) {
        const auto values = load(x + Column<across_vectors>{k * across_rows<T>});
        UNROLLED for (int n = 0; n < across_outputs; ++n) sums[n] = sums[n] + w[n] * values;
      }
      UNROLLED for (int n = 0; n < across_outputs; ++n)
        store(y + Column<across_vectors>{(j + n) * across_rows<T>}, sums[n]);
    }
  }

  // Dot products along W's own rows, for calls too short to repay packing.
  // The rows must be at least a vector long.
  OUT_OF_LINE void apply_unpacked(Rows<T> y, Rows<T> x, Index rows) const {
    const auto [weight, given_bias, outputs, inputs] = map;
    const Index whole = inputs & -Index{lanes<T>}, tail = inputs - lanes<T>;
    Bits<T> unsummed;  // the lanes of the last vector that do not overlap the one before
    for (int n = 0; n < lanes<T>; ++n) unsummed[n] = -(tail + n >= whole);
    for (Index j = 0; j < outputs; j += lanes<T>) {
      const T* w[lanes<T>];
      Vector<T> start{};
      UNROLLED for (int n = 0; n < lanes<T>; ++n) {
        const Index output = least(j + n, outputs - 1);
        w[n] = weight + output * inputs;
        if (given_bias) start[n] = given_bias[output];
      }
      for (Index i = 0; i < rows; ++i) {
        Vector<T> sums[lanes<T>] = {};
        for (Index k = 0; k < whole; k += lanes<T>) {
          const Vector<T> value = load(x[i] + k);
          UNROLLED for (int n = 0; n < lanes<T>; ++n) sums[n] += value * load(w[n] + k);
        }
        if (whole < inputs) {
          UNROLLED for (int n = 0; n < lanes<T>; ++n)
            sums[n] += (Vector<T>)((Bits<T>)(load(x[i] + tail) * load(w[n] + tail)) & unsummed);
        }
        store(y[i] + j, start + sum_each<T>(sums));
      }
    }
  }
};

// A map ready for the backward pass. W already has the layout of B, so packing is only a copy
// that pads each panel and makes it contiguous.
template <class T>
struct BackwardMap {
  Linear<T> map;
  T* panels;  // (panel, output, panel_width); null reads W in place, in whole vectors
  NarrowMap narrow;

  INLINE void place(Arena& arena) {
    if (narrow) return narrow.place(arena, map.inputs, map.outputs);
    panels = arena.take<T>(round_up(map.inputs, panel_width<T>) * map.outputs);
  }

  void pack() const {
    if constexpr (sizeof(T) == 4)
      if (narrow)
        return narrow.training().pack_transposed(narrow.rounded, map.weight, map.inputs, map.inputs,
                                                 map.outputs);
    constexpr Index band = 8;  // rows at a time, so that both reads and writes fill cache lines
    for (Index first = 0; first < map.outputs; first += band) {
      for (Index j = 0; j < map.inputs; j += panel_width<T>) {
        const Index count = least(panel_width<T>, map.inputs - j);
        for (Index k = first; k < least(first + band, map.outputs); ++k) {
          T* to = panels + j * map.outputs + k * panel_width<T>;
          if (count < panel_width<T>) clear(to, panel_width<T>);
          copy(to, map.weight + k * map.inputs + j, count);
        }
      }
    }
  }

  // dx[i] = dy[i] W, or dx[i] += dy[i] W, for the first `rows` rows.
  INLINE void apply(Rows<T> dx, Rows<T> dy, Index rows, bool add, bool backwards,
                    void* rounded, Span upcoming = {}) const {
    if constexpr (sizeof(T) == 4)
      if (narrow)
        return narrow.apply({{}, rows, map.inputs, map.outputs, dy.data, dy.pitch, dx.data,
                             dx.pitch, nullptr, add, backwards, rounded});
    Product<T> p{.rows = rows, .columns = map.inputs, .depth = map.outputs,
                 .a = dy.data, .a_row = dy.pitch, .a_step = 1,
                 .b = panels, .b_panel = map.outputs * panel_width<T>, .b_step = panel_width<T>,
                 .c = dx, .add = add, .backwards = backwards, .any_order = true,
                 .upcoming = upcoming};
    if (panels) return multiply(p);
    // Going down all of W's rows at once would defeat the hardware's prefetching.
    p.b = map.weight, p.b_panel = panel_width<T>, p.b_step = map.inputs, p.backwards = false;
    in_bands(p, 16, [](const Product<T>& band) { multiply(band); });
  }
};

}  // namespace
}  // namespace twogate
