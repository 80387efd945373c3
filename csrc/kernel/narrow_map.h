// The driver's way to the products in narrow/, which are compiled and chosen on their own.
#pragma once

#include "kernel/rows.h"

namespace twogate {
namespace {

// A map's narrow weights: the layer's own, or bfloat16 ones that each call rounds from float32.
struct NarrowMap {
  NarrowMatrix matrix;
  Index lead;     // outputs of the first block that precede the map's own
  Line* rounded;  // null for the layer's own

  INLINE explicit operator bool() const { return matrix.kernels; }

  INLINE void place(Arena& arena, Index outputs, Index inputs) {
    if (!matrix.lines) matrix.lines = rounded = arena.take<Line>(lines_in(outputs, inputs));
  }

  INLINE const Bfloat16Training& training() const { return *matrix.kernels->training; }

  INLINE void apply(NarrowProduct p) const {
    p.matrix = matrix, p.outputs += lead;
    matrix.kernels->multiply[matrix.precision](p);
  }

  static INLINE Index lines_in(Index outputs, Index inputs, Precision precision = bfloat16) {
    return divide_up(outputs, line_outputs) * divide_up(inputs, precision == int8 ? 4 : 2);
  }
};

// The part of `whole` from output `first` on.
INLINE NarrowMap narrow_rows(NarrowMatrix whole, Index first, Index inputs) {
  const Index lead = first % line_outputs;
  whole.lines += NarrowMap::lines_in(first - lead, inputs, whole.precision);
  if (whole.precision == int8) whole.scales += first - lead, whole.offsets += first - lead;
  return {whole, lead, nullptr};
}

// c (rows, columns) = a' b, or c += a' b, where a and b have `depth` rows.
INLINE void multiply_in_bfloat16(const NarrowKernels& kernels, Rows<float> c, Rows<float> a,
                                 Rows<float> b, Index rows, Index columns, Index depth, bool add,
                                 void* rounded) {
  Line *const left = static_cast<Line*>(rounded), *right = left + NarrowMap::lines_in(rows, depth);
  kernels.training->pack_transposed(left, a.data, a.pitch, rows, depth);
  kernels.training->pack_transposed(right, b.data, b.pitch, columns, depth);
  NarrowProduct p{};
  p.matrix.lines = right, p.rows = rows, p.outputs = columns, p.inputs = depth;
  p.y = c.data, p.y_pitch = c.pitch, p.add = add;
  kernels.training->multiply_packed(p, left);
}

// Room for the rounded operands of any one product of `layer` with up to `rows` rows. Going
// backward, they include the gradients of up to `outputs` outputs.
INLINE void* place_rounded(const Layer& layer, Arena& arena, Index rows, Index outputs) {
  if (!layer.bfloat16_products && !layer.narrow[0][weight_ih].kernels) return nullptr;
  const Index widest = greatest(layer.input, greatest(layer.hidden, layer.output));
  return arena.take<float>(rows * (widest + outputs + narrow_scratch_slack));
}

}  // namespace
}  // namespace twogate
