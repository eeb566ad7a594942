// The last pass of the compiler removes left recursion, on which the parser would not terminate.
#pragma once

#include "terms/terms.hpp"

namespace cfg {

// Rewrites left-recursive rules without changing their languages, and finalizes all terms. Call it
// after every new `call` term has its body.
void finalize_rules(WorkMeter& meter, Terms& terms);

}  // namespace cfg
