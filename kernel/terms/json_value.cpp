#include "terms/json_value.hpp"

#include <algorithm>
#include <charconv>

#include "terms/unordered.hpp"

namespace cfg {

namespace {

// The letters of the short escapes, and the characters that they stand for.
constexpr std::string_view escape_letters = "\"\\/bfnrt", escaped = "\"\\/\b\f\n\r\t";
constexpr std::string_view punctuation = "\"'[]{},: \t\n\r";
constexpr std::pair<std::string_view, std::string_view> json_and_python_words[] = {
    {"true", "True"}, {"false", "False"}, {"null", "None"}};

bool has(std::string_view set, char byte) { return set.find(byte) != set.npos; }

std::string_view pop(std::string_view& text, size_t count) {
  std::string_view front = text.substr(0, count);
  text.remove_prefix(front.size());
  return front;
}

uint32_t pop_hexadecimal(std::string_view& text, size_t width = 4) {
  std::string_view digits = pop(text, width);
  uint32_t unit = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), unit, 16);
  return unit;
}

// Removes one character or escape from the contents of a string, and returns its code point.
uint32_t pop_decoded(std::string_view& text) {
  if (text.size() < 2 || text[0] != '\\') return utf8::pop_character(text);
  pop(text, 1);
  if (size_t i = escape_letters.find(text[0]); i != text.npos) return pop(text, 1), escaped[i];
  const char letter = pop(text, 1)[0];
  if (letter == 'x') return pop_hexadecimal(text, 2);
  if (letter == 'U') return std::min(pop_hexadecimal(text, 8), 0x10FFFFu);
  if (letter != 'u') return static_cast<uint8_t>(letter);
  uint32_t unit = pop_hexadecimal(text);
  if (unit >> 10 != 0xD800 >> 10 || !text.starts_with("\\u")) return unit;
  pop(text, 2);
  return 0x10000 + ((unit & 0x3FF) << 10 | (pop_hexadecimal(text) & 0x3FF));
}

// A BackwardReader takes bytes from the end of a history.
class BackwardReader {
 public:
  explicit BackwardReader(const History& history) : piece_(&history), unread_(history.bytes) {}

  bool has_more() {
    while (unread_.empty() && piece_->before) piece_ = piece_->before, unread_ = piece_->bytes;
    return !unread_.empty();
  }
  bool is_at_end() const { return taken_.empty(); }
  char peek() const { return unread_.back(); }
  char take() {
    taken_.push_back(unread_.back());
    unread_.remove_suffix(1);
    return taken_.back();
  }
  std::string taken() const { return {taken_.rbegin(), taken_.rend()}; }

 private:
  const History* piece_;
  std::string_view unread_;
  std::string taken_;
};

}  // namespace

// JSON can be read backwards, since a quote inside a string always follows a backslash, and one
// that opens a string never does.
std::string JsonValues::last_value(const History& history) const {
  BackwardReader reader(history);
  while (reader.has_more() && !has(punctuation, reader.peek())) reader.take();
  for (int depth = 0; (reader.is_at_end() || depth > 0) && reader.has_more();) {
    const char mark = reader.take();
    depth += has("]}", mark) - has("[{", mark);
    for (bool in_string = is_quote(mark); in_string && reader.has_more();)
      in_string = reader.take() != mark || (reader.has_more() && reader.peek() == '\\');
  }
  return reader.taken();
}

std::string JsonValues::last_bare_key(const History& history, const ByteSet& delimiters) {
  BackwardReader reader(history);
  while (reader.has_more() && reader.peek() != History::special_token[0] &&
         !delimiters.contains(static_cast<uint8_t>(reader.peek())))
    reader.take();
  return reader.taken();
}

Spellings JsonValues::spellings(const std::string& text) {
  if (auto known = known_.find(text); known != known_.end()) return known->second;
  store_.charge(96 + text.size());
  bool is_well_formed = utf8::step(utf8::boundary, text) == utf8::boundary;
  Spellings found = is_well_formed ? parse(text) : Spellings{terms_.nothing(), nullptr};
  return known_[text] = found;
}

Term* JsonValues::unite(Term* known, Term* value) {
  struct Branch {
    Term* head;
    List<Term*> siblings;
  };
  std::vector<Branch> path;
  while (value->kind == Kind::concat) {
    List<Term*> options = known->kind == Kind::choice ? known->options : List<Term*>{known};
    auto same = std::ranges::find_if(options, [&](const Term* option) {
      return option->kind == Kind::concat && option->left == value->left;
    });
    if (same == options.end()) break;
    known = (*same)->right;
    options.erase(same);
    path.push_back({value->left, std::move(options)});
    value = value->right;
  }
  Term* united = terms_.choice(known, value);
  for (; !path.empty(); path.pop_back()) {
    auto& [head, siblings] = path.back();
    siblings.push_back(terms_.concat(head, united));
    united = terms_.choice(siblings);
  }
  return united;
}

Spellings JsonValues::parse(std::string_view text) {
  std::vector<Term*> values;   // those that are not in a closed container yet
  std::vector<size_t> starts;  // for each open container, where its values begin
  Term* contents = nullptr;
  const bool is_string = !is_python_ && text.starts_with('"');
  while (!text.empty()) {
    if (!has(punctuation, text[0])) {
      values.push_back(scalar(pop(text, text.find_first_of(punctuation))));
      continue;
    }
    const char mark = pop(text, 1)[0];
    if (is_quote(mark)) {
      const std::vector<Term*> characters = pop_characters(text, mark);
      if (is_string) contents = chain(characters, terms_.empty());
      // One class for both quotes keeps the shape that `unite` can share.
      ByteSet quotes;
      quotes.add(is_python_ ? "\"'" : "\"");
      Term* quote = terms_.bytes(quotes);
      values.push_back(terms_.concat(quote, chain(characters, quote)));
    } else if (has("[{", mark)) {
      starts.push_back(values.size());
    } else if (has("]}", mark) && !starts.empty()) {
      auto inside = std::span(values).subspan(starts.back());
      Term* closed = mark == ']' ? array(inside) : object(inside);
      values.resize(starts.back());
      values.push_back(closed);
      starts.pop_back();
    }
  }
  return {values.empty() ? terms_.nothing() : values[0], is_string ? contents : nullptr};
}

// Removes the rest of a string, and returns the spellings of each character before its closing
// quote.
std::vector<Term*> JsonValues::pop_characters(std::string_view& text, char quote) {
  std::vector<Term*> characters;
  while (!text.empty() && text[0] != quote) characters.push_back(character(pop_decoded(text)));
  pop(text, 1);
  return characters;
}

// The concatenation nests to the right, which is the shape that `unite` can share.
Term* JsonValues::chain(std::span<Term* const> heads, Term* tail) {
  for (size_t i = heads.size(); i-- > 0;) tail = terms_.concat(heads[i], tail);
  return tail;
}

Term* JsonValues::character(uint32_t code) {
  if (auto known = characters_.find(code); known != characters_.end()) return known->second;
  auto escape = [&](uint32_t unit, Term* rest, std::string_view letter = "u", int width = 4) {
    for (int shift = 0; shift < 4 * width; shift += 4) {
      ByteSet digit;
      digit.add(static_cast<uint8_t>("0123456789abcdef"[unit >> shift & 15]));
      digit.add(static_cast<uint8_t>("0123456789ABCDEF"[unit >> shift & 15]));
      rest = terms_.concat(terms_.bytes(digit), rest);
    }
    return terms_.concat(terms_.literal("\\"), terms_.concat(terms_.literal(letter), rest));
  };
  std::vector<Term*> options{
      code < 0x10000 ? escape(code, terms_.empty())
                     : escape(0xD7C0 + (code >> 10), escape(0xDC00 + code % 1024, terms_.empty()))};
  if (code >= ' ' && (code != '"' || is_python_) && code != '\\')
    options.push_back(terms_.encodings({{code, code}}, ByteSet::all()));
  if (size_t i = code < 0x80 ? escaped.find(static_cast<char>(code)) : escaped.npos;
      i != escaped.npos)
    options.push_back(terms_.literal(std::string{'\\', escape_letters[i]}));
  if (is_python_) {
    options.push_back(escape(code, terms_.empty(), "U", 8));
    if (code < 0x100) options.push_back(escape(code, terms_.empty(), "x", 2));
    if (code == '\'') options.push_back(terms_.literal("\\'"));
  }
  store_.charge(32);
  return characters_[code] = terms_.choice(options);
}

Term* JsonValues::scalar(std::string_view text) {
  for (auto [json, python] : json_and_python_words)
    if (is_python_ && (text == json || text == python))
      return terms_.choice(terms_.literal(json), terms_.literal(python));
  if (text.find_first_not_of("-.0123456789") != text.npos) return terms_.literal(text);
  if (has(text, '.')) text = text.substr(0, text.find_last_not_of('0') + 1);
  if (text.ends_with('.')) text.remove_suffix(1);
  Term* zero = terms_.literal("0");
  std::vector<Term*> digits;
  for (char digit : text) digits.push_back(terms_.literal({&digit, 1}));
  if (text == "0" || text == "-0") digits = {terms_.choice(zero, terms_.literal("-0"))};
  if (has(text, '.')) return chain(digits, terms_.repeat(zero, 0, unbounded));
  Term* fraction = terms_.concat(terms_.literal("."), terms_.repeat(zero, 1, unbounded));
  return chain(digits, terms_.repeat(fraction, 0, 1));
}

Term* JsonValues::spaced(std::string_view mark) {
  ByteSet blanks;
  blanks.add(json_blanks);
  return terms_.concat(terms_.literal(mark), terms_.repeat(terms_.bytes(blanks), 0, unbounded));
}

Term* JsonValues::array(std::span<Term* const> items) {
  Term *space = spaced(""), *comma = spaced(","), *rest = terms_.literal("]");
  for (size_t i = items.size(); i-- > 0;) {
    rest = terms_.concat(items[i], terms_.concat(space, rest));
    if (i > 0) rest = terms_.concat(comma, rest);
  }
  return terms_.concat(spaced("["), rest);
}

Term* JsonValues::object(std::span<Term* const> keys_and_values) {
  Layout layout;
  layout.opening = spaced("{"), layout.separator = spaced(",");
  layout.closing = terms_.literal("}");
  Term *space = spaced(""), *colon = terms_.concat(space, spaced(":"));
  for (size_t i = 0; i + 1 < keys_and_values.size(); i += 2) {
    Term* value = terms_.concat(colon, terms_.concat(keys_and_values[i + 1], space));
    Slot& slot = layout.slots.emplace_back();
    slot.options.push_back({"", {}, terms_.concat(keys_and_values[i], value)});
    slot.required = true;
  }
  return unordered_.container(std::move(layout));
}

void JsonValues::drop() {
  known_ = {};
  characters_ = {};
}

}  // namespace cfg
