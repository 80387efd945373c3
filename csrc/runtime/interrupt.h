// Lets the thread that made a long call stop it. The outputs are then unfinished.
#pragma once

#include <atomic>
#include <chrono>
#include <thread>

namespace twogate {

class Interrupt {
 public:
  using Clock = std::chrono::steady_clock;

  explicit Interrupt(Clock::duration period) : period_(period) {}

  // For every thread of the call. On the caller's, it runs `should_stop` once a period.
  bool poll();
  bool stopped() const { return stopped_.load(std::memory_order_relaxed); }
  bool on_callers_thread() const { return std::this_thread::get_id() == caller_; }

 protected:
  // It runs in the ordinary floating-point mode, and may itself call the kernels.
  virtual bool should_stop() = 0;

 private:
  const Clock::duration period_;
  const std::thread::id caller_ = std::this_thread::get_id();
  Clock::time_point due_{};  // set by the first poll, so that a short call never reads the clock
  std::atomic<bool> stopped_{false};
};

}  // namespace twogate
