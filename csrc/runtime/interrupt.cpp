#include "runtime/interrupt.h"

#include "runtime/float_mode.h"
#include "runtime/threads.h"

namespace twogate {

bool Interrupt::poll() {
  if (stopped() || !on_callers_thread()) return stopped();
  const Clock::time_point now = Clock::now();
  if (due_ == Clock::time_point{}) due_ = now + period_;
  if (now < due_) return false;
  const FloatMode mode(Subnormals::kept);
  stopped_ = should_stop();
  due_ = Clock::now() + period_;
  return stopped();
}

bool is_interrupted(Interrupt* interrupt) { return interrupt && interrupt->poll(); }

}  // namespace twogate
