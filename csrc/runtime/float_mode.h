// Sets this thread's floating-point mode for as long as it lives, and then restores it.
#pragma once

#include <cstdint>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace twogate {

enum class Subnormals { kept, flushed };

// Either mode rounds to nearest, and traps nothing.
class FloatMode {
#if defined(__x86_64__)
  const unsigned saved_ = _mm_getcsr();

 public:
  explicit FloatMode(Subnormals mode) { _mm_setcsr(mode == Subnormals::flushed ? 0x9fc0 : 0x1f80); }
  ~FloatMode() { _mm_setcsr(saved_); }
#elif defined(__aarch64__)
  std::uint64_t control_, status_;

 public:
  explicit FloatMode(Subnormals mode) {
    asm volatile("mrs %0, fpcr\n mrs %1, fpsr" : "=r"(control_), "=r"(status_));
    const std::uint64_t flush = mode == Subnormals::flushed;
    asm volatile("msr fpcr, %0" : : "r"(flush << 24) : "memory");
  }
  ~FloatMode() {
    asm volatile("msr fpcr, %0\n msr fpsr, %1" : : "r"(control_), "r"(status_) : "memory");
  }
#else
 public:
  explicit FloatMode(Subnormals) {}
#endif
};

}  // namespace twogate
