// The alternatives of a state are the few texts with which a sentence can go on from it, such as
// the values of an enum. Every continuation begins with exactly one of them, layout aside.
//
// If few sentences are left, the alternatives are those sentences. Otherwise each one runs until
// free text, optional blanks, a token reference, or the next choice after a punctuation mark.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "terms/parser.hpp"

namespace cfg {

// A text, and whether the sentence ends with it.
using Alternative = std::pair<std::string, bool>;

// Returns the alternatives of `state`, or none if there are more than `most`. `history` is the text
// that led to `state`.
//
// Layout is no choice of an answer, so it is left to the model. `wanted` is the text of the token
// that the model would take, and the alternatives have the optional blanks that it begins with.
std::vector<Alternative> alternatives(Parser& parser, Term* state, const History& history,
                                      std::string_view wanted, size_t most);

}  // namespace cfg
