// The gradient of a linear map's weights, summed over blocks of steps.
#pragma once

#include "kernel/linear.h"

namespace twogate {
namespace {

// One thread's share of the sum. Each block of steps is one large product.
template <class T>
struct GradientSum {
  Linear<T> total;  // the caller's arrays; null where no gradient is wanted
  Rows<T> weight;
  T* bias;
  const NarrowKernels* narrow;  // for products in bfloat16, or null
  bool transposed;  // (inputs, outputs), for inputs so few that they would waste most lanes
  bool in_place;    // `weight` is the caller's array
  bool empty;

  INLINE void place(Arena& arena, const Linear<T>& wanted, bool first_share,
                    const NarrowKernels* bfloat16_products) {
    total = wanted;
    narrow = bfloat16_products;
    empty = true;
    const bool whole_vectors = total.inputs % (narrow ? line_outputs : lanes<T>) == 0;
    transposed = total.inputs < (whole_vectors ? 3 : 8) * lanes<T>;
    in_place = first_share && whole_vectors && !transposed;
    bias = arena.take<T>(total.outputs + lanes<T>);
    if (in_place || !total.weight) weight = {total.weight, total.inputs};
    else if (transposed) weight = arena.rows<T>(total.inputs, total.outputs);
    else weight = arena.rows<T>(total.outputs, total.inputs);
  }

  // Adds the steps whose inputs are the rows of x, and whose outputs' gradients are those of dy.
  OUT_OF_LINE void add(Rows<T> x, Rows<T> dy, Index steps, void* rounded) {
    const Rows<T> a = transposed ? x : dy, b = transposed ? dy : x;
    const Index rows = transposed ? total.inputs : total.outputs;
    const Index columns = transposed ? total.outputs : total.inputs;
    if (total.weight && narrow) {
      if constexpr (sizeof(T) == 4)
        multiply_in_bfloat16(*narrow, weight, a, b, rows, columns, steps, !empty, rounded);
    } else if (total.weight) {
      multiply<T>({.rows = rows, .columns = columns, .depth = steps,
                   .a = a.data, .a_row = 1, .a_step = a.pitch,
                   .b = b.data, .b_panel = panel_width<T>, .b_step = b.pitch,
                   .c = weight, .add = !empty});
    }
    if (total.bias) {
      const T one = 1;
      multiply<T>({.rows = 1, .columns = total.outputs, .depth = steps,
                   .a = &one, .a_row = 0, .a_step = 0,
                   .b = dy.data, .b_panel = panel_width<T>, .b_step = dy.pitch,
                   .c = {bias, 0}, .add = !empty});
    }
    empty = false;
  }

  // Puts outputs [begin, end) of this share into the total: the first share sets, the others add.
  void reduce_into_total(Index begin, Index end, bool first_share) const {
    const Index inputs = total.inputs;
    for (Index i = begin; total.bias && i < end; ++i)
      total.bias[i] = (first_share ? 0 : total.bias[i]) + (empty ? 0 : bias[i]);
    if (!total.weight) return;
    if (empty && first_share) clear(total.weight + begin * inputs, (end - begin) * inputs);
    if (empty || in_place) return;
    for (Index i = begin; i < end; ++i) {
      T* to = total.weight + i * inputs;
      const T* from = transposed ? weight.data + i : weight[i];
      const Index stride = transposed ? weight.pitch : 1;
      if (first_share) {
        copy(to, from, inputs, stride);
        continue;
      }
      Index j = 0;
      for (; !transposed && j + lanes<T> <= inputs; j += lanes<T>)
        store(to + j, load(to + j) + load(from + j));
      for (; j < inputs; ++j) to[j] += from[j * stride];
    }
  }
};

}  // namespace
}  // namespace twogate
