#include "python/stepper.h"

// NumPy's own interface reads and makes a small array ten times faster than DLPack does.
#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>

#include <algorithm>
#include <optional>

#include "python/gil.h"

namespace twogate::python {
namespace {

// Below this, the step is over in microseconds.
constexpr Index least_weights_to_release_gil = 1 << 16;

}  // namespace

Stepper::Stepper(nb::handle layers, nb::handle state, bool batched) : batched_(batched) {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
  for (nb::handle layer : layers) layers_.push_back(nb::cast<const LayerObject&>(layer));
  require(!layers_.empty(), "layers", " is empty");
  const LayerObject& first = layers_[0];
  for (const LayerObject& each : layers_) {
    const Layer &a = first.layer, &b = each.layer;
    require(b.directions == 1 && a.cell == b.cell && a.float64 == b.float64 &&
                a.hidden == b.hidden && a.output == b.output &&
                (&each == &first || b.input == a.output),
            "layers", " is not a one-directional stack");
  }
  for (int part = 0; part < first.states(); ++part) {
    const Output& tensor = state_[part] = item<Output>(state, part);
    require(tensor.is_valid() && tensor.ndim() == 3, "state", " must have three axes");
    if (part == 0) batch_ = batched ? tensor.shape(1) : 1;
    state_rows_[part] = rows(tensor, "state", first.layer,
                             {Index(layers_.size()), batch_, first.state_size(part)}, true);
  }
}

nb::object Stepper::step(nb::handle given, int threads) {
  const Layer& first = layers_[0].layer;
  const int type = first.float64 ? NPY_FLOAT64 : NPY_FLOAT32, last = batched_;
  const Index size = first.float64 ? sizeof(double) : sizeof(float);
  auto* x = reinterpret_cast<PyArrayObject*>(given.ptr());
  if (!PyArray_CheckExact(given.ptr()) || PyArray_TYPE(x) != type || !PyArray_ISBEHAVED_RO(x) ||
      PyArray_NDIM(x) != last + 1 || PyArray_DIM(x, last) != first.input ||
      (batched_ && PyArray_DIM(x, 0) != batch_))
    return nb::none();

  npy_intp shape[] = {batch_, first.output};
  nb::object y = nb::steal(PyArray_SimpleNew(last + 1, shape + 1 - last, type));
  if (!y.is_valid()) throw nb::python_error();

  Forward call{};
  call.steps.time = 1;
  call.steps.batch = batch_;
  call.x = {PyArray_DATA(x), 0, PyArray_STRIDE(x, 0) / size, PyArray_STRIDE(x, last) / size};
  call.y = {PyArray_DATA(reinterpret_cast<PyArrayObject*>(y.ptr())), 0, first.output, 1};
  call.threads.count = std::max(threads, 1);
  std::optional<GilRelease> released;
  if (batch_ * first.hidden * (first.input + first.output) >= least_weights_to_release_gil)
    released.emplace();
  for (std::size_t i = 0; i < layers_.size(); ++i) {
    for (int part = 0; part < layers_[i].states(); ++part) {
      Array state = state_rows_[part];
      state.data = static_cast<char*>(state.data) + Index(i) * state.outer_stride * size;
      call.initial[part] = call.final[part] = state;
    }
    layers_[i].kernels.forward(layers_[i].layer, call);
    call.x = call.y;
  }
  released.reset();
  return y;
}

}  // namespace twogate::python
