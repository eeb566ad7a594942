// What all grammars and vocabularies share. It takes no lock: its callers take turns.
#pragma once

#include "terms/parser.hpp"

namespace cfg {

// Thresholds of the masker. They decide how a mask is computed, never what it is; tests set them
// to their extremes.
struct Tuning {
  uint32_t light_frontier = 1000;  // trie nodes; at most so many are walked, not split by structure
  int wide_term = 24;              // first bytes; a term with fewer is walked without a guide
  uint32_t split_work = 20000;     // for one mask; past it, the whole trie is walked
};

struct Engine {
  Store store;
  Terms terms{store};
  Parser parser{store, terms};
  Tuning tuning;

  // After an exception, forgets all that it may have left half made.
  void recover() {
    terms.take_unfinalized();
    parser.reset();
    store.collect();
  }
};

}  // namespace cfg
