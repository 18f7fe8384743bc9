// The copying of feeds_repeat, whichever way its work is cut. T is an integer of the elements'
// size.
#pragma once

#include "kernel.hpp"

namespace tilery::cann_ops {

template <class T, class Count>
class RowCopier {
 public:
  __aicore__ RowCopier(GM_ADDR feeds, GM_ADDR counts, GM_ADDR y, int64_t row_elements,
                       int64_t output_rows, int64_t piece_elements)
      : feeds_(global<T>(feeds)),
        counts_(global<Count>(counts)),
        y_(global<T>(y)),
        row_elements_(row_elements),
        output_rows_(output_rows),
        piece_elements_(piece_elements) {
    pipe_.InitBuffer(pieces_, 2, piece_elements * sizeof(T));
  }

  // The output rows that an input row fills, if they begin at `first`. The host never sees the
  // counts, so bad ones are caught here, and cut short so that nothing is written outside y.
  __aicore__ Share copies_of(int64_t row, int64_t first) const {
    const int64_t count = counts_.GetValue(row);
    ASSERT(count >= 0 && count <= output_rows_ - first);
    return {first, first + AscendC::Std::min(AscendC::Std::max(count, 0), output_rows_ - first)};
  }

  // Each piece is loaded once, and stored once for each copy.
  __aicore__ void copy(int64_t row, Share copies, Share columns) {
    if (copies.begin >= copies.end) return;
    for (int64_t column = columns.begin; column < columns.end; column += piece_elements_) {
      const int64_t elements = AscendC::Std::min(piece_elements_, columns.end - column);
      AscendC::LocalTensor<T> piece = pieces_.template AllocTensor<T>();
      load(piece, feeds_[row * row_elements_ + column], elements);
      pieces_.EnQue(piece);
      piece = pieces_.template DeQue<T>();
      for (int64_t copy = copies.begin; copy < copies.end; ++copy) {
        store(y_[copy * row_elements_ + column], piece, elements);
      }
      pieces_.FreeTensor(piece);
    }
  }

  // `range` counts elements of y.
  __aicore__ void clear(Share range) {
    if (range.begin >= range.end) return;
    const AscendC::LocalTensor<T> zeros = pieces_.template AllocTensor<T>();
    order<AscendC::HardEvent::MTE3_V>();  // The queue orders only the two copying units.
    AscendC::Duplicate(zeros, T{0}, piece_elements_);
    order<AscendC::HardEvent::V_MTE3>();
    for (int64_t at = range.begin; at < range.end; at += piece_elements_) {
      store(y_[at], zeros, AscendC::Std::min(piece_elements_, range.end - at));
    }
    pieces_.FreeTensor(zeros);
  }

 private:
  AscendC::GlobalTensor<T> feeds_;
  AscendC::GlobalTensor<Count> counts_;
  AscendC::GlobalTensor<T> y_;
  int64_t row_elements_;
  int64_t output_rows_;
  int64_t piece_elements_;
  AscendC::TPipe pipe_;
  AscendC::TQueBind<AscendC::TPosition::VECIN, AscendC::TPosition::VECOUT, 2> pieces_;
};

template <class Element>
using BitsOf = AscendC::Std::conditional_t<sizeof(Element) == 2, uint16_t, uint32_t>;

}  // namespace tilery::cann_ops
