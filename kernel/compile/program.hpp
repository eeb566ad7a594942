// A Program is a grammar in the form that Python passes to the kernel: a list of numbered nodes,
// independent of any vocabulary.
#pragma once

#include <string>
#include <vector>

#include "base/utf8.hpp"
#include "terms/lazy_automaton.hpp"
#include "terms/member_table.hpp"

namespace cfg {

enum class Op : uint8_t {
  text,
  characters,
  token,
  sequence,
  choice,
  repeat,
  rule,
  intersection,
  difference,
  automaton,
  unordered,
  embedded,     // the embedded grammar number `min`, which has no token reference
  indentation,  // the blanks that indent the innermost block
  block,        // deeper indentation, then its part; `min` is how many columns it hangs
  document,     // its part with no indentation; `text` is one column, and `max` the width of a tab
};

struct Node {
  Op op;
  std::vector<uint32_t> parts{};  // earlier nodes; only a rule's body may be a later one
  uint32_t min = 0;               // a repeat's lower bound, or a token reference's number
  uint32_t max = 0;
  std::string text{};
  utf8::Ranges ranges{};
  std::shared_ptr<const LazyAutomaton> automaton{};
  std::shared_ptr<const Layout> layout{};  // `parts` are the nodes for its terms
};

struct Program {
  std::vector<Node> nodes;
  uint32_t start = 0;

  // Inlines each choice whose only user is another choice. Compiling a chain of nested choices one
  // by one would take quadratic time.
  void flatten_choices() {
    std::vector<uint32_t> users(nodes.size());
    ++users[start];
    for (const Node& node : nodes)
      for (uint32_t part : node.parts) ++users[part];
    for (size_t i = nodes.size(); i-- > 0;) {
      if (nodes[i].op != Op::choice) continue;
      for (auto todo = std::exchange(nodes[i].parts, {}); !todo.empty();) {
        uint32_t part = todo.back();
        todo.pop_back();
        if (nodes[part].op != Op::choice || users[part] > 1)
          nodes[i].parts.push_back(part);
        else
          for (uint32_t inner : std::exchange(nodes[part].parts, {})) todo.push_back(inner);
      }
    }
  }
};

}  // namespace cfg
