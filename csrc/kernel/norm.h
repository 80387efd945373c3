// Layer normalisation of one row, y = gain * (x - mean) / sqrt(variance + 1e-5) + bias.
// All rows but `saved` must have slack, as in rows.h.
#pragma once

#include "kernel/rows.h"
#include "kernel/run.h"

namespace twogate {
namespace {

// What is saved for the backward step: the standardised row, zeros up to a multiple of the widest
// vector, and in the last place 1 / sqrt(variance + 1e-5).
constexpr Index saved_width(Index width) { return round_up(width + 1, 16); }

// The mean over `width` values of the vectors term(j), which must be zero beyond those.
template <class T, class Term>
INLINE T mean_of(Index width, const Term& term) {
  constexpr int count = 4;  // independent sums, which hide the latency of adding
  Vector<T> sums[count] = {};
  Index j = 0;
  for (; j + count * lanes<T> <= width; j += count * lanes<T>) {
    UNROLLED for (int n = 0; n < count; ++n) sums[n] += term(j + n * lanes<T>);
  }
  for (; j < width; j += lanes<T>) sums[0] += term(j);
  const Vector<T> sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  T total = 0;
  UNROLLED for (int n = 0; n < lanes<T>; ++n) total += sum[n];
  return total / width;
}

template <class T>
INLINE void fill_slack(T* row, Index width, T value) {
  for (Index j = width; j % lanes<T>; ++j) row[j] = value;
}

// y may be x, and `saved` may be null.
template <class T>
OUT_OF_LINE void normalise(T* y, T* x, Index width, const T* gain, const T* bias, T* saved) {
  fill_slack(x, width, T(0));
  const T mean = mean_of<T>(width, [&](Index j) { return load(x + j); });
  fill_slack(x, width, mean);
  const T variance = mean_of<T>(width, [&](Index j) {
    const Vector<T> centred = load(x + j) - mean;
    return centred * centred;
  });
  const T scale = static_cast<T>(1 / __builtin_sqrt(variance + 1e-5));
  for (Index j = 0; j < width; j += lanes<T>) {
    const Vector<T> standard = (load(x + j) - mean) * scale;
    if (saved) store(saved + j, standard);
    store(y + j, standard * load(gain + j) + load(bias + j));
  }
  if (!saved) return;
  clear(saved + width, saved_width(width) - width);
  saved[saved_width(width) - 1] = scale;
}

// dx may be dy. The gradients of the gain and the bias are added to.
template <class T>
OUT_OF_LINE void normalise_backward(T* dx, T* dy, Index width, const T* gain, const T* saved,
                                    T* dgain, T* dbias) {
  fill_slack(dy, width, T(0));
  const T mean = mean_of<T>(width, [&](Index j) {
    const Vector<T> d = load(dy + j), dstandard = d * load(gain + j);
    store(dgain + j, load(dgain + j) + d * load(saved + j));
    store(dbias + j, load(dbias + j) + d);
    store(dx + j, dstandard);
    return dstandard;
  });
  const T along = mean_of<T>(width, [&](Index j) { return load(dx + j) * load(saved + j); });
  const T scale = saved[saved_width(width) - 1];
  for (Index j = 0; j < width; j += lanes<T>)
    store(dx + j, (load(dx + j) - mean - along * load(saved + j)) * scale);
}

}  // namespace
}  // namespace twogate
