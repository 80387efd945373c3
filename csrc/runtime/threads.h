// Runs independent tasks on the caller's thread and others.
#pragma once

#include "problem.h"

namespace twogate {

// `worker` is below `threads.count`, and no two tasks that run at once share one.
using Task = void (*)(void* context, int worker, Index task);

// Tasks are started in order, and must not wait for each other: they may all run on one thread.
// Subnormals count as zero inside them; the floating-point flags are restored afterwards.
// After an interrupt, no more are started.
void run_tasks(const Threads& threads, Index count, Task task, void* context);

// Interrupt::poll, for the kernels, which see none of the standard library. Null is never stopped.
bool is_interrupted(Interrupt* interrupt);

// In multiply-adds, about a tenth of a millisecond. Calls that cost less are not polled at all.
constexpr Index cost_between_polls = Index{1} << 23;

// body(worker, task) for each task.
template <class Body>
static inline void for_tasks(const Threads& threads, Index count, Body body) {
  const auto call = [](void* body, int worker, Index task) {
    (*static_cast<Body*>(body))(worker, task);
  };
  run_tasks(threads, count, call, &body);
}

}  // namespace twogate
