#include "plan/partition.hpp"

#include <algorithm>
#include <numeric>

#include "base/allow_interrupt.hpp"
#include "base/text.hpp"
#include "plan/geometry.hpp"

namespace tilery {
namespace {

struct Cut {
  int axis = -1;  // An index into the walk's axes; -1 if the cell needs no cut.
  int64_t at = 0;
};

class Partition {
 public:
  Partition(const std::vector<const Box*>& boxes, const std::vector<int>& axes)
      : axes_(axes), rank_(static_cast<int>(axes.size())) {
    ranges_.reserve(boxes.size() * axes.size());
    for (const Box* box : boxes) {
      for (const int axis : axes) ranges_.push_back(along(*box, axis));
    }
    Node root{.boxes = std::vector<int32_t>(boxes.size())};
    std::iota(root.boxes.begin(), root.boxes.end(), 0);
    for (int axis = 0; axis < rank_; ++axis) {
      Range& bounds = root.cell[axis] = range(0, axis);
      for (const int32_t box : root.boxes) {
        bounds.begin = lesser(bounds.begin, range(box, axis).begin);
        bounds.end = greater(bounds.end, range(box, axis).end);
      }
    }
    pending_.push_back(std::move(root));
  }

  void walk(CellVisitor visit) {
    // A tiling needs a few dozen steps for each box.
    int64_t steps_left = 50'000'000 + 200 * std::ssize(pending_.front().boxes);
    while (!pending_.empty()) {
      allow_interrupt();
      Node node = std::move(pending_.back());
      pending_.pop_back();
      steps_left -= std::ssize(node.boxes);
      require(steps_left >= 0, "check: the tiles cross each other too much to be checked");
      const Cut cut = choose_cut(node);
      if (cut.axis >= 0) {
        split(std::move(node), cut);
        continue;
      }
      Box cell;
      for (int axis = 0; axis < rank_; ++axis) set_along(cell, axes_[axis], node.cell[axis]);
      if (!visit(cell, node.boxes)) return;
    }
  }

 private:
  struct Node {
    std::array<Range, kMaxAxes> cell{};
    std::vector<int32_t> boxes;  // Those that reach into the cell.
  };

  static constexpr int64_t kSamples = 16;

  Range range(int32_t box, int axis) const {
    return ranges_[static_cast<size_t>(box) * rank_ + axis];
  }

  // Judges from a few of the boxes. If those all contain the cell, any face of another will do.
  Cut choose_cut(const Node& node) const {
    const int64_t count = std::ssize(node.boxes);
    std::array<int32_t, kSamples> samples{};
    const int64_t sampled = lesser(count, kSamples);
    for (int64_t i = 0; i < sampled; ++i) {
      // Each sample lies at another place in its stretch, or a grid would show only one column.
      const Range stretch = even_share(count, sampled, i);
      samples[i] = node.boxes[stretch.begin + i * 2654435761 % stretch.size()];
    }
    Cut cut = best_cut(node, std::span(samples).first(sampled));
    for (int64_t i = 0; cut.axis < 0 && count > sampled && i < count; ++i) {
      cut = best_cut(node, std::span(node.boxes).subspan(i, 1));
    }
    return cut;
  }

  // On each axis, tries the median face. The best leaves fewest boxes on its fuller side.
  Cut best_cut(const Node& node, std::span<const int32_t> boxes) const {
    Cut best;
    int64_t best_score = kInt64Max;
    for (int axis = 0; axis < rank_; ++axis) {
      std::array<int64_t, 2 * kSamples> faces;
      int count = 0;
      for (const int32_t box : boxes) {
        const Range extent = range(box, axis);
        if (extent.begin > node.cell[axis].begin) faces[count++] = extent.begin;
        if (extent.end < node.cell[axis].end) faces[count++] = extent.end;
      }
      if (count == 0) continue;
      std::nth_element(faces.begin(), faces.begin() + count / 2, faces.begin() + count);
      const int64_t at = faces[count / 2];
      int64_t below = 0;
      int64_t above = 0;
      for (const int32_t box : boxes) {
        below += range(box, axis).begin < at ? 1 : 0;
        above += range(box, axis).end > at ? 1 : 0;
      }
      // A box that straddles the cut is work for both sides, so it counts again.
      const int64_t score = greater(below, above) + 2 * (below + above);
      if (score < best_score) {
        best_score = score;
        best = {axis, at};
      }
    }
    return best;
  }

  void split(Node below, Cut cut) {
    Node above{.cell = below.cell, .boxes = {}};
    below.cell[cut.axis].end = above.cell[cut.axis].begin = cut.at;
    above.boxes.reserve(below.boxes.size());
    size_t kept = 0;
    for (const int32_t box : below.boxes) {
      if (range(box, cut.axis).end > cut.at) above.boxes.push_back(box);
      if (range(box, cut.axis).begin < cut.at) below.boxes[kept++] = box;
    }
    below.boxes.resize(kept);
    if (!above.boxes.empty()) pending_.push_back(std::move(above));
    if (!below.boxes.empty()) pending_.push_back(std::move(below));
  }

  const std::vector<int>& axes_;
  int rank_;
  std::vector<Range> ranges_;  // [box][axis]: a quarter of the memory traffic of whole boxes.
  std::vector<Node> pending_;
};

}  // namespace

void for_each_cell(const std::vector<const Box*>& boxes, const std::vector<int>& axes,
                   CellVisitor visit) {
  if (!boxes.empty()) Partition(boxes, axes).walk(visit);
}

}  // namespace tilery
