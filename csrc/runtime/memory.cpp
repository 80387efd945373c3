#include "runtime/memory.h"

#ifdef _WIN32
#include <malloc.h>
#else
#include <sys/mman.h>
#endif

#include <cstdint>
#include <cstdlib>
#include <new>

namespace twogate {
namespace {

#ifdef __SANITIZE_ADDRESS__
constexpr std::size_t most_kept_bytes = 0;  // a kept buffer would have an earlier call's gaps
#else
constexpr std::size_t most_kept_bytes = std::size_t{64} << 20;
#endif
constexpr std::size_t huge_page_bytes = std::size_t{2} << 20;

struct Buffer {
  void* data = nullptr;
  std::size_t bytes = 0;
  bool in_use = false;
  ~Buffer() { release(data); }
};

thread_local Buffer kept_buffer;

}  // namespace

void prefer_huge_pages([[maybe_unused]] void* memory, [[maybe_unused]] std::size_t bytes) {
#ifdef MADV_HUGEPAGE
  const std::size_t lead = -reinterpret_cast<std::uintptr_t>(memory) % huge_page_bytes;
  if (bytes < lead + huge_page_bytes) return;
  madvise(static_cast<char*>(memory) + lead, (bytes - lead) & -huge_page_bytes, MADV_HUGEPAGE);
#endif
}

#ifdef _WIN32
void* allocate(std::size_t bytes) {
  void* memory = _aligned_malloc(bytes + line_bytes, line_bytes);
  if (!memory) throw std::bad_alloc();
  return memory;
}

void release(void* memory) { _aligned_free(memory); }
#else
void* allocate(std::size_t bytes) {
  // Small pages land unevenly in the L2 cache, and weights of about its size then evict each other.
  const bool huge = bytes >= huge_page_bytes / 4;
  const std::size_t alignment = huge ? huge_page_bytes : line_bytes;
  bytes = (bytes / alignment + 1) * alignment;
  void* memory = std::aligned_alloc(alignment, bytes);
  if (!memory) throw std::bad_alloc();
  prefer_huge_pages(memory, bytes);
  return memory;
}

void release(void* memory) { std::free(memory); }
#endif

Scratch::Scratch(std::size_t bytes) {
  Buffer& buffer = kept_buffer;
  if (bytes > most_kept_bytes || buffer.in_use) {
    data = allocate(bytes);
    return;
  }
  if (bytes > buffer.bytes) {
    void* larger = allocate(bytes);
    release(buffer.data);
    buffer.data = larger;
    buffer.bytes = bytes;
  }
  data = buffer.data;
  *(in_use_ = &buffer.in_use) = true;
}

Scratch::~Scratch() {
  if (in_use_) *in_use_ = false;
  else release(data);
}

}  // namespace twogate
