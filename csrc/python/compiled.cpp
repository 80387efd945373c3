#include "python/compiled.h"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>

#include <algorithm>
#include <optional>

#include "python/gil.h"

namespace twogate::python {

Compiled::Compiled(std::uintptr_t address, Output work, Output state, Shapes inputs,
                   Shapes outputs, bool unlock)
    : run_(reinterpret_cast<Run>(address)),
      work_(std::move(work)),
      state_(std::move(state)),
      inputs_(std::move(inputs)),
      outputs_(std::move(outputs)),
      unlock_(unlock) {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
  require(!outputs_.empty(), "outputs", " is empty");
}

nb::object Compiled::step(nb::tuple given) {
  if (given.size() != inputs_.size()) return nb::none();
  void* few[16];
  std::vector<void*> many;
  const std::size_t count = inputs_.size() + outputs_.size();
  if (count > std::size(few)) many.resize(count);
  void** arrays = many.empty() ? few : many.data();

  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    PyObject* item = PyTuple_GET_ITEM(given.ptr(), i);
    auto* x = reinterpret_cast<PyArrayObject*>(item);
    if (!PyArray_CheckExact(item) || PyArray_TYPE(x) != NPY_FLOAT32 || !PyArray_ISCARRAY_RO(x) ||
        !std::equal(inputs_[i].begin(), inputs_[i].end(), PyArray_DIMS(x),
                    PyArray_DIMS(x) + PyArray_NDIM(x)))
      return nb::none();
    arrays[i] = PyArray_DATA(x);
  }

  const bool several = outputs_.size() > 1;
  nb::object result = several ? nb::steal(PyTuple_New(outputs_.size())) : nb::none();
  if (!result.is_valid()) throw nb::python_error();
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    const auto* shape = reinterpret_cast<const npy_intp*>(outputs_[i].data());
    PyObject* y = PyArray_SimpleNew(outputs_[i].size(), shape, NPY_FLOAT32);
    if (!y) throw nb::python_error();
    arrays[inputs_.size() + i] = PyArray_DATA(reinterpret_cast<PyArrayObject*>(y));
    if (several) PyTuple_SET_ITEM(result.ptr(), i, y);
    else result = nb::steal(y);
  }

  std::optional<GilRelease> released;
  if (unlock_) released.emplace();
  run_(work_.data(), state_.data(), arrays, 1);
  released.reset();
  return result;
}

}  // namespace twogate::python
