// Reads the vendor's record. With at least as many rows as blocks, a block writes every copy of its
// rows. With fewer, each row has a group of blocks, which share its copies.
#include "../../common/row_copier.hpp"
#include "feeds_repeat_tiling.h"

namespace tilery::cann_ops {
namespace {

struct Place {
  Share rows;
  int64_t group_size;
  int64_t member;
};

__aicore__ Place place_of(const FeedsRepeatTilingData& tiling, int64_t block) {
  if (tiling.core_per_group == 0) {
    const int64_t begin = block * tiling.row_per_core + AscendC::Std::min(block, tiling.row_left);
    return {{begin, begin + tiling.row_per_core + (block < tiling.row_left ? 1 : 0)}, 1, 0};
  }
  const int64_t in_larger_groups = tiling.core_moreover * (tiling.core_per_group + 1);
  const bool is_larger = block < in_larger_groups;
  const int64_t size = tiling.core_per_group + (is_larger ? 1 : 0);
  const int64_t among_equals = is_larger ? block : block - in_larger_groups;
  const int64_t row = (is_larger ? 0 : tiling.core_moreover) + among_equals / size;
  return {{row, row + 1}, size, among_equals % size};
}

template <class Copier>
__aicore__ void repeat_by_input(Copier& copier, const FeedsRepeatTilingData& tiling) {
  const int64_t block = AscendC::GetBlockIdx();
  const Place place = place_of(tiling, block);
  int64_t filled = 0;
  for (int64_t row = 0; row < tiling.length; ++row) {
    const Share copies = copier.copies_of(row, filled);
    if (row >= place.rows.begin && row < place.rows.end) {
      const Share own = share_of(copies.end - filled, place.group_size, place.member);
      copier.copy(row, {filled + own.begin, filled + own.end}, {0, tiling.elem_row});
    }
    filled = copies.end;
  }

  // Block 0 takes the zeros that do not divide evenly.
  const int64_t end = tiling.empty_size * tiling.elem_row;
  const int64_t each = (end - filled * tiling.elem_row) / tiling.max_core_num;
  const int64_t own_end = end - (tiling.max_core_num - 1 - block) * each;
  copier.clear({block == 0 ? filled * tiling.elem_row : own_end - each, own_end});
}

}  // namespace
}  // namespace tilery::cann_ops

extern "C" __global__ __aicore__ void feeds_repeat(GM_ADDR feeds, GM_ADDR counts, GM_ADDR y,
                                                   GM_ADDR /*workspace*/, GM_ADDR tiling_data) {
  using namespace tilery::cann_ops;
  REGISTER_TILING_DEFAULT(FeedsRepeatTilingData);
  GET_TILING_DATA_WITH_STRUCT(FeedsRepeatTilingData, tiling, tiling_data);
  RowCopier<BitsOf<DTYPE_FEEDS>, DTYPE_FEEDS_REPEAT_TIMES> copier(
      feeds, counts, y, tiling.elem_row, tiling.empty_size, tiling.elem_per_loop);
  repeat_by_input(copier, tiling);
}
