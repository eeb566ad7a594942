#include "python/batch.hpp"

#include <atomic>
#include <system_error>
#include <thread>

namespace cfg {

namespace {

// A Group is a leased engine and the numbers of its rows.
struct Group {
  Lease lease;
  std::vector<size_t> rows{};
};

// Leases engines for the rows, at least one for each thread if it can, and reserves the matchers.
std::vector<Group> make_groups(Call& call, std::span<const Row> rows, size_t threads) {
  std::vector<Group> groups;
  for (const Row& row : rows)
    if (EnginePool::get().is_idle(row.matcher->engine()))
      groups.push_back({call.lease(row.matcher->engine())});
  while (groups.size() < threads && call.can_lease()) groups.push_back({call.lease(0)});

  // A move is costly, so an engine may keep a little more than its share.
  const size_t share = rows.size() / std::min(threads, groups.size()),
               most = share + share / 32 + 1;
  auto size_of = [](const Group& group) { return group.rows.size(); };
  auto group_of = [&](size_t engine) {
    return std::ranges::find(groups, engine, [](const Group& g) { return g.lease.engine; });
  };
  std::vector<size_t> movers;
  for (size_t i = 0; i < rows.size(); ++i) {
    MatcherHandle& matcher = *rows[i].matcher;
    auto group = group_of(matcher.engine());
    if (group == groups.end() || size_of(*group) >= most) {
      movers.push_back(i);
      continue;
    }
    matcher.reserve(group->lease);
    group->rows.push_back(i);
  }
  for (size_t i : movers) {
    MatcherHandle& matcher = *rows[i].matcher;
    // A matcher that is in the batch twice already has its engine.
    if (!matcher.user()) matcher.reserve(std::ranges::min_element(groups, {}, size_of)->lease);
    group_of(matcher.user()->engine)->rows.push_back(i);
  }
  return groups;
}

}  // namespace

std::optional<RowFailure> fill_batch(std::span<const Row> rows, size_t threads) {
  if (rows.empty()) return std::nullopt;
  threads = std::clamp<size_t>(threads, 1, rows.size());
  Call call([&] {
    return std::ranges::none_of(rows,
                                [](const Row& row) { return row.matcher->user().has_value(); });
  });
  const std::vector<Group> groups = make_groups(call, rows, threads);
  call.release_gil();

  std::atomic<size_t> next_group = 0;
  std::atomic<bool> has_failed = false;
  std::vector<std::optional<RowFailure>> failures(std::min(threads, groups.size()));
  auto work = [&](size_t thread) {
    for (size_t group; (group = next_group++) < groups.size();) {
      for (size_t i : groups[group].rows) {
        if (has_failed) return;
        try {
          rows[i].matcher->run([&](Matcher& matcher) { matcher.fill(rows[i].mask); });
        } catch (...) {
          failures[thread] = {i, std::current_exception()};
          has_failed = true;
        }
      }
    }
  };

  std::vector<std::thread> helpers;
  helpers.reserve(failures.size());
  try {
    while (helpers.size() + 1 < failures.size()) helpers.emplace_back(work, helpers.size() + 1);
  } catch (const std::system_error&) {
    // The system has no more threads, so those that we have take all the groups.
  }
  work(0);
  for (std::thread& helper : helpers) helper.join();
  // This thread's failure comes first, since it may be a Ctrl-C.
  auto failure = std::ranges::find_if(failures, [](auto& each) { return each.has_value(); });
  return failure == failures.end() ? std::nullopt : *failure;
}

}  // namespace cfg
