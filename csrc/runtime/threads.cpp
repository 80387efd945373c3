#include "runtime/threads.h"

#ifndef _WIN32
#include <pthread.h>
#include <sched.h>
#endif

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "runtime/float_mode.h"
#include "runtime/interrupt.h"

namespace twogate {
namespace {

using namespace std::chrono_literals;

// Waking a sleeping thread takes about this long, so spinning first at most doubles the cost.
template <class Ready>
void spin_briefly(Ready ready) {
  const auto end = std::chrono::steady_clock::now() + 100us;
  while (!ready() && std::chrono::steady_clock::now() < end) std::this_thread::yield();
}

void wait_until_idle(const std::atomic<int>& working, std::mutex& mutex,
                     std::condition_variable& done, Interrupt* interrupt) {
  for (;; is_interrupted(interrupt)) {
    std::unique_lock lock(mutex);
    if (done.wait_for(lock, 20ms, [&] { return working == 0; })) return;
  }
}

struct Job {
  Index count;
  Task task;
  void* context;
  Interrupt* interrupt;
  std::atomic<Index> next{0};

  void work(int worker) {
    const FloatMode mode(Subnormals::flushed);
    for (Index index; (index = next.fetch_add(1)) < count; task(context, worker, index))
      if (interrupt && interrupt->poll()) return;
  }
};

// A job on borrowed threads. The caller would wait for the others inside their library, where it
// cannot poll, so it first waits here for those that have started.
struct BorrowedJob {
  Job& job;
  std::atomic<int> working{0};  // falls under the mutex
  std::mutex mutex{};
  std::condition_variable done{};

  void work(int worker) {
    if (!job.interrupt) return job.work(worker);
    ++working;
    job.work(worker);
    std::unique_lock lock(mutex);
    if (--working == 0) return done.notify_one();
    if (!job.interrupt->on_callers_thread()) return;
    lock.unlock();
    spin_briefly([this] { return working == 0; });
    wait_until_idle(working, mutex, done, job.interrupt);
  }
};

class Pool {
 public:
  // The caller works too, and never waits for a helper that has yet to wake.
  void run(Job& job, int helpers) {
    if (busy_.exchange(true)) return job.work(0);  // with another call's job
    std::unique_lock lock(mutex_);
    try {
      for (; std::ssize(threads_) < helpers; avoided_ = -1)
        threads_.emplace_back([this] { help(); });
    } catch (const std::exception&) {  // out of threads: do with fewer
    }
    keep_off_this_processor(true);
    job_ = &job;
    vacancies_ = helpers;
    lock.unlock();
    for (int i = 0; i < helpers; ++i) wanted_.notify_one();
    job.work(0);
    lock.lock();
    vacancies_ = 0;
    lock.unlock();
    spin_briefly([this] { return working_ == 0; });
    if (working_) keep_off_this_processor(false);  // it is about to be idle
    wait_until_idle(working_, mutex_, done_, job.interrupt);
    busy_ = false;
  }

 private:
  // Linux often wakes a thread on the waker's own processor, above all in a virtual machine, and
  // moves it only after a short call is over.
  void keep_off_this_processor([[maybe_unused]] bool keep_off) {
#ifdef __linux__
    const int processor = keep_off ? sched_getcpu() : -1;
    cpu_set_t allowed;
    if (processor == avoided_ || sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
    avoided_ = processor;
    if (processor >= 0 && CPU_COUNT(&allowed) > 1) CPU_CLR(processor, &allowed);
    for (std::thread& thread : threads_)
      pthread_setaffinity_np(thread.native_handle(), sizeof allowed, &allowed);
#endif
  }

  void help() {
    for (;;) {
      spin_briefly([this] { return vacancies_ > 0; });
      std::unique_lock lock(mutex_);
      wanted_.wait(lock, [this] { return vacancies_ > 0; });
      const int worker = vacancies_--;
      Job& job = *job_;
      ++working_;
      lock.unlock();
      job.work(worker);
      lock.lock();
      if (--working_ == 0) done_.notify_one();
    }
  }

  std::atomic<bool> busy_{false};
  std::mutex mutex_;
  std::condition_variable wanted_, done_;
  Job* job_ = nullptr;
  std::vector<std::thread> threads_;
  int avoided_ = -1;
  std::atomic<int> vacancies_{0}, working_{0};  // changed under mutex_
};

// Never destroyed: its threads sleep until the process ends. A forked child has none of them, and
// its copies of the locks may be held, so it abandons the pool for a new one.
Pool* pool = [] {
#ifndef _WIN32
  pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });
#endif
  return new Pool;
}();

}  // namespace

void run_tasks(const Threads& threads, Index count, Task task, void* context) {
  const int workers = static_cast<int>(std::min<Index>(threads.count, count));
  if (count == 1 && !threads.interrupt) {  // a small step would notice the job's atomic counter
    const FloatMode mode(Subnormals::flushed);
    return task(context, 0, 0);
  }
  Job job{count, task, context, threads.interrupt};
  if (workers > 1 && !threads.borrowed) return pool->run(job, workers - 1);
  if (workers > 1) {
    const auto body = [](Index begin, Index end, void* job) {
      if (begin < end) static_cast<BorrowedJob*>(job)->work(static_cast<int>(begin));
    };
    BorrowedJob borrowed{job};
    if (threads.borrowed(0, workers, 1, body, &borrowed) == 0) return;
  }
  job.work(0);
}

}  // namespace twogate
