// _native.Compiled: one step of a model that `twogate.compile` has built, with little overhead.
#pragma once

#include <cstdint>
#include <vector>

#include "python/arrays.h"

namespace twogate::python {

class Compiled {
 public:
  using Shapes = std::vector<std::vector<std::intptr_t>>;

  Compiled(std::uintptr_t address, Output work, Output state, Shapes inputs, Shapes outputs,
           bool unlock);
  nb::object step(nb::tuple inputs);

 private:
  // twogate_run, in library.c.j2.
  using Run = std::size_t (*)(void* work, void* state, void* const* arrays, std::size_t steps);

  Run run_;
  Output work_, state_;
  Shapes inputs_, outputs_;
  bool unlock_;
};

}  // namespace twogate::python
