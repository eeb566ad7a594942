// What the kernel throws when a grammar asks for more than it may have.
#pragma once

#include <stdexcept>

namespace cfg {

// Python sees it as a GrammarError.
struct LimitExceeded : std::runtime_error {
  using std::runtime_error::runtime_error;
};

}  // namespace cfg
