// What is asked of the products with int8, bfloat16 and float16 matrices. Plain data only, as in
// problem.h. src/twogate/core/narrow.py defines their arithmetic.
#pragma once

#include <cstdint>

namespace twogate {

using Index = std::int64_t;

enum Precision { int8, bfloat16, float16, precision_count };

constexpr Index line_outputs = 16;

// With more, an int32 could not hold every sum of int8 products.
constexpr Index most_int8_inputs = Index{1} << 17;

// The weights of 16 outputs, for four inputs in int8 or two in 16 bits. Each output has one word,
// except in float16, where each input has half of the line.
struct alignas(64) Line {
  std::int32_t words[line_outputs];
};

struct NarrowKernels;

// The layout is the same for every instruction set. Both axes are padded with zeros.
struct NarrowMatrix {
  const NarrowKernels* kernels;  // null where there is no such matrix
  Precision precision;
  const Line* lines;            // (blocks of 16 outputs, lines along the inputs)
  const float* scales;          // of int8, for each output
  const std::int32_t* offsets;  // likewise: -128 times the sum of its weights
};

// y = x W' + bias. It reads exactly the inputs of x, but whole blocks of y and the bias.
struct NarrowProduct {
  NarrowMatrix matrix;
  Index rows, outputs, inputs;
  const float* x;
  Index x_pitch;
  float* y;
  Index y_pitch;
  const float* bias;  // or null
  bool add;           // to y, in place of a bias; not for int8
  bool backwards;     // as in kernel/tiles.h
  void* scratch;      // for each row, inputs + narrow_scratch_slack words
};

constexpr Index narrow_scratch_slack = 48;

// These round float32 matrices into the Lines of bfloat16 ones.
struct Bfloat16Training {
  void (*pack)(Line* lines, const float* weight, Index outputs, Index inputs);
  // From a matrix (inputs, outputs).
  void (*pack_transposed)(Line* lines, const float* from, Index pitch, Index outputs, Index inputs);
  // The product whose x, (rows, inputs), is packed as well.
  void (*multiply_packed)(const NarrowProduct&, const Line* x);
};

// The products of one set of instructions. Null where it has none for a precision.
struct NarrowKernels {
  const char* name;
  void (*multiply[precision_count])(const NarrowProduct&);
  const Bfloat16Training* training;
};

}  // namespace twogate
