// Left-recursive rules form a system of linear equations over languages. Gaussian elimination makes
// the system triangular, and Arden's rule solves each equation A = b | A t as A = b t*. Terms are
// shared, so the result has polynomial size.
#include "compile/left_recursion.hpp"

#include <map>

#include "base/graph.hpp"

namespace cfg {

namespace {

// An Equation describes the non-empty sentences of a term as `base | R1 t1 | R2 t2 | ...`, where
// `tails` maps each rule R to its t, and R stands for the rule's non-empty sentences.
struct Equation {
  Term* base;
  std::map<Term*, Term*> tails;
};

class Solver {
 public:
  Solver(WorkMeter& meter, Terms& terms) : meter_(meter), terms_(terms) {}

  // `cycle` is a strongly connected component of the graph of leading parts, oldest term first.
  void solve(const std::vector<Term*>& cycle) {
    std::vector<Term*> rules;
    for (Term* term : cycle) {
      if (term->kind != Kind::call) continue;
      rules.push_back(term);
      known_[term] = {terms_.nothing(), {{term, terms_.empty()}}};
    }
    for (Term* term : cycle)
      if (term->kind != Kind::call) known_.insert({term, equation_from_parts(term)});

    // Eliminate the most used rules last, which keeps the equations short.
    Map<Term*, size_t> uses;
    for (Term* rule : rules)
      for (auto& tail : equation(rule->left).tails) ++uses[tail.first];
    std::ranges::stable_sort(rules, {}, [&](Term* rule) { return uses[rule]; });

    std::vector<Equation> system;
    for (Term* rule : rules) system.push_back(equation(rule->left));
    for (size_t i = 0; i < rules.size(); ++i) {
      Equation solved = blank();
      Term* loop = terms_.repeat(take_tail(system[i], rules[i]), 0, unbounded);
      add(solved, system[i], loop);
      for (size_t later = i + 1; later < rules.size(); ++later)
        add(system[later], solved, take_tail(system[later], rules[i]));
      rules[i]->left = body(solved, rules[i]->nullable());
    }
  }

 private:
  Equation blank() const { return {terms_.nothing(), {}}; }

  Equation equation(Term* term) {
    auto found = known_.find(term);
    return found != known_.end() ? found->second : Equation{terms_.nonempty(term), {}};
  }

  Equation equation_from_parts(Term* term) {
    Equation sum = blank();
    if (term->kind == Kind::concat) {
      add(sum, equation(term->left), term->right);
      if (term->left->nullable()) add(sum, equation(term->right), terms_.empty());
    } else if (term->kind == Kind::repeat) {
      add(sum, equation(term->left), terms_.after_one_iteration(term));
    } else {
      term->for_each_leading([&](Term* part) { add(sum, equation(part), terms_.empty()); });
    }
    return sum;
  }

  // Adds the concatenation of `part` and `then` to `sum` as an alternative.
  void add(Equation& sum, const Equation& part, Term* then) {
    meter_.spend(32);
    if (then == terms_.nothing()) return;
    meter_.allocate(256 * part.tails.size());  // includes later copies of each entry
    sum.base = terms_.choice(sum.base, terms_.concat(part.base, then));
    for (auto [rule, tail] : part.tails) {
      Term*& total = sum.tails.try_emplace(rule, terms_.nothing()).first->second;
      total = terms_.choice(total, terms_.concat(tail, then));
    }
  }

  Term* take_tail(Equation& equation, Term* rule) {
    auto entry = equation.tails.extract(rule);
    return entry ? entry.mapped() : terms_.nothing();
  }

  Term* body(const Equation& equation, bool nullable) {
    std::vector<Term*> options{equation.base, nullable ? terms_.empty() : terms_.nothing()};
    for (auto [rule, tail] : equation.tails)
      options.push_back(terms_.concat(terms_.nonempty(rule), tail));
    return terms_.choice(options);
  }

  WorkMeter& meter_;
  Terms& terms_;
  Map<Term*, Equation> known_;
};

// Visits the components of the graph in which each term points to its leading parts.
template <class Visit>
void for_each_leading_component(const std::vector<Term*>& nodes, Visit visit) {
  Map<Term*, uint32_t> number;
  for (uint32_t i = 0; i < nodes.size(); ++i) number[nodes[i]] = i;
  std::vector<std::vector<uint32_t>> edges(nodes.size());
  for (uint32_t i = 0; i < nodes.size(); ++i)
    nodes[i]->for_each_leading([&](Term* part) {
      if (!part->finalized) edges[i].push_back(number.at(part));
    });
  for_each_component(
      static_cast<uint32_t>(nodes.size()), [&](uint32_t i) -> auto& { return edges[i]; }, visit);
}

}  // namespace

void finalize_rules(WorkMeter& meter, Terms& terms) {
  std::vector<Term*> open = terms.take_unfinalized();
  for_each_leading_component(open, [&](std::span<const uint32_t> members, bool cyclic) {
    if (!cyclic) return;
    std::vector<Term*> cycle;
    for (uint32_t i : members) cycle.push_back(open[i]);
    Solver(meter, terms).solve(cycle);
  });

  for (Term* term : terms.take_unfinalized()) open.push_back(term);
  for_each_leading_component(
      open, [&](std::span<const uint32_t> members, bool) { Terms::finalize(open[members[0]]); });
}

}  // namespace cfg
