#include "python/matrix.h"

#include <algorithm>

#include "python/gil.h"

namespace twogate::python {
namespace {

// The values and, in int8, the scales.
template <class Tensor>
std::pair<void*, float*> stored(Precision precision, Index outputs, Index inputs,
                                const Tensor& values, const Tensor& scales) {
  const auto dtype = precision == int8 ? nb::dtype<std::int8_t>() : nb::dtype<std::uint16_t>();
  void* data = contiguous(values, "values", dtype, {outputs, inputs});
  if (precision != int8) return {data, nullptr};
  return {data, static_cast<float*>(contiguous(scales, "scales", nb::dtype<float>(), {outputs}))};
}

}  // namespace

MatrixObject::MatrixObject(const NarrowKernels* const (&chosen)[precision_count],
                           const std::string& name, const Input& values, const Input& scales) {
  const auto precision = Precision(std::ranges::find(precision_names, name) - precision_names);
  require(precision < precision_count, name.c_str(), " is unknown");
  require(values.is_valid() && values.ndim() == 2 && values.size(), "values", " must be a matrix");
  const Index outputs = values.shape(0), inputs = values.shape(1);
  const auto [data, factors] = stored(precision, outputs, inputs, values, scales);
  const NarrowKernels& kernels = *chosen[precision];
  packed = std::make_shared<PackedMatrix>(kernels, precision, outputs, inputs, data, factors);
}

void MatrixObject::unpack(const Output& values, const Output& scales) const {
  const auto [data, factors] =
      stored(packed->precision, packed->outputs, packed->inputs, values, scales);
  packed->unpack(data, factors);
}

void MatrixObject::multiply(const Input& x, const Output& y, int threads) const {
  require(x.is_valid() && x.ndim() == 2, "x", " must have two axes");
  const Index rows = x.shape(0);
  const void* from = checked(x, "x", nb::dtype<float>(), {rows, packed->inputs});
  void* to = contiguous(y, "y", nb::dtype<float>(), {rows, packed->outputs});
  if (!rows) return;
  require(packed->inputs == 1 || x.stride(1) == 1, "x", " has strided features");
  run_interruptibly([&](Interrupt* interrupt) {
    packed->multiply(static_cast<float*>(to), static_cast<const float*>(from), x.stride(0), rows,
                     {std::max(threads, 1), nullptr, interrupt});
  });
}

}  // namespace twogate::python
