#include "python/steps.h"

#include <algorithm>

namespace twogate::python {
namespace {

std::vector<Index> counts_of(const Input& array, const char* name) {
  require(array.ndim() == 1, name, " must have one axis");
  const Index size = array.shape(0);
  const auto* data = static_cast<const Index*>(checked(array, name, nb::dtype<Index>(), {size}));
  std::vector<Index> counts(size);
  for (Index i = 0; i < size; ++i)
    require((counts[i] = data[i * array.stride(0)]) >= 0, name, " is negative");
  return counts;
}

Flags flags_of(const Input& array, const char* name, Index time, Index batch) {
  if (!array.is_valid()) return {};
  const void* data = checked(array, name, nb::dtype<bool>(), {time, batch});
  return {static_cast<const std::uint8_t*>(data), stride_of(array, 1), stride_of(array, 0)};
}

}  // namespace

StepsObject::StepsObject(const Input& lengths, Input mask, Input starts, const Input& batch_sizes)
    : has_lengths_(lengths.is_valid()),
      packed_(batch_sizes.is_valid()),
      mask_(mask),
      starts_(starts) {
  if (has_lengths_) lengths_ = counts_of(lengths, "lengths");
  if (!packed_) return;
  require(!has_lengths_ && !mask.is_valid() && !starts.is_valid(), "batch_sizes",
          " must come alone");
  const std::vector<Index> sizes = counts_of(batch_sizes, "batch_sizes");
  require(std::is_sorted(sizes.rbegin(), sizes.rend()), "batch_sizes", " must not increase");
  lengths_.resize(sizes.empty() ? 0 : sizes[0]);
  offsets_.push_back(0);
  for (const Index size : sizes) {
    offsets_.push_back(offsets_.back() + size);
    for (Index row = 0; row < size; ++row) ++lengths_[row];
  }
}

Steps StepsObject::over(Index outer, Index rows) const {
  if (packed_) {
    require(outer == offsets_.back() && rows == 1, "batch_sizes", " does not match x");
    const Index time = offsets_.size() - 1, batch = lengths_.size();
    return {time, batch, lengths_.data(), offsets_.data(), {}, {}};
  }
  require(!has_lengths_ || Index(lengths_.size()) == rows, "lengths", " does not match x");
  for (const Index length : lengths_)
    require(length <= outer, "lengths", " exceeds the steps of x");
  return {outer, rows, has_lengths_ ? lengths_.data() : nullptr, nullptr,
          flags_of(mask_, "mask", outer, rows), flags_of(starts_, "starts", outer, rows)};
}

}  // namespace twogate::python
