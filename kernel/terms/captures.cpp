#include "terms/captures.hpp"

#include "terms/parser.hpp"

namespace cfg {

namespace {

constexpr int max_depth = 1000;

// A closing bracket can follow a value too, but then no more keys come.
bool may_follow_value(char byte) {
  return byte == ',' || byte == ':' || json_blanks.find(byte) != json_blanks.npos;
}

// Returns the text from the first byte that can start a JSON value and follows `mark` and
// whitespace. The result is empty if there is no such byte.
std::string_view value_after(char mark, std::string_view text) {
  for (size_t at = text.find(mark); at != text.npos; at = text.find(mark, at + 1)) {
    size_t start = text.find_first_not_of(json_blanks, at + 1);
    if (start != text.npos && text.find_first_of("\"[{-0123456789tfn", start) == start)
      return text.substr(start);
  }
  return {};
}

}  // namespace

Term* Captures::read(Term* state, std::string_view text, const History& history) {
  for (std::string_view rest = text; !rest.empty() && state != terms_.nothing();) {
    if (state->starts_with_capture) {
      const History before{text.substr(0, text.size() - rest.size()), &history};
      Boundary boundary{before, rest[0]};
      state = resolve(state, boundary, 0);
    }
    state = parser_.step_into(state, rest);
  }
  return state;
}

Term* Captures::before_token(Term* state, const History& history) {
  Boundary boundary{history, History::special_token[0]};
  return resolve(state, boundary, 0);
}

bool Captures::reaches_past_capture(std::string_view token, Foresight foresight) {
  if (foresight == Foresight::separator) return token.find(',') != token.npos;
  if (foresight == Foresight::next_key) token = value_after(':', token);
  return !value_after(',', token).empty();
}

ByteSet Captures::first(const Term* state) {
  ByteSet bytes = state->first;
  if (state->starts_with_capture) bytes.add(",");
  return bytes;
}

// Replaces each leading capture whose key has ended by what really follows it.
Term* Captures::resolve(Term* term, Boundary& boundary, int depth) {
  Map<Term*, Term*>& resolved = boundary.resolved;
  if (!term->starts_with_capture) return term;
  if (auto known = resolved.find(term); known != resolved.end()) return known->second;
  if (depth > max_depth) throw LimitExceeded(nullptr, "unique items are nested too deeply");
  meter_.spend(16);
  auto inner = [&](Term* part) { return resolve(part, boundary, depth + 1); };

  Term* result = term;
  if (term->kind == Kind::capture) {
    result = reopen(term, boundary);
  } else if (term->kind == Kind::concat) {
    Term* right = term->left->nullable() ? inner(term->right) : term->right;
    result = terms_.concat(inner(term->left), right);
  } else if (term->is_boolean_op()) {
    result = parser_.boolean_ops().make(term->kind, inner(term->left), term->right);
  } else if (term->kind == Kind::choice) {
    std::vector<Term*> options;
    for (Term* option : term->options) options.push_back(inner(option));
    result = terms_.choice(options);
  }
  return resolved[term] = result;
}

// A key has ended if what comes next cannot continue it. A nullable rest of a numeral or a bare key
// in front of the capture will then match the empty string.
Term* Captures::reopen(Term* capture, const Boundary& boundary) {
  const Layout& layout = capture->right->table()->layout();
  const bool is_bare = !layout.delimiters.empty();
  const bool has_ended = is_bare
                             ? boundary.next == History::special_token[0] ||
                                   layout.delimiters.contains(static_cast<uint8_t>(boundary.next))
                             : may_follow_value(boundary.next);
  if (!has_ended) return capture;
  const std::string key = is_bare
                              ? JsonValues::last_bare_key(boundary.before, layout.delimiters)
                              : parser_.json_values(layout.is_python).last_value(boundary.before);
  meter_.spend(key.size());
  return parser_.unordered().reopen(capture, parser_.unordered().spellings(layout, key));
}

}  // namespace cfg
