#include "cpu/thread_pool.hpp"

#include <pthread.h>
#include <sched.h>

#include <semaphore.h>
#include <algorithm>
#include <array>
#include <atomic>
#include <cfenv>
#include <chrono>
#include <csignal>
#include <mutex>
#include <new>

#include "cpu/thread_count.hpp"

namespace tilemul::cpu {
namespace {

// Waking a thread is slow, and may put it on the waker's own core. So a thread stays awake for long enough to
// outlast a straggler and the gap between two layers, but soon offers its core to any other that wants it.
constexpr std::chrono::microseconds selfish_time{20};
constexpr std::chrono::milliseconds awake_time{5};

template <class Condition>
bool spin_until(const Condition& condition) {
  const auto start = std::chrono::steady_clock::now();
  while (true) {
    for (int i = 0; i < 16; ++i) {
      if (condition()) return true;
#if defined(__x86_64__)
      __builtin_ia32_pause();
#elif defined(__aarch64__)
      asm volatile("yield");
#endif
    }
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited > awake_time) return false;
    if (waited > selfish_time) sched_yield();
  }
}

// Wakes one thread, and costs no system call unless that thread has gone to sleep.
class Bell {
 public:
  Bell() { sem_init(&semaphore_, 0, 0); }

  template <class Condition>
  void wait_until(const Condition& condition) {
    while (!spin_until(condition)) {
      asleep_ = true;
      if (!condition()) sem_wait(&semaphore_);
      asleep_ = false;
    }
  }

  // Call after making the condition true.
  void ring() {
    if (asleep_ && asleep_.exchange(false)) sem_post(&semaphore_);
  }

 private:
  std::atomic<bool> asleep_ = false;
  sem_t semaphore_{};
};

struct Job {
  const Tasks& tasks;
  std::int64_t count;
  std::fenv_t environment{};
  alignas(64) std::atomic<std::int64_t> next = 0;
};

// Never destroyed, so that neither exit nor a late ring() can find it gone.
class alignas(64) Worker {
 public:
  // Signals are left to the program's own threads.
  bool start() {
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread{};
    const bool started = pthread_create(&thread, nullptr, serve, this) == 0;
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    if (started) pthread_detach(thread);
    return started;
  }

  // Handing out the first task in the order of hiring gives repeated calls the same data on the same core.
  bool hire(Job& job, int seat) {
    if (!change(State::idle, State::reserved)) return false;
    job_ = &job;
    seat_ = seat;
    first_task_ = job.next++;
    state_ = State::offered;
    offer_bell_.ring();
    return true;
  }

  // Returns once the worker is out of the job. If it never began, its task is run here.
  void dismiss() {
    if (change(State::offered, State::reserved)) {
      if (first_task_ < job_->count) job_->tasks.run(first_task_, 0);
    } else {
      done_bell_.wait_until([this] { return state_ == State::done; });
    }
    state_ = State::idle;
  }

 private:
  enum class State { idle, reserved, offered, working, done };

  bool change(State from, State to) { return state_.compare_exchange_strong(from, to); }

  static void* serve(void* argument) {
    auto& self = *static_cast<Worker*>(argument);
    pthread_setname_np(pthread_self(), "tilemul");
    while (true) {
      self.offer_bell_.wait_until([&self] { return self.state_ == State::offered; });
      if (!self.change(State::offered, State::working)) continue;
      Job& job = *self.job_;
      std::fesetenv(&job.environment);
      for (std::int64_t task = self.first_task_; task < job.count; task = job.next++) {
        job.tasks.run(task, self.seat_);
      }
      self.state_ = State::done;
      self.done_bell_.ring();
    }
  }

  std::atomic<State> state_ = State::idle;
  Job* job_ = nullptr;
  int seat_ = 0;
  std::int64_t first_task_ = 0;
  Bell offer_bell_;
  Bell done_bell_;
};

class Pool {
 public:
  // Starts workers until there are `wanted`, or the system refuses. Returns how many there are.
  int grow(int wanted) {
    if (size_ >= wanted) return size_;
    const std::lock_guard lock(mutex_);
    while (size_ < wanted) {
      Worker*& worker = workers_[size_];
      if (worker == nullptr) worker = new (std::nothrow) Worker;
      if (worker == nullptr || !worker->start()) break;
      ++size_;
    }
    return size_;
  }

  Worker& operator[](int index) { return *workers_[index]; }

 private:
  std::mutex mutex_;
  std::atomic<int> size_ = 0;
  std::array<Worker*, max_threads> workers_{};
};

// A forked child has none of the threads, and may have the mutex locked, so it begins afresh. The handler is
// registered at load time, which no fork can interrupt.
constinit Pool pool;
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] { new (&pool) Pool; });

}  // namespace

void run_in_parallel(const Tasks& tasks, std::int64_t count, int threads) {
  const auto wanted = static_cast<int>(std::min<std::int64_t>({threads, count, max_threads})) - 1;
  if (wanted <= 0) {
    for (std::int64_t task = 0; task < count; ++task) tasks.run(task, 0);
    return;
  }
  Job job{tasks, count};
  std::fegetenv(&job.environment);
  const int workers = pool.grow(wanted);
  std::array<Worker*, max_threads> team;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  int hired = 0;
  for (std::int64_t task = job.next++; task < count; task = job.next++) {
    for (int i = 0; hired < wanted && i < workers && job.next < count; ++i) {
      if (pool[i].hire(job, hired + 1)) team[hired++] = &pool[i];
    }
    tasks.run(task, 0);
  }
  while (hired > 0) team[--hired]->dismiss();
}

}  // namespace tilemul::cpu
