// The matrix product C = bias + A B, or C += A B: which tiles it is cut into, and in what order.
#pragma once

#include "kernel/tiles.h"

namespace twogate {
namespace {

constexpr int widest_tile = 4 * panel_vectors;
using Widths = std::make_integer_sequence<int, widest_tile>;

template <class T, int... n>
INLINE auto strip_kernel(Index vectors, std::integer_sequence<int, n...>) {
  static constexpr decltype(&multiply_strip<T, 1>) table[] = {multiply_strip<T, n + 1>...};
  return table[vectors - 1];
}

template <class T>
INLINE Index bytes_of_b(const Product<T>& p) {
  return p.depth * p.columns * Index{sizeof(T)};
}

// Calls body with the product over each `band` rows of B in turn. Together they make p.
template <class T, class Body>
INLINE void in_bands(Product<T> p, Index band, const Body& body) {
  for (Index left = p.depth; left > 0; left -= band) {
    p.depth = least(band, left);
    body(p);
    p.a += p.depth * p.a_step, p.b += p.depth * p.b_step, p.bias = nullptr, p.add = true;
  }
}

// Tiles are `panels` wide, and A is taken in blocks that stay in the L2 cache.
template <class T, int panels, Index block_rows = 64>
INLINE void multiply_in_strips(const Product<T>& p) {
  constexpr Index width = panels * panel_vectors;
  const Index vectors = divide_up(p.columns, lanes<T>), strips = divide_up(vectors, width);
  // One running sum of many terms loses too many digits in float32, so long ones are cut up.
  const Index band = p.depth <= 1024 ? 512 : 256;
  const bool far = p.b_step == panel_width<T> && bytes_of_b(p) > 256 * 1024;
  for (Index i = 0; i < p.rows; i += block_rows) {
    const Index end = least(i + block_rows, p.rows);
    const Index tiles = divide_up(end - i, tile_rows);
    const std::uintptr_t step = far && tiles > 2 ? divide_up(panel_width<T> * sizeof(T), tiles) : 0;
    // Where B needs no fetching, each strip fetches a share of what is upcoming.
    const bool spare = panels == 1 && !step && p.upcoming.bytes;
    const std::uintptr_t share = spare ? p.upcoming.bytes / strips : 0;
    const std::uintptr_t pace = spare ? divide_up(share, tiles * p.depth) : 0;
    for (Index s = 0; s < strips; ++s) {
      const Index strip = p.backwards ? strips - 1 - s : s, v = strip * width;
      const auto kernel = strip_kernel<T>(least(width, vectors - v), Widths{});
      const Index next = !step ? 0 : (p.backwards ? -p.b_panel : p.b_panel) * Index{sizeof(T)};
      const auto run = [&](const Product<T>& part) {
        const T* b = part.b + strip * panels * p.b_panel;
        const std::uintptr_t fetched = s * share + (part.a - p.a) * tiles * pace;
        kernel(part, i, end, v, b,
               spare ? Lookahead{p.upcoming.address + fetched, pace}
                     : Lookahead{reinterpret_cast<std::uintptr_t>(b) + next, step});
      };
      p.depth <= band ? run(p) : in_bands(p, band, run);
    }
  }
}

// Few rows take wider tiles, to have enough independent sums to hide the latency of a multiply-add.
// If B is beyond the L1 cache, reading it is the limit instead, and narrow strips reuse it better.
template <class T>
OUT_OF_LINE void multiply_in_tiles(const Product<T>& p) {
  const bool in_l1 = bytes_of_b(p) <= 32 * 1024;
  // The weight gradient of a few steps does little but write C, so it goes along C's rows.
  if (p.a_step != 1 && p.depth <= 8) return multiply_in_strips<T, 4, 2>(p);
  if (p.rows * 4 <= tile_rows && in_l1) return multiply_in_strips<T, 4>(p);
  if (p.rows * 2 <= tile_rows || (p.rows == 5 && tile_rows == 4))
    return multiply_in_strips<T, 2>(p);
  multiply_in_strips<T, 1>(p);
}

template <class T, int... n>
INLINE auto row_kernel(Index vectors, std::integer_sequence<int, n...>) {
  static constexpr void (*table[])(const Product<T>&) = {multiply_row<T, n + 1>...};
  return table[vectors - 1];
}

template <class T>
INLINE void multiply(const Product<T>& p) {
  if (!p.any_order || p.rows > 1 || p.columns > widest_tile * lanes<T>) return multiply_in_tiles(p);
  row_kernel<T>(divide_up(p.columns, lanes<T>), Widths{})(p);
}

}  // namespace
}  // namespace twogate
