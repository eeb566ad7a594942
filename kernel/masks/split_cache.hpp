// The split cache holds all that one masker has memoized.
//
// A mask takes long to compute and little memory, so these entries are the ones that survive a
// collection. Those that were used again since the last one come first.
#pragma once

#include <list>

#include "base/token_set.hpp"
#include "masks/walker.hpp"

namespace cfg {

// A Task is the input of a split, and its key. The task of a whole state has no frontier.
struct Task {
  const Frontier* frontier;
  Term* term;
  FollowBytes follow_bytes;

  bool operator==(const Task&) const = default;
  size_t hash() const {
    return mix(mix(follow_bytes.lowest << 8 | follow_bytes.highest, frontier), term);
  }
};

// A Split is the result of running a term over a frontier. It covers only non-empty sentences: if
// the term is nullable, the caller must also pass the frontier on to what follows.
struct Split {
  List<const TokenSet*> context_independent;
  List<const Frontier*> context_dependent;
  // After a context-independent token, the rest of the term needs at most this many bytes. It is
  // `unbounded` if that is not known.
  uint32_t peak = 0;
  uint32_t uses = 0;  // see `Masker::reuse`

  size_t memory() const {
    return 224 + (context_independent.capacity() + context_dependent.capacity()) * sizeof(void*);
  }
};

// A Baseline is the split of a relaxed term, with the record of its walk.
struct Baseline : Split {
  BaselineMask mask;

  size_t memory() const {
    return Split::memory() + mask.accepted.size() * sizeof(NodeRange) +
           mask.exits.size() * sizeof(uint32_t);
  }
};

class SplitCache : Cache {
 public:
  // A Table maps tasks to results, whose addresses stay valid until the next step.
  template <class Result>
  class Table {
   public:
    explicit Table(Store& store) : store_(store) {}

    Result* find(const Task& task) {
      Key key(task);
      const auto& index = index_.of(task.term->serial);
      auto known = index.find(&key);
      if (known == index.end()) return nullptr;
      known->first->use = Use::repeated;
      return &static_cast<Entry*>(known->first)->result;
    }

    Result* add(const Task& task, Result result) {
      store_.charge(result.memory());
      Entry& entry = entries_.emplace_back(Entry{Key(task), std::move(result)});
      index(entry);
      return &entry.result;
    }

   private:
    friend class SplitCache;

    // Use says what has happened to an entry since the last collection. `refused` marks one that
    // the current collection will drop.
    enum class Use : uint8_t { none, added, repeated, refused };

    struct Key {
      explicit Key(const Task& task) : task(task), hash(static_cast<uint32_t>(task.hash())) {}
      bool same_content(const Key& other) const { return task == other.task; }

      Task task;
      uint32_t hash;
      Use use = Use::added;
    };

    struct Entry : Key {
      Result result;
    };

    void index(Entry& entry) { index_.of(entry.task.term->serial).try_emplace(&entry); }

    Store& store_;
    std::list<Entry, Pool<Entry>> entries_;
    Generations<InternTable<Key>> index_;
  };

  SplitCache(Store& store, const Trie& trie)
      : Cache(store), frontiers(store, trie), masks(store), splits(store), baselines(store) {}

  const TokenSet* keep(TokenSet set) {
    store_.charge(set.memory());
    return &sets_.emplace_back(std::move(set));
  }

  Frontiers frontiers;
  Table<Split> masks, splits;
  Table<Baseline> baselines;

 private:
  void offer(bool only_proven) override;
  void drop() override;
  template <class Result>
  void offer(Table<Result>& table, bool only_proven);
  template <class Result>
  void drop(Table<Result>& table);
  size_t reach(const Task& task, const Split& split);

  std::list<TokenSet, Pool<TokenSet>> sets_;
  Set<const void*> reached_;  // the sets and frontiers of the entries that a collection keeps
};

}  // namespace cfg
