// The work meter counts the work and the memory of one step (one mask, token or compilation), and
// throws when the step exceeds a limit.
//
// Any function that spends work or allocates memory can therefore throw. The code that catches the
// exception must call `Engine::recover`.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace cfg {

struct LimitExceeded : std::runtime_error {
  LimitExceeded(const char* limit, const std::string& fault)
      : std::runtime_error(fault), limit(limit) {}

  const char* limit;  // the limit's name in `set_limits`, or null if it is fixed
};

class WorkMeter {
 public:
  struct Limits {
    uint64_t work = UINT64_MAX;
    uint64_t bytes = UINT64_MAX;
    uint64_t live_bytes = UINT64_MAX;  // not for each step; `Store` checks it
  };

  Limits limits;

  // This callback runs after every `interval` units of work in one call from Python. It may throw.
  void (*on_slow)() = nullptr;

  uint64_t work() const { return work_; }

  void begin_step() { work_ = bytes_ = 0; }

  void begin_call() {
    begin_step();
    since_check_ = 0;
  }

  // Counts work. One unit is about the time that it takes to visit one trie node.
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
