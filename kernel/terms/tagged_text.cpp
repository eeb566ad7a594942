#include "terms/tagged_text.hpp"

#include <stdexcept>

namespace cfg {

TaggedText::TaggedText(std::string text, std::vector<Tag> tags, const Alphabet& alphabet)
    : text_(std::move(text)), tags_(std::move(tags)), writable_(alphabet.has(text_)) {
  std::erase_if(tags_, [&](const Tag& tag) {
    return !alphabet.has(tag.opening) || !alphabet.has(tag.closing);
  });
  bytes_.add(text_);
  for (const Tag& tag : tags_) {
    if (tag.opening.empty() || tag.closing.empty()) throw std::invalid_argument("a tag is empty");
    bytes_.add(tag.opening);
    bytes_.add(tag.closing);
  }
}

std::shared_ptr<const LazyAutomaton> TaggedText::restricted(const Alphabet& alphabet) const {
  return std::make_shared<TaggedText>(text_, tags_, alphabet);
}

// Calls `visit(written, position, tag, just_opened)` for each transition out of a state, with the
// text that the transition writes and the state that it leads to.
template <class Visit>
void TaggedText::for_each_move(uint32_t position, uint32_t tag, bool just_opened,
                               Visit visit) const {
  bool more = position < text_.size();
  if (more) visit(std::string_view(text_).substr(position, 1), position + 1, tag, false);
  if (just_opened || (more && utf8::is_continuation(text_[position]))) return;
  if (tag != no_tag)
    visit(tags_[tag].closing, position, no_tag, false);
  else if (more)
    for (uint32_t i = 0; i < tags_.size(); ++i) visit(tags_[i].opening, position, i, true);
}

Term* TaggedText::start(Terms& terms) const {
  return writable_ ? state(terms, 0, no_tag, false) : terms.nothing();
}

Term* TaggedText::step(Terms& terms, const Term& from, uint8_t byte) const {
  std::vector<Term*> options;
  for_each_move(from.min, from.max, from.depth, [&](std::string_view written, auto... next) {
    if (static_cast<uint8_t>(written[0]) == byte)
      options.push_back(terms.concat(terms.literal(written.substr(1)), state(terms, next...)));
  });
  return terms.choice(options);
}

Term* TaggedText::state(Terms& terms, uint32_t position, uint32_t tag, bool just_opened) const {
  ByteSet first;
  for_each_move(position, tag, just_opened,
                [&](std::string_view written, auto...) { first.add(written.substr(0, 1)); });
  size_t left = text_.size() - position + (tag == no_tag ? 0 : tags_[tag].closing.size());
  return terms.automaton(shared_from_this(), {position, tag, just_opened, first, capped(left)});
}

}  // namespace cfg
