#include "terms/terms.hpp"

#include <algorithm>

namespace cfg {

namespace {

// A byte set larger than this matches too many tokens to count as part of a list of strings.
constexpr int narrow_class = 16;

uint32_t shortest_sentence(const Term& term) {
  switch (term.kind) {
    case Kind::nothing:
      return unbounded;
    case Kind::empty:
      return 0;
    case Kind::bytes:
    case Kind::token:
      return 1;
    case Kind::concat:
      return capped(uint64_t{term.left->shortest} + term.right->shortest);
    case Kind::choice:
      return std::ranges::min(term.options, {}, &Term::shortest)->shortest;
    case Kind::repeat:
      return capped(uint64_t{term.left->shortest} * term.min);
    case Kind::intersection:
      return std::max(term.left->shortest, term.right->shortest);
    case Kind::difference:
      return std::max<uint32_t>(term.left->shortest, term.right->nullable());
    case Kind::automaton:
    case Kind::table:
    case Kind::unordered:
    case Kind::member_range:
    case Kind::holder:
    case Kind::block:
      return term.shortest;
    case Kind::capture:
      return term.left->shortest;
    case Kind::mid_character:
      return unknown_length;
    // This underestimates a `nonempty`, which only occurs at the head of a rule's body.
    default:
      return std::max(term.left->shortest, 1u);
  }
}

uint32_t ceiling_of(const Term& term) {
  const uint64_t left = term.left ? term.left->ceiling : 0;
  switch (term.kind) {
    case Kind::nothing:
    case Kind::empty:
    case Kind::bytes:
    case Kind::token:
      return term.kind == Kind::bytes || term.kind == Kind::token;
    case Kind::character:
      return term.left->ceiling;
    case Kind::concat:
      if (term.is_string_list) return saturated(left + term.right->ceiling);
      return std::max(saturated(left + term.right->shortest), term.right->ceiling);
    case Kind::choice:
      return std::ranges::max(term.options, {}, &Term::ceiling)->ceiling;
    case Kind::repeat:
      return saturated(left + term.shortest);
    // The current iteration is finished, and then more are added until no string is that long.
    case Kind::difference:
      if (!term.left->is_star() || !term.right->is_string_list) return unbounded;
      return saturated(2 * left + term.right->ceiling + 1);
    default:
      return unbounded;
  }
}

// Whether `star` is redundant in front of `term`, as in x* x* = x*.
bool absorbs(const Term* term, const Term* star) {
  auto leads = [&](const Term* t) {
    return t == star || (t->kind == Kind::concat && t->left == star);
  };
  return term->kind == Kind::choice ? std::ranges::all_of(term->options, leads) : leads(term);
}

// A conservative subset test: it returns true only if every sentence of `part` is a sentence of
// `whole`. Both terms have read the same bytes, so if one is at a character boundary, the other is
// too.
bool covers(const Term* whole, const Term* part) {
  if (whole == part) return true;
  if (whole->kind == Kind::choice && !whole->is_string_list)
    return std::ranges::any_of(whole->options, [&](Term* option) { return covers(option, part); });
  return whole->is_star() && (whole->left->one_char_matches == any_character ||
                              (part->kind == Kind::repeat && part->left == whole->left));
}

// Computes `viable_prefixes` and `one_char_matches`. Both are under-approximations: a result that
// is too small only makes a trie walk slower.
void find_viable_prefixes(Term& term) {
  auto offer = [&](Slice slice) {
    if (slice.coverage() > term.viable_prefixes.coverage()) term.viable_prefixes = slice;
  };
  term.for_each_leading([&](const Term* part) {
    offer(part->viable_prefixes);
    bool alone = term.kind == Kind::concat ? part != term.left || term.right->nullable()
                                           : term.kind != Kind::repeat || term.min <= 1;
    if (alone) term.one_char_matches |= part->one_char_matches;
  });
  if (term.kind == Kind::bytes) {
    term.one_char_matches = classes_within(term.first) & ~non_ascii;
  } else if (term.kind == Kind::repeat) {
    offer({term.left->one_char_matches, Slice::at_most(term.max)});
  } else if (term.kind == Kind::concat) {
    offer({term.left->one_char_matches & term.right->viable_prefixes.classes,
           term.right->viable_prefixes.length});
  }
}

}  // namespace

Terms::Terms(Store& store)
    : store_(store),
      nothing_(make(Kind::nothing)),
      empty_(make(Kind::empty)),
      non_ascii_(encodings({{0x80, 0x10FFFF}}, ByteSet::all())) {}

Term* Terms::bytes(const ByteSet& set) {
  if (set.empty()) return nothing();
  Term draft;
  draft.kind = Kind::bytes;
  draft.first = set;
  return make(draft);
}

Term* Terms::literal(std::string_view text) {
  Term* term = empty();
  for (size_t i = text.size(); i-- > 0;) {
    uint8_t byte = static_cast<uint8_t>(text[i]);
    term = concat(bytes(ByteSet::range(byte, byte)), term);
  }
  return term;
}

Term* Terms::character(Term* encodings) {
  if (encodings == nothing() || encodings->kind == Kind::bytes) return encodings;
  ByteSet complete;  // the lead bytes for which every continuation is present
  for (const Term* all : non_ascii_.get()->options)
    for (const Term* option : encodings->options)
      if (option->right == all->right) complete |= option->first & all->first;
  Term* term = make(Kind::character, encodings);
  term->one_char_matches |= classes_within(complete);
  return term;
}

Term* Terms::encodings(const utf8::Ranges& ranges, const ByteSet& usable) {
  std::vector<Term*> options;
  for (const auto& sequence : utf8::byte_sequences(ranges)) {
    Term* term = empty();
    for (size_t i = sequence.size(); i-- > 0;) term = concat(bytes(sequence[i] & usable), term);
    options.push_back(term);
  }
  return choice(options);
}

Term* Terms::token(uint32_t reference) { return make(Kind::token, nullptr, nullptr, reference); }

Term* Terms::concat(Term* left, Term* right) {
  if (left == empty() || right == nothing()) return right;
  if (right == empty() || left == nothing()) return left;
  if (left->is_star() && absorbs(right, left)) return right;
  return make(Kind::concat, left, right);
}

Term* Terms::choice(std::span<Term* const> options) {
  if (options.size() == 1) return options[0];
  List<Term*>& flat = spare_options_;
  flat.clear();
  for (Term* option : options) {
    if (option->kind == Kind::choice)
      flat.insert(flat.end(), option->options.begin(), option->options.end());
    else if (option != nothing())
      flat.push_back(option);
  }
  store_.meter.spend(4 * flat.size());
  std::ranges::sort(flat);
  flat.erase(std::unique(flat.begin(), flat.end()), flat.end());
  if (flat.size() < 2) return flat.empty() ? nothing() : flat[0];

  Term draft;
  draft.kind = Kind::choice;
  draft.options = flat;
  return make(draft);
}

Term* Terms::choice(Term* a, Term* b) {
  Term* options[] = {a, b};
  return choice(options);
}

Term* Terms::repeat(Term* body, uint32_t min, uint32_t max) {
  if (max == 0 || body == empty()) return empty();
  if (body == nothing()) return min == 0 ? empty() : nothing();
  if (body->nullable()) min = 0;
  if (max == 1) return min == 1 || body->nullable() ? body : choice(empty(), body);

  // (x{a,b}){c,d} equals x{ac,bd} if the possible counts have no gaps. The first gap is the widest,
  // so only that one is checked.
  if (body->kind == Kind::repeat) {
    uint64_t iterations = std::max(min, 1u);
    bool endless = max == unbounded || body->max == unbounded;
    uint64_t least = iterations * body->min, most = endless ? unbounded : uint64_t{max} * body->max;
    bool has_gaps = min != max && least + body->min > iterations * body->max + 1;
    if (!has_gaps && least < unbounded && (endless || most < unbounded)) {
      bool from_none = min == 0 && least <= 1;
      Term* merged =
          make(Kind::repeat, body->left, nullptr, from_none ? 0 : static_cast<uint32_t>(least),
               static_cast<uint32_t>(most));
      return min == 0 && !from_none ? choice(empty(), merged) : merged;
    }
  }
  return make(Kind::repeat, body, nullptr, min, max);
}

Term* Terms::after_one_iteration(const Term* term) {
  return repeat(term->left, term->min ? term->min - 1 : 0,
                term->max == unbounded ? unbounded : term->max - 1);
}

Term* Terms::nonempty(Term* term) {
  if (term == empty()) return nothing();
  return term->nullable() ? make(Kind::nonempty, term) : term;
}

Term* Terms::mid_character(Term* term, uint8_t utf8_state) {
  return make(Kind::mid_character, term, nullptr, utf8_state);
}

Term* Terms::boolean_op(Kind kind, Term* left, Term* right) {
  // (a - b) - c becomes a - (b | c), so that deriving a chain of differences needs no recursion.
  if (kind == Kind::difference && left->kind == kind)
    right = choice(left->right, right), left = left->left;
  bool both_nullable = left->nullable() && right->nullable();
  bool disjoint_first = !left->first.intersects(right->first);
  if (kind == Kind::intersection) {
    if (disjoint_first) return both_nullable ? empty() : nothing();
    if (covers(right, left)) return left;
    if (covers(left, right)) return right;
    if (left->is_counter() && !right->is_counter())
      std::swap(left, right);  // `BaselineMask` expects a counter to be the right operand.
  } else {
    if (covers(right, left)) return nothing();
    // Resolving a capture can add a separator to the first bytes of `left`.
    const bool may_meet = left->starts_with_capture && right->first.contains(',');
    if (disjoint_first && !both_nullable && !may_meet) return left;
  }
  return make(kind, left, right);
}

Term* Terms::automaton(std::shared_ptr<const LazyAutomaton> automaton,
                       const AutomatonState& state) {
  if (state.first.empty()) return state.shortest == 0 ? empty() : nothing();
  Term draft;
  draft.kind = Kind::automaton;
  draft.object = std::move(automaton);
  draft.min = state.min;
  draft.max = state.max;
  draft.depth = state.depth;
  draft.first = state.first;
  draft.shortest = state.shortest;
  return make(draft);
}

Term* Terms::table(std::shared_ptr<const MemberTable> table, List<Term*> parts) {
  Term draft;
  draft.kind = Kind::table;
  draft.object = std::move(table);
  draft.options = std::move(parts);
  draft.recursive = true;
  return make(draft);
}

Term* Terms::holder(std::shared_ptr<ParametricRules> rules, List<Term*> parts) {
  Term draft;
  draft.kind = Kind::holder;
  draft.object = std::move(rules);
  draft.options = std::move(parts);
  draft.recursive = true;
  return make(draft);
}

Term* Terms::call(uint32_t shortest) {
  Term* term = store_.allocate();
  term->kind = Kind::call;
  term->shortest = shortest;
  term->ceiling = unbounded;
  term->recursive = true;
  unfinalized_.push_back(term);
  return term;
}

void Terms::finalize(Term* term) {
  term->starts_with_token |= term->kind == Kind::token;
  term->starts_with_boolean_op |= term->is_boolean_op();
  term->starts_with_capture = term->kind == Kind::capture;
  term->for_each_leading([&](const Term* part) {
    term->starts_with_boolean_op |= part->starts_with_boolean_op;
    if (term->kind != Kind::mid_character) term->first |= part->first;
    term->starts_with_token |= part->starts_with_token;
    term->starts_with_capture |= part->starts_with_capture;
    term->rank = std::max(term->rank, part->rank + 1);
  });
  if (term->kind == Kind::intersection) term->first &= term->right->first;
  if (!term->is_boolean_op() && term->kind != Kind::mid_character) find_viable_prefixes(*term);
  term->finalized = true;
}

Term* Terms::make(Kind kind, Term* left, Term* right, uint32_t min, uint32_t max) {
  Term draft;
  draft.kind = kind;
  draft.left = left;
  draft.right = right;
  draft.min = min;
  draft.max = max;
  return make(draft);
}

Term* Terms::make(Term& draft) {
  auto [term, is_new] = store_.intern(draft);
  if (!is_new) return term;

  term->shortest = shortest_sentence(*term);
  term->is_string_list = term->kind == Kind::bytes
                             ? term->first.size() <= narrow_class
                             : term->kind != Kind::repeat && term->kind != Kind::automaton &&
                                   term->kind != Kind::table && term->kind != Kind::holder;
  auto inherit = [term = term](const Term* part) {
    term->recursive |= part->recursive;
    term->in_container |= part->in_container;
    term->is_string_list &= part->is_string_list;
  };
  if (term->left) inherit(term->left);
  if (term->right) inherit(term->right);
  if (term->kind == Kind::choice)
    for (const Term* option : term->options) inherit(option);
  term->ceiling = ceiling_of(*term);

  bool ready = true;
  term->for_each_leading([&](const Term* part) { ready &= part->finalized; });
  if (ready)
    finalize(term);
  else
    unfinalized_.push_back(term);
  return term;
}

}  // namespace cfg
