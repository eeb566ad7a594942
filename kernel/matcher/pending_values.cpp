#include "matcher/pending_values.hpp"

#include "terms/lazy_automaton.hpp"

namespace cfg {

namespace {

constexpr uint32_t Pending::* fields[] = {&Pending::longer, &Pending::halves, &Pending::texts,
                                          &Pending::numbers, &Pending::gaps};
constexpr uint64_t largest_field = 1 << 16;

// The alternatives of a larger choice are measured in bytes, since counting tokens is slow.
constexpr size_t most_counted_options = 256;
// A repetition with at most this many optional characters is part of a code, and not free text.
constexpr uint32_t longest_code = 4;

bool starts_only_with(const Term* term, std::string_view bytes) {
  ByteSet set;
  set.add(bytes);
  return !term->first.empty() && !term->first.intersects(~set);
}

bool is_gap(const Term* term) { return term->nullable() && starts_only_with(term, " \t\r\n"); }

// Whether the alternatives look like JSON values. Those that all start with a quote, or all with a
// letter, may be the keys of an object instead, of which the optional ones get no room.
bool chooses_a_value(const Term* choice) {
  return starts_only_with(choice, "\"{[-0123456789tfn") && !starts_only_with(choice, "\"") &&
         !starts_only_with(choice, "tfn");
}

}  // namespace

void Pending::add(const Pending& other, uint64_t times) {
  for (auto field : fields)
    this->*field =
        static_cast<uint32_t>(std::min(this->*field + times * other.*field, largest_field));
}

void Pending::raise_to(const Pending& other) {
  for (auto field : fields) this->*field = std::max(this->*field, other.*field);
}

PendingValues::PendingValues(Language& language, CompletionCounter& counter,
                             OrdinaryValues ordinary)
    : Cache(language.engine().store), language_(language), counter_(counter), ordinary_(ordinary) {}

uint32_t PendingValues::half_tokens(const Pending& pending, uint32_t share) const {
  return pending.halves + 2 * (pending.longer + pending.texts * std::min(share, ordinary_.text) +
                               pending.numbers * std::min(share, ordinary_.number));
}

// This is a memoized depth-first search. A term whose parts are not all known pushes those, and is
// computed again after them.
Pending PendingValues::of(Term* term) {
  stack_.clear();
  lookup(term, false);
  while (!stack_.empty()) {
    const Key key = stack_.back();
    const size_t size = stack_.size();
    if (!known_.count(key)) {
      store_.meter.spend(8 + key.first->options.size());
      const Pending pending = compute(key.first, key.second);
      if (stack_.size() > size) continue;
      store_.charge(64);
      known_[key] = pending;
    }
    stack_.pop_back();
  }
  return lookup(term, false);
}

Pending PendingValues::lookup(Term* term, bool in_rule) {
  if (auto known = known_.find({term, in_rule}); known != known_.end()) return known->second;
  stack_.emplace_back(term, in_rule);
  return {};
}

Pending PendingValues::compute(Term* term, bool in_rule) {
  if (is_gap(term)) return {.gaps = 1};
  switch (term->kind) {
    // The shortest completion may have merged such characters, and digits merge more than letters.
    case Kind::bytes:
    case Kind::character:
      return {.halves = term->first.size() > 10 ? 2u : term->first.size() > 1};
    case Kind::concat: {
      Pending pending = lookup(term->left, in_rule);
      pending.add(lookup(term->right, in_rule));
      return pending;
    }
    case Kind::choice:
      return of_choice(term, in_rule);
    case Kind::repeat:
      return of_repeat(term, in_rule);
    case Kind::automaton:
      if (!term->automaton()->is_list()) return {.texts = 1};
      return {.halves = 2 * term->automaton()->longest(*term)};
    case Kind::unordered:
      return of_container(term, in_rule);
    case Kind::member_range:
      return of_member_range(term, in_rule);
    case Kind::call:
      return in_rule ? Pending{} : lookup(term->left, true);
    default:
      return term->left ? lookup(term->left, in_rule) : Pending{};
  }
}

Pending PendingValues::of_repeat(const Term* repeat, bool in_rule) {
  Pending pending;
  if (repeat->min) pending.add(lookup(repeat->left, in_rule), repeat->min);
  if (!repeat->repeats_a_class() && repeat->left->kind != Kind::token) return pending;
  if (const uint32_t optional = repeat->max - repeat->min; optional <= longest_code)
    pending.add({.halves = 2}, optional);
  else if (starts_only_with(repeat, "0123456789."))
    pending.add({.numbers = 1});
  else
    pending.add({.texts = 1});
  return pending;
}

Pending PendingValues::of_choice(Term* choice, bool in_rule) {
  const bool is_finite = choice->is_string_list && !choice->nullable();
  if (is_finite && choice->options.size() > most_counted_options)
    return {.halves = 2 * capped(choice->ceiling) - 2 * choice->shortest};
  const bool takes_any = is_finite || (!choice->nullable() && chooses_a_value(choice));

  Pending most;
  for (Term* option : choice->options) {
    // An escape is only a longer way to write a character.
    const bool is_wanted = takes_any && !starts_only_with(option, "\\");
    if (!is_wanted && option->shortest > choice->shortest) continue;
    Pending pending = lookup(option, in_rule);
    if (is_wanted) {
      const uint32_t tokens = tokens_beyond(option, choice);
      pending.add(is_finite ? Pending{.longer = 1} : Pending{.halves = 2}, tokens);
    }
    // Only one of the values will be written, so their needs do not add up.
    const uint32_t gaps = std::max(most.gaps, pending.gaps);
    if (!takes_any)
      most.raise_to(pending);
    else if (half_tokens(pending) > half_tokens(most))
      most = pending;
    most.gaps = gaps;
  }
  // Alternatives of equal length are values too, and their tokens may merge differently.
  if (takes_any && !choice->first.contains('\\')) most.raise_to({.halves = 1});
  // A number with bounds is a choice of many numerals, of which the longest are not ordinary.
  if (most.numbers && starts_only_with(choice, "-0123456789")) return {.numbers = 1};
  return most;
}

Pending PendingValues::of_container(const Term* state, bool in_rule) {
  const MemberTable& table = *state->right->table();
  const Layout& layout = table.layout();
  const Progress progress = table.progress(state->bits, state->min);
  store_.meter.spend(layout.slots.size());
  Pending pending;
  for (uint32_t slot = 0; slot < layout.slots.size(); ++slot) {
    if (!layout.slots[slot].required || !table.is_free(progress, slot)) continue;
    Pending value;
    for (const Option& option : layout.slots[slot].options)
      value.raise_to(lookup(option.rest, in_rule));
    pending.add(value);
    pending.add(lookup(layout.separator, in_rule));
  }
  return pending;
}

// If no required member is in the range, the model must take an optional one, so each gets room.
Pending PendingValues::of_member_range(const Term* range, bool in_rule) {
  const MemberTable& table = *range->right->right->table();
  const Progress progress = table.progress(range->right->bits, range->right->min);
  store_.meter.spend(range->max - range->min);
  Pending pending = lookup(range->right, in_rule), optional;
  Progress after;
  for (const auto& entry : table.entries().first(range->max).subspan(range->min)) {
    if (table.write(progress, entry, after) == MemberTable::impossible) continue;
    if (table.layout().slots[entry.slot].required) return pending;
    optional.raise_to(lookup(entry.option->rest, in_rule));
  }
  pending.add(optional);
  return pending;
}

// Returns how many more tokens the shortest sentence of `option` takes than that of `choice`.
uint32_t PendingValues::tokens_beyond(Term* option, Term* choice) {
  auto tokens = [&](Term* term) {
    return language_.may_reach_dead_end() ? term->shortest : counter_.count({term, false});
  };
  const uint32_t own = tokens(option);
  return own - std::min(own, tokens(choice));
}

void PendingValues::drop() { known_ = {}; }

}  // namespace cfg
