// _native.Matrix
#pragma once

#include <memory>

#include "python/arrays.h"
#include "runtime/packed_matrix.h"

namespace twogate::python {

constexpr const char* precision_names[precision_count] = {"int8", "bfloat16", "float16"};

struct MatrixObject {
  std::shared_ptr<const PackedMatrix> packed;  // shared with the layers that use it

  MatrixObject(const NarrowKernels* const (&chosen)[precision_count], const std::string& precision,
               const Input& values, const Input& scales);

  void unpack(const Output& values, const Output& scales) const;
  void multiply(const Input& x, const Output& y, int threads) const;
};

}  // namespace twogate::python
