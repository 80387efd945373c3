// Running without the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include <chrono>
#include <thread>

#include "runtime/interrupt.h"

namespace twogate::python {

// Releases the GIL for as long as it lives.
class GilRelease {
 public:
  GilRelease() = default;
  GilRelease(const GilRelease&) = delete;
  ~GilRelease() { acquire(); }

  template <class Body>
  bool with_gil(Body body) {
    acquire();
    const bool result = body();
    state_ = PyEval_SaveThread();
    return result;
  }

 private:
  // While Python shuts down, it ends a daemon thread that asks for the GIL by unwinding its stack.
  // Through our frames that would abort the process, so the thread waits for the end instead.
  void acquire() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
    }
  }

  PyThreadState* state_ = PyEval_SaveThread();
};

// Runs Python's signal handlers during a long call, and stops it if one raises, as Ctrl-C's does.
class SignalCheck final : public Interrupt {
 public:
  // Where another thread is busy, taking the GIL waits for 5 ms.
  explicit SignalCheck(GilRelease& released)
      : Interrupt(std::chrono::milliseconds(200)), released_(released) {}

 private:
  bool should_stop() override {
    return released_.with_gil([] { return PyErr_CheckSignals() != 0; });
  }

  GilRelease& released_;
};

// Runs body(an Interrupt*) without the GIL, and throws what a signal handler has raised meanwhile.
template <class Body>
void run_interruptibly(Body body) {
  {
    GilRelease released;
    SignalCheck check(released);
    body(&check);
    if (!check.stopped()) return;
  }
  throw nanobind::python_error();
}

}  // namespace twogate::python
