#include "matcher/dead_end_checker.hpp"

namespace cfg {

constexpr int max_free_slots = 8;

DeadEndChecker::DeadEndChecker(Engine& engine, std::vector<std::string_view> tokens,
                               std::vector<TokenReference>& references)
    : Cache(engine.store), engine_(engine), references_(references), edges_(utf8::state_count) {
  // A token that is a concatenation of shorter tokens adds no text to the language. Leaving such
  // tokens out keeps the NFA small.
  for (std::string_view token : tokens)
    if (token.size() == 1) single_bytes_.add(static_cast<uint8_t>(token[0]));
  single_bytes_.for_each([&](uint8_t byte) { edges_[0].push_back({byte, utf8::boundary}); });
  std::erase_if(tokens, [&](std::string_view token) {
    return std::ranges::all_of(token, [&](uint8_t byte) { return single_bytes_.contains(byte); });
  });
  std::ranges::sort(tokens, {}, &std::string_view::size);
  for (std::string_view token : tokens)
    if (!can_tokenize(token)) add_token(token);
}

bool DeadEndChecker::can_tokenize(std::string_view text) const {
  std::vector<NfaState> nfa_states{utf8::boundary}, next;
  for (uint8_t byte : text) {
    next.clear();
    for (NfaState nfa_state : nfa_states)
      for (Edge edge : edges_[nfa_state])
        if (edge.byte == byte && !std::ranges::count(next, edge.target))
          next.push_back(edge.target);
    nfa_states.swap(next);
  }
  return std::ranges::count(nfa_states, utf8::boundary);
}

void DeadEndChecker::add_token(std::string_view token) {
  NfaState nfa_state = utf8::boundary;
  for (uint8_t byte : token.substr(0, token.size() - 1)) {
    auto inward = std::ranges::find_if(edges_[nfa_state], [&](Edge edge) {
      return edge.byte == byte && edge.target != utf8::boundary;
    });
    if (inward != edges_[nfa_state].end()) {
      nfa_state = inward->target;
    } else {
      edges_[nfa_state].push_back({byte, static_cast<NfaState>(edges_.size())});
      nfa_state = static_cast<NfaState>(edges_.size());
      edges_.emplace_back();
    }
  }
  edges_[nfa_state].push_back({static_cast<uint8_t>(token.back()), utf8::boundary});
}

bool DeadEndChecker::can_finish(Term* state, uint8_t utf8_state) {
  const Goal* wanted = goal(state, utf8_state);
  while (!unexpanded_.empty() || !agenda_.empty()) {
    store_.meter.spend(16);
    if (agenda_.empty()) {
      Goal* next = unexpanded_.back();
      unexpanded_.pop_back();
      expand(next);
      continue;
    }
    auto [consumer, end] = agenda_.back();
    agenda_.pop_back();
    if (consumer.then)
      add_consumer(consumer.then, end, {nullptr, consumer.goal});
    else
      add_end(consumer.goal, end);
  }
  return std::ranges::count(wanted->ends, utf8::boundary);
}

void DeadEndChecker::fill(Term* state, const Trie& trie, Bitmask mask, size_t words) {
  auto known = known_masks_.find({state, &trie});
  if (known == known_masks_.end()) {
    std::vector<uint32_t> allowed;
    std::vector<Term*> path(trie.height() + 1, state);
    for (uint32_t node = 0; node < trie.size();) {
      uint32_t depth = trie[node].depth;
      if (depth) path[depth] = engine_.parser.step(path[depth - 1], trie[node].byte);
      auto tokens = trie.tokens(node, node + 1);
      if (!tokens.empty() && can_finish(path[depth]))
        allowed.insert(allowed.end(), tokens.begin(), tokens.end());
      node = path[depth]->kind == Kind::nothing ? trie[node].end : node + 1;
    }
    known = known_masks_.emplace(std::pair{state, &trie}, TokenSet(allowed, words)).first;
    store_.charge(known->second.memory());
  }
  std::ranges::fill(mask, 0);
  known->second.add_to(mask);
}

DeadEndChecker::Goal* DeadEndChecker::goal(Term* term, NfaState from) {
  Goal*& known = known_goals_[{term, from}];
  if (!known) {
    known = &goals_.emplace_back(Goal{term, from, {}, {}});
    unexpanded_.push_back(known);
    store_.charge(sizeof(Goal) + 128);
  }
  return known;
}

// Subscribes a new goal to the goals of its term's parts.
void DeadEndChecker::expand(Goal* goal) {
  Term* term = goal->term;
  NfaState from = goal->from;
  if (term->nullable()) add_end(goal, from);
  switch (term->kind) {
    case Kind::token:
      for (uint8_t next = 0; from < utf8::state_count && next < utf8::state_count; ++next)
        if (!references_[term->min].outcomes(static_cast<uint8_t>(from))[next].empty())
          add_end(goal, next);
      break;
    case Kind::concat:
      add_consumer(term->left, from, {term->right, goal});
      break;
    case Kind::repeat: {
      // With more optional iterations than NFA states, the upper bound excludes no NFA state, and
      // can be dropped.
      bool exceeds_nfa_size = term->max - term->min > edges_.size();
      if (exceeds_nfa_size) term = engine_.terms.repeat(term->left, term->min, unbounded);
      add_consumer(term->left, from, {engine_.terms.after_one_iteration(term), goal});
      break;
    }
    case Kind::mid_character:
      add_consumer(term->left, term->min, {nullptr, goal});
      break;
    // A `nonempty` term can be treated as its operand, because it only occurs where adding the
    // empty string would not change the rule's language.
    case Kind::nonempty:
    case Kind::capture:
    case Kind::character:
    case Kind::choice:
    case Kind::call:
      term->for_each_leading([&](Term* part) { add_consumer(part, from, {nullptr, goal}); });
      break;
    case Kind::unordered:
    case Kind::member_range:
      for (Term* option : ways_through(term)) add_consumer(option, from, {nullptr, goal});
      break;
    case Kind::block:
      add_consumer(shortest_text(term), from, {nullptr, goal});
      break;
    default:
      for (Edge edge : edges_[from])
        if (term->first.contains(edge.byte))
          add_consumer(engine_.parser.step(term, edge.byte), edge.target, {nullptr, goal});
  }
}

// A container has a state for each subset of its slots, so with many free slots only a shortest
// alternative is tried. That can leave valid text out, but never leads to a dead end.
List<Term*> DeadEndChecker::ways_through(Term* term) {
  const Term* state = term->kind == Kind::member_range ? term->right : term;
  List<Term*> options = engine_.parser.unfold(term, ByteSet::all());
  int free_slots = 0;
  for (uint32_t word : state->bits) free_slots += std::popcount(word);
  if (free_slots <= max_free_slots) return options;
  return {std::ranges::min(options, {}, &Term::shortest)};
}

// A block has endless states, so only one short sentence of it is tried, made of bytes that are
// tokens where it can be. That too can leave valid text out, but never leads to a dead end.
Term* DeadEndChecker::shortest_text(Term* term) {
  std::string text;
  auto advance = [&](const ByteSet& bytes) {
    store_.meter.spend(256);
    for (unsigned each = 0; each < 256; ++each) {
      const auto byte = static_cast<uint8_t>(each);
      if (!bytes.contains(byte)) continue;
      if (Term* next = engine_.parser.step(term, byte); next->shortest < term->shortest) {
        text += static_cast<char>(byte);
        term = next;
        return true;
      }
    }
    return false;
  };
  while (!term->nullable())
    if (!advance(single_bytes_) && !advance(~single_bytes_)) return engine_.terms.nothing();
  return engine_.terms.literal(text);
}

void DeadEndChecker::add_consumer(Term* term, NfaState from, Consumer consumer) {
  Goal* source = goal(term, from);
  source->consumers.push_back(consumer);
  store_.charge(2 * sizeof(Consumer));
  for (NfaState end : source->ends) agenda_.emplace_back(consumer, end);
}

void DeadEndChecker::add_end(Goal* goal, NfaState end) {
  store_.meter.spend(goal->ends.size() / 8);
  if (std::ranges::count(goal->ends, end)) return;
  goal->ends.push_back(end);
  for (Consumer consumer : goal->consumers) agenda_.emplace_back(consumer, end);
}

void DeadEndChecker::drop() {
  known_masks_ = {};
  known_goals_ = {};
  goals_.clear();
  unexpanded_.clear();
  agenda_.clear();
}

}  // namespace cfg
