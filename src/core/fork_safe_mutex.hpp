// A mutex that a forked child always finds unlocked, with the data beneath it whole.
#pragma once

#include <mutex>

namespace tilemul {

// fork() waits for every one of these. So hold one briefly, and take no other lock meanwhile.
class ForkSafeMutex {
 public:
  ForkSafeMutex();
  ~ForkSafeMutex();

  ForkSafeMutex(const ForkSafeMutex&) = delete;
  ForkSafeMutex& operator=(const ForkSafeMutex&) = delete;

  void lock() { mutex_.lock(); }
  void unlock() { mutex_.unlock(); }

 private:
  std::mutex mutex_;
};

}  // namespace tilemul
