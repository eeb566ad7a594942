// Finishes recursive rules: removes left recursion, which the parser cannot follow.
#pragma once

#include "terms/terms.hpp"

namespace cfg {

// Call it once every new `call` has its body. Languages stay as they are, and all terms end up
// settled.
void finalize_rules(WorkMeter& meter, Terms& terms);

}  // namespace cfg
