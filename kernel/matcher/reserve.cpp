#include "matcher/reserve.hpp"

#include <optional>

#include "matcher/narrowing.hpp"
#include "terms/lazy_automaton.hpp"

namespace cfg {

namespace {

// Ordinary values. Their lengths in tokens depend on the vocabulary.
constexpr std::string_view ordinary_text = "Invoice 4031, Okafor Ltd";
constexpr std::string_view ordinary_number = "12345.67";

// These bounds let a step far from the limit skip the reserve.
constexpr uint32_t largest_reserve = 1024;
constexpr uint32_t texts_in_optional_part = 8;

constexpr std::string_view number_bytes = "0123456789+-.eE";
constexpr uint8_t widest_layout = 16;  // more blank tokens in a row are not indentation
constexpr int alphabet_size = 26;      // a state that allows as many bytes may be in free text
constexpr int longest_escape = 4;      // the bytes that "\\u" leaves to be written

constexpr CharClasses quote = classes_in("\""), comma = classes_in(",");
constexpr CharClasses blank = classes_in(" \t\r\n"), numerals = classes_in("0123456789+-.");

bool consists_of(CharClasses classes, CharClasses members) {
  return classes && !(classes & ~members);
}

bool is_in_text(const Term* state) {
  if (state->starts_with_token) return true;
  if (state->first.size() < alphabet_size) return false;
  const Term* head = state->head();
  return head->automaton() ? !head->automaton()->is_list() : !head->is_string_list;
}

// Returns a bound on the bytes of any sentence. It gives up after so many `visits`.
uint32_t longest(const Term* term, int& visits) {
  if (term->recursive || --visits < 0) return unbounded;
  if (term->automaton()) return term->automaton()->longest(*term);
  if (term->is_string_list && term->ceiling != unbounded) return term->ceiling;
  uint64_t length = term->left ? longest(term->left, visits) : term->shortest;
  if (term->kind == Kind::concat && length != unbounded) length += longest(term->right, visits);
  if (term->kind == Kind::repeat) length *= term->max;
  if (term->kind == Kind::intersection)
    length = std::min<uint64_t>(length, longest(term->right, visits));
  for (const Term* option : term->options)
    length = std::max<uint64_t>(length, longest(option, visits));
  return saturated(length);
}

// Whether a term has more leading parts than `visits`, down to those that match a value.
bool branches_widely(const Term* term, int& visits) {
  if (--visits < 0) return true;
  if (term->is_string_list || term->repeats_a_class() || term->is_boolean_op()) return false;
  bool is_wide = false;
  term->for_each_leading(
      [&](const Term* part) { is_wide = is_wide || branches_widely(part, visits); });
  return is_wide;
}

// No value needs a reserve if even the longest completion fits. And where text can go on in very
// many ways, as in a programming language, it is unclear what is pending, and slow to find out.
bool is_exempt(const Position& position) {
  const Term* term = position.state.term;
  int parts = 256, leading_parts = 128;  // they bound the work that each step spends here
  return longest(term, parts) <= position.left + 1 ||
         (is_in_text(term) && branches_widely(term, leading_parts));
}

// Counts the tokens of a text, taking the longest one each time.
uint32_t count_tokens(const Trie& trie, std::string_view text) {
  uint32_t count = 0;
  for (; !text.empty(); ++count) {
    size_t longest = 1;
    for (uint32_t i = 0, node = 0; i < text.size() && (node = trie.child(node, text[i]));) {
      ++i;
      if (!trie.tokens(node, node + 1).empty()) longest = i;
    }
    text.remove_prefix(longest);
  }
  return count;
}

}  // namespace

Runs Runs::after(const Term* from, std::string_view bytes, const Term* to) const {
  Runs next = *this;
  next.blanks = consists_of(classes_in(bytes), blank) ? blanks + (blanks < widest_layout) : 0;
  if (to->shortest < from->shortest) {
    // The end of an escape or of a character does not end a text.
    if (value && !is_in_text(to)) next.value = 0;
  } else if (!is_in_text(from) && is_in_text(to)) {
    next.value = 0;
  } else if (!next.blanks || is_in_text(to)) {
    next.value += value < UINT8_MAX;
  }
  next.widest = std::max(widest, next.blanks);
  next.in_number = !bytes.empty() && number_bytes.find(bytes.back()) != number_bytes.npos;
  return next;
}

// Rules applies the rules of the reserve at one position.
class Reserve::Rules final : public Judge {
 public:
  Rules(Reserve& reserve, const Position& position)
      : reserve_(reserve),
        language_(reserve.language_),
        budget_(reserve.budget_),
        position_(position),
        term_(position.state.term),
        in_text_(is_in_text(term_)),
        count_(budget_.counter().count(position.state)),
        most_kept_(reserve.most_kept(position)),
        may_detour_(language_.may_reach_dead_end() || position.state.opening ||
                    count_ > position.left + 1) {
    Pending pending = reserve.pending_.of(term_);
    kept_ = reserve.tokens_for(pending, position.runs);
    enough_ = capped(uint64_t{count_} + kept_ + utf8::max_pending_bytes);
    if (in_text_ && pending.texts) --pending.texts;
    later_texts_ = pending.texts;
    is_last_part_ = !pending.has_values();
    slack_ = int64_t{position.left} - count_ -
             reserve.tokens_for(pending, position.runs, position.runs.value + 1u);
  }

  bool allows(CharClasses classes, State next) override {
    if (next.term->shortest < term_->shortest) return true;
    if (next != last_.state) last_ = assess(next);
    if (last_.estimate <= position_.left || may_go_without_room(classes)) return true;
    // Counting tokens is slow, so it comes last.
    if (!last_.has_room)
      last_.has_room =
          fits_beside(last_.kept) || (may_detour_ && budget_.counter().count(next) < count_);
    return *last_.has_room || (opens_first_member(classes) && fits_beside(last_.least));
  }

  // Whether it allows every token, given that none leaves more than `peak` bytes to be written.
  bool allows_all(uint32_t peak) const {
    const int64_t growth = std::max<int64_t>(int64_t{peak} - term_->shortest, 0);
    return peak != unbounded && count_ + growth + most_kept_ <= position_.left;
  }

  // Whether all the tokens below `node` clearly continue the text, and have room to.
  bool allows_subtree(CharClasses classes, Term* before, const Trie::Node& node) override {
    if (!in_text_ || slack_ < 0 || (classes | node.classes) & quote) return false;
    const int64_t length = length_after_loop(before, node);
    return length - term_->shortest <= std::min<int64_t>(slack_, utf8::max_pending_bytes);
  }

  uint32_t kind_of(CharClasses classes) const override {
    const uint32_t marks = bool(classes & quote) + 2 * bool(classes & comma);
    return in_text_ ? marks
                    : marks + 4 * consists_of(classes, blank) + 8 * consists_of(classes, numerals);
  }

  // A number of tokens left with which it would allow all the tokens so far.
  uint32_t enough() const { return enough_; }

 private:
  struct Next {
    State state{};
    uint32_t longer = 0;    // see `Pending`
    uint32_t kept = 0;      // its reserve
    uint32_t least = 0;     // the same if each text gets one token
    uint32_t estimate = 0;  // that and its count, with a token for each byte that it has gained
    bool has_more = false;  // whether it needs a larger reserve than the state before it
    std::optional<bool> has_room{};  // whether its reserve fits, once that is known
  };

  Next assess(State next) {
    const Pending pending = reserve_.pending_.of(next.term);
    const uint32_t whole = reserve_.tokens_for(pending, position_.runs);
    // The texts of an optional part get half the room, since to cut one loses less than the part.
    // They get a quarter if no required value follows.
    const uint32_t new_texts = pending.texts - std::min(pending.texts, later_texts_);
    const uint32_t waived_each = reserve_.ordinary_.text * (is_last_part_ ? 3 : 2) / 4;
    const uint32_t waived = std::min(whole, new_texts * waived_each);
    const uint32_t kept = std::min(whole - waived, most_kept_);
    const uint32_t estimate =
        capped(uint64_t{count_} + (next.term->shortest - term_->shortest) + kept);
    enough_ = std::max(enough_, estimate);
    Pending brief = pending;
    brief.longer += std::exchange(brief.texts, 0);
    const uint32_t least = std::min(kept, reserve_.tokens_for(brief, position_.runs));
    return {next, pending.longer, kept, least, estimate, whole > kept_};
  }

  // A container that nothing required follows is better short than empty.
  bool opens_first_member(CharClasses classes) const {
    return is_last_part_ && last_.has_more && !(classes & comma);
  }

  bool fits_beside(uint32_t kept) {
    return kept <= position_.left && budget_.fits(last_.state, position_.left - kept);
  }

  bool may_go_without_room(CharClasses classes) {
    const int64_t growth = int64_t{last_.state.term->shortest} - term_->shortest;
    if (in_text_) {
      const bool has_left = classes & quote && !is_in_text(last_.state.term);
      // Where an object takes any key, the start of an optional key looks like text.
      const bool opens_member = last_.has_more && growth > longest_escape;
      return !has_left && !opens_member && growth <= slack_;
    }
    // A value or a gap that runs on for too long is treated like free text.
    const Runs runs = position_.runs;
    if (consists_of(classes, blank) ? runs.blanks == widest_layout
                                    : runs.value > reserve_.ordinary_.number)
      return !last_.has_more && growth <= slack_;
    if (consists_of(classes, blank)) return fits_beside(last_.longer);
    // A number that starts a list is an optional part like any other.
    if (consists_of(classes, numerals) && (runs.in_number || is_last_part_)) return true;
    return !last_.has_more && !(classes & comma);
  }

  Reserve& reserve_;
  Language& language_;
  TokenBudget& budget_;
  const Position& position_;
  Term* const term_;
  const bool in_text_;
  const uint32_t count_, most_kept_;
  // Whether the only tokens that fit may be ones that lower the count, but not the length.
  const bool may_detour_;
  uint32_t kept_, later_texts_, enough_;
  bool is_last_part_;  // whether no value is pending, apart from the current text
  int64_t slack_;      // the tokens that the current value may still take
  Next last_;
};

Reserve::Reserve(Language& language, TokenBudget& budget)
    : Cache(language.engine().store),
      language_(language),
      budget_(budget),
      ordinary_{count_tokens(language.masker({}).trie(), ordinary_text),
                count_tokens(language.masker({}).trie(), ordinary_number)},
      pending_(language, budget.counter(), ordinary_) {}

// About half of the gaps get blanks.
uint32_t Reserve::tokens_for(const Pending& pending, Runs runs, uint32_t share) const {
  if (!pending.has_values()) return 0;  // layout alone is no reason to cut a text
  const uint32_t halves =
      pending.gaps * std::min(share, 1u + runs.widest) + pending_.half_tokens(pending, share);
  return std::min((halves + 1) / 2, largest_reserve);
}

uint32_t Reserve::most_kept(const Position& position) {
  const uint32_t kept = tokens_for(pending_.of(position.state.term), position.runs);
  return std::min(kept + texts_in_optional_part * ordinary_.text, largest_reserve);
}

bool Reserve::allows(const Position& position, std::string_view bytes, State next) {
  auto fits_with = [&](uint32_t kept) {
    return kept <= position.left &&
           budget_.bytes_suffice(next.term->shortest, position.left - kept);
  };
  return next.term->shortest < position.state.term->shortest ||
         (!next.opening && (fits_with(largest_reserve) || fits_with(most_kept(position)))) ||
         is_exempt(position) || Rules(*this, position).allows(classes_in(bytes), next);
}

bool Reserve::narrow(const Position& position, uint32_t peak, Bitmask mask, bool is_whole) {
  const auto& [state, runs, left] = position;
  auto all_fit_with = [&](uint32_t kept) {
    return kept <= position.left && budget_.all_fit(position.state, position.left - kept, peak);
  };
  if (all_fit_with(largest_reserve) || all_fit_with(most_kept(position))) return false;
  const std::pair<Term*, uint32_t> key{state.term, 2 * runs.widest + state.opening};
  if (auto known = enough_.find(key); known != enough_.end() && known->second <= left) return false;
  if (is_exempt(position)) return false;

  Rules rules(*this, position);
  if (rules.allows_all(peak)) return false;
  const bool narrowed = narrow_all_tokens(language_, state, mask, rules);
  if (is_whole) {
    if (!enough_.count(key)) store_.charge(64);
    enough_[key] = rules.enough();
  }
  return narrowed;
}

void Reserve::drop() { enough_ = {}; }

}  // namespace cfg
