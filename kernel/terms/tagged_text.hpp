// TaggedText is a lazy automaton for an exact copy of a text in which pairs of tags may enclose
// some parts.
#pragma once

#include <string>
#include <vector>

#include "terms/lazy_automaton.hpp"

namespace cfg {

// A state of TaggedText consists of a position in the text, the open tag if there is one, and
// whether that tag still encloses no text.
class TaggedText : public LazyAutomaton {
 public:
  struct Tag {
    std::string opening, closing;  // neither is empty
  };

  // Tags that `alphabet` lacks are dropped. If it lacks part of the text, the language is empty.
  TaggedText(std::string text, std::vector<Tag> tags, const Alphabet& alphabet = {});

  Term* start(Terms& terms) const override;
  Term* step(Terms& terms, const Term& state, uint8_t byte) const override;
  size_t memory() const override { return text_.size() + tags_.size() * sizeof(Tag); }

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
