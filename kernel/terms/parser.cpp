#include "terms/parser.hpp"

#include <algorithm>

#include "terms/machine.hpp"

namespace cfg {

constexpr int max_filter_depth = 200;

// Pushes on `branches_` the wanted parts of `state` that can read the next symbol. Grammars have
// no left recursion by now, so in order of rank a term is opened after all of its callers.
template <class Wanted>
void Parser::expand(Term* state, Wanted wanted, bool keep_lists) {
  ++visit_;
  queue_.clear();
  waiting_.clear();
  auto enqueue = [&](Term* term, Term* rest) {
    if (std::exchange(term->visit, visit_) != visit_) {
      term->waiting = unbounded;
      queue_.emplace_back(term->rank, term);
      std::ranges::push_heap(queue_);
    }
    waiting_.push_back({rest, term->waiting});
    term->waiting = static_cast<uint32_t>(waiting_.size() - 1);
  };

  if (wanted(state)) enqueue(state, terms_.empty());
  while (!queue_.empty()) {
    std::ranges::pop_heap(queue_);
    Term* term = queue_.back().second;
    queue_.pop_back();
    store_.meter.spend(8 + term->options.size());
    Term* rest = merge_waiting(term);

    switch (term->kind) {
      case Kind::concat:
        if (wanted(term->left)) enqueue(term->left, terms_.concat(term->right, rest));
        if (term->left->nullable() && wanted(term->right)) enqueue(term->right, rest);
        break;
      case Kind::choice:
        if (keep_lists && term->enumerated) {
          branches_.push_back({term, rest});
          break;
        }
        for (Term* option : term->options)
          if (wanted(option)) enqueue(option, rest);
        break;
      case Kind::repeat:
        enqueue(term->left, terms_.concat(term->is_star() ? term : terms_.after_one(term), rest));
        break;
      case Kind::call:
      case Kind::character:
      case Kind::nonempty:
        enqueue(term->left, rest);
        break;
      default:
        branches_.push_back({term, rest});
    }
  }
}

Term* Parser::merge_waiting(const Term* term) {
  rests_.clear();
  for (uint32_t i = term->waiting; i != unbounded; i = waiting_[i].next)
    if (rests_.empty() || rests_.back() != waiting_[i].rest) rests_.push_back(waiting_[i].rest);
  return terms_.choice(rests_);
}

Term* Parser::derive(Term* state, uint8_t byte) {
  ByteSet alike = state->first;
  Term* next;
  if (state->kind == Kind::machine) {
    next = state->machine->step(terms_, *state, byte);
    alike = ByteSet::range(byte, byte);
  } else {
    next = state->is_filter() ? derive_filter(state, byte, alike)
                              : derive_branches(state, byte, alike);
  }
  // Most states are met by one byte only, and a row can be ten times the size of its term.
  if (!state->row && !state->lone) {
    state->row_begin = byte;
    return state->lone = next;
  }
  if (!state->row) store_.add_row(state);
  alike.for_each([&](uint8_t other) { state->row[other - state->row_begin] = next; });
  return next;
}

Term* Parser::derive_filter(Term* state, uint8_t byte, ByteSet& alike) {
  if (++depth_ > max_filter_depth)
    throw LimitExceeded(nullptr, "intersections and differences are nested over 200 deep");
  Term* left = step(state->left, byte);
  Term* right = step(state->right, byte);
  alike &= bytes_like(state->left, byte) & bytes_like(state->right, byte);
  Term* next = filters_.make(state->kind, left, right);
  --depth_;
  return next;
}

Term* Parser::derive_branches(Term* state, uint8_t byte, ByteSet& alike) {
  // Bytes that pass and fail the same tests have the same derivative.
  auto wanted = [&](const Term* term) {
    bool reads = term->first.contains(byte);
    alike &= reads ? term->first : ~term->first;
    return reads;
  };
  // A list of strings moves as one frame, so that its steps and masks serve in every context.
  size_t begin = branches_.size();
  expand(state, wanted, /*keep_lists=*/!state->enumerated);

  for (size_t i = begin; i < branches_.size(); ++i) {
    auto [reader, rest] = branches_[i];
    if (reader->kind == Kind::bytes) continue;
    rest = terms_.concat(step(reader, byte), rest);
    branches_[i].rest = rest;
    alike &= bytes_like(reader, byte);
  }
  rests_.clear();
  for (size_t i = begin; i < branches_.size(); ++i) rests_.push_back(branches_[i].rest);
  branches_.resize(begin);
  return terms_.choice(rests_);
}

// The bytes known to lead where `byte` did.
ByteSet Parser::bytes_like(const Term* state, uint8_t byte) const {
  if (!state->first.contains(byte)) return ~state->first;
  if (!state->row) return ByteSet::range(byte, byte);
  store_.meter.spend(state->first.size() / 2);
  ByteSet alike;
  Term* next = state->row[byte - state->row_begin];
  state->first.for_each([&](uint8_t other) {
    if (state->row[other - state->row_begin] == next) alike.add(other);
  });
  return alike;
}

void Parser::find_loops(Term* state) {
  static const auto spellings = utf8::spellings({{0, 0x10FFFF}});
  if (state->loops_known) return;
  ByteSet firsts;
  for (const auto& sequence : spellings) firsts |= firsts_that_lead_to(state, sequence, state);
  state->loops = classes_within(firsts);
  state->loops_known = true;
}

// The bytes of `sequence[0]` after which each way through the rest of the sequence ends at `to`.
ByteSet Parser::firsts_that_lead_to(Term* from, std::span<const ByteSet> sequence, Term* to) {
  const auto rest = sequence.subspan(1);
  ByteSet firsts;
  Term* last = nullptr;
  bool leads = false;
  (sequence[0] & from->first).for_each([&](uint8_t byte) {
    Term* next = step(from, byte);
    if (std::exchange(last, next) != next)
      leads = rest.empty() ? next == to : firsts_that_lead_to(next, rest, to) == rest[0];
    if (leads) firsts.add(byte);
  });
  return firsts;
}

std::vector<Parser::Branch> Parser::token_branches(Term* state) {
  branches_.clear();
  expand(state, [](const Term* term) { return term->opens_with_token; }, /*keep_lists=*/false);
  return std::exchange(branches_, {});
}

}  // namespace cfg
