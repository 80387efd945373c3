// What a call asks of the kernels. Plain data only: code defined here would be compiled for every
// instruction set, and the linker could keep the wrong copy.
#pragma once

#include <cstddef>
#include <cstdint>

#include "narrow_problem.h"

namespace twogate {

enum class Activation { tanh, relu, linear };

// The parameters that a cell may have, in PyTorch's layout. src/twogate/core/specs.py has shapes.
enum Parameter {
  weight_ih, weight_hh, weight_hr,                     // matrices
  bias_ih, bias_hh, gain_ih, gain_hh, gain_c, bias_c,  // vectors
  parameter_count
};

// One direction's parameters, or their gradients. Absent ones are null.
struct Weights {
  void* at[parameter_count];
};

// What the bindings must know of a cell to check a call. kernel/cell.h explains the fields.
struct CellInfo {
  const char* name;
  int gates, recurrent_gates, states;
  bool layer_norm;
};

struct Layer {
  int cell;  // in Kernels::cells
  Activation activation;
  double gate_slope;  // of the hard sigmoid; 0 for the true one
  bool float64;
  bool reverse;  // of a lone direction
  bool projected;
  int directions;
  Index input, hidden, output;  // `output` is the size of h: `hidden`, unless projected
  Weights weights[2];
  const void* packed;  // from Kernels::pack; null if each call reads `weights`
  // These take the place of the matrices in `weights`, in a float32 layer that only runs forward.
  NarrowMatrix narrow[2][bias_ih];
  // If not null, calls that repay packing round the operands of their products with these.
  const NarrowKernels* bfloat16_products;
};

// Rows of features, at (time, row) in a sequence or (direction, row) in a state. Strides count
// elements; an array that is written has a feature stride of 1. Null data reads as zeros.
struct Array {
  void* data;
  Index outer_stride, row_stride, feature_stride;
};

struct Flags {  // one byte at each (time, row); null if absent
  const std::uint8_t* data;
  Index time_stride, row_stride;
};

struct Steps {
  Index time, batch;
  const Index* lengths;  // (batch), each at most `time`; null if all rows are full
  const Index* offsets;  // (time): where each step begins in a packed sequence; null if padded
  Flags mask, starts;
};

// The signature of torch_parallel_for, through which we borrow PyTorch's threads.
using ParallelFor = std::int32_t (*)(Index begin, Index end, Index grain,
                                     void (*body)(Index begin, Index end, void* context),
                                     void* context);

class Interrupt;

struct Threads {
  int count;
  ParallelFor borrowed;  // null for the private pool
  Interrupt* interrupt;  // null if the call cannot be stopped
};

// Pairs of states are (h, c); other pairs are per direction.
struct Forward {
  Steps steps;
  Array x, y;  // may be one array: a step is read before it is written
  Array initial[2], final[2];
  Array record[2];
  bool training;  // the record is a tape for Backward
  Array dropout;
  Threads threads;
};

struct Backward {
  Steps steps;
  Array x, dy;
  Array tape[2];
  Array dfinal[2], dinitial[2];
  Array dx[2];
  Weights dweights[2];
  Array dropout;
  Threads threads;
};

// One instruction set's kernels.
struct Kernels {
  const CellInfo* cells;
  int cell_count;
  std::size_t (*pack)(const Layer&, void* packed);  // returns the bytes needed; null only asks
  Index (*record_width)(const Layer&, bool training);
  void (*forward)(const Layer&, const Forward&);
  void (*backward)(const Layer&, const Backward&);
};

}  // namespace twogate
