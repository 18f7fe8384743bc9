// Running a tiling's tiles one by one on seeded data, to see what comes out. This is evidence of
// another kind than the checker's: it shares none of its geometry.
#pragma once

#include <functional>
#include <random>

#include "base/memory.hpp"
#include "base/parallel.hpp"
#include "tilery/plan.hpp"
#include "tilery/tensor.hpp"

namespace tilery {

struct ReplayResult {
  int64_t elements = 0;
  int64_t wrong = 0;        // Those that no tile wrote are among them.
  int64_t stray_tiles = 0;  // They reach outside the problem, and only the rest of them was run.
  std::string first_wrong;
};

class Replay {
 public:
  // `work` is about how many multiply-adds it will take. Refuses what would take minutes.
  Replay(const Tiling& tiling, double work);

  const Tiling& tiling() const { return tiling_; }

  // Dense tensors that live as long as the replay does. None is written before fill(), so a replay
  // that is too large is refused before it has used any memory.
  MutableTensorView zeros(DType dtype, const Dims& shape);
  MutableTensorView integers(DType dtype, const Dims& shape, int64_t low, int64_t high);
  MutableTensorView floats(const Dims& shape);      // float32, from -2 to 2.
  MutableTensorView like(const TensorView& other);  // Left for poison() to write.
  void count_bytes(int64_t bytes);  // Of memory that the caller will allocate itself.
  void fill();

  // Makes no element equal `expected`'s.
  static void poison(const MutableTensorView& tensor, const TensorView& expected);

  // Visits the part of each tile that is in each region, in the tiling's order.
  void for_each_tile(FunctionRef<void(int64_t core, const Box& box)> visit);

  // Whether a partial result from `core` is added to one from `earlier_core`, or overwrites it.
  bool combines(int64_t earlier_core, int64_t core) const {
    return tiling_.merged || earlier_core == core;
  }

  void compare(std::string_view name, const TensorView& found, const TensorView& expected,
               double tolerance = 0);

  const ReplayResult& result() const { return result_; }

 private:
  MutableTensorView unwritten(DType dtype, const Dims& shape);

  const Tiling& tiling_;
  std::vector<Storage<std::byte>> storage_;
  std::vector<std::function<void()>> fillers_;
  int64_t bytes_ = 0;
  std::minstd_rand random_;
  ReplayResult result_;
};

}  // namespace tilery
