#include "runtime/packed_matrix.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <stdexcept>

#include "runtime/memory.h"
#include "runtime/schedule.h"
#include "runtime/threads.h"

namespace twogate {
namespace {

constexpr Index block_rows = 64;

Index blocks_of(Index outputs) { return (outputs + line_outputs - 1) / line_outputs; }
Index depth_of(Precision precision, Index inputs) {
  return precision == int8 ? (inputs + 3) / 4 : (inputs + 1) / 2;
}

}  // namespace

// Calls body(the offset in the lines, the offset in the plain matrix, the size), all in bytes.
template <class Body>
void PackedMatrix::each_value(Body body) const {
  const Index depth = depth_of(precision, inputs), row_bytes = inputs * (precision == int8 ? 1 : 2);
  const auto in_pieces = [&](auto piece) {  // of a row: the bytes that stay together
    for (Index j = 0; j < outputs; ++j) {
      Index at = j / line_outputs * depth * sizeof(Line) + j % line_outputs * piece, k = 0;
      for (; k + piece <= row_bytes; k += piece, at += line_outputs * piece)
        body(at, j * row_bytes + k, piece);
      if (k < row_bytes) body(at, j * row_bytes + k, row_bytes - k);
    }
  };
  precision == float16 ? in_pieces(std::integral_constant<Index, 2>{})
                       : in_pieces(std::integral_constant<Index, 4>{});
}

PackedMatrix::PackedMatrix(const NarrowKernels& kernels, Precision precision, Index outputs,
                           Index inputs, const void* values, const float* scales)
    : precision(precision), outputs(outputs), inputs(inputs), kernels_(kernels),
      lines_(blocks_of(outputs) * depth_of(precision, inputs)) {
  const auto* from = static_cast<const std::int8_t*>(values);
  char* const to = reinterpret_cast<char*>(lines_.data());
  each_value([&](Index at, Index plain, auto size) { std::memcpy(to + at, from + plain, size); });
  if (precision != int8) return;
  if (inputs > most_int8_inputs || std::memchr(values, -128, outputs * inputs))
    throw std::invalid_argument("an int8 matrix has too many inputs, or the value -128");
  scales_.resize(blocks_of(outputs) * line_outputs), offsets_.resize(scales_.size());
  std::copy_n(scales, outputs, scales_.begin());
  for (Index j = 0; j < outputs; ++j)
    offsets_[j] = -128 * std::accumulate(from + j * inputs, from + (j + 1) * inputs, 0);
}

NarrowMatrix PackedMatrix::view() const {
  return {&kernels_, precision, lines_.data(), scales_.data(), offsets_.data()};
}

void PackedMatrix::unpack(void* values, float* scales) const {
  const char* from = reinterpret_cast<const char*>(lines_.data());
  each_value([&](Index packed, Index plain, auto size) {
    std::memcpy(static_cast<char*>(values) + plain, from + packed, size);
  });
  if (precision == int8) std::copy_n(scales_.begin(), outputs, scales);
}

void PackedMatrix::multiply(float* y, const float* x, Index x_pitch, Index rows,
                            Threads threads) const {
  const Index tasks = (rows + block_rows - 1) / block_rows, most_rows = std::min(rows, block_rows);
  const double cost = double(rows) * outputs * inputs;
  const int workers = repaid_threads(cost, std::min<Index>(threads.count, tasks));
  Interrupt* const interrupt = cost < cost_between_polls ? nullptr : threads.interrupt;
  // Outputs that end within a block go through a padded copy.
  const Index padded = outputs % line_outputs ? blocks_of(outputs) * line_outputs : 0;
  const Index share = blocks_of(padded + inputs + narrow_scratch_slack) * line_outputs * most_rows;
  const Scratch scratch(workers * share * sizeof(float));
  for_tasks({workers, threads.borrowed, interrupt}, tasks, [&](int worker, Index task) {
    const Index first = task * block_rows, count = std::min(block_rows, rows - first);
    float* const own = static_cast<float*>(scratch.data) + worker * share;
    float* const to = y + first * outputs;
    kernels_.multiply[precision](
        {.matrix = view(), .rows = count, .outputs = outputs, .inputs = inputs,
         .x = x + first * x_pitch, .x_pitch = x_pitch,
         .y = padded ? own : to, .y_pitch = padded ? padded : outputs,
         .bias = nullptr, .add = false, .backwards = task % 2 == 1,
         .scratch = own + most_rows * padded});
    for (Index i = 0; padded && i < count; ++i)
      std::copy_n(own + i * padded, outputs, to + i * outputs);
  });
}

}  // namespace twogate
