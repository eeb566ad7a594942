#include "compile/indented_rules.hpp"

#include <map>
#include <stdexcept>

#include "compile/compiler.hpp"

namespace cfg {

Term* IndentedRules::document(Engine& engine, const Program& program, uint32_t start,
                              const std::vector<Term*>& built, Blanks blanks) {
  auto rules = std::make_shared<IndentedRules>(engine, blanks);
  const uint32_t own_start = rules->copy_rules(program, start, built);
  List<Term*> parts;
  for (Term* term : rules->shared_)
    if (term) parts.push_back(term);
  rules->holder_ = engine.terms.holder(rules, std::move(parts));
  if (blanks.unit) rules->measure_blocks();
  return rules->instance(0)[own_start];
}

// Copies the nodes that depend on the indentation, in their order. Returns the new number of
// `start`.
uint32_t IndentedRules::copy_rules(const Program& program, uint32_t start,
                                   const std::vector<Term*>& built) {
  std::map<uint32_t, uint32_t> numbers;
  for (std::vector<uint32_t> todo{start}; !todo.empty();) {
    const uint32_t i = todo.back();
    todo.pop_back();
    store_.meter.spend(32);
    if (numbers.emplace(i, 0).second && !built[i])
      todo.insert(todo.end(), program.nodes[i].parts.begin(), program.nodes[i].parts.end());
  }
  uint32_t count = 0;
  for (auto& entry : numbers) entry.second = count++;
  store_.charge(count * (sizeof(Node) + 32));

  for (auto [old, number] : numbers) {
    const Node& node = program.nodes[old];
    Node& copy = program_.nodes.emplace_back(Node{node.op, {}, node.min, node.max});
    shared_.push_back(built[old]);
    if (built[old]) continue;
    switch (node.op) {
      case Op::indentation:
        indentations_.push_back(number);
        break;
      case Op::block:
        blocks_.push_back({number, numbers[node.parts[0]], node.min});
        break;
      case Op::sequence:
      case Op::choice:
      case Op::repeat:
      case Op::rule:
        for (uint32_t part : node.parts) copy.parts.push_back(numbers[part]);
        break;
      default:
        throw std::invalid_argument("indentation can only stand in plain rules");
    }
  }
  return numbers[start];
}

// Each round measures the bodies that need no blocks but those of earlier rounds. The shortest
// length is a concave function of the width, so the line through its first two values is an upper
// bound at every other width.
void IndentedRules::measure_blocks() {
  for (bool has_changed = true; std::exchange(has_changed, false);) {
    const std::vector<Term*> narrow = instantiate(1, 0), wide = instantiate(2, 0);
    for (Block& block : blocks_) {
      const Term* body = narrow[block.body];
      block.first = body->first;
      block.starts_with_token = body->starts_with_token;
      block.starts_with_boolean_op = body->starts_with_boolean_op;
      if (block.length != unbounded || body->kind == Kind::nothing) continue;
      block.length = body->shortest;
      block.lines = wide[block.body]->shortest - body->shortest;
      has_changed = true;
    }
  }
}

List<Term*> IndentedRules::unfold(const Term& state, const ByteSet& bytes) {
  Terms& terms = engine_.terms;
  const uint32_t index = state.depth, column = state.min, least = state.max;
  List<Term*> options;
  auto read = [&](char blank, uint64_t columns) {
    if (columns && bytes.contains(static_cast<uint8_t>(blank)))
      options.push_back(
          terms.concat(terms.literal({&blank, 1}), block(index, column + columns, least)));
  };
  read(*blanks_.unit, 1);
  read('\t', blanks_.tab_width);
  // The body may begin with a tab that only a wider indentation has room for.
  ByteSet first = blocks_[index].first;
  if (first.contains(' ')) first.add("\t");
  if (column == least && (state.starts_with_token || bytes.intersects(first)))
    options.push_back(instance(column)[blocks_[index].body]);
  return options;
}

const std::vector<Term*>& IndentedRules::instance(uint32_t width) {
  if (!instances_.count(width)) {
    store_.charge(64 + shared_.size() * sizeof(Term*));
    instances_.emplace(width, instantiate(width, blanks_.tab_width));
  }
  return instances_.at(width);
}

std::vector<Term*> IndentedRules::instantiate(uint32_t width, uint32_t tab_width) {
  store_.meter.spend(32 * shared_.size());
  std::vector<Term*> given = shared_;
  Term* blanks = indentation(width, tab_width);
  for (uint32_t node : indentations_) given[node] = blanks;
  for (uint32_t index = 0; index < blocks_.size(); ++index) {
    const uint64_t hang = blocks_[index].hang;
    given[blocks_[index].node] = block(index, hang ? width + hang : 0, width + hang + 1);
  }
  return compile_rest(engine_, program_, std::move(given));
}

// Returns the runs of blanks that have exactly this width.
Term* IndentedRules::indentation(uint32_t width, uint32_t tab_width) {
  Terms& terms = engine_.terms;
  std::vector<Term*> runs{terms.empty()};
  for (uint32_t each = 1; each <= width; ++each) {
    store_.meter.spend(16);
    Term* run = terms.concat(terms.literal({&*blanks_.unit, 1}), runs.back());
    if (tab_width && each >= tab_width)
      run = terms.choice(run, terms.concat(terms.literal("\t"), runs[each - tab_width]));
    runs.push_back(run);
  }
  return runs.back();
}

// Returns the rest of a block that has reached `column`, and whose body may begin at `least`.
Term* IndentedRules::block(uint32_t index, uint64_t column, uint64_t least) {
  const Block& block = blocks_[index];
  if (block.length == unbounded) return engine_.terms.nothing();
  Term draft;
  draft.kind = Kind::block;
  draft.right = holder_;
  draft.depth = index;
  draft.min = capped(column);
  draft.max = capped(std::max(column, least));
  draft.shortest = capped(uint64_t{draft.max} - draft.min + block.length +
                          uint64_t{block.lines} * (draft.max - 1));
  if (draft.min == draft.max) {
    draft.first = block.first;
    draft.starts_with_token = block.starts_with_token;
    draft.starts_with_boolean_op = block.starts_with_boolean_op;
  }
  draft.first.add(static_cast<uint8_t>(*blanks_.unit));
  if (blanks_.tab_width) draft.first.add("\t");
  return engine_.terms.parametric(draft);
}

}  // namespace cfg
