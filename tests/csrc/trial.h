// One case through one instruction set's kernels, forward and backward, against the reference.
#pragma once

#include <deque>
#include <memory>
#include <stdexcept>
#include <string>
#include <thread>

#include "narrow.h"
#include "reference.h"
#include "runtime/memory.h"
#include "strided.h"

// Stands in for PyTorch's threads.
inline std::int32_t on_new_threads(Index begin, Index end, Index, void (*body)(Index, Index, void*),
                                   void* context) {
  std::vector<std::thread> threads;
  for (Index i = begin + 1; i < end; ++i) threads.emplace_back(body, i, i + 1, context);
  body(begin, begin + 1, context);
  for (std::thread& thread : threads) thread.join();
  return 0;
}

template <class T>
class Trial {
 public:
  Trial(const twogate::Kernels& kernels, const Case& call, const Reference& expected, Random& random)
      : kernels(kernels), call(call), expected(expected), random(random), layer(call.layer) {
    layer.float64 = sizeof(T) == 8;
    while (call.cell.name != kernels.cells[layer.cell].name)
      if (++layer.cell == kernels.cell_count) throw std::runtime_error("no " + call.cell.name);
    for (int d = 0; d < layer.directions; ++d) layer.weights[d] = stored(weights[d], d, true);
    if (call.packed_sequence) offsets = {0};
    for (Index t = 0; call.packed_sequence && t < call.time; ++t)
      offsets.push_back(offsets.back() + std::ranges::count_if(call.lengths,
                                                               [&](Index n) { return t < n; }));
  }

  // Throws if a result is wrong.
  void run() {
    if (random.chance(0.5)) pack();
    forward(false);
    backward(forward(true));
  }

  // The case's matrices are exact in float16. For the others, `check_product` is the strict test.
  void run_narrow(const twogate::NarrowKernels& narrow, twogate::Precision precision) {
    const Index inputs[] = {layer.input, layer.output, layer.hidden};
    std::deque<twogate::PackedMatrix> matrices;
    for (int d = 0; d < layer.directions; ++d) {
      for (int i = 0; i < bias_ih; ++i) {
        if (!std::exchange(layer.weights[d].at[i], nullptr)) continue;
        const Narrowed matrix(weights[d][i], inputs[i], precision);
        layer.narrow[d][i] = matrices.emplace_back(matrix.packed(narrow)).view();
      }
    }
    if (random.chance(0.5)) pack();
    if (precision != twogate::float16) expect_rounding();
    forward(false);
  }

  void run_in_bfloat16(const twogate::NarrowKernels& narrow) {
    layer.bfloat16_products = &narrow;
    expect_rounding();
    backward(forward(true));
  }

 private:
  const twogate::Kernels& kernels;
  const Case& call;
  const Reference& expected;
  Random& random;
  twogate::Layer layer;
  std::vector<T> weights[2][parameter_count], dweights[2][parameter_count];
  std::unique_ptr<void, decltype(&twogate::release)> packed{nullptr, twogate::release};
  std::vector<Index> offsets;
  std::deque<Strided<T>> arrays;
  double output_bound = sizeof(T) == 8 ? 1e-13 : 1e-5, slope_bound = sizeof(T) == 8 ? 1e-12 : 1e-4;
  double least_kink = sizeof(T) == 8 ? 0 : 1e-6;

  // Operands with 8 bits. Normalising a few values, and kinks, magnify their errors.
  void expect_rounding() {
    output_bound = slope_bound = call.cell.layer_norm() ? 0.5 : 0.1;
    least_kink = 0.05;
  }

  void pack() {
    packed.reset(twogate::allocate(kernels.pack(layer, nullptr)));
    kernels.pack(layer, packed.get());
    layer.packed = packed.get();
  }

  twogate::Weights stored(std::vector<T> (&to)[parameter_count], int d, bool with_values) {
    twogate::Weights data{};
    for (int i = 0; i < parameter_count; ++i) {
      to[i] = std::vector<T>(call.weights[d][i].size(), NAN);
      for (std::size_t j = 0; with_values && j < to[i].size(); ++j)
        to[i][j] = T(call.weights[d][i][j].value);
      if (!to[i].empty()) data.at[i] = to[i].data();
    }
    return data;
  }

  Strided<T>& new_sequence(Index width, bool adjacent = true) {
    return arrays.emplace_back(random, call.time, call.batch, width, adjacent, offsets);
  }
  Strided<T>& new_state(int part, bool adjacent = true) {
    return arrays.emplace_back(random, layer.directions, call.batch, call.width(part), adjacent);
  }
  // Skipped steps stay NaN.
  twogate::Array sequence_of(const Values& values, Index width) {
    return new_sequence(width, false).holding(values, std::bind_front(&Case::real, &call));
  }
  twogate::Array state_of(const Values& values, int part) {
    return new_state(part, false).holding(values, [](Index, Index) { return true; });
  }
  twogate::Threads threads() {
    return {random.among({1, 2, 3, 8}), random.chance(0.3) ? on_new_threads : nullptr, nullptr};
  }

  twogate::Forward forward(bool training) {
    const auto first = [](const auto& vector) { return vector.empty() ? nullptr : vector.data(); };
    twogate::Forward asked{};
    asked.steps = {call.time, call.batch, first(call.lengths), first(offsets),
                   {first(call.mask), call.batch, 1}, {first(call.starts), call.batch, 1}};
    asked.x = sequence_of(call.x, layer.input);
    Strided<T>*y = &new_sequence(layer.directions * layer.output), *final[2];
    asked.y = y->array();
    for (int part = 0; part < call.states(); ++part) {
      asked.initial[part] = state_of(call.initial[part], part);
      asked.final[part] = (final[part] = &new_state(part))->array();
    }
    if (training || random.chance(0.3))
      for (int d = 0; d < layer.directions; ++d)
        asked.record[d] = new_sequence(kernels.record_width(layer, training)).array();
    asked.training = training;
    asked.dropout = state_of(call.dropout, 0);
    asked.threads = threads();
    kernels.forward(layer, asked);
    compare("y", y->taken(), expected.y);
    for (int part = 0; part < call.states(); ++part)
      compare("the final state", final[part]->taken(), expected.final[part]);
    return asked;
  }

  void compare(const char* name, const std::vector<double>& got, const Values& right) const {
    double size = 1;  // relu and linear cells are unbounded
    if (layer.activation != Activation::tanh)
      for (const Dual& each : right) size = std::max(size, std::abs(each.value));
    for (std::size_t i = 0; i < got.size(); ++i)
      require(name, got[i], right[i].value, size * output_bound);
  }

  // The gradients, times the leaves' random signs, must add up to the loss's slope along those.
  void backward(const twogate::Forward& before) {
    twogate::Backward asked{};
    asked.steps = before.steps, asked.x = before.x, asked.dropout = before.dropout;
    asked.dy = sequence_of(call.dy, layer.directions * layer.output);
    Strided<T>*dx[2], *dinitial[2];
    for (int d = 0; d < layer.directions; ++d) {
      asked.tape[d] = before.record[d];
      asked.dx[d] = (dx[d] = &new_sequence(layer.input))->array();
      asked.dweights[d] = stored(dweights[d], d, false);
    }
    for (int part = 0; part < call.states(); ++part) {
      asked.dfinal[part] = state_of(call.dfinal[part], part);
      asked.dinitial[part] = (dinitial[part] = &new_state(part))->array();
    }
    asked.threads = threads();
    kernels.backward(layer, asked);

    Dual loss, slope, squares;
    const auto add_loss = [&](const Values& upstream, const Values& outputs) {
      for (std::size_t i = 0; i < upstream.size(); ++i) loss = loss + upstream[i] * outputs[i];
    };
    const auto add_gradient = [&](const auto& gradient, const Values& leaves, int along) {
      for (std::size_t i = 0; i < leaves.size(); ++i) {
        slope.slopes[along] += gradient[i] * leaves[i].slopes[along];
        squares.slopes[along] += double(gradient[i]) * gradient[i];
      }
    };
    add_loss(call.dy, expected.y);
    for (int part = 0; part < call.states(); ++part) {
      add_loss(call.dfinal[part], expected.final[part]);
      add_gradient(dinitial[part]->taken(), call.initial[part], along_state);
    }
    for (int d = 0; d < layer.directions; ++d) {
      add_gradient(dx[d]->taken(), call.x, along_x);
      for (int i = 0; i < parameter_count; ++i)
        add_gradient(dweights[d][i], call.weights[d][i], along_weights);
    }
    if (expected.nearest_kink < least_kink) return;
    const char* names[] = {"the slope along x", "the slope along h0", "the slope along the weights"};
    for (int k = 0; k < slope_count; ++k)
      require(names[k], slope.slopes[k], loss.slopes[k],
              // Subnormals are flushed, so a gradient that has faded away is zero.
              std::sqrt(squares.slopes[k]) * slope_bound + 1e-30);
  }
};
