// An array in a random layout, in an allocation that ends with its last element, so that the
// address sanitizer sees any overrun. What lies between the elements is NaN, and must stay so.
#pragma once

#include <limits>
#include <utility>

#include "case.h"

template <class T>
class Strided {
 public:
  // With `offsets`, it is a packed sequence: row i of step t is at offsets[t] + i, if it exists.
  Strided(Random& random, Index outer, Index rows, Index width, bool adjacent,
          const std::vector<Index>& offsets = {})
      : outer_(outer), rows_(rows), width_(width), offsets_(offsets) {
    const bool packed = !offsets.empty();
    const Index extents[] = {packed ? offsets.back() : outer, packed ? 1 : rows, width};
    int order[] = {2, 1, 0};  // the fastest axis first
    if (random.chance(0.5)) std::swap(order[1], order[2]);
    if (!adjacent && random.chance(0.2)) std::swap(order[0], order[1]);
    Index span = 1;
    for (int axis : order) {
      const bool fixed = adjacent && axis == 2;
      const Index stride = span + (fixed ? 0 : random.among<Index>({0, 0, 0, 1, 5}));
      const Index reach = stride * std::max<Index>(extents[axis] - 1, 0);
      const bool descending = !fixed && random.chance(0.15);
      strides_[axis] = descending ? -stride : stride;
      first_ += descending ? reach : 0;
      span += reach;
    }
    if (packed) strides_[1] = strides_[0];
    memory_.assign(span, std::numeric_limits<T>::quiet_NaN());
  }

  twogate::Array array() { return {memory_.data() + first_, strides_[0], strides_[1], strides_[2]}; }

  // Copies the rows of `values` for which wanted(outer, row). No values give the absent array.
  template <class Wanted>
  twogate::Array holding(const Values& values, Wanted wanted) {
    if (values.empty()) return {};
    each([&](Index index, T& element) {
      if (wanted(index / width_ / rows_, index / width_ % rows_)) element = T(values[index].value);
    });
    return array();
  }

  // The elements, row-major. A value written anywhere else turns the whole into NaN.
  std::vector<double> taken() {
    std::vector<double> values(outer_ * rows_ * width_);
    each([&](Index index, T& element) {
      values[index] = std::exchange(element, std::numeric_limits<T>::quiet_NaN());
    });
    if (!std::all_of(memory_.begin(), memory_.end(), [](T value) { return std::isnan(value); }))
      values.assign(values.size(), NAN);
    return values;
  }

 private:
  template <class Body>
  void each(Body body) {
    for (Index t = 0; t < outer_; ++t) {
      const Index place = offsets_.empty() ? t : offsets_[t];
      const Index rows = offsets_.empty() ? rows_ : offsets_[t + 1] - place;
      for (Index i = 0; i < rows; ++i)
        for (Index j = 0; j < width_; ++j)
          body((t * rows_ + i) * width_ + j,
               memory_[first_ + place * strides_[0] + i * strides_[1] + j * strides_[2]]);
    }
  }

  Index outer_, rows_, width_, strides_[3], first_ = 0;
  std::vector<Index> offsets_;
  std::vector<T> memory_;
};
