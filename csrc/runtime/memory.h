// Memory aligned to cache lines.
#pragma once

#include <cstddef>

namespace twogate {

constexpr std::size_t line_bytes = 64;

void* allocate(std::size_t bytes);  // throws std::bad_alloc
void release(void* memory);

// For a large array that is about to be written: its page faults can cost a tenth of a call.
// NumPy asks for this itself, and PyTorch does not.
void prefer_huge_pages(void* memory, std::size_t bytes);

// A call's working memory. Each calling thread keeps its buffer for its next call, because fresh
// pages cost as much as a small layer's arithmetic. A call within a call has its own.
class Scratch {
 public:
  explicit Scratch(std::size_t bytes);
  ~Scratch();
  Scratch(const Scratch&) = delete;

  void* data;

 private:
  bool* in_use_ = nullptr;  // of the kept buffer, if this is it
};

}  // namespace twogate
