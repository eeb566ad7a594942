// A term is a language. Grammars are terms, and so are parser states: the language of what may
// still follow. A state has the shape `choice(concat(frame, state below), ...)`, which makes it a
// graph-structured stack whose nodes are shared by content.
#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <utility>

#include "base/classes.hpp"
#include "base/pool.hpp"

namespace cfg {

inline constexpr uint32_t unbounded = std::numeric_limits<uint32_t>::max();

// As lengths, `unbounded` means "no sentence", and this is that of a `mid_character`.
inline constexpr uint32_t unknown_length = unbounded - 1;

inline uint32_t capped(uint64_t length) {
  return length < unknown_length ? static_cast<uint32_t>(length) : unknown_length - 1;
}

enum class Kind : uint8_t {
  nothing,        // no sentence; every other term has at least one
  empty,          // the empty string
  bytes,          // one byte out of `first`
  character,      // `left`, which spells one character
  token,          // one whole token, out of the grammar's token reference number `min`
  concat,         // `left`, then `right`
  choice,         // any of `options`
  repeat,         // `left`, from `min` to `max` times
  call,           // a recursive rule, whose body is `left`
  nonempty,       // `left` without the empty string
  intersection,   // what both `left` and `right` have
  difference,     // what `left` has and `right` lacks
  machine,        // the state (`min`, `max`, `depth`) of `machine`
  mid_character,  // `left`, after a token reference stopped in UTF-8 state `min`
};

// Whether an intersection or a difference has a sentence. Only living ones leave `Filters`; until
// then, `shortest` may be too small.
enum class Life : uint8_t { unknown, alive, dead };

class Machine;

struct Term {
  // First come the fields that a walk over the vocabulary reads.
  ByteSet first;          // no sentence begins with another byte
  Term** row = nullptr;   // known derivatives, by byte from `row_begin` on
  Term* lone = nullptr;   // the only known one, by `row_begin`, until there is a row
  Stretch sure;           // text that is known to be the start of a sentence
  Classes loops = 0;      // characters that lead back to this term, once `loops_known`
  uint32_t shortest = 0;  // the bytes and references of the shortest sentence
  uint8_t row_begin = 0;
  Kind kind = Kind::nothing;
  bool opens_with_filter = false;  // else each byte of `first` does begin a sentence
  bool opens_with_token = false;   // a sentence can begin with a token reference

  bool recursive = false;   // contains a call
  bool enumerated = false;  // a finite list of strings, with no loop and no wide class
  bool settled = false;     // what depends on the leading parts is known: see `Terms::settle`
  bool loops_known = false;
  bool marked = false;  // for the collector
  Life life = Life::unknown;
  uint32_t rank = 0;    // above that of each leading part
  Classes singles = 0;  // characters that are known to be whole sentences

  Term* left = nullptr;
  Term* right = nullptr;
  uint32_t min = 0;
  uint32_t max = 0;
  List<Term*> options;  // in address order
  std::shared_ptr<const Machine> machine;
  uint32_t depth = 0;

  uint64_t hash = 0;
  uint32_t pins = 0;

  // Scratch space of `Parser::expand`, valid while `visit` is the number of the current call.
  uint32_t waiting = 0;
  uint64_t visit = 0;

  // For a byte of `first`; null if it is not known.
  Term* derivative(uint8_t byte) const {
    return row ? row[byte - row_begin] : byte == row_begin ? lone : nullptr;
  }

  bool nullable() const { return shortest == 0; }
  bool is_star() const { return kind == Kind::repeat && min == 0 && max == unbounded; }
  bool is_counter() const { return kind == Kind::repeat && !is_star(); }
  bool repeats_a_class() const { return kind == Kind::repeat && !recursive && left->singles; }
  bool loops_over(Classes classes) const { return !(classes & ~loops); }
  bool is_filter() const { return kind == Kind::intersection || kind == Kind::difference; }

  // The first part of a concatenation.
  const Term* head() const {
    const Term* part = this;
    while (part->kind == Kind::concat) part = part->left;
    return part;
  }

  bool same_content(const Term& other) const {
    return kind == other.kind && left == other.left && right == other.right && min == other.min &&
           max == other.max && options == other.options && machine == other.machine &&
           depth == other.depth && (kind != Kind::bytes || first == other.first);
  }

  // Visits the parts that can read the first symbol of a sentence.
  template <class Visit>
  void for_each_leading(Visit visit) const {
    if (left) visit(left);
    if (kind == Kind::concat && left->nullable()) visit(right);
    for (Term* option : options) visit(option);
  }
};

// Keeps a term, and all that it refers to, from being collected.
class Pin {
 public:
  explicit Pin(Term* term) : term_(term) { ++term_->pins; }
  Pin(const Pin& other) : Pin(other.term_) {}
  Pin& operator=(Pin other) {
    std::swap(term_, other.term_);
    return *this;
  }
  ~Pin() { --term_->pins; }

  Term* get() const { return term_; }

 private:
  Term* term_;
};

}  // namespace cfg
