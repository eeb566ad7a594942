// A text, copied exactly, with pairs of tags around some of its parts.
#pragma once

#include <string>
#include <vector>

#include "terms/lazy_automaton.hpp"

namespace cfg {

// A state is a position in the text, the open tag if any, and whether that tag has text yet.
class TaggedText : public LazyAutomaton {
 public:
  struct Tag {
    std::string opening, closing;  // neither is empty
  };

  // Keeps what `alphabet` can write.
  TaggedText(std::string text, std::vector<Tag> tags, const Alphabet& alphabet = {});

  Term* start(Terms& terms) const override;
  Term* step(Terms& terms, const Term& state, uint8_t byte) const override;

 private:
  static constexpr uint32_t no_tag = unbounded;

  std::shared_ptr<const LazyAutomaton> restricted(const Alphabet& alphabet) const override;
  Term* state(Terms& terms, uint32_t position, uint32_t tag, bool just_opened) const;

  template <class Visit>
  void for_each_move(uint32_t position, uint32_t tag, bool just_opened, Visit visit) const;

  std::string text_;
  std::vector<Tag> tags_;
  bool writable_;
};

}  // namespace cfg
