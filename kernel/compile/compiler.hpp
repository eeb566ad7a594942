// The compiler turns a program into a term.
#pragma once

#include <functional>

#include "base/alphabet.hpp"
#include "compile/program.hpp"
#include "terms/engine.hpp"

namespace cfg {

class Grammar;

// The grammars that a program embeds. They are compiled once, for all the programs that do.
using Embedded = std::vector<std::shared_ptr<const Grammar>>;

struct Compiled {
  Pin start;
  ByteSet bytes;  // a superset of the bytes that occur in its sentences
  bool has_captures;
  Foresight foresight;
};

// Compiles `program`, keeping only the sentences that use `alphabet` and whose token references
// satisfy `can_match`.
Compiled compile(Engine& engine, const Program& program, const Embedded& embedded,
                 const Alphabet& alphabet, const std::function<bool(uint32_t)>& can_match);

// Returns a term for each node of `program`: the one in `given`, or a new one where that has null.
std::vector<Term*> compile_rest(Engine& engine, const Program& program, std::vector<Term*> given);

}  // namespace cfg
