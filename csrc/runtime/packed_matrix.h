// A narrow matrix that owns its values, which it holds only as the products read them.
#pragma once

#include <vector>

#include "problem.h"

namespace twogate {

class PackedMatrix {
 public:
  // `values` is (outputs, inputs), and `scales` (outputs) is for int8 alone.
  // Throws std::invalid_argument where the sums of int8 products would not be exact.
  PackedMatrix(const NarrowKernels& kernels, Precision precision, Index outputs, Index inputs,
               const void* values, const float* scales);

  NarrowMatrix view() const;
  void unpack(void* values, float* scales) const;
  // y (rows, outputs), which is contiguous, from the rows of x.
  void multiply(float* y, const float* x, Index x_pitch, Index rows, Threads threads) const;

  const Precision precision;
  const Index outputs, inputs;

 private:
  template <class Body>
  void each_value(Body body) const;

  const NarrowKernels& kernels_;
  std::vector<Line> lines_;
  std::vector<float> scales_;
  std::vector<std::int32_t> offsets_;
};

}  // namespace twogate
