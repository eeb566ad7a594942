#include "matcher/alternatives.hpp"

#include <algorithm>

namespace cfg {
namespace {

constexpr size_t longest = 256;  // bytes in one alternative
constexpr int class_size = 8;    // so many bytes that lead to one state are free text
constexpr std::string_view blanks = " \t\r\n", punctuation = "\"',:;=()[]{}<>\n";

bool is_in(std::string_view set, char byte) { return set.find(byte) != set.npos; }

// A Lister walks depth-first over the texts that follow `text`.
struct Lister {
  Parser& parser;
  size_t most;
  std::string text;
  std::vector<Alternative> found = {};

  // Lists all sentences. Returns false if there are too many, or if one is not short plain text.
  bool list_sentences(Term* state) {
    if (state->starts_with_token || text.size() > longest) return false;
    if (state->nullable() && !add(true)) return false;
    return all_successors(state, state->first, [&](Term* next) { return list_sentences(next); });
  }

  // Lists the ways through one choice. Returns false if there are too many.
  bool list_ways(Term* state, ByteSet bytes, bool has_chosen) {
    int ways = state->nullable(), widest = 0;
    std::vector<Term*> successors;
    all_successors(state, bytes, [&](Term* next) {
      successors.push_back(next);
      widest = std::max(widest, static_cast<int>(std::ranges::count(successors, next)));
      ++ways;
      return widest < class_size;
    });
    bool is_next_choice = has_chosen && ways > 1 && is_in(punctuation, text.back());
    if (widest >= class_size || state->starts_with_token || is_next_choice ||
        text.size() >= longest || (bytes == state->first && has_optional_blank(state)))
      return add(false);
    if (state->nullable() && !add(true)) return false;
    return all_successors(state, bytes, [&](Term* next) {
      return list_ways(next, next->first, has_chosen || ways > 1);
    });
  }

  // Whether a blank may come that changes nothing about some text after it.
  bool has_optional_blank(Term* state) {
    return std::ranges::any_of(blanks, [&](char blank) {
      Term* after = parser.step(state, static_cast<uint8_t>(blank));
      bool is_optional = after->nullable() && state->nullable();
      after->first.for_each([&](uint8_t byte) {
        if (is_optional || is_in(blanks, static_cast<char>(byte))) return;
        Term* next = parser.step(after, byte);
        is_optional = next->kind != Kind::nothing && next == parser.step(state, byte);
      });
      return is_optional;
    });
  }

  // Calls `visit` after each of `bytes` that is allowed, until it returns false.
  template <class Visit>
  bool all_successors(Term* state, const ByteSet& bytes, Visit visit) {
    bool goes_on = true;
    bytes.for_each([&](uint8_t byte) {
      Term* next = goes_on ? parser.step(state, byte) : nullptr;
      if (!next || next->kind == Kind::nothing) return;
      text.push_back(static_cast<char>(byte));
      goes_on = visit(next);
      text.pop_back();
    });
    return goes_on;
  }

  bool add(bool is_end) {
    found.emplace_back(text, is_end);
    return found.size() <= most;
  }
};

}  // namespace

std::vector<Alternative> alternatives(Parser& parser, Term* state, std::string_view wanted,
                                      size_t most) {
  Lister lister{parser, most, ""};
  if (lister.list_sentences(state)) return std::move(lister.found);
  lister.found.clear();

  for (char byte : wanted) {
    if (!is_in(blanks, byte) || !lister.has_optional_blank(state)) break;
    state = parser.step(state, static_cast<uint8_t>(byte));
    lister.text.push_back(byte);
    if (lister.text == wanted) return {};
  }
  ByteSet layout;
  if (lister.has_optional_blank(state)) layout.add(blanks);
  if (!lister.list_ways(state, state->first & ~layout, false)) return {};
  return std::move(lister.found);
}

}  // namespace cfg
