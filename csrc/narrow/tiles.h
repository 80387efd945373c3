// The product with a narrow matrix, written once over a Dot, which is a struct with:
//   Sum                          the type of the sums: Word for int8, and otherwise float
//   line_inputs                  inputs in each Line of weights
//   parts                        words of input that meet each Line
//   offset                       whether the sums start at the matrix's offsets
//   round(to, row, count)        writes a row of inputs as words, and returns its scale
//   weights(line, vector, part)  the weights of one vector of outputs, ready for `add`
//   add(sum, x, weights)         the dot product within each lane, added to the sum
#pragma once

#include "narrow/words.h"

namespace twogate {
namespace {

// The rounded inputs: word k of row i is words[i * row + k * step].
struct Rounded {
  const Word* words;
  Index row, step;
  const float* scales;
};

// The tile for many rows fills three quarters of the registers with sums, as in kernel/tiles.h.
constexpr int tile_blocks = line_vectors == 1 ? 3 : 1;
constexpr int tile_rows = line_vectors == 1 ? 8 : vector_registers / line_vectors > 4 ? 6 : 2;

// R rows from i, by B blocks of outputs. Every value is summed in the order of the inputs.
template <class Dot, int R, int B>
INLINE void multiply_tile(const NarrowProduct& p, const Rounded& x, Index i, Index block) {
  using Sums = Vector<typename Dot::Sum>;
  constexpr int N = B * line_vectors;
  const Index depth = divide_up(p.inputs, Dot::line_inputs), first = block * line_outputs;
  const Index a_row = x.row, a_step = x.step;
  const Word* a = x.words + i * a_row;
  const Line* line = p.matrix.lines + block * depth;
  Sums sums[R][N];
  UNROLLED for (int n = 0; n < N; ++n) {
    Sums start{};
    if constexpr (Dot::offset) start = load(p.matrix.offsets + first + n * lanes<Word>);
    UNROLLED for (int r = 0; r < R; ++r) sums[r][n] = start;
  }
  if (depth < 1) __builtin_unreachable();
  for (const Line* end = line + depth; line != end; ++line, a += Dot::parts * a_step) {
    const auto weights = [&](int n, int part) __attribute__((always_inline)) {
      return Dot::weights(line[n / line_vectors * depth], n % line_vectors, part);
    };
    // Hold the shorter side in registers, and stream the longer one past it.
    if constexpr (R > 2) {
      UNROLLED for (int part = 0; part < Dot::parts; ++part) {
        if (part && vector_registers == 16) asm volatile("" ::: "memory");  // reads the line again
        Words held[N];
        UNROLLED for (int n = 0; n < N; ++n) held[n] = weights(n, part);
        UNROLLED for (int r = 0; r < R; ++r) {
          const Words value = splat(a[r * a_row + part]);
          UNROLLED for (int n = 0; n < N; ++n) sums[r][n] = Dot::add(sums[r][n], value, held[n]);
        }
      }
    } else {
      UNROLLED for (int n = 0; n < N; ++n)
        UNROLLED for (int part = 0; part < Dot::parts; ++part)
          UNROLLED for (int r = 0; r < R; ++r)
            sums[r][n] = Dot::add(sums[r][n], splat(a[r * a_row + part]), weights(n, part));
    }
  }
  const Rows<float> y{p.y + i * p.y_pitch + first, p.y_pitch};
  const float *bias = p.bias, *scales = p.matrix.scales, *row_scales = x.scales;
  const bool add = p.add;
  UNROLLED for (int n = 0; n < N; ++n) {
    const Index j = n * lanes<float>;
    const Floats start = bias ? load(bias + first + j) : Floats{};
    if constexpr (std::is_same_v<Sums, Words>) {
      const Floats scale = load(scales + first + j);
      UNROLLED for (int r = 0; r < R; ++r) {
        const Floats sum = __builtin_convertvector(sums[r][n], Floats);
        store(y[r] + j, sum * row_scales[i + r] * scale + start);
      }
    } else {
      UNROLLED for (int r = 0; r < R; ++r)
        store(y[r] + j, sums[r][n] + (add ? load(y[r] + j) : start));
    }
  }
}

// Rows from i on, by B blocks, in the tallest tiles that fit.
template <class Dot, int R, int B>
OUT_OF_LINE void multiply_strip(const NarrowProduct& p, const Rounded& x, Index i, Index block) {
  // Two tiles of four rows are quicker than one of six and one of two.
  for (; i + R <= p.rows && (R != 6 || i + 8 != p.rows); i += R)
    multiply_tile<Dot, R, B>(p, x, i, block);
  if constexpr (R > 1)
    if (i < p.rows) multiply_strip<Dot, R == 6 ? 4 : R / 2, B>(p, x, i, block);
}

// The blocks from `first` on, in strips of B, and what is left in narrower ones.
template <class Dot, int R, int B>
INLINE void multiply_strips(const NarrowProduct& p, const Rounded& x, Index first = 0) {
  const Index blocks = divide_up(p.outputs, line_outputs), strips = (blocks - first) / B;
  for (Index s = 0; s < strips; ++s)
    multiply_strip<Dot, R, B>(p, x, 0, first + (p.backwards ? strips - 1 - s : s) * B);
  if constexpr (B > 1) multiply_strips<Dot, R, (B + 1) / 2>(p, x, first + strips * B);
}

template <class Dot>
INLINE Rounded round_rows(const NarrowProduct& p) {
  const Index words = divide_up(p.inputs, Dot::line_inputs) * Dot::parts;
  const Index pitch = (divide_up(words, line_outputs) | 1) * line_outputs;  // as in Arena::rows
  Word* const to = static_cast<Word*>(p.scratch);
  float* const scales = reinterpret_cast<float*>(to + p.rows * pitch);
  for (Index i = 0; i < p.rows; ++i)
    scales[i] = Dot::round(to + i * pitch, p.x + i * p.x_pitch, p.inputs);
  return {to, pitch, 1, scales};
}

// One row or two take wider tiles, to have enough independent sums, and may have their own Dot.
template <class Dot, class FewRows = Dot>
FLATTEN void multiply(const NarrowProduct& p) {
  if (p.rows > 2) return multiply_strips<Dot, tile_rows, tile_blocks>(p, round_rows<Dot>(p));
  const Rounded x = round_rows<FewRows>(p);
  if (p.rows == 2) return multiply_strips<FewRows, 2, 4 / line_vectors>(p, x);
  multiply_strips<FewRows, 1, 8 / line_vectors>(p, x);
}

}  // namespace
}  // namespace twogate
