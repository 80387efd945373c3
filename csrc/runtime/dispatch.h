// Which builds of the kernels this processor can run.
#pragma once

#include <vector>

#include "problem.h"

namespace twogate {

struct InstructionSet {
  const char* name;
  const Kernels* kernels;
  std::vector<const NarrowKernels*> narrow;  // slowest first; the first has every precision
};

std::vector<InstructionSet> supported_instruction_sets();  // narrowest first

// Those of all supported sets, and then the emulated ones, which only tests choose.
std::vector<const NarrowKernels*> supported_narrow_kernels();

}  // namespace twogate
