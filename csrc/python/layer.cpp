#include "python/layer.h"

#include <algorithm>
#include <cstring>

#include "python/gil.h"
#include "runtime/memory.h"

namespace twogate::python {
namespace {

int index_of(const char* name, std::initializer_list<const char*> names) {
  const auto found = std::ranges::find_if(names, [&](auto own) { return !std::strcmp(own, name); });
  require(found != names.end(), name, " is unknown");
  return static_cast<int>(found - names.begin());
}

Parameter find_parameter(const char* name) {
  return Parameter(index_of(name, {"weight_ih", "weight_hh", "weight_hr", "bias_ih", "bias_hh",
                                   "gain_ih", "gain_hh", "gain_c", "bias_c"}));
}

// Returns use(the shape of a parameter). One that the cell does not have is refused.
template <class Use>
void* with_shape(const LayerObject& owner, Parameter parameter, Use use) {
  const Layer& layer = owner.layer;
  const CellInfo& cell = owner.info();
  const Index rows = cell.gates * layer.hidden;
  const auto data = [&](bool has, Shape shape) {
    require(has, "weights", " do not fit the cell");
    return use(shape);
  };
  switch (parameter) {
    case weight_ih: return data(true, {rows, layer.input});
    case weight_hh: return data(cell.recurrent_gates, {rows, layer.output});
    case weight_hr: return data(cell.states == 2, {layer.output, layer.hidden});
    case bias_ih: return data(true, {rows});
    case bias_hh: return data(cell.recurrent_gates, {rows});
    case gain_ih:
    case gain_hh: return data(cell.layer_norm, {rows});
    case gain_c:
    case bias_c: return data(cell.layer_norm && cell.states == 2, {layer.hidden});
    case parameter_count: break;
  }
  return nullptr;
}

// The data of a parameter or its gradient.
template <class Tensor>
void* parameter_data(const LayerObject& owner, Parameter parameter, const Tensor& tensor) {
  return with_shape(owner, parameter, [&](Shape shape) {
    return contiguous(tensor, "a weight", dtype_of(owner.layer), shape);
  });
}

// The arrays of one call, checked against the layer and against x.
class Arguments {
 public:
  Arguments(const LayerObject& owner, const Input& x, const StepsObject* given)
      : owner_(owner), layer_(owner.layer) {
    require(x.is_valid() && x.ndim() >= 2, "x", " must have two axes or three");
    outer_ = x.ndim() > 2 ? x.shape(0) : 1, rows_ = x.shape(x.ndim() - 2);
    steps = (given ? *given : no_steps_).over(outer_, rows_);
  }

  template <class Tensor>
  Array sequence(const Tensor& tensor, const char* name, Index width, bool adjacent) const {
    return placed(rows(tensor, name, layer_, {outer_, rows_, width}, adjacent));
  }

  template <class Tensor>
  void per_direction(Array (&to)[2], const Tensor& tensor, const char* name, Index width) const {
    to[0] = to[1] =
        placed(rows(tensor, name, layer_, {layer_.directions, outer_, rows_, width}, true));
    if (layer_.directions == 2 && to[1].data)
      to[1].data = static_cast<char*>(to[1].data) + stride_of(tensor, 3) * Index(tensor.itemsize());
  }

  Array optional_state(const Input& tensor, const char* name, int part) const {
    return tensor.is_valid() ? state(tensor, name, part, false) : Array{};
  }

  void states(Array (&read)[2], nb::handle inputs, Array (&written)[2], nb::handle outputs,
              bool outputs_optional) {
    for (int part = 0; part < owner_.states(); ++part) {
      if (nb::len(inputs)) inputs_[part] = item<Input>(inputs, part);
      if (nb::len(outputs)) outputs_[part] = item<Output>(outputs, part);
      read[part] = optional_state(inputs_[part], "a state", part);
      if (outputs_[part].is_valid() || !outputs_optional)
        written[part] = state(outputs_[part], "a state", part, true);
    }
  }

  Steps steps;

 private:
  template <class Tensor>
  Array state(const Tensor& tensor, const char* name, int part, bool adjacent) const {
    return rows(tensor, name, layer_, {layer_.directions, steps.batch, owner_.state_size(part)},
                adjacent);
  }

  // In a packed sequence, a step's rows follow each other along the first axis.
  Array placed(Array array) const {
    if (steps.offsets) array.row_stride = array.outer_stride;
    return array;
  }

  const LayerObject& owner_;
  const Layer& layer_;
  const StepsObject no_steps_{};
  Index outer_, rows_;
  Input inputs_[2];
  Output outputs_[2];
};

void expect_writes(const Output& array) {
  if (array.is_valid()) prefer_huge_pages(array.data(), array.nbytes());
}

Threads threads_of(int count, std::uintptr_t parallel_for, Interrupt* interrupt) {
  return {std::max(count, 1), reinterpret_cast<ParallelFor>(parallel_for), interrupt};
}

}  // namespace

int find_cell(const Kernels& kernels, const std::string& name) {
  int cell = 0;
  while (cell < kernels.cell_count && name != kernels.cells[cell].name) ++cell;
  require(cell < kernels.cell_count, name.c_str(), " is unknown");
  return cell;
}

LayerObject::LayerObject(const Kernels& kernels, const std::string& cell,
                         const std::string& activation, double gate_slope, bool reverse,
                         nb::handle names, nb::handle arrays,
                         const NarrowKernels* bfloat16_products)
    : kernels(kernels) {
  layer.cell = find_cell(kernels, cell);
  layer.activation = Activation(index_of(activation.c_str(), {"tanh", "relu", "linear"}));
  layer.gate_slope = gate_slope;
  layer.reverse = reverse;
  const std::size_t count = nb::len(names), total = nb::len(arrays);
  require(count && (total == count || (total == 2 * count && !reverse)), "weights",
          " has the wrong directions");
  layer.directions = static_cast<int>(total / count);
  parameters.reserve(count), weights.reserve(total);
  for (nb::handle name : names) parameters.push_back(find_parameter(nb::cast<const char*>(name)));
  const auto position = [&](Parameter parameter) -> std::size_t {
    return std::ranges::find(parameters, parameter) - parameters.begin();
  };
  require(position(weight_ih) < count && (position(weight_hh) < count || !info().recurrent_gates),
          "weights", " are incomplete");
  const bool narrow = nb::isinstance<MatrixObject>(arrays[position(weight_ih)]);
  if (narrow) matrices.resize(total);
  for (std::size_t i = 0; i < total; ++i) {
    const bool is_narrow = narrow && parameters[i % count] < bias_ih;
    if (is_narrow) matrices[i] = nb::cast<const MatrixObject&>(arrays[i]).packed;
    weights.push_back(is_narrow ? Input{} : item<Input>(arrays, i));
  }

  const auto matrix_size = [&](Parameter parameter, int axis) -> Index {
    const std::size_t i = position(parameter);
    if (narrow) return axis ? matrices[i]->inputs : matrices[i]->outputs;
    require(weights[i].is_valid() && weights[i].ndim() == 2, "weights", " must be matrices");
    return weights[i].shape(axis);
  };
  layer.projected = position(weight_hr) < count;
  layer.input = matrix_size(weight_ih, 1);
  layer.hidden = matrix_size(weight_ih, 0) / info().gates;
  layer.output = layer.projected ? matrix_size(weight_hr, 0) : layer.hidden;
  layer.float64 = !narrow && weights[position(weight_ih)].dtype() == nb::dtype<double>();
  if (!narrow && !layer.float64) layer.bfloat16_products = bfloat16_products;
  require(layer.input && layer.hidden && layer.output, "weights", " must not be empty");
  for (std::size_t i = 0; i < total; ++i) {
    const Parameter parameter = parameters.at(i % count);
    if (!narrow || !matrices[i]) {
      layer.weights[i / count].at[parameter] = parameter_data(*this, parameter, weights[i]);
      continue;
    }
    with_shape(*this, parameter, [&](Shape shape) {
      require(std::ranges::equal(shape, Shape{matrices[i]->outputs, matrices[i]->inputs}),
              "a weight", " has the wrong shape");
      return nullptr;
    });
    layer.narrow[i / count][parameter] = matrices[i]->view();
  }
  const auto& own = layer.weights[0].at;
  require(!info().layer_norm || (own[gain_ih] && own[gain_hh] && (own[gain_c] || states() == 1)),
          "weights", " are incomplete");
}

void LayerObject::pack() {
  if (packed) return;
  packed = {allocate(kernels.pack(layer, nullptr)), release};
  kernels.pack(layer, packed.get());
  layer.packed = packed.get();
}

void LayerObject::forward(const Input& x, const Output& y, nb::handle initial, nb::handle final,
                          const StepsObject* steps, const Output& record, bool training,
                          const Input& dropout, int threads, std::uintptr_t parallel_for) const {
  Arguments arguments(*this, x, steps);
  Forward call{};
  call.steps = arguments.steps;
  call.x = arguments.sequence(x, "x", layer.input, false);
  call.y = arguments.sequence(y, "y", layer.directions * layer.output, true);
  arguments.states(call.initial, initial, call.final, final, false);
  if (record.is_valid() || training)
    arguments.per_direction(call.record, record, "record", kernels.record_width(layer, training));
  call.training = training;
  call.dropout = arguments.optional_state(dropout, "dropout", 0);
  expect_writes(y), expect_writes(record);
  run_interruptibly([&](Interrupt* interrupt) {
    call.threads = threads_of(threads, parallel_for, interrupt);
    kernels.forward(layer, call);
  });
}

void LayerObject::backward(const Input& x, const Input& tape, const Input& dy, nb::handle dfinal,
                           nb::handle dinitial, const Output& dx, nb::handle dweights,
                           const StepsObject* steps, const Input& dropout, int threads,
                           std::uintptr_t parallel_for) const {
  require(matrices.empty(), "narrow weights", " have no gradients");
  Arguments arguments(*this, x, steps);
  Backward call{};
  call.steps = arguments.steps;
  call.x = arguments.sequence(x, "x", layer.input, false);
  if (dy.is_valid()) call.dy = arguments.sequence(dy, "dy", layer.directions * layer.output, false);
  arguments.per_direction(call.tape, tape, "tape", kernels.record_width(layer, true));
  arguments.states(call.dfinal, dfinal, call.dinitial, dinitial, true);
  if (dx.is_valid()) arguments.per_direction(call.dx, dx, "dx", layer.input);
  std::vector<Output> gradients(weights.size());
  for (std::size_t i = 0, count = parameters.size(); i < gradients.size(); ++i) {
    expect_writes(gradients[i] = item<Output>(dweights, i));
    const Parameter parameter = parameters[i % count];
    if (gradients[i].is_valid())
      call.dweights[i / count].at[parameter] = parameter_data(*this, parameter, gradients[i]);
  }
  call.dropout = arguments.optional_state(dropout, "dropout", 0);
  expect_writes(dx);
  run_interruptibly([&](Interrupt* interrupt) {
    call.threads = threads_of(threads, parallel_for, interrupt);
    kernels.backward(layer, call);
  });
}

}  // namespace twogate::python
