#include "terms/parser.hpp"

#include <algorithm>

#include "terms/lazy_automaton.hpp"
#include "terms/parametric_rules.hpp"

namespace cfg {

namespace {

constexpr int max_depth = 200;

bool starts_with_literal(const Term* term) {
  return term->kind == Kind::concat && term->left->kind == Kind::bytes;
}

}  // namespace

// Pushes onto `branches_` the subterms of `state` that can read the next symbol, each with its
// continuation. It descends only into subterms for which `wanted` is true. This corresponds to the
// prediction step of an Earley parser.
//
// A subterm can be reached from several callers, each with its own continuation. The compiler has
// removed left recursion, so the leading subterms form an acyclic graph, and taking them by
// descending rank expands each one after all of its callers. Their continuations are then merged
// into one choice: `x a | x b` becomes `x (a | b)`, as stacks merge in a GLR parser.
template <class Wanted>
void Parser::expand(Term* state, Wanted wanted, bool keep_string_lists) {
  ++visit_;
  queue_.clear();
  callers_.clear();
  auto enqueue = [&](Term* term, Term* continuation) {
    if (std::exchange(term->visit, visit_) != visit_) {
      term->first_caller = unbounded;
      queue_.emplace_back(term->rank, term);
      std::ranges::push_heap(queue_);
    }
    callers_.push_back({continuation, term->first_caller});
    term->first_caller = static_cast<uint32_t>(callers_.size() - 1);
  };

  if (wanted(state)) enqueue(state, terms_.empty());
  while (!queue_.empty()) {
    std::ranges::pop_heap(queue_);
    Term* term = queue_.back().second;
    queue_.pop_back();
    store_.meter.spend(8 + term->options.size());
    Term* continuation = merge_continuations(term);

    switch (term->kind) {
      case Kind::concat:
        if (wanted(term->left)) enqueue(term->left, terms_.concat(term->right, continuation));
        if (term->left->nullable() && wanted(term->right)) enqueue(term->right, continuation);
        break;
      case Kind::choice:
        if (keep_string_lists && term->is_string_list) {
          branches_.push_back({term, continuation});
          break;
        }
        for (Term* option : term->options)
          if (wanted(option)) enqueue(option, continuation);
        break;
      case Kind::repeat:
        enqueue(term->left, terms_.concat(term->is_star() ? term : terms_.after_one_iteration(term),
                                          continuation));
        break;
      case Kind::call:
      case Kind::capture:
      case Kind::character:
      case Kind::nonempty:
        enqueue(term->left, continuation);
        break;
      default:
        branches_.push_back({term, continuation});
    }
  }
}

Term* Parser::merge_continuations(const Term* term) {
  continuations_.clear();
  for (uint32_t i = term->first_caller; i != unbounded; i = callers_[i].next)
    if (continuations_.empty() || continuations_.back() != callers_[i].continuation)
      continuations_.push_back(callers_[i].continuation);
  return terms_.choice(continuations_);
}

Term* Parser::step_into(Term* state, std::string_view& text) {
  const uint8_t byte = static_cast<uint8_t>(text[0]);
  auto reads_next_byte = [&](const Term* term) {
    return !text.empty() && starts_with_literal(term) &&
           term->first.contains(static_cast<uint8_t>(text[0]));
  };
  if (state->kind != Kind::concat || !state->first.contains(byte) ||
      state->transitions.find(byte) || !reads_next_byte(state->left)) {
    text.remove_prefix(1);
    return step(state, byte);
  }
  Term* rest = state->left;
  for (; reads_next_byte(rest); text.remove_prefix(1)) rest = rest->right;
  return terms_.concat(rest, state->right);
}

// Computes a derivative that is not memoized yet, and records it for all equivalent bytes.
Term* Parser::derive(Term* state, uint8_t byte) {
  // The first derivative is recorded for its own byte alone.
  ByteSet byte_class = state->transitions.empty() ? ByteSet() : state->first;
  Term* next;
  if (state->kind == Kind::automaton || state->is_parametric()) {
    next = state->automaton() ? state->automaton()->step(terms_, *state, byte)
                              : derive_parametric(state, byte);
    byte_class = ByteSet::range(byte, byte);
  } else if (starts_with_literal(state)) {
    next = state->right;
  } else {
    next = state->is_boolean_op() ? derive_boolean_op(state, byte, byte_class)
                                  : derive_branches(state, byte, byte_class);
  }
  store_.add_transition(state, byte, byte_class, next);
  return next;
}

List<Term*> Parser::unfold(Term* term, const ByteSet& bytes) {
  return term->kind == Kind::block ? term->right->rules()->unfold(*term, bytes)
                                   : unordered_.unfold(term, bytes);
}

Term* Parser::derive_parametric(Term* state, uint8_t byte) {
  if (++depth_ > max_depth) throw LimitExceeded(nullptr, "unique items are nested too deeply");
  List<Term*> options = unfold(state, ByteSet::range(byte, byte));
  for (Term*& option : options) option = step(option, byte);
  --depth_;
  return terms_.choice(options);
}

Term* Parser::derive_boolean_op(Term* state, uint8_t byte, ByteSet& byte_class) {
  if (++depth_ > max_depth)
    throw LimitExceeded(nullptr, "intersections and differences are nested over 200 deep");
  Term* left = step(state->left, byte);
  Term* right = step(state->right, byte);
  keep_equivalent(byte_class, state->left, byte);
  keep_equivalent(byte_class, state->right, byte);
  Term* next = boolean_ops_.make(state->kind, left, right);
  --depth_;
  return next;
}

Term* Parser::derive_branches(Term* state, uint8_t byte, ByteSet& byte_class) {
  // Two bytes have the same derivative if they are in the same `first` sets among those tested.
  auto wanted = [&](const Term* term) {
    bool reads = term->first.contains(byte);
    byte_class &= reads ? term->first : ~term->first;
    return reads;
  };
  // A list of strings stays one stack frame, so that its derivatives and masks are reused in every
  // context.
  size_t begin = branches_.size();
  expand(state, wanted, /*keep_string_lists=*/!state->is_string_list);

  for (size_t i = begin; i < branches_.size(); ++i) {
    auto [head, continuation] = branches_[i];
    if (head->kind == Kind::bytes) continue;
    continuation = terms_.concat(step(head, byte), continuation);
    branches_[i].continuation = continuation;
    keep_equivalent(byte_class, head, byte);
  }
  continuations_.clear();
  for (size_t i = begin; i < branches_.size(); ++i)
    continuations_.push_back(branches_[i].continuation);
  branches_.resize(begin);
  return terms_.choice(continuations_);
}

// Narrows `bytes` to those that are known to lead from `state` to where `byte` does.
void Parser::keep_equivalent(ByteSet& bytes, const Term* state, uint8_t byte) const {
  if (!state->first.contains(byte)) {
    bytes &= ~state->first;
  } else if (!bytes.empty()) {
    store_.meter.spend(bytes.size() / 2);
    bytes = state->transitions.equivalent_bytes(byte, bytes & state->first);
  }
}

void Parser::find_self_loops(Term* state) {
  if (state->self_loops_known) return;
  ByteSet firsts;
  for (const auto& sequence : utf8::all_sequences())
    firsts |= firsts_that_lead_to(state, sequence, state);
  state->self_loops = classes_within(firsts);
  state->self_loops_known = true;
}

// Returns the bytes of `sequence[0]` after which every byte string that matches the rest of
// `sequence` leads to the state `to`.
ByteSet Parser::firsts_that_lead_to(Term* from, std::span<const ByteSet> sequence, Term* to) {
  const auto tail = sequence.subspan(1);
  ByteSet firsts;
  Term* last = nullptr;
  bool leads = false;
  (sequence[0] & from->first).for_each([&](uint8_t byte) {
    Term* next = step(from, byte);
    if (std::exchange(last, next) != next)
      leads = tail.empty() ? next == to : firsts_that_lead_to(next, tail, to) == tail[0];
    if (leads) firsts.add(byte);
  });
  return firsts;
}

std::vector<Parser::Branch> Parser::token_branches(Term* state) {
  branches_.clear();
  expand(
      state, [](const Term* term) { return term->starts_with_token; }, /*keep_string_lists=*/false);
  std::vector<Branch> found;
  for (auto [head, continuation] : std::exchange(branches_, {})) {
    if (!head->is_parametric()) {
      found.push_back({head, continuation});
      continue;
    }
    // A nested block begins with a blank, and a container with its punctuation, so this recursion
    // is shallow.
    for (Term* option : unfold(head, {}))
      for (Branch branch : token_branches(terms_.concat(option, continuation)))
        found.push_back(branch);
  }
  return found;
}

}  // namespace cfg
