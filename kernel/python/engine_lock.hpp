// The engine lock lets Python threads share the one engine of the process.
//
// A fast call holds the GIL throughout, so locking only has to record the owner. A slow call
// releases the GIL, so that other threads can run, and reacquires it periodically to check for
// signals such as Ctrl-C. A thread that needs the engine meanwhile waits on a mutex, without the
// GIL.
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
  // The engine is never destroyed, because Python objects that hold terms may outlive the module.
  static Engine& engine() { return shared().engine; }

  // Runs `work` under the lock. It may run without the GIL, so it must not touch Python objects.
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

  // Destroys an object that holds terms. If the lock is held, that is deferred until its release.
  static void discard(std::shared_ptr<void> object) {
    if (shared().owner == std::thread::id())
      object.reset();
    else
      shared().discarded.push_back(std::move(object));
  }

  // Acquires the lock around a fork, so that the child does not inherit an engine that another
  // thread is modifying. If a signal handler forks during a call, this thread holds the lock
  // already.
  static void before_fork() {
    bool acquires = shared().owner != std::this_thread::get_id();
    if (acquires) begin(/*interruptible=*/false);
    shared().acquired_for_fork = acquires;
  }
  static void after_fork(bool in_child) {
    Shared& all = shared();
    // The other threads do not exist in the child.
    if (in_child) all.next_waiter = {}, all.waiting = 0;
    if (!all.acquired_for_fork) return;
    if (in_child) new (&all.slow_call) std::timed_mutex;
    end();
  }

  // Stops slow calls from releasing the GIL. It runs at exit, because during shutdown Python kills
  // any thread that asks for the GIL, and unwinding that thread would abort the process.
  static void keep_gil_from_now_on() {
    run([] { engine().store.meter.on_slow = nullptr; });
    while (shared().waiting > 0) let_others_run();
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds signal_interval{50};  // between checks for signals

  // The GIL guards the first group of fields. Only the lock's owner uses the second group.
  struct Shared {
    Shared() { engine.store.meter.on_slow = on_slow; }

    std::thread::id owner;
    // This thread gets the lock next. Otherwise a thread that makes slow calls could starve the
    // rest.
    std::thread::id next_waiter;
    int waiting = 0;
    std::vector<std::shared_ptr<void>> discarded;

    Engine engine;
    bool acquired_for_fork = false;
    // The owner holds this mutex while it runs without the GIL, and other threads wait on it.
    std::timed_mutex slow_call;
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
    // The wait uses the system clock, because older sanitizers do not support steady-clock waits.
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
      // Give up the reservation, because a signal handler that runs below may never return.
      if (all.next_waiter == me) all.next_waiter = nobody;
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

// A Handle is a Python object's reference to a kernel object. Python may destroy it at any time,
// even while another thread holds the lock.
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

  // Calls a member function, or any function that takes the object first, under the lock.
  template <class Work, class... Arguments>
  auto call(Work work, Arguments... arguments) const {
    return EngineLock::run([&] { return std::invoke(work, *object, arguments...); });
  }

  std::shared_ptr<T> object;
};

}  // namespace cfg
