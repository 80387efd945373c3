// twogate._native. Its documentation is src/twogate/_native.pyi.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "python/compiled.h"
#include "python/stepper.h"
#include "runtime/dispatch.h"

using namespace twogate;
using namespace twogate::python;
using namespace nb::literals;

namespace {

const Kernels* chosen = nullptr;
const NarrowKernels* chosen_narrow[precision_count];

void choose(const NarrowKernels* narrow) {
  for (int precision = 0; precision < precision_count; ++precision)
    if (narrow->multiply[precision]) chosen_narrow[precision] = narrow;
}

void choose(const InstructionSet& set) {
  chosen = set.kernels;
  for (const NarrowKernels* narrow : set.narrow) choose(narrow);
}

// Never converted: a silent copy would swallow what is written to it.
auto array(const char* name) { return nb::arg(name).noconvert().none(); }

}  // namespace

NB_MODULE(_native, module) {
  nb::set_leak_warnings(false);  // a layer that outlives the interpreter is the program's business
  choose(supported_instruction_sets().back());

  module.def("instruction_sets", [] {
    std::vector<std::string> names;
    for (const InstructionSet& set : supported_instruction_sets()) names.push_back(set.name);
    return names;
  });
  module.def("use_instruction_set", [](const std::string& name) {
    for (const InstructionSet& set : supported_instruction_sets())
      if (name == set.name) return choose(set);
    require(false, name.c_str(), " is not supported here");
  });

  module.def("narrow_sets", [] {
    std::vector<std::string> names;
    for (const NarrowKernels* narrow : supported_narrow_kernels()) names.push_back(narrow->name);
    return names;
  });
  module.def("use_narrow_set", [](const std::string& name) {
    for (const NarrowKernels* narrow : supported_narrow_kernels())
      if (name == narrow->name) return choose(narrow);
    require(false, name.c_str(), " is not supported here");
  });
  module.def("narrow_sets_in_use", [] {
    nb::dict names;
    for (int precision = 0; precision < precision_count; ++precision)
      names[precision_names[precision]] = chosen_narrow[precision]->name;
    return names;
  });
  module.def("trains_in_bfloat16", [] { return chosen_narrow[bfloat16]->training != nullptr; });

  nb::class_<MatrixObject>(module, "Matrix")
      .def(
          "__init__",
          [](MatrixObject* self, const std::string& precision, const Input& values,
             const Input& scales) {
            new (self) MatrixObject(chosen_narrow, precision, values, scales);
          },
          "precision"_a, array("values"), array("scales"))
      .def("unpack", &MatrixObject::unpack, array("values"), array("scales"))
      .def("multiply", &MatrixObject::multiply, array("x"), array("y"), "threads"_a);

  module.def(
      "record_width",
      [](const std::string& cell, Index hidden, Index output, bool training) {
        Layer layer{};
        layer.cell = find_cell(*chosen, cell), layer.hidden = hidden, layer.output = output;
        return chosen->record_width(layer, training);
      },
      "cell"_a, "hidden"_a, "output"_a, "training"_a);

  nb::class_<StepsObject>(module, "Steps")
      .def(nb::init<const Input&, Input, Input, const Input&>(), array("lengths") = nb::none(),
           array("mask") = nb::none(), array("starts") = nb::none(),
           array("batch_sizes") = nb::none());

  nb::class_<LayerObject>(module, "Layer")
      .def(
          "__init__",
          [](LayerObject* self, const std::string& cell, const std::string& activation,
             double gate_slope, bool reverse, nb::handle names, nb::handle weights, bool rounds) {
            const NarrowKernels* narrow = chosen_narrow[bfloat16];
            new (self) LayerObject(*chosen, cell, activation, gate_slope, reverse, names, weights,
                                   rounds && narrow->training ? narrow : nullptr);
          },
          "cell"_a, "activation"_a, "gate_slope"_a, "reverse"_a, "names"_a, "weights"_a,
          "bfloat16"_a = false)
      .def("pack", &LayerObject::pack)
      .def("forward", &LayerObject::forward, array("x"), array("y"), "initial"_a, "final"_a,
           "steps"_a = nb::none(), array("record") = nb::none(), "training"_a = false,
           array("dropout") = nb::none(), "threads"_a = 1, "parallel_for"_a = 0)
      .def("backward", &LayerObject::backward, array("x"), array("tape"), array("dy"), "dfinal"_a,
           "dinitial"_a, array("dx"), "dweights"_a, "steps"_a = nb::none(),
           array("dropout") = nb::none(), "threads"_a = 1, "parallel_for"_a = 0);

  nb::class_<Stepper>(module, "Stepper")
      .def(nb::init<nb::handle, nb::handle, bool>(), "layers"_a, "state"_a, "batched"_a)
      .def("step", &Stepper::step, "x"_a.none(), "threads"_a);

  nb::class_<Compiled>(module, "Compiled")
      .def(nb::init<std::uintptr_t, Output, Output, Compiled::Shapes, Compiled::Shapes, bool>(),
           "address"_a, array("work"), array("state"), "inputs"_a, "outputs"_a, "unlock"_a)
      .def("step", &Compiled::step);
}
