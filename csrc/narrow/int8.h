// Dot products of int8 weights and inputs. All are exact, and so give the same sums.
// tiles.h says what a Dot is.
#pragma once

#include "narrow/words.h"

namespace twogate {
namespace {

using Shorts = Vector<std::int16_t>;

// The dot-product instructions, spelled out: each lane of `sum` gains four products of bytes.
template <class Input>
OUT_OF_LINE void add_bytes(Words& sum, const Words& x, const Words& w) {
  for (int n = 0; n < VECTOR_BYTES; ++n)
    sum[n / 4] += ((Vector<Input>)x)[n] * ((Vector<std::int8_t>)w)[n];
}

// The largest magnitude in a row; NaN or infinity if it has one. Their bits order as they do.
INLINE float largest_magnitude(const float* row, Index count) {
  Words largest{};
  const auto raise = [&](Words other) { largest = other > largest ? other : largest; };
  each_vector(row, count, [&](Index, Floats x) { raise((Words)x & 0x7fffffff); });
  [&]<int... level>(std::integer_sequence<int, level...>) {
    (raise(permuted(largest, [](int lane) { return (lane ^ 1 << level) % lanes<Word>; })), ...);
  }(std::make_integer_sequence<int, __builtin_ctz(lanes<Word>)>{});
  return ((Floats)largest)[0];
}

// `zero` is added to every input, for an instruction that takes them unsigned.
template <class Dot, int zero = 0>
struct Int8 {
  using Sum = Word;
  static constexpr int line_inputs = 4, parts = 1;
  static constexpr bool offset = zero != 0;

  // To whole numbers from -127 to 127, as `to_int8` in src/twogate/core/narrow.py does.
  static INLINE float round(Word* to, const float* row, Index count) {
    const float largest = largest_magnitude(row, count);
    const bool finite = largest <= __FLT_MAX__, usable = finite && largest >= 1e-30f;
    const float inverse = 127 / largest;
    each_vector(row, count, [&](Index k, Floats x) {
      // The mask also keeps the product from fusing with the sum, which would round it less.
      const Floats scaled = (Floats)((Words)(x * inverse) & -Word{usable});
      Dot::write(to, k, (Words)(scaled + (0x1.8p23f + zero)));  // rounds into the low bits
    });
    return usable ? largest / 127 : finite ? 0 : __builtin_nanf("");
  }

  static INLINE void write(Word* to, Index k, Words whole) {
    store_as(to + (k >> 2), truncated<std::int8_t>(truncated<std::int16_t>(whole)));
  }

  static INLINE Words weights(const Line& line, int vector, int) { return words_of(line, vector); }
};

// Four unsigned inputs by four weights, in one instruction. The matrix's offsets undo the 128.
struct Vnni : Int8<Vnni, 128> {
  static INLINE Words add(Words sum, Words x, Words w) {
#if X86_BYTES == 64 && defined(__AVX512VNNI__)
    return (Words)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)x, (__m512i)w);
#elif X86_BYTES == 32 && defined(__AVXVNNI__)
    return (Words)_mm256_dpbusd_avx_epi32((__m256i)sum, (__m256i)x, (__m256i)w);
#else
    return add_bytes<std::uint8_t>(sum, x, w), sum;
#endif
  }
};

// Four signed inputs by four weights. Two products fit 16 bits together, as no value is -128.
struct SignedBytes : Int8<SignedBytes> {
  static INLINE Words add(Words sum, Words x, Words w) {
#if X86_BYTES == 64  // one side must be unsigned, so the inputs' signs move to the weights
    const __m512i a = (__m512i)x, b = (__m512i)w;
    const __m512i flipped = _mm512_mask_sub_epi8(b, _mm512_movepi8_mask(a), __m512i{}, b);
    const __m512i pairs = _mm512_maddubs_epi16(_mm512_abs_epi8(a), flipped);
    return sum + (Words)_mm512_madd_epi16(pairs, _mm512_set1_epi16(1));
#elif X86_BYTES == 32
    const __m256i a = (__m256i)x, b = (__m256i)w;
    const __m256i pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(a), _mm256_sign_epi8(b, a));
    return sum + (Words)_mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
#elif NEON_BYTES && defined(__ARM_FEATURE_DOTPROD)
    return (Words)vdotq_s32((int32x4_t)sum, (int8x16_t)x, (int8x16_t)w);
#elif NEON_BYTES
    const int8x16_t a = (int8x16_t)x, b = (int8x16_t)w;
    const int16x8_t low = vmull_s8(vget_low_s8(a), vget_low_s8(b));
    return (Words)vpadalq_s16((int32x4_t)sum, vpaddq_s16(low, vmull_high_s8(a, b)));
#else
    return add_bytes<std::int8_t>(sum, x, w), sum;
#endif
  }
};

#if X86_BYTES
// Both sides widened to 16 bits: first the even weights of each four, then the odd ones. Many rows
// share the cost of widening, and then need fewer multiplications than SignedBytes does.
struct WidenedBytes : Int8<WidenedBytes> {
  static constexpr int parts = 2;

  static INLINE void write(Word* to, Index k, Words whole) {
    const auto evens_first = [](int lane) { return lane / 4 * 4 + lane % 2 * 2 + lane % 4 / 2; };
    store_as(to + (k >> 1), truncated<std::int16_t>(permuted(whole, evens_first)));
  }

  static INLINE Words weights(const Line& line, int vector, int part) {
    const auto pairs = (Vector<std::uint16_t>)words_of(line, vector);
    return (Words)((Shorts)(part ? pairs : pairs << 8) >> 8);
  }

  static INLINE Words add(Words sum, Words x, Words w) {
#if X86_BYTES > 16  // in place, or GCC would regroup the two parts' sums and run out of registers
    Words pairs;
    asm("vpmaddwd %3, %2, %1\n vpaddd %1, %0, %0" : "+v"(sum), "=&v"(pairs) : "v"(x), "v"(w));
    return sum;
#else
    return sum + (Words)_mm_madd_epi16((__m128i)x, (__m128i)w);
#endif
  }
};
#endif

}  // namespace
}  // namespace twogate
