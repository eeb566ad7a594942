// The compiler builds terms bottom-up, one strongly connected component of the program at a time.
// Rules that are not recursive are inlined, so equal parts of different grammars become the same
// term. Only recursive rules become calls.
#include "compile/compiler.hpp"

#include <queue>
#include <set>
#include <stdexcept>

#include "base/graph.hpp"
#include "compile/grammar.hpp"
#include "compile/indented_rules.hpp"
#include "compile/left_recursion.hpp"

namespace cfg {

namespace {

const ByteSet non_ascii_bytes = ByteSet::range(0x80, 0xF4) & ~ByteSet::range(0xC0, 0xC1);

class Compiler {
 public:
  Compiler(Engine& engine, const Program& program, const Embedded& embedded,
           const Alphabet& alphabet, const std::function<bool(uint32_t)>& can_match,
           std::vector<Term*> given)
      : engine_(engine),
        meter_(engine.store.meter),
        terms_(engine.terms),
        boolean_ops_(engine.parser.boolean_ops()),
        unordered_(engine.parser.unordered()),
        program_(program),
        nodes_(program.nodes),
        embedded_(embedded),
        alphabet_(alphabet),
        can_match_(can_match),
        built_(std::move(given)),
        is_indented_(nodes_.size()) {
    built_.resize(nodes_.size());
  }

  Compiled run() {
    build_all();
    return {Pin(document(program_.start, " ", 0)), used_, has_captures_, foresight_};
  }

  // Builds the nodes that have no term yet, but for those that depend on the indentation.
  const std::vector<Term*>& build_all() {
    for_each_component(
        static_cast<uint32_t>(nodes_.size()), [&](uint32_t i) -> auto& { return nodes_[i].parts; },
        [&](std::span<const uint32_t> members, bool cyclic) {
          if (built_[members[0]]) return;
          if (std::ranges::any_of(members,
                                  [&](uint32_t i) { return is_indented(nodes_[i], cyclic); }))
            for (uint32_t i : members) is_indented_[i] = true;
          else if (cyclic)
            build_cycle(members);
          else
            built_[members[0]] = build(nodes_[members[0]]);
        });
    return built_;
  }

 private:
  // A document gives its part an indentation. One that contains itself cannot, and is refused with
  // the indented rules.
  bool is_indented(const Node& node, bool cyclic) const {
    if (node.op == Op::document) return cyclic;
    return node.op == Op::indentation || node.op == Op::block ||
           std::ranges::any_of(node.parts, [&](uint32_t part) { return is_indented_[part]; });
  }

  Term* document(uint32_t body, std::string_view unit, uint32_t tab_width) {
    if (!is_indented_[body]) return built_[body];
    Blanks blanks{std::nullopt, alphabet_.has("\t") ? tab_width : 0};
    if (alphabet_.has(unit)) blanks.unit = unit[0];
    used_.add(unit);
    if (tab_width) used_.add("\t");
    return IndentedRules::document(engine_, program_, body, built_, blanks);
  }

  Term* build(const Node& node) {
    switch (node.op) {
      case Op::text:
        if (!alphabet_.has(node.text)) return terms_.nothing();
        used_.add(node.text);
        return terms_.literal(node.text);
      case Op::characters:
        return characters(alphabet_.characters ? utf8::intersect(node.ranges, *alphabet_.characters)
                                               : node.ranges);
      case Op::token:
        return can_match_(node.min) ? terms_.token(node.min) : terms_.nothing();
      case Op::sequence: {
        Term* term = terms_.empty();
        for (size_t i = node.parts.size(); i-- > 0;)
          term = terms_.concat(built_[node.parts[i]], term);
        return term;
      }
      case Op::repeat:
        return terms_.repeat(built_[node.parts[0]], node.min, node.max);
      case Op::choice:
      case Op::rule:
        return choice(node.parts);
      case Op::intersection:
      case Op::difference:
        return boolean_ops_.make(node.op == Op::difference ? Kind::difference : Kind::intersection,
                                 built_[node.parts[0]], built_[node.parts[1]]);
      case Op::automaton:
        used_ |= node.automaton->bytes();
        engine_.store.count_held(node.automaton->memory());
        return node.automaton->within(alphabet_)->start(terms_);
      case Op::unordered:
        return container(node, [&](uint32_t part) { return built_[part]; });
      case Op::embedded:
        return embed(*embedded_.at(node.min));
      case Op::document:
        return document(node.parts[0], node.text, node.max);
      case Op::indentation:
      case Op::block:
        break;  // `IndentedRules` gives these their terms
    }
    return terms_.nothing();
  }

  Term* embed(const Grammar& part) {
    const Compiled compiled =
        alphabet_.has_all(part.compiled().bytes)
            ? part.compiled()
            : Compiler(engine_, part.program(), part.embedded(), alphabet_, can_match_, {}).run();
    used_ |= compiled.bytes;
    has_captures_ |= compiled.has_captures;
    foresight_ = std::max(foresight_, compiled.foresight);
    return compiled.start.get();
  }

  Term* container(const Node& node, const std::function<Term*(uint32_t)>& term_of) {
    Layout layout = *node.layout;
    layout.holds_itself = holding_themselves_.contains(&node);
    auto part = node.parts.begin();
    layout.for_each_term([&](Term*& term) { term = term_of(*part++); });
    for (const Term* mark : {layout.opening, layout.separator, layout.closing})
      if (mark->recursive || mark->nullable() || mark->starts_with_boolean_op)
        throw std::invalid_argument("the punctuation of a container must be plain text or tokens");
    for (Slot& slot : layout.slots) {
      has_captures_ |= slot.is_open && layout.distinct;
      if (slot.is_open && layout.distinct && layout.is_set)
        foresight_ =
            std::max(foresight_, layout.holds_itself ? Foresight::separator : Foresight::next_item);
      for (Option& option : slot.options) {
        used_.add(option.literal);
        if (!alphabet_.has(option.literal)) option.rest = terms_.nothing();
      }
    }
    return unordered_.container(std::move(layout));
  }

  // Notes a container in a cycle whose keys are in that cycle too. Throws if it has to list them.
  void check_keys(const Node& node) {
    if (!node.layout->distinct) return;
    auto part = node.parts.begin() + 3;
    for (const Slot& slot : node.layout->slots) {
      if (slot.is_open && !built_[*part++]) holding_themselves_.insert(&node);
      part += slot.options.size();
    }
    if (holding_themselves_.contains(&node) && (node.layout->min > 1 || node.layout->clauses))
      throw std::invalid_argument("a set that must have several items contains itself");
  }

  Term* characters(const utf8::Ranges& ranges) {
    for (auto [low, high] : ranges) {
      used_ |= ByteSet::range(low, std::min(high, 0x7Fu));
      if (high > 0x7F) used_ |= non_ascii_bytes;
    }
    return terms_.character(terms_.encodings(ranges, alphabet_.bytes));
  }

  // Alternatives that match one character are merged into one character class, so that the masker
  // walks the vocabulary once for all of them.
  Term* choice(const std::vector<uint32_t>& parts) {
    if (parts.size() == 1) return built_[parts[0]];
    std::vector<Term*> options, encodings;
    ByteSet single;
    for (uint32_t part : parts) {
      Term* term = built_[part];
      if (term->kind == Kind::bytes)
        single |= term->first;
      else if (term->kind == Kind::character)
        encodings.push_back(term->left);
      else
        options.push_back(term);
    }
    encodings.push_back(terms_.bytes(single));
    options.push_back(terms_.character(terms_.choice(encodings)));
    return terms_.choice(options);
  }

  // Builds mutually recursive rules. A rule that derives no sentence becomes `nothing`.
  void build_cycle(std::span<const uint32_t> members) {
    for (uint32_t i : members) {
      if (nodes_[i].op == Op::intersection || nodes_[i].op == Op::difference)
        throw std::invalid_argument("an intersection or a difference contains itself");
      if (nodes_[i].op == Op::unordered) check_keys(nodes_[i]);
    }
    Map<uint32_t, uint32_t> shortest = shortest_sentences(members);
    for (uint32_t i : members)
      if (nodes_[i].op == Op::rule)
        built_[i] = shortest.count(i) ? terms_.call(shortest[i]) : terms_.nothing();
    for (uint32_t i : members)
      if (nodes_[i].op != Op::rule) built_[i] = build(nodes_[i]);
    for (uint32_t i : members)
      if (nodes_[i].op == Op::rule && shortest.count(i)) built_[i]->left = build(nodes_[i]);
    finalize_rules(meter_, terms_);
  }

  // Returns the length of the shortest sentence of each member that has one. This is Knuth's
  // generalization of Dijkstra's algorithm (1977).
  Map<uint32_t, uint32_t> shortest_sentences(std::span<const uint32_t> members) {
    struct Progress {
      size_t parts_known = 0;
      uint64_t length = 0;
      std::vector<uint32_t> users;
    };
    using Candidate = std::pair<uint32_t, uint32_t>;  // length, node
    std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> queue;
    Map<uint32_t, Progress> progress;
    Map<uint32_t, uint32_t> shortest;

    // A container is built with a stand-in of the right length for each part that is known so far.
    auto measure_container = [&](uint32_t i) {
      if (shortest.count(i)) return;
      Term* term = container(nodes_[i], [&](uint32_t part) {
        if (built_[part] || !shortest.count(part))
          return built_[part] ? built_[part] : terms_.nothing();
        return terms_.repeat(terms_.literal(" "), shortest[part], shortest[part]);
      });
      if (term != terms_.nothing()) queue.emplace(term->shortest, i);
    };

    auto part_known = [&](uint32_t i, uint64_t length) {
      const Node& node = nodes_[i];
      if (node.op == Op::unordered) return measure_container(i);
      if (node.op != Op::sequence) {
        queue.emplace(capped(node.op == Op::repeat ? length * node.min : length), i);
        return;
      }
      Progress& sum = progress[i];
      sum.length += length;
      if (++sum.parts_known == node.parts.size()) queue.emplace(capped(sum.length), i);
    };

    for (uint32_t i : members) progress[i];
    for (uint32_t i : members) {
      if (nodes_[i].op == Op::repeat && nodes_[i].min == 0) queue.emplace(0, i);
      for (uint32_t part : nodes_[i].parts) {
        if (!built_[part])
          progress[part].users.push_back(i);
        else if (built_[part] != terms_.nothing() && nodes_[i].op != Op::unordered)
          part_known(i, built_[part]->shortest);
      }
      if (nodes_[i].op == Op::unordered) measure_container(i);
    }
    while (!queue.empty()) {
      auto [length, i] = queue.top();
      queue.pop();
      if (shortest.emplace(i, length).second)
        for (uint32_t user : progress[i].users) part_known(user, length);
    }
    return shortest;
  }

  Engine& engine_;
  WorkMeter& meter_;
  Terms& terms_;
  BooleanOps& boolean_ops_;
  Unordered& unordered_;
  const Program& program_;
  const std::vector<Node>& nodes_;
  const Embedded& embedded_;
  const Alphabet& alphabet_;
  const std::function<bool(uint32_t)>& can_match_;
  std::vector<Term*> built_;
  std::vector<bool> is_indented_;  // whether a node depends on the indentation
  ByteSet used_;
  bool has_captures_ = false;
  Foresight foresight_ = Foresight::next_key;
  std::set<const Node*> holding_themselves_;
};

}  // namespace

Compiled compile(Engine& engine, const Program& program, const Embedded& embedded,
                 const Alphabet& alphabet, const std::function<bool(uint32_t)>& can_match) {
  engine.store.begin_step();
  return Compiler(engine, program, embedded, alphabet, can_match, {}).run();
}

std::vector<Term*> compile_rest(Engine& engine, const Program& program, std::vector<Term*> given) {
  return Compiler(engine, program, {}, {}, {}, std::move(given)).build_all();
}

}  // namespace cfg
