// Turns a program into a term.
#pragma once

#include <functional>

#include "base/alphabet.hpp"
#include "compile/program.hpp"
#include "terms/engine.hpp"

namespace cfg {

struct Compiled {
  Pin start;
  ByteSet bytes;  // at least those that its sentences hold
};

// Keeps the sentences that `alphabet` can write, and whose token references `can_match`.
Compiled compile(Engine& engine, const Program& program, const Alphabet& alphabet,
                 const std::function<bool(uint32_t)>& can_match);

}  // namespace cfg
