// A MemberTable describes the members of an unordered container, such as the properties of a JSON
// object or the items of a set, and finds the fewest bytes that complete a partly written one.
//
// A container is its opening, members with a separator between them, and its closing. Each member
// fills a slot, and no slot is filled twice.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/work_meter.hpp"
#include "terms/term.hpp"

namespace cfg {

// An Option is one way to fill a slot: the slot's key if it has one, `literal`, and then `rest`.
struct Option {
  std::string literal;
  std::vector<uint32_t> satisfies;  // clause numbers
  Term* rest = nullptr;
};

struct Slot {
  std::vector<Option> options;
  bool required = false;
  // A slot with a positive order cannot come before one with a lower positive order.
  uint32_t order = 0;
  std::vector<uint32_t> absence_satisfies;  // the clauses that hold if the slot stays empty
  // An open slot takes any key out of a language, and is opened again for the keys that have not
  // come yet. Its spare slots each take one key that was split off from it; see `Unordered`.
  bool is_open = false;
  Term* key = nullptr;  // set for an open slot and for a spare one
  uint32_t source = 0;  // the open slot that `key` comes from
};

// A Layout is a container as the grammar states it. In a `Program`, its terms are still null.
struct Layout {
  std::vector<Slot> slots;
  uint32_t min = 0;  // the bounds on the number of members
  uint32_t max = unbounded;
  uint32_t clauses = 0;  // the number of conditions that some member or absence must satisfy
  // If false, the keys of an open slot may repeat. A member that satisfies a clause is then the
  // last of its slot, so that no later one can replace its value.
  bool distinct = true;
  bool is_set = false;       // whether the keys are items, which a separator follows directly
  bool is_compared = false;  // whether it is an object inside an item of a set
  bool is_python = false;    // whether keys may have Python's quotes and words as well as JSON's
  // If there are delimiters, keys are bare: each is all the text between two of these bytes or
  // token references, and has no other spelling.
  ByteSet delimiters{};
  // Whether a key can contain this container. It then has no spare slots, since finding the
  // shortest key would need the spare slots themselves.
  bool holds_itself = false;
  uint64_t container = 0;  // a number that all the layouts of one container share
  Term* opening = nullptr;
  Term* separator = nullptr;
  Term* closing = nullptr;

  // Calls `visit` with a reference to each term, in the order of the parts of a program's node.
  template <class Visit>
  void for_each_term(Visit visit) {
    visit(opening), visit(separator), visit(closing);
    for (Slot& slot : slots) {
      if (slot.is_open || slot.key) visit(slot.key);
      for (Option& option : slot.options) visit(option.rest);
    }
  }
};

// Progress says how far a container has been written.
struct Progress {
  List<uint32_t> bits;  // a bit for each unsatisfied clause, and then one for each free slot
  uint32_t count = 0;   // the members so far; it stops rising once more make no difference
  // These two follow from `bits`: the free slots that are required, and their least total length.
  uint32_t required = 0;
  uint64_t required_length = 0;
};

class MemberTable {
 public:
  static constexpr uint64_t impossible = uint64_t{1} << 60;

  // An Entry is an option that has a sentence.
  struct Entry {
    const Option* option;
    uint32_t slot;
    uint64_t length;  // of its shortest member, with a separator
  };

  MemberTable(Layout layout, WorkMeter& meter);
  MemberTable(const MemberTable&) = delete;

  const Layout& layout() const { return layout_; }
  std::span<const Entry> entries() const { return entries_; }  // sorted by literal
  uint64_t separator_length() const { return separator_length_; }
  size_t memory() const { return 256 + 160 * (layout_.slots.size() + entries_.size()); }

  Progress start() const;
  // Makes the progress of these bits and this count.
  Progress progress(List<uint32_t> bits, uint32_t count) const;

  bool is_free(const Progress& progress, uint32_t slot) const;
  // Frees a slot that is optional. It may be one that a larger table adds.
  void free(Progress& progress, uint32_t slot) const;

  // Sets `after` to the progress after one more member, and returns `shortest(after)`. The result
  // is `impossible` if the member cannot come next.
  uint64_t write(const Progress& before, const Entry& entry, Progress& after) const;

  // Returns the least total length of the members that must still come, or `impossible`.
  uint64_t shortest(const Progress& progress) const;

  // Returns how many different keys an open slot and its spares must offer, so that the table
  // allows every next member that it would allow with all of the slot's keys.
  uint32_t keys_needed(const Progress& progress, uint32_t slot) const;

 private:
  bool repeats(uint32_t slot) const { return layout_.slots[slot].is_open && !layout_.distinct; }
  void leave_empty(Progress& progress, uint32_t slot) const;
  void fill(Progress& progress, const Entry& entry) const;
  uint32_t shortfall(const Progress& progress) const;
  uint64_t shortest_without_clauses(const Progress& progress) const;
  uint64_t search(const Progress& progress) const;

  Layout layout_;
  WorkMeter& meter_;
  uint64_t separator_length_;
  std::vector<Entry> entries_;
  std::vector<uint64_t> lengths_;     // the least length of each slot
  std::vector<uint32_t> by_length_;   // the optional slots that have an entry, shortest first
  std::vector<uint32_t> last_slots_;  // for each clause, one past the last slot that satisfies it

  // A Decider is a slot that can satisfy a clause.
  struct Decider {
    uint32_t slot;
    std::vector<uint32_t> clauses;
    std::vector<const Entry*> entries;
  };
  std::vector<Decider> deciders_;
};

}  // namespace cfg
