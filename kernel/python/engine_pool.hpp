// The engine pool lets Python threads work in the kernel at the same time.
//
// An engine is not thread-safe, so a call leases one. Another is made when a call finds them all
// leased, or a batch wants more threads. handles.hpp shows how a grammar or a matcher moves to it.
//
// The GIL guards the pool, so a lease only has to be recorded. A fast call holds the GIL
// throughout. A slow call releases it, and takes it back periodically to check for signals such as
// Ctrl-C.
#pragma once

#include <nanobind/nanobind.h>

#include <array>
#include <chrono>
#include <memory>
#include <optional>
#include <vector>

#include "terms/engine.hpp"

namespace cfg {

using Clock = std::chrono::steady_clock;

inline constexpr size_t max_engines = 16;

// A Lease is one call's use of one engine. Its number is never used again.
struct Lease {
  size_t engine = 0;
  uint64_t number = 0;
};

class EnginePool {
 public:
  // The pool is never destroyed, because Python objects that hold terms may outlive the module.
  static EnginePool& get() {
    static EnginePool* pool = new EnginePool;
    return *pool;
  }

  // Each engine takes these settings when it is next leased. The engines share `cache_bytes`.
  size_t cache_bytes = SIZE_MAX;
  WorkMeter::Limits limits;
  Tuning tuning;

  bool is_idle(size_t engine) const { return !seats_[engine].lease; }
  bool is_running(Lease lease) const {
    return lease.number && seats_[lease.engine].lease == lease.number;
  }

  // Collects now if that will soon be due. A request is better delayed at its start than in the
  // middle of its text.
  void make_room();

  // Destroys an object that holds terms. If its engine is leased, that waits for the lease's end.
  void discard(size_t engine, std::shared_ptr<void> object);

  // Runs `work` on a leased engine. It may run without the GIL, or on a thread that Python does not
  // know, so it must not touch Python objects.
  template <class Work>
  auto run(size_t index, Work work) {
    Seat& seat = seats_[index];
    Slabs::Scope scope(seat.slabs);
    seat.engine->store.meter.begin_call();
    try {
      return work(*seat.engine);
    } catch (...) {
      seat.engine->recover();
      throw;
    }
  }

  // Waits until no other thread has a lease, and then runs `work` on each idle engine.
  template <class Work>
  void for_each_engine(Work work) {
    pause();
    --pauses_;
    for (size_t i = 0; i < max_engines; ++i)
      if (seats_[i].engine && is_idle(i)) run(i, work), record_usage(seats_[i]);
  }

  // A child process must not inherit an engine that another thread is modifying.
  void before_fork() { pause(); }
  void after_fork_in_parent() { --pauses_; }
  void after_fork_in_child() { pauses_ = napping_ = blocked_ = 0; }

  // Stops slow calls from releasing the GIL. It runs at exit, because during shutdown Python kills
  // any thread that asks for the GIL, and unwinding that thread would abort the process.
  void keep_gil_from_now_on();

 private:
  friend class Call;

  // Seats are aligned so that two threads never write to one cache line.
  struct alignas(64) Seat {
    Slabs slabs;
    std::unique_ptr<Engine> engine;
    uint64_t lease = 0;
    bool was_leased = false;  // since `last_review_`
    size_t cached = 0;        // the bytes in its caches when it was last idle
    std::vector<std::shared_ptr<void>> discarded;
  };

  Lease acquire(size_t engine);
  void release(size_t engine);
  void record_usage(Seat& seat);
  void share_cache();
  size_t share_of(const Seat& seat, size_t total) const;

  // Holds off new calls until `pauses_` is lowered again, and waits for the running ones.
  void pause();
  // Lets other threads run for a moment.
  void nap();

  std::array<Seat, max_engines> seats_;
  size_t engines_ = 0, leased_ = 0, cached_ = 0;
  uint64_t leases_ = 0;
  Clock::time_point last_review_;
  int pauses_ = 0;
  int napping_ = 0;  // the threads in `nap`
  int blocked_ = 0;  // those of them whose call cannot start yet
  bool may_release_gil_ = true;
};

// A Call is one call from Python into the kernel. Its leases end with it.
class Call {
 public:
  // Waits until an engine is idle and `is_ready` returns true.
  template <class Ready>
  explicit Call(Ready is_ready) {
    if (current_)
      throw std::runtime_error("a signal handler cannot use a grammar while it interrupts one");
    // Blocked calls go first, or threads that make slow calls could starve them. A call that gives
    // way does not count as blocked, or threads would give way to each other forever.
    if (pool_.blocked_) pool_.nap();
    while (pool_.pauses_ || pool_.leased_ == max_engines || !is_ready()) wait();
    if (pool_.cached_ > pool_.cache_bytes) pool_.share_cache();
    current_ = this;
  }
  Call() : Call([] { return true; }) {}
  Call(const Call&) = delete;
  ~Call();

  // Leases the `preferred` engine, or else the first idle one. There must be one.
  Lease lease(size_t preferred);
  bool can_lease() const { return pool_.leased_ < max_engines; }

  // Releases the GIL until the end of the call. No more engines may be leased after that.
  void release_gil();

  // Returns the number of engines that the calling thread has leased.
  static size_t leased_here() { return current_ ? std::popcount(current_->leased_) : 0; }
  // The work meter calls this during slow work.
  static void on_slow();

 private:
  void wait();
  void take_gil();

  static inline thread_local Call* current_ = nullptr;

  EnginePool& pool_ = EnginePool::get();
  uint32_t leased_ = 0;  // a bit for each engine
  PyThreadState* without_gil_ = nullptr;
  Clock::time_point next_signal_check_;
};

}  // namespace cfg
