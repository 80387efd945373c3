// Releases the GIL for as long as it lives.
#pragma once

#include <Python.h>
#include <unistd.h>

namespace twogate::python {

class GilRelease {
 public:
  GilRelease() = default;
  GilRelease(const GilRelease&) = delete;

  // While Python shuts down, it ends a daemon thread that asks for the GIL by unwinding its stack.
  // Through our frames that would abort the process, so the thread waits for the end instead.
  ~GilRelease() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      for (;;) pause();
    }
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

}  // namespace twogate::python
