// A grammar as Python hands it over: numbered nodes, which know nothing of a vocabulary.
#pragma once

#include <string>
#include <vector>

#include "machine.hpp"
#include "utf8.hpp"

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
  machine,
};

struct Node {
  Op op;
  std::vector<uint32_t> parts{};  // earlier nodes; only a rule's body may be a later one
  uint32_t min = 0;               // of a repeat, or the number of a token reference
  uint32_t max = 0;
  std::string text{};
  utf8::Ranges ranges{};
  std::shared_ptr<const Machine> machine{};
};

struct Program {
  std::vector<Node> nodes;
  uint32_t start = 0;
};

}  // namespace cfg
