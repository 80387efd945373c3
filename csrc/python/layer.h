// _native.Layer
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "python/matrix.h"
#include "python/steps.h"

namespace twogate::python {

int find_cell(const Kernels& kernels, const std::string& name);

struct LayerObject {
  const Kernels& kernels;
  Layer layer{};
  std::vector<Parameter> parameters;  // of each direction, in the caller's order
  std::vector<Input> weights;  // these two keep alive what `layer` points to
  std::vector<std::shared_ptr<const PackedMatrix>> matrices;
  std::shared_ptr<void> packed;

  LayerObject(const Kernels& kernels, const std::string& cell, const std::string& activation,
              double gate_slope, bool reverse, nb::handle names, nb::handle arrays,
              const NarrowKernels* bfloat16_products);

  const CellInfo& info() const { return kernels.cells[layer.cell]; }
  int states() const { return info().states; }
  Index state_size(int part) const { return part ? layer.hidden : layer.output; }

  void pack();
  void forward(const Input& x, const Output& y, nb::handle initial, nb::handle final,
               const StepsObject* steps, const Output& record, bool training, const Input& dropout,
               int threads, std::uintptr_t parallel_for) const;
  void backward(const Input& x, const Input& tape, const Input& dy, nb::handle dfinal,
                nb::handle dinitial, const Output& dx, nb::handle dweights,
                const StepsObject* steps, const Input& dropout, int threads,
                std::uintptr_t parallel_for) const;
};

}  // namespace twogate::python
