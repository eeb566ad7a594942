// An engine is the mutable state that grammars and vocabularies share: the store of terms, their
// constructors and the parser. It is not thread-safe; `EnginePool` lends it to one call at a time.
#pragma once

#include "terms/parser.hpp"

namespace cfg {

// Tuning holds the masker's thresholds. They affect how a mask is computed but never the result,
// which tests check by setting them to extreme values.
struct Tuning {
  // A frontier with at most this many trie nodes is walked directly, without splitting the term.
  uint32_t light_frontier = 100;
  // A term with fewer first bytes than this gets neither a baseline mask nor follow bytes.
  int wide_term = 24;
  // The work that splitting may take for one mask before the masker walks the whole trie instead.
  uint32_t split_work = 20000;
};

struct Engine {
  Store store;
  Terms terms{store};
  Parser parser{store, terms};
  Tuning tuning;

  // Restores a consistent state after an exception, by freeing the terms of the failed step,
  // any of which may be half built.
  void recover() {
    terms.take_unfinalized();
    parser.reset();
    store.undo_step();
  }
};

}  // namespace cfg
