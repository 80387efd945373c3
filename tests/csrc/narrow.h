// The narrow products against their definition, one number at a time.
#pragma once

#include <bit>

#include "case.h"
#include "runtime/packed_matrix.h"

// Rows of floats rounded to a precision: each is `whole` times its row's scale.
struct Narrowed {
  twogate::Precision precision;
  Index rows, width;
  std::vector<double> whole;
  std::vector<float> scales;

  Narrowed(const std::vector<float>& values, Index width, twogate::Precision precision)
      : precision(precision), rows(values.size() / width), width(width) {
    for (auto row = values.begin(); row != values.end(); row += width) {
      float largest = 0;
      for (Index k = 0; k < width; ++k) largest = std::max(largest, std::abs(row[k]));
      scales.push_back(precision == twogate::int8 ? largest / 127 : 1);
      const float inverse = largest ? 127 / largest : 0;
      for (Index k = 0; k < width; ++k) {
        if (precision == twogate::int8) whole.push_back(std::rint(row[k] * inverse));
        else whole.push_back(with_digits(row[k], precision == twogate::bfloat16 ? 8 : 11));
      }
    }
  }

  twogate::PackedMatrix packed(const twogate::NarrowKernels& kernels) const {
    std::vector<std::int8_t> bytes;
    std::vector<std::uint16_t> halves;
    for (double value : whole) {
      if (precision == twogate::int8) bytes.push_back(static_cast<std::int8_t>(value));
      else if (precision == twogate::float16) halves.push_back(float16_bits(value));
      else halves.push_back(std::bit_cast<std::uint32_t>(float(value)) >> 16);
    }
    const void* values = bytes.empty() ? static_cast<void*>(halves.data()) : bytes.data();
    return {kernels, precision, rows, width, values, scales.data()};
  }

 private:
  // The last digit of a float16 is never below 2^-24.
  static int last_digit(double value, int digits) {
    const int place = (value ? std::ilogb(value) : -100) + 1 - digits;
    return digits == 11 ? std::max(place, -24) : place;
  }

  static double with_digits(double value, int digits) {
    const int place = last_digit(value, digits);
    return std::ldexp(std::rint(std::ldexp(value, -place)), place);
  }

  static std::uint16_t float16_bits(double value) {
    const int place = last_digit(value, 11);
    return (value < 0) * 0x8000 + (place + 24) * 1024 + int(std::ldexp(std::abs(value), -place));
  }
};

inline void check_product(const twogate::NarrowKernels& kernels, twogate::Precision precision,
                          Random& random) {
  const Index rows = 1 + random.below(random.among({2, 20, 140}));
  const Index outputs = 1 + random.below(rows > 20 ? 70 : 300), inputs = 1 + random.below(100);
  // Values all at the ends of their range are the ones that would saturate a 16-bit sum.
  const bool extreme = random.chance(0.2);
  const auto draw = [&](Index count) {
    const double scale = random.among({1e-5, 1.0, 300.0});
    std::vector<float> values(count);
    for (float& value : values)
      value = scale * (extreme ? random.among({-1, 1}) : random.signed_unit());
    return values;
  };
  std::vector<float> x = draw(rows * inputs), y(rows * outputs);
  const Narrowed w(draw(outputs * inputs), inputs, precision);
  Narrowed a(x, inputs, precision);
  if (precision == twogate::float16) a.whole.assign(x.begin(), x.end());
  const Index spoilt = random.below(4 * rows);  // a row with a NaN, if there is such a row
  if (spoilt < rows) x[spoilt * inputs + random.below(inputs)] = NAN;
  w.packed(kernels).multiply(y.data(), x.data(), inputs, rows, {2, nullptr, nullptr});
  for (Index i = 0; i < rows; ++i) {
    for (Index j = 0; j < outputs; ++j) {
      double sum = 0, size = 0;
      for (Index k = 0; k < inputs; ++k) {
        const double term = a.whole[i * inputs + k] * w.whole[j * inputs + k];
        sum += term, size += std::abs(term);
      }
      const double scale = double(a.scales[i]) * w.scales[j];
      const double bound = precision == twogate::int8 ? 2e-7 * std::abs(sum) : 2e-6 * size;
      if (i == spoilt) require("a NaN's row", std::isnan(y[i * outputs + j]), true, 0);
      else require("a narrow product", y[i * outputs + j], sum * scale, bound * scale);
    }
  }
}
