// IndentedRules are the rules of a document that depend on the current indentation.
//
// Indentation is not context-free: each line of a block repeats the width that its first line
// chose. So these rules have that width as a parameter, and are compiled once for each width that a
// text reaches. All other rules, such as those for expressions, are compiled once and shared.
//
// A `block` term reads the blanks that open a block, and counts their columns. From the first
// column that is deep enough, it also goes on with the block's body for that width.
#pragma once

#include <optional>

#include "compile/program.hpp"
#include "terms/engine.hpp"
#include "terms/parametric_rules.hpp"

namespace cfg {

// The characters that can indent. A `unit` is one column, and is missing if the vocabulary lacks
// it. A tab is `tab_width` columns, unless that is 0.
struct Blanks {
  std::optional<char> unit;
  uint32_t tab_width;
};

class IndentedRules final : public ParametricRules, Cache {
 public:
  // Returns the term for the node `start` with no indentation. `built` has the terms of the nodes
  // that do not depend on the indentation, and null for the others.
  static Term* document(Engine& engine, const Program& program, uint32_t start,
                        const std::vector<Term*>& built, Blanks blanks);

  IndentedRules(Engine& engine, Blanks blanks)
      : Cache(engine.store), engine_(engine), blanks_(blanks) {}

  List<Term*> unfold(const Term& block, const ByteSet& bytes) override;

 private:
  // A Block has what a `block` term must know about its body without compiling it.
  struct Block {
    uint32_t node, body, hang;
    // One sentence of the body has `length + lines * (width - 1)` bytes. The length is `unbounded`
    // as long as no sentence is known.
    uint32_t length = unbounded, lines = 0;
    ByteSet first{};
    bool starts_with_token = false, starts_with_boolean_op = false;
  };

  uint32_t copy_rules(const Program& program, uint32_t start, const std::vector<Term*>& built);
  void measure_blocks();
  const std::vector<Term*>& instance(uint32_t width);
  std::vector<Term*> instantiate(uint32_t width, uint32_t tab_width);
  Term* indentation(uint32_t width, uint32_t tab_width);
  Term* block(uint32_t index, uint64_t column, uint64_t least);
  void drop() override { instances_ = {}; }

  Engine& engine_;
  const Blanks blanks_;
  Program program_;            // a node that is no rule of ours has no parts here
  std::vector<Term*> shared_;  // for each node, its term if that is the same at every width
  std::vector<uint32_t> indentations_;
  std::vector<Block> blocks_;
  Term* holder_ = nullptr;  // owns this object, and keeps `shared_` alive
  Map<uint32_t, std::vector<Term*>> instances_;
};

}  // namespace cfg
