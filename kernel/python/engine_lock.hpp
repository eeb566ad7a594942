// Lets Python threads share the one engine, by taking turns.
//
// A quick call holds the GIL throughout, and needs no other lock. A slow one gives the GIL up, so
// that other threads run, and takes it back now and then to look for Ctrl-C.
#pragma once

#include <nanobind/nanobind.h>

#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "terms/engine.hpp"

namespace cfg {

class EngineLock {
 public:
  // Never destroyed, since Python objects that hold terms may outlive the module.
  static Engine& engine() { return shared().engine; }

  // `work` may run without the GIL, so it must not touch Python objects.
  template <class Work>
  static auto run(Work work) {
    EngineLock lock;
    try {
      return work();
    } catch (...) {
      engine().recover();
      throw;
    }
  }

  // Destroys an object that holds terms: at once, or else when the current turn ends.
  static void discard(std::shared_ptr<void> object) {
    if (shared().owner == std::thread::id())
      object.reset();
    else
      shared().discarded.push_back(std::move(object));
  }

  // A child process must not inherit an engine that another thread is halfway through. A signal
  // handler that forks has the turn already.
  static void before_fork() {
    bool acquires = shared().owner != std::this_thread::get_id();
    if (acquires) begin(/*interruptible=*/false);
    shared().acquired_for_fork = acquires;
  }
  static void after_fork(bool in_child) {
    Shared& all = shared();
    if (in_child) all.next_waiter = {}, all.waiting = 0;  // it has none of the other threads
    if (!all.acquired_for_fork) return;
    if (in_child) new (&all.slow_call) std::timed_mutex;
    end();
  }

  // While Python shuts down, it kills a thread that asks for the GIL, and C++ would then abort.
  static void keep_gil_from_now_on() {
    run([] { engine().store.meter.on_slow = nullptr; });
    while (shared().waiting > 0) let_others_run();
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds signal_interval{50};  // for Ctrl-C

  // The GIL guards the first group of fields. The second is the owner's.
  struct Shared {
    Shared() { engine.store.meter.on_slow = on_slow; }

    std::thread::id owner;
    std::thread::id next_waiter;  // goes next, or a thread of slow calls could starve the others
    int waiting = 0;
    std::vector<std::shared_ptr<void>> discarded;

    Engine engine;
    bool acquired_for_fork = false;
    std::timed_mutex slow_call;  // held while the GIL is given up, for the others to wait on
    PyThreadState* without_gil = nullptr;
    Clock::time_point next_signal_check;
  };

  EngineLock() { begin(/*interruptible=*/true); }
  EngineLock(const EngineLock&) = delete;
  ~EngineLock() { end(); }

  static Shared& shared() {
    static Shared* all = new Shared;
    return *all;
  }

  static void let_others_run() {
    nanobind::gil_scoped_release released;
    std::this_thread::yield();
    // By the system clock, since older sanitizers do not know the other kind of wait.
    std::unique_lock wait(shared().slow_call, std::chrono::system_clock::now() + signal_interval);
  }

  static void begin(bool interruptible) {
    Shared& all = shared();
    const std::thread::id me = std::this_thread::get_id(), nobody;
    if (all.owner == me)
      throw std::runtime_error("a signal handler cannot use a grammar while it interrupts one");
    while (all.owner != nobody || (all.next_waiter != nobody && all.next_waiter != me)) {
      if (all.next_waiter == nobody) all.next_waiter = me;
      ++all.waiting;
      let_others_run();
      --all.waiting;
      if (all.next_waiter == me) all.next_waiter = nobody;  // a signal handler may never come back
      if (interruptible && all.owner != nobody && PyErr_CheckSignals() != 0)
        throw nanobind::python_error();
    }
    all.owner = me;
    all.next_waiter = nobody;
    all.engine.store.meter.begin_call();
  }

  static void end() {
    Shared& all = shared();
    if (all.without_gil) {
      PyEval_RestoreThread(std::exchange(all.without_gil, nullptr));
      all.slow_call.unlock();
    }
    all.discarded.clear();
    all.owner = {};
  }

  static void on_slow() {
    Shared& all = shared();
    if (!all.without_gil) {
      all.slow_call.lock();
    } else if (Clock::now() < all.next_signal_check) {
      return;
    } else {
      PyEval_RestoreThread(all.without_gil);
      if (PyErr_CheckSignals() != 0) {
        all.without_gil = nullptr;
        all.slow_call.unlock();
        throw nanobind::python_error();
      }
    }
    all.next_signal_check = Clock::now() + signal_interval;
    all.without_gil = PyEval_SaveThread();
  }
};

// What a Python object holds. Python may drop it at any time, also during another thread's turn.
template <class T>
struct Handle {
  template <class... Arguments>
  static Handle make(Arguments&&... arguments) {
    return Handle(EngineLock::run(
        [&] { return std::allocate_shared<T>(Pool<T>(), std::forward<Arguments>(arguments)...); }));
  }

  explicit Handle(std::shared_ptr<T> object) : object(std::move(object)) {}
  Handle(Handle&&) = default;
  ~Handle() { EngineLock::discard(std::move(object)); }

  // Calls a member function, or anything else that takes the object, in a turn.
  template <class Work, class... Arguments>
  auto call(Work work, Arguments... arguments) const {
    return EngineLock::run([&] { return std::invoke(work, *object, arguments...); });
  }

  std::shared_ptr<T> object;
};

}  // namespace cfg
