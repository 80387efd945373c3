// For training with bfloat16 products: rounding float32 weights at each call, and their gradient.
#pragma once

#include "narrow/halves.h"
#include "narrow/tiles.h"

namespace twogate {
namespace {

static_assert(line_vectors == 1);

void pack(Line* lines, const float* weight, Index outputs, Index inputs) {
  const Index depth = divide_up(inputs, 2);
  for (Index j = 0; j < outputs; j += line_outputs, lines += depth) {
    for (Index k = 0; k < depth; k += lanes<Word>) {
      Words block[line_outputs] = {};
      for (Index n = 0; n < least(line_outputs, outputs - j); ++n)
        block[n] = PairedBfloat16::pairs_along(weight + (j + n) * inputs + 2 * k, inputs - 2 * k);
      transpose<Word>(block);
      for (Index n = 0; n < least(lanes<Word>, depth - k); ++n) store(lines[k + n].words, block[n]);
    }
  }
}

void pack_transposed(Line* lines, const float* from, Index pitch, Index outputs, Index inputs) {
  const Index depth = divide_up(inputs, 2);
  for (Index j = 0; j < outputs; j += line_outputs) {
    const auto row = [&](Index k) {
      return k < inputs ? load_first(from + k * pitch + j, outputs - j) : Floats{};
    };
    for (Index k = 0; k < depth; ++k, ++lines)
      store(lines->words, PairedBfloat16::pairs_across(row(2 * k), row(2 * k + 1)));
  }
}

// A block of a packed matrix also serves as 16 rows of rounded inputs.
void multiply_packed(const NarrowProduct& whole, const Line* x) {
  const Index depth = divide_up(whole.inputs, 2);
  NarrowProduct p = whole;
  for (Index i = 0; i < whole.rows; i += line_outputs, x += depth) {
    p.rows = least(line_outputs, whole.rows - i), p.y = whole.y + i * whole.y_pitch;
    const Rounded rows{x->words, 1, line_outputs, nullptr};
    multiply_strips<PairedBfloat16, tile_rows, tile_blocks>(p, rows);
    p.backwards = !p.backwards;
  }
}

constexpr Bfloat16Training training{pack, pack_transposed, multiply_packed};

}  // namespace
}  // namespace twogate
