#include "filters.hpp"

#include <queue>

#include "limits.hpp"
#include "parser.hpp"

namespace cfg {

namespace {

constexpr size_t max_searched = 1000000;

bool is_decided(const Term* term) {
  return !term->is_filter() || term->nullable() || term->life != Life::unknown;
}

bool is_alive(const Term* term) { return term->kind != Kind::nothing && term->life != Life::dead; }

std::span<Term* const> alternatives(Term* const& term) {
  bool splits = term->kind == Kind::choice && !term->enumerated;
  return splits ? std::span<Term* const>(term->options) : std::span(&term, 1);
}

}  // namespace

Term* Filters::make(Kind kind, Term* left, Term* right) {
  Term* term = terms_.filter(kind, left, right);
  if (!is_decided(term)) search(term);
  return is_alive(term) ? term : terms_.nothing();
}

// Successors are partial derivatives (Antimirov, 1996): alternatives are paired one by one, which
// keeps an intersection polynomial. The right side of a difference has to stay whole.
template <class Visit>
bool Filters::any_successor(Term* term, Visit visit) {
  std::pair<Term*, Term*> last{};
  for (unsigned byte = 0; byte < 256; ++byte) {
    if (!term->first.contains(static_cast<uint8_t>(byte))) continue;
    Term* left = parser_.step(term->left, static_cast<uint8_t>(byte));
    Term* right = parser_.step(term->right, static_cast<uint8_t>(byte));
    if (std::exchange(last, {left, right}) == std::pair{left, right}) continue;
    auto rights =
        term->kind == Kind::difference ? std::span<Term* const>(&right, 1) : alternatives(right);
    for (Term* a : alternatives(left))
      for (Term* b : rights)
        if (visit(terms_.filter(term->kind, a, b))) return true;
  }
  return false;
}

// Best first, by the length of what is left, and among equals the newest.
void Filters::search(Term* start) {
  Map<Term*, Term*> parents{{start, nullptr}};
  std::priority_queue<std::tuple<int64_t, size_t, Term*>> queue;
  queue.emplace(0, 0, start);
  while (!queue.empty()) {
    Term* term = std::get<Term*>(queue.top());
    queue.pop();
    bool found = any_successor(term, [&](Term* next) {
      if (is_decided(next)) return is_alive(next);
      if (parents.try_emplace(next, term).second)
        queue.emplace(-int64_t{next->shortest}, parents.size(), next);
      return false;
    });
    if (found) {
      for (; term; term = parents[term]) term->life = Life::alive;
      return;
    }
    if (parents.size() > max_searched)
      throw LimitExceeded("an intersection or a difference has too many states; simplify it");
  }
  for (auto [term, parent] : parents) term->life = Life::dead;
}

}  // namespace cfg
