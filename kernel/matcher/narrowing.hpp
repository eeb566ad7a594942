// Narrowing removes tokens from a mask by the states that they lead to. The token budget and its
// reserve are the two judges that decide which.
//
// It walks the trie, and asks the judge once about each state. Most of a vocabulary is ordinary
// words, though, and inside a string or a pattern those lead to only a few states. If the judge
// gives one verdict on all that a subtree's characters can reach, that decides the whole subtree.
#pragma once

#include "matcher/language.hpp"

namespace cfg {

// A Judge sees a token as the classes of its bytes and the state that it leads to.
class Judge {
 public:
  virtual bool allows(CharClasses classes, State next) = 0;

  // Whether it is quick to see that it allows all the tokens at and below `node`. The bytes above
  // that node have these `classes`, and lead to the state `before`.
  virtual bool allows_subtree(CharClasses classes, Term* before, const Trie::Node& node) = 0;

  // Returns a number for what it sees in these classes. If two non-empty sets have the same number,
  // so has each set between them, and `allows` treats them alike.
  virtual uint32_t kind_of(CharClasses /*classes*/) const { return 0; }

 protected:
  ~Judge() = default;
};

// Removes the text tokens that `judge` does not allow from `mask`, the mask of `state`. Returns
// whether there were any.
bool narrow_text_tokens(Language& language, State state, Bitmask mask, Judge& judge);

// The same, but for the tokens of token references too.
bool narrow_all_tokens(Language& language, State state, Bitmask mask, Judge& judge);

}  // namespace cfg
