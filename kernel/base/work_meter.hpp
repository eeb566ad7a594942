// Measures the work and the memory of one step, and stops a step that takes too much of either.
//
// So any call that spends or allocates can throw. Whoever catches that calls `Engine::recover`.
#pragma once

#include <cstdint>
#include <stdexcept>

namespace cfg {

struct LimitExceeded : std::runtime_error {
  LimitExceeded(const char* limit, const char* fault) : std::runtime_error(fault), limit(limit) {}

  const char* limit;  // the name that users know it by; null if they cannot change it
};

class WorkMeter {
 public:
  struct Limits {
    uint64_t work = UINT64_MAX;
    uint64_t bytes = UINT64_MAX;
    uint64_t live_bytes = UINT64_MAX;  // for all steps together; the store checks it
  };

  Limits limits;

  // Called now and then in a slow step. It may throw.
  void (*on_slow)() = nullptr;

  uint64_t work() const { return work_; }

  void begin_step() { work_ = bytes_ = 0; }

  void begin_call() {
    begin_step();
    since_check_ = 0;
  }

  // A unit is about the time of one trie node.
  void spend(uint64_t units) {
    work_ += units;
    since_check_ += units;
    if (since_check_ > interval || work_ > limits.work) check();
  }

  void allocate(uint64_t bytes) {
    if ((bytes_ += bytes) > limits.bytes)
      throw LimitExceeded("step_bytes", "one step of the grammar takes too much memory");
    spend(bytes / 8);
  }

 private:
  static constexpr uint64_t interval = 50'000;

  void check() {
    if (work_ > limits.work)
      throw LimitExceeded("step_work", "one step of the grammar takes too much work");
    since_check_ = 0;
    if (on_slow) on_slow();
  }

  uint64_t work_ = 0;
  uint64_t bytes_ = 0;
  uint64_t since_check_ = 0;
};

}  // namespace cfg
