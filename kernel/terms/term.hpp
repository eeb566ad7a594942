// A term is an expression that denotes a language: a set of byte strings, called its sentences.
//
// Grammars are terms. So are parser states, where the language is what may still follow. A state
// has the shape `choice(concat(frame, state below), ...)`. Since terms are hash-consed, this is a
// graph-structured stack in which equal nodes are shared.
//
// The leading parts of a term are the direct subterms that can read its first symbol.
#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <utility>

#include "base/char_classes.hpp"
#include "base/pool.hpp"
#include "terms/transitions.hpp"

namespace cfg {

inline constexpr uint32_t unbounded = std::numeric_limits<uint32_t>::max();

// Two lengths are special: `unbounded` means that there is no sentence, and `unknown_length` is the
// length of a `mid_character` term.
inline constexpr uint32_t unknown_length = unbounded - 1;

inline uint32_t capped(uint64_t length) {
  return length < unknown_length ? static_cast<uint32_t>(length) : unknown_length - 1;
}

inline uint32_t saturated(uint64_t length) {
  return length < unknown_length - 1 ? static_cast<uint32_t>(length) : unbounded;
}

enum class Kind : uint8_t {
  nothing,        // the empty language; every other term has a sentence
  empty,          // the empty string
  bytes,          // one byte out of `first`
  character,      // `left`, which matches the UTF-8 bytes of one character
  token,          // one token that matches the grammar's token reference number `min`
  concat,         // `left`, then `right`
  choice,         // any of `options`
  repeat,         // `left`, from `min` to `max` times
  call,           // a recursive rule, whose body is `left`
  nonempty,       // `left` without the empty string
  intersection,   // the sentences of both `left` and `right`
  difference,     // the sentences of `left` that are not in `right`
  automaton,      // the state (`min`, `max`, `depth`) of `automaton`
  mid_character,  // `left`, after a token reference stopped in UTF-8 state `min`
  // These belong to `Unordered`. `bits` and `min` hold the `Progress` of a container. An
  // `unordered` term has a `depth` of 1 if it comes from `Unordered::reduce_orders`.
  table,         // no language: it holds `table`, and keeps the terms in it alive as `options`
  unordered,     // the rest of a container with the table `right`, or if `max` is 1, all of it
  member_range,  // the entries [`min`, `max`) of the state `right`, after `depth` bytes
  capture,       // `left`, after the key of entry `max` of the table `right`
  // These belong to `ParametricRules`.
  holder,  // no language: it holds `rules`, and keeps the terms in them alive as `options`
  block,   // the block `depth` of the holder `right`, at column `min`; its body may begin at `max`
};

// Emptiness records whether an intersection or a difference has a sentence. `BooleanOps` returns
// only terms that do. While it is unknown, `Term::shortest` is only a lower bound.
enum class Emptiness : uint8_t { unknown, nonempty, empty };

class LazyAutomaton;
class MemberTable;
class ParametricRules;

struct Term {
  // The fields that a trie walk reads come first, for cache locality.
  ByteSet first;  // a superset of the bytes that can start a sentence
  Transitions transitions;
  Slice viable_prefixes;       // texts that are known to be prefixes of sentences
  CharClasses self_loops = 0;  // characters that lead back here; see `Parser::find_self_loops`
  // The length of the shortest sentence, in bytes and token references. With a block it may be that
  // of a longer one, but some next byte or token always lowers it.
  uint32_t shortest = 0;
  Kind kind = Kind::nothing;
  bool starts_with_boolean_op = false;  // if false, `first` is exact
  bool starts_with_token = false;       // a sentence can begin with a token reference
  bool starts_with_capture = false;     // one of its leading parts, at any depth, is a capture

  bool recursive = false;       // contains a call, a block or an unordered container
  bool in_container = false;    // contains the state of an unordered container that has begun
  bool is_string_list = false;  // finite, with no repetition and no large character class
  bool finalized = false;       // `Terms::finalize` has set the fields that need the leading parts
  bool self_loops_known = false;
  bool marked = false;  // for the garbage collector
  Emptiness emptiness = Emptiness::unknown;
  // No derivative has a greater `shortest` than this. It is `unbounded` if that is not known. For a
  // list of strings, it is the length of the longest.
  uint32_t ceiling = 0;
  uint32_t rank = 0;                 // greater than the rank of every leading part
  CharClasses one_char_matches = 0;  // characters that are known to be sentences by themselves

  Term* left = nullptr;
  Term* right = nullptr;
  uint32_t min = 0;
  uint32_t max = 0;
  List<Term*> options;                 // sorted by address
  std::shared_ptr<const void> object;  // see `automaton`, `table` and `rules`
  List<uint32_t> bits;
  uint32_t depth = 0;

  uint32_t hash = 0;
  uint32_t pins = 0;
  uint32_t serial = 0;  // terms are numbered as they are made, and again by each collection

  // Scratch space of `Parser::expand`, valid while `visit` is the number of the current call.
  uint32_t first_caller = 0;
  uint64_t visit = 0;

  // Each of these is null for a term of another kind.
  const LazyAutomaton* automaton() const { return object_if<LazyAutomaton>(Kind::automaton); }
  const MemberTable* table() const { return object_if<MemberTable>(Kind::table); }
  ParametricRules* rules() const {
    return const_cast<ParametricRules*>(object_if<ParametricRules>(Kind::holder));
  }

  template <class Object>
  const Object* object_if(Kind owner) const {
    return kind == owner ? static_cast<const Object*>(object.get()) : nullptr;
  }

  bool nullable() const { return shortest == 0; }
  bool is_star() const { return kind == Kind::repeat && min == 0 && max == unbounded; }
  // A counter is a repetition with a lower or an upper bound, such as x{2,5}.
  bool is_counter() const { return kind == Kind::repeat && !is_star(); }
  bool repeats_a_class() const {
    return kind == Kind::repeat && !recursive && left->one_char_matches;
  }
  bool loops_over(CharClasses classes) const { return !(classes & ~self_loops); }
  bool is_boolean_op() const { return kind == Kind::intersection || kind == Kind::difference; }
  // The alternatives of a parametric term are made on demand, by `Parser::unfold`.
  bool is_parametric() const {
    return kind == Kind::unordered || kind == Kind::member_range || kind == Kind::block;
  }
  // A wrapper reads what `left` reads.
  bool is_wrapper() const {
    return kind == Kind::call || kind == Kind::nonempty || kind == Kind::capture;
  }

  // Returns the leftmost factor of a concatenation, or any other term unchanged.
  const Term* head() const {
    const Term* part = this;
    while (part->kind == Kind::concat) part = part->left;
    return part;
  }

  bool same_content(const Term& other) const {
    return kind == other.kind && left == other.left && right == other.right && min == other.min &&
           max == other.max && options == other.options && object == other.object &&
           bits == other.bits && depth == other.depth &&
           (kind != Kind::bytes || first == other.first);
  }

  // Calls `visit` for each leading part.
  template <class Visit>
  void for_each_leading(Visit visit) const {
    if (left) visit(left);
    if (kind == Kind::concat && left->nullable()) visit(right);
    if (kind == Kind::choice)
      for (Term* option : options) visit(option);
  }
};

// A Pin is a root for the garbage collector: it keeps a term and all of its subterms alive.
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
