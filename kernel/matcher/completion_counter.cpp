#include "matcher/completion_counter.hpp"

#include "terms/lazy_automaton.hpp"

namespace cfg {

namespace {

// For a completion of more bytes than this, the number of bytes is used as the count.
constexpr uint32_t longest_counted = 1 << 18;

constexpr size_t entry_size = 64;
constexpr int max_depth = 200;

// From each state, this many trie nodes beside the shortest completion are tried.
constexpr int detour_nodes = 48;

// Whether a term begins with a finite choice that is still open.
bool begins_with_list(const Term* term) {
  const Term* head = term->head();
  if (head->automaton()) return head->automaton()->is_list() && head->max - head->min > 1;
  return head->kind == Kind::choice && head->is_string_list && !head->recursive &&
         !head->nullable();
}

// Returns bytes that may give longer tokens than the shortest completion has, at a `node` of the
// trie. They usually lead back to that completion soon, and so add few states to count.
ByteSet detours(const Term* term, const Trie& trie, uint32_t node, bool is_on_detour) {
  const Term* head = term->head();
  if (begins_with_list(term)) return head->first;
  if (node == 0 || head->is_boolean_op()) return {};
  ByteSet bytes;
  // Some punctuation is a token only together with a line break.
  if (trie.tokens(node, node + 1).empty()) bytes.add('\n');
  if (term->kind != Kind::concat) return bytes & term->first;
  // A value of any type is cheapest as a string, whose quotes join the punctuation around it.
  bytes.add('"');
  // Words are longer tokens than runs of one character. A word that has begun may also supply the
  // last character that a repetition requires.
  const bool ends_word = is_on_detour && head->one_char_matches && !head->nullable();
  if (ends_word || (head->repeats_a_class() && head->min > 1)) bytes |= ByteSet::range('a', 'z');
  return bytes & term->first;
}

// Counting a long text takes much memory, and the caches may be dropped before it is written. The
// counts of a few neighbouring states at regular distances survive that. Few tokens jump over such
// a checkpoint, so the next count stops there.
bool is_checkpoint(State state) {
  return state.term->shortest >= 512 && state.term->shortest % 512 < 16;
}

}  // namespace

CompletionCounter::CompletionCounter(Language& language)
    : Cache(language.engine().store), language_(language) {}

uint32_t CompletionCounter::count(State state) {
  uint32_t direct = count_shortest(state);
  if (direct != unbounded) return direct;
  if (!searched_counts_.count(state)) {
    store_.charge(entry_size);
    searched_counts_.emplace(state, count_by_search(state));
  }
  return searched_counts_[state];
}

uint32_t CompletionCounter::count_with_lookahead(State state) {
  uint32_t least = count(state);
  for (State next : successors(state)) least = std::min(least, capped(uint64_t{count(next)} + 1));
  return least;
}

// The completion that is counted may take any of the shortest alternatives, so the worst one
// counts.
uint32_t CompletionCounter::sum_of_parts(Term* term, int depth) {
  const uint32_t length = term->shortest;
  if (length <= 1 || length > longest_counted || depth > max_depth) return length;
  if (auto known = sums_.find(term); known != sums_.end()) return known->second;

  uint32_t sum = length;
  if (term->is_string_list && !term->recursive) {
    // The count of the whole state may miss a detour that the list has when it stands alone.
    sum = count_shortest({term, false}, /*takes_detours=*/false);
  } else if (term->kind == Kind::concat) {
    sum = sum_of_parts(term->left, depth + 1) + sum_of_parts(term->right, depth + 1);
  } else if (term->kind == Kind::capture) {
    sum = sum_of_parts(term->left, depth + 1);
  } else if (term->kind == Kind::unordered) {
    sum = sum_of_members(term, depth + 1);
  } else if (term->kind == Kind::choice || term->kind == Kind::member_range) {
    Parser& parser = language_.engine().parser;
    sum = 0;
    for (Term* option : term->is_parametric() ? parser.unfold(term, term->first) : term->options)
      if (option->shortest == length) sum = std::max(sum, sum_of_parts(option, depth + 1));
  }
  store_.charge(entry_size);
  return sums_[term] = std::min(sum, length);
}

// If only required members need to come, each saves what its tokens save over its bytes.
uint32_t CompletionCounter::sum_of_members(Term* state, int depth) {
  const MemberTable& table = *state->right->table();
  const std::vector<Slot>& slots = table.layout().slots;
  const Progress progress = table.progress(state->bits, state->min);
  if (table.shortest(progress) != progress.required_length) return state->shortest;

  if (!savings_.count(&table)) {
    std::vector<uint32_t> savings(slots.size(), unbounded);
    for (auto [option, slot, length] : table.entries()) {
      if (!slots[slot].required) continue;
      Terms& terms = language_.engine().terms;
      Term* member = terms.concat(terms.literal(option->literal), option->rest);
      savings[slot] = std::min(savings[slot], member->shortest - sum_of_parts(member, depth));
    }
    store_.charge(entry_size + slots.size() * sizeof(uint32_t));
    savings_[&table] = std::move(savings);
  }
  const std::vector<uint32_t>& savings = savings_[&table];
  store_.meter.spend(slots.size() / 2);
  uint32_t sum = state->shortest;
  for (uint32_t slot = 0; slot < slots.size(); ++slot)
    if (slots[slot].required && table.is_free(progress, slot)) sum -= savings[slot];
  return sum;
}

// This is a memoized depth-first search with an explicit stack. Every token shortens the remaining
// completion, so there are no cycles.
uint32_t CompletionCounter::count_shortest(State start, bool takes_detours) {
  Map<State, uint32_t>& counts = takes_detours ? shortest_counts_ : counts_without_detours_;
  if (auto known = counts.find(start); known != counts.end()) return known->second;

  struct Frame {
    State state;
    std::vector<State> steps;
    uint32_t best;
  };
  std::vector<Frame> stack;
  auto enter = [&](State state) {
    store_.charge(entry_size);
    uint32_t length = state.term->shortest;
    if (length == 0 || length > longest_counted)
      counts[state] = length == unknown_length ? unbounded : length;
    else
      stack.push_back({state, successors_on_shortest(state, takes_detours), unbounded});
  };

  enter(start);
  while (!stack.empty()) {
    auto& [state, steps, best] = stack.back();
    if (steps.empty()) {
      counts[state] = best;
      stack.pop_back();
    } else if (auto known = counts.find(steps.back()); known != counts.end()) {
      if (known->second < best) best = known->second + 1;
      steps.pop_back();
    } else {
      enter(steps.back());
    }
  }
  return counts[start];
}

// The fallback when the shortest completion cannot be tokenized: a breadth-first search for the
// nearest states whose shortest completion can be.
uint32_t CompletionCounter::count_by_search(State start) {
  Set<State> seen{{start, {}}};
  std::vector<State> level{start};
  for (uint32_t depth = 1; !level.empty(); ++depth) {
    uint32_t best = unbounded;
    for (State state : std::exchange(level, {})) {
      for (State next : successors(state)) {
        if (seen.try_emplace(next).second) level.push_back(next);
        best = std::min(best, count_shortest(next));
      }
    }
    if (best != unbounded) return capped(uint64_t{best} + depth);
  }
  return unbounded;
}

// Returns the states after the tokens that are prefixes of the chosen shortest completion or of a
// detour from it, if they are nearer to the end.
std::vector<State> CompletionCounter::successors_on_shortest(State state, bool takes_detours) {
  std::vector<State> steps;
  const std::vector<ReferenceMove> moves = language_.reference_moves(state.term);
  auto keep_if_nearer = [&](State next) {
    if (next.term->shortest < state.term->shortest ||
        (next.term == state.term && next.opening != state.opening))
      steps.push_back(next);
  };
  auto take = [&](uint32_t token) {
    store_.meter.spend(16 + language_.vocabulary().bytes(token).size());
    keep_if_nearer(language_.advance(state, token, moves));
  };

  const Trie& trie = language_.masker(state).trie();
  struct Place {
    uint32_t node;
    Term* term;
    bool is_detour;
    uint32_t most_left;  // the bytes that a token on this path may leave to be written
  };
  int detours_left = takes_detours ? detour_nodes : 0;
  for (List<Place> todo{{0, state.term, false, unbounded}}; !todo.empty();) {
    const Place place = todo.back();
    todo.pop_back();
    store_.meter.spend(16);
    for (uint32_t token : trie.tokens(place.node, place.node + 1)) {
      if (language_.vocabulary().role(token) == Role::end) continue;
      if (place.term->shortest > place.most_left) continue;
      if (!moves.empty())
        take(token);
      else if (language_.allows_as_text(token, place.term))
        keep_if_nearer({place.term, false});
    }
    auto follow = [&](uint8_t byte, bool is_detour, uint32_t most_left) {
      const uint32_t child = trie.child(place.node, byte);
      if (child && (!is_detour || --detours_left >= 0))
        todo.push_back(
            {child, language_.engine().parser.step(place.term, byte), is_detour, most_left});
    };
    // Another value of a list must be one token, but for a closing quote. Otherwise nested lists
    // could lead to exponentially many states.
    uint32_t most_left = place.most_left;
    if (begins_with_list(place.term))
      most_left = std::min(most_left, place.term->shortest - place.term->head()->shortest + 1);
    const int best = next_byte(place.term);
    detours(place.term, trie, place.node, place.is_detour).for_each([&](uint8_t byte) {
      if (byte != best) follow(byte, true, most_left);
    });
    if (best >= 0) follow(static_cast<uint8_t>(best), place.is_detour, place.most_left);
  }

  // A repetition such as [a-z]{20} accepts any letters, and real words are longer tokens than runs
  // of "a". So also try one token of each length.
  if (const Term* loop = state.term->head(); loop->kind == Kind::repeat && loop->min > 1)
    for (uint32_t token : tokens_by_length(trie, loop->left->one_char_matches & ~non_ascii))
      if (language_.vocabulary().bytes(token, state.opening).size() <= loop->min) take(token);

  for (const ReferenceMove& move : moves) {
    const TokenSet& whole = move.outcomes()[utf8::boundary];
    if (!whole.empty() && move.continuation->shortest < state.term->shortest) take(whole.front());
  }
  return steps;
}

std::vector<State> CompletionCounter::successors(State state) {
  std::vector<uint32_t> mask(language_.vocabulary().words());
  language_.fill(state, mask);
  const std::vector<ReferenceMove> moves = language_.reference_moves(state.term);
  Set<State> seen;
  std::vector<State> steps;
  for_each_allowed(mask, [&](uint32_t token) {
    store_.meter.spend(16);
    State next = language_.advance(state, token, moves);
    if (seen.try_emplace(next).second) steps.push_back(next);
  });
  return steps;
}

// Returns the first byte of the chosen shortest sentence, or -1 if there is none. Bytes are tried
// in order starting from the space, because vocabularies have tokens for long runs of spaces but
// not of control codes. Bytes that are not tokens themselves are tried last.
int CompletionCounter::next_byte(Term* term) {
  if (auto known = next_bytes_.find(term); known != next_bytes_.end()) return known->second;
  auto find_in = [&](const ByteSet& bytes) {
    for (int i = 0; i < 256 && !bytes.empty(); ++i) {
      uint8_t byte = static_cast<uint8_t>(' ' + i);
      if (bytes.contains(byte) &&
          language_.engine().parser.step(term, byte)->shortest < term->shortest)
        return int{byte};
    }
    return -1;
  };
  const ByteSet& non_standalone = language_.vocabulary().alphabet().non_standalone;
  int byte = term->nullable() ? -1 : find_in(term->first & ~non_standalone);
  if (byte < 0) byte = find_in(term->first & non_standalone);
  store_.charge(entry_size);
  return next_bytes_[term] = byte;
}

// Returns one token of each length among those that consist only of `classes`.
const std::vector<uint32_t>& CompletionCounter::tokens_by_length(const Trie& trie,
                                                                 CharClasses classes) {
  auto [known, is_new] = tokens_by_length_.try_emplace({&trie, classes});
  std::vector<uint32_t>& found = known.value();
  std::vector<bool> seen(is_new ? trie.height() + 1 : 0);
  for (uint32_t i = 1; is_new && i < trie.size();) {
    if (!(class_of[trie[i].byte] & classes)) {
      i = trie[i].end;
      continue;
    }
    if (auto tokens = trie.tokens(i, i + 1); !tokens.empty() && !seen[trie[i].depth]) {
      seen[trie[i].depth] = true;
      found.push_back(tokens[0]);
    }
    ++i;
  }
  return found;
}

void CompletionCounter::offer(bool only_proven) {
  if (!only_proven) return;
  for (auto [state, count] : shortest_counts_)
    if (is_checkpoint(state) && store_.can_keep_more()) store_.keep(state.term, entry_size);
}

void CompletionCounter::drop() {
  tokens_by_length_ = {};
  for (auto [state, count] : std::exchange(shortest_counts_, {}))
    if (is_checkpoint(state) && state.term->marked) shortest_counts_.emplace(state, count);
  store_.count_held(shortest_counts_.size() * entry_size);
  counts_without_detours_ = {};
  searched_counts_ = {};
  sums_ = {};
  savings_ = {};
  next_bytes_ = {};
}

}  // namespace cfg
