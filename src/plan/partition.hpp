// Cuts space into cells until no box begins or ends inside one. Whatever is true of one point
// of a cell is then true of all of it, which is how the checker avoids visiting elements.
#pragma once

#include <span>
#include <vector>

#include "base/parallel.hpp"
#include "tilery/plan.hpp"

namespace tilery {

// `covering` holds the indices, ascending, of the boxes that contain the cell; there is at least
// one. Returning false ends the walk.
using CellVisitor = FunctionRef<bool(const Box& cell, std::span<const int32_t> covering)>;

// Only `axes` are cut or compared. Takes about n log n steps for n boxes that tile a space.
// Throws Error for boxes that cross each other so much that it would take many times that.
void for_each_cell(const std::vector<const Box*>& boxes, const std::vector<int>& axes,
                   CellVisitor visit);

}  // namespace tilery
