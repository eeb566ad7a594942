#include "matcher/speller.hpp"

namespace cfg {

Speller::Speller(Engine& engine, std::vector<std::string_view> tokens,
                 std::vector<TokenReference>& references)
    : Cache(engine.store), engine_(engine), references_(references), edges_(utf8::state_count) {
  // Tokens that shorter ones can spell add nothing, which leaves a small automaton.
  for (std::string_view token : tokens)
    if (token.size() == 1) single_bytes_.add(static_cast<uint8_t>(token[0]));
  single_bytes_.for_each([&](uint8_t byte) { edges_[0].push_back({byte, utf8::boundary}); });
  std::erase_if(tokens, [&](std::string_view token) {
    return std::ranges::all_of(token, [&](uint8_t byte) { return single_bytes_.contains(byte); });
  });
  std::ranges::sort(tokens, {}, &std::string_view::size);
  for (std::string_view token : tokens)
    if (!can_write(token)) add_token(token);
}

bool Speller::can_write(std::string_view text) const {
  std::vector<Place> places{utf8::boundary}, next;
  for (uint8_t byte : text) {
    next.clear();
    for (Place place : places)
      for (Edge edge : edges_[place])
        if (edge.byte == byte && !std::ranges::count(next, edge.target))
          next.push_back(edge.target);
    places.swap(next);
  }
  return std::ranges::count(places, utf8::boundary);
}

void Speller::add_token(std::string_view token) {
  Place place = utf8::boundary;
  for (uint8_t byte : token.substr(0, token.size() - 1)) {
    auto inward = std::ranges::find_if(edges_[place], [&](Edge edge) {
      return edge.byte == byte && edge.target != utf8::boundary;
    });
    if (inward != edges_[place].end()) {
      place = inward->target;
    } else {
      edges_[place].push_back({byte, static_cast<Place>(edges_.size())});
      place = static_cast<Place>(edges_.size());
      edges_.emplace_back();
    }
  }
  edges_[place].push_back({static_cast<uint8_t>(token.back()), utf8::boundary});
}

bool Speller::can_finish(Term* state, uint8_t utf8_state) {
  const Goal* wanted = goal(state, utf8_state);
  while (!unopened_.empty() || !news_.empty()) {
    store_.meter.spend(16);
    if (news_.empty()) {
      Goal* next = unopened_.back();
      unopened_.pop_back();
      open(next);
      continue;
    }
    auto [listener, end] = news_.back();
    news_.pop_back();
    if (listener.then)
      listen(listener.then, end, {nullptr, listener.goal});
    else
      reach(listener.goal, end);
  }
  return std::ranges::count(wanted->ends, utf8::boundary);
}

void Speller::fill(Term* state, const Trie& trie, Bitmask mask, size_t words) {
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

Speller::Goal* Speller::goal(Term* term, Place from) {
  Goal*& known = known_goals_[{term, from}];
  if (!known) {
    known = &goals_.emplace_back(Goal{term, from, {}, {}});
    unopened_.push_back(known);
    store_.charge(sizeof(Goal) + 128);
  }
  return known;
}

void Speller::open(Goal* goal) {
  Term* term = goal->term;
  Place from = goal->from;
  if (term->nullable()) reach(goal, from);
  switch (term->kind) {
    case Kind::token:
      for (uint8_t next = 0; from < utf8::state_count && next < utf8::state_count; ++next)
        if (!references_[term->min].outcomes(static_cast<uint8_t>(from))[next].empty())
          reach(goal, next);
      break;
    case Kind::concat:
      listen(term->left, from, {term->right, goal});
      break;
    case Kind::repeat: {
      // Optional rounds reach nothing new once they outnumber the places.
      bool ample = term->max - term->min > edges_.size();
      if (ample) term = engine_.terms.repeat(term->left, term->min, unbounded);
      listen(term->left, from, {engine_.terms.after_one(term), goal});
      break;
    }
    case Kind::mid_character:
      listen(term->left, term->min, {nullptr, goal});
      break;
    // `nonempty` stands only where its empty string would not change the rule's language.
    case Kind::nonempty:
    case Kind::character:
    case Kind::choice:
    case Kind::call:
      term->for_each_leading([&](Term* part) { listen(part, from, {nullptr, goal}); });
      break;
    default:
      for (Edge edge : edges_[from])
        if (term->first.contains(edge.byte))
          listen(engine_.parser.step(term, edge.byte), edge.target, {nullptr, goal});
  }
}

void Speller::listen(Term* term, Place from, Listener listener) {
  Goal* source = goal(term, from);
  source->listeners.push_back(listener);
  store_.charge(2 * sizeof(Listener));
  for (Place end : source->ends) news_.emplace_back(listener, end);
}

void Speller::reach(Goal* goal, Place end) {
  store_.meter.spend(goal->ends.size() / 8);
  if (std::ranges::count(goal->ends, end)) return;
  goal->ends.push_back(end);
  for (Listener listener : goal->listeners) news_.emplace_back(listener, end);
}

void Speller::drop() {
  known_masks_ = {};
  known_goals_ = {};
  goals_.clear();
  unopened_.clear();
  news_.clear();
}

}  // namespace cfg
