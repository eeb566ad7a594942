// A term is a language. Grammars are terms, and so are parser states: the language of what may
// still follow. A state has the shape `choice(concat(frame, state below), ...)`, which makes it a
// graph-structured stack whose nodes are shared by content.
#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <utility>

#include "base/char_classes.hpp"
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
  automaton,      // the state (`min`, `max`, `depth`) of `automaton`
  mid_character,  // `left`, after a token reference stopped in UTF-8 state `min`
};

// Whether an intersection or a difference has a sentence. Only living ones leave `BooleanOps`;
// until then, `shortest` may be too small.
enum class Emptiness : uint8_t { unknown, nonempty, empty };

class LazyAutomaton;

struct Term {
  // First come the fields that a walk over the vocabulary reads.
  ByteSet first;                 // no sentence begins with another byte
  Term** transitions = nullptr;  // known derivatives, by byte from `transitions_begin` on
  Term* sole_transition =
      nullptr;                 // the only known one, by `transitions_begin`, until there is a row
  Slice viable_prefixes;       // text that is known to be the start of a sentence
  CharClasses self_loops = 0;  // characters that lead back to this term, once `self_loops_known`
  uint32_t shortest = 0;       // the bytes and references of the shortest sentence
  uint8_t transitions_begin = 0;
  Kind kind = Kind::nothing;
  bool starts_with_boolean_op = false;  // else each byte of `first` does begin a sentence
  bool starts_with_token = false;       // a sentence can begin with a token reference

  bool recursive = false;       // contains a call
  bool is_string_list = false;  // a finite list of strings, with no loop and no wide class
  bool finalized = false;       // what depends on the leading parts is known: see `Terms::finalize`
  bool self_loops_known = false;
  bool marked = false;  // for the collector
  Emptiness emptiness = Emptiness::unknown;
  uint32_t rank = 0;                 // above that of each leading part
  CharClasses one_char_matches = 0;  // characters that are known to be whole sentences

  Term* left = nullptr;
  Term* right = nullptr;
  uint32_t min = 0;
  uint32_t max = 0;
  List<Term*> options;  // in address order
  std::shared_ptr<const LazyAutomaton> automaton;
  uint32_t depth = 0;

  uint64_t hash = 0;
  uint32_t pins = 0;

  // Scratch space of `Parser::expand`, valid while `visit` is the number of the current call.
  uint32_t first_caller = 0;
  uint64_t visit = 0;

  // For a byte of `first`; null if it is not known.
  Term* derivative(uint8_t byte) const {
    return transitions                 ? transitions[byte - transitions_begin]
           : byte == transitions_begin ? sole_transition
                                       : nullptr;
  }

  bool nullable() const { return shortest == 0; }
  bool is_star() const { return kind == Kind::repeat && min == 0 && max == unbounded; }
  bool is_counter() const { return kind == Kind::repeat && !is_star(); }
  bool repeats_a_class() const {
    return kind == Kind::repeat && !recursive && left->one_char_matches;
  }
  bool loops_over(CharClasses classes) const { return !(classes & ~self_loops); }
  bool is_boolean_op() const { return kind == Kind::intersection || kind == Kind::difference; }

  // The first part of a concatenation.
  const Term* head() const {
    const Term* part = this;
    while (part->kind == Kind::concat) part = part->left;
    return part;
  }

  bool same_content(const Term& other) const {
    return kind == other.kind && left == other.left && right == other.right && min == other.min &&
           max == other.max && options == other.options && automaton == other.automaton &&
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
