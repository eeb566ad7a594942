#include "masks/split_cache.hpp"

namespace cfg {

// Notes the sets and frontiers of an entry, and returns the memory of those that are new.
size_t SplitCache::reach(const Task& task, const Split& split) {
  size_t bytes = 0;
  auto visit = [&](const auto* part) {
    if (part && reached_.try_emplace(part).second) bytes += part->memory();
  };
  visit(task.frontier);
  std::ranges::for_each(split.context_independent, visit);
  std::ranges::for_each(split.context_dependent, visit);
  return bytes;
}

// Older entries come first. If a working set is too large, the same part of it then stays each
// time, whereas the newest part would be dropped just before its turn came again.
template <class Result>
void SplitCache::offer(Table<Result>& table, bool only_proven) {
  using Use = Table<Result>::Use;
  for (auto& entry : table.entries_) {
    if (only_proven && entry.use == Use::none) entry.use = Use::refused;
    if (entry.use != (only_proven ? Use::repeated : Use::added)) continue;
    entry.use = store_.can_keep_more() ? Use::none : Use::refused;
    if (entry.use == Use::none)
      store_.keep(entry.task.term, entry.result.memory() + reach(entry.task, entry.result));
  }
}

void SplitCache::offer(bool only_proven) {
  offer(baselines, only_proven);
  offer(splits, only_proven);
  offer(masks, only_proven);
}

template <class Result>
void SplitCache::drop(Table<Result>& table) {
  table.entries_.remove_if([](const auto& entry) {
    return entry.use == Table<Result>::Use::refused || !entry.task.term->marked;
  });
  table.index_ = {};
  for (auto& entry : table.entries_) {
    table.index(entry);
    store_.count_held(entry.result.memory() + reach(entry.task, entry.result));
  }
}

void SplitCache::drop() {
  reached_.clear();
  drop(baselines);
  drop(splits);
  drop(masks);
  sets_.remove_if([&](const TokenSet& set) { return !reached_.count(&set); });
  frontiers.keep_only(std::exchange(reached_, {}));
}

}  // namespace cfg
