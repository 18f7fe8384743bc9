// Each block walks the counts until it has passed its own run of the output.
#include "../../common/row_copier.hpp"
#include "feeds_repeat_balanced_tiling.h"

namespace tilery::cann_ops {
namespace {

// `part` counts elements of the output. It may begin and end inside a row.
template <class Copier>
__aicore__ void copy_part(Copier& copier, int64_t row, Share part, int64_t width) {
  for (int64_t at = part.begin; at < part.end;) {
    const int64_t copy = at / width;
    const int64_t column = at % width;
    const int64_t copies = column == 0 ? AscendC::Std::max((part.end - at) / width, 1) : 1;
    const int64_t columns = AscendC::Std::min(width - column, part.end - at);
    copier.copy(row, {copy, copy + copies}, {column, column + columns});
    at += copies * columns;
  }
}

template <class Copier>
__aicore__ void repeat_by_output(Copier& copier, const FeedsRepeatBalancedTilingData& tiling) {
  const int64_t block = AscendC::GetBlockIdx();
  const Share own{tiling.starts[block], tiling.starts[block + 1]};
  const int64_t width = tiling.row_elements;
  const bool is_last = block == AscendC::GetBlockNum() - 1;  // It checks every count.
  int64_t filled = 0;
  for (int64_t row = 0; row < tiling.rows && (is_last || filled * width < own.end); ++row) {
    const Share copies = copier.copies_of(row, filled);
    const Share part{AscendC::Std::max(copies.begin * width, own.begin),
                     AscendC::Std::min(copies.end * width, own.end)};
    copy_part(copier, row, part, width);
    filled = copies.end;
  }
  copier.clear({AscendC::Std::max(filled * width, own.begin), own.end});
}

}  // namespace
}  // namespace tilery::cann_ops

extern "C" __global__ __aicore__ void feeds_repeat_balanced(GM_ADDR feeds, GM_ADDR counts,
                                                            GM_ADDR y, GM_ADDR /*workspace*/,
                                                            GM_ADDR tiling_data) {
  using namespace tilery::cann_ops;
  REGISTER_TILING_DEFAULT(FeedsRepeatBalancedTilingData);
  GET_TILING_DATA_WITH_STRUCT(FeedsRepeatBalancedTilingData, tiling, tiling_data);
  RowCopier<BitsOf<DTYPE_FEEDS>, DTYPE_FEEDS_REPEAT_TIMES> copier(
      feeds, counts, y, tiling.row_elements, tiling.output_rows, tiling.piece_elements);
  repeat_by_output(copier, tiling);
}
