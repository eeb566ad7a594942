#include "python/engine_pool.hpp"

#include <thread>

namespace cfg {

namespace {

constexpr std::chrono::milliseconds signal_interval{50};
constexpr std::chrono::seconds review_interval{10};
constexpr std::chrono::microseconds nap_time{200};

void check_signals() {
  if (PyErr_CheckSignals() != 0) throw nanobind::python_error();
}

}  // namespace

void EnginePool::discard(size_t engine, std::shared_ptr<void> object) {
  Seat& seat = seats_[engine];
  if (seat.lease) return seat.discarded.push_back(std::move(object));
  Slabs::Scope scope(seat.slabs);
  object.reset();
}

Lease EnginePool::acquire(size_t engine) {
  Seat& seat = seats_[engine];
  if (!seat.engine) {
    Slabs::Scope scope(seat.slabs);
    seat.engine = std::make_unique<Engine>();
    seat.engine->store.meter.on_slow = Call::on_slow;
    ++engines_;
  }
  seat.engine->store.limit = cache_bytes;
  seat.engine->store.meter.limits = limits;
  seat.engine->tuning = tuning;
  seat.was_leased = true;
  ++leased_;
  return {engine, seat.lease = ++leases_};
}

void EnginePool::release(size_t engine) {
  Seat& seat = seats_[engine];
  if (!seat.discarded.empty()) {
    Slabs::Scope scope(seat.slabs);
    seat.discarded.clear();
  }
  record_usage(seat);
  seat.lease = 0;
  --leased_;
}

void EnginePool::record_usage(Seat& seat) {
  cached_ -= std::exchange(seat.cached, seat.engine->store.cached_bytes());
  cached_ += seat.cached;
}

// An engine may use all that the others leave of the `total`, and always an equal share.
size_t EnginePool::share_of(const Seat& seat, size_t total) const {
  return std::max(total - std::min(total, cached_ - seat.cached), total / engines_);
}

void EnginePool::make_room() {
  const size_t total = cache_bytes / 8 * 7;
  for (Seat& seat : seats_) {
    if (!seat.engine || seat.lease || cached_ <= total) continue;
    Slabs::Scope scope(seat.slabs);
    seat.engine->store.trim_early(share_of(seat, total));
    record_usage(seat);
  }
}

// An engine that has long been idle gives up its share.
void EnginePool::share_cache() {
  const bool is_due = Clock::now() - last_review_ > review_interval;
  for (Seat& seat : seats_) {
    if (!seat.engine || seat.lease) continue;
    Slabs::Scope scope(seat.slabs);
    seat.engine->store.trim(is_due && !seat.was_leased ? 0 : share_of(seat, cache_bytes));
    record_usage(seat);
    seat.was_leased &= !is_due;
  }
  if (is_due) last_review_ = Clock::now();
}

// If a signal handler forks during a call, this thread has leases of its own.
void EnginePool::pause() {
  ++pauses_;
  while (leased_ > Call::leased_here()) nap();
}

void EnginePool::nap() {
  ++napping_;
  {
    nanobind::gil_scoped_release released;
    std::this_thread::sleep_for(nap_time);
  }
  --napping_;
}

void EnginePool::keep_gil_from_now_on() {
  may_release_gil_ = false;
  while (leased_ || napping_) nap();
}

Call::~Call() {
  take_gil();
  for (; leased_; leased_ &= leased_ - 1) pool_.release(std::countr_zero(leased_));
  current_ = nullptr;
}

Lease Call::lease(size_t preferred) {
  size_t engine = preferred;
  for (size_t next = 0; !pool_.is_idle(engine);) engine = next++;
  const Lease lease = pool_.acquire(engine);
  leased_ |= 1u << engine;
  return lease;
}

void Call::wait() {
  ++pool_.blocked_;
  pool_.nap();
  --pool_.blocked_;
  check_signals();
}

void Call::release_gil() {
  if (without_gil_ || !pool_.may_release_gil_) return;
  next_signal_check_ = Clock::now() + signal_interval;
  without_gil_ = PyEval_SaveThread();
}

void Call::take_gil() {
  if (without_gil_) PyEval_RestoreThread(std::exchange(without_gil_, nullptr));
}

void Call::on_slow() {
  Call* call = current_;
  if (!call) return;  // this is a helper thread of a batch
  if (call->without_gil_ && Clock::now() >= call->next_signal_check_) {
    call->take_gil();
    check_signals();
  }
  call->release_gil();
}

}  // namespace cfg
