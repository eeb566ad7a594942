// This fills the masks of many matchers in one call, without the GIL, and on several threads.
//
// The rows of one engine are filled in turn, so each thread needs an engine of its own. Matchers
// move from crowded engines until the rows are spread evenly, and then stay where they are.
#pragma once

#include "python/handles.hpp"

namespace cfg {

struct Row {
  MatcherHandle* matcher;
  Bitmask mask;
};

// A RowFailure is the exception that stopped a batch, and the row that threw it.
struct RowFailure {
  size_t row;
  std::exception_ptr error;
};

std::optional<RowFailure> fill_batch(std::span<const Row> rows, size_t threads);

}  // namespace cfg
