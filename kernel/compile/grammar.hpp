// A Grammar is a compiled program that is independent of any vocabulary. It can recognize text.
#pragma once

#include "compile/compiler.hpp"
#include "terms/engine.hpp"

namespace cfg {

class Grammar {
 public:
  Grammar(Engine& engine, std::shared_ptr<const Program> program, Embedded embedded)
      : engine_(engine),
        program_(std::move(program)),
        embedded_(std::move(embedded)),
        compiled_(compile(engine, *program_, embedded_, {}, [](uint32_t) { return true; })) {}

  const Program& program() const { return *program_; }
  const Embedded& embedded() const { return embedded_; }
  const Compiled& compiled() const { return compiled_; }
  bool has_sentences() const { return compiled_.start.get()->kind != Kind::nothing; }

  bool accepts(std::string_view text) const {
    auto [length, state] = read(text);
    return length == text.size() && state.get()->nullable();
  }

  // The length in bytes of the longest prefix of `text` that is also a prefix of a sentence.
  size_t viable_length(std::string_view text) const { return read(text).first; }

 private:
  std::pair<size_t, Pin> read(std::string_view text) const {
    Pin state = compiled_.start;
    size_t length = 0;
    for (; length < text.size(); ++length) {
      engine_.store.begin_step();
      engine_.store.meter.spend(1);
      Term* next = engine_.parser.captures().read(state.get(), text.substr(length, 1),
                                                  {text.substr(0, length)});
      if (next->kind == Kind::nothing) break;
      state = Pin(next);
    }
    return {length, state};
  }

  Engine& engine_;
  std::shared_ptr<const Program> program_;
  Embedded embedded_;
  Compiled compiled_;
};

}  // namespace cfg
