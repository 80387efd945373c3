// Dot products of 16-bit weights, summed in float32. tiles.h says what a Dot is.
#pragma once

#include "narrow/words.h"

namespace twogate {
namespace {

using Unsigned = Vector<std::uint32_t>;
using Halves = Vector<std::uint16_t>;

// To the nearest bfloat16, ties to even, in the high half of each lane.
INLINE Unsigned nearest_bfloat16(Floats x) {
  const Unsigned bits = (Unsigned)x, rounded = (bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000;
  return x != x ? splat(0x7fc00000u) : rounded;
}

// The first or second bfloat16 of each word.
INLINE Floats widened_bfloat16(Words pairs, int part) {
  return (Floats)(part ? (Unsigned)pairs & 0xffff0000 : (Unsigned)pairs << 16);
}

// Weights that are widened to float32 as they are read: one input of a line, then the other.
struct Widened {
  using Sum = float;
  static constexpr int line_inputs = 2, parts = 2;
  static constexpr bool offset = false;

  static INLINE Floats add(Floats sum, Words x, Words w) {
#if X86_BYTES > 16  // in place, or GCC would move the sums around between the parts
    asm("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(x), "v"(w));
    return sum;
#else
    return sum + (Floats)x * (Floats)w;
#endif
  }
};

struct WidenedBfloat16 : Widened {
  static INLINE float round(Word* to, const float* row, Index count) {
    each_vector(row, count, [&](Index k, Floats x) { store_as(to + k, nearest_bfloat16(x)); });
    return 1;
  }

  static INLINE Words weights(const Line& line, int vector, int part) {
#if X86_BYTES == 32  // no register is free to keep a mask
    if (part) return (Words)_mm256_blend_epi16((__m256i)words_of(line, vector), __m256i{}, 0x55);
#endif
    return (Words)widened_bfloat16(words_of(line, vector), part);
  }
};

struct Float16 : Widened {
  static INLINE float round(Word* to, const float* row, Index count) {
    each_vector(row, count, [&](Index k, Floats x) { store_as(to + k, x); });
    return 1;
  }

  static INLINE Words weights(const Line& line, int vector, int part) {
    using Stored = Narrower<std::uint16_t>::Type;
    const Index first = part * line_outputs + vector * lanes<Word>;
    const auto half = load_as<Stored>(line.words + first / 2);
#if X86_BYTES == 64
    return (Words)_mm512_maskz_cvtph_ps(0xffff, (__m256i)half);
#elif X86_BYTES == 32 && defined(__F16C__)
    return (Words)_mm256_cvtph_ps((__m128i)half);
#elif NEON_BYTES
    return (Words)vcvt_f32_f16((float16x4_t)half);
#else
    const Words bits = __builtin_convertvector(half, Words), size = bits & 0x7fff;
    const Words normal = (size << 13) + (112 << 23), infinite = normal | 0x7f800000;
    const Words subnormal = (Words)(__builtin_convertvector(size, Floats) * 0x1p-24f);
    const Words sign = (Words)((Unsigned)(bits ^ size) << 16);
    return sign | (size < 0x400 ? subnormal : size < 0x7c00 ? normal : infinite);
#endif
  }
};

// Two bfloat16 inputs by two weights, in one instruction.
struct PairedBfloat16 {
  using Sum = float;
  static constexpr int line_inputs = 2, parts = 1;
  static constexpr bool offset = false;

#if X86_BYTES == 64 && defined(__AVX512BF16__)
  static INLINE Halves rounded(Floats first, Floats second) {
    return (Halves)_mm512_cvtne2ps_pbh(second, first);
  }

  static INLINE Floats add(Floats sum, Words x, Words w) {
    return _mm512_dpbf16_ps(sum, (__m512bh)x, (__m512bh)w);
  }
#else  // the two instructions, spelled out
  static INLINE Halves rounded(Floats first, Floats second) {
    const Narrower<std::uint16_t>::Type both[] = {
        truncated<std::uint16_t>(nearest_bfloat16(first) >> 16),
        truncated<std::uint16_t>(nearest_bfloat16(second) >> 16)};
    return load_as<Halves>(both);
  }

  static INLINE Floats add(Floats sum, Words x, Words w) { return add_pairs(sum, x, w), sum; }

  static OUT_OF_LINE void add_pairs(Floats& sum, const Words& x, const Words& w) {
    sum += widened_bfloat16(x, 1) * widened_bfloat16(w, 1);
    sum += widened_bfloat16(x, 0) * widened_bfloat16(w, 0);
  }
#endif

  // Two vectors' worth of the `count` values, as words of adjacent pairs.
  static INLINE Words pairs_along(const float* from, Index count) {
    constexpr Index half = lanes<float>;
    if (count >= 2 * half) return (Words)rounded(load(from), load(from + half));
    const Floats second = count > half ? load_first(from + half, count - half) : Floats{};
    return (Words)rounded(load_first(from, count), second);
  }

  // Words that pair each lane of `first` with that of `second`.
  static INLINE Words pairs_across(Floats first, Floats second) {
    const auto alternate = [](int n) { return std::uint16_t(n / 2 + n % 2 * lanes<float>); };
    return (Words)permuted(rounded(first, second), alternate);
  }

  static INLINE float round(Word* to, const float* row, Index count) {
    for (Index k = 0; k < count; k += 2 * lanes<float>)
      store(to + k / 2, pairs_along(row + k, count - k));
    return 1;
  }

  static INLINE Words weights(const Line& line, int vector, int) { return words_of(line, vector); }
};

}  // namespace
}  // namespace twogate
