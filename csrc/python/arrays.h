// Checks that an array from Python is what a kernel will take it for. The messages for users are
// written in Python; these checks only keep a mistake from reaching memory.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <initializer_list>
#include <stdexcept>
#include <string>

#include "problem.h"

namespace twogate::python {

namespace nb = nanobind;

using Input = nb::ndarray<nb::ro, nb::device::cpu>;  // None gives one that is not valid
using Output = nb::ndarray<nb::device::cpu>;
using Shape = std::initializer_list<Index>;

inline void require(bool condition, const char* name, const char* problem) {
  if (!condition) throw std::invalid_argument(std::string(name) + problem);
}

// Item i of a sequence of arrays, never converted.
template <class Tensor>
Tensor item(nb::handle sequence, std::size_t i) {
  const nb::object value = sequence[i];
  return value.is_none() ? Tensor{} : nb::cast<Tensor>(value, false);
}

inline nb::dlpack::dtype dtype_of(const Layer& layer) {
  return layer.float64 ? nb::dtype<double>() : nb::dtype<float>();
}

// Leading axes of size one may be left out.
template <class Tensor>
void* checked(const Tensor& tensor, const char* name, nb::dlpack::dtype dtype, Shape shape) {
  require(tensor.is_valid(), name, " is missing");
  require(tensor.dtype() == dtype, name, " has the wrong dtype");
  require(tensor.ndim() <= shape.size(), name, " has the wrong number of axes");
  const std::size_t absent = shape.size() - tensor.ndim();
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const Index size = axis < absent ? 1 : tensor.shape(axis - absent);
    require(size == shape.begin()[axis], name, " has the wrong shape");
  }
  const void* data = tensor.data();
  require(data || !tensor.size(), name, " has no memory");
  require(reinterpret_cast<std::uintptr_t>(data) % tensor.itemsize() == 0, name, " is misaligned");
  return const_cast<void*>(data);
}

template <class Tensor>
void* contiguous(const Tensor& tensor, const char* name, nb::dlpack::dtype dtype, Shape shape) {
  void* data = checked(tensor, name, dtype, shape);
  require(tensor.ndim() == shape.size(), name, " has the wrong number of axes");
  Index expected = 1;
  for (std::size_t axis = shape.size(); axis-- && tensor.size(); expected *= tensor.shape(axis))
    require(tensor.shape(axis) == 1 || tensor.stride(axis) == expected, name, " is not contiguous");
  return data;
}

// Of an axis counted from the last, which is 0.
template <class Tensor>
Index stride_of(const Tensor& tensor, std::size_t back) {
  return back < tensor.ndim() ? tensor.stride(tensor.ndim() - 1 - back) : 0;
}

// The last three axes. Features that are written, or read as vectors, must be adjacent.
template <class Tensor>
Array rows(const Tensor& tensor, const char* name, const Layer& layer, Shape shape, bool adjacent) {
  void* data = checked(tensor, name, dtype_of(layer), shape);
  const Index feature_stride = shape.end()[-1] > 1 && tensor.size() ? stride_of(tensor, 0) : 1;
  require(!adjacent || feature_stride == 1, name, " has strided features");
  return {data, stride_of(tensor, 2), stride_of(tensor, 1), feature_stride};
}

}  // namespace twogate::python
