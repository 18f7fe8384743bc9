// See ../op_host/calls.cpp. tests/python/test_emulate_calls.py has the answer to each call.
#include <initializer_list>

#include "calls_key.h"
#include "kernel_operator.h"
#include "kernel_operator_list_tensor_intf.h"

using namespace AscendC;

namespace {

template <class T, int32_t kElements>
class Caller {
 public:
  Caller(GM_ADDR pair, const char* call) : call_(call) {
    for (LocalTensor<T>* tensor : {&a_, &b_, &y_, &spare_}) {
      TBuf<> buffer;
      pipe_.InitBuffer(buffer, 8 * kElements);
      *tensor = buffer.Get<T>();
    }
    const ListTensorDesc list(pair);
    source_.SetGlobalBuffer(list.GetDataPtr<T>(1));
    DataCopy(b_, source_, kElements);
    source_.SetGlobalBuffer(list.GetDataPtr<T>(0));
    DataCopy(a_, source_, kElements);
    Duplicate(y_, 0, kElements);
    PipeBarrier<PIPE_ALL>();
  }

  // Returns how many elements y has.
  uint64_t run(GM_ADDR y, int32_t factor) {
    uint64_t kept = kElements;
    compute();
    select();
    reduce();
    rearrange();
    copy();
    if (is("GatherMask")) GatherMask(y_, a_, 2, true, 64, {1, 1, 8, 0}, kept);
    Muls(y_, y_, factor, kElements);
    PipeBarrier<PIPE_ALL>();
    GlobalTensor<T> target;
    target.SetGlobalBuffer(reinterpret_cast<T*>(y));
    DataCopy(target, y_, kElements);
    return kept;
  }

 private:
  static constexpr int32_t kPerBlock = 32 / sizeof(T);

  bool is(const char* name) const { return __builtin_strcmp(call_, name) == 0; }

  template <class U>
  LocalTensor<U> spare() const {
    return spare_.template ReinterpretCast<U>();
  }

  static LocalTensor<T> whole(LocalTensor<T> tensor) {
    tensor.SetSize(kElements);
    return tensor;
  }

  void round(RoundMode mode) {
    Cast(spare<int32_t>(), a_, mode, kElements);
    Cast(y_, spare<int32_t>(), RoundMode::CAST_NONE, kElements);
  }

  void compute() {
    if (is("Sub")) Sub(y_, a_, b_, kElements);
    if (is("Div")) Div(y_, a_, b_, kElements);
    if (is("Maxs")) Maxs(y_, a_, 1, kElements);
    if (is("Exp")) Exp(y_, a_, kElements);
    if (is("Tanh")) Tanh(y_, a_, kElements);
    if (is("Axpy")) Axpy(y_ = b_, a_, 2, kElements);
    if (is("Fma")) Fma(y_, a_, b_, a_, kElements);
    if (is("formula")) whole(y_) = a_ * b_;
    if (is("masked Add")) Add(y_, a_, b_, 5, 2, {1, 1, 1, 1, 2, 0});
    if (is("Cast rint")) round(RoundMode::CAST_RINT);
    if (is("Cast round")) round(RoundMode::CAST_ROUND);
    if (is("Cast floor")) round(RoundMode::CAST_FLOOR);
    if (!is("scalars")) return;
    const float first = a_.GetValue(0);
    y_.SetValue(0, sqrt(abs(first)) + min(2, 3.5F) +
                       ScalarCast<float, int32_t, RoundMode::CAST_CEIL>(first));
  }

  void select() {
    if (is("Select")) {
      Compare(spare<uint8_t>(), a_, b_, CMPMODE::LT, kElements);
      Select(y_, spare<uint8_t>(), a_, b_, SELMODE::VSEL_TENSOR_TENSOR_MODE, kElements);
    }
    if (is("Select formula")) {
      spare<uint8_t>() = whole(a_) >= b_;
      Select(y_, spare<uint8_t>(), a_, b_, SELMODE::VSEL_TENSOR_TENSOR_MODE, kElements);
    }
    if (is("Select scalar")) {
      CompareScalar<uint8_t>(spare<uint8_t>(), a_, 0, CMPMODE::GE, kElements);
      Select(y_, spare<uint8_t>(), a_, T{7}, SELMODE::VSEL_TENSOR_SCALAR_MODE, kElements);
    }
  }

  void reduce() {
    const uint32_t shape[] = {4, 13};
    if (is("ReduceSum")) ReduceSum(y_, a_, spare_, 100);
    if (is("ReduceMax")) ReduceMax(y_, a_, spare_, 100);
    if (is("WholeReduceSum")) WholeReduceSum(y_, a_, 10, 2, 1, 1, 16 / kPerBlock);
    if (is("WholeReduceMin"))
      WholeReduceMin(y_, a_, 10, 2, 1, 1, 16 / kPerBlock, ReduceOrder::ORDER_ONLY_VALUE);
    if (is("BlockReduceMax")) BlockReduceMax(y_, a_, 1, 8 * kPerBlock, 1, 1, 8);
    if (is("PairReduceSum")) PairReduceSum(y_, a_, 2, 8 * kPerBlock, 1, 1, 8);
    if (is("Sum")) Sum(y_, a_, {4, 16, 13});
    if (is("ReduceMax RA")) ReduceMax<T, Pattern::Reduce::RA>(y_, a_, shape, true);
  }

  void sort(bool merges) {
    const LocalTensor<uint32_t> indices = spare<uint32_t>();
    const LocalTensor<T> records = spare_[GetSortOffset<T>(64)];
    CreateVecIndex(spare<int32_t>(), 0, 64);
    if (merges) {
      const uint16_t lengths[] = {32, 32, 0, 0};
      Sort32(b_, a_, indices, 2);
      MrgSort<T>(records, {b_, b_[GetSortOffset<T>(32)], b_, b_}, {lengths, false, 3, 1});
    } else {
      Sort<T, true>(records, a_, indices, b_, 2);
    }
    Extract(y_, indices, records, 2);
    Cast(y_[64], spare<int32_t>(), RoundMode::CAST_NONE, 64);
  }

  void rearrange() {
    const uint32_t wide[] = {16, 16};
    const uint32_t tall[] = {16, 1};
    if (is("Sort") || is("MrgSort")) sort(is("MrgSort"));
    if (is("Brcb")) Brcb(y_, a_, 1, {1, 8});
    if (is("Broadcast")) Broadcast<T, 2, 1>(y_, a_, wide, tall);
    if (is("Gather")) {
      ArithProgression(spare<int32_t>(), (kElements - 1) * sizeof(T), -int32_t{sizeof(T)},
                       kElements);
      Gather(y_, a_, spare<uint32_t>(), 0, kElements);
    }
    if (!is("TransDataTo5HD")) return;
    LocalTensor<T> to[16];
    LocalTensor<T> from[16];
    for (int i = 0; i < 16; ++i) {
      to[i] = y_[kPerBlock * i];
      from[i] = a_[16 * i];
    }
    TransDataTo5HD(to, from, {false, false, 16 / kPerBlock, 16, 1});
  }

  void copy() {
    const DataCopyExtParams runs(2, 3 * sizeof(T), 2 * sizeof(T), 0, 0);
    PipeBarrier<PIPE_ALL>();
    if (is("padded")) DataCopyPad(y_, source_, runs, {true, 1, 0, 9});
    if (is("compact")) DataCopyPad<T, PaddingMode::Compact>(y_, source_, runs, {});
    if (is("strided")) DataCopy<T, 2>(y_, source_, {{{16, 1}, {1, 16}, {16, 16}}, 0});
    if (is("looped")) {
      SetLoopModePara({2, 2, 32 * sizeof(T), 16 * sizeof(T), 128 * sizeof(T), 32 * sizeof(T)},
                      DataCopyMVType::OUT_TO_UB);
      DataCopyPad(y_, source_, DataCopyExtParams(1, 16 * sizeof(T), 0, 0, 0), {});
    }
    PipeBarrier<PIPE_ALL>();
  }

  const char* call_;
  TPipe pipe_;
  GlobalTensor<T> source_;
  LocalTensor<T> a_, b_, y_, spare_;
};

}  // namespace

template <class T, bool kHasFactor, int32_t kElements>
__global__ __aicore__ void calls(GM_ADDR pair, GM_ADDR factor, GM_ADDR y, __gm__ uint64_t* y_shape,
                                 GM_ADDR /*workspace*/, GM_ADDR tiling_data) {
  GET_TILING_DATA_WITH_STRUCT(CallsTilingData, tiling, tiling_data);
  ASSERT(kHasFactor == (factor != nullptr));
  y_shape[0] = 1;
  y_shape[1] =
      Caller<T, kElements>(pair, tiling.call).run(y, kHasFactor ? tiling.factor.values[1] : 1);
}
