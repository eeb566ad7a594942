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
  const History& history;
  size_t most;
  std::string text;
  std::vector<Alternative> found = {};

  // Lists all sentences. Returns false if there are too many, or if one is not short plain text.
  bool list_sentences(Term* state) {
    if (state->starts_with_token || text.size() > longest) return false;
    if (state->nullable() && !add(true)) return false;
    return all_successors(state, Captures::first(state),
                          [&](Term* next) { return list_sentences(next); });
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
    // `bytes` is less than all the first bytes only at the start, where the caller took out the
    // optional blanks. They must not end the alternative there, or it would be empty.
    if (widest >= class_size || state->starts_with_token || is_next_choice ||
        text.size() >= longest || (bytes == Captures::first(state) && has_optional_blank(state)))
      return add(false);
    if (state->nullable() && !add(true)) return false;
    return all_successors(state, bytes, [&](Term* next) {
      return list_ways(next, Captures::first(next), has_chosen || ways > 1);
    });
  }

  // Whether a blank may come that changes nothing about some text after it.
  bool has_optional_blank(Term* state) {
    return std::ranges::any_of(blanks, [&](char blank) {
      Term* after = read(state, {blank});
      bool is_optional = after->nullable() && state->nullable();
      Captures::first(after).for_each([&](uint8_t byte) {
        if (is_optional || is_in(blanks, static_cast<char>(byte))) return;
        const char mark = static_cast<char>(byte);
        Term* next = read(state, {blank, mark});
        is_optional = next->kind != Kind::nothing && next == read(state, {mark});
      });
      return is_optional;
    });
  }

  // Calls `visit` after each of `bytes` that is allowed, until it returns false.
  template <class Visit>
  bool all_successors(Term* state, const ByteSet& bytes, Visit visit) {
    bool goes_on = true;
    bytes.for_each([&](uint8_t byte) {
      Term* next = goes_on ? read(state, {static_cast<char>(byte)}) : nullptr;
      if (!next || next->kind == Kind::nothing) return;
      text.push_back(static_cast<char>(byte));
      goes_on = visit(next);
      text.pop_back();
    });
    return goes_on;
  }

  // Returns the state after `text` and then `more`. The parser alone would know only the spare keys
  // after a capture, and the others would be missing from the list.
  Term* read(Term* state, const std::string& more) {
    return parser.captures().read(state, more, {text, &history});
  }

  bool add(bool is_end) {
    found.emplace_back(text, is_end);
    return found.size() <= most;
  }
};

}  // namespace

std::vector<Alternative> alternatives(Parser& parser, Term* state, const History& history,
                                      std::string_view wanted, size_t most) {
  Lister lister{parser, history, most, ""};
  if (lister.list_sentences(state)) return std::move(lister.found);
  lister.found.clear();

  for (char byte : wanted) {
    if (!is_in(blanks, byte) || !lister.has_optional_blank(state)) break;
    state = lister.read(state, {byte});
    lister.text.push_back(byte);
    if (lister.text == wanted) return {};
  }
  ByteSet layout;
  if (lister.has_optional_blank(state)) layout.add(blanks);
  if (!lister.list_ways(state, Captures::first(state) & ~layout, false)) return {};
  return std::move(lister.found);
}

}  // namespace cfg
